"""Finds a route's recordings, and analyses each with its motor and its previous recording."""

import os
from collections.abc import Callable, Collection
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

from motord.cli import exports
from motord.cli.recording_analyzer import NamedMotor, RecordingAnalyzer, get_display_name
from motord.presentation.route import RouteEntry
from motord.text import escape_unprintable
from motord_drivers.errors import InputError, prefix_errors_with_path
from motord_drivers.files.formats.detect import NON_RECORDING_SUFFIXES

MAX_WORKERS, MIN_BYTES_PER_WORKER = 4, 50_000_000
"""A worker process takes 0.5 s to start, which less input than this does not amortise."""


def list_recordings(directory: Path) -> list[Path]:
    """Return the recordings in `directory`, sorted. Raises `InputError` if there are none.

    Subdirectories are skipped, since they may contain previous surveys.
    """
    with prefix_errors_with_path(directory):
        files = sorted(path for path in directory.iterdir() if path.is_file())
    comtrade_stems = {path.stem for path in files if path.suffix.lower() == ".cfg"}
    recordings = [
        path
        for path in files
        if not path.name.startswith(".") and path.suffix.lower() not in NON_RECORDING_SUFFIXES
        if not (path.suffix.lower() == ".dat" and path.stem in comtrade_stems)
        if not _is_export(path)
    ]
    if not recordings:
        raise InputError(f"{directory}: the directory contains no recordings")
    return recordings


def _is_export(path: Path) -> bool:
    try:
        return exports.is_export(path, exports.ROUTE_HEADER)
    except InputError:
        return False  # The error is reported when the file is opened as a recording.


class RouteTask(NamedTuple):
    """The analysis of one recording of a route. Picklable, to run in a worker process."""

    analyzer: RecordingAnalyzer
    path: Path
    motor: NamedMotor | None
    previous_path: Path | None
    is_compared: bool

    def run_analysis(self) -> tuple[RouteEntry, InputError | None]:
        """Analyse `path` and compare it with `previous_path`. Return the entry and any error."""
        analyzer, entry = self.analyzer, RouteEntry(get_display_name(self.path))
        try:
            entry.account = summary = analyzer.analyze_recording(
                self.path, self.motor
            ).summary_builder.build_summary()
            entry.remarks += filter(None, [summary.caveat, *summary.problems])
            if summary.condition == "unknown" and not entry.remarks:
                entry.remarks += list(summary.not_assessed.values())[:1] or summary.notes[:1]
            if self.previous_path:
                entry.compare_with_reference(
                    analyzer.copy_without_callback()
                    .analyze_recording(self.previous_path, self.motor)
                    .summary_builder.build_summary()
                )
            elif self.is_compared:
                entry.remarks.append("no earlier recording")
        except InputError as error:
            entry.remarks.append(_format_cause(error, self.path))
            return entry, error
        return entry, None


def _format_cause(error: InputError, path: Path) -> str:
    """Return the message of `error`, escaped and without its `path` prefix."""
    return escape_unprintable(str(error).removeprefix(f"{path}: "))


def analyze_route(
    paths: Collection[Path],
    previous_paths: Collection[Path],
    analyzer: RecordingAnalyzer,
    find_motor: Callable[[Path], NamedMotor | None],
) -> tuple[list[RouteEntry], list[InputError]]:
    """Analyse `paths`, comparing each with the file of the same name in `previous_paths`.

    Return the entries by descending severity, and the errors. An unreadable file gets an entry and
    an error, and does not abort the others.
    """
    previous_by_name = {path.stem: path for path in previous_paths} | {
        path.name: path for path in previous_paths
    }
    tasks = []
    outcomes: list[tuple[RouteEntry, InputError | None]] = []
    for path in paths:
        previous_path = previous_by_name.get(path.name) or previous_by_name.get(path.stem)
        try:
            tasks.append(
                RouteTask(analyzer, path, find_motor(path), previous_path, bool(previous_paths))
            )
        except InputError as error:
            outcomes.append(
                (RouteEntry(get_display_name(path), remarks=[_format_cause(error, path)]), error)
            )
    size_bytes = sum(path.stat().st_size for path in (*paths, *previous_paths))
    worker_count = min(
        os.cpu_count() or 1, MAX_WORKERS, len(tasks), size_bytes // MIN_BYTES_PER_WORKER
    )
    if worker_count < 2 or analyzer.on_verdict:
        outcomes += map(RouteTask.run_analysis, tasks)
    else:
        # Not forked, since the inference library may hold threads and locks.
        with ProcessPoolExecutor(worker_count, get_context("spawn")) as pool:
            outcomes += pool.map(RouteTask.run_analysis, tasks)
    recorded_stems = {path.stem for path in paths}
    missing_names = [
        get_display_name(path) for path in previous_paths if path.stem not in recorded_stems
    ]
    entries = [RouteEntry(name, remarks=["not recorded in this round"]) for name in missing_names]
    entries += [entry for entry, _ in outcomes]
    return sorted(entries, key=RouteEntry.get_sort_key), [error for _, error in outcomes if error]
