"""Decodes a waveform message: a `.motord` recording whose header also has `start`."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from motord_drivers.context import MAX_CHANNEL_COUNT
from motord_drivers.errors import InputError
from motord_drivers.files.names import resolve_base_unit
from motord_drivers.files.recording import OVERRANGE_THRESHOLD
from motord_drivers.signals import Samples

MAX_MESSAGE_BYTES = 2**20
MAX_HEADER_BYTES = 2**16
# Under the reader's data timeout, or the source would be overdue between messages.
MAX_MESSAGE_S = 1.25
SAMPLE_DTYPE = np.dtype("<f4")


class MessageChannel(BaseModel, frozen=True):
    name: str = ""
    unit: str = ""


class MessageHeader(BaseModel):
    motord_recording: Literal[1]
    rate_hz: float = Field(ge=1, le=5e6, strict=True)
    start: int = Field(ge=0, lt=2**63, strict=True)
    channels: tuple[MessageChannel, ...] = Field(min_length=1, max_length=MAX_CHANNEL_COUNT)


@dataclass(frozen=True, slots=True)
class WaveformMessage:
    header: MessageHeader
    samples: Samples
    """A row for each requested channel."""
    checksum: int
    """Of the samples, to distinguish a repeated message from a restarted publisher's."""


def decode_message(payload: bytes, channels: Sequence[int]) -> WaveformMessage:
    """Return `channels` of `payload`, in base units. Raise `InputError` if it is invalid."""
    if len(payload) > MAX_MESSAGE_BYTES:
        raise InputError(f"its {len(payload):,} bytes exceed the limit of {MAX_MESSAGE_BYTES:,}")
    header_size = payload.find(b"\n", 0, MAX_HEADER_BYTES) + 1
    if not header_size:
        raise InputError(f"it has no header line within its first {MAX_HEADER_BYTES:,} bytes")
    try:
        header = MessageHeader.model_validate_json(payload[:header_size])
    except ValidationError as error:
        detail = error.errors()[0]
        key_path = ".".join(map(str, ("header", *detail["loc"])))
        raise InputError(f"{key_path}: {detail['msg']}") from None
    channel_count, body = len(header.channels), memoryview(payload)[header_size:]
    if max(channels) >= channel_count:
        raise InputError(
            f"it has no channel {max(channels)}, only channels 0 to {channel_count - 1}"
        )
    sample_count, extra_bytes = divmod(len(body), channel_count * SAMPLE_DTYPE.itemsize)
    if extra_bytes or not sample_count:
        raise InputError(
            f"the {len(body):,} bytes after its header are not one or more whole frames "
            f"of {channel_count} float32 samples"
        )
    if sample_count > MAX_MESSAGE_S * header.rate_hz:
        raise InputError(
            f"its {sample_count / header.rate_hz:.3g} s of signal exceed the limit "
            f"of {MAX_MESSAGE_S} s"
        )
    samples = np.frombuffer(body, SAMPLE_DTYPE).reshape(-1, channel_count).T[list(channels)]
    scales = [[resolve_base_unit(header.channels[channel].unit)[1]] for channel in channels]
    with np.errstate(all="ignore"):
        samples[abs(samples) >= OVERRANGE_THRESHOLD] = np.nan
        samples *= np.array(scales, np.float32)
    return WaveformMessage(header, samples, zlib.crc32(body))
