from math import inf

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from motord_models.decision.indicator import (
    NEAR_LIMIT,
    Estimate,
    IndicatorSpec,
    Threshold,
    evaluate_indicator,
)
from motord_models.reasons import Reason
from motord_models.results import Evidence, Indicator

THRESHOLD = Threshold(10, 20, early=6)
SPEC = IndicatorSpec("rise", "Rise", "dB", THRESHOLD, "")
REASON = Reason("bad_signal", "the signal is clipped")

CASES = {
    "upper bound under the limit": (Estimate(8, 1.9), "normal", None),
    "upper bound at the limit": (Estimate(8, 2), "indeterminate", NEAR_LIMIT),
    "unbounded": (Estimate(0, inf), "indeterminate", NEAR_LIMIT),
    "value at the limit": (Estimate(10, 2), "exceeded", None),
    "low, may_read_low": (Estimate(0, 0, may_read_low=REASON), "indeterminate", REASON),
    "high, may_read_low": (Estimate(15, 0, may_read_low=REASON), "exceeded", None),
    "low, may_read_high": (Estimate(0, 0, may_read_high=REASON), "normal", None),
    "high, may_read_high": (Estimate(15, 0, may_read_high=REASON), "indeterminate", REASON),
    "a rival is left to fusion": (Estimate(15, 0, rival=REASON), "exceeded", None),
}


@pytest.mark.parametrize("case", CASES)
def test_status_and_reason(case):
    estimate, status, reason = CASES[case]
    result = evaluate_indicator(SPEC, estimate, THRESHOLD)
    assert (result.status, result.reason) == (status, reason)


@given(
    value=st.floats(-100, 100),
    uncertainty=st.floats(0, 100),
    limit_fraction=st.floats(0, 2),
    may_read_low=st.sampled_from([None, REASON]),
    may_read_high=st.sampled_from([None, REASON]),
)
@example(value=8, uncertainty=2, limit_fraction=0, may_read_low=None, may_read_high=None)
def test_result_whose_upper_bound_reaches_limit_is_never_normal(
    value, uncertainty, limit_fraction, may_read_low, may_read_high
):
    limit = value + uncertainty - limit_fraction * uncertainty
    estimate = Estimate(value, uncertainty, may_read_low=may_read_low, may_read_high=may_read_high)
    assert evaluate_indicator(SPEC, estimate, Threshold(limit)).status != "normal"


def test_noise_reason_applies_where_uncertainty_spans_limit():
    assert evaluate_indicator(SPEC, Estimate(9, 2), THRESHOLD, noise=REASON).reason == REASON


@pytest.mark.parametrize(("value", "limit"), [(15, 10), (20, 20)])
def test_evidence_has_highest_limit_reached(value, limit):
    result = evaluate_indicator(SPEC, Estimate(value, 1, 87.12345), THRESHOLD)
    assert result.to_evidence() == Evidence("rise", value, limit, "dB", 87.123)


def test_published_indicator_has_uncertainty_and_status():
    indicator = evaluate_indicator(SPEC, Estimate(9, 2), THRESHOLD).to_indicator("bearing")
    assert indicator == Indicator("bearing", 9, 10, 20, "dB", 2, "indeterminate")


@pytest.mark.parametrize(
    ("minimum", "expected"),
    [
        (5, THRESHOLD),
        (8, Threshold(10, 20, 8)),
        (12, Threshold(12, 20, 12, "noise")),
        (25, Threshold(25, 30, 25, "noise")),
    ],
)
def test_raise_warning_leaves_no_limit_under_minimum(minimum, expected):
    assert THRESHOLD.raise_warning(minimum, "noise") == expected


def test_shift_limits_removes_early_limit():
    assert THRESHOLD.shift_limits(6, "interference") == Threshold(16, 26, None, "interference")
