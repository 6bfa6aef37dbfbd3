"""The USB-1208FS-Plus through uldaq."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from motord_drivers.errors import SourceError
from motord_drivers.usb1208fs import library
from motord_drivers.usb1208fs.library import RANGE_NAMES, ScanSetup

PACER_CLOCK_HZ = 60_000_000
USB_DEVICES = Path("/sys/bus/usb/devices")
HIDDEN_SERIAL = "NO PERMISSION"
# After this many consecutive connection attempts have leaked, retries back off exponentially.
LEAKS_BEFORE_BACKOFF = 8

NO_PERMISSION = (
    "no permission to open the USB-1208FS",
    "Install deploy/70-motord.rules for udev, replug the device, and run in the group motord.",
)
ERRORS_BY_CODE = {
    "USB_DEV_NO_PERMISSION": NO_PERMISSION,
    "USB_INTERFACE_CLAIMED": library.IN_USE,
    "OVERRUN": library.OVERRUN,
    **dict.fromkeys(["DEV_NOT_FOUND", "DEV_NOT_CONNECTED", "DEAD_DEV"], library.UNPLUGGED),
}

# Consecutive connection attempts that found the device claimed, and the earliest retry time.
_leaks_by_serial: dict[str, tuple[int, float]] = {}


class Uldaq:
    # On an overrun the firmware stalls its endpoint, for which libuldaq sets no error.
    stall_error = (
        "the USB-1208FS stopped sending samples, most likely because it overran",
        library.OVERRUN[1],
    )

    def __init__(self) -> None:
        try:
            import uldaq
        except (ImportError, OSError) as error:
            raise SourceError(
                f"the uldaq library did not load: {error}",
                "Install libuldaq: deploy/install-libuldaq.sh builds it.",
            ) from error
        self._ul = uldaq

    def find_devices(self) -> Sequence[Any]:
        with self._translate_errors():
            attached = self._ul.get_daq_device_inventory(self._ul.InterfaceType.USB)
        supported = [
            descriptor
            for descriptor in attached
            if descriptor.product_id == library.PLUS_PRODUCT_ID
        ]
        if supported and all(descriptor.unique_id == HIDDEN_SERIAL for descriptor in supported):
            raise SourceError(*NO_PERMISSION)
        return supported

    def start_scan(
        self,
        descriptor: Any,
        setup: ScanSetup,
        channels: Sequence[int],
        ring_scans: int,
        cleanup: ExitStack,
    ) -> float:
        ul = self._ul
        mode = ul.AiInputMode[setup.mode.upper()]
        input_range = ul.Range[RANGE_NAMES[setup.range_v]]
        queue = [ul.AiQueueElement(channel, mode, input_range) for channel in channels]
        ring = ul.create_float_buffer(len(channels), ring_scans)
        self._ring = np.ctypeslib.as_array(ring)
        with self._translate_errors():
            device = ul.DaqDevice(descriptor)
            cleanup.callback(self._call_ignoring_errors, device.release)
            self._connect_device(device, descriptor.unique_id)
            cleanup.callback(self._call_ignoring_errors, device.disconnect)
            self._input = device.get_ai_device()
            self._input.a_in_load_queue(queue)
            self._input.a_in_scan(
                low_channel=channels[0],
                high_channel=channels[-1],
                input_mode=mode,
                analog_range=input_range,
                samples_per_channel=ring_scans,
                rate=setup.rate_hz,
                # Left to choose, libuldaq sends each sample alone at 1,000 Hz.
                options=ul.ScanOption.CONTINUOUS | ul.ScanOption.BLOCKIO,
                flags=ul.AInScanFlag.DEFAULT,
                data=ring,
            )
            cleanup.callback(self._call_ignoring_errors, self._input.scan_stop)
        # The rate that uldaq returns is too high for several channels: 10005 Hz for four at 10 kHz.
        ticks_per_sample = PACER_CLOCK_HZ // (setup.rate_hz * len(channels))
        return PACER_CLOCK_HZ / (ticks_per_sample * len(channels))

    def get_sample_count(self) -> int | None:
        with self._translate_errors():
            status, transfer = self._input.get_scan_status()
        return transfer.current_total_count if status == self._ul.ScanStatus.RUNNING else None

    def copy_samples(self, start_index: int, out: NDArray[np.float64]) -> None:
        out[:] = self._ring[start_index : start_index + len(out)]

    def _connect_device(self, device: Any, serial: str) -> None:
        """Connect to `device`, unless it is known to be claimed by another program.

        Raises `SourceError` if sysfs shows a claim, or during the backoff. A `ULException` from the
        attempt itself propagates, also for a claimed device: the caller must translate it.

        libuldaq leaks a file descriptor on each attempt to connect to a claimed device, so sysfs is
        checked first. If sysfs does not show the claim, attempts back off exponentially.
        """
        leak_count, retry_at = _leaks_by_serial.get(serial, (0, 0.0))
        if _is_claimed(serial) or (
            leak_count >= LEAKS_BEFORE_BACKOFF and time.monotonic() < retry_at
        ):
            raise SourceError(*library.IN_USE)
        try:
            device.connect()
        except self._ul.ULException as error:
            if error.error_code == self._ul.ULError.USB_INTERFACE_CLAIMED:
                wait_s = 2.0 ** (leak_count + 1 - LEAKS_BEFORE_BACKOFF)
                _leaks_by_serial[serial] = leak_count + 1, time.monotonic() + wait_s
            raise
        _leaks_by_serial.pop(serial, None)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Re-raise a uldaq exception as a `SourceError`."""
        try:
            yield
        except self._ul.ULException as error:
            fallback = (
                f"uldaq error {error.error_code:d}: {error.error_message}",
                "Replug the device.",
            )
            raise SourceError(*ERRORS_BY_CODE.get(error.error_code.name, fallback)) from error

    def _call_ignoring_errors(self, function: Callable[[], None]) -> None:
        with suppress(self._ul.ULException):
            function()


def iter_sysfs_directories(product_id: int) -> Iterator[Path]:
    """Yield the sysfs directories of devices with `product_id`, and of their interfaces."""
    for uevent in USB_DEVICES.glob("*/uevent"):
        with suppress(OSError):
            if f"PRODUCT=9db/{product_id:x}/" in uevent.read_text():
                yield uevent.parent


def _is_claimed(serial: str) -> bool:
    """Return whether a program has claimed the device: a driver is bound to its first interface."""
    for device in iter_sysfs_directories(library.PLUS_PRODUCT_ID):
        with suppress(OSError):
            if (device / "serial").read_text().strip() == serial:
                return any((interface / "driver").exists() for interface in device.glob("*:*.0"))
    return False
