"""Turns a diagnosis into a request to the feature extractor."""

from collections.abc import Collection

from motord_models.baseline.model import Baseline
from motord_models.baseline.residuals import Residuals
from motord_models.decision.finding import Findings
from motord_models.features.request import AnalysisRequest


def plan_first_analysis(baseline: Baseline) -> AnalysisRequest:
    """Return the request for a motor that has not been diagnosed since it last stood."""
    learned_amps = [item.amps for item in baseline.bins if item.amps]
    return AnalysisRequest(has_trusted_baseline=baseline.is_trusted, learned_amps=learned_amps)


def plan_analysis(
    residuals: Residuals, findings: Findings, undecided: Collection[str], *, was_growing: bool
) -> AnalysisRequest:
    """Return the request for the next features: window lengths, and whether an onset is a short.

    `undecided` are the faults near their limit and not yet raised. `was_growing` says whether a
    load component was already rising at the last diagnosis.
    """
    signature, onset = residuals.signature, residuals.winding and residuals.winding.onset
    is_short = None
    if onset and onset.is_short is None and not onset.is_waiting:
        results = findings["stator_turn"].results
        is_short = any(
            result.estimate.is_sudden and result.status == "exceeded" for result in results
        )
    return AnalysisRequest(
        is_quiet=not undecided,
        needs_long_window="rotor_bar" in undecided,
        needs_short_window=bool(signature and signature.is_growing and not was_growing),
        is_signature_settled=bool(signature and signature.is_settled),
        onset_is_short=is_short,
        has_trusted_baseline=residuals.is_trusted,
    )
