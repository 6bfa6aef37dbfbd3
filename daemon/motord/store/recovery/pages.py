"""Reads rows directly from the pages of a corrupt SQLite file and its write-ahead log.

SQLite reaches a row only through the interior B-tree pages, so one corrupt page can hide a whole
table from it. The layout is that of sqlite.org/fileformat2.html.
"""

import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

TABLE_LEAF = 13
WAL_HEADER_BYTES, FRAME_HEADER_BYTES = 32, 24
# By serial type, for the integers that are stored in bytes.
INTEGER_BYTES = {1: 1, 2: 2, 3: 3, 4: 4, 5: 6, 6: 8}
PARSE_ERRORS = OSError, ValueError, IndexError, struct.error

Row = tuple[int, list[Any]]
"""The rowid and the columns."""


def read_pages(path: Path, page_sizes: tuple[int, ...]) -> Iterator[list[Row]]:
    """Yield the rows of each page in use. They come from all tables, and some may be corrupt."""
    with suppress(OSError), path.open("rb", buffering=0) as file:
        wal = b""
        with suppress(OSError):
            wal = Path(f"{path}-wal").read_bytes()
        header_page_size = 0
        with suppress(OSError):
            header_page_size = int.from_bytes(file.read(18)[16:])
        # If the header is corrupt, every page size is tried. A wrong one yields few rows.
        for page_bytes in [header_page_size] if header_page_size in page_sizes else page_sizes:
            reader = _PageReader(file, wal, page_bytes)
            for page_number in reader.iter_used_pages():
                yield reader.read_rows(page_number)


class _PageReader:
    def __init__(self, file: BinaryIO, wal: bytes, page_bytes: int) -> None:
        self._file, self._page_bytes = file, page_bytes
        self._wal_pages: dict[int, bytes] = {}
        # Checksums are ignored: SQLite drops every frame that follows a bad one.
        frame_bytes = FRAME_HEADER_BYTES + page_bytes
        frames = [
            wal[position : position + frame_bytes]
            for position in range(WAL_HEADER_BYTES, len(wal) - frame_bytes + 1, frame_bytes)
        ]
        # A frame with other salts is left over from before the last checkpoint.
        salts = {wal[16:24], *(frame[8:16] for frame in frames[:1])}
        for frame in frames:
            if frame[8:16] in salts and any(frame[:4]):
                self._wal_pages[int.from_bytes(frame[:4])] = frame[FRAME_HEADER_BYTES:]

    def iter_used_pages(self) -> Iterator[int]:
        """Yield the numbers of the pages not on the freelist. Free pages still contain deleted
        rows.
        """
        page_count = os.fstat(self._file.fileno()).st_size // self._page_bytes
        free_pages: set[int] = set()
        with suppress(*PARSE_ERRORS):
            header = self._read_page(1)
            is_header_valid = (
                header.startswith(b"SQLite") and int.from_bytes(header[16:18]) == self._page_bytes
            )
            trunk = int.from_bytes(header[32:36]) if is_header_valid else 0
            while trunk and trunk not in free_pages:
                free_pages.add(trunk)
                trunk, leaf_count = struct.unpack_from(">II", page := self._read_page(trunk))
                free_pages.update(struct.unpack_from(f">{leaf_count}I", page, 8))
        yield from (
            page_number for page_number in range(2, page_count + 1) if page_number not in free_pages
        )
        yield from (
            n for n in sorted(self._wal_pages) if n > max(1, page_count) and n not in free_pages
        )

    def read_rows(self, page_number: int) -> list[Row]:
        """Return the parseable rows of a table leaf page, or [] for any other page."""
        rows = []
        with suppress(*PARSE_ERRORS):
            page = self._read_page(page_number)
            cell_count = int.from_bytes(page[3:5]) if page[0] == TABLE_LEAF else 0
            for offset in struct.unpack_from(f">{cell_count}H", page, 8):
                with suppress(*PARSE_ERRORS):
                    length, offset = _read_varint(page, offset)
                    rowid, offset = _read_varint(page, offset)
                    rows.append((rowid, _decode_record(self._read_payload(page, offset, length))))
        return rows

    def _read_page(self, page_number: int) -> bytes:
        """Return a page's content, from the WAL if it is there."""
        if page := self._wal_pages.get(page_number):
            return page
        self._file.seek((page_number - 1) * self._page_bytes)
        return self._file.read(self._page_bytes)

    def _read_payload(self, page: bytes, offset: int, length: int) -> bytes:
        """Return the `length` bytes of the cell payload at `offset`, following overflow pages."""
        max_local, min_local = self._page_bytes - 35, (self._page_bytes - 12) * 32 // 255 - 23
        if not 0 <= length < 1_000_000:
            raise ValueError(f"payload length {length} is outside 0 to 999,999 bytes")
        if length <= max_local:
            return page[offset : offset + length]
        local = min_local + (length - min_local) % (self._page_bytes - 4)
        end = offset + (local if local <= max_local else min_local)
        payload, overflow_pointer = page[offset:end], page[end : end + 4]
        while len(payload) < length:
            overflow = self._read_page(struct.unpack(">I", overflow_pointer)[0])
            payload, overflow_pointer = payload + overflow[4:], overflow[:4]
        return payload[:length]


def _read_varint(data: bytes, offset: int) -> tuple[int, int]:
    """Return the signed SQLite varint at `offset`, and the offset that follows it."""
    value = 0
    for position in range(offset, offset + 8):
        value = value << 7 | data[position] & 0x7F
        if data[position] < 0x80:
            return value, position + 1
    value = value << 8 | data[offset + 8]
    return value - (value >> 63 << 64), offset + 9


def _decode_record(record: bytes) -> list[Any]:
    """Return the column values of a SQLite record. Raises `ValueError` if its length is wrong."""
    header_end, position = _read_varint(record, 0)
    columns: list[Any] = []
    start = header_end
    while position < header_end:
        serial_type, position = _read_varint(record, position)
        size = (
            (serial_type - 12) // 2
            if serial_type >= 12
            else 8
            if serial_type == 7
            else INTEGER_BYTES.get(serial_type, 0)
        )
        data, start = record[start : start + size], start + size
        if serial_type >= 12:
            columns.append(data.decode() if serial_type % 2 else data)
        elif serial_type == 7:
            columns.append(struct.unpack(">d", data)[0])
        else:
            columns.append(
                int.from_bytes(data, signed=True) if size else {8: 0, 9: 1}.get(serial_type)
            )
    if start != len(record):
        raise ValueError(f"record has {len(record)} bytes, but its header implies {start}")
    return columns
