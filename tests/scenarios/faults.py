"""Simulated plant machines with a detectable fault, which must be diagnosed in two minutes."""

from itertools import islice, tee

from motord.pipeline.offline import Analysis
from motord_drivers.simulator.simulation_config import SEVERITIES
from motord_drivers.simulator.waveforms import simulate_signals
from motord_models.training.population import (
    LOAD_TYPES,
    TESTING,
    create_fully_described_motor,
    create_nameplate_motor,
    draw_fault,
    draw_log_uniform,
)
from tests.signals import THREE_CURRENTS

ONSET_S, DETECTION_TIMEOUT_S, CONFIRMATION_S = 30.3, 120, 6
SENSOR_SETS = {
    "3 currents": THREE_CURRENTS,
    "2 currents": ("ia", "ib"),
    "1 current": ("ia",),
    "flux": ("flux",),
    "currents, voltages": (*THREE_CURRENTS, "va", "vb", "vc"),
    "currents, torque, flux": (*THREE_CURRENTS, "torque", "flux"),
    "currents, vibration": (*THREE_CURRENTS, "vibration"),
}
_ONE_CURRENT_SEVERITIES = {
    "rotor_bar": 1,
    "eccentricity": 0.5,
    "load_oscillation": 0.1,
    "overload": 0.25,
    "stall": 1,
    "underload": 0.95,
}
_THREE_CURRENT_SEVERITIES = _ONE_CURRENT_SEVERITIES | {
    "stator_turn": 0.05,
    "unbalance": 0.04,
    "phase_loss": 1,
}
MIN_SEVERITIES = {
    "3 currents": _THREE_CURRENT_SEVERITIES,
    "2 currents": _THREE_CURRENT_SEVERITIES,
    "1 current": _ONE_CURRENT_SEVERITIES,
    "flux": {"stator_turn": 0.05, "rotor_bar": 2, "eccentricity": 0.5, "load_oscillation": 0.15},
    "currents, voltages": _THREE_CURRENT_SEVERITIES | {"unbalance": 0.025, "supply_voltage": 0.13},
    "currents, torque, flux": _THREE_CURRENT_SEVERITIES,
    "currents, vibration": _THREE_CURRENT_SEVERITIES | {"bearing": 0.4},
}
SENSOR_FAULT_PAIRS = [
    (sensors, fault_type)
    for sensors, severities in MIN_SEVERITIES.items()
    for fault_type in severities
]
MAX_SEVERITIES = {
    "unbalance": 0.05,
    "supply_voltage": 0.17,
    "overload": 0.5,
    "eccentricity": 0.8,
    "load_oscillation": 0.25,
}
PREEXISTING_FAULTS = "rotor_bar", "eccentricity", "bearing"
"""In half of the cases these exist from the first sample. Other faults start at `ONSET_S`."""
SIDE_EFFECTS = {
    "supply_voltage": {"overload"},
    "unbalance": {"overload"},
    "load_oscillation": {"overload"},
}
"""By fault type, the secondary faults that it can physically cause."""


def _draw_detectable_settings(rng, roles, fault_type):
    """Draw a supply and load under which the manual says `roles` can detect `fault_type`."""
    supplies, loads = ["mains", "mains", "drive", "vector_drive"], list(LOAD_TYPES)
    if fault_type in ("unbalance", "stall", "supply_voltage", "phase_loss"):
        supplies = ["mains"]
    elif fault_type == "eccentricity" or (
        fault_type == "stator_turn" and not {"va", "flux"} & set(roles)
    ):
        supplies.remove("vector_drive")
    if fault_type == "eccentricity":
        loads.remove("piston")
    elif fault_type == "underload":
        loads = ["pump", "fan", "belt"]
    fixed_settings = {"supply": str(rng.choice(supplies)), "load_kind": str(rng.choice(loads))}
    if fault_type in ("underload", "overload") and fixed_settings["supply"] != "mains":
        fixed_settings["supply_hz"] = rng.uniform(38, 50)
    return fixed_settings


def draw_faulty_motor(sensors, fault_type, case_index, severities=None):
    """Return a reproducible (simulation config, motor, roles) with `fault_type`.

    `sensors` is a key of `SENSOR_SETS`, and `severities` an optional (min, max) range.
    """
    rng = TESTING.create_rng(
        2, list(SENSOR_SETS).index(sensors), list(SEVERITIES).index(fault_type), case_index
    )
    roles = SENSOR_SETS[sensors]
    if severities is None:
        min_severity = MIN_SEVERITIES[sensors][fault_type]
        severities = (
            min_severity,
            min(3 * min_severity, MAX_SEVERITIES.get(fault_type, SEVERITIES[fault_type][1])),
        )
    start_s = 0 if fault_type in PREEXISTING_FAULTS and rng.random() < 0.5 else ONSET_S
    fault = draw_fault(rng, fault_type, draw_log_uniform(rng, severities), start_s=start_s)
    fixed_settings = _draw_detectable_settings(rng, roles, fault_type)
    simulation_config = TESTING.draw_plant(
        rng, ONSET_S + DETECTION_TIMEOUT_S, "vibration" in roles, faults=[fault], **fixed_settings
    )
    is_described = case_index % 2 or fault_type in ("underload", "supply_voltage")
    return (
        simulation_config,
        create_fully_described_motor(simulation_config)
        if is_described
        else create_nameplate_motor(simulation_config),
        roles,
    )


