"""A lasting change from the baseline that no fault explains."""

from motord_models.baseline.residuals import Residuals
from motord_models.decision.indicator import (
    Estimate,
    IndicatorSpec,
    Threshold,
    Thresholds,
    evaluate_indicator,
)
from motord_models.detectors.common import COVERAGE_FACTOR, evaluate_sequence_change
from motord_models.detectors.spec import FaultSpec, Results
from motord_models.features.feature_set import FeatureSet
from motord_models.features.wideband import SENSORS
from motord_models.reasons import (
    OVERLOADED,
    Reason,
)

DELAY_S = 280
"""With the three spectra that must agree first, about five minutes. That outlasts a utility's
ripple-control telegrams, which take up to three."""
UNDECIDED_CONFIRM_S = 60
"""Several modulation windows, in which the slip can still identify a short. Empirical."""
HOW_TO_READ = "This has stayed away from what the motor measured when its baseline was learned."

SPECTRA = {
    sensor: IndicatorSpec(
        f"{sensor}_spectrum_rise",
        f"{sensor.capitalize()} spectrum rise",
        "dB",
        Threshold(12),
        f"The band or harmonic of the {sensor} that has risen furthest over its baseline",
        sensor,
        marker=(f"{sensor}_wideband", "risen band"),
        against_baseline=True,
        cumulative_delay_s=DELAY_S,
        how_to_read=HOW_TO_READ,
    )
    for sensor in SENSORS
}
SCALARS = {
    key: IndicatorSpec(
        name,
        title,
        unit,
        Threshold(limit),
        f"Change of {meaning} from its baseline, in either direction",
        sensor,
        "secondary",
        against_baseline=True,
        cumulative_delay_s=DELAY_S,
        how_to_read=HOW_TO_READ,
    )
    for key, name, title, unit, limit, meaning, sensor in (
        (
            "flux_db",
            "flux_level_change",
            "Stray flux level change",
            "dB",
            5,
            "the flux",
            SENSORS[1],
        ),
        (
            "torque_db",
            "torque_change",
            "Torque change at equal current",
            "dB",
            4,
            "a loaded motor's torque",
            SENSORS[3],
        ),
        (
            "lag_rad",
            "phase_angle_change",
            "Power-factor angle change",
            "rad",
            0.35,
            "a loaded motor's current lag",
            SENSORS[2],
        ),
    )
}
"""By baseline key. Each limit is over what the load can vary within one baseline bin."""
SEQUENCE = IndicatorSpec(
    "unexplained_sequence_change",
    "Unexplained negative-sequence change",
    "ratio",
    Threshold(0.025),
    "A change of the ratio that is more likely a short than the supply, but not proven to be",
    role="secondary",
    against_baseline=True,
    how_to_read="The phases have moved apart. The cause may be the winding or the supply.",
)
NEEDS_BASELINE = Reason("needs_baseline", "needs 15 s of running to learn the spectra")
NEEDS_SPEED = Reason("needs_setting", "the shaft speed is not known; give rpm")
FROM_SUPPLY = Reason("ambiguous", "a change of the unbalance may be the supply's")


def detect_anomaly(features: FeatureSet, residuals: Residuals, thresholds: Thresholds) -> Results:
    """Evaluate each sensor's spectrum rise, and flux, torque, lag and negative-sequence change.

    All are against the baseline. Yields a reason if no spectrum could be compared.
    """
    for sensor, rise in residuals.spectra.items():
        spec = SPECTRA[sensor]
        # A change between two recordings has lasted already.
        estimate = Estimate(
            rise.value, rise.uncertainty, rise.frequency_hz, is_sudden=rise.has_lasted
        )
        yield evaluate_indicator(spec, estimate, thresholds[spec.name])
    for key, change in residuals.scalars.items():
        spec = SCALARS[key]
        estimate = Estimate(abs(change.value), change.uncertainty)
        yield evaluate_indicator(spec, estimate, thresholds[spec.name])
    winding = residuals.winding
    if (
        winding
        and (drift := winding.motor_drift)
        and not (winding.onset and winding.onset.may_be_short)
    ):
        estimate = Estimate(drift.size, COVERAGE_FACTOR * drift.noise, rival=FROM_SUPPLY)
        estimate.confirm_s = UNDECIDED_CONFIRM_S
        yield evaluate_sequence_change(SEQUENCE, estimate, thresholds[SEQUENCE.name], drift)
    if features.is_shed:
        yield OVERLOADED
    elif not residuals.spectra:
        yield NEEDS_BASELINE if features.point else NEEDS_SPEED


SPEC = FaultSpec(
    name="anomaly",
    title="Unexplained change",
    needs="Any sensor, and a baseline",
    advice={
        "warning": "Inspect the motor, its supply and its sensors for the cause of this change. "
        "If it is harmless, accept it.",
    },
    indicators=(*SPECTRA.values(), *SCALARS.values(), SEQUENCE),
    detect=detect_anomaly,
    is_wear=False,
)
