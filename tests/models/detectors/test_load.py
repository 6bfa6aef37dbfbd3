"""Faults of load and supply. Each case names the constant that it protects."""

import pytest

from motord_drivers.machinery import Driven
from tests.models.detectors.cases import (
    compute_outcome,
    create_load_fields,
    create_modulation_fields,
    create_motor_fields,
)

PUMP = create_motor_fields(driven=Driven(type="pump"))

CASES = {
    "overload": {
        "CURRENT: a low supply at full load": (create_load_fields(1.08), "checked"),
        "CURRENT: overloaded": (create_load_fields(1.15), "warning"),
        "CURRENT: overheating": (create_load_fields(1.3), "alarm"),
        "the service factor allows it": (
            create_load_fields(1.2) | create_motor_fields(service_factor=1.15),
            "checked",
        ),
        "HEATING: a press's stroke": (
            create_load_fields(1.4, sustained=0.4, thermal=0.95),
            "checked",
        ),
        "HEATING: too many of them": (create_load_fields(0.4, thermal=1.14), "warning"),
        "MIN_OVERLOAD_SLIP: a cool rotor slips less": (
            create_load_fields(1.3) | create_modulation_fields(slip_hz=1.6, amps=13),
            "alarm",
        ),
        "MIN_OVERLOAD_SLIP: a wrong scale": (
            create_load_fields(1.3) | create_modulation_fields(slip_hz=1.4, amps=13),
            "bad_signal",
        ),
        "a slip from before the load rose": (
            create_load_fields(1.3) | create_modulation_fields(slip_hz=1.4, amps=10.5),
            "alarm",
        ),
        "two clamps that disagree": (
            create_load_fields(1.3) | {"scales_disagree": True},
            "bad_signal",
        ),
    },
    "stall": {
        "CURRENT: a heavy overload": (create_load_fields(2.2), "checked"),
        "a start that is still allowed": (create_load_fields(6, inrush_s=19), "needs_time"),
        "STEP_S: one that no longer is": (create_load_fields(6, inrush_s=19.9), "alarm"),
        "JAM_S: the surge after a dip": (
            create_load_fields(4, inrush_s=1, is_jammed=True),
            "needs_time",
        ),
        "JAM_S: a jam": (create_load_fields(4, inrush_s=3, is_jammed=True), "alarm"),
        "the shaft turns": (
            create_load_fields(6, inrush_s=30) | create_modulation_fields(),
            "bad_signal",
        ),
    },
    "underload": {
        "FLUID_MIN_LOAD: a closed valve": (
            create_load_fields(torque=(0.35, 0.35)) | PUMP,
            "checked",
        ),
        "DEFICIT: drawing air": (create_load_fields(torque=(0.2, 0.2)) | PUMP, "warning"),
        "DEFICIT: dry": (create_load_fields(torque=(0.08, 0.08)) | PUMP, "alarm"),
        "a slow pump takes less": (
            create_load_fields(torque=(0.12, 0.12)) | PUMP | {"on_drive": True, "supply_hz": 30},
            "checked",
        ),
        "MIN_FLUID_SPEED": (
            create_load_fields(torque=(0.02, 0.02)) | PUMP | {"on_drive": True, "supply_hz": 22},
            "ambiguous",
        ),
        "current alone, near idle": (
            create_load_fields(torque=(0, 0.5))
            | create_motor_fields(driven=Driven(type="pump"), rated_rpm=None),
            "needs_setting",
        ),
        "the same while no slip shows": (create_load_fields(torque=(0, 0.5)) | PUMP, "ambiguous"),
        "min_load": (
            create_load_fields(torque=(0.35, 0.35)) | create_motor_fields(min_load=0.4),
            "warning",
        ),
        "any other machine may idle": (create_load_fields(torque=(0, 0)), "needs_setting"),
    },
    "supply_voltage": {
        "within the standard": ({"voltage_range": (0.92, 1.08)}, "checked"),
        "a dip": ({"voltage_range": (0.7, 1)}, "checked"),
        "UNDER: lasting": ({"voltage_range": (0.87, 0.88)}, "warning"),
        "OVER: far": ({"voltage_range": (1.16, 1.17)}, "alarm"),
        "MAX_PLAUSIBLE_DEVIATION: a phase voltage for a line's": (
            {"voltage_range": (0.58, 0.58)},
            "bad_signal",
        ),
        "a drive sets its own": ({"voltage_range": (0.8, 0.8), "on_drive": True}, "needs_sensor"),
    },
}


@pytest.mark.parametrize(
    ("fault", "case"), [(fault, case) for fault in CASES for case in CASES[fault]]
)
def test_detector_outcome(fault, case):
    fields, expected = CASES[fault][case]
    assert compute_outcome(fault, **fields) == expected
