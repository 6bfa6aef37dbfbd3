import csv
import math
import struct
from dataclasses import replace

import pytest

from motord.clock import format_timestamp
from motord.config import load_config
from motord.messages.status import AlarmState, MotorStatus
from motord.messages.verdict import Verdict
from motord.outputs.modbus import register_map, unit
from motord.outputs.modbus.server import ModbusServer
from motord.outputs.modbus.unit import MotorUnit
from motord_drivers.errors import InputError
from motord_models.measurements import QUANTITIES, Measurements, Quantity
from tests.daemon.daemon_process import create_config_table, create_motor_table, write_config
from tools.manual import modbus_tables

# PLC programs depend on these values. Only append to them.
PINNED_BITS = """
    stator_turn unbalance phase_loss rotor_bar eccentricity bearing load_oscillation overload
    stall underload supply_voltage anomaly
"""
PINNED_REGISTERS = {
    "uint16": "condition_code=0 heartbeat=1 valid=2 state=3 monitor=4 age_s=5",
    "uint32": """
        warnings=6 alarms=8 not_assessed=10 unacknowledged=12 shelved=14 checked_in_part=16
        accepted=18
    """,
    "float32": """
        supply_hz=32 speed_rpm=34 slip=36 current_a_ia=38 current_a_ib=40 current_a_ic=42
        voltage_v_va=44 voltage_v_vb=46 voltage_v_vc=48 torque_nm=50 flux_v=52 vibration_g=54
        vibration_mm_s=56 power_kw=58 power_factor=60 voltage_thd=62 start_time_s=76
    """,
    "int64": "run_hours=64 starts=68 energy_kwh=72",
}
HEALTHY_VERDICT = Verdict(
    motor="pump", seq=65_543, offset_s=0, state="running", condition="healthy", model=""
)


def read_registers(verdict, valid_s=10, alarms=None, wired_roles=("ia", "ib", "ic")):
    """Return the registers of a unit whose `verdict` is valid for another `valid_s` seconds."""
    status = MotorStatus(
        verdict and replace(verdict, time=format_timestamp()),
        format_timestamp(valid_s),
        alarms or {},
    )
    return MotorUnit(status, wired_roles).read_registers()


def decode_floats(registers, address, count=1):
    """Decode `count` big-endian float32 values from `registers`, starting at `address`."""
    return struct.unpack(
        f">{count}f", struct.pack(f">{2 * count}H", *registers[address:][: 2 * count])
    )


def test_pinned_addresses_bits_and_codes_are_unchanged():
    actual = {(r.type, f"{r.name}={r.address}") for r in register_map.REGISTERS}
    assert {
        (t, assignment) for t, text in PINNED_REGISTERS.items() for assignment in text.split()
    } <= actual
    pinned_bits = {(name, bit) for bit, name in enumerate(PINNED_BITS.split())}
    assert pinned_bits <= register_map.FAULT_BITS.items()
    assert len(register_map.FAULT_BITS) <= register_map.USER_MODEL_BIT == 31
    assert [*register_map.STATE_CODES][:4] == ["running", "stopped", "transient", "no_signal"]
    assert len(read_registers(HEALTHY_VERDICT)) <= 125, (
        "the map exceeds the 125 registers of one request"
    )


def test_appended_measurement_keeps_existing_addresses():
    original = list(register_map.iter_measurement_registers(QUANTITIES))
    *existing, appended = register_map.iter_measurement_registers(
        QUANTITIES | {"new": Quantity("New", "")}
    )
    assert existing == original
    assert appended.address == len(read_registers(HEALTHY_VERDICT))


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("run_hours", 876_000.001, 876_000_001),
        ("starts", 2**32 + 1, 2**32 + 1),
        ("energy_kwh", 9_000_000_000.001, 9_000_000_000_001),
        ("energy_kwh", -0.5, -500),
        ("starts", None, -(2**63) + 0xFFFF_FFFF),
    ],
)
def test_counter_register_encodes_exact_integer(name, value, expected):
    [register] = register_map.iter_measurement_registers({name: Quantity("", "")})
    assert register.encode_value(value) == expected.to_bytes(8, signed=True)


def test_phases_have_fixed_addresses_and_unrepresentable_values_are_nan():
    measurements = Measurements(
        supply_hz=math.inf, speed_rpm=1e300, slip=0.03, current_a=(1.5, 2.5)
    )
    registers = read_registers(
        replace(HEALTHY_VERDICT, measurements=measurements), wired_roles=("ia", "ic")
    )
    nan = math.nan
    assert decode_floats(registers, 32, 6) == pytest.approx(
        [nan, nan, 3, 1.5, nan, 2.5], nan_ok=True
    )


