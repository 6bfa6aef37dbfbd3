"""`motord status`: a summary of the running service, as text or JSON."""

import json
import sys
from datetime import timedelta
from pathlib import Path

import click

from motord.cli.options import json_option
from motord.cli.service_client import find_state_dir
from motord.cli.terminal import format_local_time, print_table
from motord.config import config_option
from motord.messages.encoding import get_type_adapter
from motord.messages.status import MotorStatus, Snapshot
from motord.presentation import log_lines
from motord.presentation.formatting import format_recording_age
from motord.presentation.problems import format_problem_lines
from motord.service.ipc import send_request
from motord.text import escape_unprintable

ATTENTION_EXIT = 1


@click.command()
@config_option
@json_option
def command(config_path: Path, as_json: bool) -> None:
    """Show the running service's motors and health.

    Exits 0 if nothing needs attention, 1 if something does, and 3 if the service is not running.
    """
    reply = send_request(find_state_dir(config_path), "snapshot")
    snapshot: Snapshot = get_type_adapter(Snapshot).validate_python(reply)
    attention = format_problem_lines(snapshot)
    for name, status in snapshot.motors.items():
        attention += [f"{name}: {concern}" for concern in _list_concerns(status, attention)]
    if as_json:
        click.echo(json.dumps(reply | {"attention": attention}))
    else:
        _print_status(snapshot, attention)
    sys.exit(ATTENTION_EXIT if attention else 0)


def _list_concerns(status: MotorStatus, reported_problems: list[str]) -> list[str]:
    """Return a motor's unshelved faults, and its monitor reasons not in `reported_problems`."""
    verdict = status.verdict
    if verdict is None:
        return ["no verdict yet"]
    concerns = [
        f"{fault.level} {fault.type}{log_lines.describe_age(fault)}. {fault.advice}"
        for fault in verdict.faults
        if not status.alarms[fault.type].shelved_until
    ]
    if verdict.monitor == "function_check":
        return concerns  # Out of service: sensor problems are expected.
    for reason in verdict.monitor_reasons:
        if not any(line.startswith((reason, f"source {reason}")) for line in reported_problems):
            concerns.append(f"monitor {verdict.monitor}: {reason}")
    return concerns


def _print_status(snapshot: Snapshot, attention: list[str]) -> None:
    uptime = timedelta(seconds=round(snapshot.uptime_s))
    clock_warning = "; the clock is not synchronised" if snapshot.clock_synced is False else ""
    counts = log_lines.format_service_counts(snapshot)
    click.echo(
        f"{snapshot.node}, up {uptime} (motord {snapshot.version}): {counts}{clock_warning}\n"
    )
    verdicts = [status.verdict for status in snapshot.motors.values() if status.verdict]
    verdicts.sort(key=lambda verdict: log_lines.CONDITIONS_BY_SEVERITY.index(verdict.condition))
    print_table(
        ["MOTOR", "CONDITION", "FAULTS", "MONITOR", "STATE"],
        (
            [
                v.motor,
                v.condition,
                log_lines.format_fault_list(v),
                v.monitor,
                log_lines.describe_state(v),
            ]
            for v in verdicts
        ),
    )
    if last_runs := {
        name: last_run for name, status in snapshot.motors.items() if (last_run := status.last_run)
    }:
        click.echo("\nWhen it last ran:")
        for name, last_run in last_runs.items():
            summary = (
                f"{name}, {format_local_time(last_run.time)}: "
                f"{log_lines.describe_last_run(last_run)}"
            )
            click.echo(f"  {escape_unprintable(summary)}")
    if recordings := [
        f"{name}: {format_recording_age(status.recording_name, status.verdict.time, snapshot.time)}"
        for name, status in snapshot.motors.items()
        if status.recording_name and status.verdict and status.verdict.time
    ]:
        click.echo("\nResults from recordings:")
        click.echo("\n".join(f"  {escape_unprintable(line)}" for line in recordings))
    if attention:
        click.echo("\nNeeds attention:")
        click.echo("\n".join(f"  {escape_unprintable(line)}" for line in attention))
