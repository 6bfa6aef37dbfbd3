"""The machines of deploy/examples/station.toml, simulated with and without their faults."""

from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from motord.cli.coverage import derive_simulation_config
from motord.config import load_config
from motord.pipeline.pipeline import Pipeline
from motord_drivers.simulator.simulation_config import SimulatedFault, SimulationConfig
from motord_drivers.simulator.waveforms import simulate_signals
from motord_drivers.source import Block, Stream

EXAMPLE = Path(__file__).parents[2] / "deploy/examples/station.toml"
RATE_HZ, VIBRATION_RATE_HZ = 1000, 4000
FAULT_START_S, FAULT_S = 20, 100
RAMP_S = 10


def create_oscillation_fault(location, severity):
    return SimulatedFault(type="load_oscillation", location=location, severity=severity)


# A healthy machine's pulsation is 0.01 to 0.02 of its load, so 0.08 is a rise of 12 dB or more.
# A piston's stroke is 0.35 of it.
FAULTS_BY_MOTOR = {
    "pump-1": [SimulatedFault(type="underload")],
    "pump-2": [create_oscillation_fault("flow", 0.08)],
    "fan": [create_oscillation_fault("belt", 0.08), create_oscillation_fault("driven_shaft", 0.08)],
    "conveyor": [
        create_oscillation_fault("gear", 0.08),
        create_oscillation_fault("driven_shaft", 0.08),
    ],
    "compressor": [
        create_oscillation_fault("belt", 0.08),
        create_oscillation_fault("driven_shaft", 0.95),
    ],
    "standby": [create_oscillation_fault("flow", 0.08), SimulatedFault(type="underload")],
}
# By driven machine type: load range at rated speed, inertia constant in seconds, and load swing.
DUTIES = {
    "pump": ((0.7, 0.9), 0.15, 0),
    "fan": ((0.6, 0.9), 2, 0),
    "conveyor": ((0.35, 0.8), 0.2, 0.02),
    "piston": ((0.6, 0.9), 0.6, 0),
}


class RaisedFault(NamedTuple):
    offset_s: float
    type: str
    location: str | None
    level: str

    def __str__(self):
        location = f" at {self.location}" if self.location else ""
        return f"{self.type}{location} ({self.level}, {self.offset_s:.0f} s)"


class MonitoringResult(NamedTuple):
    raised: list[RaisedFault]
    running_s: int
    healthy_s: int


def create_healthy_config(name, motor, seconds, seed):
    """Return a healthy simulation config with stepped speed and load, voltage drift and dips."""
    rng = np.random.default_rng([seed, *name.encode()])
    loads, inertia_s, load_swing = DUTIES[motor.driven.type]
    on_drive = motor.supply != "mains"
    load, supply_hz, time_s = [], [], 0.0
    while time_s < seconds:
        speed = rng.uniform(0.7, 1) if on_drive else 1
        torque = rng.uniform(*loads) * speed**2
        dwell_s = rng.uniform(0.3, 1) * min(max(seconds / 4, 60), 1200)
        load += [(time_s, torque), (time_s + dwell_s, torque)]
        supply_hz += [(at_s, speed * motor.rated_hz) for at_s in (time_s, time_s + dwell_s)]
        time_s += dwell_s + RAMP_S
    stops = []
    if name == "standby":  # It has one test run a day.
        stops = [(0, seconds - min(0.7 * seconds, 1800))]
    elif motor.driven.type == "piston":
        period_s = min(max(seconds / 2, 120), 1800)
        stops = [(t, t + period_s / 4) for t in np.arange(period_s / 2, seconds, period_s)]
    hours_s = np.arange(0, seconds + 3600, 3600)
    changes = {
        "rate_hz": VIBRATION_RATE_HZ if motor.vibration else RATE_HZ,
        "seed": int(rng.integers(2**31)),
        "inertia_s": inertia_s,
        "load": load,
        "load_swing": load_swing,
        "supply_hz": supply_hz if on_drive else None,
        "stops": stops,
        "voltage": [(at_s, rng.uniform(0.97, 1.03)) for at_s in hours_s],
        "dips": [{"start_s": at_s} for at_s in rng.uniform(0, seconds, 1 + seconds // 21_600)],
    }
    return SimulationConfig.model_validate(derive_simulation_config(motor).model_dump() | changes)


def create_faulty_config(healthy_config, fault):
    """Return `healthy_config` fixed at its last complete setpoint, with `fault` added."""
    setpoint_index = -3 if len(healthy_config.load) > 2 else -1
    changes = {
        "load": healthy_config.load[setpoint_index][1],
        "supply_hz": healthy_config.supply_hz and healthy_config.supply_hz[setpoint_index][1],
        "voltage": 1,
        "stops": (),
        "dips": (),
        "faults": (fault.model_copy(update={"start_s": FAULT_START_S}),),
    }
    return healthy_config.model_copy(update=changes)


def monitor_motor(name, config, simulation_config, seconds, checkpoint=None):
    """Run the pipeline of motor `name` as the service does; return its result and checkpoint."""
    motor = config.motors[name]
    roles = tuple(motor.channels)
    timing = motor.resolve_alarm_timing(config.alarms)
    pipeline = Pipeline(name, motor, {"daq": roles}, timing=timing, checkpoint=checkpoint)
    pipeline.connect_source("daq", Stream(simulation_config.rate_hz))
    raised, active, running_s, healthy_s = [], set(), 0, 0
    for second, samples in enumerate(
        islice(simulate_signals(simulation_config, roles, compiled=True), seconds)
    ):
        verdicts = pipeline.push_block("daq", Block(second * samples.shape[1], samples))
        for verdict in verdicts:
            current = [(fault.type, fault.location, fault.level) for fault in verdict.faults]
            raised += [
                RaisedFault(verdict.offset_s, *entry) for entry in current if entry not in active
            ]
            active = set(current)
        running_s += any(verdict.state == "running" for verdict in verdicts[-1:])
        healthy_s += any(verdict.condition == "healthy" for verdict in verdicts[-1:])
    return MonitoringResult(raised, running_s, healthy_s), pipeline.create_checkpoint()


def run_machine(name, seconds, seed=0, faults=None, fault_s=FAULT_S):
    """Return the healthy run's result, and by fault what a restart from its checkpoint raised."""
    config = load_config(EXAMPLE)
    healthy_config = create_healthy_config(name, config.motors[name], seconds, seed)
    healthy_result, checkpoint = monitor_motor(name, config, healthy_config, seconds)
    faulty = {}
    for fault in faults or FAULTS_BY_MOTOR[name]:
        outcome, _ = monitor_motor(
            name,
            config,
            create_faulty_config(healthy_config, fault),
            FAULT_START_S + fault_s,
            checkpoint,
        )
        faulty[fault] = outcome.raised
    return healthy_result, faulty


def is_correct_diagnosis(fault, raised):
    """Return whether `raised` has only the type and location of `fault`, after its onset."""
    names = {(entry.type, entry.location) for entry in raised}
    return names == {(fault.type, fault.location)} and raised[0].offset_s > FAULT_START_S
