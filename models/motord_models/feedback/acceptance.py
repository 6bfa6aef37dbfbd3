"""Levels that the plant has accepted as normal for one machine. Accepting one hides no other."""

from dataclasses import replace

from motord_models.baseline.model import Baseline
from motord_models.baseline.residuals import Residuals
from motord_models.baseline.spectra import accept_spectrum
from motord_models.baseline.winding import ACCEPTED_KEYS
from motord_models.decision.indicator import IndicatorResult, evaluate_indicator
from motord_models.detectors import anomaly, load_oscillation
from motord_models.features.feature_set import FeatureSet
from motord_models.results import Evidence

GROWTH_DB = 4.5
"""Enough less than 6 dB that a doubling is raised in spite of the noise in both measurements."""
NEEDS_MEASUREMENT = frozenset(
    spec.name
    for spec in (load_oscillation.RISE, *anomaly.SPECTRA.values(), *anomaly.SCALARS.values())
)
"""Indicators that are accepted by moving their reference, which takes a present measurement."""


def accept_evidence(
    fault: str, evidence: Evidence, features: FeatureSet, residuals: Residuals
) -> None:
    """Store the level in `evidence` as accepted in `residuals.baseline`, and raise its revision."""
    baseline, key = residuals.baseline, f"{fault}.{evidence.name}"
    baseline.revision += 1
    if evidence.name == load_oscillation.RISE.name:
        _accept_components(residuals)
    else:
        baseline.accepted[key] = evidence.value
    if key in ACCEPTED_KEYS:
        baseline.accepted_sequence = None  # The learner records the new direction.
    if fault == "anomaly":
        _accept_anomaly(evidence.name, features, residuals)


def apply_acceptance(fault: str, result: IndicatorResult, baseline: Baseline) -> IndicatorResult:
    """Return `result` under limits that start from its accepted level, if it has one."""
    key = f"{fault}.{result.spec.name}"
    if (level := baseline.accepted.get(key)) is None:
        return result
    if key in ACCEPTED_KEYS:
        # Its residual is measured from the accepted state already.
        return replace(result, is_accepted=result.threshold.origin == "accepted")
    if result.spec.name in NEEDS_MEASUREMENT:
        return replace(result, is_accepted=True)
    growth = GROWTH_DB if result.spec.unit == "dB" else level * (10 ** (GROWTH_DB / 20) - 1)
    offset = max(level + (result.spec.accepted_growth or growth) - result.threshold.warning, 0)
    lifted = evaluate_indicator(
        result.spec, result.estimate, result.threshold.shift_limits(offset, "accepted")
    )
    lifted.is_accepted = result.is_over_limit
    return lifted


def _accept_components(residuals: Residuals) -> None:
    """Add each risen load component to the baseline's accepted ones, so that it hides no other."""
    if signature := residuals.signature:
        margin_db = load_oscillation.RISE.threshold.warning - GROWTH_DB
        residuals.baseline.accepted_components += [
            (
                rise.component.frequency_hz / signature.spectrum.supply_hz,
                rise.component.level_db - margin_db,
            )
            for rise in signature.rises
            if rise.rise_db > margin_db
        ]


def _accept_anomaly(indicator: str, features: FeatureSet, residuals: Residuals) -> None:
    """Move the reference of `indicator` to the present value, at every operating point."""
    for sensor, spectrum in features.wideband.items():
        if anomaly.SPECTRA[sensor].name == indicator:
            accept_spectrum(sensor, spectrum, residuals.baseline)
    for key, change in residuals.scalars.items():
        if anomaly.SCALARS[key].name == indicator:
            for item in residuals.baseline.list_bins_with(key):
                item.means[key] += change.value
