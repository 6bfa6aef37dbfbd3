"""The publisher's connection to the broker, and the diagnosis of connection failures.

Each connection has its own client, so paho never queues messages across an outage and cannot send
them out of order. Unacknowledged messages remain in the outbox.
"""

import logging
import math
import re
import ssl
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from paho.mqtt.client import MQTT_LOG_ERR, Client, MQTTMessage, MQTTv5
from paho.mqtt.enums import MQTTErrorCode
from paho.mqtt.reasoncodes import ReasonCode

from motord.config import MqttSettings
from motord.outputs.mqtt.client import (
    UNSUPPORTED_VERSION_REASON,
    ProtocolRejectedError,
    create_client,
    describe_connection_failure,
)
from motord.outputs.mqtt.limits import BrokerLimits
from motord.outputs.mqtt.reconnect import Reconnector

RECONNECT_DELAY_S = 0.5
# A wrong password or certificate needs an operator, and the broker logs every attempt.
REFUSED_RECONNECT_DELAY_S = 5.0
FLUSH_TIMEOUT_S = 2.0
SUBACK_TIMEOUT_S = 5.0
# After two consecutive disconnects on SUBSCRIBE, only commands are subscribed to for this long.
SUBSCRIBE_BACKOFF_S = 3600.0
CAUSE_CLOSED, CAUSE_TIMEOUT = "it closed the connection", "it does not respond"
CAUSE_SESSION_TAKEOVER = "another client has connected with the same id"

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Subscriptions:
    """The topic filters that the publisher subscribes to."""

    command_topics: Sequence[str]
    """Always subscribed to."""
    state_topics: Sequence[str]
    """The node's status and alarm topics. Skipped if the broker disconnects on subscription."""
    wildcard_topic: str
    """Replaces both lists if only the echo of a message confirms its delivery."""


@dataclass(slots=True, eq=False)
class BrokerSession:
    """One connection. The network thread appends to its queues, and the publisher drains them."""

    client: Client
    limits: BrokerLimits
    is_subscribed: bool = False
    """Whether the broker has granted the subscription to the node's own topics."""
    was_closed_by_broker: bool = False
    is_disconnecting: bool = False
    published_count: int = 0
    ack_count: int = 0
    acks: deque[tuple[int, ReasonCode]] = field(default_factory=deque)
    messages: deque[MQTTMessage] = field(default_factory=lambda: deque(maxlen=20_000))

    @property
    def needs_echoes(self) -> bool:
        """Whether delivery can be confirmed only by receiving a message back on a subscription.

        MQTT 3.1.1 acknowledges even rejected messages, and QoS 0 has no acknowledgements.
        """
        return self.client.protocol != MQTTv5 or self.limits.qos == 0

    def publish_message(self, topic: str, payload: bytes, retain: bool) -> int:
        """Queue a message within the broker's QoS and retain limits, and return its message id."""
        self.published_count += 1
        retain = retain and self.limits.can_retain
        return self.client.publish(topic, payload, self.limits.qos, retain).mid

    def disconnect_client(self) -> None:
        """Disconnect without the will. A new session follows unless the connection is stopped."""
        self.is_disconnecting = True
        self.client.disconnect()


