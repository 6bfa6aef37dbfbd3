"""Helpers that run simulated or modified signals through the pipeline."""

from itertools import islice
from types import SimpleNamespace

import numpy as np

from motord.pipeline.offline import Analysis
from motord_drivers.simulator.settings import SimulatorSettings
from motord_drivers.simulator.waveforms import simulate_signals
from motord_models.training.population import create_nameplate_motor

THREE_CURRENTS = ("ia", "ib", "ic")


def create_simulation_config(*faults, **settings):
    """Return simulator settings with `faults`, at 2,000 Hz unless `settings` overrides it."""
    return SimulatorSettings(**{"rate_hz": 2000, "faults": faults} | settings)


def simulate_signal(simulation_config, seconds, roles=THREE_CURRENTS):
    """Return `seconds` of simulated signal, with one row per role."""
    return np.hstack(
        list(islice(simulate_signals(simulation_config, roles, compiled=True), seconds))
    )


def diagnose_signal(signal, rate_hz, motor, roles=THREE_CURRENTS, **options):
    """Run `signal` through an offline analysis, and return all of its verdicts."""
    analysis = Analysis("motor", motor, roles, rate_hz, **options)
    return list(analysis.iter_verdicts([np.asarray(signal, np.float32)]))


def create_analysis_with_constant_cnn(probability, motor, roles, rate_hz):
    """Return an `Analysis` whose stub CNN predicts `probability` for every class."""
    analysis = Analysis("motor", motor, roles, rate_hz)
    diagnoser = analysis.pipeline.diagnoser
    class_count = len(diagnoser.classifier.model.info.classes)
    probabilities = np.full((1, class_count), probability, np.float32)
    diagnoser.classifier.model = SimpleNamespace(
        info=diagnoser.classifier.model.info, predict_probabilities=lambda _: probabilities
    )
    return analysis


def compute_verdicts(simulation_config, seconds, roles=THREE_CURRENTS, motor=None, **options):
    """Simulate `seconds` of signal and return its verdicts. `motor` defaults to the nameplate."""
    signal = simulate_signal(simulation_config, seconds, roles)
    return diagnose_signal(
        signal,
        simulation_config.rate_hz,
        motor or create_nameplate_motor(simulation_config),
        roles,
        **options,
    )


def collect_fault_types(verdicts):
    return {fault.type for verdict in verdicts for fault in verdict.faults}


def find_first_faulty_verdict(verdicts):
    return next((verdict for verdict in verdicts if verdict.faults), None)
