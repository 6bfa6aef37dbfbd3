"""Live samples of one motor, as the service passes them to `motord capture` and the status page."""

import numpy as np
from pydantic import BaseModel, ConfigDict

from motord_drivers.signals import Role
from motord_drivers.source import Block, Stream


class SignalChunk(BaseModel):
    """Consecutive samples from one source, in engineering units. A lost sample is NaN."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", defer_build=True)

    stream_key: int
    """Changes if the source is reopened or rewired. Sample indices are valid for one key."""
    rate_hz: float
    capture_period_s: float | None
    roles: tuple[Role, ...]
    start: int
    clipped_rows: frozenset[int]
    samples: bytes
    """float32 values, one row for each role."""

    def to_stream(self) -> Stream:
        return Stream(self.rate_hz, self.capture_period_s)

    def to_block(self) -> Block:
        samples = np.frombuffer(self.samples, np.float32).reshape(len(self.roles), -1)
        return Block(self.start, samples, self.clipped_rows)
