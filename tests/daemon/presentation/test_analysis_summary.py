from dataclasses import replace

import pytest

from motord.presentation.summary_builder import MAX_EPISODES
from motord.presentation.summary_text import format_summary
from tests.daemon.outputs.web.fake_service import create_verdict
from tests.daemon.presentation.summary_helpers import create_summary_builder


def summarize_verdicts(*verdicts):
    """Return the analysis summary of `verdicts`, spaced one second apart."""
    timed_verdicts = (
        replace(item, offset_s=float(second)) for second, item in enumerate(verdicts, 1)
    )
    return create_summary_builder(timed_verdicts).build_summary()


def create_fault_verdict(level, **changes):
    """Return a verdict with a `stator_turn` fault at `level`, whose fields `changes` overrides."""
    base_verdict = create_verdict(level, "stator_turn")
    return replace(base_verdict, faults=(replace(base_verdict.faults[0], **changes),))


def list_episodes(summary):
    """Return the level, location, start and end of each episode."""
    return [(e.worst.level, e.worst.location, e.start_s, e.end_s) for e in summary.episodes]


def test_summary_lists_alarm_and_later_warning_as_separate_episodes():
    summary = summarize_verdicts(
        create_verdict(),
        create_fault_verdict("alarm"),
        create_verdict(),
        create_fault_verdict("warning"),
        create_verdict(),
    )
    assert list_episodes(summary) == [("alarm", None, 2, 3), ("warning", None, 4, 5)]
    assert (summary.condition, "stator_turn" in summary.clear_s) == ("alarm", False)


def test_summary_starts_new_episode_when_fault_location_changes():
    locations = None, "A", None, "B"
    summary = summarize_verdicts(
        *(create_fault_verdict("alarm", location=location) for location in locations)
    )
    assert list_episodes(summary) == [("alarm", "A", 1, 4), ("alarm", "B", 4, None)]


def test_episode_records_peak_evidence_and_level_changes():
    steps = ("warning", 1.2), ("alarm", 2.6), ("alarm", 2.1), ("warning", 1.5)
    (episode,) = summarize_verdicts(
        *(create_fault_verdict(level, severity=s) for level, s in steps)
    ).episodes
    assert (episode.worst_s, episode.worst.severity) == (2, 2.6)
    assert episode.levels == [(1, "warning"), (2, "alarm"), (4, "warning")]


def test_summary_reports_latched_fault_as_not_measured():
    text = format_summary(
        summarize_verdicts(
            create_fault_verdict("alarm"), create_fault_verdict("alarm", unmeasured_s=1.0)
        )
    )
    assert "held, but not measured in the last 1.0 s" in text
    assert "active at the end" not in text


@pytest.mark.parametrize(("failure_s", "condition"), [(20, "unknown"), (1, "healthy")])
def test_summary_reports_sensor_failure_with_its_duration(failure_s, condition):
    failure_verdict = create_verdict(
        "unknown", monitor="failure", monitor_reasons=("ib reads nothing",)
    )
    summary = summarize_verdicts(
        *[failure_verdict] * failure_s, *[create_verdict()] * (30 - failure_s)
    )
    assert summary.condition == condition
    assert f"ib reads nothing (for {failure_s}.0 of 30.0 s)" in format_summary(summary)


def test_timeline_is_unknown_before_first_assessment_raises_fault():
    pending_verdict = create_verdict(not_assessed={"stator_turn": "needs time"})
    summary = summarize_verdicts(pending_verdict, create_fault_verdict("alarm"))
    assert [step.condition for step in summary.timeline] == ["unknown", "alarm"]
    assert "at its first assessment" in format_summary(summary)
    delayed_summary = summarize_verdicts(
        pending_verdict, create_verdict(), create_fault_verdict("alarm")
    )
    assert [step.condition for step in delayed_summary.timeline] == ["healthy", "alarm"]


def test_summary_headline_counts_checked_faults():
    summary = summarize_verdicts(create_verdict(not_assessed={"bearing": "no", "stall": "no"}))
    fault_count = summary.faults_known
    assert format_summary(summary).startswith(
        f"pump: HEALTHY ({fault_count - 2} of {fault_count} faults checked"
    )
    assert len(summary.clear_s) == fault_count - 2


def test_episode_limit_retains_alarm_among_chattering_warnings():
    summary = summarize_verdicts(
        *[create_fault_verdict("warning"), create_verdict()] * 80, create_fault_verdict("alarm")
    )
    assert (len(summary.episodes), summary.unlisted_episodes) == (MAX_EPISODES, 81 - MAX_EPISODES)
    assert summary.episodes[0].worst.level == "alarm"