def classify_outcome(simulation_config, faults, last):
    """Compare all raised `faults` and the `last` verdict with the simulated faults.

    Returns `right`, `wrong`, `not assessed`, `unnamed` (the fault is ruled out, but the motor is
    not healthy) or `called healthy`. An `anomaly` names no fault, so it is neither right nor wrong.
    """
    detected = {(fault.type, fault.location) for fault in faults if fault.type != "anomaly"}
    expected = {(fault.type, fault.resolved_location) for fault in simulation_config.faults}
    fault_types = {fault_type for fault_type, _ in expected}
    allowed = fault_types.union(*(SIDE_EFFECTS.get(fault_type, ()) for fault_type in fault_types))
    if (
        detected == {("unbalance", None)}
        and "stator_turn" in fault_types & last.not_assessed.keys()
    ):
        return "not assessed"
    # A finding may omit the location, but must not report a wrong one.
    if any(
        fault_type not in allowed
        or (
            location and fault_type != "load_oscillation" and (fault_type, location) not in expected
        )
        for fault_type, location in detected
    ):
        return "wrong"
    if fault_types <= {fault_type for fault_type, _ in detected}:
        return "right"
    if fault_types & last.not_assessed.keys():
        return "not assessed"
    return "called healthy" if last.condition == "healthy" else "unnamed"


def evaluate_simulation(simulation_config, motor, roles, blocks, *, cnn=True):
    """Analyse `blocks` until the faults are confirmed or the detection timeout expires.

    Returns the outcome label, all raised faults and the last verdict.
    """
    analysis = Analysis("motor", motor, roles, simulation_config.rate_hz)
    if not cnn:
        analysis.pipeline.diagnoser.classifier.model = None
    fault_types, raised = {fault.type for fault in simulation_config.faults}, []
    end_s = max(fault.start_s for fault in simulation_config.faults) + DETECTION_TIMEOUT_S
    for verdict in analysis.iter_verdicts(islice(blocks, int(end_s))):
        raised += verdict.faults
        if fault_types <= {fault.type for fault in verdict.faults}:
            end_s = min(end_s, verdict.offset_s + CONFIRMATION_S)
        if verdict.offset_s >= end_s:
            break
    return classify_outcome(simulation_config, raised, verdict), raised, verdict


def run_fault_case(sensors, fault_type, case_index):
    """Simulate `fault_type` on the sensor set `sensors`, and return the outcome label."""
    simulation_config, motor, roles = draw_faulty_motor(sensors, fault_type, case_index)
    return evaluate_simulation(
        simulation_config, motor, roles, simulate_signals(simulation_config, roles, compiled=True)
    )[0]


def run_with_and_without_cnn(sensors, fault_type, case_index):
    """Return the outcome labels of one simulated fault, with and then without the CNN."""
    simulation_config, motor, roles = draw_faulty_motor(sensors, fault_type, case_index)
    copies = tee(simulate_signals(simulation_config, roles, compiled=True))
    return [
        evaluate_simulation(simulation_config, motor, roles, blocks, cnn=cnn)[0]
        for cnn, blocks in zip((True, False), copies, strict=True)
    ]


PAIRS = (
    ("rotor_bar", "stator_turn"),
    ("rotor_bar", "overload"),
    ("eccentricity", "unbalance"),
    ("bearing", "stator_turn"),
    ("load_oscillation", "eccentricity"),
)


def run_fault_pair(first, second, case_index):
    """Simulate fault types `first` and `second` on one motor, and return the outcome label."""
    sensors = "currents, vibration" if "bearing" in (first, second) else "3 currents"
    (other, *_), (simulation_config, motor, roles) = (
        draw_faulty_motor(sensors, fault_type, 2000 + case_index) for fault_type in (first, second)
    )
    simulation_config = simulation_config.model_copy(
        update={"faults": (*other.faults, *simulation_config.faults)}
    )
    return evaluate_simulation(
        simulation_config, motor, roles, simulate_signals(simulation_config, roles, compiled=True)
    )[0]
