"""Builds the summary of a recording incrementally from its verdicts."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from itertools import groupby

from motord.messages.verdict import Condition, Verdict, build_change_key
from motord.presentation import formatting
from motord.presentation.analysis_summary import (
    AnalysisSummary,
    FaultEpisode,
    RecordingSubject,
    TimelineStep,
)
from motord.presentation.trends import TrendTable
from motord_models.detectors.registry import FAULT_TYPES
from motord_models.plots.data import Plots
from motord_models.reasons import ReasonCode
from motord_models.results import Fault

# A fault that was pending for one of these reasons, and was assessed later, is not reported
# as partly assessed.
PENDING_REASON_CODES: tuple[ReasonCode, ...] = (
    "needs_time",
    "needs_sensor",
    "needs_baseline",
    "needs_setting",
)
MAX_EPISODES, MAX_PLOTTED_EPISODES, MAX_PROBLEMS, MAX_CHANGES = 50, 12, 20, 200
MAX_UNASSESSED_FRACTION = 0.1
"""Maximum unassessed fraction of the possible running time in a `healthy` recording."""


def _get_severity_key(fault: Fault) -> tuple[bool, float]:
    """Return a sort key that orders faults by level, then by severity."""
    return fault.level == "alarm", fault.severity


class SummaryBuilder:
    def __init__(
        self, subject: RecordingSubject, capture_plots: Callable[[], Plots] | None = None
    ) -> None:
        """`capture_plots` returns the plots of the verdict that is being added."""
        self.trends = TrendTable()
        self._subject, self._capture_plots = subject, capture_plots
        self._episodes: list[FaultEpisode] = []
        self._active_episodes: dict[str, FaultEpisode] = {}
        self._episode_plots: list[tuple[FaultEpisode, Plots]] = []
        self._assessed_s: dict[str, float] = {}
        self._problems_s: dict[str, float] = {}
        self._interruption_reasons: dict[str, str] = {}
        self._changes: list[Verdict] = []
        self._change_key: object = None
        self._counts: Counter[str] = Counter()
        self._last_running_verdict: Verdict | None = None
        self._offset_s = self._unassessed_s = self._monitored_s = 0.0

    def add_verdict(self, verdict: Verdict) -> None:
        """Accumulate `verdict`, which represents the interval since the previous one."""
        elapsed_s, self._offset_s = verdict.offset_s - self._offset_s, verdict.offset_s
        self._last_verdict = verdict
        self.trends.add_verdict(verdict.offset_s, verdict)
        self._update_episodes(verdict)
        for fault_type in FAULT_TYPES:
            if fault_type not in verdict.not_assessed:
                self._assessed_s[fault_type] = self._assessed_s.get(fault_type, 0) + elapsed_s
        for problem in verdict.monitor_reasons:
            if problem in self._problems_s or len(self._problems_s) < MAX_PROBLEMS:
                self._problems_s[problem] = self._problems_s.get(problem, 0) + elapsed_s
        self._counts[verdict.condition] += 1
        may_be_running = verdict.monitor != "normal" or verdict.state == "running"
        if may_be_running:
            self._monitored_s += elapsed_s
            self._unassessed_s += elapsed_s * (verdict.condition == "unknown")
        if verdict.state == "running":
            self._last_running_verdict = verdict
            for fault_type, reason in verdict.not_assessed.items():
                if verdict.not_assessed_codes.get(fault_type) not in PENDING_REASON_CODES:
                    self._interruption_reasons[fault_type] = reason
        key = build_change_key(verdict, state=True), frozenset(verdict.not_assessed)
        if key != self._change_key:
            self._change_key = key
            self._counts["changes"] += 1
            self._changes += [verdict] * (len(self._changes) < MAX_CHANGES)

    def get_episode_plots(self, episode: FaultEpisode) -> Plots | None:
        """Return the plots at the peak severity of `episode`.

        Returns None unless it is among the `MAX_PLOTTED_EPISODES` most severe.
        """
        return next(
            (plots for candidate, plots in self._episode_plots if candidate is episode), None
        )

    def build_summary(self) -> AnalysisSummary:
        """Return the summary of all verdicts added so far. At least one is required."""
        last, reported_verdict = (
            self._last_verdict,
            self._last_running_verdict or self._last_verdict,
        )
        raised_types = {episode.worst.type for episode in self._episodes}
        unassessed = {
            fault_type: reason
            for fault_type, reason in reported_verdict.not_assessed.items()
            # A start just before the end does not invalidate earlier assessments.
            if not (
                self._assessed_s.get(fault_type)
                and reported_verdict.not_assessed_codes.get(fault_type) == "needs_time"
            )
            if fault_type not in raised_types
        }
        all_types = dict.fromkeys([*FAULT_TYPES, *unassessed, *sorted(raised_types)])
        accepted = [name for name in reported_verdict.accepted if name not in raised_types]
        other_types = {*raised_types, *unassessed, *accepted}
        clear_types = [fault_type for fault_type in all_types if fault_type not in other_types]
        listed_episodes = sorted(
            self._episodes, key=lambda episode: _get_severity_key(episode.worst)
        )[-MAX_EPISODES:]
        listed_episodes.sort(key=lambda episode: (episode.worst.level != "alarm", episode.start_s))
        condition, caveat = self._evaluate_condition(raised_types)
        return AnalysisSummary(
            subject=self._subject,
            condition=condition,
            caveat=caveat,
            seconds=last.offset_s,
            state=last.state,
            faults_checked=len(all_types) - len({*unassessed, *accepted}),
            faults_known=len(all_types),
            episodes=listed_episodes,
            unlisted_episodes=len(self._episodes) - len(listed_episodes),
            clear_s={
                fault_type: round(self._assessed_s.get(fault_type, 0), 1)
                for fault_type in clear_types
            },
            not_assessed=unassessed,
            checked_in_part=[
                name for name in reported_verdict.checked_in_part if name in unassessed
            ],
            accepted=accepted,
            partly_assessed={
                k: reason for k, reason in self._interruption_reasons.items() if k in clear_types
            },
            problems={text: round(seconds, 1) for text, seconds in self._problems_s.items()},
            notes=last.notes,
            measurements=reported_verdict.measurements,
            indicators=self.trends.compute_settled_indicators(),
            timeline=self._build_timeline(),
            unlisted_changes=self._counts["changes"] - len(self._changes),
            model=last.model,
        )

    def _update_episodes(self, verdict: Verdict) -> None:
        """Open, update and close fault episodes to match the faults of `verdict`."""
        now_s, previous_episodes, self._active_episodes = (
            verdict.offset_s,
            self._active_episodes,
            {},
        )
        for fault in verdict.faults:
            episode = previous_episodes.get(fault.type)
            locations = {fault.location, episode.worst.location if episode else None} - {None}
            if episode is None or len(locations) > 1:
                episode = FaultEpisode(fault, now_s, now_s, not self._assessed_s.get(fault.type))
                self._episodes.append(episode)
                self._capture_episode_plots(episode)
            elif fault.unmeasured_s is None and _get_severity_key(fault) > _get_severity_key(
                episode.worst
            ):
                location = fault.location or episode.worst.location
                episode.worst, episode.worst_s = replace(fault, location=location), now_s
                self._capture_episode_plots(episode)
            elif fault.location and not episode.worst.location:
                episode.worst = replace(episode.worst, location=fault.location)
            if not episode.levels or episode.levels[-1][1] != fault.level:
                episode.levels.append((now_s, fault.level))
            episode.unmeasured_s = fault.unmeasured_s
            self._active_episodes[fault.type] = episode
        for fault_type, episode in previous_episodes.items():
            if self._active_episodes.get(fault_type) is not episode:
                episode.end_s, episode.unmeasured_s = now_s, None

    def _capture_episode_plots(self, episode: FaultEpisode) -> None:
        """Store the current plots for `episode`, retaining those of the most severe episodes."""
        if self._capture_plots:
            entries = [pair for pair in self._episode_plots if pair[0] is not episode]
            entries.append((episode, self._capture_plots()))
            self._episode_plots = sorted(
                entries, key=lambda pair: _get_severity_key(pair[0].worst)
            )[-MAX_PLOTTED_EPISODES:]

    def _evaluate_condition(self, raised_types: set[str]) -> tuple[Condition, str | None]:
        """Return the condition of the whole recording, and a caveat if it is inconclusive."""
        captured_fault, caveat = self._subject.captured_fault, None
        if captured_fault and captured_fault not in raised_types:
            caveat = (
                f"The service raised {captured_fault} here, "
                "but this signal alone does not show it. "
                "It may depend on another source or on a custom model, or be close to its limit."
            )
        if raised_types:
            return "alarm" if self._counts["alarm"] else "warning", caveat
        has_enough_coverage = self._unassessed_s <= MAX_UNASSESSED_FRACTION * self._monitored_s
        if self._last_verdict.condition == "healthy" and has_enough_coverage and not caveat:
            return "healthy", None
        if self._last_verdict.state == "running":
            caveat = caveat or self._last_verdict.unknown_reason
        if self._counts["healthy"] and not caveat:
            caveat = "No fault was detected in the part that could be assessed."
        return "unknown", caveat

    def _build_timeline(self) -> list[TimelineStep]:
        """Return one step for each change of condition, state or detail."""
        steps = map(self._build_timeline_step, self._changes)
        return [
            next(group)
            for _, group in groupby(steps, lambda step: (step.condition, step.state, step.detail))
        ]

    def _build_timeline_step(self, verdict: Verdict) -> TimelineStep:
        condition, detail = verdict.condition, "; ".join(verdict.monitor_reasons)
        # A fault that is raised at its first assessment may have been present from the start.
        pending = {
            formatting.get_fault_title(episode.worst.type): None
            for episode in self._episodes
            if episode.may_be_older and episode.start_s > verdict.offset_s
        }
        if verdict.faults:
            detail = "; ".join(map(formatting.format_fault_with_location, verdict.faults))
        elif condition == "healthy" and pending:
            condition, detail = "unknown", f"not yet assessed: {', '.join(pending)}"
        elif condition == "healthy":
            detail = formatting.format_coverage(verdict)
        return TimelineStep(verdict.offset_s, condition, verdict.state, detail)
