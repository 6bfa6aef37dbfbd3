"""Simulated episodes for the shipped CNN, and the labelled inputs that each one yields."""

from collections.abc import Set
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from motord_drivers.machinery import Driven
from motord_drivers.signals import CURRENTS, VOLTAGES, Role, Samples
from motord_drivers.simulator.simulation_config import SimulatedFault, SimulationConfig
from motord_drivers.simulator.waveforms import simulate_signals
from motord_drivers.source import Block
from motord_models.baseline.model import Baseline
from motord_models.diagnoser import Diagnoser
from motord_models.dsp.framing import Framer
from motord_models.dsp.supply_tracker import STEPS_PER_SECOND
from motord_models.inference.modulation_features import SIZE
from motord_models.motor import Motor
from motord_models.training.population import (
    TRAINING,
    create_fully_described_motor,
    create_nameplate_motor,
    draw_fault,
    draw_log_uniform,
    draw_step_profile,
)

EPISODE_S, SAMPLE_INTERVAL_S = 36, 3
LONG_EPISODE_S, LONG_SAMPLE_INTERVAL_S, LONG_EPISODE_FRACTION = 150, 9, 0.25
"""Only long episodes fill the longest windows and a baseline of several loads."""
HARD_EPISODE_FRACTION = 0.14
"""Under vector control and without voltages, rotor and load peaks are hardest to distinguish."""
WINDING_EPISODE_S, WINDING_EPISODE_FRACTION = 50, 0.25
"""These have one change of the negative sequence, at the worst moment."""
NAMEPLATE_SLIP_ERROR = 0.1
HEALTHY_CAGE_SEVERITIES = 0.1, 0.27
"""In broken bars. Raises a healthy rotor's pole-pass peak to the worst real levels and above."""
UNUSED_OUTPUT_WEIGHT = 0.2
"""Loss weight of a class with no reading near its threshold, whose output is therefore unused."""


class FaultRange(NamedTuple):
    severities: tuple[float, float]
    episode_fraction: float
    settling_s: float = 0
    """Time from the fault's onset until it fills the analysis window."""


# The built-in detectors do not need the CNN for the other fault types.
FAULT_RANGES = {
    "stator_turn": FaultRange((0.02, 0.2), 0.2),
    "unbalance": FaultRange((0.018, 0.05), 0.04),
    "rotor_bar": FaultRange((0.8, 4.5), 0.14, 5),
    "eccentricity": FaultRange((0.25, 0.85), 0.1, 5),
    "bearing": FaultRange((0.15, 1), 0.04, 5),
    "load_oscillation": FaultRange((0.02, 0.3), 0.1, 3),
}
CLASSES = tuple(FAULT_RANGES)


def draw_roles(rng: np.random.Generator) -> list[Role]:
    """Return a random set of wired sensor roles."""
    roles: list[Role] = list(CURRENTS[: rng.choice([0, 1, 2, 3], p=[0.06, 0.1, 0.1, 0.74])])
    optional_sensors: list[tuple[float, tuple[Role, ...]]] = [
        (0.1, ("flux",)),
        (0.22, VOLTAGES),
        (0.02, ("vibration",)),
    ]
    for probability, sensor_roles in optional_sensors if roles else ():
        roles += sensor_roles if rng.random() < probability else ()
    return roles or ["flux"]


