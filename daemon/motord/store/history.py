"""Past verdicts, downsampled with age. Each tier is a ring buffer, so nothing needs pruning."""

import logging
import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pydantic import ValidationError

from motord.messages.status import HistoryPoint
from motord.messages.verdict import get_verdict_adapter
from motord.store.compression import decompress_payload

# (seconds between rows, rows): an hour, a day, sixty days and two years of monitoring.
TIERS = ((10, 360), (120, 720), (3600, 1440), (43_200, 1460))
CHANGES_TIER, MAX_CHANGE_ROWS = -1, 900

log = logging.getLogger(__name__)


class HistoryRow(NamedTuple):
    ordinal: int
    """Orders a motor's verdicts, regardless of clock changes and restarts of `seq`."""
    time: str
    running_s: float
    zlib_json: bytes
    dictionary: bytes = b""
    """The zlib preset dictionary of `zlib_json`. Empty for a stored row."""


def get_periodic_slot(previous_s: float, current_s: float) -> tuple[int, int] | None:
    """Return the tier and slot for a verdict, or None if it is not to be stored.

    The verdict advanced the monitored time from `previous_s` to `current_s`. It belongs to the
    coarsest tier that has a period boundary in that interval.
    """
    for tier, (period_s, row_count) in reversed(list(enumerate(TIERS))):
        if previous_s // period_s != current_s // period_s:
            return tier, int(current_s // period_s) % row_count
    return None


def get_change_slot(change_count: int) -> tuple[int, int]:
    """Return the tier and slot for the verdict that is change number `change_count`."""
    return CHANGES_TIER, change_count % MAX_CHANGE_ROWS


def decode_history_rows(motor: str, rows: Iterable[HistoryRow]) -> Iterator[HistoryPoint]:
    """Yield `rows` as history points, oldest first and deduplicated.

    An unreadable row is skipped and logged, and remains stored.
    """
    unreadable_count = 0
    for _, row in sorted({row.ordinal: row for row in rows}.items()):
        try:
            verdict = get_verdict_adapter().validate_json(
                decompress_payload(row.zlib_json, row.dictionary)
            )
        except zlib.error, ValidationError:
            unreadable_count += 1
            continue
        verdict.motor = motor  # The motor may have been renamed since.
        verdict.time = row.time  # The clock may have been corrected since.
        yield HistoryPoint(row.running_s, verdict)
    if unreadable_count:
        log.warning("storage: %d past verdicts cannot be read, and are not shown", unreadable_count)