class BrokerConnection:
    """Maintains a broker session on a background thread.

    Calls `request_poll` from that thread whenever `session` is replaced or has queued input.
    """

    def __init__(
        self,
        settings: MqttSettings,
        client_id: str,
        run_id: str,
        subscriptions: Subscriptions,
        build_will: Callable[[], tuple[str, bytes]],
        request_poll: Callable[[], None],
    ) -> None:
        create_client(settings, client_id)  # Validates the certificate and password files.
        self.session: BrokerSession | None = None
        self.failure: str | None = None
        self.client_id = client_id
        self._subscriptions = subscriptions
        # The will and the in-flight limit are set before CONNECT, so lower limits need a reconnect.
        self._limits = BrokerLimits()
        self._pending_session: BrokerSession | None = None
        self._is_reconnecting = False
        self._subscribe_failure_count, self._subscribe_backoff_start_s = 0, -math.inf
        self._shutdown_deadline_s = self._transition_deadline_s = math.inf
        self._build_will = build_will
        self._request_poll = request_poll
        self._broker_label = "broker {}:{}".format(*settings.address)
        self._cause: str | None = None
        self._logged_causes: set[str] = set()
        self._is_refused = self._is_protocol_accepted = False
        self._reconnector = Reconnector(
            "mqtt",
            settings,
            self._run_session,
            self._on_failure,
            run_id=run_id,
            backoff_range_s=(RECONNECT_DELAY_S, RECONNECT_DELAY_S),
            before_attempt=self._clear_cause,
        )

    def start(self) -> None:
        self._reconnector.start()

    def stop(self) -> None:
        """Request a shutdown without blocking.

        The thread disconnects once all messages are acknowledged, or after `FLUSH_TIMEOUT_S`.
        """
        self._shutdown_deadline_s = time.monotonic() + FLUSH_TIMEOUT_S
        self._reconnector.stop()
        if (session := self.session) and session.ack_count >= session.published_count:
            session.disconnect_client()

    def stop_immediately(self) -> None:
        """Disconnect without waiting for acknowledgements, and join the thread for up to 1 s."""
        self._reconnector.stop()
        if session := self.session:
            session.disconnect_client()
            self._reconnector.join(1.0)

    def _clear_cause(self) -> None:
        self._cause, self._is_refused, self._is_reconnecting = None, False, False
        self._is_protocol_accepted = False

    def _run_session(self, settings: MqttSettings) -> None:
        """Connect and run the network loop until the session ends.

        Returns after a deliberate disconnect, and raises `ConnectionError` after any other.
        """
        client = create_client(settings, self.client_id)
        client.will_set(*self._build_will(), qos=self._limits.qos, retain=self._limits.can_retain)
        client.max_inflight_messages_set(self._limits.max_inflight)
        client.on_connect = self._on_connect
        client.on_subscribe = self._on_subscribe
        client.on_disconnect = self._on_disconnect
        client.on_publish = self._on_publish
        client.on_message = self._on_message
        client.on_log = self._on_log
        # With this set, `publish` leaves all writing to the thread that runs `loop`.
        client.on_socket_register_write = lambda *_: None
        client.connect(*settings.address, settings.keepalive_s)
        try:
            while client.loop(0.5) == MQTTErrorCode.MQTT_ERR_SUCCESS and self._advance_session():
                pass
        except Exception:
            if not self.session:
                raise
            # Mosquitto responds to an oversized message with a reason code that paho rejects.
            log.debug(
                "%s: cannot parse a packet from the broker", self._broker_label, exc_info=True
            )
        finally:
            if sock := client.socket():
                sock.close()
            pending_session, self._pending_session = self._pending_session, None
        if self._is_reconnecting or (self.session and self.session.is_disconnecting):
            self.session, self.failure = None, f"{self._broker_label}: reconnecting"
            self._request_poll()
            return
        if self.session:
            self.session.was_closed_by_broker = self._cause not in (
                CAUSE_TIMEOUT,
                CAUSE_SESSION_TAKEOVER,
            )
        elif pending_session and self._cause != CAUSE_TIMEOUT:
            self._subscribe_failure_count += 1
        is_rejected = not self._is_protocol_accepted and self._cause != CAUSE_TIMEOUT
        error_type = ProtocolRejectedError if is_rejected else ConnectionError
        raise error_type(self._cause or CAUSE_CLOSED)

    def _advance_session(self) -> bool:
        """Apply the SUBACK and shutdown deadlines. Return whether to continue the network loop."""
        now = time.monotonic()
        if self._pending_session and (
            now > self._transition_deadline_s or self._reconnector.is_stopping
        ):
            self._begin_session()
        if not (session := self.session):
            return now < self._shutdown_deadline_s
        if session.is_disconnecting:
            # Allow one more iteration to send DISCONNECT, which never completes on a dead link.
            self._transition_deadline_s = min(self._transition_deadline_s, now + 0.4)
            return now < self._transition_deadline_s
        if now > self._shutdown_deadline_s or (
            self._reconnector.is_stopping and session.ack_count >= session.published_count
        ):
            session.disconnect_client()
        return True

    def _on_failure(self, error: Exception) -> float | None:
        """Record and report `error`. Return the retry delay in seconds, or None for the default."""
        if isinstance(error, ssl.SSLError):
            self._record_refusal(describe_connection_failure(error))
        elif isinstance(error, OSError):
            self._cause = describe_connection_failure(error)
        else:  # For example a deleted key file, or a peer that is not an MQTT broker.
            self._record_refusal(str(error))
        was_connected, self.session = self.session is not None, None
        if not self._reconnector.is_stopping:
            self._report_failure(was_connected)
            self._request_poll()
        return REFUSED_RECONNECT_DELAY_S if self._is_refused else None

    def _report_failure(self, was_connected: bool) -> None:
        """Set `failure` from the recorded cause, and log it once per outage."""
        cause = self._cause or CAUSE_CLOSED
        # A broker closes or ignores a connection that uses an unexpected protocol.
        if cause in (CAUSE_CLOSED, CAUSE_TIMEOUT) and not was_connected:
            cause += "; check mqtt.port, mqtt.tls and mqtt.protocol, with `motord check`"
        # Log once per outage, and again only for a new cause that needs an operator.
        is_refused = self._is_refused
        if not self._logged_causes or (is_refused and cause not in self._logged_causes):
            self._logged_causes.add(cause)
            level = logging.ERROR if is_refused else logging.WARNING
            log.log(level, "%s: %s. Verdicts are buffered in the outbox", self._broker_label, cause)
        self.failure = f"{self._broker_label}: {cause}"

    def _record_refusal(self, cause: str) -> None:
        """Record `cause` as a failure that needs an operator, which lengthens the retry delay."""
        self._cause, self._is_refused = cause, True

    def _on_connect(
        self, client: Client, _: None, flags: Any, reason: ReasonCode, connack: Any
    ) -> None:
        """Handle CONNACK: subscribe, reconnect with lower limits, or record the refusal."""
        self._is_protocol_accepted = reason != UNSUPPORTED_VERSION_REASON
        assumed_limits, limits = self._limits, BrokerLimits.from_connack(connack)
        if reason == "Retain not supported" and assumed_limits.can_retain:
            self._limits, self._is_reconnecting = replace(assumed_limits, can_retain=False), True
        elif reason == "QoS not supported" and assumed_limits.qos:
            self._limits, self._is_reconnecting = replace(assumed_limits, qos=0), True
        elif reason.is_failure:
            self._record_refusal(describe_connection_failure(reason))
        elif self._reconnector.is_stopping or limits.max_inflight < assumed_limits.max_inflight:
            self._limits, self._is_reconnecting = limits, True
            client.disconnect()
        else:
            client.on_log = None
            # A broker may have refused the will because of a limit that it does not advertise.
            qos, can_retain = (
                min(limits.qos, assumed_limits.qos),
                limits.can_retain and assumed_limits.can_retain,
            )
            self._subscribe_to_topics(
                BrokerSession(client, replace(limits, qos=qos, can_retain=can_retain))
            )
            self._limits = BrokerLimits()

    def _subscribe_to_topics(self, session: BrokerSession) -> None:
        """Send the subscriptions of `session`.

        Nothing is published before SUBACK, so that a disconnect can be attributed to the
        subscription.
        """
        now, subscriptions = time.monotonic(), self._subscriptions
        self._pending_session, self._transition_deadline_s = session, now + SUBACK_TIMEOUT_S
        if self._subscribe_failure_count >= 2:
            self._subscribe_failure_count, self._subscribe_backoff_start_s = 0, now
            log.warning(
                "%s: it disconnects when motord subscribes to its own topics", self._broker_label
            )
        if now - self._subscribe_backoff_start_s < SUBSCRIBE_BACKOFF_S:
            topics = list(subscriptions.command_topics)
            self._begin_session()
        elif session.needs_echoes:
            topics = [subscriptions.wildcard_topic]
        else:
            topics = [*subscriptions.state_topics, *subscriptions.command_topics]
        if topics:
            session.client.subscribe([(topic, 1) for topic in topics])

    def _on_subscribe(self, client: Client, _: None, mid: int, reasons: Any, __: Any) -> None:
        if session := self._pending_session:
            session.is_subscribed, self._subscribe_failure_count = not reasons[0].is_failure, 0
            # A broker may deny the wildcard subscription and still grant the command topics.
            if (
                session.needs_echoes
                and not session.is_subscribed
                and self._subscriptions.command_topics
            ):
                client.subscribe([(topic, 1) for topic in self._subscriptions.command_topics])
            self._begin_session()

    def _begin_session(self) -> None:
        """Make the pending session the current one, and notify the publisher."""
        session, self._pending_session, self._transition_deadline_s = (
            self._pending_session,
            None,
            math.inf,
        )
        assert session
        self.session, self.failure = session, None
        level = logging.WARNING if self._logged_causes else logging.INFO
        self._logged_causes.clear()
        version = "5" if session.client.protocol == MQTTv5 else "3.1.1"
        log.log(level, "%s: connected, with MQTT %s", self._broker_label, version)
        self._request_poll()

    def _on_disconnect(self, _: Client, __: None, flags: Any, reason: ReasonCode, ___: Any) -> None:
        if reason == "Keep alive timeout":
            self._cause = CAUSE_TIMEOUT
        elif reason == "Session taken over":
            self._cause = CAUSE_SESSION_TAKEOVER
        elif flags.is_disconnect_packet_from_server:
            self._cause = f"it ended the connection ({reason})"

    def _on_publish(self, _: Client, __: None, mid: int, reason: ReasonCode, ___: Any) -> None:
        if session := self.session:
            session.ack_count += 1
            session.acks.append((mid, reason))
            self._request_poll()

    def _on_message(self, _: Client, __: None, message: MQTTMessage) -> None:
        if session := self.session or self._pending_session:
            session.messages.append(message)
            self._request_poll()

    def _on_log(self, _: Client, __: None, level: int, text: str) -> None:
        """Record a TLS alert in paho's log output as a refusal of the client certificate."""
        # TLS 1.3 rejects a client's certificate after the handshake, and paho only logs that.
        if level == MQTT_LOG_ERR and (alert := re.search(r"SSL: (\w*ALERT\w*)", text)):
            self._record_refusal(f"it refused this client ({alert[1]}); check mqtt.cert_file")