def draw_episode(seed: int, episode_index: int) -> tuple[SimulationConfig, Motor, list[Role], int]:
    """Return a seeded random episode: simulation config, motor, roles and duration in seconds."""
    rng = TRAINING.create_rng(seed, episode_index)
    if rng.random() < WINDING_EPISODE_FRACTION:
        return _draw_winding_episode(rng)
    roles = draw_roles(rng)
    is_hard = rng.random() < HARD_EPISODE_FRACTION and "va" not in roles
    is_long = rng.random() < LONG_EPISODE_FRACTION * (1 + is_hard) and "vibration" not in roles
    duration_s = LONG_EPISODE_S if is_long else EPISODE_S
    overrides = {"supply": "vector_drive"} if is_hard else {}
    simulation_config = TRAINING.draw_plant(rng, duration_s, "vibration" in roles, **overrides)
    oversampling = {"bearing": 8 if "vibration" in roles else 1, "rotor_bar": 3 if is_hard else 1}
    simulation_config = simulation_config.model_copy(
        update=_draw_disturbances(rng, simulation_config, duration_s)
    )
    faults = []
    for fault_type, fault_range in FAULT_RANGES.items():
        if rng.random() < fault_range.episode_fraction * oversampling.get(fault_type, 1):
            timing = {}
            if (
                fault_type in ("stator_turn", "unbalance", "load_oscillation")
                or rng.random() < 0.55
            ):
                timing = {
                    "start_s": rng.uniform(13, 0.6 * duration_s),
                    "grow_s": float(rng.choice([0, 0.5 * duration_s if is_long else 10])),
                }
            faults.append(
                draw_fault(rng, fault_type, draw_log_uniform(rng, fault_range.severities), **timing)
            )
    if rng.random() < 0.15 * oversampling["rotor_bar"]:
        faults.insert(0, draw_fault(rng, "rotor_bar", rng.uniform(*HEALTHY_CAGE_SEVERITIES)))
    if rng.random() < 0.1 * oversampling["rotor_bar"] and isinstance(simulation_config.load, float):
        # Hard negative: a healthy machine's load oscillation near the pole-pass frequency.
        pole_pass_hz = (
            2
            * simulation_config.rated_slip
            * simulation_config.rated_hz
            * simulation_config.load
            * rng.uniform(0.85, 1.05)
        )
        faults.append(
            SimulatedFault(
                type="load_oscillation", severity=rng.uniform(0.01, 0.04), frequency_hz=pole_pass_hz
            )
        )
    simulation_config = simulation_config.model_copy(update={"faults": tuple(faults)})
    motor = _draw_description(rng, simulation_config)
    if motor.driven and (motor.driven.belt or motor.driven.gear) and rng.random() < 0.5:
        simulation_config = simulation_config.model_copy(
            update={"faults": (*faults, _draw_transmission_fault(rng, motor.driven, duration_s))}
        )
    return simulation_config, motor, roles, duration_s


def _draw_description(rng: np.random.Generator, config: SimulationConfig) -> Motor:
    """Return a random `Motor` for `config`: fully described, a nameplate or only a pole count.

    A rated speed gets a random error.
    """
    draw = rng.random()
    if draw >= 0.75:
        return Motor(poles=config.poles)
    motor = create_fully_described_motor(config) if draw < 0.35 else create_nameplate_motor(config)
    slip_error = config.rated_slip * rng.uniform(-NAMEPLATE_SLIP_ERROR, NAMEPLATE_SLIP_ERROR)
    return motor.model_copy(update={"rated_rpm": config.rated_rpm * (1 + slip_error)})


def _draw_winding_episode(
    rng: np.random.Generator,
) -> tuple[SimulationConfig, Motor, list[Role], int]:
    """Return an episode with an inter-turn short, a step of the supply's unbalance, or both.

    The event often coincides with a load step or a stop.
    """
    roles: list[Role] = [*CURRENTS[: rng.choice([2, 3, 3, 3])], *VOLTAGES * (rng.random() < 0.2)]
    event_s, unbalance = rng.uniform(14, 24), rng.uniform(0, 0.005)
    overrides: dict[str, Any] = {"supply": "mains", "supply_unbalance": unbalance, "stops": ()}
    if rng.random() < 0.55:
        levels = rng.permutation([unbalance, unbalance + rng.uniform(0.004, 0.012)])
        ramp_s = float(rng.choice([0.001, 0.01, 0.03]))
        overrides["supply_unbalance"] = (event_s, levels[0]), (event_s + ramp_s, levels[1])
    if isinstance(overrides["supply_unbalance"], float) or rng.random() < 0.12:
        severity = draw_log_uniform(rng, (0.025, 0.14))
        overrides["faults"] = [draw_fault(rng, "stator_turn", severity, start_s=event_s)]
    if rng.random() < 0.35:
        overrides["stops"] = ((event_s - 1, event_s + 1),)
    config = TRAINING.draw_plant(rng, WINDING_EPISODE_S, **overrides)
    if rng.random() < 0.4 and not config.cycle:
        before, after = rng.uniform(0.3, 0.95, 2)
        load = (event_s, before), (event_s + draw_log_uniform(rng, (0.05, 1)), after)
        config = config.model_copy(update={"load": load})
    return config, _draw_description(rng, config), roles, WINDING_EPISODE_S


