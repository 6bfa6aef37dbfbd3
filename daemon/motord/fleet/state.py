"""The latest retained payloads of every node, and whether each is still valid."""

import logging
import threading
import time
from dataclasses import dataclass, field, replace
from datetime import datetime
from urllib.parse import unquote

from pydantic import BaseModel, ValidationError

from motord.fleet.motor_views import build_motor_view
from motord.fleet.payloads import ReceivedAlarm, ReceivedCondition, ReceivedStatus
from motord.outputs.web.motor_view import MotorView
from motord.presentation.formatting import format_fault_with_location, format_local_time

MAX_PAYLOAD_BYTES = 65_536
UNREADABLE_ALARM = ReceivedAlarm(
    active=True, level="warning", advice="The alarm's payload is invalid: see the node itself."
)

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class FleetRow:
    node: str
    view: MotorView
    stale_reason: str | None
    sort_key: tuple[object, ...]
    search_text: str
    """Casefolded."""


@dataclass(slots=True)
class _MotorTopics:
    condition_json: bytes = b""
    """Kept encoded, which takes less memory than the decoded objects."""
    deadline_s: float = 0.0
    alarms: dict[str, ReceivedAlarm] = field(default_factory=dict)
    view: MotorView | None = None
    row: FleetRow | None = None


@dataclass(slots=True)
class _NodeTopics:
    status: ReceivedStatus | None = None
    deadline_s: float = 0.0
    is_bridge_down: bool = False
    motors: dict[str, _MotorTopics] = field(default_factory=dict)

    def get_problem(self) -> str | None:
        """Return why the node's data cannot be trusted, or None if no reason is known."""
        if self.is_bridge_down:
            return "offline (its bridge is down)"
        if not self.status:
            return None
        if not self.status.online:
            return "offline"
        if self.deadline_s < time.monotonic():
            return "offline (its status has expired)"
        return "ambiguous (two daemons use its name)" if self.status.duplicate_node else None


class FleetState:
    """Thread-safe. Holds only what the broker has sent."""

    def __init__(self) -> None:
        self.broker_problem: str | None = "not connected yet"
        self._nodes: dict[str, _NodeTopics] = {}
        self._lock = threading.Lock()

    def apply_message(self, topic: str, payload: bytes) -> None:
        """Store `payload` as the value of `topic`. An empty payload deletes the topic."""
        _, node_name, *levels = topic.split("/")
        with self._lock:
            node = self._nodes.setdefault(node_name, _NodeTopics())
            match levels:
                case ["bridge"]:
                    node.is_bridge_down = payload not in (b"", b"1")
                case ["status"] if payload:
                    status = _decode_payload(ReceivedStatus, topic, payload) or ReceivedStatus(
                        online=False
                    )
                    node.status = status
                    node.deadline_s = _compute_deadline_s(status.time, status.valid_until)
                case ["status"]:
                    node.status = None
                case [name, *motor_levels]:
                    motor = node.motors.setdefault(name, _MotorTopics())
                    _apply_motor_message(motor, name, motor_levels, topic, payload)
                    if not (motor.condition_json or motor.alarms):
                        del node.motors[name]
            if not (node.status or node.motors or node.is_bridge_down):
                del self._nodes[node_name]

    def list_nodes(self) -> list[tuple[str, str | None]]:
        """Return (name, problem or None) for each node, those with a problem first."""
        with self._lock:
            nodes = [
                (
                    name,
                    "unknown"
                    if self.broker_problem
                    else node.get_problem() or (None if node.status else "no status"),
                )
                for name, node in self._nodes.items()
            ]
        return sorted(nodes, key=lambda node: (not node[1], node[0]))

    def list_rows(self) -> list[FleetRow]:
        """Return a row for each motor, worst first."""
        rows = []
        with self._lock:
            for node_name, node in self._nodes.items():
                reason = self._get_stale_reason(node)
                rows += [_refresh_row(node_name, motor, reason) for motor in node.motors.values()]
        return sorted(rows, key=lambda row: row.sort_key)

    def get_row(self, node_name: str, motor_name: str) -> FleetRow:
        """Return the row of one motor. Raises `KeyError` if the broker has sent nothing for it."""
        with self._lock:
            node = self._nodes[node_name]
            return _refresh_row(node_name, node.motors[motor_name], self._get_stale_reason(node))

    def _get_stale_reason(self, node: _NodeTopics) -> str | None:
        if self.broker_problem:
            return "no connection to the broker"
        return (problem := node.get_problem()) and f"the node is {problem}"


