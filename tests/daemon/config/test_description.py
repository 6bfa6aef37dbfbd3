import re

import pytest

from motord.acquisition.channel_map import map_channels
from motord.config import load_config
from motord.config.loading import load_descriptions
from motord_drivers.errors import InputError

UNWIRED_CONFIG = """\
[defaults]
poles = 4
rated_hz = 50
limits.load_current = { warning = 1.02, alarm = 1.3 }
driven = { type = "pump", blades = 5 }
bearings.other_end = { balls = 9, ball_dia = 1, pitch_dia = 5 }

[alarms]
off_delay_s = 30

[motors.FAN]
rated_rpm = 1470
bearings = { drive_end = "6309", other_end = { bpfo = 3.04, bpfi = 4.96 } }
driven = { type = "fan" }
off = [
    "eccentricity",
]
limits.load_current.alarm = 1.15
limits.rotor_line.warning = -45
on_delay_s = 60
"""
SENSOR_KEYS = 'ratio = "100:5", sensitivity = "100 mV/A"'
WIRED_CONFIG = f"""{UNWIRED_CONFIG}\
currents = {{ source = "daq", channels = [2, 1, 0], {SENSOR_KEYS} }}

[motors.STBY]
ia = {{ source = "daq", channel = 3 }}

[sources.daq]
type = "simulator"
"""


@pytest.fixture
def write_config_text(tmp_path):
    """A function that writes text to `plant.toml` and returns its path."""

    def write_text(text):
        (path := tmp_path / "plant.toml").write_text(text, encoding="utf-8")
        return path

    return write_text


def test_motor_keys_override_defaults(write_config_text):
    config = load_config(write_config_text(WIRED_CONFIG))
    fan, standby = config.motors.values()
    assert (fan.poles, standby.poles, standby.off) == (4, 4, ())
    assert fan.limits["load_current"].model_dump() == {"warning": 1.02, "alarm": 1.15}
    assert (list(standby.limits), standby.limits["load_current"].alarm) == (["load_current"], 1.3)
    assert (fan.driven.blades, standby.driven.blades) == (None, 5)
    assert (fan.bearings.other_end.bpfo, standby.bearings.other_end.balls) == (3.04, 9)
    assert fan.resolve_alarm_timing(config.alarms).model_dump() == {
        "on_delay_s": 60,
        "off_delay_s": 30,
    }
    assert standby.resolve_alarm_timing(config.alarms) == config.alarms


def test_currents_key_maps_channels_in_phase_order(write_config_text):
    channel_map = map_channels(load_config(write_config_text(WIRED_CONFIG)))["FAN"]["daq"]
    assert (channel_map.roles, channel_map.rows.tolist()) == (("ia", "ib", "ic"), [2, 1, 0])
    assert channel_map.scales.ravel().tolist() == [200] * 3


