"""Time-series plots, for what a spectrum cannot show: inter-turn shorts, phase loss and load."""

from collections.abc import Iterator, Sequence
from math import sqrt

import numpy as np

from motord_drivers.signals import CURRENTS, VOLTAGES, Role
from motord_models.conditioning.source_processor import SourceProcessor
from motord_models.dsp.envelope import WINDOW_STEPS
from motord_models.features.feature_set import FeatureSet
from motord_models.features.sensors import Sensors
from motord_models.features.spectral.start import FIRST_FRAME_PERCENT, FRAMES
from motord_models.plots.data import LevelPlot, Series
from motord_models.plots.markers import Markers

POINTS_PER_STEP = 2


def iter_level_plots(
    sensors: Sensors, features: FeatureSet, markers: Markers
) -> Iterator[LevelPlot]:
    """Yield plots of the RMS current and voltage per phase, and of the last start's sidebands."""
    motor = features.motor
    for name, source, roles, unit, rating in (
        ("current", sensors.current, CURRENTS, "A", motor.rated_amps),
        ("voltage", sensors.voltage, VOLTAGES, "V", (motor.rated_volts or 0) / sqrt(3)),
    ):
        if source and source.steps > 1:
            title, step_s = f"RMS {name} of each phase", source.tracker.step_s / POINTS_PER_STEP
            reference_levels = {"rated": rating} if rating else {}
            yield LevelPlot(
                title,
                unit,
                step_s,
                _compute_moving_rms(source, roles),
                markers[name],
                reference_levels,
            )
    if start := features.start:
        sidebands_db = start.spectrogram_db.reshape(FRAMES, 2, -1).max(axis=2).T
        step_s = start.duration_s * (1 - FIRST_FRAME_PERCENT / 100) / FRAMES
        series = dict(zip(("backward", "forward"), sidebands_db, strict=True))
        yield LevelPlot("Sideband in the last start", "dB", step_s, series, markers["start"])


def _compute_moving_rms(source: SourceProcessor, roles: Sequence[Role]) -> dict[str, Series]:
    """Return the moving RMS of each of `roles` that `source` has, by role.

    The Hann window is two output points long, so that partial cycles cause no ripple.
    """
    signals = source.recent.get_latest_steps(min(source.steps, WINDOW_STEPS))
    hop = 2 * source.tracker.half_samples // POINTS_PER_STEP
    taper = np.hanning(2 * hop) / np.hanning(2 * hop).sum()
    series = {}
    for role, signal in zip(source.roles, signals, strict=True):
        if role in roles:
            power = np.square(signal - signal.mean(), dtype=float).reshape(-1, hop)
            means = power[:-1].dot(taper[:hop]) + power[1:].dot(taper[hop:])
            series[str(role)] = np.sqrt(means).astype(np.float32)
    return series
