"""Orders and numbers a node's messages from one NBIRTH to the next. Does no network I/O."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import cycle

from motord.outputs.sparkplug.device import SparkplugDevice
from motord.outputs.sparkplug.payload import BD_SEQ, REBIRTH, DataType, Metric, Tag, encode_payload
from motord.outputs.sparkplug.tags import TagSample

HISTORY_DROPPED = Tag("history_dropped", DataType.INT64)

SendCallback = Callable[[str, str | None, bytes], None]
"""Called with the message type, the device id or None, and the payload."""


def get_unix_time_ms() -> int:
    return time.time_ns() // 1_000_000


def build_death_certificate(bd_seq: int) -> bytes:
    """Return the NDEATH payload for birth/death sequence number `bd_seq`."""
    now = get_unix_time_ms()
    return encode_payload([(BD_SEQ, bd_seq)], seq=None, sent_ms=now, measured_ms=now)


@dataclass(slots=True)
class _OnlineDevice:
    """A device between its DBIRTH and its DDEATH."""

    birth_time_ms: int
    last_replayed_sample: TagSample | None = None


class Sequencer:
    """Sends NBIRTH and each DBIRTH when it is created."""

    def __init__(
        self,
        send: SendCallback,
        devices: Sequence[SparkplugDevice],
        bd_seq: int,
        dropped_count: int,
    ) -> None:
        self._send = send
        self._sequence_numbers = cycle(range(256))
        self._online_devices: dict[SparkplugDevice, _OnlineDevice] = {}
        node_metrics = [(BD_SEQ, bd_seq), (REBIRTH, False), (HISTORY_DROPPED, dropped_count)]
        self._emit_message("NBIRTH", None, node_metrics, get_unix_time_ms())
        # A motor without a signal also gets a DBIRTH, so that its tags exist, and then a DDEATH.
        for device in devices:
            self._send_device_birth(device)
        for device in devices:
            if not device.latest_sample.has_signal:
                self._send_device_death(device)

    def publish_sample(self, device: SparkplugDevice, sample: TagSample) -> None:
        """Send the changed tags of `sample` as DDATA, with DDEATH or DBIRTH on signal loss or
        return.
        """
        previous, device.latest_sample = device.latest_sample, sample
        if online_device := self._online_devices.get(device):
            # Hosts ignore a value older than their current one, which would leave a tag stale.
            measured_ms = max(sample.time_ms, min(online_device.birth_time_ms, get_unix_time_ms()))
            if changed_metrics := device.tags.build_metrics(sample, previous=previous):
                self._emit_message("DDATA", device.name, changed_metrics, measured_ms)
            if not sample.has_signal:
                self._send_device_death(device)
        elif sample.has_signal:
            self._send_device_birth(device)

    def is_device_online(self, device: SparkplugDevice) -> bool:
        return device in self._online_devices

    def replay_sample(self, device: SparkplugDevice, sample: TagSample) -> bool:
        """Send `sample` as historical DDATA. For an offline device, only return False."""
        if online_device := self._online_devices.get(device):
            if changed_metrics := device.tags.build_metrics(
                sample, previous=online_device.last_replayed_sample
            ):
                self._emit_message(
                    "DDATA", device.name, changed_metrics, sample.time_ms, is_historical=True
                )
            online_device.last_replayed_sample = sample
        return online_device is not None

    def _send_device_birth(self, device: SparkplugDevice) -> None:
        # Use the current time, not the sample's: hosts mark tags stale as of the last death.
        online_device = self._online_devices[device] = _OnlineDevice(
            birth_time_ms=get_unix_time_ms()
        )
        self._emit_message(
            "DBIRTH",
            device.name,
            device.tags.build_metrics(device.latest_sample),
            online_device.birth_time_ms,
        )

    def _send_device_death(self, device: SparkplugDevice) -> None:
        del self._online_devices[device]
        self._emit_message("DDEATH", device.name, (), get_unix_time_ms())

    def _emit_message(
        self,
        message_type: str,
        device: str | None,
        metrics: Iterable[Metric],
        measured_ms: int,
        is_historical: bool = False,
    ) -> None:
        """Encode `metrics` with the next sequence number, and send them as `message_type`."""
        seq = next(self._sequence_numbers)
        payload = encode_payload(
            metrics,
            seq=seq,
            sent_ms=get_unix_time_ms(),
            measured_ms=measured_ms,
            is_historical=is_historical,
        )
        self._send(message_type, device, payload)
