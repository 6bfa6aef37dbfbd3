"""Packs a motor's live signals into one downloadable file."""

import io
import re
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path

from motord.clock import format_timestamp
from motord.messages.signals import SignalChunk
from motord_drivers.errors import InputError


def build_capture_file(motor: str, chunks: Mapping[str, SignalChunk | None]) -> tuple[str, bytes]:
    """Return the name and content of a `.motord` file, or of a ZIP of one for each source.

    Raises `InputError` if no source in `chunks` has data.
    """
    available = {source: chunk for source, chunk in chunks.items() if chunk and chunk.samples}
    if not available:
        raise InputError(f"{motor} has no signal to capture: its sources deliver no data")
    stem = f"{re.sub(r'\W', '', format_timestamp())}-{_sanitize_name(motor)}"
    if len(chunks) == 1:
        return f"{stem}.motord", _encode_recording(*available.values())
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for number, (source, chunk) in enumerate(available.items(), 1):
            name = f"{stem}-{number}-{_sanitize_name(source)}.motord"
            archive.writestr(name, _encode_recording(chunk))
    return f"{stem}.zip", content.getvalue()


def _sanitize_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]+", "_", name)[:40]


def _encode_recording(chunk: SignalChunk) -> bytes:
    from motord_drivers.files import RecordingWriter

    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "capture.motord")
        with RecordingWriter(path, chunk.rate_hz, chunk.roles) as writer:
            writer.write(chunk.to_block().samples)
        return path.read_bytes()
