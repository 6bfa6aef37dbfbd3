"""The quick part of `make scorecard`."""

from collections import Counter

import pytest

from motord_models.motor import Motor
from tests.scenarios import degradation, faults, growth, hard_cases, healthy_fleet, real
from tests.signals import collect_fault_types

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("baseline_shift", "min_count"), [(0, 32), (1, 36), (2, 36)])
def test_recorded_inter_turn_shorts_are_detected_and_located(data, baseline_shift, min_count):
    score = real.score_inter_turn_shorts(baseline_shift)
    assert (score.faulty, score.healthy, score.healthy_flagged) == (36, 3, 0)
    assert score.in_time >= min_count
    assert score.located >= min(min_count, 34)


@pytest.mark.parametrize("channels", [real.THREE_CURRENT_COLUMNS, real.ONE_CURRENT_COLUMNS])
def test_recorded_broken_bars_are_detected_and_ranked_by_severity(data, channels):
    severities = {}
    for row, verdicts in real.analyse_broken_bars(channels):
        last = verdicts[-1]
        assert last.measurements.speed_rpm == pytest.approx(float(row["rpm"]), abs=2)
        if row["label"] == "healthy":
            assert (collect_fault_types(verdicts), last.condition) == (set(), "healthy")
        elif (row["label"], row["group"]) == ("one_bar", "light"):
            # Near no load, one broken bar measures no higher than another motor's healthy rotor.
            assert (
                collect_fault_types(verdicts) == {"rotor_bar"} or "rotor_bar" in last.not_assessed
            )
            severities[row["label"], row["group"]] = 1
        else:
            assert collect_fault_types(verdicts) == {"rotor_bar"}
            severities[row["label"], row["group"]] = last.faults[0].severity
    for load in ("light", "loaded"):
        assert severities["two_bars", load] > severities["one_bar", load]


def test_second_rotor_dataset_is_classified_correctly(data):
    for row, last, raised in real.analyse_second_rotor():
        assert raised == (set() if row["label"] == "healthy" else {"rotor_bar"})
        assert "rotor_bar" not in last.not_assessed
        assert last.measurements.speed_rpm == pytest.approx(
            1784 if row["group"] == "quarter" else 1729, abs=3
        )


@pytest.mark.parametrize("channels", real.MILL_COLUMNS.values())
def test_mill_recording_is_healthy_with_rotor_assessed(data, channels):
    last, raised = real.analyse_mill(channels)
    assert (raised, last.condition) == (set(), "healthy")
    assert "rotor_bar" not in last.not_assessed


def test_large_motors_are_classified_from_pole_count_only(data):
    for row, last, raised in real.analyse_large_motors():
        assert raised == (set() if row["label"] == "healthy" else {"rotor_bar"})
        if rpm := last.measurements.speed_rpm:
            assert 0.004 < 1 - rpm * int(row["poles"]) / 6000 < 0.009


@pytest.mark.parametrize(("sensors", "min_count"), [("currents", 5), ("with voltages", 7)])
def test_independent_simulator_dataset_has_no_misclassification(data, sensors, min_count):
    results = real.analyse_plant(real.PLANT_COLUMNS[sensors])
    for row, last, raised in results:
        assert raised <= {row["label"]}
        assert raised or row["label"] in ("healthy", *last.not_assessed)
    assert sum(bool(raised) for *_, raised in results) >= min_count


@pytest.mark.parametrize(("baseline", "min_count"), [(None, 27), ("0hp", 33), ("2hp", 33)])
def test_recorded_bearing_faults_are_detected_and_located(data, baseline, min_count):
    score = real.score_bearings(baseline)
    assert (score.faulty, score.wrong_location, score.healthy, score.healthy_passed) == (
        36,
        0,
        2,
        2,
    )
    assert score.flagged >= min_count
    assert score.located >= 20


def test_simulated_healthy_machines_raise_no_fault():
    runs = [healthy_fleet.run_healthy_case(case_index, 180) for case_index in range(24)]
    assert [run.raised for run in runs] == [[]] * 24
    assert sum(run.assessed_s for run in runs) > 0.85 * 24 * 180


def test_simulated_faults_are_detected_and_classified():
    outcomes = Counter(
        faults.run_fault_case(*case, case_index)
        for case in faults.SENSOR_FAULT_PAIRS
        for case_index in range(2)
    )
    assert outcomes["right"] >= 0.93 * outcomes.total()


@pytest.mark.parametrize(
    ("fault_type", "case_index"),
    [
        ("stator_turn", 0),
        ("stator_turn", 1),
        ("stator_turn", 2),
        ("rotor_bar", 0),
        ("eccentricity", 3),
    ],
)
def test_a_growing_fault_warns_then_alarms_and_never_clears(fault_type, case_index):
    warning_day, alarm_day, has_cleared, is_active_at_end = growth.summarise_growth(
        fault_type, case_index
    )
    assert growth.HEALTHY_DAYS < warning_day < alarm_day
    assert (has_cleared, is_active_at_end) == (False, True)


def test_peak_amplified_by_resonance_alarms_and_never_clears():
    _, alarm_day, has_cleared, is_active_at_end = growth.summarise_growth("eccentricity", 1)
    assert growth.HEALTHY_DAYS < alarm_day <= 10
    assert (has_cleared, is_active_at_end) == (False, True)


@pytest.mark.parametrize("case_index", range(4))
def test_growing_peak_raises_fault_at_its_location(case_index):
    initial_faults, final_faults, location = growth.run_peak_growth(case_index)
    assert (initial_faults, final_faults) == (set(), {("load_oscillation", location)})


@pytest.mark.parametrize("impairment", degradation.LEVELS)
def test_worst_impairment_level_causes_no_misclassification(impairment):
    worst_level = degradation.LEVELS[impairment][-1]
    outcomes = {
        degradation.run_degraded_case(impairment, worst_level, fault_type, case_index)
        for fault_type in degradation.CASES
        for case_index in range(3)
    }
    assert outcomes <= {"right", "not assessed"}


@pytest.mark.parametrize("name", hard_cases.CASES)
def test_hard_cases_are_classified_correctly(name):
    assert [hard_cases.run_case(name, seed) for seed in range(3)] == [True] * 3


@pytest.mark.parametrize("channels", ["ia ib -", "ia - ic", "- ib ic", "ia - -"])
def test_aliased_healthy_currents_raise_no_fault_with_fewer_sensors(data, channels):
    rows = [row for row in real.read_manifest("turn-faults/raw.csv") if row["label"] == "healthy"]
    assert [
        collect_fault_types(real.analyse_recording(row, Motor(poles=4), channels)) for row in rows
    ] == [set()] * 3
