"""`motord alarms`: list, acknowledge and shelve alarms."""

import json
import time
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from motord.cli.operator_commands import note_option, print_outcome, send_motor_command
from motord.cli.options import json_option
from motord.cli.service_client import create_state_reader, find_state_dir
from motord.cli.terminal import format_local_time, print_table
from motord.cli.time_options import check_period, parse_duration_s, since_option, until_option
from motord.config import config_option
from motord.messages.payloads import MAX_SHELVE_DURATION_S
from motord.presentation.formatting import format_duration
from motord.service.ipc import send_request
from motord_drivers.errors import InputError

ACTIONS = ["list", "log", "acknowledge", "ack", "shelve", "unshelve", "end"]
DEFAULT_EVENT_LIMIT, PERIOD_EVENT_LIMIT = 200, 10**6


@click.command()
@click.argument("action", type=click.Choice(ACTIONS), default="list")
@click.argument("motor", required=False)
@click.argument("fault", required=False)
@click.option(
    "--for",
    "shelf_s",
    type=parse_duration_s,
    default="8h",
    show_default=True,
    metavar="DURATION",
    help="How long to shelve the alarm, up to 30d.",
)
@since_option
@until_option
@note_option
@config_option
@json_option
def command(
    action: str,
    motor: str | None,
    fault: str | None,
    shelf_s: float,
    since: str | None,
    until: str | None,
    note: str | None,
    config_path: Path,
    as_json: bool,
) -> None:
    """List, acknowledge and shelve alarms.

    `list` shows those that are active, unacknowledged or shelved, and `log` their past changes.
    Without FAULT, an action applies to all of the motor's open alarms. `end` is for a FAULT that
    can no longer be measured, as when its sensor is gone.
    """
    if (since or until) and action != "log":
        raise InputError("--since and --until apply only to `motord alarms log`")
    if note is not None and action in ("list", "log"):
        raise InputError(f"--note applies only to an action, not to `motord alarms {action}`")
    if action == "list":
        _print_alarms(find_state_dir(config_path), motor, fault, as_json)
    elif action == "log":
        _print_alarm_log(config_path, motor, fault, since, until, as_json)
    elif motor is None:
        raise InputError(f"MOTOR is required: motord alarms {action} MOTOR [FAULT]")
    elif not 0 < shelf_s <= MAX_SHELVE_DURATION_S:
        raise InputError(f"--for must be from 1s to 30d, not {shelf_s:,.0f} s")
    else:
        action = "acknowledge" if action == "ack" else action
        changes = send_motor_command(
            config_path, motor, action=action, fault=fault, duration_s=shelf_s, note=note
        )
        outcome = "already acknowledged; the note is stored" if note else f"nothing to {action}"
        print_outcome(motor, changes, None if changes else outcome, as_json)


def _format_measurement_age(alarm: dict[str, Any]) -> str:
    """Return when an active alarm's indicator was last measured: `now`, an age, or `-`."""
    if not (alarm["active"] and alarm["cause"]):
        return "-"
    if since := alarm["cause"]["unmeasured_since"]:
        return f"{format_duration(time.time() - datetime.fromisoformat(since).timestamp())} ago"
    return "now"


def _print_alarms(
    state_directory: Path, motor: str | None, fault: str | None, as_json: bool
) -> None:
    """Print the active, shelved and unacknowledged alarms, by descending severity."""
    alarms = [
        {"motor": name, "fault": fault_type, **state}
        for name, states in send_request(state_directory, "alarms", motor=motor).items()
        for fault_type, state in states.items()
        if fault in (None, fault_type)
        if state["active"]
        or state["shelved_until"]
        or (state["raised_at"] and not state["acknowledged"])
    ]
    alarms.sort(key=lambda alarm: ("alarm", "warning", None).index(alarm["level"]))
    if as_json or not alarms:
        click.echo(json.dumps(alarms) if as_json else "No alarms.")
        return
    print_table(
        ["MOTOR", "FAULT", "LEVEL", "RAISED", "ACKNOWLEDGED", "SHELVED UNTIL", "MEASURED"],
        (
            [
                *(alarm["motor"], alarm["fault"], alarm["level"] or "clear"),
                format_local_time(alarm["raised_at"]),
                "yes" if alarm["acknowledged"] else "no",
                format_local_time(alarm["shelved_until"]),
                _format_measurement_age(alarm),
            ]
            for alarm in alarms
        ),
    )


def _print_alarm_log(
    config_path: Path,
    motor: str | None,
    fault: str | None,
    since: str | None,
    until: str | None,
    as_json: bool,
) -> None:
    """Print the alarm changes from `since` to `until`, oldest first, with their capture files."""
    check_period(since, until)
    state_directory, query_state = create_state_reader(config_path)
    newest_first = query_state(
        "events", motor=motor, limit=PERIOD_EVENT_LIMIT if since or until else DEFAULT_EVENT_LIMIT
    )
    events = [event for event in reversed(newest_first) if fault in (None, event["fault"])]
    events = [e for e in events if (since or "") <= e["time"] <= (until or e["time"])]
    if as_json:
        click.echo(json.dumps(events))
        return
    rows = []
    for event in events:
        cells = (event[key] or "-" for key in ("motor", "fault", "change", "level", "detail"))
        rows.append([format_local_time(event["time"]), *cells])
        capture_paths = (state_directory / "captures" / name for name in event["captures"])
        rows += [[*[""] * 5, f"waveform: {path}"] for path in capture_paths if path.exists()]
    print_table(["TIME", "MOTOR", "FAULT", "CHANGE", "LEVEL", "DETAIL"], rows)
