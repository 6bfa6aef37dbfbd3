"""Which channels each source must deliver, and which of its rows belong to which motor."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from motord.acquisition.buffers import CaptureBuffer, RingBuffer, Rows
from motord.config import Config
from motord_drivers.context import DEFAULT_CONTEXT, ContextSourceSettings, SourceContext
from motord_drivers.errors import InputError
from motord_drivers.signals import (
    LINE_VOLTAGES,
    VOLTAGES,
    Role,
    Samples,
    WiredRole,
    convert_to_phase_voltages,
    get_pipeline_roles,
)
from motord_drivers.source import Block, RecordingSource, Source


@dataclass(frozen=True, eq=False, slots=True)
class ChannelMap:
    """The rows of one source that belong to one motor."""

    wired_roles: tuple[WiredRole, ...]
    rows: Rows
    """For each wired role, its row in the source's blocks."""
    scales: Samples
    """For each wired role, engineering units per volt, as a column."""

    @property
    def roles(self) -> tuple[Role, ...]:
        return get_pipeline_roles(self.wired_roles)

    def read(self, buffer: RingBuffer | CaptureBuffer, start: int, limit: int) -> Block | None:
        """Read from `buffer` and return a row per role, in engineering units, or None."""
        if block := buffer.read(start, limit, self.rows):
            np.multiply(block.samples, self.scales, out=block.samples)
            if self.wired_roles[-1] in LINE_VOLTAGES:
                return self._convert_line_voltages(block)
        return block

    def _convert_line_voltages(self, block: Block) -> Block:
        """Return `block` with its line-to-line voltages converted to phase voltages."""
        # Line voltages are wired last, and one that clips distorts every phase voltage.
        voltage_rows = range(len(self.roles))[-len(VOLTAGES) :]
        clipped = block.clipped_rows
        if any(row in voltage_rows for row in clipped):
            clipped = clipped.union(voltage_rows)
        return Block(
            block.start, convert_to_phase_voltages(self.wired_roles, block.samples), clipped
        )


def collect_source_channels(config: Config) -> dict[str, list[int]]:
    """Return the sorted channel numbers that motors use, by source name."""
    channels_by_source: dict[str, set[int]] = {}
    for motor in config.motors.values():
        for channel in motor.channels.values():
            channels_by_source.setdefault(channel.source, set()).add(channel.channel)
    return {source: sorted(channels) for source, channels in channels_by_source.items()}


def create_sources(
    config: Config, create_context: Callable[[str], SourceContext] = lambda name: DEFAULT_CONTEXT
) -> dict[str, Source]:
    """Create the sources that motors use, without accessing a device. Raises `InputError`.

    `create_context` is called with the name of each source that needs one.
    """
    sources = {}
    for name, channels in collect_source_channels(config).items():
        settings = config.sources[name]
        try:
            sources[name] = (
                settings.create_source(channels, create_context(name))
                if isinstance(settings, ContextSourceSettings)
                else settings.create_source(channels)
            )
        except InputError as error:
            raise InputError(f"sources.{name}: {error}") from None
    for motor_name, motor in config.motors.items():
        names = sorted({sensor.source for sensor in motor.sensors.values()})
        if len(names) > 1 and any(isinstance(sources[name], RecordingSource) for name in names):
            raise InputError(
                f"motors.{motor_name}: it uses {' and '.join(names)}, but a directory must be a "
                "motor's only source, since its recordings are from another time. "
                "Give it a motor table of its own"
            )
    return sources


def map_channels(config: Config) -> dict[str, dict[str, ChannelMap]]:
    """Return the channel maps, keyed by motor name and then by source name."""
    row_by_channel = {
        (source, channel): row
        for source, channels in collect_source_channels(config).items()
        for row, channel in enumerate(channels)
    }
    channel_maps: dict[str, dict[str, ChannelMap]] = {name: {} for name in config.motors}
    for name, motor in config.motors.items():
        channels = motor.channels
        for source in dict.fromkeys(channel.source for channel in channels.values()):
            channel_by_role = {
                role: motor_channel
                for role, motor_channel in channels.items()
                if motor_channel.source == source
            }
            channel_maps[name][source] = ChannelMap(
                tuple(channel_by_role),
                np.array(
                    [
                        row_by_channel[source, motor_channel.channel]
                        for motor_channel in channel_by_role.values()
                    ]
                ),
                np.array(
                    [[motor_channel.units_per_volt] for motor_channel in channel_by_role.values()],
                    np.float32,
                ),
            )
    return channel_maps
