"""`motord init` and `motord passwd`."""

import itertools
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from motord.cli.main import main
from motord.config import load_config
from motord.outputs.web.sessions import SessionManager
from motord_drivers.errors import InputError
from tests.broker import find_free_port
from tests.daemon.daemon_process import create_config_table, create_motor_table, write_config
from tests.emulators.rig import open_rig

SIMULATOR_OPTIONS = "init", "--instrument", "simulator", "--no-input", "--config-only"


@pytest.fixture(autouse=True)
def usb_scopes(tmp_path, monkeypatch):
    """Change to an empty directory, and return the list of scopes that pyusb reports."""
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path / "empty")
    monkeypatch.delenv("MOTORD_CONFIG", raising=False)
    scopes = []
    monkeypatch.setattr("usb.core.find", lambda **_: scopes)
    return scopes


@pytest.mark.slow
def test_answers_give_first_verdict_on_emulated_daq(tmp_path, broker, subscriber):
    answers = [
        *("line-3", "pump-7", 'Sump "A" \\ é', "WW-1", "1", "1 hp", "400", "1.9", "50", "1410"),
        *("", "", "0,1,9", "", "", "500 mV/A", "", "", "3", "1 V/Nm", "", ""),
        *(f"127.0.0.1:{broker.port}", "", "", str(find_free_port())),
    ]
    with open_rig(tmp_path / "empty", broker.port) as rig:
        rig.daq.clock = itertools.count(0, 0.05).__next__
        result = CliRunner().invoke(main, ["init"], "\n".join(answers) + "\n")
        assert result.exit_code == 0, result.output
        assert result.output.count("Invalid:") == 3
        assert "Found 1: usb1208fs" in result.output
        assert "Ready to run." in result.output
        with rig.run_service():
            verdict = subscriber.wait_for_payload(
                "motord/line-3/pump-7/verdict", lambda item: item["state"] == "running"
            )
    assert verdict["measurements"]["current_a"] == pytest.approx([1.65] * 3, rel=0.15)
    motor = load_config(rig.path).motors["pump-7"]
    assert (motor.rated_kw, motor.description) == (0.7457, 'Sump "A" \\ é')


def test_scope_is_found_on_usb(motord, tmp_path, usb_scopes):
    options = "init", "--instrument", "dsox3024a", "--no-input", "--config-only"
    options += "--current-sensitivity", "100 mV/A", "--ct-ratio", "100:5"
    assert "no matching instrument" in motord(*options).output
    usb_scopes += [SimpleNamespace(serial_number=serial) for serial in ("MY1", "MY2")]
    assert "choose one with --device" in motord(*options).output
    usb_scopes.pop()
    assert motord(*options).exit_code == 0
    config = load_config(tmp_path / "empty/motord.toml")
    assert config.sources["scope"].address == "USB0::0x0957::0x17A6::MY1::INSTR"
    assert config.motors["motor-1"].channels["ic"].units_per_volt == pytest.approx(200)


def test_existing_file_is_not_overwritten(motord, tmp_path):
    (path := tmp_path / "empty/motord.toml").write_text("previous")
    assert motord(*SIMULATOR_OPTIONS).exit_code == 2
    assert path.read_text() == "previous"


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("--power", "22", "with its unit"),
        ("--rated-amps", "nan", "positive number"),
        ("--motor", "a/b", "MQTT topic"),
        ("--description", "a\nb", "printable"),
        ("--flux", "0", "two sensors"),
        ("--broker", "mqtt://host", "HOST:PORT"),
        ("--password-file", "secret", "needs --username"),
    ],
)
def test_invalid_option_writes_nothing(motord, tmp_path, option, value, message):
    result = motord(*SIMULATOR_OPTIONS, option, value)
    assert (result.exit_code, [*(tmp_path / "empty").iterdir()]) == (2, [])
    assert option in result.output
    assert message in result.output


def test_rated_hp_overrides_default_kw_and_excludes_own_kw(tmp_path):
    def load_motor(**keys):
        table = create_config_table(
            defaults={"rated_kw": 5}, motors={"m": create_motor_table(**keys)}
        )
        return load_config(write_config(tmp_path / "motord.toml", table)).motors["m"]

    assert load_motor(rated_hp=30).rated_kw == 22.371
    with pytest.raises(InputError, match="not both"):
        load_motor(rated_hp=30, rated_kw=22)


def test_passwd_sets_and_deletes_login(motord, tmp_path):
    config_path = write_config(tmp_path / "motord.toml", create_config_table())
    arguments = ["passwd", "operator", "-c", str(config_path)]
    assert CliRunner().invoke(main, arguments, "short\n").exit_code == 2
    assert CliRunner().invoke(main, arguments, "long password\n").exit_code == 0
    sessions, path = SessionManager(tmp_path / "state", 60), tmp_path / "state/logins.json"
    assert sessions.log_in("operator", "long password", "::1")
    assert "long password" not in path.read_text()
    assert path.stat().st_mode & 0o077 == 0
    assert [motord(*arguments, "--delete").exit_code for _ in range(2)] == [0, 2]
    assert not sessions.has_logins()
