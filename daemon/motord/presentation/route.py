"""A route: one recording per motor, each compared with its counterpart in an earlier route."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from motord.messages.verdict import Condition
from motord.presentation import formatting
from motord.presentation.analysis_summary import AnalysisSummary, FaultEpisode
from motord.presentation.log_lines import CONDITIONS_BY_SEVERITY, format_condition_counts
from motord.text import format_table
from motord_models.results import Indicator

MIN_INCREASE_DB, NOISE_MARGIN_DB = 6, 18
"""A doubling is significant, unless the peak is so far below its limit that it may be noise."""
MIN_INCREASE_FRACTION = 0.5
"""For units other than dB: the significant increase, as a fraction of `alarm - warning`."""
SPEED_TOLERANCE, CURRENT_TOLERANCE = 0.03, 0.15


@dataclass(frozen=True, slots=True)
class IndicatorChange:
    indicator: str
    earlier: float
    now: float
    warning: float
    unit: str
    has_risen: bool

    @property
    def has_changed(self) -> bool:
        return self.now != self.earlier

    @property
    def delta_text(self) -> str:
        change = round(self.now - self.earlier, 1 if self.unit == "dB" else 4) + 0.0
        return "+" * (change > 0) + formatting.format_indicator(self.indicator, change, self.unit)


def compare_indicators(
    reference_indicators: Mapping[str, Indicator], current_indicators: Mapping[str, Indicator]
) -> list[IndicatorChange]:
    """Return the change of each indicator present in both mappings, significant increases first."""
    changes = []
    for name, indicator in current_indicators.items():
        if reference := reference_indicators.get(name):
            scaled_increase = MIN_INCREASE_FRACTION * (indicator.alarm - indicator.warning)
            min_increase, noise_margin = (
                (MIN_INCREASE_DB, NOISE_MARGIN_DB)
                if indicator.unit == "dB"
                else (scaled_increase, 2 * scaled_increase)
            )
            has_risen = (
                indicator.value - reference.value >= min_increase
                and indicator.value > indicator.warning - noise_margin
            )
            changes.append(
                IndicatorChange(
                    name,
                    reference.value,
                    indicator.value,
                    indicator.warning,
                    indicator.unit,
                    has_risen,
                )
            )
    return sorted(changes, key=lambda change: not change.has_risen)


def build_indicator_columns(
    indicators: Mapping[str, Indicator], changes: Sequence[IndicatorChange]
) -> dict[str, float | None]:
    """Return the CSV columns `NAME` and `NAME_change` for each indicator."""
    deltas = {change.indicator: round(change.now - change.earlier, 4) for change in changes}
    columns: dict[str, float | None] = {}
    for name, indicator in indicators.items():
        columns |= {name: round(indicator.value, 4), f"{name}_change": deltas.get(name)}
    return columns


@dataclass(slots=True)
class RouteEntry:
    """One recording of a route. The field names are the keys of `--json-summary`."""

    file: str
    account: AnalysisSummary | None = None
    """The recording's summary. The name is a key of the JSON output."""
    """None if the file could not be read, or exists only in the earlier route."""
    changes: list[IndicatorChange] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)

    def compare_with_reference(self, reference: AnalysisSummary) -> None:
        """Set `changes` against `reference`, and add a remark if the operating points differ."""
        assert self.account
        self.changes = compare_indicators(reference.indicators, self.account.indicators)
        if not self.changes:
            self.remarks.append("no indicator was measured in both recordings")
        (hz, amps), (reference_hz, reference_amps) = (
            _get_operating_point(self.account),
            _get_operating_point(reference),
        )
        if hz and reference_hz and abs(hz / reference_hz - 1) > SPEED_TOLERANCE:
            self.remarks.append(f"different speed: {hz:.1f} Hz, previously {reference_hz:.1f} Hz")
        elif amps and reference_amps and abs(amps / reference_amps - 1) > CURRENT_TOLERANCE:
            self.remarks.append(f"different load: {amps:.3g} A, previously {reference_amps:.3g} A")

    @property
    def condition(self) -> Condition:
        return self.account.condition if self.account else "unknown"

    @property
    def episodes(self) -> list[FaultEpisode]:
        """The most severe episode of each fault type."""
        episodes = self.account.episodes if self.account else []
        worst: dict[str, FaultEpisode] = {}
        for episode in sorted(
            episodes, key=lambda e: (e.worst.level != "alarm", -e.worst.severity)
        ):
            worst.setdefault(episode.worst.type, episode)
        return list(worst.values())

    @property
    def significant_increases(self) -> list[IndicatorChange]:
        return [change for change in self.changes if change.has_risen]

    @property
    def faults(self) -> str:
        return " ".join(f"{episode.worst.type}:{episode.worst.level}" for episode in self.episodes)

    def get_sort_key(self) -> tuple[float, str]:
        """Return a key that sorts by severity. A significant increase ranks after a warning."""
        index = CONDITIONS_BY_SEVERITY.index(self.condition)
        return min(
            index, CONDITIONS_BY_SEVERITY.index("warning") + 0.5
        ) if self.significant_increases else index, self.file


