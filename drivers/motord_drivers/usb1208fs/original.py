"""The original USB-1208FS on Linux, through pyusb. The vendor's library does not support it."""

import errno
import math
import struct
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from motord_drivers.errors import SourceError
from motord_drivers.usb1208fs import library
from motord_drivers.usb1208fs.library import RANGE_NAMES, ScanSetup
from motord_drivers.usb1208fs.linux import NO_PERMISSION, iter_sysfs_directories
from motord_drivers.usb1208fs.packets import PACKET_DTYPE, PACKET_SAMPLES, PacketRing, RateMeter

INTERFACE_COUNT = 4
DATA_ENDPOINTS = 0x83, 0x84, 0x85
CLASS_REQUEST_OUT, SET_REPORT, OUTPUT_REPORT = 0x21, 9, 0x0200
START_SCAN, STOP_SCAN, LOAD_QUEUE, SET_SYNC = 0x11, 0x12, 0x13, 0x43
CONTINUOUS_QUEUE_SCAN, SYNC_MASTER = 0x10, 0
QUEUE_CAPACITY = 8
PACER_CLOCK_HZ = 10_000_000

# pyusb's reads are synchronous, so each pending read has a thread. The kernel fills the pending
# reads while the interpreter is busy: `PENDING_S` of signal, in transfers of `TRANSFER_S`.
TRANSFER_S, PENDING_S = 0.05, 0.4
# Longer than the pending reads, which can complete in any order, and under the stall timeout.
REORDER_WINDOW_S = 0.6
TRANSFER_TIMEOUT_MS, DRAIN_TIMEOUT_MS = 1000, 20
MAX_DRAIN_READS = 50
# Packet numbers become ambiguous after 20 s without a packet, at the highest rate.
MAX_SILENCE_S = 10.0

CALIBRATION_WINDOW_S, MONITORING_WINDOW_S = 1.5, 30.0
MAX_RATE_ERROR, MAX_LATENCY_CHANGE_S = 0.005, 0.15
# With a larger divisor, one pacer tick is below the resolution of the rate measurement.
MAX_RESOLVABLE_DIVISOR = 1000

ERRORS_BY_ERRNO = {
    errno.EACCES: NO_PERMISSION,
    errno.EBUSY: library.IN_USE,
    errno.EPIPE: library.OVERRUN,
    **dict.fromkeys([errno.ENODEV, errno.ENOENT, errno.EIO, errno.ETIMEDOUT], library.UNPLUGGED),
}

# The pacer's measured period minus its preload. Published drivers disagree on whether it is 1 or 0.
_extra_ticks_by_serial: dict[str, int] = {}


@dataclass(frozen=True, slots=True)
class UsbDescriptor:
    unique_id: str
    bus: int
    address: int


