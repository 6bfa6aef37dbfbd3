"""Polls a directory, and delivers each new recording once. It never writes to the directory.

Polling also works on a network share, where inotify reports no remote change.
"""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from motord_drivers.context import SourceContext
from motord_drivers.directory.listing import ListedRecording, list_directory
from motord_drivers.directory.loading import MAX_FILE_BYTES, load_recording, read_stated_start_s
from motord_drivers.errors import InputError, SourceError, prefix_errors_with_path
from motord_drivers.files import limits
from motord_drivers.source import Block, RecordingMetadata, RecordingSource, Stream

POLL_S = 0.05
MIN_SCAN_INTERVAL_S = 0.5
# Limits the CPU time spent listing a large directory to 2 %.
SCAN_INTERVAL_PER_DURATION = 50
RETRY_INTERVAL_S = 60.0
MAX_NOTICE_COUNT = 5
# Deleted files are remembered, since a share that is unmounted looks like an empty directory.
MAX_DELETED_COUNT = 20_000

log = logging.getLogger(__name__)


@dataclass(slots=True)
class UnprocessedFile:
    listed: ListedRecording
    due_s: float
    """The monotonic time from which it may be read."""
    sort_time_s: float
    problem: str | None = None


class DirectorySource(RecordingSource):
    def __init__(
        self,
        directory: Path,
        rate_hz: float | None,
        settle_s: float,
        columns: Sequence[int],
        context: SourceContext,
    ) -> None:
        self._directory, self._rate_hz, self._settle_s = directory, rate_hz, settle_s
        self._columns, self._context = list(columns), context
        self._is_stateless = context.processed_files is None
        self._processed = {} if context.processed_files is None else context.processed_files
        self._unprocessed: dict[str, UnprocessedFile] = {}

    def open(self) -> Stream:
        self._skipped_signatures: dict[str, str] = {}
        self._delivered: RecordingMetadata | None = None
        self._scan_directory()
        if self._is_stateless:
            if not self._unprocessed:
                raise SourceError(f"{self._directory} holds no recording", "Copy one into it.")
            for name in sorted(self._unprocessed, key=self._get_sort_key)[:-1]:
                self._skip_file(name)
        return Stream(0.0)

    def read(self) -> Block | None:
        """Return the oldest settled recording, once the consumer has processed the previous one."""
        time.sleep(POLL_S)
        if delivered := self._delivered:
            if self._processed.get(delivered.name) != delivered.fingerprint:
                return None
            self._delivered = None
        if time.monotonic() >= self._next_scan_s:
            self._scan_directory()
        # A file has settled only if a scan at or after its due time found it unchanged.
        due_names = [
            name for name, file in self._unprocessed.items() if file.due_s <= self._scanned_s
        ]
        if not due_names:
            return None
        name = min(due_names, key=self._get_sort_key)
        file = self._unprocessed[name]
        try:
            return self._load_block(name, file.listed)
        except InputError as error:
            problem = str(error).encode(errors="backslashreplace").decode()
            if self._is_stateless:
                raise SourceError(problem) from None
            if problem != file.problem:
                log.warning("a recording is not analysed: %r", problem)
            file.problem, file.due_s = problem, time.monotonic() + RETRY_INTERVAL_S
            self._update_notices()
            return None

    def close(self) -> None:
        self._unprocessed = {}
        self._update_notices()

    def _get_sort_key(self, name: str) -> tuple[float, str]:
        return self._unprocessed[name].sort_time_s, name

    def _scan_directory(self) -> None:
        """Update the unprocessed files. A new or changed one is due after `settle_s`."""
        started_s, started_cpu_s = time.monotonic(), time.thread_time()
        try:
            with prefix_errors_with_path(self._directory):
                self._listing = list_directory(self._directory)
        except InputError as error:
            raise SourceError(str(error), "Check the directory and its permissions.") from None
        scan_interval_s = SCAN_INTERVAL_PER_DURATION * (time.thread_time() - started_cpu_s)
        for name in self._skipped_signatures.keys() - self._listing.keys():
            del self._skipped_signatures[name]
        unprocessed = {}
        for name, listed in self._listing.items():
            processed_signature = self._processed.get(name, "").partition(" ")[0]
            if listed.signature in (processed_signature, self._skipped_signatures.get(name)):
                continue
            file = self._unprocessed.get(name)
            if file is None or file.listed.signature != listed.signature:
                sort_time_s = read_stated_start_s(listed) or listed.modified_unix_s
                file = UnprocessedFile(listed, started_s + self._settle_s, sort_time_s)
            unprocessed[name] = file
        self._unprocessed, self._scanned_s = unprocessed, started_s
        self._next_scan_s = started_s + max(MIN_SCAN_INTERVAL_S, scan_interval_s)
        self._update_notices()

    def _load_block(self, name: str, listed: ListedRecording) -> Block | None:
        """Return the recording, or None if it is a duplicate or changed while it was read."""
        with prefix_errors_with_path(listed.paths[0]):
            limits.check_size(listed.size_bytes, MAX_FILE_BYTES)
            digest = listed.compute_digest()
        if digest == self._processed.get(name, "").partition(" ")[2]:
            self._skip_file(name)
            return None
        loaded = load_recording(listed, self._columns, self._rate_hz, self._context)
        if listed.has_changed():
            del self._unprocessed[name]
            return None
        self._skip_file(name)
        deleted_names = [known for known in [*self._processed] if known not in self._listing]
        metadata = RecordingMetadata(
            name,
            f"{listed.signature} {digest}",
            loaded.rate_hz,
            loaded.end_unix_s,
            loaded.notes,
            loaded.is_partial,
            tuple(deleted_names[:-MAX_DELETED_COUNT]),
        )
        self._delivered = None if self._is_stateless else metadata
        return Block(0, loaded.samples, recording=metadata)

    def _skip_file(self, name: str) -> None:
        """Ignore the file `name` until it changes or the source is reopened."""
        self._skipped_signatures[name] = self._unprocessed.pop(name).listed.signature

    def _update_notices(self) -> None:
        problems = sorted(file.problem for file in self._unprocessed.values() if file.problem)
        notices = [f"not analysed: {problem}" for problem in problems[:MAX_NOTICE_COUNT]]
        if omitted_count := len(problems) - len(notices):
            notices.append(f"{omitted_count:,} more files are not analysed; the log names them")
        self.notices = tuple(notices)