@pytest.mark.parametrize(
    ("role", "keys", "units_per_volt"),
    [
        ("ib", 'sensitivity = "100mv/a", scale = -1', -10),
        ("ib", 'sensitivity = "10 A/V"', 10),
        ("ib", 'sensitivity = "50 A : 333 mV"', 150.15),
        ("ib", 'sensitivity = "100 µV/A"', 10_000),
        ("ib", 'ratio = "400/5 A", scale = 2', 160),
        ("ib", 'ratio = "100A:50mA", sensitivity = "33 V/A"', 60.606),
        ("va", 'ratio = "11 kV:110 V", sensitivity = "10 mV/V"', 10_000),
        ("torque", 'sensitivity = "5 V/100 N·m"', 20),
        ("vibration", 'sensitivity = "100 mV/g"', 10),
        ("vibration", 'sensitivity = "10.2 mV/(m/s²)"', 9.997),
    ],
)
def test_sensor_label_notation_converts_to_units_per_volt(
    write_config_text, role, keys, units_per_volt
):
    line = f'{role} = {{ source = "daq", channel = 4, {keys} }}\n[sources.daq]'
    motor = load_config(write_config_text(WIRED_CONFIG.replace("[sources.daq]", line))).motors[
        "STBY"
    ]
    assert motor.channels[role].units_per_volt == pytest.approx(units_per_volt, rel=1e-4)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("poles = 4", "poles = 3", "line 2: defaults.poles: must be a multiple of 2"),
        ("poles = 4", "pole = 4", "line 2: defaults.pole: unknown key; did you mean 'poles'?"),
        ("poles = 4", "ia = {}", "line 2: defaults.ia: a channel belongs to one motor"),
        ("[defaults]", "[default]", "line 1: default: unknown key; did you mean 'defaults'?"),
        ("load_current = ", "load_curent = ", "line 4: defaults.limits.load_curent: no indicator"),
        ("eccentricity", "excentricity", "line 15: motors.FAN.off: there is no fault 'excen"),
        ("alarm = 1.15", "alarm = 1", "line 18: motors.FAN.limits.load_current: warning 1.02 must"),
        ("rotor_line", "overload", "those of that fault are load_current, heating_current"),
        ("bpfo", "bpf0", "line 13: motors.FAN.bearings.other_end.bpf0: unknown key; did you mean"),
        ('"6309"', '"7309"', "line 13: motors.FAN.bearings.drive_end: '7309' is not one of"),
        ("on_delay_s = 60", "on_delay_s = -1", "line 20: motors.FAN.on_delay_s: must be"),
        ("mV/A", "mV/g", "line 21: motors.FAN.currents.sensitivity: '100 mV/g' does not fit ia"),
        ("100 mV/A", "100", "cannot read '100'"),
        ("100 mV/A", "1,000 mV/A", "no comma"),
        ("100 mV/A", "1 mA/A", "must give volts"),
        ("100:5", "5:100", "give the primary first"),
        ("100:5", "100:0", "is 0 or out of range"),
        ("100:5", "400:100 V", "does not fit ia, which is in A"),
        ("100:5", "50 A:333 mV", "give it as sensitivity"),
        ('ratio = "100:5"', "scale = 10", "scale and sensitivity would both convert"),
        ("ia = {", 'flux = { ratio = "2:1",', "line 24: motors.STBY.flux.ratio: flux has no"),
        ("[2, 1, 0]", "[2, 1, 1]", "ia, ib, ic must be different channels"),
        ("[2, 1, 0]", "[]", "currents.channels: must list 1 to 3 channels"),
        ("\n[motors.STBY]\n", "", "motors.FAN.ia: currents gives ia already"),
        ('"simulator"', '"simulator"\nload = [[0, 9]]', "line 28: sources.daq.load.0.1: must be"),
    ],
)
def test_load_config_error_names_line_number(write_config_text, old, new, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_config(write_config_text(WIRED_CONFIG.replace(old, new)))


def test_unknown_key_without_close_match_has_no_suggestion(write_config_text):
    with pytest.raises(InputError, match=r"FAN\.gearbox: unknown key$"):
        load_config(write_config_text(WIRED_CONFIG.replace("on_delay_s", "gearbox")))


def test_load_descriptions_requires_no_sources_or_channels(write_config_text):
    [fan] = load_descriptions(write_config_text(UNWIRED_CONFIG)).values()
    assert (fan.poles, fan.rated_rpm, fan.on_delay_s, fan.off_delay_s) == (4, 1470, 60, 30)
    assert load_descriptions(write_config_text(WIRED_CONFIG))["FAN"] == fan


FULL_DESCRIPTION_CONFIG = """\
[defaults]
poles = 4
rated_hz = 50
rated_volts = 400

[motors.fan-2]
description = "Wet well extract fan"
rated_kw = 22
rated_rpm = 1470
rated_amps = 41
service_factor = 1.0
supply = "mains"            # or "drive", "vector_drive"
rotor_bars = 28
bearings = { drive_end = "6309", other_end = { bpfo = 3.04, bpfi = 4.96 } }
driven = { type = "fan", blades = 8, belt = \
{ motor_pulley_mm = 180, driven_pulley_mm = 250, length_mm = 2240 } }
min_load = 0.3
off = ["eccentricity"]
limits.load_current = { warning = 1.05, alarm = 1.15 }
on_delay_s = 60
modbus_unit = 7

[modbus]
host = "127.0.0.1"
port = 5020
"""


def test_full_description_loads_with_or_without_wiring(write_config_text):
    fan = load_descriptions(write_config_text(FULL_DESCRIPTION_CONFIG))["fan-2"]
    assert (fan.rated_volts, fan.rotor_bars, fan.off) == (400, 28, ("eccentricity",))
    assert fan.driven.orders["blades"] == pytest.approx(8 * 180 / 250)
    wiring = 'ia = { source = "s", channel = 0 }\n[sources.s]\ntype = "simulator"\n[modbus]'
    config = load_config(write_config_text(FULL_DESCRIPTION_CONFIG.replace("[modbus]", wiring)))
    assert config.motors["fan-2"].defects == fan.defects
    assert (config.motors["fan-2"].modbus_unit, config.modbus.port) == (7, 5020)