def _draw_transmission_fault(
    rng: np.random.Generator, driven: Driven, duration_s: float
) -> SimulatedFault:
    """Return a load oscillation at a belt or gear order of `driven`, with a random onset.

    Its peak may be small and new, where inertia had attenuated that order.
    """
    return SimulatedFault(
        type="load_oscillation",
        location=str(rng.choice(sorted(driven.orders.keys() - {"gear"}))),
        severity=draw_log_uniform(rng, (0.02, 0.15)),
        start_s=rng.uniform(13, 0.6 * duration_s),
    )


def _draw_disturbances(
    rng: np.random.Generator, simulation_config: SimulationConfig, duration_s: float
) -> dict[str, object]:
    """Return config overrides that may add random load steps and supply-unbalance steps.

    The two are most easily mistaken for a fault when they coincide.
    """
    overrides: dict[str, object] = {}
    if rng.random() < 0.3 and not simulation_config.cycle:
        overrides["load"] = draw_step_profile(rng, duration_s, (8, 60), (0.05, 5), (0.3, 0.95))
    if rng.random() < 0.4 and simulation_config.supply_type == "mains":
        overrides["supply_unbalance"] = draw_step_profile(
            rng, duration_s, (8, 30), (0.005, 30), (0, 0.014)
        )
    return overrides


def compute_targets(
    time_s: float, faults: tuple[SimulatedFault, ...], open_faults: Set[str]
) -> list[float]:
    """Return each class's 0/1 label at `time_s`, followed by each class's loss weight."""
    targets = dict.fromkeys(CLASSES, 0.0)
    weights = {
        fault_type: 1 if fault_type in open_faults else UNUSED_OUTPUT_WEIGHT
        for fault_type in CLASSES
    }
    for fault in faults:
        # An oscillation that is present from the start belongs to the baseline signature.
        is_signature = fault.type == "load_oscillation" and not fault.start_s
        is_healthy_cage = (
            fault.type == "rotor_bar" and fault.full_severity <= HEALTHY_CAGE_SEVERITIES[1]
        )
        if time_s > fault.start_s and not (is_signature or is_healthy_cage):
            fault_range, age_s = FAULT_RANGES[fault.type], time_s - fault.start_s
            growth_fraction = min(1, age_s / fault.grow_s) if fault.grow_s else 1
            is_detectable = growth_fraction * fault.full_severity >= fault_range.severities[0]
            targets[fault.type] = 1.0
            # A fault that is too recent or too small has an ambiguous label, so its weight is 0.
            weights[fault.type] *= is_detectable and age_s >= fault_range.settling_s * bool(
                fault.start_s
            )
    return [*targets.values(), *weights.values()]


def run_episode(seed: int, episode_index: int) -> Samples:
    """Simulate one episode through the production diagnoser, and return its training rows.

    A row has the features, then the labels and loss weights.
    """
    simulation_config, motor, roles, duration_s = draw_episode(seed, episode_index)
    diagnoser = Diagnoser(motor, {"simulator": roles}, None, Baseline())
    source = diagnoser.extractor.connect_source("simulator", simulation_config.rate_hz)
    framer = Framer(len(roles), source.tracker.raw_samples, simulation_config.rate_hz)
    signal = np.hstack(
        list(islice(simulate_signals(simulation_config, roles, compiled=True), duration_s))
    )
    rows, last_sample_s = [], -np.inf
    for step_count, (raw, _, end) in enumerate(framer.iter_steps(Block(0, signal)), 1):
        is_urgent, time_s = (
            diagnoser.extractor.process_step("simulator", raw),
            end / simulation_config.rate_hz,
        )
        is_whole_second = step_count % STEPS_PER_SECOND == 0
        if is_urgent or is_whole_second:
            diagnosis = diagnoser.diagnose_motor(learn=is_whole_second)
            features, open_faults = diagnosis.classifier_inputs, diagnosis.open_faults
            interval_s = SAMPLE_INTERVAL_S if time_s <= EPISODE_S else LONG_SAMPLE_INTERVAL_S
            if features is not None and (is_urgent or time_s - last_sample_s > interval_s - 0.5):
                rows.append(
                    [*features[0], *compute_targets(time_s, simulation_config.faults, open_faults)]
                )
                last_sample_s = time_s
    return np.array(rows, np.float32).reshape(-1, SIZE + 2 * len(CLASSES))
