from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from motord.config.alarms import AlarmTiming
from motord.pipeline.alarms import AlarmTracker
from motord_models.decision.finding import Diagnosis, create_finding
from motord_models.decision.indicator import Estimate, IndicatorSpec, Threshold, evaluate_indicator
from motord_models.features.operating_point import OperatingPoint
from motord_models.inference.custom_model import PROBABILITY
from motord_models.measurements import Measurements
from motord_models.reasons import Reason

THRESHOLD = Threshold(1, 2)
PEAK = IndicatorSpec("peak", "Peak", "dB", THRESHOLD, "")
OTHER_PEAK = IndicatorSpec("other_peak", "Other peak", "dB", THRESHOLD, "")
CLIPPED = Reason("bad_signal", "the signal is clipped")


def create_result(value, spec=PEAK, uncertainty=0, **fields):
    return evaluate_indicator(spec, Estimate(value, uncertainty, **fields), THRESHOLD)


def track_faults(inputs, points=None, **fields):
    """Feed one of `inputs` per second to a tracker; return the active fault, or None, per second.

    An input is an indicator result, a value of `PEAK` with `fields`, or None for no measurement.
    """
    alarms, faults = AlarmTracker(AlarmTiming()), []
    for second, item in enumerate(inputs):
        result = create_result(item, **fields) if isinstance(item, int | float) else item
        findings = {"bearing": create_finding([result] if result else [])}
        diagnosis = Diagnosis("running", findings, {}, Measurements())
        diagnosis.point = points and points[second]
        alarms.update_alarms(diagnosis, second)
        fault = next(iter(alarms.list_faults()), None)
        assert fault is None or fault.evidence[0].value >= fault.evidence[0].limit
        faults.append(fault)
    return faults


def compute_levels(inputs, points=None, **fields):
    """Return a level per second: `-`, `w` or `a`. The warning limit is 1 and the alarm limit 2."""
    faults = track_faults(inputs, points, **fields)
    return "".join(fault.level[0] if fault else "-" for fault in faults)


def test_on_delay_applies_to_slow_faults_only():
    assert compute_levels([1.5, 1.5, 1.5, 0, 1.5, 1.5, 1.5, 1.5]) == "-------w"
    assert compute_levels([0, 2.5], is_sudden=True) == "-a"


def test_alarm_clears_only_below_deadband_after_off_delay():
    assert compute_levels([1.1] + [0.9] * 20, is_sudden=True) == "w" * 21
    assert compute_levels([1.1] + [0.5] * 11, is_sudden=True) == "w" * 11 + "-"
    assert compute_levels([2.1] + [1.5] * 11, is_sudden=True) == "a" * 11 + "w"


def test_alarm_waits_for_confirm_s():
    assert compute_levels([1.5] * 6 + [0] + [1.5] * 7, confirm_s=6) == "-------------w"


@pytest.mark.parametrize(
    "indeterminate",
    [
        create_result(0, may_read_low=CLIPPED),
        create_result(0, uncertainty=1),
        create_result(1.5, may_read_high=CLIPPED),
    ],
    ids=["may_read_low", "upper bound at the limit", "may_read_high"],
)
def test_indeterminate_result_keeps_alarm_until_normal_result_clears_it(indeterminate):
    inputs = [2.5] + [indeterminate] * 20 + [0] * 11
    assert compute_levels(inputs, is_sudden=True) == "a" * 31 + "-"


def test_indeterminate_result_restarts_off_delay():
    inputs = [1.1] + [0] * 9 + [create_result(0, uncertainty=1)] + [0] * 11
    assert compute_levels(inputs, is_sudden=True) == "w" * 21 + "-"


def test_indeterminate_result_over_limit_raises_no_alarm():
    assert compute_levels([2.5] * 10, is_sudden=True, may_read_high=CLIPPED) == "-" * 10


def test_evidence_updates_within_deadband_and_is_retained_below_it():
    faults = track_faults([1.2, 0.9, 0.5, 0.5], is_sudden=True)
    evidence = [(fault.evidence[0].value, fault.evidence[0].limit) for fault in faults]
    assert evidence == [(1.2, 1), (0.9, 0.85), (0.9, 0.85), (0.9, 0.85)]


def test_clearing_is_set_only_while_measured_below_deadband():
    inputs = [1.2, 0.9, 0.5, 0.5, create_result(0.5, uncertainty=1), None, 0.5, 1.2]
    faults = track_faults(inputs, is_sudden=True)
    assert [(fault.clearing, fault.unmeasured_s) for fault in faults] == [
        (False, None),
        (False, None),
        (True, None),
        (True, None),
        (False, 1),
        (False, 2),
        (True, None),
        (False, None),
    ]


def test_alarm_stays_latched_without_result_of_its_indicator():
    assert compute_levels([2.5] + [None] * 30, is_sudden=True) == "a" * 31
    assert compute_levels([2.5] + [create_result(0, OTHER_PEAK)] * 30, is_sudden=True) == "a" * 31


def test_alarm_clears_only_at_operating_point_that_raised_it():
    loaded, idle = OperatingPoint(50, 10), OperatingPoint(50, 4)
    points = [loaded] + [idle] * 20 + [loaded] * 11
    assert compute_levels([1.1] + [0] * 31, points, is_sudden=True) == "w" * 31 + "-"


def test_cumulative_delay_pauses_while_unmeasured_and_restarts_when_normal():
    spec = IndicatorSpec("rise", "Rise", "dB", THRESHOLD, "", cumulative_delay_s=6)
    assert compute_levels([1.5] * 5 + [None] * 9 + [1.5] * 3, spec=spec) == "-" * 16 + "w"
    assert compute_levels([1.5] * 5 + [0] + [1.5] * 7, spec=spec) == "-" * 12 + "w"


def test_custom_model_probability_cannot_clear_measured_fault():
    high, low = (create_result(value, PROBABILITY, is_sudden=True) for value in (1.5, 0))
    assert compute_levels([1.5] + [high] * 3 + [low] * 20, is_sudden=True) == "w" * 24


@given(st.lists(st.none() | st.floats(-1, 3), max_size=80))
def test_alarm_never_chatters(severities):
    level_codes = compute_levels(severities)
    changes = [second for second, (a, b) in enumerate(pairwise("-" + level_codes)) if a != b]
    for second in changes:
        if level_codes[second] == "-":
            assert all(
                value is not None and value < 2 for value in severities[second - 10 : second + 1]
            )
        elif second == changes[0]:
            assert all(
                value is not None and value >= 1 for value in severities[second - 3 : second + 1]
            )
            assert second >= 3
