"""Schedules messages to the broker: retained topics first, then the outbox rows in order."""

import logging
import time
import zlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import datetime
from functools import partial
from urllib.parse import unquote

from paho.mqtt.client import MQTTMessage
from pydantic import ValidationError

from motord.clock import format_time, format_timestamp, is_clock_synced
from motord.config import Config
from motord.messages.encoding import get_type_adapter
from motord.messages.payloads import (
    CONDITION_REFRESH_S,
    MotorCommand,
    NodeStatus,
    build_alarm_topic,
    build_motor_alarm,
    build_motor_condition,
    build_topic,
)
from motord.messages.status import AlarmState, MotorStatus, OrphanedAlarms
from motord.messages.verdict import ChangeKey, Verdict, build_change_key
from motord.outputs.base import Output, OutputContext
from motord.outputs.mqtt.connection import (
    FLUSH_TIMEOUT_S,
    BrokerConnection,
    BrokerSession,
    Subscriptions,
)
from motord.outputs.mqtt.duplicate_node import DuplicateNodeDetector
from motord.outputs.mqtt.sender import MAX_WINDOW_SIZE, OutgoingMessage, Sender
from motord.presentation.formatting import get_fault_title
from motord.store.schema import ECHOING_BROKER
from motord.version import VERSION
from motord_drivers.errors import InputError

STATUS_REFRESH_S = 20.0
# A reload blocks the analysis, so the flush gets only the time that a responsive broker needs.
RELOAD_FLUSH_TIMEOUT_S = 0.05
ROWS_PER_POLL = 2000

PayloadFactory = Callable[[], object]
"""Called at send time, so a retained topic is never out of date. A None result deletes the topic.
"""

log = logging.getLogger(__name__)


def create_output(context: OutputContext) -> Output:
    return MqttPublisher(context)


