"""Emulates a DAQ that publishes waveform messages, and connects sources to a test broker."""

import json
import threading
import time
from contextlib import contextmanager

import numpy as np

from motord.config import MqttSettings
from motord.service.source_context import create_source_context
from tests.broker import Subscriber

TOPIC = "waveforms/line-3"


def encode_message(start, samples, rate_hz=1000, unit="A", **overrides):
    """Return a message with `samples`, shaped (channels, samples), from index `start`."""
    channels = [{"name": f"ch{index}", "unit": unit} for index in range(len(samples))]
    header = {"motord_recording": 1, "rate_hz": rate_hz, "channels": channels, "start": start}
    return json.dumps(header | overrides).encode() + b"\n" + np.asarray(samples, "<f4").T.tobytes()


def create_broker_context(port, **settings):
    return create_source_context(MqttSettings(port=port, **settings))


@contextmanager
def open_publisher(port, **options):
    """Yield a connected paho client."""
    with Subscriber(port, "unused", **options) as subscriber:
        yield subscriber.client


@contextmanager
def publish_in_background(port, payloads, interval_s, **options):
    """Publish the items of `payloads` to `TOPIC`, one every `interval_s`, until exit."""
    stopping = threading.Event()

    def publish_payloads():
        started_s = time.monotonic()
        for count, payload in enumerate(payloads, 1):
            if stopping.wait(started_s + count * interval_s - time.monotonic()):
                return
            client.publish(TOPIC, payload)

    with open_publisher(port, **options) as client:
        thread = threading.Thread(target=publish_payloads)
        thread.start()
        try:
            yield client
        finally:
            stopping.set()
            thread.join()
