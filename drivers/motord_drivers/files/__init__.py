"""Readers and writers for recordings and tables, in instrument and spreadsheet formats."""

from motord_drivers.files.columns import FileChannel
from motord_drivers.files.recording import Recording, open_recording
from motord_drivers.files.table import Table, read_table
from motord_drivers.files.writer import RecordingWriter, write_recording

__all__ = [
    "FileChannel",
    "Recording",
    "RecordingWriter",
    "Table",
    "open_recording",
    "read_table",
    "write_recording",
]
