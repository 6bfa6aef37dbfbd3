import itertools
import os
import re
import shutil
import socket
import tempfile
from pathlib import Path

import numpy as np
import pytest

from motord.cli import probes
from motord.cli.commands.commissioning.file_access import probe_file_access
from motord.cli.scale_checks import find_config_warnings, find_gain_problems
from motord.config import Config, MqttSettings, load_config
from motord.service.operating.sample_access import read_source_samples
from motord_drivers.errors import InputError
from motord_models.measurements import Measurements
from motord_models.motor import Motor
from tests.broker import HOST, Broker, find_free_port
from tests.daemon.daemon_process import create_config_table, write_config
from tests.emulators.rig import DAQ_ONLY, SCOPE_ONLY, open_rig
from tests.signals import create_simulation_config, simulate_signal

pytestmark = pytest.mark.slow


@pytest.fixture
def rig(tmp_path, broker):
    with open_rig(tmp_path, broker.port) as rig:
        rig.daq.clock = itertools.count(0, 0.1).__next__  # fast, with no buffer overrun
        rig.scope.speed = 100
        yield rig


def list_failure_lines(result):
    """Assert that `motord check` exited 1, and return its FAIL lines."""
    assert result.exit_code == 1, result.output
    return [line for line in result.output.splitlines() if line.startswith("FAIL")]


@pytest.mark.parametrize("options", [{}, {"wiring": SCOPE_ONLY}], ids=["both", "scope"])
def test_check_passes_correct_wiring_and_prints_readings(rig, motord, subscriber, options):
    result = motord("check", "-c", rig.write_config(**options))
    assert result.exit_code == 0, result.output
    for text in "ok    source scope: captures at 10000 Hz", "reads current 1.", "flux 0.", "Ready":
        assert text in result.output
    assert {message.topic for message in subscriber.messages} == {"motord/line-3/pump-7/check"}
    assert not rig.path.with_suffix(".state").exists()


@pytest.mark.parametrize(
    ("gains", "expected_pattern"),
    [
        ({"ib": -0.5}, "ib is reversed: reverse its sensor"),
        ({"ic": 0}, "ic reads nothing: check"),
        ({"ia": 1.5}, "ia disagrees with the other phases"),
        ({"ib": 0.585}, "ib reads 1[678]% high"),
        ({"torque": 0}, "torque reads nothing"),
        ({"flux": 0}, "flux reads nothing"),
        ({"flux": 5}, "flux is clipped: widen"),
    ],
)
def test_check_reports_faulty_sensor_with_remedy(rig, motord, gains, expected_pattern):
    rig.gains |= gains
    [line] = list_failure_lines(motord("check", "-c", rig.write_config()))
    assert re.search(expected_pattern, line), line


@pytest.mark.parametrize(
    ("rated_amps", "remedy"),
    [
        (0.19, "correct the scale of ia, ib, ic"),
        (10, "correct the scale of ia, ib, ic"),
        (19, "only 9% of rated_amps: check the transformer ratio"),
    ],
)
def test_check_fails_when_current_contradicts_nameplate(rig, motord, rated_amps, remedy):
    [line] = list_failure_lines(
        motord("check", "-c", rig.write_config(DAQ_ONLY, rated_amps=rated_amps))
    )
    assert remedy in line


def test_check_fails_when_all_motors_are_stopped(rig, motord):
    rig.gains = dict.fromkeys(rig.gains, 0)
    assert (
        "Start it and check again"
        in list_failure_lines(motord("check", "-c", rig.write_config()))[-1]
    )


def test_check_passes_stopped_standby_motor_as_unverified(rig, motord):
    rig.gains["torque"] = 0
    path = rig.write_config(DAQ_ONLY.replace("torque", "[motors.STBY]\nrated_amps = 1.9\nia"))
    for options in (), ("--motor", "STBY"):
        result = motord("check", "-c", path, *options)
        assert result.exit_code == 0, result.output
        assert "the wiring of STBY is unproven" in result.output.splitlines()[-1]
        assert ("motor pump-7" in result.output) == (not options)
    assert "did you mean 'STBY'" in motord("check", "-c", path, "--motor", "stby").stderr


def test_find_gain_problems_distinguishes_unbalance_from_gain_error():
    currents = simulate_signal(create_simulation_config({"type": "unbalance", "severity": 0.05}), 2)
    assert np.ptp(currents.std(axis=1)) > 0.17 * currents.std()
    assert not list(find_gain_problems([currents]))
    [problem] = find_gain_problems([currents * [[1], [1], [0.85]]])
    assert re.match("ic reads 1[4-6]% low", problem)


def test_find_config_warnings_reports_current_mismatch_and_undeclared_vfd():
    assert not list(find_config_warnings(Motor(), Measurements(supply_hz=50, current_a=(10, 10.3))))
    clamp_warning, drive_warning = find_config_warnings(
        Motor(), Measurements(supply_hz=43, current_a=(10, 11.7))
    )
    assert "differ by 17%" in clamp_warning and "set supply" in drive_warning


