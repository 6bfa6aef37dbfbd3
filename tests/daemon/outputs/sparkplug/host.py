"""A strict Sparkplug host, which reads and writes payloads only through Eclipse Tahu's codec."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

from motord.messages.verdict import Verdict
from motord_models.measurements import Measurements
from motord_models.results import Evidence, Fault
from tests.broker import wait_until

TEST_DIRECTORY = Path(__file__).parent
EPOCH_MS = 1_767_225_600_000  # 2026-01-01
INTER_TURN_FAULT = Fault(
    "stator_turn", "alarm", "A", 0.97, 2.5, (Evidence("change", 0.25, 0.125, "ratio"),), "Stop."
)


def create_verdict(second=0, motor="pump", **fields):
    """Return a running verdict at `second`, whose speed of 1000 + `second` rpm identifies it."""
    defaults = {
        "state": "running",
        "condition": "alarm" if fields.get("faults") else "healthy",
        "measurements": Measurements(50.0, 1000.0 + second, current_a=(2.0, 3.0)),
        "time": f"2026-01-01T00:{second // 60:02}:{second % 60:02}.000Z",
    }
    return Verdict(motor=motor, offset_s=second, model="base-1", **defaults | fields)


def create_no_signal_verdict(second=0, motor="pump"):
    fields = {"condition": "unknown", "monitor": "failure", "measurements": Measurements()}
    return create_verdict(second, motor, state="no_signal", **fields)


class TahuCodec:
    def __init__(self):
        self.process = subprocess.Popen(
            ["node", TEST_DIRECTORY / "tahu.js"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def decode(self, payload):
        return self._send_request(decode=payload.hex())

    def encode(self, payload):
        return bytes.fromhex(self._send_request(encode=payload))

    def _send_request(self, **request):
        print(json.dumps(request), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())


@dataclass
class DecodedMessage:
    message_type: str
    device: str | None
    payload: dict

    @property
    def metrics(self):
        return self.payload["metrics"]

    @property
    def values(self):
        return {metric["name"]: metric["value"] for metric in self.metrics}

    @property
    def is_historical(self):
        return any(metric.get("isHistorical") for metric in self.metrics)


class StrictHost:
    """Keeps live tag values as SCADA would, and asserts the Sparkplug rules on every message."""

    def __init__(self):
        self.messages = []
        self.tags = {}  # The latest metric, by online device and then by tag name
        self._bd_seq = self._seq = None
        self._has_received_data = False
        self._announced_devices = set()

    def get_tag_values(self, device):
        return {name: metric["value"] for name, metric in self.tags.get(device, {}).items()}

    def receive_message(self, message):
        """Record `message`, assert the Sparkplug rules for it, and update the tag values."""
        self.messages.append(message)
        if message.message_type == "NDEATH":
            return self._handle_ndeath(message)
        if message.message_type == "NBIRTH":
            self._handle_nbirth(message)
        else:
            assert self._bd_seq is not None, f"{message.message_type} before NBIRTH"
            assert message.payload["seq"] == (self._seq + 1) % 256
            getattr(self, f"_handle_{message.message_type.lower()}")(message)
        self._seq = message.payload["seq"]
        assert message.payload["timestamp"] > EPOCH_MS
        assert all(metric["timestamp"] >= EPOCH_MS for metric in message.metrics)
        return None

    def _handle_nbirth(self, message):
        assert message.payload["seq"] == 0
        assert message.values["Node Control/Rebirth"] is False
        assert not any("alias" in metric for metric in message.metrics)
        assert next(m["type"] for m in message.metrics if m["name"] == "bdSeq") == "Int64"
        assert self._bd_seq in (None, message.values["bdSeq"]), "a new session without NDEATH"
        self._bd_seq, self.tags, self._announced_devices = message.values["bdSeq"], {}, set()
        self._has_received_data = False

    def _handle_ndeath(self, message):
        assert "seq" not in message.payload
        (metric,) = message.metrics
        assert (metric["name"], metric["type"], "alias" in metric) == ("bdSeq", "Int64", False)
        assert self._bd_seq in (None, metric["value"])
        self._bd_seq, self.tags = None, {}

    def _handle_dbirth(self, message):
        assert message.device not in self.tags
        assert message.device in self._announced_devices or not self._has_received_data, (
            "a first DBIRTH after DDATA"
        )
        assert not message.is_historical
        self._announced_devices.add(message.device)
        self.tags[message.device] = {metric["name"]: metric for metric in message.metrics}

    def _handle_ddata(self, message):
        self._has_received_data = True
        tags = self.tags[message.device]
        assert message.metrics
        for metric in message.metrics:
            current_metric = tags[metric["name"]]
            assert metric["type"] == current_metric["type"]
            assert metric.get("isHistorical", False) == message.is_historical
            if not message.is_historical and metric["timestamp"] >= current_metric["timestamp"]:
                tags[metric["name"]] = metric

    def _handle_ddeath(self, message):
        del self.tags[message.device]


class BrokerHost(StrictHost):
    """A strict host that reads from a broker, through a `Subscriber` to `spBv1.0/#`."""

    def __init__(self, subscriber, tahu, group="plant", node="edge"):
        super().__init__()
        self._subscriber, self._tahu, self._group, self._node = subscriber, tahu, group, node

    def get_messages(self, *message_types):
        """Validate newly received messages, and return all messages so far of `message_types`."""
        messages = self._subscriber.get_messages(f"spBv1.0/{self._group}/+/{self._node}/#")
        for message in [m for m in messages if "/NCMD/" not in m.topic][len(self.messages) :]:
            _, _, message_type, _, *device = message.topic.split("/")
            assert message.qos == (1 if message_type == "NDEATH" else 0)
            assert len(device) == (1 if message_type.startswith("D") else 0)
            self.receive_message(
                DecodedMessage(
                    message_type, next(iter(device), None), self._tahu.decode(message.payload)
                )
            )
        return [message for message in self.messages if message.message_type in message_types]

    def wait_for_message(self, message_type, count=1):
        """Wait for message number `count`, from 1, of `message_type`, and return it."""
        return wait_until(
            lambda: self.get_messages(message_type)[count - 1 :], f"{message_type} number {count}"
        )[0]

    def wait_for_tag(self, device, name, value):
        def has_value():
            self.get_messages()
            return self.get_tag_values(device).get(name) == value

        wait_until(has_value, f"{name} of {device} to be {value}")

    def is_connected(self):
        return self._subscriber.client.is_connected()

    def send_command(self, payload):
        """Publish the encoded `payload` on the node's NCMD topic."""
        topic = f"spBv1.0/{self._group}/NCMD/{self._node}"
        self._subscriber.client.publish(topic, payload, qos=1).wait_for_publish(30)

    def write_boolean_tag(self, name, value):
        metric = {"name": name, "type": "Boolean", "value": value}
        self.send_command(self._tahu.encode({"timestamp": EPOCH_MS, "metrics": [metric]}))

    def publish_state(self, online, timestamp):
        """Publish the retained STATE message of the primary host `scada`."""
        self.publish_raw_state(json.dumps({"online": online, "timestamp": timestamp}))

    def publish_raw_state(self, text):
        """Publish `text` as the retained STATE payload of the primary host `scada`."""
        message_info = self._subscriber.client.publish(
            "spBv1.0/STATE/scada", text, qos=1, retain=True
        )
        message_info.wait_for_publish(30)
