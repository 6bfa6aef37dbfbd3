"""Copies a motor's samples from the acquisition buffers, without affecting the analysis."""

from collections.abc import Mapping

import numpy as np

from motord.messages.signals import SignalChunk
from motord.service.motor_runner import SourceCursor

MAX_CHUNK_S = 10.0


def read_signal_chunk(cursor: SourceCursor, starts: Mapping[str, int] | None) -> SignalChunk | None:
    """Return the newest samples of the source of `cursor`, or None if it delivers no data.

    They begin at index `starts[cursor.source]`, at the present if that key is absent, and at most
    `MAX_CHUNK_S` before the present. A scope's latest capture is returned whole, unless it ends at
    or before that index.
    """
    if not (session := cursor.session):
        return None
    stream, buffer, channel_map = session.stream, session.buffer, cursor.channel_map
    end = buffer.end
    start, samples = end, np.empty((len(channel_map.roles), 0), np.float32)
    clipped_rows = frozenset[int]()
    if stream.capture_period_s:
        if block := channel_map.read(buffer, (starts or {}).get(cursor.source, 0), 0):
            start, samples, clipped_rows = block.start, block.samples, block.clipped_rows
    else:
        requested_start = session.start if starts is None else starts.get(cursor.source, end)
        start = index = min(end, max(requested_start, end - round(MAX_CHUNK_S * stream.rate_hz)))
        samples = np.full((len(channel_map.roles), end - start), np.nan, np.float32)
        while index < end and (block := channel_map.read(buffer, index, end - index)):
            # After a gap, the block may extend past `end`.
            target = samples[:, block.start - start :][:, : block.samples.shape[1]]
            target[:] = block.samples[:, : target.shape[1]]
            clipped_rows |= block.clipped_rows
            index = block.start + block.samples.shape[1]
    wiring = channel_map.roles, channel_map.rows.tobytes(), channel_map.scales.tobytes()
    return SignalChunk(
        stream_key=hash((id(session), wiring)),
        rate_hz=stream.rate_hz,
        capture_period_s=stream.capture_period_s,
        roles=channel_map.roles,
        start=start,
        clipped_rows=clipped_rows,
        samples=samples.tobytes(),
    )