class MqttPublisher(Output):
    """Sends verdicts from the outbox, so that an outage or a restart loses none."""

    def __init__(self, context: OutputContext) -> None:
        config = context.config
        self._node, self._settings = config.node, config.mqtt
        self._store, self._outbox = context.store, context.store.outbox
        self._fault_types = context.fault_types
        self._motors = config.motors
        self._execute_command, self._restore_alarm = context.execute_command, context.restore_alarm
        self._is_fallback_config = context.is_fallback_config
        self._status_topic = build_topic(config.node, "status")
        self._instance_id = context.store.run_id
        # Stable across restarts, and distinct from that of a daemon with the same node name.
        self._default_client_id = f"motord-{config.node}-{zlib.crc32(bytes(config.state_dir)):08x}"
        subscriptions = Subscriptions(
            command_topics=[build_topic(config.node, "+", "command")]
            if config.mqtt.allow_commands
            else [],
            state_topics=[self._status_topic, build_topic(config.node, "+", "alarm", "+")],
            wildcard_topic=build_topic(config.node, "#"),
        )
        self._connection = BrokerConnection(
            *(
                config.mqtt,
                config.mqtt.client_id or self._default_client_id,
                self._instance_id,
                subscriptions,
            ),
            *(self._build_will, context.request_poll),
        )
        self._sender = Sender(
            config.mqtt.backlog_per_s, self._on_accepted, self._on_unblocked, self._on_rejected
        )
        self._duplicate_detector = DuplicateNodeDetector(config.node, self._instance_id)
        self._broker_key = "{}@{}:{}/{}".format(
            config.mqtt.username, *config.mqtt.address, self._node
        )
        self._session: BrokerSession | None = None
        self._is_online = True
        self._is_reloading = self._has_successor = False
        self._change_keys: dict[str, ChangeKey] = {}
        self._motor_statuses: dict[str, MotorStatus] = {}
        self._orphaned_alarms: OrphanedAlarms = {}
        self._next_refresh_s: dict[str, float] = {}
        self._retained: dict[str, PayloadFactory] = {}
        self._obsolete_topics: set[str] = set()
        """Retained topics of a previous config, which are to be deleted."""
        self._pending_topics: dict[str, None] = {}
        self._changed_while_blocked: set[str] = set()
        self._cursor = self._credited_id = self._rewind_count = 0
        self._tokens = self._last_refill_s = self._next_status_s = 0.0

    @property
    def problem(self) -> str | None:
        if self._session is None:
            return self._connection.failure or "not connected to the broker yet"
        return self._sender.problem

    @property
    def notices(self) -> list[str]:
        now = time.monotonic()
        notices = [
            *filter(None, [self._duplicate_detector.get_notice(now)]),
            *self._sender.get_notices(now),
        ]
        if self._session and not self._session.limits.can_retain:
            notices.append("the broker does not retain, so a new subscriber misses active alarms")
        return notices

    def start(self) -> None:
        self._set_retained_topic(self._status_topic, self._build_node_status)
        condition_topics = {
            build_topic(self._node, name, "condition") for name in self._motor_statuses
        }
        self._obsolete_topics = (
            set(self._store.list_retained_topics()) - condition_topics - set(self._retained)
        )
        self._retained |= dict.fromkeys(self._obsolete_topics, lambda: None)
        self._sender.has_received_echo = bool(
            self._store.state.get_json(ECHOING_BROKER, self._broker_key)
        )
        self._connection.start()

    def publish_verdict(self, verdict: Verdict) -> None:
        """Make the retained condition due if `verdict` changes it.

        The verdict itself is already in the outbox.
        """
        key = build_change_key(verdict, state=True, monitor=True)
        if key != self._change_keys.get(verdict.motor):
            self._change_keys[verdict.motor] = key
            self._next_refresh_s.pop(verdict.motor, None)

    def update_status(self, motor: str, status: MotorStatus) -> None:
        """Queue the retained condition of `motor` if it is due, and every alarm that changed."""
        previous_status = self._motor_statuses.get(motor)
        self._motor_statuses[motor] = status
        if status.verdict and not previous_status:
            self.publish_verdict(status.verdict)
        now = time.monotonic()
        if status.verdict and now >= self._next_refresh_s.get(motor, 0):
            self._next_refresh_s[motor] = now + CONDITION_REFRESH_S
            self._set_retained_topic(
                build_topic(self._node, motor, "condition"), partial(self._build_condition, motor)
            )
        if not previous_status or status.alarms is not previous_status.alarms:
            self._queue_alarms(
                motor, status.alarms, previous_status.alarms if previous_status else {}
            )

    def update_orphaned_alarms(self, alarms: OrphanedAlarms) -> None:
        for motor, states in alarms.items():
            self._queue_alarms(motor, states, self._orphaned_alarms.get(motor, {}))
        # `motord rename` moves the alarms to a configured motor.
        for motor in self._orphaned_alarms.keys() - alarms.keys():
            for fault_type in self._orphaned_alarms[motor]:
                topic_name = build_alarm_topic(self._node, motor, fault_type)
                self._set_retained_topic(topic_name, lambda: None)
        self._orphaned_alarms = alarms

    def poll(self) -> None:
        """Handle acks and incoming messages, then send retained topics and outbox rows."""
        now, sender = time.monotonic(), self._sender
        # Read this first: acknowledgements that are still queued belong to the previous session.
        session = self._connection.session
        if self._session:
            self._handle_incoming(self._session, now)
        if self._session is not session:
            self._change_session(session, now)
        if not session or session.is_disconnecting:
            return
        sender.check_timeouts(now)
        if now >= self._next_status_s:
            self._next_status_s = now + STATUS_REFRESH_S
            self._pending_topics[self._status_topic] = None
        while self._pending_topics and sender.has_capacity(now) and not session.is_disconnecting:
            self._send_retained(now)
        if (
            not self._pending_topics
            and not session.is_disconnecting
            and sender.retry_blocked_topics(now)
        ):
            self._drain_outbox(now)

    def reload(self, config: Config) -> bool:
        # If the next publisher takes over the same topics, subscribers see no outage.
        same_broker = config.mqtt.address == self._settings.address
        self._is_reloading, self._has_successor = True, same_broker and config.node == self._node
        return False

    def stop(self) -> None:
        """Publish the offline status unless a successor takes over, flush briefly, and disconnect.

        Messages that are unacknowledged at the flush timeout stay in the outbox.
        """
        if not self._has_successor:
            self._is_online = False
            self._next_refresh_s.clear()
            for name, status in self._motor_statuses.items():
                self.update_status(name, replace(status, valid_until=format_timestamp()))
            self._pending_topics[self._status_topic] = None
        deadline = time.monotonic() + (
            RELOAD_FLUSH_TIMEOUT_S if self._is_reloading else FLUSH_TIMEOUT_S
        )
        self.poll()
        while self._session and time.monotonic() < deadline:
            if not (self._sender.inflight_count or self._pending_topics):
                break
            time.sleep(0.005)
            self.poll()
        if not self._is_reloading:
            self._connection.stop_immediately()
            return
        while self._session and self._pending_topics and not self._has_successor:
            self._send_retained(time.monotonic())
        self._connection.stop()

    def _queue_alarms(
        self,
        motor: str,
        states: Mapping[str, AlarmState],
        previous_states: Mapping[str, AlarmState],
    ) -> None:
        """Queue the retained topic of each alarm in `states` that differs from the previous one."""
        for fault_type, state in states.items():
            if state != previous_states.get(fault_type):
                title = get_fault_title(fault_type)
                self._set_retained_topic(
                    build_alarm_topic(self._node, motor, fault_type),
                    partial(build_motor_alarm, self._node, motor, fault_type, title, state),
                )

    def _set_retained_topic(self, topic_name: str, payload_factory: PayloadFactory) -> None:
        """Set the payload factory of the retained topic `topic_name`, and queue it for sending."""
        if topic_name not in self._retained or topic_name in self._obsolete_topics:
            self._store.add_retained_topic(topic_name)
            self._obsolete_topics.discard(topic_name)
        self._retained[topic_name] = payload_factory
        self._pending_topics[topic_name] = None

    def _build_condition(self, motor: str) -> object:
        settings = self._motors[motor]
        return build_motor_condition(
            self._motor_statuses[motor], settings.description, settings.asset_tag
        )

    def _build_node_status(self) -> NodeStatus:
        valid_until = format_timestamp(3 * STATUS_REFRESH_S) if self._is_online else None
        return NodeStatus(
            *(self._is_online, is_clock_synced(), format_timestamp(), valid_until),
            outbox_verdicts=self._outbox.row_count,
            dropped_verdicts=self._outbox.dropped_verdict_count,
            version=VERSION,
            config_rejected=self._is_fallback_config,
            dropped_events=self._outbox.losses.events,
            instance=self._instance_id,
            duplicate_node=bool(self._duplicate_detector.get_notice(time.monotonic())),
        )

    def _build_will(self) -> tuple[str, bytes]:
        """Return the topic and payload of the MQTT last will: an offline node status."""
        status = NodeStatus(False, is_clock_synced(), instance=self._instance_id, version=VERSION)
        return self._status_topic, get_type_adapter(NodeStatus).dump_json(status)

    def _change_session(self, session: BrokerSession | None, now: float) -> None:
        """Switch to `session`, queue every retained topic, and rewind the outbox cursor."""
        self._session = session
        self._sender.change_session(session, now)
        # The broker may have lost its retained messages, so resend all, conditions first.
        topics_by_priority = sorted(
            self._retained, key=lambda topic_name: not topic_name.endswith("/condition")
        )
        self._pending_topics = dict.fromkeys(topics_by_priority)
        self._cursor, self._credited_id = 0, self._outbox.max_sendable_id

    def _send_retained(self, now: float) -> None:
        """Send the next pending retained topic, or defer it while that topic is blocked."""
        del self._pending_topics[topic_name := next(iter(self._pending_topics))]
        if self._sender.is_blocked(topic_name):
            self._changed_while_blocked.add(topic_name)
        elif topic_name in self._retained:
            self._sender.send_message(
                OutgoingMessage(topic_name, partial(self._encode_retained_payload, topic_name)), now
            )

    def _encode_retained_payload(self, topic_name: str) -> bytes:
        """Return the current JSON of a retained topic, or an empty payload that deletes it."""
        value = self._retained[topic_name]()
        return b"" if value is None else get_type_adapter(type(value)).dump_json(value)

    def _drain_outbox(self, now: float) -> None:
        """Send outbox rows in order, limited by the send window and by `mqtt.backlog_per_s`."""
        outbox, sender = self._outbox, self._sender
        if self._rewind_count != outbox.rewind_count:
            self._rewind_count, self._cursor = outbox.rewind_count, 0
        # Each live verdict adds a token, so the rate limit applies only to a backlog.
        rate, newest_id = self._settings.backlog_per_s, outbox.max_sendable_id
        refill_tokens = min((now - self._last_refill_s) * rate, max(1, rate / 2) - self._tokens)
        new_row_count = max(0, newest_id - self._credited_id)
        self._tokens = min(
            self._tokens + max(0, refill_tokens) + new_row_count, rate + ROWS_PER_POLL
        )
        self._last_refill_s, self._credited_id = now, max(newest_id, self._credited_id)
        # Refilling only a half-empty window saves a database query for each acknowledgement.
        if (
            self._cursor >= newest_id
            or self._tokens < 1
            or sender.inflight_count > MAX_WINDOW_SIZE // 2
        ):
            return
        inflight_row_ids = sender.get_inflight_row_ids()
        for row_index, row in enumerate(
            outbox.iter_rows_after(self._cursor) if sender.has_capacity(now) else ()
        ):
            if self._tokens < 1 or row_index >= ROWS_PER_POLL or not sender.has_capacity(now):
                return
            self._cursor = row.id
            topic_name = build_topic(self._node, row.topic)
            if (
                not sender.is_blocked(topic_name)
                and row.id not in inflight_row_ids
                and (payload := outbox.read_payload(row))
            ):
                # An oversized row stays in the outbox, for a session with a higher size limit.
                self._tokens -= 1
                sender.send_message(OutgoingMessage(topic_name, partial(bytes, payload), row), now)

    def _handle_incoming(self, session: BrokerSession, now: float) -> None:
        """Dispatch the acknowledgements and received messages that are queued in `session`."""
        while session.acks:
            self._sender.handle_ack(*session.acks.popleft(), now)
        while session.messages:
            message = session.messages.popleft()
            if session.needs_echoes:
                self._sender.handle_echo(message, now)
            match message.topic.split("/")[2:]:
                case ["status"]:
                    self._handle_status_message(message, now)
                case [motor, "alarm", fault_type] if (
                    message.retain and not self._duplicate_detector.get_notice(now)
                ):
                    self._handle_retained_alarm(motor, unquote(fault_type), bytes(message.payload))
                # A retained command would act again on every new alarm after each reconnect.
                case [motor, "command"] if message.payload and not message.retain:
                    self._handle_command_message(motor, message)
        if self._sender.has_received_echo:
            self._store.state.put_json(ECHOING_BROKER, self._broker_key, "true")

    def _handle_status_message(self, message: MQTTMessage, now: float) -> None:
        """Check a received node status for a duplicate node, and resend the local one if needed."""
        if self._duplicate_detector.handle_status_message(message, now) and self._is_online:
            self._pending_topics[self._status_topic] = None
        if self._duplicate_detector.get_notice(now) and not self._settings.client_id:
            # Cloned daemons have the same client id, and would evict each other indefinitely.
            self._connection.client_id = f"{self._default_client_id}-{self._instance_id}"

    def _handle_retained_alarm(self, motor: str, fault_type: str, payload: bytes) -> None:
        """Restore an active alarm from its retained `payload` if the local state has lost it.

        This happens when the state directory was deleted or rolled back.
        """
        if fault_type not in self._fault_types.get(motor, ()):
            return
        try:
            broker_state: AlarmState = get_type_adapter(AlarmState).validate_json(payload)
            raised_at = format_time(datetime.fromisoformat(broker_state.raised_at or ""))
        except ValueError, OverflowError:
            return
        if self._is_known_alarm(fault_type, raised_at):
            return
        local_state = self._motor_statuses[motor].alarms.get(fault_type)
        is_later = local_state and raised_at > (local_state.raised_at or "")
        if broker_state.active and (
            not local_state or (is_later and not self._store.is_continuous)
        ):
            self._restore_alarm(motor, fault_type, replace(broker_state, raised_at=raised_at))

    def _is_known_alarm(self, fault_type: str, raised_at: str) -> bool:
        """Return whether any motor has this alarm: it changes its topic when names are swapped."""
        configured_alarms = (status.alarms for status in self._motor_statuses.values())
        return any(
            fault_type in states and states[fault_type].raised_at == raised_at
            for states in (*configured_alarms, *self._orphaned_alarms.values())
        )

    def _handle_command_message(self, motor: str, message: MQTTMessage) -> None:
        """Execute the operator command in `message` if commands are allowed. Log an invalid one."""
        try:
            if self._settings.allow_commands:
                self._execute_command(
                    motor, MotorCommand.model_validate_json(message.payload), "MQTT"
                )
        except ValidationError as error:
            problem = error.errors()[0]
            cause = ": ".join(map(str, (*problem["loc"], problem["msg"])))
            log.warning("command on %.300s refused: %.200s", message.topic, cause)
        except InputError as error:
            log.warning("command on %.300s refused: %.200s", message.topic, error)

    def _on_unblocked(self, message: OutgoingMessage) -> None:
        """Reschedule the messages that were skipped while the topic of `message` was blocked."""
        if message.row:
            self._cursor = 0
        elif message.topic in self._changed_while_blocked:
            self._changed_while_blocked.remove(message.topic)
            self._pending_topics[message.topic] = None

    def _on_accepted(self, message: OutgoingMessage) -> None:
        """Remove a delivered `message` from the outbox, or from the obsolete topics."""
        topic_name = message.topic
        if message.row:
            self._outbox.remove_row(message.row.id)
        self._duplicate_detector.has_published |= topic_name == self._status_topic
        self._remove_obsolete_topic(topic_name)

    def _on_rejected(self, message: OutgoingMessage) -> bool:
        """Return whether to block the topic of a rejected `message`.

        An obsolete topic is removed instead, even though its deletion was denied.
        """
        return not self._remove_obsolete_topic(message.topic)

    def _remove_obsolete_topic(self, topic_name: str) -> bool:
        """Stop tracking `topic_name` if it is obsolete, and return whether it was."""
        if topic_name not in self._obsolete_topics:
            return False
        self._obsolete_topics.remove(topic_name)
        del self._retained[topic_name]
        self._store.remove_retained_topic(topic_name)
        return True
