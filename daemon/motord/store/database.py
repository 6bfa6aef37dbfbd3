"""The SQLite file: format migration, and degraded operation when it is locked, full or corrupt."""

import logging
import os
import shutil
import sqlite3
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

from motord.clock import format_timestamp
from motord.store.recovery.checksummed_records import sync_directory, write_blocks
from motord.store.recovery.salvage import UNSALVAGED_SUFFIX
from motord.store.schema import FORMAT_VERSION, MIGRATIONS, PAGE_SIZES
from motord_drivers.errors import InputError

RETRY_S = 2.0
REPEATED_CORRUPTION_RETRY_S = 3600.0
CORRUPTION_CODES = sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB
# sqlite3 raises UnicodeDecodeError when its error message quotes a corrupt schema.
SQL_ERRORS = sqlite3.Error, UnicodeDecodeError
QUARANTINE_PATTERN = "damaged-*.db"
# Up to this size, an SD card reads or rewrites the whole file in a few seconds.
MAX_FULL_SCAN_BYTES = 32_000_000
MIN_RECLAIMABLE_BYTES = 250_000
RESERVE_BYTES = 32_000_000
MAX_WAL_BYTES = 1_000_000

log = logging.getLogger(__name__)


class FileUsage(NamedTuple):
    used_bytes: int
    free_bytes: int


class DiskSpace(NamedTuple):
    available_bytes: int
    """Free space in excess of the reserve."""
    reserve_bytes: int
    """Space that the backlog and the captures leave free, so that the database can still commit."""


def get_disk_space(directory: Path) -> DiskSpace:
    """Return the available and reserved bytes on the file system of `directory`."""
    try:
        total, _, free = shutil.disk_usage(directory)
    except OSError:
        total = 0
    if not total:  # Some file systems do not report their size.
        return DiskSpace(2**62, RESERVE_BYTES)
    reserve = min(RESERVE_BYTES, total // 4)
    return DiskSpace(max(0, free - reserve), reserve)


def reject_newer_format(path: Path, version: int) -> None:
    """Raise `InputError` if `version` exceeds `FORMAT_VERSION`."""
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format {version}, from a later motord; "
            f"this one reads up to format {FORMAT_VERSION}"
        )


