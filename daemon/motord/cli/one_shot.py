"""Opens the configured sources for the duration of one command, such as `check` or `record`."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from motord.acquisition.channel_map import (
    ChannelMap,
    collect_source_channels,
    create_sources,
    map_channels,
)
from motord.acquisition.reader import SourceReader, SourceSession
from motord.config import Config
from motord.service import ipc
from motord.service.operating.sample_access import ServiceSource
from motord.service.source_context import create_source_context
from motord_drivers.errors import InputError
from motord_drivers.source import Block, Source, Stream

POLL_INTERVAL_S = 0.1
CLOSE_TIMEOUT_S = 5.0
SHAREABLE_TYPES = {"simulator", "replay", "mqtt", "directory"}


class OneShotReader:
    """Reads one source until its first failure, without the service's retries."""

    def __init__(self, name: str, source: Source, channel_maps: dict[str, ChannelMap]) -> None:
        self.name = name
        self.channel_maps = channel_maps
        """By motor name."""
        self.reader = SourceReader(name, source, self._handle_wakeup)
        self.session: SourceSession | None = None
        self.failure: str | None = None
        self._consumed_samples = 0

    @property
    def stream(self) -> Stream:
        """The stream's parameters. Available once the first block has arrived."""
        assert self.session
        return self.session.stream

    @property
    def consumed_s(self) -> float:
        """The duration of the signal consumed so far, including gaps."""
        return self._consumed_samples / self.stream.rate_hz if self.session else 0.0

    def iter_new_blocks(self, until_s: float = math.inf) -> Iterator[tuple[str, Block]]:
        """Yield (motor name, block) for the unread samples, in engineering units. Non-blocking.

        Sample indices count from the start of the session. A stream is truncated at `until_s`; a
        capture is never truncated.
        """
        # Read `failure` first, so that all samples that preceded it are still yielded.
        failure = self.reader.failure
        if (session := self.session) and self.consumed_s < until_s:
            end = session.buffer.end - session.start
            if not session.stream.capture_period_s:
                end = math.ceil(min(end, until_s * session.stream.rate_hz))
            for motor, channel_map in self.channel_maps.items():
                start = self._consumed_samples
                while start < end and (
                    block := channel_map.read(session.buffer, session.start + start, end - start)
                ):
                    start = block.start - session.start
                    if start >= end:
                        break
                    samples = block.samples[:, : end - start]
                    yield motor, Block(start, samples, block.clipped_rows)
                    start += samples.shape[1]
            self._consumed_samples = end
        if failure and self.consumed_s < until_s:
            self.failure = failure

    def _handle_wakeup(self) -> None:
        """Keep the reader's first session, and stop the reader when it fails."""
        self.session = self.session or self.reader.session
        if self.reader.failure:
            self.reader.stop()


@contextmanager
def open_sources(
    config: Config, service_directory: Path | None = None
) -> Iterator[list[OneShotReader]]:
    """Start a reader per source in use, and stop them all on exit.

    Instruments are read through the service whose socket is in `service_directory`, if it is set.
    Raises `InputError` if a source's settings are invalid, or if otherwise the service is using
    the instruments.
    """
    context = create_source_context(config.mqtt)
    sources = create_sources(config, lambda _: context)
    instruments = [
        name
        for name in sources
        if getattr(config.sources[name], "type", None) not in SHAREABLE_TYPES
        or getattr(config.sources[name], "client_id", None)
    ]
    if service_directory:
        channels = collect_source_channels(config)
        for name in instruments:
            sources[name] = ServiceSource(
                service_directory, name, config.sources[name], channels[name]
            )
    elif instruments:
        # A scope on the LAN accepts commands from both processes, which corrupts service captures.
        with suppress(ipc.ServiceUnavailableError):
            ipc.send_request(config.state_dir, "snapshot")
            raise InputError(
                "the service is running and is using the instruments: stop it first, "
                "or view its readings with motord status"
            )
    channel_maps_by_motor = map_channels(config)
    one_shots = [
        OneShotReader(
            name,
            source,
            {
                motor: channel_maps[name]
                for motor, channel_maps in channel_maps_by_motor.items()
                if name in channel_maps
            },
        )
        for name, source in sources.items()
    ]
    try:
        for one_shot in one_shots:
            one_shot.reader.start()
        yield one_shots
    finally:
        for one_shot in one_shots:
            one_shot.reader.stop()
        for one_shot in one_shots:
            one_shot.reader.join(CLOSE_TIMEOUT_S)
