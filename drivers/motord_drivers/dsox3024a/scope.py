"""Repeated single captures. The scope stops to transfer each one, so it cannot stream."""

import re
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

import numpy as np

from motord_drivers.errors import SourceError
from motord_drivers.source import Block, Stream

if TYPE_CHECKING:
    from motord_drivers.dsox3024a.link import ScpiConnection
    from motord_drivers.dsox3024a.resample import Trace

# The manufacturer field depends on the firmware version.
IDENTITY_PATTERN = re.compile(r"[^,]*,[DM]SO-?X ?3024A,")
POLL_S = 0.1
# The minimum allowance for a transfer. For a slower transfer, the measured time is used.
TRANSFER_S_PER_CHANNEL = 1.0
# A capture older than this is too stale for a verdict. Full memory needs 270 kB/s.
MAX_TRANSFER_S = 60.0
CAPTURE_GRACE_S = 5.0
# The first capture after a failure is short, so that monitoring resumes soon.
RECOVERY_CAPTURE_S = 1.0
MIN_RECORD_S, MAX_RECORD_S = 0.5, 50.0
RUNNING_BIT = 8
WORD_FORMAT = 1
FRONT_PANEL_REMEDY = "Do not change its front panel settings during acquisition."
# The guide gives 1 and 0xFFFF as the clipped codes; the converter's 8 bits end at these.
MISSING_SAMPLE_CODE, LOW_CLIP_CODE, HIGH_CLIP_CODE = 0, 0x0100, 0xFF00


