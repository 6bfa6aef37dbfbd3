"""The summary of an analysed recording: the source of the terminal output, JSON and report.

The field names are the keys of `--json-summary`.
"""

from dataclasses import dataclass, field
from typing import Literal

from motord.messages.verdict import Condition
from motord.presentation import formatting
from motord_models.measurements import Measurements
from motord_models.results import Fault, Indicator, Level, State


@dataclass(frozen=True, slots=True)
class RecordingSubject:
    """The file, motor and time of a recording."""

    file: str
    name: str | None = None
    description: str | None = None
    nameplate: str = ""
    time: str | None = None
    time_of: Literal["alarm", "file"] = "file"
    """What `time` refers to: the alarm for a capture, or the modification time for another file."""
    captured_fault: str | None = None

    @property
    def time_text(self) -> str:
        if not self.time:
            return ""
        label = "captured at an alarm" if self.time_of == "alarm" else "file saved"
        return f"{label} {formatting.format_local_time(self.time)}"


@dataclass(slots=True)
class FaultEpisode:
    """One fault at one location, from when it was raised until it cleared."""

    worst: Fault
    worst_s: float
    start_s: float
    may_be_older: bool
    """Whether it was raised at its first assessment, and so may predate `start_s`."""
    levels: list[tuple[float, Level]] = field(default_factory=list)
    """The offset in seconds and the new level, for each change of level."""
    end_s: float | None = None
    unmeasured_s: float | None = None
    """The age of its evidence at the end of the recording, if the fault was only latched by then.
    """

    @property
    def progression_text(self) -> str:
        """The start, end and level changes, such as `from 6.0 s; active at the end`."""
        text = f"from {self.start_s:.1f} s"
        text += "" if self.end_s is None else f" to {self.end_s:.1f} s"
        text += ", at its first assessment" * self.may_be_older
        if len(self.levels) > 1:
            steps = [f"{level} at {time_s:.1f} s" for time_s, level in self.levels[:4]]
            text += f" ({', '.join(steps)}{', and more' * (len(self.levels) > len(steps))})"
        if self.unmeasured_s:
            return f"{text}; held, but not measured in the last {self.unmeasured_s:.1f} s"
        return text if self.end_s is not None else f"{text}; active at the end"

    @property
    def evidence_time_text(self) -> str:
        return f"worst at {self.worst_s:.1f} s"


@dataclass(frozen=True, slots=True)
class TimelineStep:
    offset_s: float
    condition: Condition
    state: State
    detail: str


@dataclass(slots=True, kw_only=True)
class AnalysisSummary:
    subject: RecordingSubject
    condition: Condition
    """The condition over the whole recording."""
    caveat: str | None
    """Why the result is inconclusive, although part of the recording was assessed."""
    seconds: float
    state: State
    """The state at the end of the recording."""
    faults_checked: int
    faults_known: int
    episodes: list[FaultEpisode]
    """Alarms first, then by start time."""
    unlisted_episodes: int
    clear_s: dict[str, float]
    """For each fault type that was never raised, the seconds for which it was assessed."""
    not_assessed: dict[str, str]
    checked_in_part: list[str]
    """Those of `not_assessed` of which some forms were ruled out."""
    accepted: list[str]
    partly_assessed: dict[str, str]
    """The faults that were ruled out, but not throughout, each with the reason."""
    problems: dict[str, float]
    """Each signal problem, with its duration in seconds."""
    notes: tuple[str, ...]
    measurements: Measurements
    indicators: dict[str, Indicator]
    timeline: list[TimelineStep]
    unlisted_changes: int
    model: str

    @property
    def coverage_text(self) -> str:
        counts = len(self.checked_in_part), len(self.accepted)
        return formatting.format_checked_count(self.faults_checked, self.faults_known, *counts)

    def select_reasons(self, *, in_part: bool) -> dict[str, str]:
        """Return the entries of `not_assessed` that were checked in part, or else the others."""
        reasons = self.not_assessed.items()
        return {name: text for name, text in reasons if (name in self.checked_in_part) == in_part}

    def format_duration_fraction(self, seconds: float) -> str:
        """Return `seconds` against the recording's length, such as `for 2.0 of 30.0 s`."""
        return f"for {seconds:.1f} of {self.seconds:.1f} s"
