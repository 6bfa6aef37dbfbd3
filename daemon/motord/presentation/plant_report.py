"""The printable report on all motors over a period. It needs no JavaScript."""

from collections.abc import Sequence
from dataclasses import dataclass

from motord.presentation import formatting
from motord.presentation.log_lines import format_condition_counts
from motord.presentation.period import (
    MotorPeriodSummary,
    ReportPeriod,
    Sparkline,
    compute_median_indicators,
)
from motord.presentation.render import render_standalone_report
from motord.presentation.route import compare_indicators
from motord.text import format_table
from motord_models.detectors.registry import FAULT_TYPES, INDICATORS

SPARKLINE_WIDTH, SPARKLINE_HEIGHT, SPARKLINE_MARGIN = 130, 30, 2
MAX_GAP_FRACTION = 0.04
"""Fraction of the period. A sparkline is interrupted at any longer gap in the measurements."""
MAX_COMPARED_INDICATORS = 4


@dataclass(frozen=True, slots=True)
class PeerGroup:
    title: str
    motors: list[MotorPeriodSummary]
    indicators: list[str]
    outliers: set[tuple[str, str]]
    """The (motor, indicator) pairs that significantly exceed the group's median."""


def group_peer_motors(motors: Sequence[MotorPeriodSummary]) -> list[PeerGroup]:
    """Return the groups of two or more motors with equal nameplate, supply and driven machine.

    A motor without indicators, or with neither `rated_kw` nor `rated_amps`, is in none.
    """
    groups: dict[str, list[MotorPeriodSummary]] = {}
    for summary in motors:
        if summary.indicators and (summary.motor.rated_kw or summary.motor.rated_amps):
            groups.setdefault(formatting.format_nameplate(summary.motor), []).append(summary)
    return [_build_peer_group(title, group) for title, group in groups.items() if len(group) > 1]


def _build_peer_group(title: str, group: list[MotorPeriodSummary]) -> PeerGroup:
    """Find the outliers of `group` against its medians, and select the indicators to tabulate."""
    medians = compute_median_indicators([summary.indicators for summary in group])
    outliers = {
        (summary.name, change.indicator)
        for summary in group
        for change in compare_indicators(medians, summary.indicators)
        if change.has_risen
    }

    def get_sort_key(name: str) -> tuple[bool, bool, float]:
        # Baseline-relative indicators are poorly comparable between motors.
        is_relative = name not in INDICATORS or INDICATORS[name].against_baseline
        max_severity = max(
            summary.indicators[name].severity for summary in group if name in summary.indicators
        )
        return all(name != outlier_name for _, outlier_name in outliers), is_relative, -max_severity

    return PeerGroup(
        title, group, sorted(medians, key=get_sort_key)[:MAX_COMPARED_INDICATORS], outliers
    )


def build_sparkline_paths(sparkline: Sparkline) -> tuple[str, str]:
    """Return the SVG path data of the values and of the warning limit."""
    low, high = (
        min(*sparkline.values, *sparkline.warnings),
        max(*sparkline.values, *sparkline.warnings),
    )
    scale = (SPARKLINE_HEIGHT - 2 * SPARKLINE_MARGIN) / (high - low or 1)

    def build_path(values: list[float]) -> str:
        commands, previous_fraction = [], -1.0
        for fraction, value in zip(sparkline.time_fractions, values, strict=True):
            x = SPARKLINE_MARGIN + fraction * (SPARKLINE_WIDTH - 2 * SPARKLINE_MARGIN)
            point = f"{x:.0f} {SPARKLINE_MARGIN + (high - value) * scale:.1f}"
            commands.append(
                f"M{point}h0" if fraction - previous_fraction > MAX_GAP_FRACTION else f"L{point}"
            )
            previous_fraction = fraction
        return "".join(commands)

    return build_path(sparkline.values), build_path(sparkline.warnings)


def _sum_optional(values: list[float | None]) -> float | None:
    """Return the sum of the values that are not None, or None if all are None."""
    return sum(filter(None, values)) if any(value is not None for value in values) else None


def render_plant_report(
    node: str, period: ReportPeriod, motors: Sequence[MotorPeriodSummary]
) -> str:
    gaps: dict[tuple[str, str], list[str]] = {}
    for summary in motors:
        for gap in summary.not_checked.items():
            gaps.setdefault(gap, []).append(summary.name)
    metered_count = sum(summary.energy_kwh is not None for summary in motors)
    totals = {
        "Running time": formatting.format_total(
            _sum_optional([summary.run_hours for summary in motors]), "h"
        ),
        "Starts": formatting.format_total(_sum_optional([summary.starts for summary in motors])),
        f"Energy, of {metered_count} metered": formatting.format_total(
            _sum_optional([summary.energy_kwh for summary in motors]), "kWh"
        ),
        "Warnings and alarms raised": str(sum(summary.raised_count for summary in motors)),
    }
    return render_standalone_report(
        "plant",
        {},
        node=node,
        period=period,
        motors=motors,
        condition_counts=format_condition_counts(summary.condition for summary in motors),
        totals=totals,
        groups=group_peer_motors(motors),
        gaps=dict(sorted(gaps.items())),
        fault_count=len(FAULT_TYPES),
        build_sparkline_paths=build_sparkline_paths,
    )


def format_plant_table(motors: Sequence[MotorPeriodSummary]) -> str:
    headers = "MOTOR CONDITION CHECKED MONITORED HOURS STARTS KWH RAISED RISEN"
    rows = (
        [
            summary.name,
            summary.condition,
            f"{summary.faults_checked} of {len(FAULT_TYPES)}",
            formatting.format_percent(summary.monitored_fraction),
            *map(formatting.format_total, (summary.run_hours, summary.starts, summary.energy_kwh)),
            str(summary.raised_count),
            ", ".join(change.indicator for change in summary.significant_increases) or "-",
        ]
        for summary in motors
    )
    return "\n".join(
        [
            *format_table([headers.split(), *rows]),
            format_condition_counts(summary.condition for summary in motors),
        ]
    )
