"""Read-only status of the running service, for the status page, metrics and CLI commands.

Every time is an ISO 8601 string in UTC, as in a verdict.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from motord.messages.events import PlantEvent
from motord.messages.signals import SignalChunk
from motord.messages.signature import SignatureList
from motord.messages.verdict import Condition, Verdict
from motord_drivers.signals import Role
from motord_models.plots.data import Plots
from motord_models.results import Evidence, Level

AlarmChange = Literal[
    "raised", "escalated", "eased", "cleared", "acknowledged", "shelved", "unshelved", "disabled"
]
EndReason = Literal["disabled", "end", "accept", "repaired"]
LATENCY_BOUNDS_S = (0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 1.0, 5.0, float("inf"))


@dataclass(frozen=True, slots=True)
class AlarmCause:
    """The diagnosis at the time an alarm last changed its level or location."""

    location: str | None = None
    evidence: tuple[Evidence, ...] = ()
    advice: str | None = None
    unmeasured_since: str | None = None
    """Set while the alarm is latched without a measurement. `evidence` is then the last measured.
    """


@dataclass(frozen=True, slots=True)
class AlarmState:
    """One fault's alarm. Being active, acknowledged and shelved are independent."""

    active: bool = False
    level: Level | None = None
    raised_at: str | None = None
    acknowledged: bool = False
    shelved_until: str | None = None
    cause: AlarmCause | None = None
    """Persists after the alarm clears."""
    end_reason: EndReason | None = None
    """The config change or operator action that ended the alarm. None if a measurement did."""
    shelf_duration_s: float | None = None


OrphanedAlarms = Mapping[str, Mapping[str, AlarmState]]
"""The alarms of motors that were removed from the config, by motor name and fault type."""


@dataclass(frozen=True, slots=True)
class AlarmEvent:
    time: str
    motor: str
    fault: str
    change: AlarmChange
    level: Level | None
    detail: str
    """The evidence as text, or the origin of an operator action."""
    captures: tuple[str, ...] = ()
    """File names for `ServiceView.find_capture`, one for each source."""


@dataclass(frozen=True, slots=True)
class FaultCoverage:
    assessed: bool = False
    """Whether the latest verdict assessed this fault type."""
    assessed_at: str | None = None
    """The time of the last assessment, across service restarts."""


@dataclass(frozen=True, slots=True)
class LastRun:
    """A summary of the last verdict in which the motor was running."""

    time: str
    condition: Condition
    faults: dict[str, Level]
    not_assessed: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class MotorStatus:
    verdict: Verdict | None
    """The latest verdict, or None before the first."""
    valid_until: str | None
    """The time after which `verdict` is stale."""
    alarms: dict[str, AlarmState]
    """By fault type, for each alarm that was ever raised or shelved."""
    coverage: dict[str, FaultCoverage] = field(default_factory=dict)
    """By fault type, for every fault type that applies to the motor."""
    last_run: LastRun | None = None
    """None while the motor runs, or if it has never been observed running."""
    recording_name: str | None = None
    """The file that `verdict` is from, for a `directory` source. The verdict can be of any age."""


@dataclass(frozen=True, slots=True)
class SourceStatus:
    problem: str | None
    """The reason that the source delivers no data, or None while it delivers."""
    rate_hz: float | None
    samples: int
    gaps: int
    lost_samples: int
    outages: int
    backlog_s: float = 0.0
    """Seconds of signal received but not yet analysed."""


@dataclass(frozen=True, slots=True)
class Snapshot:
    """The service status at one instant. Counters reset at startup, except `dropped_*`."""

    node: str
    version: str
    time: str
    uptime_s: float
    clock_synced: bool | None
    motors: dict[str, MotorStatus]
    sources: dict[str, SourceStatus]
    broker_problem: str | None
    """The reason that the broker does not accept verdicts, or None while it does."""
    storage_problem: str | None
    shedding: bool
    verdicts: int
    outbox_verdicts: int
    outbox_bytes: int
    dropped_verdicts: int
    latency_counts: tuple[int, ...]
    """Verdicts by time from last sample to commit, per `LATENCY_BOUNDS_S`; not cumulative."""
    latency_sum_s: float
    notices: tuple[str, ...] = ()
    """Other problems that need an operator, such as a rejected reload or a broker limit."""
    descriptions: dict[str, str] = field(default_factory=dict)
    """By motor name, for the motors that have a description."""
    dropped_events: int = 0
    asset_tags: dict[str, str] = field(default_factory=dict)
    """By motor name, for the motors that have an asset tag."""
    roles: dict[str, tuple[Role, ...]] = field(default_factory=dict)
    """By motor name, the signals that its pipeline receives."""


@dataclass(frozen=True, slots=True)
class HistoryPoint:
    running_s: float
    """The motor's cumulative observed running time, across service restarts."""
    verdict: Verdict


class ServiceView(Protocol):
    """Thread-safe queries of the service. Treat the results as read-only.

    An unknown motor raises `KeyError`. A hung or stopping service raises `TimeoutError`.
    """

    def get_snapshot(self) -> Snapshot: ...

    def compute_plots(self, motor: str) -> Plots:
        """Compute the plot data of `motor` on the analysis thread. Share it among clients."""

    def read_history(self, motor: str, since: str | None = None) -> Iterator[HistoryPoint]:
        """Return up to 5,000 points of `motor` from timestamp `since`, oldest first.

        They include every change, and routine verdicts downsampled with age. Points are decoded
        lazily, because together they would occupy many megabytes.
        """

    def list_alarm_events(self, motor: str | None = None, limit: int = 100) -> list[AlarmEvent]:
        """Return up to `limit` alarm events of `motor`, or of all motors, newest first."""

    def list_plant_events(
        self, motor: str | None = None, since: str | None = None, limit: int = 100
    ) -> list[PlantEvent]:
        """Return up to `limit` starts, stops, dips and actions from `since`, newest first."""

    def list_actions(self, motor: str, limit: int = 100) -> list[PlantEvent]:
        """Return up to `limit` plant events of `motor` other than starts, stops and dips."""

    def get_signature(self, motor: str) -> SignatureList: ...

    def read_signals(
        self, motor: str, starts: Mapping[str, int] | None = None
    ) -> dict[str, SignalChunk | None]:
        """Return the buffered signals of `motor` by source, or None for a source without data.

        `starts` has the first sample index by source; a source that it omits starts at the present.
        If it is None, the last ten seconds are returned. An unknown motor raises `InputError`.
        """

    def find_capture(self, name: str) -> Path | None:
        """Return the path of capture `name`, or None if it does not exist or was evicted."""
