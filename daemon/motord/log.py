"""Formats each log record as one line of text or JSON, with a syslog priority for journald."""

import json
import logging
import os
import sys
import time
from contextlib import suppress

from motord.clock import format_timestamp
from motord.config.schema import LogSettings
from motord.text import escape_unprintable

SYSLOG_PRIORITIES = {"CRITICAL": 2, "ERROR": 3, "WARNING": 4, "INFO": 6, "DEBUG": 7}
# The keys that a log call may pass in `extra`. Each is copied to the JSON line.
EXTRA_FIELDS = ("motor", "source", "condition", "fault", "change", "event", "evidence", "advice")
BURST_LINES = 10
LINE_PERIOD_S = 60.0


class RateLimitFilter(logging.Filter):
    """Limits each log call, per motor or source, to a burst and then one line a minute.

    Alarms, actions and periodic summaries always pass.
    """

    def __init__(self) -> None:
        super().__init__()
        self._buckets: dict[object, tuple[float, int]] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        fields = vars(record)
        if "fault" in fields or "event" in fields or fields.get("periodic"):
            return True
        bucket_key = record.pathname, record.lineno, fields.get("motor"), fields.get("source")
        now = time.monotonic()
        # A leaky bucket: each line that passes adds one period to the time until it is empty.
        empty_at, suppressed_count = self._buckets.get(bucket_key, (now, 0))
        if empty_at - now > (BURST_LINES - 1) * LINE_PERIOD_S:
            self._buckets[bucket_key] = empty_at, suppressed_count + 1
            return False
        self._buckets[bucket_key] = max(empty_at, now) + LINE_PERIOD_S, 0
        if suppressed_count:
            record.msg, record.args = (
                f"{record.getMessage()} ({suppressed_count} similar suppressed)",
                None,
            )
        return True


class LineFormatter(logging.Formatter):
    def __init__(self, as_json: bool, to_journal: bool) -> None:
        super().__init__()
        self._as_json = as_json
        self._to_journal = to_journal

    def format(self, record: logging.LogRecord) -> str:
        message = record.getMessage()
        if record.exc_info:
            message += f"\n{self.formatException(record.exc_info)}"
        if self._as_json:
            entry = {
                "time": format_timestamp(),
                "level": record.levelname.lower(),
                "message": message,
            }
            line = json.dumps(entry | {k: v for k, v in vars(record).items() if k in EXTRA_FIELDS})
        elif self._to_journal:
            line = escape_unprintable(message)
        else:
            line = f"{format_timestamp()} {record.levelname:7} {escape_unprintable(message)}"
        return f"<{SYSLOG_PRIORITIES[record.levelname]}>{line}" if self._to_journal else line


def configure_logging(settings: LogSettings) -> None:
    handler = logging.StreamHandler()
    handler.addFilter(RateLimitFilter())
    handler.setFormatter(LineFormatter(settings.format == "json", _is_stderr_journal()))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("motord").setLevel(settings.level.upper())
    logging.captureWarnings(True)


def _is_stderr_journal() -> bool:
    """Return whether stderr is the journald stream that `$JOURNAL_STREAM` identifies."""
    with suppress(OSError):
        stderr_stat = os.fstat(sys.stderr.fileno())
        return os.environ.get("JOURNAL_STREAM") == f"{stderr_stat.st_dev}:{stderr_stat.st_ino}"
    return False
