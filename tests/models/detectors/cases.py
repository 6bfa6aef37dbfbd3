"""Hand-built features and residuals, which test a detector with no signal and no other detector.

Each `create_*_fields` function returns fields of `FeatureSet` and `Residuals`. Merge them with `|`.
"""

from cmath import rect
from math import radians
from types import SimpleNamespace

import numpy as np

from motord_models.baseline.model import Baseline, BaselineBin
from motord_models.baseline.residuals import Residuals
from motord_models.baseline.winding import WindingResidual
from motord_models.bearings import Bearing
from motord_models.conditioning.sequence_components import SequenceComponents
from motord_models.decision.finding import create_finding
from motord_models.detectors.registry import FAULTS
from motord_models.dsp.spectrum import SpectralPeak
from motord_models.features.feature_set import FeatureSet
from motord_models.features.load import Load
from motord_models.features.spectral.analyzer import Spectra
from motord_models.features.spectral.modulation import ModulationAnalysis
from motord_models.features.spectral.pole_pass import PolePassComponent
from motord_models.features.spectral.speed import SpeedEstimate
from motord_models.features.spectral.window import Modulation
from motord_models.features.winding.change_point import Onset, WindingFeatures
from motord_models.features.winding.jump import Jump
from motord_models.features.winding.sequence_change import SequenceChange
from motord_models.motor import Motor
from motord_models.thresholds import resolve_thresholds

MOTOR = Motor(
    rated_hz=50,
    rated_rpm=1440,
    rated_amps=10,
    rated_volts=400,
    bearing=Bearing(balls=9, ball_dia=1, pitch_dia=5),
)
SENSORS = (1, 1, 1, False)
TRUSTED = {"is_trusted": True}


def create_motor_fields(**settings):
    return {"motor": MOTOR.model_copy(update=settings)}


def create_inputs(motor=MOTOR, is_trusted=False, **fields):
    """Return a `FeatureSet` and its `Residuals`. Fields of the latter start with `residual_`."""
    residual_fields = {
        name.removeprefix("residual_"): fields.pop(name)
        for name in list(fields)
        if name.startswith("residual_")
    }
    features = FeatureSet(motor, **{"supply_hz": 50} | fields)
    return features, Residuals(Baseline(is_trusted=is_trusted), **residual_fields)


def detect_fault(fault, **fields):
    features, residuals = create_inputs(**fields)
    thresholds = resolve_thresholds(features.motor)[fault]
    return create_finding(FAULTS[fault].detect(features, residuals, thresholds))


def compute_outcome(fault, **fields):
    """Return `alarm`, `warning`, `has_rival` (the CNN decides), `checked`, or a reason's code."""
    finding = detect_fault(fault, **fields)
    if finding.is_exceeded:
        is_alarm = [
            result.estimate.value >= result.threshold.alarm
            for result in finding.results
            if result.status == "exceeded"
            and result.spec.role != "supporting"
            and not result.estimate.rival
        ]
        if not is_alarm:
            return "has_rival"
        return "alarm" if any(is_alarm) else "warning"
    if finding.coverage == "checked_in_part":
        return f"checked_in_part: {finding.reason.code}"
    return "checked" if finding.coverage == "checked" else finding.reason.code


def to_amplitude(level_db):
    return 10 ** (level_db / 20)


def create_peak(level_db, snr_db=30, frequency_hz=100.5):
    amplitude = np.ones(41, np.float32)
    amplitude[20] = to_amplitude(snr_db)
    return SpectralPeak(frequency_hz, level_db, amplitude, 20)


def create_modulation(amplitude_db, phase_db=-90, angle_deg=180, floor_db=-95):
    phase, floor = rect(to_amplitude(phase_db), radians(angle_deg)), to_amplitude(floor_db)
    return Modulation(3, to_amplitude(amplitude_db), phase, floor, floor)


def create_pole_pass(
    level_db,
    noise_db=-80,
    angle_deg=180,
    cycles=30,
    shoulder=0.05,
    raw_db=None,
    phase_db=-2,
    **fields,
):
    """`phase_db` is relative to the level, and the amplitude modulation is half of the level."""
    raw_db = raw_db or level_db
    raw = create_modulation(raw_db - 6, raw_db + phase_db, angle_deg, noise_db)
    level, noise = to_amplitude(level_db), to_amplitude(noise_db)
    return PolePassComponent(raw, level, noise, cycles, shoulder, **fields)


def create_modulation_fields(
    pole_pass=None,
    shaft=None,
    sensor="current",
    slip_hz=1.5,
    amps=8,
    is_final=False,
    has_voltage=False,
    baseline_means=None,
):
    speed = SpeedEstimate(slip_hz, 0.03, 2, shaft or create_modulation(-60), 3)
    window = SimpleNamespace(
        supply_hz=50, has_voltage=has_voltage, seconds=12, slip_weighted_level=1, swing=0
    )
    analysis = ModulationAnalysis(
        sensor, window, amps, speed, pole_pass, shaft, is_final, slip_hz, amps
    )
    local_bin = baseline_means and BaselineBin(
        50, amps, None, 60, baseline_means, dict.fromkeys(baseline_means, 60)
    )
    spectra = Spectra(True, [analysis], speed, slip_hz, 24.25)
    return {"spectra": spectra, "residual_local_bin": local_bin}


def create_load_fields(current=0.8, sustained=None, thermal=0.8, torque=(0.7, 0.7), **fields):
    sustained = current if sustained is None else sustained
    return {"load": Load(current, sustained, thermal, *torque, **fields)}


def create_winding_fields(
    ratio=0.01,
    noise=0.0,
    load=1.0,
    change=None,
    rise=0.9,
    turn=0.3,
    by_supply=None,
    onset_steps=None,
    background_peak=0,
    jump=None,
    has_baseline=True,
):
    """Return three currents whose ratio has moved by `change` from the baseline.

    It is a drift or, with `onset_steps`, a step of that age. `rise`, `turn` and the pair in `jump`
    are relative to `change`. Without `has_baseline`, no drift is measured.
    """
    components = SequenceComponents(50, 10 * load, complex(ratio), 0j, noise, 0, SENSORS)
    previous = SequenceComponents(50, 10 * load, complex(ratio), 0j, noise, 0, SENSORS)
    residual = WindingResidual(components, load)
    if change is not None:
        residual.drift = residual.motor_drift = SequenceChange(
            change, noise, change * 1j, rise * change, by_supply, False, turn=turn * change
        )
    if onset_steps is not None:
        measured = Jump(*(jump or (rise, turn)), background_peak / 4, background_peak)
        residual.onset = Onset(
            previous, residual.drift, components.amps, steps=onset_steps, jump=measured
        )
    if not has_baseline:
        residual.drift = residual.motor_drift = None
    winding = WindingFeatures(components, (previous, components), residual.onset)
    return {"winding": winding, "residual_winding": residual} | create_load_fields(load)
