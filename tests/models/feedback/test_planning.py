import pytest

from motord_models.baseline.model import Baseline, BaselineBin
from motord_models.baseline.residuals import Residuals
from motord_models.baseline.signature import SignatureResidual
from motord_models.features.request import AnalysisRequest
from motord_models.feedback.planning import plan_analysis, plan_first_analysis
from motord_models.reasons import Reason
from tests.models.detectors.cases import create_winding_fields
from tests.models.fusion.findings import create_findings, create_result


def test_first_request_has_learned_currents_and_trust():
    baseline = Baseline([BaselineBin(50, 8), BaselineBin(25, None)], is_trusted=True)
    assert plan_first_analysis(baseline) == AnalysisRequest(
        has_trusted_baseline=True, learned_amps=[8]
    )


@pytest.mark.parametrize(
    ("undecided", "expected"),
    [
        ([], AnalysisRequest(is_quiet=True)),
        (["bearing"], AnalysisRequest()),
        (["rotor_bar"], AnalysisRequest(needs_long_window=True)),
    ],
)
def test_undecided_faults_select_windows(undecided, expected):
    residuals = Residuals(Baseline())
    assert plan_analysis(residuals, create_findings(), undecided, was_growing=False) == expected


@pytest.mark.parametrize(
    ("is_growing", "was_growing", "expected"),
    [(True, False, True), (True, True, False), (False, False, False)],
)
def test_short_window_is_requested_only_when_growth_starts(is_growing, was_growing, expected):
    residuals = Residuals(
        Baseline(), signature=SignatureResidual(None, None, 0, is_growing=is_growing)
    )
    request = plan_analysis(residuals, create_findings(), [], was_growing=was_growing)
    assert request.needs_short_window == expected


ONSET_CASES = {
    "exceeded step": (3, None, {"is_sudden": True}, True),
    "indeterminate step": (
        3,
        None,
        {"is_sudden": True, "may_read_high": Reason("ambiguous", "")},
        False,
    ),
    "exceeded drift": (3, None, {}, False),
    "may still be a dip": (1, None, {"is_sudden": True}, None),
    "already decided": (3, False, {"is_sudden": True}, None),
}


@pytest.mark.parametrize("case", ONSET_CASES)
def test_onset_is_decided_once_after_dip_steps(case):
    steps, is_short, fields, expected = ONSET_CASES[case]
    winding = create_winding_fields(change=0.08, onset_steps=steps, background_peak=2)[
        "residual_winding"
    ]
    winding.onset.is_short = is_short
    result = create_result("stator_turn", "negative_sequence_change", 0.08, **fields)
    findings = create_findings(stator_turn=[result])
    request = plan_analysis(Residuals(Baseline(), winding=winding), findings, [], was_growing=False)
    assert request.onset_is_short is expected
