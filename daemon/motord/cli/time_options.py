"""Options that take a duration, or the start or end of a period."""

import re
from datetime import datetime

import click

from motord.cli.terminal import format_local_time
from motord.clock import format_time, format_timestamp
from motord_drivers.errors import InputError

SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


def parse_duration_s(text: str) -> float:
    """Parse a duration such as `90s`, `30m`, `8h` or `2d` into seconds. A click parameter type."""
    if not (match := re.fullmatch(r"(\d{1,5}(?:\.\d+)?) ?([smhd])", text)):
        raise ValueError(f"{text!r} is not a duration such as 90s, 30m, 8h or 2d")
    return float(match[1]) * SECONDS_PER_UNIT[match[2]]


def _parse_timestamp(text: str) -> str:
    """Parse an age such as `8h`, or an ISO 8601 time, into a UTC timestamp."""
    try:
        return format_timestamp(-parse_duration_s(text))
    except ValueError:
        try:
            return format_time(datetime.fromisoformat(text))
        except ValueError, OverflowError:
            raise ValueError(f"{text!r} is not a time such as 8h, 2d or 2027-01-31T08:00") from None


since_option = click.option(
    "--since", type=_parse_timestamp, metavar="WHEN", help="Such as 8h, or 2027-01-31T08:00."
)
until_option = click.option(
    "--until", type=_parse_timestamp, metavar="WHEN", help="The period's end."
)


def check_period(since: str | None, until: str | None) -> None:
    """Raise `InputError` if both timestamps are set and `since` is not before `until`."""
    if since and until and since >= until:
        raise InputError(
            f"--since {format_local_time(since)} must be before the period's end, "
            f"{format_local_time(until)}"
        )