def test_check_coverage_depends_on_description_and_sensors(rig, motord):
    def get_coverage(wiring):
        output = motord("check", "--config-only", "-c", rig.write_config(wiring)).output
        return set(re.findall(r"\w+", re.search("can detect (.*)", output)[1])), output

    detectable, output = get_coverage(DAQ_ONLY)
    assert {"stator_turn", "eccentricity"} <= detectable and not {
        "underload",
        "bearing",
    } & detectable
    assert "cannot rule out underload: no min_load given" in output
    detectable, output = get_coverage(
        'supply = "vector_drive"\ndriven.type = "pump"\noff = ["stall"]' + DAQ_ONLY
    )
    assert "underload" in detectable and not {"stator_turn", "eccentricity", "stall"} & detectable
    assert "stator_turn: vector control hides" in output and "stall: switched off" in output


def test_check_probes_currents_when_scope_is_disconnected(rig, motord):
    rig.scope.disconnect_cable()
    rig.gains["ia"] *= -1
    scope, clamp = list_failure_lines(motord("check", "-c", rig.write_config()))
    assert "source scope" in scope and "Check that the scope is on" in scope
    assert "ia is reversed" in clamp


def test_check_reports_remedy_for_missing_usb_permission(rig, motord):
    rig.daq.has_permission = False
    result = motord("check", "-c", rig.write_config(DAQ_ONLY))
    [line] = list_failure_lines(result)
    assert "no permission" in line and "70-motord.rules" in line
    assert "wiring was not checked" in result.output
    assert "source scope: no motor uses it" in result.output


def test_check_and_record_do_not_open_instruments_of_running_service(rig, motord, subscriber):
    path = rig.write_config()
    with rig.run_service():
        subscriber.wait_for_payload(
            "motord/line-3/pump-7/verdict", lambda v: v["measurements"]["flux_v"]
        )
        checked = motord("check", "-c", path)
        recorded = motord("record", "-c", path, path.with_suffix(".wav"))
    assert checked.exit_code == 0, checked.output
    assert "source daq: streams" in checked.output and "source scope: captures" in checked.output
    assert recorded.exit_code == 2 and "the service is running" in recorded.output
    assert rig.scope.received.count("*IDN?") == 1


def test_service_refuses_samples_for_other_source_settings(tmp_path):
    config = Config.model_validate(create_config_table(state_dir=tmp_path))
    for settings, channels in ("other", [0]), (repr(config.sources["rig"]), [0, 7]):
        with pytest.raises(InputError, match="Reload it"):
            read_source_samples(config, {}, "rig", settings, channels, None)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as the service's user")
def test_check_reads_files_as_owner_of_state_directory():
    with tempfile.TemporaryDirectory() as name:
        (directory := Path(name)).chmod(0o755)
        (directory / "state").mkdir()
        shutil.chown(directory / "state", "nobody")
        (password_path := directory / "password").touch(0o600)
        mqtt = {"username": "n", "password_file": "password"}
        (path := write_config(directory / "motord.toml", create_config_table(mqtt=mqtt))).chmod(
            0o644
        )
        [result] = probe_file_access(path, load_config(path))
        assert (result.level, result.subject) == ("FAIL", "mqtt.password_file")
        password_path.chmod(0o644)
        assert list(probe_file_access(path, load_config(path))) == []


def test_check_validates_config_without_opening_devices(rig, motord):
    assert motord("check", "--config-only", "-c", rig.write_config()).exit_code == 0
    assert not rig.scope.received
    for wiring, cause in [
        (DAQ_ONLY.replace("channel = 3", "channel = 5"), "sources.daq: the USB-1208FS has no"),
        (DAQ_ONLY + 'model = "absent.onnx"', "absent.onnx"),
        (DAQ_ONLY + "rated_amp = 2", "did you mean 'rated_amps'"),
    ]:
        result = motord("check", "-c", rig.write_config(wiring))
        assert result.exit_code == 2 and cause in result.output


def test_probe_login_reports_unreachable_broker_and_rejected_credentials(tmp_path, monkeypatch):
    def probe_port(port, **settings):
        return probes.probe_login(MqttSettings(host=HOST, port=port, **settings))

    assert "Check that it is running" in probe_port(find_free_port()).text
    password_path = tmp_path / "password"
    with Broker(tmp_path, passwords={"line-3": "right"}) as broker:
        assert (
            "mqtt.password_file"
            in probe_port(broker.port, username="x", password_file=password_path).text
        )
        assert "CREDENTIALS_DIRECTORY" in probe_port(broker.port, username="line-3").text
        for password, level in ("wrong", "FAIL"), ("right", "ok"):
            password_path.write_text(password)
            assert (
                probe_port(broker.port, username="line-3", password_file=password_path).level
                == level
            )
    monkeypatch.setattr("motord.outputs.mqtt.client.CONNACK_TIMEOUT_S", 0.2)
    with socket.create_server((HOST, 0)) as unresponsive_server:
        assert "did not answer" in probe_port(unresponsive_server.getsockname()[1]).text
