"""The interface between the service and an output."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from motord.config import Config
from motord.messages.payloads import MotorCommand
from motord.messages.status import AlarmState, MotorStatus, OrphanedAlarms, ServiceView
from motord.messages.verdict import Verdict
from motord.store.store import Store


class Output(Protocol):
    """Base class of outputs. Implement `start` and `stop`, and override other methods as needed.

    Every method is called on the service thread, which also runs the analysis, so only `stop` may
    block. For each commit the order is `stage_verdict`, the commit, `publish_verdict`,
    `update_status`, `poll`.
    """

    @property
    def problem(self) -> str | None:
        """The reason why the output cannot deliver, or None if no failure is known."""
        return None

    @property
    def notices(self) -> Sequence[str]:
        """Warnings for the operator, shown by `motord status` and on the status page."""
        return ()

    def start(self) -> None:
        """Start the output. Called once, after the first `update_status` for each motor."""

    def stage_verdict(self, verdict: Verdict) -> None:
        """Store any data that must be committed together with `verdict`. Must not send anything."""
        return

    def publish_verdict(self, verdict: Verdict) -> None:
        """Deliver a committed `verdict`. Called once per verdict, in order."""
        return

    def update_status(self, motor: str, status: MotorStatus) -> None:
        """Record the committed `status` of `motor`, after a verdict or an operator action."""
        return

    def update_orphaned_alarms(self, alarms: OrphanedAlarms) -> None:
        """Record the `alarms` of removed motors. Called before `start`, and after each change."""
        return

    def poll(self) -> None:
        """Do pending work. Called after each commit, four times a second, and on `request_poll`."""
        return

    def reload(self, config: Config) -> bool:
        """Return True to keep running under `config`, or False to be stopped and replaced."""
        return False

    def stop(self) -> None:
        """Release threads and sockets within a few seconds, or without blocking after `reload`."""


class OperatorApi(ServiceView, Protocol):
    """A `ServiceView` that also accepts operator commands. Thread-safe."""

    def submit_command(self, motor: str, command: MotorCommand, origin: str) -> Sequence[object]:
        """Execute and commit `command`, and return the alarm changes. Raises `InputError`."""


@dataclass(frozen=True, slots=True)
class OutputContext:
    """The configuration and service callbacks that are passed to an output's factory."""

    config: Config
    fault_types: Mapping[str, Sequence[str]]
    """Fault types by motor name, including the classes of the user's model."""
    view: OperatorApi
    """For the output's own threads only: a call on the service thread would deadlock."""
    request_poll: Callable[[], None]
    """Schedules a call of `poll`. Thread-safe."""
    store: Store
    """For the service thread only."""
    execute_command: Callable[[str, MotorCommand, str], object]
    """Executes an operator command: (motor, command, origin). For the service thread only."""
    restore_alarm: Callable[[str, str, AlarmState], None]
    """Restores an active alarm that only the broker has retained: (motor, fault type, state)."""
    is_fallback_config: bool = False
    """Whether `config` is the last one that ran, because the config file was refused at startup."""
