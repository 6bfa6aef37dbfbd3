"""State format 2: the tables, and the JSON inside them.

These field names are on users' disks. `mapping` converts the runtime classes to and from them by
name. A change here needs a new `FORMAT_VERSION` and a reader for the old one.

The `zlib_json` columns contain a message as it was published, which is already a public format. So
do the rows of plant events. The pipeline defines the schema and version of its checkpoint.
"""

from typing import Literal

from pydantic import BaseModel

FORMAT_VERSION = 2
# A commit rewrites whole pages, so 512 bytes minimise flash wear. Format 1 used 4096.
PAGE_SIZES = 512, 4096
# The statements that upgrade each format to the next, starting from an empty file. Reading needs
# no migration, so an older format opens on a full disk.
MIGRATIONS = (
    (
        "CREATE TABLE state (kind TEXT, name TEXT, json TEXT, PRIMARY KEY (kind, name)) "
        "WITHOUT ROWID",
        "CREATE TABLE outbox (id INTEGER PRIMARY KEY, motor TEXT, routine INTEGER, zlib_json BLOB)",
        "CREATE TABLE history (motor TEXT, tier INTEGER, slot INTEGER, ordinal INTEGER, time TEXT, "
        "running_s REAL, zlib_json BLOB, PRIMARY KEY (motor, tier, slot))",
        "CREATE TABLE alarm_events (id INTEGER PRIMARY KEY, motor TEXT, json TEXT)",
        "CREATE INDEX alarm_events_by_motor ON alarm_events (motor)",
    ),
    (
        "ALTER TABLE state ADD COLUMN revision INTEGER",
        "ALTER TABLE state ADD COLUMN checksum INTEGER",
        # A bare motor name denotes its verdict topic. Any other topic begins with a slash.
        "ALTER TABLE outbox RENAME COLUMN motor TO topic",
    ),
)

# The outboxes use one table, with disjoint id ranges.
MQTT_OUTBOX, SPARKPLUG_OUTBOX = "", "sparkplug"
OUTBOX_IDS = {MQTT_OUTBOX: range(1, 2**56), SPARKPLUG_OUTBOX: range(1 - 2**56, 0)}

# The record types (column `kind`) of the `state` table. Each comment gives the `name` column.
COUNTERS = "progress"  # The motor.
ALARMS = "alarms"  # The motor.
ALARM_CAUSES = "causes"  # The motor.
ALARM_DETAILS = "alarm details"  # The motor.
UNCONFIRMED_ALARMS = "unconfirmed"  # The motor.
CHECKPOINT = "memory"  # The motor.
COVERAGE = "coverage"  # The motor.
CHANNEL_ASSIGNMENT = "hookup"  # The motor.
RECORDING_RESULT = "recording result"  # The motor.
PROCESSED_FILE = "processed file"  # SOURCE/FILE.
OUTBOX_SIZE = "tally"  # The outbox.
DROPPED = "dropped"  # The outbox.
DROPPED_EVENTS = "dropped events"  # The outbox.
DICTIONARY = "dictionary"  # OUTBOX/ADLER32/TOPIC.
RETAINED_TOPIC = "retained"  # The topic.
ECHOING_BROKER = "echoes"  # The login and the address.
UNREADABLE = "unreadable"  # KIND/NAME/CHECKSUM of the quarantined value.
UNSTORED_EVENT = "unstored event"  # Its id.
UNSTORED_MESSAGE = "unstored message"  # Its id.

MOTOR_RECORD_TYPES = (
    RECORDING_RESULT,
    ALARMS,
    ALARM_CAUSES,
    ALARM_DETAILS,
    UNCONFIRMED_ALARMS,
    CHECKPOINT,
    COVERAGE,
    CHANNEL_ASSIGNMENT,
)

# Plant events are stored in the `alarm_events` table, under the motor's name with this suffix.
EVENT_SUFFIX = "/event"
# Starts, stops and dips have negative ids, so that they cannot evict other events.
RUNNING_EVENT_OFFSET = -(2**56)

# Every other record type is in both the database and its replica.
ONLY_IN_DATABASE = COUNTERS, COVERAGE, OUTBOX_SIZE, UNREADABLE
ONLY_IN_REPLICA = UNSTORED_EVENT, UNSTORED_MESSAGE


class StoredModel(BaseModel, extra="forbid", defer_build=True):
    """Rejects unknown keys, with defaults only for older formats.

    A record is therefore either read completely or quarantined.
    """


class StoredCounters(StoredModel):
    stream: str
    seq: int
    verdicts: int
    changes: int
    watched_s: float
    running_s: float
    powered_s: float | None = None
    starts: int = 0
    energy_kwh: float = 0.0
    trend_from: int = 0


class StoredOutboxSize(StoredModel):
    rows: int
    size_bytes: int
    through_id: int | None = None
    """The highest row id that is counted. None in format 1, which counted all rows."""


class StoredOutboxPosition(StoredModel):
    """An outbox's position, as recorded in the commit watermark."""

    newest_id: int
    stored_id: int
    """The highest id that was committed to the database."""
    oldest_id: int
    """A lower bound on the ids that remain in the database."""
    stored_rows: int
    unstored_rows: int
    dropped: int


class StoredWatermark(StoredModel):
    format_version: int
    origin: str
    closed: bool
    outboxes: dict[str, StoredOutboxPosition]
    counters: dict[str, StoredCounters]


class StoredAlarmState(StoredModel):
    active: bool
    level: Literal["warning", "alarm"] | None
    raised_at: str | None
    acknowledged: bool
    shelved_until: str | None


StoredAlarmStates = dict[str, StoredAlarmState]
"""By fault type."""


class StoredCause(StoredModel, ser_json_inf_nan="strings"):
    location: str | None
    evidence: tuple[tuple[str, float, float, str, float | None], ...]
    """The name, value, limit, unit and frequency of each item of evidence."""
    advice: str | None
    unmeasured_since: str | None = None


StoredCauses = dict[str, StoredCause]
"""By fault type. A separate record, so that older releases ignore and preserve it."""


class StoredAlarmDetail(StoredModel):
    end_reason: Literal["disabled", "end", "accept", "repaired"] | None
    shelf_duration_s: float | None


StoredAlarmDetails = dict[str, StoredAlarmDetail]
"""By fault type. A separate record, like `StoredCauses`."""


class StoredAlarmEvent(StoredModel):
    time: str
    motor: str
    fault: str
    change: Literal[
        "raised",
        "escalated",
        "eased",
        "cleared",
        "acknowledged",
        "shelved",
        "unshelved",
        "disabled",
    ]
    level: Literal["warning", "alarm"] | None
    detail: str
    captures: tuple[str, ...]


class StoredLastRun(StoredModel):
    time: str
    condition: Literal["healthy", "unknown", "warning", "alarm"]
    faults: dict[str, Literal["warning", "alarm"]]
    not_assessed: tuple[str, ...]


class StoredCoverage(StoredModel):
    assessed_at: dict[str, str]
    last_run: StoredLastRun | None


class StoredChannel(StoredModel):
    source: str
    first_source: str
    """The source's name before any renaming."""
    source_checksum: int
    """The checksum of the source's settings."""
    channel: int
    scale: str


class StoredChannelAssignment(StoredModel):
    """The source channel that was last assigned to each of a motor's signals."""

    channels: dict[str, StoredChannel]
    is_configured: bool
