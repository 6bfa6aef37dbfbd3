"""A continuous scan, the same over each library."""

import math
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import NDArray

from motord_drivers.errors import SourceError
from motord_drivers.filters import design_lowpass_taps
from motord_drivers.signals import Samples
from motord_drivers.source import Block, Stream
from motord_drivers.usb1208fs.library import (
    IN_USE,
    NOT_FOUND,
    PLUS_PRODUCT_ID,
    ScanSetup,
    VendorLibrary,
)
from motord_drivers.usb1208fs.linux import Uldaq, iter_sysfs_directories
from motord_drivers.usb1208fs.original import OriginalModel
from motord_drivers.usb1208fs.windows import Mcculw

PlatformLibrary: type[VendorLibrary] = Mcculw if sys.platform == "win32" else Uldaq
AttachedDevice = tuple[VendorLibrary, Any]
"""A device's descriptor, with the library that drives it."""

POLL_S = 0.02
STALL_TIMEOUT_S = 1.0
RING_S = 5.0
# The library may be writing this far ahead of the count that it reports.
IN_FLIGHT_S = 0.5
# A ring must hold whole USB packets: 31 samples on the original, 32 on the Plus.
RING_MULTIPLE = 31 * 32
# Calibration moves the converter's last code a little off the end of the nominal range.
CLIPPED_FRACTION = 0.98
SKEW_TAPS = 16

# uldaq would give a second source the first one's connection, and each would stop the other.
_owner_by_serial: dict[str, Usb1208fs] = {}


def design_skew_taps(channel_count: int) -> Samples:
    """Return fractional-delay FIR taps, a row per channel, that align it with the first channel.

    The ADC is multiplexed, so channel k is sampled k / `channel_count` of a period late.
    """
    interpolator = design_lowpass_taps(0.5 / channel_count, SKEW_TAPS * channel_count + 1)
    taps = interpolator[:-1].reshape(SKEW_TAPS, channel_count).T.round(12)
    return np.ascontiguousarray(taps / taps.sum(axis=1, keepdims=True), np.float32)


class Usb1208fs:
    def __init__(self, setup: ScanSetup, serial: str | None, channels: Sequence[int]) -> None:
        self._setup = setup
        self._serial = serial
        self._channels = list(channels)
        self._taps = design_skew_taps(len(channels))
        self._ring_scans = math.ceil(RING_S * setup.rate_hz / RING_MULTIPLE) * RING_MULTIPLE
        self._safe_scans = self._ring_scans - round(IN_FLIGHT_S * setup.rate_hz)
        self._cleanup = ExitStack()

    def open(self) -> Stream:
        self._library, descriptor = _select_device(_find_devices(self._serial), self._serial)
        if _owner_by_serial.setdefault(descriptor.unique_id, self) is not self:
            raise SourceError(*IN_USE)
        self._cleanup.callback(_owner_by_serial.pop, descriptor.unique_id)
        rate_hz = self._library.start_scan(
            descriptor, self._setup, self._channels, self._ring_scans, self._cleanup
        )
        self._samples_written = self._next_scan = 0
        self._progress_at = time.monotonic()
        return Stream(rate_hz)

    def read(self) -> Block | None:
        time.sleep(POLL_S)
        end_scan = self._poll_scan_count()
        start_scan = max(self._next_scan, end_scan - self._safe_scans)
        scans = self._copy_scans(start_scan, end_scan)
        # Neither library reports overwriting unread samples, which can happen during the copy.
        overwritten_count = max(0, self._poll_scan_count() - self._safe_scans - start_scan)
        start_scan, scans = start_scan + overwritten_count, scans[overwritten_count:]
        run = _find_intact_run(scans)
        # The scans that the filter needs again are left in the ring.
        self._next_scan = max(self._next_scan, start_scan + run.stop - (SKEW_TAPS - 1))
        if run.start == run.stop:
            return None
        raw = np.ascontiguousarray(scans[run].T, np.float32)
        aligned = np.stack(list(map(np.correlate, raw, self._taps, strict=True)))
        clipped = np.abs(raw).max(axis=1) >= CLIPPED_FRACTION * self._setup.range_v
        return Block(start_scan + run.start, aligned, frozenset(np.flatnonzero(clipped).tolist()))

    def close(self) -> None:
        self._cleanup.close()

    def _poll_scan_count(self) -> int:
        """Return the number of complete scans written. Raise `SourceError` on a stall or stop.

        The library's sample count can end in the middle of a scan.
        """
        now = time.monotonic()
        count = self._library.get_sample_count()
        if count is None:
            raise SourceError("the USB-1208FS ended its scan", "Replug the device.")
        if new_samples := (count - self._samples_written) % 2**32:
            self._samples_written += new_samples
            self._progress_at = time.monotonic()
        elif now - self._progress_at > STALL_TIMEOUT_S:
            raise SourceError(*self._library.stall_error)
        return self._samples_written // len(self._channels)

    def _copy_scans(self, start_scan: int, end_scan: int) -> NDArray[np.float64]:
        """Copy scans [`start_scan`, `end_scan`) from the ring buffer, shaped (scans, channels)."""
        scans = np.empty((end_scan - start_scan, len(self._channels)))
        position = start_scan % self._ring_scans
        before_wrap, after_wrap = np.split(scans, [self._ring_scans - position])
        for scan, part in (position, before_wrap), (0, after_wrap):
            if part.size:
                self._library.copy_samples(scan * len(self._channels), part.reshape(-1))
        return scans


def _find_intact_run(scans: NDArray[np.float64]) -> slice:
    """Return the first run of at least `SKEW_TAPS` scans without NaN, or an empty final slice."""
    bounds = np.concatenate([[-1], np.flatnonzero(np.isnan(scans).any(axis=1)), [len(scans)]])
    for index in np.flatnonzero(np.diff(bounds) > SKEW_TAPS):
        return slice(int(bounds[index]) + 1, int(bounds[index + 1]))
    return slice(len(scans), len(scans))


def _find_devices(serial: str | None) -> list[AttachedDevice]:
    """Return the attached devices. An original model on Linux does not require libuldaq."""
    original_model = OriginalModel()
    devices: list[AttachedDevice] = [
        (original_model, descriptor) for descriptor in original_model.find_devices()
    ]
    is_original_selected = serial and any(
        _matches_serial(descriptor, serial) for _, descriptor in devices
    )
    if is_original_selected or (devices and not any(iter_sysfs_directories(PLUS_PRODUCT_ID))):
        return devices
    library = PlatformLibrary()
    return devices + [(library, descriptor) for descriptor in library.find_devices()]


def _matches_serial(descriptor: Any, serial: str) -> bool:
    # The label and the libraries differ in leading zeros.
    return bool(descriptor.unique_id.upper().lstrip("0") == serial.upper().lstrip("0"))


def _select_device(devices: Sequence[AttachedDevice], serial: str | None) -> AttachedDevice:
    """Return the device matching `serial`, or the only one if `serial` is None."""
    if not devices:
        raise SourceError(*NOT_FOUND)
    matches = [
        (library, descriptor)
        for library, descriptor in devices
        if serial is None or _matches_serial(descriptor, serial)
    ]
    if len(matches) == 1:
        return matches[0]
    cause = f"no USB-1208FS has serial {serial}" if serial else "several USB-1208FS are plugged in"
    serials = ", ".join(descriptor.unique_id for _, descriptor in devices)
    raise SourceError(cause, f"Set serial to one of: {serials}.")
