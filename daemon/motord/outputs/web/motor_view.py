"""One motor's status in a snapshot, as the status page and the metrics present it."""

from dataclasses import dataclass
from datetime import datetime

from motord.messages.status import AlarmState, FaultCoverage, LastRun, Snapshot
from motord.messages.verdict import Condition, Verdict, get_effective_condition
from motord.presentation.formatting import format_recording_age
from motord.presentation.log_lines import CONDITIONS_BY_SEVERITY
from motord_models.results import Fault

UNACKNOWLEDGED, ACKNOWLEDGED, SHELVED = range(3)
# Fractional indices into the severity order of conditions, between warning and unknown.
CLEARED_UNACKNOWLEDGED_RANK, SHELVED_RANK = 1.3, 1.6


def _get_acknowledgement_state(alarm: AlarmState) -> int:
    """Return `UNACKNOWLEDGED`, `ACKNOWLEDGED` or `SHELVED` for `alarm`."""
    return (
        SHELVED if alarm.shelved_until else ACKNOWLEDGED if alarm.acknowledged else UNACKNOWLEDGED
    )


@dataclass(frozen=True, slots=True)
class MotorView:
    name: str
    verdict: Verdict | None
    alarms: dict[str, AlarmState]
    stale: bool
    coverage: dict[str, FaultCoverage]
    last_run: LastRun | None
    description: str | None
    asset_tag: str | None
    recording_age: str | None = None

    @classmethod
    def from_snapshot(cls, snapshot: Snapshot, name: str) -> MotorView:
        status = snapshot.motors[name]
        stale = status.valid_until is not None and status.valid_until < snapshot.time
        recording_age = None
        if status.recording_name and status.verdict and status.verdict.time:
            recording_age = format_recording_age(
                status.recording_name, status.verdict.time, snapshot.time
            )
        return cls(
            name,
            status.verdict,
            status.alarms,
            stale,
            status.coverage,
            status.last_run,
            snapshot.descriptions.get(name),
            snapshot.asset_tags.get(name),
            recording_age,
        )

    @property
    def subtitle(self) -> str:
        """The asset tag and the description, or "" if the motor has neither."""
        return " · ".join(filter(None, [self.asset_tag, self.description]))

    @property
    def condition(self) -> Condition:
        return get_effective_condition(self.verdict, stale=self.stale)

    @property
    def faults(self) -> tuple[Fault, ...]:
        """The active faults: unacknowledged first, then acknowledged, then shelved."""
        faults = self.verdict.faults if self.verdict else ()
        return tuple(
            sorted(
                faults, key=lambda fault: _get_acknowledgement_state(self.get_alarm_state(fault))
            )
        )

    @property
    def cleared_unacknowledged_alarms(self) -> dict[str, AlarmState]:
        """Alarms that cleared before anyone acknowledged them, by fault type."""
        return {
            fault_type: alarm
            for fault_type, alarm in self.alarms.items()
            if alarm.raised_at
            and not alarm.active
            and _get_acknowledgement_state(alarm) == UNACKNOWLEDGED
        }

    @property
    def last_assessed(self) -> dict[str, str | None]:
        """The time of the last assessment, or None, of each fault type that is not assessed now."""
        return {
            fault_type: coverage.assessed_at
            for fault_type, coverage in self.coverage.items()
            if not coverage.assessed
        }

    @property
    def is_shelved(self) -> bool:
        """Whether the motor has active faults and all of them are shelved."""
        return bool(self.faults) and all(
            self.get_alarm_state(fault).shelved_until for fault in self.faults
        )

    @property
    def has_monitor_problem(self) -> bool:
        return self.stale or self.verdict is None or self.verdict.monitor != "normal"

    def get_alarm_state(self, fault: Fault) -> AlarmState:
        return self.alarms.get(fault.type, AlarmState())

    def get_sort_key(self) -> tuple[float, bool, float, bool, str]:
        """Return a key that sorts motors by severity, then by newest unacknowledged alarm.

        It uses no fluctuating value, so rows do not move between page refreshes.
        """
        unshelved_faults = [
            fault for fault in self.faults if not self.get_alarm_state(fault).shelved_until
        ]
        ranks: list[float] = [
            CONDITIONS_BY_SEVERITY.index(fault.level) for fault in unshelved_faults
        ]
        ranks.append(SHELVED_RANK if self.faults else CONDITIONS_BY_SEVERITY.index(self.condition))
        ranks += [CLEARED_UNACKNOWLEDGED_RANK] * bool(self.cleared_unacknowledged_alarms)
        alarms = [
            *map(self.get_alarm_state, unshelved_faults),
            *self.cleared_unacknowledged_alarms.values(),
        ]
        unacknowledged = [alarm for alarm in alarms if not alarm.acknowledged]
        raised_times = [
            datetime.fromisoformat(a.raised_at).timestamp() for a in unacknowledged if a.raised_at
        ]
        return (
            min(ranks),
            not unacknowledged,
            -max(raised_times, default=0),
            not self.has_monitor_problem,
            self.name,
        )
