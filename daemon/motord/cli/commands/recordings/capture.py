"""`motord capture`: save a motor's signals from the running service."""

import json
import math
import time
from contextlib import ExitStack
from pathlib import Path

import click

from motord.cli.commands.recordings.record import (
    RecordingOutput,
    build_output_paths,
    collect_stop_signals,
    reject_existing_files,
)
from motord.cli.service_client import find_state_dir
from motord.config import config_option
from motord.messages.signals import SignalChunk
from motord.service.ipc import send_request
from motord.text import escape_unprintable
from motord_drivers.errors import InputError
from motord_drivers.source import Block

POLL_INTERVAL_S = 0.25
MAX_DURATION_S = 3600


@click.command()
@click.argument("motor")
@click.option(
    "--seconds",
    type=click.FloatRange(0, MAX_DURATION_S, min_open=True),
    default=10,
    show_default=True,
    help="Duration to save, from now.",
)
@click.option(
    "--out",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="The file to write: .motord, .csv, .wav or .npy.",
)
@click.option("--label", help="The motor's known condition, for training.")
@click.option("--force", is_flag=True, help="Replace files that exist.")
@config_option
def command(
    motor: str, seconds: float, out: Path, label: str | None, force: bool, config_path: Path
) -> None:
    """Save the signals of MOTOR in engineering units, while the service keeps monitoring it.

    Each further source has a file of its own, named after --out. A scope gives its latest capture.
    Exits 1 if a source delivers no data or is interrupted.
    """
    if math.isnan(seconds):
        raise InputError("--seconds must be a positive number, not nan")
    state_directory = find_state_dir(config_path)
    chunks = _request_chunks(state_directory, motor, {})
    paths = build_output_paths({motor: chunks}, out)
    if not force:
        reject_existing_files(paths.values())
    has_failed = False
    with collect_stop_signals() as stop_signals, ExitStack() as exit_stack:
        captures = {
            source: _SourceCapture(paths[motor, source], chunk, seconds, label)
            for source, chunk in chunks.items()
            if chunk
        }
        for capture in captures.values():
            exit_stack.callback(capture.output.finish_file)
        pending_sources = list(chunks)
        while True:
            for source in pending_sources.copy():
                chunk = chunks.get(source)
                if not chunk or chunk.stream_key != captures[source].stream_key:
                    cause = "was interrupted" if source in captures else "delivers no data"
                    click.echo(escape_unprintable(f"motord: source {source} {cause}"), err=True)
                    has_failed = True
                    pending_sources.remove(source)
                elif captures[source].write_chunk(chunk):
                    pending_sources.remove(source)
            if stop_signals or not pending_sources:
                break
            time.sleep(POLL_INTERVAL_S)
            starts = {source: capture.next_index for source, capture in captures.items()}
            chunks = _request_chunks(state_directory, motor, starts)
    if has_failed:
        raise SystemExit(1)


class _SourceCapture:
    """Writes `seconds` of one source to `path`, from the start of `first_chunk`."""

    def __init__(
        self, path: Path, first_chunk: SignalChunk, seconds: float, label: str | None
    ) -> None:
        self.output = RecordingOutput(path, first_chunk.roles, label)
        self.stream_key = first_chunk.stream_key
        self.next_index = first_chunk.start
        self._end_index = first_chunk.start + math.ceil(seconds * first_chunk.rate_hz)

    def write_chunk(self, chunk: SignalChunk) -> bool:
        """Append the requested part of `chunk`, and return whether the capture is complete."""
        block, stream = chunk.to_block(), chunk.to_stream()
        self.next_index = block.start + int(block.samples.shape[1])
        if stream.capture_period_s:
            # Start 0 keeps the file name free of a time offset.
            self.output.write(Block(0, block.samples, block.clipped_rows), stream)
            return True
        start = min(block.start, self._end_index)
        samples = block.samples[:, : self._end_index - start]
        self.output.write(Block(start, samples, block.clipped_rows), stream)
        return self.next_index >= self._end_index


def _request_chunks(
    state_directory: Path, motor: str, starts: dict[str, int]
) -> dict[str, SignalChunk | None]:
    reply = send_request(state_directory, "signals", motor=motor, starts=starts)
    return {
        source: chunk and SignalChunk.model_validate_json(json.dumps(chunk))
        for source, chunk in reply.items()
    }
