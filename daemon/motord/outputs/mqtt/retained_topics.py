"""Deletes retained topics from the broker, for a node that is decommissioned."""

import time
from collections.abc import Iterable

from paho.mqtt.reasoncodes import ReasonCode

from motord.config import MqttSettings
from motord.outputs.mqtt.client import (
    CONNACK_TIMEOUT_S,
    choose_probe_client_id,
    create_client,
    negotiate_protocol,
)


def delete_retained_topics(settings: MqttSettings, topics: Iterable[str]) -> None:
    """Publish an empty retained message on each of `topics`, one at a time.

    Raises `OSError` unless the broker acknowledges all, and `InputError` for unusable credentials.
    """
    client = create_client(negotiate_protocol(settings), choose_probe_client_id(settings))
    reason_codes: list[ReasonCode] = []
    client.on_connect = client.on_publish = lambda *arguments: reason_codes.append(arguments[3])

    def wait_for_acknowledgement(request: str) -> None:
        deadline = time.monotonic() + CONNACK_TIMEOUT_S
        while not reason_codes and time.monotonic() < deadline and not client.loop(0.1):
            pass
        if not reason_codes:
            raise ConnectionError(f"it did not acknowledge {request}")
        if (reason_code := reason_codes.pop()).is_failure:
            raise ConnectionError(f"it refused {request} ({reason_code})")

    client.connect(*settings.address, settings.keepalive_s)
    try:
        wait_for_acknowledgement("the login")
        for topic in topics:
            client.publish(topic, b"", qos=1, retain=True)
            wait_for_acknowledgement(f"the deletion of {topic}")
    finally:
        client.disconnect()
