"""Feeds `FleetState` from the broker, and reconnects after a failure. It publishes nothing."""

import logging
import os
import time
from collections.abc import Iterator

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.reasoncodes import ReasonCode

from motord.config import MqttSettings
from motord.fleet.state import FleetState
from motord.messages.payloads import build_topic
from motord.outputs.mqtt.client import create_client, describe_connection_failure
from motord.outputs.mqtt.reconnect import Reconnector

# In this order, so that a dead node or an alarm is known before the motor's condition.
NODE_TOPICS, MOTOR_TOPICS = ("bridge", "status"), ("+/alarm/+", "+/condition")
ACK_TIMEOUT_S = 10.0
# A subscription's retained messages are complete after a pause of this length.
RETAINED_PAUSE_S = 0.02
BACKOFF_RANGE_S = 0.25, 4.0
POLL_INTERVAL_S = 0.25

log = logging.getLogger(__name__)


class _FleetSession:
    """Sends one SUBSCRIBE at a time, each after the previous one's retained messages."""

    def __init__(self, client: Client, state: FleetState) -> None:
        self._client, self._state = client, state
        self._pending_filters: Iterator[str] | None = self._iter_filters()
        self._current_filter = ""
        self._failure: str | None = None
        self._ack_deadline_s: float | None = time.monotonic() + ACK_TIMEOUT_S
        self._last_retained_s = 0.0
        client.on_connect = lambda _client, _data, _flags, code, _: self._handle_ack(code)
        client.on_subscribe = lambda _client, _data, _id, codes, _: self._handle_ack(codes[0])
        client.on_message = lambda _client, _data, message: self._handle_message(message)

    def poll_network(self) -> None:
        """Handle incoming packets, and subscribe to the next filter. Raises `ConnectionError`."""
        timeout_s = RETAINED_PAUSE_S if self._pending_filters else POLL_INTERVAL_S
        if self._client.loop(timeout_s) or self._failure:
            raise ConnectionError(self._failure or "the connection was lost")
        now_s = time.monotonic()
        if self._ack_deadline_s:
            if now_s > max(self._ack_deadline_s, self._last_retained_s + ACK_TIMEOUT_S):
                raise ConnectionError(f"no response within {ACK_TIMEOUT_S:g} s")
        elif self._pending_filters and now_s - self._last_retained_s >= RETAINED_PAUSE_S:
            if topic_filter := next(self._pending_filters, None):
                self._client.subscribe(topic_filter)
                self._current_filter, self._ack_deadline_s = topic_filter, now_s + ACK_TIMEOUT_S
            else:
                self._pending_filters = None

    def _iter_filters(self) -> Iterator[str]:
        """Yield the permanent wildcard filters, and then temporary ones for each node.

        A broker silently drops the retained messages that exceed its queue limit, which is 1,000
        by default in Mosquitto. The temporary subscriptions request them again in small batches.
        """
        for levels in *NODE_TOPICS, *MOTOR_TOPICS:
            yield build_topic("+", levels)
        self._state.broker_problem = None
        log.info("subscribed to the broker")
        for node, _ in self._state.list_nodes():
            for levels in MOTOR_TOPICS:
                yield build_topic(node, levels)
                self._client.unsubscribe(build_topic(node, levels))

    def _handle_ack(self, code: ReasonCode) -> None:
        """Handle a CONNACK or a SUBACK."""
        self._ack_deadline_s, self._last_retained_s = None, time.monotonic()
        if code.is_failure and self._current_filter:
            self._failure = f"it refused the subscription to {self._current_filter} ({code})"
        elif code.is_failure:
            self._failure = describe_connection_failure(code)

    def _handle_message(self, message: MQTTMessage) -> None:
        self._state.apply_message(message.topic, bytes(message.payload))
        if message.retain:
            self._last_retained_s = time.monotonic()


class FleetSubscriber:
    def __init__(self, settings: MqttSettings, state: FleetState) -> None:
        """Raises `InputError` if the credentials in `settings` cannot be used."""
        self._client_id = settings.client_id or f"motord-fleet-{os.urandom(4).hex()}"
        create_client(settings, self._client_id)
        self._state = state
        self._reconnector = Reconnector(
            "fleet",
            settings,
            self._run_session,
            self._handle_failure,
            run_id=self._client_id,
            backoff_range_s=BACKOFF_RANGE_S,
            before_attempt=lambda: None,
        )

    def start(self) -> None:
        self._reconnector.start()

    def stop(self) -> None:
        self._reconnector.stop()
        self._reconnector.join(4 * POLL_INTERVAL_S)

    def _run_session(self, settings: MqttSettings) -> None:
        """Subscribe and receive until `stop`. Raises `ConnectionError` if the session fails."""
        client = create_client(settings, self._client_id)
        session = _FleetSession(client, self._state)
        client.connect(*settings.address, settings.keepalive_s)
        try:
            while not self._reconnector.is_stopping:
                session.poll_network()
        finally:
            client.disconnect()

    def _handle_failure(self, error: Exception) -> None:
        problem = describe_connection_failure(error) if isinstance(error, OSError) else str(error)
        if problem != self._state.broker_problem:
            log.warning("no connection to the broker: %s", problem)
        self._state.broker_problem = problem or repr(error)