class Database:
    """The connection to `state.db`. Disk and file errors set `failure` instead of raising."""

    def __init__(self, state_directory: Path, is_format_supported: bool) -> None:
        """`is_format_supported` asserts that no newer release has written here.

        A newer format version in the file is then corruption.
        """
        if sqlite3.sqlite_version_info < (3, 35):
            raise InputError(f"motord needs SQLite 3.35 or later, not {sqlite3.sqlite_version}")
        self.path = state_directory / "state.db"
        self.failure: str | None = None
        self.failure_code: int | None = None
        self.version = self.error_count = 0
        self.replacement_count = 0
        """The number of times a corrupt file was replaced by an empty one."""
        self._is_format_supported = is_format_supported
        self._connection: sqlite3.Connection | None = None
        self._retry_at_s = 0.0
        self._wal_bytes = 0
        self._is_wal_preallocated = False
        try:
            self._create_file()
        except PermissionError as error:
            raise InputError(f"state_dir: {error.filename}: {error.strerror}") from None
        except OSError:
            pass

    def open(self) -> bool:
        """Open the file if needed, and return whether it is open. Retries wait for `RETRY_S`."""
        if self._connection is None and time.monotonic() >= self._retry_at_s:
            try:
                self._create_file()
                wal = Path(f"{self.path}-wal")
                if not self.path.stat().st_size and wal.exists() and wal.stat().st_size:
                    self.quarantine_file(
                        "the file is empty"
                    )  # SQLite would delete the WAL and its rows.
                    return False
                self._open_connection()
                if not self._has_expected_schema():
                    self.quarantine_file(f"its tables do not match format {self.version}")
            except (*SQL_ERRORS, OSError) as error:
                self._handle_error(error)
                self.close()
        return self._connection is not None

    def run_query(self, sql: str, parameters: Sequence[object] = ()) -> list[Any]:
        """Return the rows of `sql`, or [] on an error or if the database is not ready.

        A new file has no tables until its first transaction.
        """
        if self._connection is None or not self.version:
            return []
        try:
            return self._connection.execute(sql, parameters).fetchall()
        except SQL_ERRORS as error:
            self._handle_error(error)
            return []

    def run_transaction(self, write: Callable[[sqlite3.Connection], None]) -> bool:
        """Call `write` in a transaction, migrating first if needed. Return whether it committed."""
        if time.monotonic() < self._retry_at_s or not self.open():
            return False
        assert self._connection
        try:
            with self._connection:
                self._connection.execute("BEGIN IMMEDIATE")
                if self.version < FORMAT_VERSION:
                    _migrate_schema(self._connection, self.version, FORMAT_VERSION)
                write(self._connection)
        except SQL_ERRORS as error:
            self._handle_error(error)
            return False
        if self._retry_at_s:
            log.warning("storage: %s is writable again", self.path)
        if not self._is_wal_preallocated:
            self._preallocate_wal()
        self.version = FORMAT_VERSION
        self.failure, self.failure_code, self._retry_at_s = None, None, 0.0
        return True

    def check_integrity(self) -> None:
        """Run `quick_check` on a file of up to `MAX_FULL_SCAN_BYTES`, and quarantine it on failure.

        In a larger file, corruption is detected only when the affected page is read.
        """
        if sum(self.get_file_usage()) <= MAX_FULL_SCAN_BYTES:
            for (finding,) in self.run_query("PRAGMA quick_check(1)"):
                if finding != "ok":
                    self.quarantine_file(finding.splitlines()[-1])

    def get_file_usage(self) -> FileUsage:
        sql = "SELECT * FROM pragma_page_size, pragma_page_count, pragma_freelist_count"
        page_bytes, page_count, free_page_count = (self.run_query(sql) or [(0, 0, 0)])[0]
        return FileUsage((page_count - free_page_count) * page_bytes, free_page_count * page_bytes)

    def compact_file(self, max_used_bytes: int) -> None:
        """VACUUM the file to reclaim the space of a drained backlog, or to change its page size.

        Does nothing if more than `max_used_bytes` are in use.
        """
        used, free = self.get_file_usage()
        has_reclaimable_space = free > max(used, MIN_RECLAIMABLE_BYTES)
        has_old_page_size = self.run_query("PRAGMA page_size") != [(PAGE_SIZES[0],)]
        if self.failure or not self._connection or not (has_reclaimable_space or has_old_page_size):
            return
        # VACUUM journals each page that it keeps.
        if used > max_used_bytes or used * 5 // 4 > shutil.disk_usage(self.path.parent).free:
            return
        # The page size cannot change in WAL mode, and another reader may prevent leaving that mode.
        with suppress(*SQL_ERRORS):
            self._connection.executescript(
                f"PRAGMA journal_mode = DELETE; PRAGMA page_size = {PAGE_SIZES[0]}; VACUUM;"
            )
        self.run_query("PRAGMA journal_mode = WAL")
        with suppress(*SQL_ERRORS):
            self._set_wal_autocheckpoint()
        self._is_wal_preallocated = False

    def find_quarantined_file(self) -> Path | None:
        return next(self.path.parent.glob(QUARANTINE_PATTERN), None)

    def quarantine_file(self, cause: object) -> None:
        """Rename the corrupt file and mark it for salvage. The next commit creates a new one."""
        quarantine_path = self.path.with_name(
            QUARANTINE_PATTERN.replace("*", format_timestamp().replace(":", ""))
        )
        with suppress(OSError):
            Path(f"{quarantine_path}{UNSALVAGED_SUFFIX}").touch(0o640)
        with suppress(OSError):
            # Rename the WAL first: closing would checkpoint it into the corrupt file.
            Path(f"{self.path}-wal").rename(f"{quarantine_path}-wal")
        self.close()
        # A disk that corrupts every file must not fill up with quarantined copies.
        wait_s = REPEATED_CORRUPTION_RETRY_S if self.replacement_count else 0
        try:
            self.path.rename(quarantine_path)
        except OSError:
            wait_s = REPEATED_CORRUPTION_RETRY_S
        sync_directory(self.path.parent)
        self._retry_at_s = time.monotonic() + wait_s if wait_s else 0.0
        self.replacement_count += 1
        self.failure, self.failure_code = f"the database is damaged ({cause})", None
        log.error(
            "storage: %s is damaged (%s). It is kept as %s; move it away to clear this notice",
            *(self.path, cause, quarantine_path.name),
        )

    def delete_file(self) -> None:
        """Delete the file. The next transaction creates a new one, with no retry delay."""
        self.close()
        for suffix in "-wal", "-shm", "":
            with suppress(OSError):
                Path(f"{self.path}{suffix}").unlink()
        self._retry_at_s = time.monotonic()

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection, self.version = None, 0

    def _create_file(self) -> None:
        # SQLite would make it readable by everyone.
        os.close(os.open(self.path, os.O_RDWR | os.O_CREAT, 0o640))

    def _open_connection(self) -> None:
        try:
            self._connect_with_locking_mode("NORMAL")
        except sqlite3.OperationalError as error:
            if _get_result_code(error) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_ERROR):
                raise
            # A full disk has no space for the shared-memory file, which this mode does not need.
            self.close()
            self._connect_with_locking_mode("EXCLUSIVE")

    def _connect_with_locking_mode(self, locking_mode: str) -> None:
        connection = self._connection = sqlite3.connect(
            self.path, timeout=0.2, check_same_thread=False
        )
        connection.text_factory = lambda text: text.decode(errors="replace")
        connection.execute(f"PRAGMA locking_mode = {locking_mode}")
        (self.version,) = connection.execute("PRAGMA user_version").fetchone()
        if self.version > FORMAT_VERSION and not self._is_format_supported:
            version = self.version
            self.close()
            reject_newer_format(self.path, version)
        self._wal_bytes = min(MAX_WAL_BYTES, get_disk_space(self.path.parent).reserve_bytes // 4)
        self._is_wal_preallocated = False
        # Without synchronous = FULL, a power failure could roll back a published verdict.
        connection.executescript(
            f"PRAGMA page_size = {PAGE_SIZES[0]}; PRAGMA journal_mode = WAL;"
            "PRAGMA synchronous = FULL; PRAGMA secure_delete = FAST; PRAGMA temp_store = MEMORY;"
            f"PRAGMA cell_size_check = ON; PRAGMA journal_size_limit = {4 * self._wal_bytes};"
        )
        self._set_wal_autocheckpoint()

    def _set_wal_autocheckpoint(self) -> None:
        if self._connection:
            (page_bytes,) = self._connection.execute("PRAGMA page_size").fetchone()
            # The remaining 10 % is for the frame headers.
            pages = self._wal_bytes * 9 // 10 // page_bytes
            self._connection.execute(f"PRAGMA wal_autocheckpoint = {pages}")

    def _preallocate_wal(self) -> None:
        """Extend the WAL with zeros, because a growing file causes metadata writes on many commits.

        SQLite ignores the zeros, and holds no lock on this file that closing it could release.
        """
        self._is_wal_preallocated = True
        with suppress(OSError), Path(f"{self.path}-wal").open("r+b") as file:
            write_blocks(file, bytes(max(0, self._wal_bytes - file.seek(0, os.SEEK_END))))

    def _has_expected_schema(self) -> bool:
        """Return whether all tables and columns of the file's format exist. Extras are allowed."""
        sql = (
            "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c "
            "WHERE t.type = 'table'"
        )
        assert self._connection
        actual_columns = set(self._connection.execute(sql))
        if not 0 < self.version <= FORMAT_VERSION:
            return self.version == 0 and not actual_columns
        with closing(sqlite3.connect(":memory:")) as reference:
            _migrate_schema(reference, 0, self.version)
            return actual_columns >= set(reference.execute(sql))

    def _handle_error(self, error: Exception) -> None:
        """Quarantine the file if `error` means corruption. Otherwise set `failure` and delay
        retries.
        """
        self.error_count += 1
        if self._is_corruption(error):
            self.quarantine_file(error)
            return
        if not self.failure:
            advice = (
                "another program has locked it"
                if _get_result_code(error) == sqlite3.SQLITE_BUSY
                else None
            )
            log.error(
                "storage: cannot write %s (%s). Verdicts are published from memory; %s",
                *(self.path, error, advice or "check the disk and its free space"),
            )
        self._retry_at_s = time.monotonic() + RETRY_S
        self.failure, self.failure_code = (
            f"the database cannot be written ({error})",
            _get_result_code(error),
        )

    def _is_corruption(self, error: Exception) -> bool:
        is_bad_block = getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_IOERR_READ
        if is_bad_block or _get_result_code(error) in CORRUPTION_CODES:
            return True
        if _get_result_code(error) != sqlite3.SQLITE_ERROR or not self._connection:
            return False
        # An invalid statement has the same result code as a missing table.
        try:
            return not self._has_expected_schema()
        except SQL_ERRORS as schema_error:
            return _get_result_code(schema_error) in (*CORRUPTION_CODES, sqlite3.SQLITE_ERROR)


def _get_result_code(error: Exception) -> int:
    """Return the primary SQLite result code of `error`, or 0 if it is not from SQLite."""
    if isinstance(error, UnicodeDecodeError):
        return sqlite3.SQLITE_CORRUPT
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _migrate_schema(connection: sqlite3.Connection, version: int, target_version: int) -> None:
    for statements in MIGRATIONS[version:target_version]:
        for statement in statements:
            connection.execute(statement)
    connection.execute(f"PRAGMA user_version = {target_version}")
