"""Formatting of tables and timestamps for the terminal."""

from collections.abc import Iterable, Sequence
from datetime import datetime

import click

from motord.text import format_table


def format_local_time(timestamp: str | None) -> str:
    """Return the ISO 8601 `timestamp` in the local time zone, or `-` for None."""
    return (
        f"{datetime.fromisoformat(timestamp).astimezone():%Y-%m-%d %H:%M:%S}" if timestamp else "-"
    )


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    click.echo("\n".join(format_table((headings, *rows))))