def test_fault_masks_reflect_alarm_states():
    alarms = {
        "rotor_bar": AlarmState(True, "warning", "then", acknowledged=True),
        "stator_turn": AlarmState(True, "alarm", "then"),
        "slack belt": AlarmState(True, "alarm", "then", shelved_until="later"),
        "cavitation": AlarmState(True, "alarm", "then"),
        "unbalance": AlarmState(False, None, "then"),
    }
    verdict = replace(HEALTHY_VERDICT, condition="alarm", not_assessed={"bearing": "no sensor"})
    registers = read_registers(verdict, alarms=alarms)
    assert registers[:5] == [3, 7, 1, 0, 0]
    assert registers[6:16] == [0, 8, 0x8000, 1, 0, 32, 0x8000, 3, 0x8000, 0]


@pytest.mark.parametrize(
    "verdict", [None, replace(HEALTHY_VERDICT, measurements=Measurements(50.0))]
)
def test_stale_or_missing_verdict_reads_as_unknown(verdict):
    registers = read_registers(verdict, valid_s=-1)
    assert (registers[0], registers[2:5]) == (1, [0, 3, 1])
    assert (registers[10], registers[11] & 0xFF) == (0x8000, 0xFF)
    assert math.isnan(*decode_floats(registers, 32))


def test_verdict_stays_stale_after_backward_clock_step(monkeypatch):
    status = MotorStatus(
        replace(HEALTHY_VERDICT, time=format_timestamp(-12)), format_timestamp(-1), {}
    )
    stale = MotorUnit(status, ())
    monkeypatch.setattr(unit.time, "time", lambda: 0.0)
    acknowledged = MotorUnit(replace(status, alarms={}), (), stale)
    assert stale.read_registers()[0] == acknowledged.read_registers()[0] == 1


def test_manual_matches_register_map():
    text = modbus_tables.PAGE.read_text()
    assert text == modbus_tables.replace_tables(text, modbus_tables.render_tables), (
        "run `make tables`"
    )


def write_modbus_config(directory, units, **tables):
    """Write a config whose motors have the unit ids in `units`, and return its path."""
    motors = {
        name: create_motor_table(modbus_unit=n) if n is not None else create_motor_table()
        for name, n in units.items()
    }
    return write_config(directory / "motord.toml", create_config_table(motors=motors, **tables))


def test_modbus_export_has_one_row_per_value_bit_and_unit(motord, tmp_path):
    single_unit_rows = list(csv.DictReader(motord("modbus").stdout.splitlines()))
    locations = {row["name"]: (row["address"], row["bit"]) for row in single_unit_rows}
    assert len(locations) == len(single_unit_rows)
    assert locations["heartbeat"] == ("1", "")
    assert (locations["alarms_phase_loss"], locations["alarms_own_model"]) == (
        ("9", "2"),
        ("8", "15"),
    )

    path = write_modbus_config(tmp_path, {'=A1,"x"': 7, "fan": None, "pump": 9}, modbus={})
    rows = list(csv.DictReader(motord("modbus", "-c", path).stdout.splitlines()))
    assert {(row["motor"], row["modbus_unit"]) for row in rows} == {
        ('\'=A1,"x"', "7"),
        ("pump", "9"),
    }
    assert len(rows) == 2 * len(single_unit_rows)

    result = motord("modbus", "-c", write_modbus_config(tmp_path, {"pump": 9}))
    assert (result.exit_code, "no [modbus] table" in result.stderr) == (2, True)


def test_two_line_voltage_channels_fill_three_phase_registers(tmp_path):
    voltage_channels = {
        role: {"source": "rig", "channel": n} for n, role in enumerate(["vab", "vbc"], 5)
    }
    table = create_config_table(
        motors={"pump": create_motor_table(modbus_unit=1, **voltage_channels)}, modbus={}
    )
    server = ModbusServer(load_config(write_config(tmp_path / "motord.toml", table)))
    verdict = replace(
        HEALTHY_VERDICT,
        time=format_timestamp(),
        measurements=Measurements(voltage_v=(229, 230, 231)),
    )
    server.update_status("pump", MotorStatus(verdict, format_timestamp(60), {}))
    assert decode_floats(server.read_unit(1), 44, 3) == (229, 230, 231)


def test_default_address_is_loopback(tmp_path):
    settings = load_config(write_modbus_config(tmp_path, {"pump": 1}, modbus={})).modbus
    assert (settings.host, settings.port) == ("127.0.0.1", 5020)


@pytest.mark.parametrize(
    ("units", "modbus", "cause"),
    [
        ({"a": 7, "b": 7}, {}, "motors.b.modbus_unit: a has unit 7 already"),
        ({"a": None}, {}, "no motor has a modbus_unit"),
        ({"a": 0}, {}, "motors.a.modbus_unit: must be greater than or equal to 1"),
        ({"a": 248}, {}, "motors.a.modbus_unit: must be less than or equal to 247"),
        ({"a": 1}, {"host": ""}, "modbus.host: must be a host name"),
        ({"a": 1}, {"port": 8787}, "modbus.port: the status page has port 8787"),
        ({"a": 1}, {"prot": 502}, "did you mean 'port'"),
    ],
)
def test_invalid_modbus_config_is_rejected(tmp_path, units, modbus, cause):
    with pytest.raises(InputError, match=cause):
        load_config(write_modbus_config(tmp_path, units, modbus=modbus, web={}))
