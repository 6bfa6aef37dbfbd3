"""Tests delivery to the broker for `motord check`, with messages that subscribers ignore."""

import json
import os
import time
from collections.abc import Callable
from typing import Any

from paho.mqtt.client import MQTTv5

from motord.config import MqttSettings
from motord.outputs.mqtt.client import choose_probe_client_id, create_client
from motord.outputs.mqtt.limits import BrokerLimits, compute_header_bytes

RESPONSE_TIMEOUT_S = 5.0
PROBE_ECHO_TIMEOUT_S = 2.0
# The size of a verdict with several faults and their advice.
TEST_PACKET_BYTES = 8192


class DeliveryProbe:
    """Tests QoS 1, write access, retention and the packet size limit of a broker.

    `topic` has the same structure as a verdict topic, so that the same ACL rule applies to it.
    """

    def __init__(self, settings: MqttSettings, topic: str) -> None:
        self._topic = topic
        client = self._client = create_client(settings, choose_probe_client_id(settings))
        self._events: dict[str, Any] = {}
        client.on_connect = lambda *args: self._events.update(
            limits=BrokerLimits.from_connack(args[4])
        )
        client.on_subscribe = lambda *args: self._events.update(granted=args[3][0])
        client.on_publish = lambda *args: self._events.update(ack=args[3])
        client.on_message = lambda *args: self._events.update(echo=args[2].payload)
        self._settings = settings
        self._is_connected = self._has_no_echoes = False
        self.is_delivery_confirmed = False
        """Whether a reason code or an echo confirmed the delivery of the test message."""

    def find_problems(self) -> list[str]:
        """Run the checks and return a description of each broker restriction that was found.

        Raises the same exceptions as `Client.connect`.
        """
        try:
            return self._run_checks()
        finally:
            self._client.disconnect()

    def _run_checks(self) -> list[str]:
        """Connect, publish the test messages, and return a description of each problem."""
        limits = self._connect_client()
        if limits.qos < 1:
            return ["it offers only QoS 0, which confirms nothing. Allow QoS 1 (max_qos)."]
        self._client.subscribe(self._topic, qos=1)
        self._wait_until(lambda: "granted" in self._events)
        if not self._is_connected:  # Some brokers disconnect on a denied subscription.
            self._connect_client()
        if rejection := self._publish_test_payload(self._build_test_payload(0)):
            return [
                f"it {rejection} a test message on {self._topic}. Allow this user to write "
                "the node's topics at QoS 1."
            ]
        self.is_delivery_confirmed = self._client.protocol == MQTTv5 or "echo" in self._events
        problems = []
        # An empty retained message stores nothing.
        if not limits.can_retain or self._publish_test_payload(b"", retain=True):
            problems.append(
                "it does not retain messages, so a subscriber that connects later would miss an "
                "active alarm. Allow that (retain_available)."
            )
        if not self._is_connected:
            return problems
        large_payload = self._build_test_payload(
            TEST_PACKET_BYTES - compute_header_bytes(self._topic)
        )
        if limits.max_packet_bytes < TEST_PACKET_BYTES or self._publish_test_payload(large_payload):
            problems.append(
                "it limits the size of messages, so verdicts would lose their detail. Allow "
                f"{TEST_PACKET_BYTES} bytes (max_packet_size, message_size_limit)."
            )
        return problems

    def _connect_client(self) -> BrokerLimits:
        """Connect, wait for CONNACK, and return the broker's advertised limits."""
        self._events.clear()
        self._client.connect(*self._settings.address, self._settings.keepalive_s)
        self._is_connected = True
        self._wait_until(lambda: "limits" in self._events)
        limits: BrokerLimits = self._events.get("limits", BrokerLimits())
        return limits

    def _publish_test_payload(self, payload: bytes, retain: bool = False) -> str | None:
        """Publish `payload`. Return None if it was accepted, or a verb phrase for the rejection."""
        has_echoed = "echo" in self._events
        self._events.pop("ack", None)
        self._client.publish(self._topic, payload, qos=1, retain=retain)
        if not self._wait_until(lambda: "ack" in self._events):
            return "does not acknowledge" if self._is_connected else "disconnects on"
        if self._events["ack"].is_failure:
            return f"denies ({self._events['ack']})"
        if self._client.protocol == MQTTv5 or (self._has_no_echoes and not has_echoed):
            return None
        is_echoed = self._wait_until(
            lambda: self._events.get("echo") == payload, PROBE_ECHO_TIMEOUT_S
        )
        self._has_no_echoes = not is_echoed
        return "discards" if has_echoed and not is_echoed else None

    def _wait_until(
        self, condition: Callable[[], bool], timeout_s: float = RESPONSE_TIMEOUT_S
    ) -> bool:
        """Run the network loop until `condition()`, a disconnect or `timeout_s`; return
        `condition()`.
        """
        deadline = time.monotonic() + timeout_s
        while self._is_connected and not condition() and time.monotonic() < deadline:
            self._is_connected = not self._client.loop(0.05) and self._client.socket() is not None
        return condition()

    @staticmethod
    def _build_test_payload(size_bytes: int) -> bytes:
        """Return a unique JSON payload, padded with spaces to at least `size_bytes`."""
        message = json.dumps({"test": "motord check", "id": os.urandom(4).hex()})
        return message.ljust(size_bytes).encode()
