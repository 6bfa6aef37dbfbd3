"""`motord report`: all motors over a period."""

import time
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import click

from motord.cli import exports
from motord.cli.time_options import check_period, since_option, until_option
from motord.clock import format_timestamp
from motord.config import config_option
from motord.config.loading import load_config
from motord.config.schema import check_motor_name
from motord.messages.events import PlantEvent
from motord.messages.status import AlarmEvent
from motord.presentation.period import (
    MotorPeriodSummary,
    PeriodSummarizer,
    ReportPeriod,
    parse_unix_time,
)
from motord.presentation.plant_report import format_plant_table, render_plant_report
from motord.store.archive import open_archive
from motord.store.event_rows import MAX_STORED_EVENTS
from motord.store.history import TIERS

DEFAULT_DAYS = 30
VERDICTS_PER_MOTOR = 120
"""The number of verdicts sampled from the period. Alarms and notes are read in full."""
GRACE_S = 60


@click.command()
@click.argument("motors", nargs=-1, metavar="[MOTOR]...")
@since_option
@until_option
@click.option("--out", type=click.Path(path_type=Path), metavar="OUT.html", help="Write HTML.")
@click.option("--csv", "csv_path", metavar="FILE", help="Export to FILE, or - for standard output.")
@config_option
def command(
    motors: tuple[str, ...],
    since: str | None,
    until: str | None,
    out: Path | None,
    csv_path: str | None,
    config_path: Path,
) -> None:
    """Report on all motors, worst first. The period is 30 days unless --since is given.

    It reads the stored history, so the service need not be running.
    """
    if out:
        exports.check_report_path("--out", out)
    if csv_path:
        exports.check_csv_path(csv_path, exports.PERIOD_HEADER)
    config = load_config(config_path)
    for name in motors:
        check_motor_name(name, config.motors)
    until = min(until or format_timestamp(), format_timestamp())
    age_s = time.time() - parse_unix_time(until)
    since = since or format_timestamp(-age_s - DEFAULT_DAYS * 86_400)
    check_period(since, until)
    spacing_s = next((item for item, rows in TIERS if age_s < item * (rows - 1)), TIERS[-1][0])
    period = ReportPeriod(since, until, 2 * max(spacing_s, config.interval_s) + GRACE_S)
    with open_archive(config.state_dir) as archive:
        alarms = _group_by_motor(archive.read_alarm_events(None, MAX_STORED_EVENTS), period)
        actions = _group_by_motor(archive.read_actions(None, MAX_STORED_EVENTS), period)
        summaries = [
            PeriodSummarizer(
                period, list(archive.sample_history(name, since, until, VERDICTS_PER_MOTOR))
            ).summarize_motor(name, config.motors[name], alarms[name], actions[name])
            for name in dict.fromkeys(motors or config.motors)
        ]
    summaries.sort(key=MotorPeriodSummary.get_sort_key)
    if out:
        exports.write_report(out, render_plant_report(config.node, period, summaries))
    if csv_path:
        exports.write_csv(
            csv_path, exports.PERIOD_HEADER, (item.to_csv_row() for item in summaries)
        )
    if not (out or csv_path):
        click.echo(format_plant_table(summaries))


def _group_by_motor[Event: (AlarmEvent, PlantEvent)](
    events: Iterable[Event], period: ReportPeriod
) -> dict[str, list[Event]]:
    """Return the newest-first `events` that lie within `period`, by motor and oldest first."""
    grouped = defaultdict(list)
    for event in reversed(list(events)):
        if period.since <= event.time <= period.until:
            grouped[event.motor].append(event)
    return grouped
