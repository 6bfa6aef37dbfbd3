"""Self-contained, printable HTML reports on a recording or a route."""

from collections.abc import Sequence

from motord.presentation.analysis_summary import AnalysisSummary
from motord.presentation.charts import Chart, build_signal_charts
from motord.presentation.render import render_standalone_report
from motord.presentation.route import IndicatorChange, RouteEntry, format_route_counts
from motord.presentation.summary_builder import SummaryBuilder
from motord_models.plots.data import Plots


def render_recording_report(
    summary: AnalysisSummary,
    builder: SummaryBuilder,
    final_plots: Plots,
    changes: Sequence[IndicatorChange] = (),
) -> str:
    """Return the HTML report on one recording, with evidence charts for each fault episode.

    `final_plots` are those at the end of the recording. `changes` compare it with an earlier one.
    """
    active_indicators = {
        evidence.name for episode in summary.episodes for evidence in episode.worst.evidence
    }
    trends = {
        chart["name"]: chart
        for chart in builder.trends.build_charts(active_indicators, None, from_now=False)
    }
    charts: dict[str, list[Chart]] = {}
    for index, episode in enumerate(summary.episodes):
        plots, names = builder.get_episode_plots(episode), [e.name for e in episode.worst.evidence]
        evidence_charts = build_signal_charts(plots, [episode.worst])["evidence"] if plots else []
        for chart in evidence_charts:
            chart["title"] += f", at {episode.worst_s:.1f} s"
        # A supporting indicator is not among a verdict's indicators, so it has no trend.
        exceeded_names = [name for name in names if name in trends and trends[name]["has_passed"]]
        charts[f"episode-{index}"] = evidence_charts + [trends.pop(name) for name in exceeded_names]
    # A fault that is still active at the end is already plotted above, at its peak severity.
    active_faults = [episode.worst for episode in summary.episodes if episode.end_s is None]
    charts |= build_signal_charts(final_plots, active_faults) | {
        "evidence": [],
        "trends": list(trends.values()),
    }
    sections = {name: section for name, section in charts.items() if section}
    return render_standalone_report("report", sections, summary=summary, changes=changes)


def render_route_report(
    title: str, reference_name: str | None, entries: Sequence[RouteEntry]
) -> str:
    """Return the HTML report on a route. `reference_name` names the earlier route, if any."""
    return render_standalone_report(
        "route",
        {},
        title=title,
        reference_name=reference_name,
        entries=entries,
        condition_counts=format_route_counts(entries),
    )