def _get_operating_point(summary: AnalysisSummary) -> tuple[float | None, float | None]:
    """Return the line frequency in Hz and the highest phase current in A."""
    measured = summary.measurements
    return measured.supply_hz, max(filter(None, measured.current_a or ()), default=None)


def format_route_counts(entries: Sequence[RouteEntry]) -> str:
    """Return the count of each condition, and of recordings with a significant increase."""
    increase_count = sum(bool(entry.significant_increases) for entry in entries)
    return format_condition_counts(entry.condition for entry in entries) + (
        f"; {increase_count} with a rise" if increase_count else ""
    )


def _format_short_delta(change: IndicatorChange) -> str:
    """Return the signed change for the terminal table, such as `+6.2 dB` or `+1.5 %`."""
    delta = change.now - change.earlier
    if formatting.is_percentage(change.indicator, change.unit):
        return "+" * (delta > 0) + formatting.format_ratio(delta)
    return f"{delta:+.2g}" + " dB" * (change.unit == "dB")


def format_route_table(entries: Sequence[RouteEntry]) -> str:
    def format_row(entry: RouteEntry) -> list[str]:
        summary = entry.account
        checked = f"{summary.faults_checked} of {summary.faults_known}" if summary else "-"
        # A change below 1 dB, or 0.01 in other units, appears only in the CSV.
        deltas = [
            f"{'RISEN ' * change.has_risen}{change.indicator} {_format_short_delta(change)}"
            for change in entry.changes
            if abs(change.now - change.earlier) >= (1 if change.unit == "dB" else 0.01)
        ]
        notes = "; ".join(filter(None, [", ".join(deltas), *entry.remarks]))
        return [entry.file, entry.condition.upper(), checked, entry.faults or "-", notes]

    headers = ["RECORDING", "CONDITION", "CHECKED", "FAULTS", "CHANGES AND REMARKS"]
    return "\n".join(
        [*format_table([headers, *map(format_row, entries)]), format_route_counts(entries)]
    )


def iter_route_rows(entries: Sequence[RouteEntry]) -> Iterator[dict[str, object]]:
    """Yield one CSV row per recording."""
    for entry in entries:
        summary = entry.account
        row: dict[str, object] = {
            "recording": entry.file,
            "motor": summary and summary.subject.name,
            "condition": entry.condition,
            "faults_checked": summary and summary.faults_checked,
            "faults": entry.faults,
            "risen": " ".join(change.indicator for change in entry.significant_increases),
            "remarks": "; ".join(entry.remarks),
        }
        if summary:
            row["seconds"] = summary.seconds
            row["supply_hz"], row["current_a"] = _get_operating_point(summary)
            row |= build_indicator_columns(summary.indicators, entry.changes)
        yield row
