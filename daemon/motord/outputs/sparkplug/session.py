"""One MQTT connection of the node, from CONNECT to NDEATH."""

import logging
import time
from collections.abc import Callable
from typing import Any

from paho.mqtt.client import Client, MQTTMessage, MQTTv5
from paho.mqtt.enums import MQTTErrorCode
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.reasoncodes import ReasonCode
from pydantic import BaseModel, FiniteFloat, StrictBool, ValidationError

from motord.config import MqttSettings
from motord.outputs.mqtt.client import (
    UNSUPPORTED_VERSION_REASON,
    ProtocolRejectedError,
    create_client,
    describe_connection_failure,
)
from motord.outputs.mqtt.limits import BrokerLimits, compute_header_bytes
from motord.outputs.sparkplug.payload import is_rebirth_command
from motord.outputs.sparkplug.sequencer import build_death_certificate

NAMESPACE = "spBv1.0"
POLL_INTERVAL_S = 0.05
CLOSE_TIMEOUT_S = 2.0
RECEIPT_TIMEOUT_S = 60.0

log = logging.getLogger(__name__)


class _HostState(BaseModel):
    online: StrictBool
    timestamp: FiniteFloat


class PrimaryHost:
    """Tracks the primary host's STATE across sessions: its old will can follow its new birth."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.topic = f"{NAMESPACE}/STATE/{name}"
        self._latest_timestamp_ms = 0.0

    def parse_online_state(self, message: bytes) -> bool | None:
        """Return the `online` flag of a STATE `message`, or None if it is invalid or outdated."""
        try:
            state = _HostState.model_validate_json(message)
        except ValidationError:
            log.warning("Sparkplug: ignored a STATE of %s that is not Sparkplug 3.0", self.name)
            return None
        if state.timestamp < self._latest_timestamp_ms:
            log.info("Sparkplug: ignored a STATE of %s with an outdated timestamp", self.name)
            return None
        self._latest_timestamp_ms = state.timestamp
        return state.online


class SparkplugSession:
    """One broker connection. A single thread uses it, and runs its I/O with `poll_network`."""

    def __init__(
        self, mqtt: MqttSettings, group: str, node: str, host: PrimaryHost | None, bd_seq: int
    ) -> None:
        """Sends CONNECT. Raises `OSError`, or `InputError` for unreadable credentials."""
        self.bd_seq = bd_seq
        self.is_subscribed = False
        self.is_host_online = host is None
        self.has_host_gone_offline = False
        self.is_rebirth_requested = False
        self._group, self._node, self._host = group, node, host
        self._failure_cause: str | None = None
        self._is_protocol_accepted = False
        self._limits = BrokerLimits()
        self._receipt_callbacks: list[Callable[[bool], None]] = []
        self._requested_receipt_count = 0
        """How many of the receipt callbacks the outstanding UNSUBSCRIBE request covers."""
        self._receipt_requested_at_s = 0.0
        # A new client each time, so that nothing queued in one session leaks into the next.
        client = create_client(mqtt, mqtt.client_id or f"motord-sparkplug/{group}/{node}")
        client.will_set(self._build_topic("NDEATH"), build_death_certificate(bd_seq), qos=1)
        client.connect(*mqtt.address, mqtt.keepalive_s)
        client.on_connect = self._on_connect
        client.on_subscribe = self._on_subscribe
        client.on_unsubscribe = lambda *_: self._invoke_receipt_callbacks(
            self._requested_receipt_count, True
        )
        client.on_message = self._on_message
        self._client = client

    @property
    def is_congested(self) -> bool:
        return self._client.want_write()

    def poll_network(self) -> None:
        """Run network I/O for up to `POLL_INTERVAL_S`. Raises `ConnectionError` on failure."""
        if self._receipt_callbacks and not self._requested_receipt_count:
            # QoS 0 has no acknowledgements, but a broker reads packets in order. Its response to
            # this no-op UNSUBSCRIBE therefore confirms that it has read every earlier message.
            self._client.unsubscribe(self._build_topic("NBIRTH"))
            self._requested_receipt_count, self._receipt_requested_at_s = (
                len(self._receipt_callbacks),
                time.monotonic(),
            )
        elif (
            self._requested_receipt_count
            and time.monotonic() - self._receipt_requested_at_s > RECEIPT_TIMEOUT_S
        ):
            self._failure_cause = f"it did not confirm receipt within {RECEIPT_TIMEOUT_S:g} s"
        result = self._client.loop(POLL_INTERVAL_S)
        if self._failure_cause or result != MQTTErrorCode.MQTT_ERR_SUCCESS:
            error_type = ConnectionError if self._is_protocol_accepted else ProtocolRejectedError
            raise error_type(self._failure_cause or "the connection was lost")

    def send_message(self, message_type: str, device: str | None, payload: bytes) -> None:
        """Publish `payload` at QoS 0. Raises `ConnectionError` above the packet size limit."""
        topic = self._build_topic(message_type, device)
        if len(payload) + compute_header_bytes(topic) > (limit := self._limits.max_packet_bytes):
            raise ConnectionError(
                f"{message_type} exceeds its packet size limit of {limit:.0f} bytes"
            )
        self._client.publish(topic, payload)

    def add_receipt_callback(self, callback: Callable[[bool], None]) -> None:
        """Call `callback` later, with whether the broker has read everything sent until now."""
        self._receipt_callbacks.append(callback)

    def close(self) -> None:
        """Publish NDEATH if connected, disconnect, and invoke the remaining receipt callbacks."""
        client = self._client
        del self._client  # Breaks the cycle through the callbacks, which keeps sockets open.
        is_received = False
        try:
            is_received = client.is_connected() and self._publish_death(client)
        finally:
            self._invoke_receipt_callbacks(len(self._receipt_callbacks), is_received)

    def _publish_death(self, client: Client) -> bool:
        """Publish NDEATH, and disconnect once it is acknowledged. Return whether it was."""
        death = client.publish(
            self._build_topic("NDEATH"), build_death_certificate(self.bd_seq), qos=1
        )
        deadline = time.monotonic() + CLOSE_TIMEOUT_S
        while (
            client.loop(POLL_INTERVAL_S) == MQTTErrorCode.MQTT_ERR_SUCCESS
            and time.monotonic() < deadline
        ):
            if death.is_published():
                # Under 3.1.1 DISCONNECT cancels the will, so it is sent only after NDEATH is
                # acknowledged. Under MQTT 5, Sparkplug requires the will to be sent as well.
                with_will = ReasonCode(PacketTypes.DISCONNECT, "Disconnect with will message")
                client.disconnect(with_will if client.protocol == MQTTv5 else None)
                return True
        return False

    def _invoke_receipt_callbacks(self, count: int, is_received: bool) -> None:
        """Call the oldest `count` receipt callbacks with `is_received`, and remove them."""
        for callback in self._receipt_callbacks[:count]:
            callback(is_received)
        self._receipt_callbacks, self._requested_receipt_count = self._receipt_callbacks[count:], 0

    def _build_topic(self, message_type: str, device: str | None = None) -> str:
        return "/".join(filter(None, (NAMESPACE, self._group, message_type, self._node, device)))

    def _on_connect(
        self, client: Client, _: None, flags: Any, reason: ReasonCode, connack: Any
    ) -> None:
        self._is_protocol_accepted = reason != UNSUPPORTED_VERSION_REASON
        if reason.is_failure:
            self._failure_cause = describe_connection_failure(reason)
        else:
            self._limits = BrokerLimits.from_connack(connack)
            topics = [self._build_topic("NCMD"), *([self._host.topic] if self._host else [])]
            client.subscribe([(topic, 1) for topic in topics])

    def _on_subscribe(
        self, client: Client, _: None, mid: int, reasons: list[ReasonCode], __: Any
    ) -> None:
        if any(reason.is_failure for reason in reasons):
            self._failure_cause = "it refused the subscription to NCMD or STATE; check its ACL"
        else:
            self.is_subscribed = True

    def _on_message(self, client: Client, _: None, message: MQTTMessage) -> None:
        payload = bytes(message.payload)
        if not self._host or message.topic != self._host.topic:
            self.is_rebirth_requested |= is_rebirth_command(payload)
        elif (is_online := self._host.parse_online_state(payload)) is not None:
            self.has_host_gone_offline |= self.is_host_online and not is_online
            self.is_host_online = is_online
