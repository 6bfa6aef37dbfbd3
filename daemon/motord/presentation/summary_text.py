"""Formats the summary of a recording for the terminal."""

from collections.abc import Sequence

from motord.presentation import formatting
from motord.presentation.analysis_summary import AnalysisSummary, FaultEpisode
from motord.presentation.log_lines import describe_measurement, describe_quantity
from motord.presentation.route import IndicatorChange
from motord.text import escape_unprintable, format_table
from motord_models.measurements import Measurements


def format_summary(summary: AnalysisSummary, changes: Sequence[IndicatorChange] = ()) -> str:
    """Return the terminal output of `motord analyze`, with `changes` since an earlier recording."""
    subject = summary.subject
    extent = f"{summary.coverage_text}; {summary.seconds:.1f} s, {summary.state} at the end"
    lines = [f"{subject.file}: {summary.condition.upper()} ({extent})"]
    subject_text = ", ".join(filter(None, [subject.name, subject.description, subject.time_text]))
    lines += filter(
        None,
        [summary.caveat, _format_measurements(summary.measurements), subject.name and subject_text],
    )
    for episode in summary.episodes:
        lines += ["", *_format_episode(episode)]
    if summary.unlisted_episodes:
        lines += ["", f"{summary.unlisted_episodes} less severe episodes are not listed."]
    problems = [
        f"{text} ({summary.format_duration_fraction(seconds)})"
        for text, seconds in summary.problems.items()
    ]
    rows = [
        (
            change.indicator,
            _format_value_range(change),
            change.delta_text,
            "RISEN" * change.has_risen,
        )
        for change in changes
        if change.has_changed
    ]
    no_change_lines = ["none"] if changes and not rows else []
    for title, items in {
        "Change since the earlier recording:": format_table(
            [map(_replace_nonbreaking_spaces, row) for row in rows]
        )
        + no_change_lines,
        "About the recording:": list(summary.notes),
        "Signal problems:": problems,
        "Checked and clear:": [", ".join(summary.clear_s)] if summary.clear_s else [],
        "Present, and accepted:": [", ".join(summary.accepted)] if summary.accepted else [],
        "Checked in part:": _format_unassessed_lines(summary.select_reasons(in_part=True)),
        "Not assessed:": _format_unassessed_lines(summary.select_reasons(in_part=False)),
        "Not assessed for part of the recording:": _format_unassessed_lines(
            summary.partly_assessed
        ),
    }.items():
        lines += ["", title, *(f"  {item}" for item in items)] if items else []
    return "\n".join(map(escape_unprintable, lines))


def _format_value_range(change: IndicatorChange) -> str:
    """Return the earlier and the current value, such as `1.2 % to 5.3 %`."""
    if formatting.is_percentage(change.indicator, change.unit):
        return f"{formatting.format_ratio(change.earlier)} to {formatting.format_ratio(change.now)}"
    return f"{change.earlier:.3g} to {change.now:.3g}"


def _replace_nonbreaking_spaces(text: str) -> str:
    return text.replace("\N{NO-BREAK SPACE}", " ")


def _format_episode(episode: FaultEpisode) -> list[str]:
    """Return the heading, evidence and advice lines of `episode`."""
    fault = episode.worst
    location = f" ({fault.location})" if fault.location else ""
    evidence = [
        _replace_nonbreaking_spaces(
            f"{item.name}: {formatting.format_evidence(item, fault.location)}"
        )
        if formatting.is_baseline_relative(item)
        else describe_measurement(item)
        for item in fault.evidence
    ]
    evidence[0] += f", {episode.evidence_time_text}"
    heading = f"{fault.level.upper()} {fault.type}{location}, {episode.progression_text}"
    return [heading, *(f"  {line}" for line in (*evidence, fault.advice))]


def _format_unassessed_lines(not_assessed: dict[str, str]) -> list[str]:
    groups = formatting.group_faults_by_reason(not_assessed)
    return [f"{', '.join(types)}: {reason}" for reason, types in groups.items()]


def _format_measurements(measurements: Measurements) -> str:
    return ", ".join(
        describe_quantity(quantity, values, quantity.format)
        for quantity, values in measurements.iter_scaled_values()
        if quantity.in_summary and (values if quantity.phases else any(values))
    )
