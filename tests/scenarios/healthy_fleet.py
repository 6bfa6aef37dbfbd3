"""Simulated healthy machines under plant operating conditions. Every fault is a false positive."""

from dataclasses import dataclass, field
from itertools import islice
from statistics import mean

from motord.pipeline.offline import Analysis
from motord_drivers.simulator.waveforms import simulate_signals
from motord_models.motor import Motor
from motord_models.training.population import (
    TESTING,
    create_fully_described_motor,
    create_nameplate_motor,
)
from tests.scenarios.faults import SENSOR_SETS

SENSORS = [roles for name, roles in SENSOR_SETS.items() if "vibration" not in name]
MIN_MEAN_LOAD = 0.4
"""The mean fraction of rated torque from which a machine counts as loaded."""
VIBRATION_CASE_PERIOD = 29
"""One case in this many has a vibration sensor, whose sample rate makes simulation slow."""


def draw_healthy_motor(case_index, seconds):
    """Return a reproducible healthy (simulation config, motor, roles) for `case_index`."""
    rng = TESTING.create_rng(1, case_index)
    has_vibration = case_index % VIBRATION_CASE_PERIOD == VIBRATION_CASE_PERIOD - 1
    roles = (
        SENSOR_SETS["currents, vibration"]
        if has_vibration
        else SENSORS[rng.choice([0, 0, 0, 1, 2, 3, 4, 4, 5])]
    )
    simulation_config = TESTING.draw_plant(rng, seconds, has_vibration)
    motor = (
        Motor(poles=simulation_config.poles),
        create_nameplate_motor(simulation_config),
        create_fully_described_motor(simulation_config),
    )[case_index % 3]
    return simulation_config, motor, roles


def compute_mean_load(simulation_config):
    load = (
        simulation_config.load
        if isinstance(simulation_config.load, float)
        else mean(value for _, value in simulation_config.load)
    )
    return (
        load + simulation_config.cycle.duty * (simulation_config.cycle.load - load)
        if simulation_config.cycle
        else load
    )


@dataclass
class HealthyRunResult:
    is_loaded: bool
    assessed_s: int = 0
    rotor_assessed_s: int = 0
    off_spec_s: int = 0
    raised: list = field(default_factory=list)
    """(offset_s, fault) each time a fault appears or its level changes."""


def run_healthy_case(case_index, seconds):
    """Analyse `seconds` of a healthy case, and return its coverage and false positives."""
    simulation_config, motor, roles = draw_healthy_motor(case_index, seconds)
    run, active = HealthyRunResult(compute_mean_load(simulation_config) >= MIN_MEAN_LOAD), set()
    blocks = islice(simulate_signals(simulation_config, roles, compiled=True), seconds + 1)
    for verdict in Analysis("motor", motor, roles, simulation_config.rate_hz).iter_verdicts(blocks):
        # Exclude the final verdict, which bypasses the on-delay and which a service never emits.
        if verdict.offset_s > seconds:
            break
        if verdict.offset_s % 1 == 0:
            run.assessed_s += verdict.condition != "unknown"
            run.rotor_assessed_s += "rotor_bar" not in verdict.not_assessed
            run.off_spec_s += verdict.monitor != "normal"
        run.raised += [
            (verdict.offset_s, f) for f in verdict.faults if (f.type, f.level) not in active
        ]
        active = {(fault.type, fault.level) for fault in verdict.faults}
    return run