def _apply_motor_message(
    motor: _MotorTopics, name: str, levels: list[str], topic: str, payload: bytes
) -> None:
    """Update `motor` from the message on `topic`, whose `levels` follow the motor's `name`."""
    match levels:
        case ["condition"]:
            condition = _decode_payload(ReceivedCondition, topic, payload)
            motor.condition_json = payload[: MAX_PAYLOAD_BYTES + 1]
            if condition:
                motor.deadline_s = _compute_deadline_s(condition.time, condition.valid_until)
        case ["alarm", fault_level]:
            if payload:
                alarm = _decode_payload(ReceivedAlarm, topic, payload) or UNREADABLE_ALARM
                motor.alarms[unquote(fault_level)] = alarm
            else:
                motor.alarms.pop(unquote(fault_level), None)
            condition = _decode_payload(ReceivedCondition, topic, motor.condition_json)
        case _:
            return
    motor.view, motor.row = build_motor_view(name, condition, motor.alarms), None


def _refresh_row(node_name: str, motor: _MotorTopics, stale_reason: str | None) -> FleetRow:
    """Return the cached row of `motor`, rebuilt if its payloads or its staleness have changed."""
    assert motor.view
    verdict = motor.view.verdict
    assert verdict
    if not stale_reason and not verdict.time:
        stale_reason = "the broker has no valid condition of it"
        if not motor.condition_json:
            stale_reason += "; it may have been removed from the node's config"
    elif not stale_reason and verdict.time and motor.deadline_s < time.monotonic():
        stale_reason = f"no verdict since {format_local_time(verdict.time)}"
    if motor.row is None or motor.row.stale_reason != stale_reason:
        view = replace(motor.view, stale=True) if stale_reason else motor.view
        terms = [node_name, view.name, view.subtitle, view.condition, stale_reason or ""]
        terms += [f"{fault.type} {format_fault_with_location(fault)}" for fault in verdict.faults]
        sort_key = *view.get_sort_key()[:-1], node_name, view.name
        motor.row = FleetRow(node_name, view, stale_reason, sort_key, " ".join(terms).casefold())
    return motor.row


def _decode_payload[T: BaseModel](model: type[T], topic: str, payload: bytes) -> T | None:
    """Return `payload` as `model`, or None if it is empty or invalid. The latter is logged."""
    if len(payload) > MAX_PAYLOAD_BYTES:
        log.warning("payload of %.300s exceeds %d bytes", topic, MAX_PAYLOAD_BYTES)
        return None
    try:
        return model.model_validate_json(payload) if payload else None
    except ValidationError as error:
        first_error = error.errors()[0]
        cause = ": ".join(map(str, (*first_error["loc"], first_error["msg"])))
        log.warning("payload of %.300s is invalid: %.200s", topic, cause)
        return None


def _compute_deadline_s(sent_at: str | None, valid_until: str | None) -> float:
    """Return the monotonic time at which a payload that is received now expires.

    If the sender's clock is ahead, it expires after its validity period, `valid_until - sent_at`.
    """
    if not valid_until:
        return 0.0
    sent_s = datetime.fromisoformat(sent_at).timestamp() if sent_at else 0.0
    remaining_s = datetime.fromisoformat(valid_until).timestamp() - max(time.time(), sent_s)
    return time.monotonic() + remaining_s
