import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from motord.acquisition.channel_map import map_channels
from motord.config import Config, load_config
from motord_drivers.errors import InputError
from tests.daemon.daemon_process import ROOT, create_config_table, create_motor_table, write_config

EXAMPLE = """\
node = "line-3"
state_dir = "/var/lib/motord"

[mqtt]
host = "127.0.0.1"
port = 1883

[sources.daq]
type = "usb1208fs"          # or "dsox3024a", "simulator", "replay"
rate_hz = 10000

[sources.scope]
type = "dsox3024a"
address = "USB0::0x0957::0x17A6::MY00000000::INSTR"

[motors.pump-7]
poles = 4
rated_hz = 50
rated_rpm = 1410
rated_amps = 1.9
ia = { source = "daq", channel = 0, scale = 2.0 }
ib = { source = "daq", channel = 1, scale = 2.0 }
ic = { source = "daq", channel = 2, scale = 2.0 }
torque = { source = "daq", channel = 3, scale = 0.5 }
flux = { source = "scope", channel = 1 }
"""
MINIMAL = """\
[sources.file]
type = "replay"
path = "data/motor.csv"

[motors.fan]
model = "fan.onnx"
ia = { source = "file", channel = 0 }
"""


@pytest.fixture
def load_text(tmp_path):
    """A function that writes text or bytes to `plant.toml` and loads it as a config."""

    def write_and_load(content):
        path = tmp_path / "plant.toml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_config(path)

    return write_and_load


def test_example_config_maps_roles_to_rows_and_scales(load_text):
    daq, scope = map_channels(load_text(EXAMPLE))["pump-7"].values()
    assert daq.roles == ("ia", "ib", "ic", "torque")
    assert daq.scales.ravel().tolist() == [2, 2, 2, 0.5]
    assert (scope.roles, scope.rows.tolist()) == (("flux",), [0])


def test_minimal_config_loads_with_paths_relative_to_file(load_text, tmp_path):
    config = load_text(MINIMAL)
    assert config.sources["file"].path == tmp_path / "data/motor.csv"
    assert config.motors["fan"].model == tmp_path / "fan.onnx"
    assert config.state_dir == tmp_path / "plant.state"
    assert config.mqtt.address == ("127.0.0.1", 1883)
    assert not config.mqtt.allow_commands


def test_load_config_accepts_bom_and_crlf(load_text):
    assert load_text(EXAMPLE.replace("\n", "\r\n").encode("utf-8-sig")) == load_text(EXAMPLE)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("node", "nod", "nod: unknown key; did you mean 'node'?"),
        ("[mqtt]", "[MQTT]", "MQTT: unknown key; did you mean 'mqtt'?"),
        ("port", "password", "mqtt.password: unknown key; did you mean 'password_file'?"),
        ("rate_hz", "rate", "sources.daq.rate: unknown key; did you mean 'rate_hz'?"),
        ("address", "adress", "sources.scope.adress: unknown key; did you mean 'address'?"),
        ("scale = 0.5", "scal = 1", "pump-7.torque.scal: unknown key; did you mean 'scale'?"),
        ("poles = 4", "bearing = { ball = 9 }", "bearing.ball: unknown key; did you mean 'balls'?"),
        ('= "dsox3024a"', '= "dsox"', "sources.scope: type must be one of usb1208fs, dsox3024a"),
        ('"scope",', '"scop",', "flux: there is no source 'scop'; did you mean 'scope'?"),
        ("poles = 4", "poles = 3", "motors.pump-7.poles: must be a multiple of 2"),
        ("poles = 4", "poles = true", "motors.pump-7.poles: must be"),
        ("channel = 2", "channel = true", "motors.pump-7.ic.channel: must be"),
        ("channel = 2", "channel = 1", "ia, ib, ic must be different channels"),
        ('ic = { source = "daq"', 'ic = { source = "scope"', "ia, ib, ic must share a source"),
        ("scale = 0.5", "scale = 0", "torque: scale must not be 0"),
        ("scale = 0.5", "scale = nan", "torque.scale: must be a finite number"),
        ("pump-7", '"pump/7"', "motors.pump/7: the name would break an MQTT topic"),
        ("line-3", "line+3", "node: the name would break an MQTT topic"),
        ("127.0.0.1", "mqtt://broker", "mqtt.host: must be a host name or address alone"),
        ("/var/lib", "C:\\temp", "state_dir: .* use 'single quotes'"),
        ("1883", "18,83", "not valid TOML: .* line 6"),
        ("1883", "[" * 5000, "not valid TOML"),
        ("line-3", "x" * 1_000_000, "at most 1,000,000 bytes"),
    ],
    ids=lambda text: text[:20],
)
def test_load_config_error_names_key_path(load_text, old, new, message):
    with pytest.raises(InputError, match=f"plant.toml: .*{message.replace('?', '[?]')}"):
        load_text(EXAMPLE.replace(old, new))


def test_load_config_rejects_non_utf8_with_line_number(load_text):
    with pytest.raises(InputError, match="line 2 is not UTF-8"):
        load_text(f"\n# 40 °C\n{EXAMPLE}".encode("cp1252"))


@pytest.mark.slow
def test_load_config_rejects_too_many_motors(tmp_path):
    table = create_config_table(
        motors={f"m{number}": create_motor_table() for number in range(1001)}
    )
    with pytest.raises(InputError, match=r"motors: .*at most 1000"):
        load_config(write_config(tmp_path / "c.toml", table))


TOML_VALUES = st.sampled_from(
    ["0", "-1", "1e400", '""', '"x"', "[]", "{}", "[{a=1}]", "1979-05-27"]
)


@pytest.mark.slow
@given(st.sampled_from([*re.finditer(r'(?<== )("[^"]*"|[\d.]+|{.*})', EXAMPLE)]), TOML_VALUES)
def test_load_config_raises_only_input_error_for_mutated_value(
    tmp_path_factory, value_match, value
):
    path = tmp_path_factory.getbasetemp() / "mutated.toml"
    path.write_text(EXAMPLE[: value_match.start()] + value + EXAMPLE[value_match.end() :])
    try:
        assert isinstance(load_config(path), Config)
    except InputError as error:
        assert str(error).startswith(f"{path}: ")


def test_manual_documents_every_key_and_its_examples_load(load_text):
    page = Path(ROOT, "docs/configuration.md").read_text()
    examples = re.findall(r"```toml\n(.*?)```", page, re.DOTALL)
    config = [load_text(example) for example in examples][-1]
    tables = config.mqtt, config.storage, config.log, config.alarms, *config.motors.values()
    for settings in config, *tables:
        for key in type(settings).model_fields:
            assert re.search(rf"`\[?{key}\b", page), key
