"""Incrementally recovers the rows of a corrupt database, classified by table."""

import time
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from motord.store.recovery.pages import Row, read_pages
from motord.store.schema import PAGE_SIZES

UNSALVAGED_SUFFIX = "-unsalvaged"


@dataclass(slots=True)
class SalvagedRows:
    """Recovered rows, each with the columns of its table."""

    outbox: list[tuple[int, str, bool, bytes]] = field(default_factory=list)
    history: list[tuple[object, ...]] = field(default_factory=list)
    events: list[tuple[int, str, str]] = field(default_factory=list)


class SalvageReader:
    """Reads every quarantined file that is marked as unsalvaged. A restart begins again."""

    def __init__(self, state_directory: Path) -> None:
        self._markers = sorted(state_directory.glob(f"*{UNSALVAGED_SUFFIX}"))
        files = (
            marker.with_name(marker.name.removesuffix(UNSALVAGED_SUFFIX))
            for marker in self._markers
        )
        self._pages = chain.from_iterable(read_pages(file, PAGE_SIZES) for file in files)
        self.is_exhausted = not self._markers

    def read_rows(self, duration_s: float) -> SalvagedRows:
        """Return the rows read in about `duration_s`.

        A large file takes minutes, and must not block the analysis.
        """
        salvaged, deadline = SalvagedRows(), time.monotonic() + duration_s
        for rows in self._pages:
            for row in rows:
                _classify_row(row, salvaged)
            if time.monotonic() >= deadline:
                return salvaged
        self.is_exhausted = True
        return salvaged

    def remove_markers(self) -> None:
        """Mark the files as salvaged. Call it once every recovered row is committed."""
        for marker in self._markers:
            with suppress(OSError):
                marker.unlink()


def _classify_row(row: Row, salvaged: SalvagedRows) -> None:
    """Append `row` to the matching list of `salvaged`, if any.

    A page does not identify its table, but each table has a distinct sequence of column types.
    """
    rowid, columns = row
    match columns:
        case [None, str(topic), 0 | 1 as routine, bytes(compressed)]:
            salvaged.outbox.append((rowid, topic, bool(routine), compressed))
        case [None, str(motor), str(json)]:
            salvaged.events.append((rowid, motor, json))
        case [str(), int(), int(), int(), str(), int() | float(), bytes(compressed)]:
            with suppress(zlib.error):
                zlib.decompress(compressed)
                salvaged.history.append(tuple(columns))