class OriginalModel:
    """Implements `VendorLibrary` with the device's HID protocol."""

    stall_error = "the USB-1208FS stopped sending samples", library.OVERRUN[1]

    def find_devices(self) -> Sequence[UsbDescriptor]:
        """List devices from sysfs, which needs neither libusb nor permission to open them."""
        descriptors = []
        for directory in iter_sysfs_directories(library.ORIGINAL_PRODUCT_ID):
            with suppress(OSError):  # An interface's directory lacks these files.
                serial, bus, address = (
                    (directory / name).read_text().strip()
                    for name in ("serial", "busnum", "devnum")
                )
                descriptors.append(UsbDescriptor(serial, int(bus), int(address)))
        return descriptors

    def start_scan(
        self,
        descriptor: UsbDescriptor,
        setup: ScanSetup,
        channels: Sequence[int],
        ring_scans: int,
        cleanup: ExitStack,
    ) -> float:
        if setup.mode != "differential":
            raise SourceError(
                'mode = "single_ended" is not supported for the original USB-1208FS on Linux: '
                "published drivers disagree on how its single-ended samples are encoded",
                'Wire channels 0 to 3 differentially, and set mode = "differential".',
            )
        self._serial = descriptor.unique_id
        self._divisor = PACER_CLOCK_HZ // (setup.rate_hz * len(channels))
        aggregate_hz = PACER_CLOCK_HZ / self._divisor
        packet_rate_hz = aggregate_hz / PACKET_SAMPLES
        self._ring = PacketRing(
            ring_scans * len(channels) // PACKET_SAMPLES,
            math.ceil(REORDER_WINDOW_S * packet_rate_hz),
            setup.range_v,
        )
        self._calibration_meter = RateMeter(aggregate_hz, CALIBRATION_WINDOW_S)
        self._monitoring_meter = RateMeter(aggregate_hz, MONITORING_WINDOW_S)
        self._lock = threading.Lock()
        self._stopping = threading.Event()
        self._failure: Exception | None = None
        self._arrived_s = _read_clock_s()
        range_code = list(RANGE_NAMES).index(setup.range_v)
        queue = bytes(byte for channel in channels for byte in (channel, range_code))
        with _translate_errors():
            self._claim_device(descriptor, cleanup)
            self._discard_previous_scan()
            self._send_command(SET_SYNC, bytes([SYNC_MASTER]))
            self._send_command(
                LOAD_QUEUE, bytes([len(channels)]) + queue.ljust(2 * QUEUE_CAPACITY, b"\0")
            )
            self._start_transfers(packet_rate_hz, cleanup)
            # The queue overrides the first and last channel. The count and prescale are 0.
            self._send_command(
                START_SCAN,
                struct.pack("<BBIBHB", 0, 0, 0, 0, self._divisor - 1, CONTINUOUS_QUEUE_SCAN),
            )
        if self._serial not in _extra_ticks_by_serial:
            self._calibrate_pacer()
        self._extra_ticks = _extra_ticks_by_serial[self._serial]
        return PACER_CLOCK_HZ / ((self._divisor - 1 + self._extra_ticks) * len(channels))

    def get_sample_count(self) -> int:
        self._raise_transfer_failure()
        if self._monitoring_meter.relative_error is not None:
            self._update_extra_ticks(self._monitoring_meter)
            if _extra_ticks_by_serial[self._serial] != self._extra_ticks:
                raise SourceError(
                    "the USB-1208FS's sample period is one pacer tick off its first measurement",
                    "The scan restarts with the corrected rate.",
                )
        return self._ring.sample_count

    def copy_samples(self, start_index: int, out: NDArray[np.float64]) -> None:
        with self._lock:
            self._ring.copy_samples(start_index, out)

    def _claim_device(self, descriptor: UsbDescriptor, cleanup: ExitStack) -> None:
        """Open the device, and take its HID interfaces from the kernel's driver."""
        import usb.core
        import usb.util

        try:
            self._device: Any = usb.core.find(bus=descriptor.bus, address=descriptor.address)
        except usb.core.NoBackendError as error:
            raise SourceError("libusb-1.0 did not load", "Install libusb-1.0-0.") from error
        if self._device is None:
            raise SourceError(*library.UNPLUGGED)
        cleanup.callback(usb.util.dispose_resources, self._device)
        for interface in range(INTERFACE_COUNT):
            if self._device.is_kernel_driver_active(interface):
                self._device.detach_kernel_driver(interface)
            usb.util.claim_interface(self._device, interface)

    def _send_command(self, command: int, arguments: bytes = b"") -> None:
        self._device.ctrl_transfer(
            CLASS_REQUEST_OUT, SET_REPORT, OUTPUT_REPORT + command, 0, bytes([command]) + arguments
        )

    def _read_endpoint(self, endpoint: int, packet_count: int, timeout_ms: int) -> bytes:
        """Return up to `packet_count` packets, or no bytes if `timeout_ms` expires first."""
        import usb.core

        try:
            size = packet_count * PACKET_DTYPE.itemsize
            return bytes(self._device.read(endpoint, size, timeout_ms))
        except usb.core.USBTimeoutError:
            return b""

    def _discard_previous_scan(self) -> None:
        """Stop a scan that outlived its program, and drain its packets from the endpoints."""
        self._send_command(STOP_SCAN)
        for _ in range(MAX_DRAIN_READS):
            drained = [
                self._read_endpoint(endpoint, 64, DRAIN_TIMEOUT_MS) for endpoint in DATA_ENDPOINTS
            ]
            if not any(drained):
                return
        raise SourceError("the USB-1208FS did not stop its previous scan", "Replug the device.")

    def _start_transfers(self, packet_rate_hz: float, cleanup: ExitStack) -> None:
        """Start the threads that keep `PENDING_S` of reads pending on each data endpoint."""
        endpoint_rate_hz = packet_rate_hz / len(DATA_ENDPOINTS)
        packet_count = math.ceil(TRANSFER_S * endpoint_rate_hz)
        self._threads: list[threading.Thread] = []
        cleanup.callback(self._stop_scan)
        for endpoint in DATA_ENDPOINTS * round(PENDING_S * endpoint_rate_hz / packet_count):
            thread = threading.Thread(
                target=self._receive_packets,
                args=(endpoint, packet_count),
                name=f"usb endpoint {endpoint:#x}",
                daemon=True,
            )
            thread.start()
            self._threads.append(thread)

    def _receive_packets(self, endpoint: int, packet_count: int) -> None:
        """Move packets from `endpoint` into the ring buffer until the scan stops or fails."""
        try:
            while not self._stopping.is_set():
                if data := self._read_endpoint(endpoint, packet_count, TRANSFER_TIMEOUT_MS):
                    self._store_packets(data, _read_clock_s())
        except Exception as error:  # `get_sample_count` raises it on the source's thread.
            self._failure = self._failure or error

    def _store_packets(self, data: bytes, arrived_s: float) -> None:
        with self._lock:
            if arrived_s - self._arrived_s > MAX_SILENCE_S:
                raise SourceError(*library.OVERRUN)
            self._arrived_s = arrived_s
            sample_count = self._ring.add_packets(data)
            self._calibration_meter.record_arrival(arrived_s, sample_count)
            self._monitoring_meter.record_arrival(arrived_s, sample_count)

    def _raise_transfer_failure(self) -> None:
        if self._failure:
            with _translate_errors():
                raise self._failure

    def _calibrate_pacer(self) -> None:
        """Wait for the first rate measurement. The ring buffer retains the samples meanwhile."""
        while self._calibration_meter.relative_error is None:
            time.sleep(TRANSFER_S)
            self._raise_transfer_failure()
            if _read_clock_s() - self._arrived_s > 2 * TRANSFER_TIMEOUT_MS / 1000:
                raise SourceError(*self.stall_error)
        self._update_extra_ticks(self._calibration_meter)

    def _update_extra_ticks(self, meter: RateMeter) -> None:
        """Store the pacer period that fits `meter`. Raise `SourceError` if neither period does."""
        assert meter.relative_error is not None
        tick_fraction = 1 / (self._divisor - 1)
        tolerance = MAX_RATE_ERROR + MAX_LATENCY_CHANGE_S / meter.window_s
        if abs(meter.relative_error) > tolerance + tick_fraction:
            raise SourceError(
                f"the USB-1208FS's sample rate is {meter.relative_error:+.1%} off the programmed "
                "rate, by the computer's clock",
                library.OVERRUN[1],
            )
        is_one_tick_fast = (
            self._divisor <= MAX_RESOLVABLE_DIVISOR
            and round(meter.relative_error / tick_fraction) == 1
        )
        _extra_ticks_by_serial[self._serial] = 0 if is_one_tick_fast else 1

    def _stop_scan(self) -> None:
        """Join the threads, since libusb must not close a device that has pending transfers."""
        self._stopping.set()
        # While the scan runs, the pending reads complete before their timeout.
        for thread in self._threads:
            thread.join()
        with suppress(OSError):
            self._send_command(STOP_SCAN)


def _read_clock_s() -> float:
    """Return the time of the monotonic clock that NTP does not slew."""
    return time.clock_gettime(time.CLOCK_MONOTONIC_RAW)


@contextmanager
def _translate_errors() -> Iterator[None]:
    """Re-raise pyusb's `USBError`, which is an `OSError`, as a `SourceError`."""
    try:
        yield
    except OSError as error:
        fallback = f"USB error: {error.strerror}", "Replug the device."
        raise SourceError(*ERRORS_BY_ERRNO.get(error.errno or 0, fallback)) from error