class Dsox3024a:
    def __init__(
        self,
        channels: Sequence[int],
        *,
        address: str,
        rate_hz: float,
        capture_s: float,
        range_v: float | dict[int, float] | None,
    ) -> None:
        self._address, self._rate_hz = address, rate_hz
        self._capture_s, self._range_v = capture_s, range_v
        self._channels = list(channels)
        self._cleanup = ExitStack()
        self._first_capture_s = capture_s
        self._nominal_transfer_s = TRANSFER_S_PER_CHANNEL * len(channels)
        self._transfer_s = 0.0
        """Transfer time of the last capture, or of the current one if that is longer."""

    def open(self) -> Stream:
        # These load pyvisa and scipy.signal, which checking a config should not wait for.
        from motord_drivers.dsox3024a import link, resample

        self._resample = resample.resample_trace
        capture_s, self._first_capture_s = self._first_capture_s, RECOVERY_CAPTURE_S
        self._link: ScpiConnection = link.ScpiConnection(self._address)
        self._cleanup.callback(self._link.close)
        identity = self._link.query_text("*IDN?")
        if not IDENTITY_PATTERN.match(identity):
            raise SourceError(
                f"{self._address} is not a DSO-X 3024A but {identity[:80]!r}",
                "Correct the address.",
            )
        self._arm_capture(capture_s)
        self._capture_iterator = self._iter_captures()
        return Stream(self._rate_hz, self._capture_s + self._nominal_transfer_s, self._get_delay_s)

    def read(self) -> Block | None:
        return next(self._capture_iterator)

    def close(self) -> None:
        self._cleanup.close()

    def _get_delay_s(self) -> float:
        """Return the transfer time in excess of nominal, or 0."""
        return max(0.0, self._transfer_s - self._nominal_transfer_s)

    def _iter_captures(self) -> Iterator[Block | None]:
        """Trigger, transfer and yield captures indefinitely.

        Yields None after each short step, so that the caller can stop between steps.
        """
        link, first_armed_at, start = self._link, self._armed_at, 0
        while True:
            yield from self._poll_until("arm", lambda: self._read_register(":AER?") == 1)
            # A single capture waits for a trigger even in auto sweep.
            link.send_commands(":TRIGger:FORCe")
            yield from self._poll_until("trigger", self._is_stopped)
            traces, clipped_rows, stopped_at = [], set(), time.monotonic()
            for row, channel in enumerate(self._channels):
                trace, is_clipped = yield from self._fetch_channel(channel, stopped_at)
                traces.append(trace)
                if is_clipped:
                    clipped_rows.add(row)
                yield None
            self._transfer_s = time.monotonic() - stopped_at
            lengths = [len(trace) for trace in traces]
            if len(set(lengths)) > 1:
                raise SourceError(
                    f"the scope's channels differ in length: {lengths} samples",
                    FRONT_PANEL_REMEDY,
                )
            self._arm_capture(self._capture_s)
            yield Block(start, np.stack(traces), frozenset(clipped_rows))
            # Leave a gap of at least one sample, so that captures are never contiguous.
            elapsed_samples = round((self._armed_at - first_armed_at) * self._rate_hz)
            start = max(elapsed_samples, start + len(traces[0]) + 1)

    def _arm_capture(self, capture_s: float) -> None:
        """Configure the scope and start a single capture of `capture_s` seconds.

        All settings are sent each time, because they may have been changed on the front panel.
        """
        link, ranges_v = self._link, self._range_v
        # A running scope sets its arm register again, so it must have stopped before the clear.
        link.send_commands(":STOP")
        link.query_text("*OPC?")
        link.send_commands("*CLS")
        for channel in self._channels:
            link.send_commands(f":CHANnel{channel}:DISPlay 1")
            if range_v := ranges_v.get(channel) if isinstance(ranges_v, dict) else ranges_v:
                link.send_commands(
                    f":CHANnel{channel}:RANGe {2 * range_v}", f":CHANnel{channel}:OFFSet 0"
                )
        link.send_commands(
            ":TIMebase:MODE MAIN",
            f":TIMebase:RANGe {capture_s}",
            ":TIMebase:POSition 0",
            ":ACQuire:MODE RTIMe",
            ":ACQuire:TYPE NORMal",
        )
        link.raise_queued_errors()
        link.send_commands(":SINGle")
        self._armed_at = time.monotonic()

    def _poll_until(self, event: str, has_occurred: Callable[[], bool]) -> Iterator[None]:
        """Yield between polls until `has_occurred()`. On timeout, raise an error naming `event`."""
        deadline = time.monotonic() + self._capture_s + CAPTURE_GRACE_S
        while True:
            is_past_deadline = time.monotonic() > deadline
            if has_occurred():
                return
            if is_past_deadline:
                self._link.send_commands(":STOP")
                self._link.raise_queued_errors()
                raise SourceError(f"the scope did not {event}", "Press Default Setup on the scope.")
            time.sleep(POLL_S)
            yield

    def _read_register(self, query: str) -> int:
        return int(self._link.query_numbers(query, 1)[0])

    def _is_stopped(self) -> bool:
        return not self._read_register(":OPERegister:CONDition?") & RUNNING_BIT

    def _fetch_channel(
        self, channel: int, stopped_at: float
    ) -> Generator[None, None, tuple[Trace, bool]]:
        """Transfer `channel`, yielding after each chunk.

        Returns its volts at the configured rate, and whether it clipped.
        """
        link = self._link
        # Fewer points would drop samples unfiltered. POINts changes the mode, so it goes first.
        link.send_commands(
            f":WAVeform:SOURce CHANnel{channel}",
            ":WAVeform:FORMat WORD",
            ":WAVeform:BYTeorder LSBFirst",
            ":WAVeform:UNSigned 1",
            ":WAVeform:POINts MAX",
            ":WAVeform:POINts:MODE RAW",
        )
        link.raise_queued_errors()
        data_format, _, point_count, _, interval_s, _, _, volts_per_code, origin_v, origin_code = (
            link.query_numbers(":WAVeform:PREamble?", 10)
        )
        span_s = point_count * interval_s
        if data_format != WORD_FORMAT or not MIN_RECORD_S < span_s < MAX_RECORD_S:
            raise SourceError(
                f"the scope's record is {span_s:g} s in format {data_format:g}; expected "
                f"{MIN_RECORD_S:g} to {MAX_RECORD_S:g} s in format {WORD_FORMAT} (WORD)",
                FRONT_PANEL_REMEDY,
            )
        payload = bytearray()
        for chunk in link.query_block(":WAVeform:DATA?"):
            payload += chunk
            self._update_transfer_time(time.monotonic() - stopped_at)
            yield
        codes = np.frombuffer(payload, "<u2", len(payload) // 2)
        link.raise_queued_errors()
        if len(codes) != point_count:
            raise SourceError(
                f"the scope sent {len(codes)} of {point_count:.0f} points", "Restart the scope."
            )
        trace = codes.astype(np.float32)
        trace[codes == MISSING_SAMPLE_CODE] = np.nan
        is_clipped = np.fmin.reduce(trace) <= LOW_CLIP_CODE or codes.max() >= HIGH_CLIP_CODE
        trace -= origin_code
        trace = self._resample(trace, 1 / interval_s, self._rate_hz)
        return trace * np.float32(volts_per_code) + np.float32(origin_v), bool(is_clipped)

    def _update_transfer_time(self, elapsed_s: float) -> None:
        """Record the transfer's `elapsed_s`. Raise `SourceError` above `MAX_TRANSFER_S`."""
        if elapsed_s > MAX_TRANSFER_S:
            raise SourceError(
                f"the scope did not send a capture within {MAX_TRANSFER_S:g} s",
                "Use a faster connection or fewer channels.",
            )
        self._transfer_s = max(self._transfer_s, elapsed_s)
