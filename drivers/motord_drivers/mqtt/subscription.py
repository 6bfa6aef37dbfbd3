"""A source that subscribes to one topic. Its own thread runs the client's network loop."""

import os
import time
from collections import deque
from collections.abc import Sequence
from typing import Any

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.reasoncodes import ReasonCode

from motord_drivers.context import SourceContext
from motord_drivers.errors import InputError, SourceError, StreamInterruptedError
from motord_drivers.mqtt.message import WaveformMessage, decode_message
from motord_drivers.mqtt.sequencer import MessageSequencer
from motord_drivers.source import Block, Stream

POLL_S = 0.05
MESSAGE_TIMEOUT_S = 2.5
MAX_MESSAGES_PER_READ = 100


class MqttSource:
    def __init__(
        self, topic: str, client_id: str | None, channels: Sequence[int], context: SourceContext
    ) -> None:
        self._topic, self._client_id, self._channels = topic, client_id, list(channels)
        self._connect_broker = context.connect_broker
        self._client: Client | None = None
        self._payloads: deque[bytes] = deque()
        self._pending_error: SourceError | None = None

    def open(self) -> Stream:
        """Subscribe, and wait for the first message, which states the sample rate."""
        self._client = self._client or self._connect_client()
        self._received_s = time.monotonic()
        while (message := self._receive_message(POLL_S)) is None:
            pass
        self._sequencer = MessageSequencer(message.header)
        self._sequencer.add_message(message, time.monotonic())
        return Stream(message.header.rate_hz)

    def read(self) -> Block | None:
        # A message's reorder timeout is judged as of the last time that the socket was drained.
        now_s = time.monotonic()
        for count in range(MAX_MESSAGES_PER_READ):
            try:
                message = self._receive_message(0 if count else POLL_S)
                if message is None:
                    break
                self._sequencer.add_message(message, time.monotonic())
            except SourceError as error:
                # Deliver the valid samples that preceded the failure first.
                if block := self._sequencer.pop_block(now_s):
                    self._pending_error = error
                    return block
                raise
        return self._sequencer.pop_block(now_s)

    def close(self) -> None:
        client, self._client = self._client, None
        self._payloads.clear()
        self._pending_error = None
        if client:
            client.disconnect()

    def _connect_client(self) -> Client:
        if self._connect_broker is None:
            raise SourceError("no broker is configured")
        client = self._connect_broker(self._client_id or f"motord-source-{os.urandom(4).hex()}")
        client.on_connect = self._handle_connack
        client.on_subscribe = self._handle_suback
        client.on_message = self._handle_message
        return client

    def _receive_message(self, timeout_s: float) -> WaveformMessage | None:
        """Return the next message, or None if none is complete within `timeout_s`."""
        assert self._client
        polled_s = time.monotonic()
        is_connection_lost = not (self._payloads or self._pending_error) and self._client.loop(
            timeout_s
        )
        if error := self._pending_error:
            self._pending_error = None
            raise error
        if is_connection_lost:
            raise SourceError("the broker closed the connection", "Check the broker's log.")
        if not self._payloads:
            if polled_s - self._received_s > MESSAGE_TIMEOUT_S:
                raise StreamInterruptedError(
                    f"no message on {self._topic} for {MESSAGE_TIMEOUT_S} s",
                    "Check the publisher, and that the broker's ACL lets motord read the topic.",
                )
            return None
        self._received_s = time.monotonic()
        try:
            return decode_message(self._payloads.popleft(), self._channels)
        except InputError as error:
            raise StreamInterruptedError(
                f"a message on {self._topic} was refused: {error}", "Correct the publisher."
            ) from None

    def _handle_connack(
        self, client: Client, _userdata: Any, _flags: Any, reason: ReasonCode, _properties: Any
    ) -> None:
        if reason.is_failure:
            self._pending_error = SourceError(
                f"the broker refused the connection ({reason})",
                "Check the login in [mqtt], and the source's client_id.",
            )
        else:
            # The session is clean, so a higher QoS would only add acknowledgements.
            client.subscribe(self._topic, qos=0)

    def _handle_suback(
        self, _client: Client, _userdata: Any, _mid: int, reasons: list[ReasonCode], _: Any
    ) -> None:
        if reasons[0].is_failure:
            self._pending_error = SourceError(
                f"the broker refused the subscription to {self._topic} ({reasons[0]})",
                "Let motord's login read that topic.",
            )

    def _handle_message(self, _client: Client, _userdata: Any, message: MQTTMessage) -> None:
        # A retained message can be of any age, and an empty one only deletes a retained message.
        if message.payload and not message.retain:
            self._payloads.append(bytes(message.payload))
