"""A simulation of every named fault type in the registry, on one fully described motor."""

from functools import cache

from motord_models.detectors.registry import FAULT_TYPES
from motord_models.training.population import create_fully_described_motor
from tests.signals import THREE_CURRENTS, create_simulation_config, simulate_signal

FAN = {"type": "fan", "belt": {"motor_pulley_mm": 140, "driven_pulley_mm": 200, "length_mm": 2240}}
VOLTAGES = ("va", "vb", "vc")
START_S = 14
# By fault type: simulation settings, fault settings, and sensors beyond the three currents.
FAULT_OVERRIDES = {
    "bearing": ({"rate_hz": 8000}, {}, ("vibration",)),
    "load_oscillation": ({"driven": FAN}, {"location": "belt"}, ()),
    "rotor_bar": ({}, {}, ("flux",)),
    "eccentricity": ({"rated_slip": 0.02, "rated_amps": 40}, {"severity": 0.7}, ("flux",)),
    "underload": ({"driven": FAN}, {}, VOLTAGES),
    "supply_voltage": ({"load": 0.5}, {}, VOLTAGES),
    "unbalance": ({}, {}, VOLTAGES),
}
NAMED_FAULTS = [fault_type for fault_type in FAULT_TYPES if fault_type != "anomaly"]
SLOW_FAULTS = [
    fault_type for fault_type in NAMED_FAULTS if fault_type not in ("phase_loss", "stall")
]


@cache
def simulate_faulty_motor(fault_type, grow_s=0, seconds=40):
    """Return (motor, roles, rate_hz, signal) with `fault_type` starting at `START_S`.

    The fault reaches full severity after `grow_s` seconds.
    """
    settings, fault_settings, sensors = FAULT_OVERRIDES.get(fault_type, ({}, {}, ()))
    if fault_type == "stator_turn" and grow_s:
        sensors = VOLTAGES  # Without them, only the CNN separates a slow short from unbalance.
    simulation_config = create_simulation_config(
        {"type": fault_type, "start_s": START_S, "grow_s": grow_s, **fault_settings}, **settings
    )
    roles = (*THREE_CURRENTS, *sensors)
    return (
        create_fully_described_motor(simulation_config),
        roles,
        simulation_config.rate_hz,
        simulate_signal(simulation_config, seconds + grow_s, roles),
    )
