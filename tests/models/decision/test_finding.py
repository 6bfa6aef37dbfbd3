import pytest

from motord_models.decision.finding import NOT_MEASURED, create_finding
from motord_models.decision.indicator import (
    NEAR_LIMIT,
    Estimate,
    IndicatorSpec,
    Threshold,
    evaluate_indicator,
)
from motord_models.reasons import Reason

NOISE = Reason("unsteady", "noise hides it")
NEEDS_SENSOR = Reason("needs_sensor", "needs vibration")
PARTIAL = Reason("needs_time", "turbulence needs 15 s", in_part=True)
SUSPECT = Reason("ambiguous", "the unbalance is unexplained", is_suspect=True)


def create_result(value, role="primary", **fields):
    """The warning limit is 10, the early limit 6 and the uncertainty 1."""
    spec = IndicatorSpec("rise", "Rise", "dB", Threshold(10, 20, early=6), "", role=role)
    return evaluate_indicator(spec, Estimate(value, 1, **fields), spec.threshold)


NORMAL = create_result(0)
CASES = {
    "no result": ([], "not_checked", NOT_MEASURED),
    "normal primary": ([NORMAL], "checked", None),
    "normal secondary": ([create_result(0, "secondary")], "not_checked", NOT_MEASURED),
    "normal supporting": ([create_result(0, "supporting")], "not_checked", NOT_MEASURED),
    "exceeded supporting": ([NORMAL, create_result(15, "supporting")], "checked", None),
    "indeterminate primary": ([create_result(0, may_read_low=NOISE)], "not_checked", NOISE),
    "normal beside a low indeterminate": (
        [NORMAL, create_result(0, may_read_low=NOISE)],
        "checked",
        None,
    ),
    "normal beside one near its limit": ([NORMAL, create_result(9.5)], "not_checked", NEAR_LIMIT),
    "normal beside an unproven secondary": (
        [NORMAL, create_result(15, "secondary", may_read_high=NOISE)],
        "not_checked",
        NOISE,
    ),
    "normal beside an unproven supporting": (
        [NORMAL, create_result(15, "supporting", may_read_high=NOISE)],
        "checked",
        None,
    ),
    "reason for the whole fault": ([NORMAL, PARTIAL, NEEDS_SENSOR], "not_checked", NEEDS_SENSOR),
    "partial reason": ([NORMAL, PARTIAL], "checked_in_part", PARTIAL),
    "partial reason with no result": ([PARTIAL], "not_checked", NOT_MEASURED),
}


@pytest.mark.parametrize("case", CASES)
def test_coverage_of_fault_that_is_not_exceeded(case):
    items, coverage, reason = CASES[case]
    finding = create_finding(items)
    assert (finding.is_exceeded, finding.coverage, finding.reason) == (False, coverage, reason)


@pytest.mark.parametrize("role", ["primary", "secondary"])
def test_exceeded_indicator_overrides_normal_results_and_reasons(role):
    finding = create_finding([NEEDS_SENSOR, create_result(15, role), NORMAL])
    assert (finding.is_exceeded, finding.coverage, finding.reason) == (True, "checked", None)


def test_partial_reasons_are_joined():
    other = Reason("needs_sensor", "the gear mesh needs vibration", in_part=True)
    reason = create_finding([NORMAL, PARTIAL, other]).reason
    assert reason.code == "needs_time"
    assert reason.text == "turbulence needs 15 s; the gear mesh needs vibration"


@pytest.mark.parametrize(
    ("item", "expected"),
    [(create_result(15), True), (SUSPECT, True), (NEEDS_SENSOR, False), (NORMAL, False)],
)
def test_finding_is_suspect_if_exceeded_or_by_its_reason(item, expected):
    assert create_finding([NORMAL, item]).is_suspect == expected
