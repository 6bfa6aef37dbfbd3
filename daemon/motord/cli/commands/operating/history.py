"""`motord history`: past verdicts, as a table, CSV or JSON."""

import json
from itertools import groupby
from pathlib import Path
from typing import Any

import click

from motord.cli import exports
from motord.cli.options import json_option
from motord.cli.service_client import create_state_reader
from motord.cli.terminal import format_local_time, print_table
from motord.cli.time_options import check_period, since_option, until_option
from motord.config import config_option
from motord.messages.verdict import ChangeKey

DEFAULT_ROW_COUNT = 40

HistoryEntry = dict[str, Any]


@click.command()
@click.argument("motor", required=False)
@since_option
@until_option
@click.option("--changes", is_flag=True, help="Only where the condition or the faults changed.")
@click.option("--csv", "csv_path", metavar="FILE", help="Export to FILE, or - for standard output.")
@config_option
@json_option
def command(
    motor: str | None,
    since: str | None,
    until: str | None,
    changes: bool,
    csv_path: str | None,
    config_path: Path,
    as_json: bool,
) -> None:
    """Show or export past verdicts: every change, and routine ones downsampled with age.

    Without --since, the table shows the last 40. An export contains all stored verdicts.
    """
    check_period(since, until)
    if csv_path:
        exports.check_csv_path(csv_path, exports.HISTORY_HEADER)
    _, query_state = create_state_reader(config_path)
    motors = query_state("motors", motor=motor)

    def read_entries(name: str) -> list[HistoryEntry]:
        entries: list[HistoryEntry] = query_state("history", motor=name, since=since)
        entries = [entry for entry in entries if not until or entry["verdict"]["time"] <= until]
        return (
            [next(group) for _, group in groupby(entries, _get_change_key)] if changes else entries
        )

    entries = (entry for name in motors for entry in read_entries(name))
    if csv_path:
        exports.write_csv(csv_path, exports.HISTORY_HEADER, map(_flatten_entry, entries))
    elif as_json:
        for entry in entries:
            click.echo(json.dumps(entry["verdict"]))
    else:
        row_slice = slice(None if since else -DEFAULT_ROW_COUNT, None)
        rows = [_flatten_entry(entry) for name in motors for entry in read_entries(name)[row_slice]]
        _print_history(sorted(rows, key=lambda row: row["time"])[row_slice])


def _get_change_key(entry: HistoryEntry) -> ChangeKey:
    """Return the condition and fault levels, which `--changes` compares between verdicts.

    Locations are omitted: the table has none, so a changed location would look like a duplicate
    row.
    """
    verdict = entry["verdict"]
    faults = frozenset((fault["type"], fault["level"], None) for fault in verdict["faults"])
    return ChangeKey(verdict["condition"], faults)


def _flatten_entry(entry: HistoryEntry) -> dict[str, Any]:
    """Return `entry` as one CSV row, with a column per measurement, phase and indicator."""
    verdict = entry["verdict"]
    row = {key: verdict[key] for key in ("time", "motor", "seq", "state", "condition", "monitor")}
    faults = sorted(f"{fault['type']}:{fault['level']}" for fault in verdict["faults"])
    row |= {"faults": " ".join(faults), "running_s": round(entry["running_s"], 3)}
    for name, value in verdict["measurements"].items():
        if isinstance(value, list):
            row |= {f"{name}_{number}": element for number, element in enumerate(value, 1)}
        elif value is not None:
            row[name] = value
    row |= {name: indicator["value"] for name, indicator in verdict["indicators"].items()}
    unmeasured_faults = sorted(
        fault["type"] for fault in verdict["faults"] if fault.get("unmeasured_s")
    )
    return row | {
        "not_assessed": len(verdict["not_assessed"]),
        "not_measured": " ".join(unmeasured_faults),
        "checked_in_part": " ".join(verdict.get("checked_in_part", ())),
        "accepted": " ".join(verdict.get("accepted", ())),
    }


def _print_history(rows: list[dict[str, Any]]) -> None:
    keys: tuple[str, ...] = "motor", "condition", "faults", "state", "supply_hz", "speed_rpm"
    keys += "not_assessed", "not_measured"
    print_table(
        ["TIME", *(key.upper() for key in keys)],
        ([format_local_time(row["time"]), *(row.get(key) or "-" for key in keys)] for row in rows),
    )
