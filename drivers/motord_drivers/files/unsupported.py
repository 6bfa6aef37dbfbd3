"""Recognises vendor formats that have no reader, to tell the user what to export instead."""

import re
from pathlib import Path
from typing import NamedTuple

from motord_drivers.errors import InputError

HEAD_BYTES = 512


class UnsupportedFormat(NamedTuple):
    name: str
    head_pattern: bytes
    suffixes: tuple[str, ...]
    export_hint: str


UNSUPPORTED_FORMATS = (
    UnsupportedFormat(
        "a Universal File (UFF58)",
        # A dataset starts with -1, then its type number, each right-aligned in six columns.
        rb"\A(?:\xef\xbb\xbf)?\s*-1 *\r?\n +(?:58b|(?:15|18|58|151|164|2411) *\r?\n *[A-Za-z])",
        (".uff", ".unv", ".uff58", ".uf"),
        "export the time waveforms as CSV, WAV or MATLAB",
    ),
    UnsupportedFormat(
        "an SEL compressed event report (CEV)",
        rb'"FID","[0-9A-F]{4}"',
        (".cev",),
        "export the raw, unfiltered event as COMTRADE",
    ),
    UnsupportedFormat(
        "a Dewesoft data file",
        rb"\AMULTI_STREAM_FILE",
        (".dxd", ".dxz", ".d7d", ".d7z"),
        "export it from Dewesoft at full speed as MATLAB or CSV",
    ),
)


def reject_unsupported_format(path: Path) -> None:
    """Raise `InputError` if the first bytes or the suffix of `path` are of such a format."""
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
    for name, head_pattern, suffixes, export_hint in UNSUPPORTED_FORMATS:
        if path.suffix.lower() in suffixes or re.search(head_pattern, head):
            raise InputError(f"this is {name}, which motord does not read; {export_hint}")
