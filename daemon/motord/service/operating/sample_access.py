"""Lets `motord check` read the samples of a source that the running service has open.

Unlike `live_signals`, it returns unscaled channels, to which `check` applies its own config.
"""

import base64
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np

from motord.acquisition.channel_map import collect_source_channels
from motord.acquisition.reader import SourceReader
from motord.config import Config
from motord.service.ipc import send_request
from motord_drivers.errors import InputError, SourceError
from motord_drivers.source import Block, SourceSettings, Stream

POLL_INTERVAL_S = 0.2


def read_source_samples(
    config: Config,
    readers: dict[str, SourceReader],
    source: str,
    settings: str,
    channels: list[int],
    start: int | None,
) -> dict[str, object]:
    """Return either the stream metadata of `source` or its samples, or {} if there is no data yet.

    With `start=None`, the keys are `rate_hz`, `capture_period_s` and `start`, the first index to
    request. Otherwise they are `start`, `clipped_rows` and `samples`: unscaled base64 float32, one
    row for each of `channels`, for up to one second or one capture from index `start`.

    Raises `InputError` if the source has failed, or if the running `config` has other `settings`
    or lacks a channel. Thread-safe.
    """
    acquired_channels = collect_source_channels(config).get(source, [])
    if not {*channels} <= {*acquired_channels} or settings != repr(config.sources[source]):
        raise InputError(
            "the running service does not acquire these channels with these settings. "
            "Reload it, or stop it first"
        )
    reader = readers[source]
    if problem := reader.failure:
        raise InputError(problem)
    if (session := reader.session) is None:
        return {}
    stream, buffer = session.stream, session.buffer
    if start is None:
        return {
            "rate_hz": stream.rate_hz,
            "capture_period_s": stream.capture_period_s,
            "start": 0 if stream.capture_period_s else buffer.end,
        }
    rows = np.array([acquired_channels.index(channel) for channel in channels])
    if (block := buffer.read(start, round(stream.rate_hz), rows)) is None:
        return {}
    return {
        "start": block.start,
        "samples": base64.b64encode(block.samples.astype(np.float32).tobytes()).decode(),
        "clipped_rows": block.clipped_rows,
    }


class ServiceSource:
    """A `Source` that reads the service's buffer of source `name`, instead of the device."""

    def __init__(
        self, directory: Path, name: str, settings: SourceSettings, channels: Sequence[int]
    ) -> None:
        self._directory, self._channel_count = directory, len(channels)
        self._arguments = {"source": name, "settings": repr(settings), "channels": channels}
        self._next_index = 0

    def open(self) -> Stream:
        while not (reply := self._request_samples(None)):
            time.sleep(POLL_INTERVAL_S)
        self._next_index = reply["start"]
        return Stream(reply["rate_hz"], reply["capture_period_s"])

    def read(self) -> Block | None:
        time.sleep(POLL_INTERVAL_S)
        if not (reply := self._request_samples(self._next_index)):
            return None
        samples = np.frombuffer(bytearray(base64.b64decode(reply["samples"])), np.float32)
        block = Block(
            reply["start"],
            samples.reshape(self._channel_count, -1),
            frozenset(reply["clipped_rows"]),
        )
        self._next_index = block.start + block.samples.shape[1]
        return block

    def close(self) -> None:
        """Do nothing: each request has its own connection."""

    def _request_samples(self, start: int | None) -> Any:
        try:
            return send_request(self._directory, "samples", start=start, **self._arguments)
        except (InputError, click.ClickException) as error:
            raise SourceError(str(error)) from None
