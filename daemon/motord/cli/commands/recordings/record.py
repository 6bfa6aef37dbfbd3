"""`motord record`: save the signals of the configured sources."""

import glob
import math
import re
import signal
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import click
import numpy as np

from motord.acquisition.channel_map import collect_source_channels, map_channels
from motord.cli.one_shot import POLL_INTERVAL_S, open_sources
from motord.config import config_option, load_config
from motord_drivers.errors import InputError
from motord_drivers.files import RecordingWriter
from motord_drivers.signals import Role
from motord_drivers.source import Block, Stream


@click.command()
@config_option
@click.argument("out", type=click.Path(dir_okay=False, path_type=Path))
@click.option(
    "--seconds",
    type=click.FloatRange(min=0, min_open=True),
    default=math.inf,
    help="Duration to record. Without it, stop with Ctrl-C.",
)
@click.option("--label", help="The motor's known condition, for training.")
@click.option("--motor", "motors", multiple=True, help="Record only this motor. May be repeated.")
@click.option("--force", is_flag=True, help="Replace files that exist.")
def command(
    config_path: Path,
    out: Path,
    seconds: float,
    label: str | None,
    motors: tuple[str, ...],
    force: bool,
) -> None:
    """Save the configured sources to OUT, in engineering units.

    OUT ends in .motord, .csv, .wav or .npy. Each motor, source and scope capture has a file of its
    own, named after OUT. Exits 1 if a source fails.
    """
    if math.isnan(seconds):
        raise InputError("--seconds must be a positive number, not nan")
    config = load_config(config_path).select_motors(motors)
    for name in collect_source_channels(config):
        if getattr(config.sources[name], "type", None) == "directory":
            raise InputError(
                f"sources.{name}: its recordings are already files; use --motor for other motors"
            )
    paths = build_output_paths(map_channels(config), out)
    if not force:
        reject_existing_files(paths.values())

    with (
        collect_stop_signals() as signals,
        open_sources(config) as readers,
        ExitStack() as exit_stack,
    ):
        files = {
            (motor, reader.name): RecordingOutput(
                paths[motor, reader.name], reader.channel_maps[motor].roles, label
            )
            for reader in readers
            for motor in reader.channel_maps
        }
        for file in files.values():
            exit_stack.callback(file.finish_file)
        click.echo("Recording. Ctrl-C stops.", err=True)
        active = readers
        while active:
            time.sleep(POLL_INTERVAL_S)
            is_final_poll = bool(signals)
            for reader in active:
                for motor, block in reader.iter_new_blocks(seconds):
                    files[motor, reader.name].write(block, reader.stream)
                if reader.failure:
                    click.echo(f"motord: source {reader.name}: {reader.failure}", err=True)
                elif is_final_poll and not reader.consumed_s:
                    click.echo(f"motord: source {reader.name} sent no samples", err=True)
            active = [
                candidate
                for candidate in active
                if not (is_final_poll or candidate.failure or candidate.consumed_s >= seconds)
            ]
    if any(reader.failure or not reader.consumed_s for reader in readers):
        raise SystemExit(1)


class RecordingOutput:
    """Writes one motor's channels of one source: one file for a stream, or one per capture."""

    def __init__(self, path: Path, roles: Sequence[Role], label: str | None) -> None:
        self._path, self._roles, self._label = path, roles, label
        self._writer: RecordingWriter | None = None

    def write(self, block: Block, stream: Stream) -> None:
        self._rate_hz = stream.rate_hz
        if self._writer is None:
            path, self._start = self._path, block.start
            if stream.capture_period_s and block.start:
                path = path.with_stem(f"{path.stem}+{block.start // stream.rate_hz:.0f}s")
            self._writer = RecordingWriter(path, stream.rate_hz, self._roles, self._label)
            self._missing_samples, self._clipped_rows = 0, set[int]()
        if gap := block.start - self._start - self._writer.sample_count:
            self._writer.write_gap(gap)
        self._writer.write(block.samples)
        self._missing_samples += gap + int(np.isnan(block.samples).any(axis=0).sum())
        self._clipped_rows |= block.clipped_rows
        if stream.capture_period_s:
            self.finish_file()

    def finish_file(self) -> None:
        """Close the open file, if any, and print its duration, missing samples and clipping."""
        writer, self._writer = self._writer, None
        if writer is None:
            return
        writer.close()
        rate_hz = self._rate_hz
        notes = [
            f"{writer.sample_count / rate_hz:.1f} s of {', '.join(self._roles)} at {rate_hz:g} Hz"
        ]
        if self._missing_samples:
            notes.append(f"{self._missing_samples / rate_hz:.3g} s of it is missing")
        notes += [f"{self._roles[row]} clipped" for row in sorted(self._clipped_rows)]
        click.echo(f"{writer.path}: {'; '.join(notes)}")


def reject_existing_files(paths: Iterable[Path]) -> None:
    """Raise `InputError` if one of `paths` exists, or a scope capture that is named after it."""
    for path in paths:
        captures = path.parent.glob(f"{glob.escape(path.stem)}+*s{glob.escape(path.suffix)}")
        if existing_path := path if path.exists() else next(captures, None):
            raise InputError(
                f"{existing_path} exists: choose another name, or give --force to replace it"
            )


def build_output_paths(
    sources_by_motor: Mapping[str, Iterable[str]], out: Path
) -> dict[tuple[str, str], Path]:
    """Return the output path by (motor, source): `out` with their names appended to the stem.

    The name of a sole motor is omitted, as is that of a motor's first source, which has its
    currents.
    """
    paths = {}
    for motor, sources in sources_by_motor.items():
        for index, source in enumerate(sources):
            names = [motor] * (len(sources_by_motor) > 1) + [source] * (index > 0)
            name_suffix = "".join("-" + re.sub(r"[^\w.-]", "_", name) for name in names)
            paths[motor, source] = out.with_stem(out.stem + name_suffix)
    if len({path.name.casefold() for path in paths.values()}) < len(paths):
        raise InputError("two motor names map to the same file name: record each with --motor")
    return paths


@contextmanager
def collect_stop_signals() -> Iterator[list[int]]:
    """Collect SIGINT and SIGTERM in the yielded list, so that neither interrupts a write."""
    received_signals: list[int] = []
    with ExitStack() as exit_stack:
        for number in signal.SIGINT, signal.SIGTERM:
            previous_handler = signal.signal(
                number, lambda number, _: received_signals.append(number)
            )
            exit_stack.callback(signal.signal, number, previous_handler)
        yield received_signals
