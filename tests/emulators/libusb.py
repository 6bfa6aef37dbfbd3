"""The original USB-1208FS at byte level, as a backend of the real pyusb package.

The protocol follows wjasper/Linux_Drivers and Psychtoolbox-3. Neither describes an overrun: here,
a packet that waits longer than the FIFO's length for a pending read is lost.
"""

import errno
import math
import struct
import tempfile
import threading
import time
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import usb.backend
from usb.core import USBError, USBTimeoutError

from motord_drivers.usb1208fs import linux, original
from tests.emulators.daq import DIFFERENTIAL_RANGES_V

ENDPOINTS = (0x81, 0x83, 0x84, 0x85)
FIFO_SAMPLES = 4096


class UsbDescriptorFields(SimpleNamespace):
    """A USB descriptor whose unspecified fields are 0."""

    def __getattr__(self, name):
        return 0


def require_usb_condition(condition, error_number):
    if not condition:
        raise USBError(errno.errorcode[error_number], errno=error_number)


class OriginalDaq:
    """`signal(channel, times_s)` gives the volts on the terminals."""

    def __init__(self, signal, serial="00C0FFEE"):
        self.signal, self.serial = signal, serial
        self.has_permission = self.is_plugged_in = True
        self.is_claimed_externally = self.is_stalled = False
        self.extra_ticks = 1
        """The pacer's period minus its preload."""
        self.clock_hz = 10e6
        self.lost_packets = set()
        """Indices of the packets that never reach the host."""
        self.stale_packets = defaultdict(list)
        """By endpoint, the packets that a previous scan left unread."""
        self.commands = []
        self.address = 1
        self.kernel_interfaces = set(range(4))
        self.scan_started = threading.Event()
        self.update_sysfs = lambda: None
        self._queue, self._is_sync_master = [], False
        self._lock = threading.Lock()

    def disconnect_cable(self):
        self.is_plugged_in = False
        self.scan_started.clear()
        self.update_sysfs()

    def connect_cable(self):
        """Enumerate again, with a new address and the power-on state."""
        self.address += 1
        self.kernel_interfaces, self._queue, self._is_sync_master = set(range(4)), [], False
        self.is_plugged_in = True
        self.update_sysfs()

    def execute_command(self, report):
        self.commands.append(report)
        match report[0]:
            case 0x11:
                _, _, _, prescale, preload, options = struct.unpack("<BBIBHB", report[1:])
                assert options == 0x10 and self._queue and self._is_sync_master
                assert not self.scan_started.is_set()
                self.conversions_hz = self.clock_hz / 2**prescale / (preload + self.extra_ticks)
                self._started_s, self._next_packets = time.monotonic(), [0, 1, 2]
                self.scan_started.set()
            case 0x12:
                self.scan_started.clear()
            case 0x13:
                self._queue = list(struct.iter_unpack("BB", report[2:]))[: report[1]]
                assert 1 <= report[1] <= 8 and all(channel < 4 for channel, _ in self._queue)
            case 0x43:
                self._is_sync_master = report[1] == 0
            case command:
                raise AssertionError(f"command {command:#x} is not part of a scan")

    def read_packets(self, endpoint, packet_count, timeout_s):
        """Block like an interrupt transfer, and return the bytes of up to `packet_count` packets.

        Concurrent reads of an endpoint are served in the order of their submission.
        """
        if self.stale_packets[endpoint]:
            return self.stale_packets[endpoint].pop()
        # An idle device times out early, which only shortens the tests.
        if not self.scan_started.wait(min(timeout_s, 0.05)):
            return b""
        if self.is_stalled:
            time.sleep(0.05)
            return b""
        lane, packet_s = endpoint - 0x83, 31 / self.conversions_hz
        with self._lock:
            elapsed_s = time.monotonic() - self._started_s
            oldest_index = math.ceil(elapsed_s / packet_s - FIFO_SAMPLES / 31)
            index = max(self._next_packets[lane], oldest_index + (lane - oldest_index) % 3)
            indices = []
            while len(indices) < packet_count and (index + 1) * packet_s < elapsed_s + timeout_s:
                indices += [index] * (index not in self.lost_packets)
                index += 3
            self._next_packets[lane] = index
        is_full = len(indices) == packet_count
        end_s = (indices[-1] + 1) * packet_s if is_full else elapsed_s + timeout_s
        data = self._encode_packets(np.array(indices, int))
        time.sleep(max(0, self._started_s + end_s - time.monotonic()))
        return data

    def _encode_packets(self, indices):
        """Return 64 bytes for each packet: 31 left-justified samples, then the packet number."""
        ticks = indices[:, None] * 31 + np.arange(31)
        words = np.empty((len(indices), 32), "<u2")
        for slot, (channel, range_code) in enumerate(self._queue):
            is_slot = ticks % len(self._queue) == slot
            volts = self.signal(channel, ticks[is_slot] / self.conversions_hz)
            codes = np.rint(volts / DIFFERENTIAL_RANGES_V[range_code] * 2047)
            words[:, :31][is_slot] = np.clip(codes, -2048, 2047).astype(int) * 16 % 2**16
        words[:, 31] = indices % 2**16
        return words.tobytes()


class LibusbBackend(usb.backend.IBackend):
    def __init__(self, daqs):
        self.daqs = daqs
        self.leaks = []
        """The open device handles."""

    def enumerate_devices(self):
        return [daq for daq in self.daqs if daq.is_plugged_in]

    def get_device_descriptor(self, daq):
        return UsbDescriptorFields(
            idVendor=0x09DB,
            idProduct=0x0082,
            bNumConfigurations=1,
            bus=self.daqs.index(daq) + 1,
            address=daq.address,
        )

    def get_configuration_descriptor(self, daq, config):
        return UsbDescriptorFields(bNumInterfaces=4, bConfigurationValue=1)

    def get_interface_descriptor(self, daq, interface, alternate, config):
        if alternate:
            raise IndexError(alternate)
        return UsbDescriptorFields(bInterfaceNumber=interface, bNumEndpoints=1, bInterfaceClass=3)

    def get_endpoint_descriptor(self, daq, endpoint, interface, alternate, config):
        return UsbDescriptorFields(
            bEndpointAddress=ENDPOINTS[interface], bmAttributes=3, wMaxPacketSize=64
        )

    def get_configuration(self, handle):
        return 1

    def open_device(self, daq):
        require_usb_condition(daq.has_permission, errno.EACCES)
        handle = SimpleNamespace(daq=daq, address=daq.address, claimed=set(), pending_reads=[])
        self.leaks.append(handle)
        return handle

    def close_device(self, handle):
        assert not handle.pending_reads
        self.leaks.remove(handle)

    def _get_daq(self, handle):
        daq = handle.daq
        require_usb_condition(daq.is_plugged_in and daq.address == handle.address, errno.ENODEV)
        return daq

    def is_kernel_driver_active(self, handle, interface):
        return interface in self._get_daq(handle).kernel_interfaces

    def detach_kernel_driver(self, handle, interface):
        self._get_daq(handle).kernel_interfaces.remove(interface)

    def claim_interface(self, handle, interface):
        daq = self._get_daq(handle)
        is_busy = daq.is_claimed_externally or interface in daq.kernel_interfaces
        require_usb_condition(not is_busy, errno.EBUSY)
        handle.claimed.add(interface)

    def release_interface(self, handle, interface):
        self._get_daq(handle)
        handle.claimed.remove(interface)

    def ctrl_transfer(self, handle, request_type, request, value, index, data, timeout_ms):
        assert (request_type, request, value, index) == (0x21, 9, 0x0200 + data[0], 0)
        assert handle.claimed == {0, 1, 2, 3}
        self._get_daq(handle).execute_command(bytes(data))
        return len(data)

    def intr_read(self, handle, endpoint, interface, buffer, timeout_ms):
        assert len(buffer) % 64 == 0
        handle.pending_reads.append(endpoint)
        try:
            data = self._get_daq(handle).read_packets(endpoint, len(buffer) // 64, timeout_ms / 1e3)
        finally:
            handle.pending_reads.remove(endpoint)
        self._get_daq(handle)
        if not data:
            raise USBTimeoutError("Operation timed out", errno=errno.ETIMEDOUT)
        memoryview(buffer)[: len(data)] = data
        return len(data)


@contextmanager
def emulate_libusb(*daqs, is_calibrated=False):
    """Attach `daqs` to pyusb and to a fake sysfs, and yield the backend.

    With `is_calibrated`, the driver skips its first rate measurement, as it does on a reopen.
    """
    backend = LibusbBackend(daqs)
    extra_ticks = {daq.serial: daq.extra_ticks for daq in daqs if is_calibrated}
    with (
        tempfile.TemporaryDirectory() as sysfs,
        mock.patch.object(linux, "USB_DEVICES", Path(sysfs)),
        mock.patch.object(original, "_extra_ticks_by_serial", extra_ticks),
        mock.patch("usb.backend.libusb1.get_backend", return_value=backend),
    ):

        def write_sysfs():
            for bus, daq in enumerate(daqs, 1):
                device, interface = Path(sysfs, f"{bus}-9"), Path(sysfs, f"{bus}-9:1.0")
                for directory in device, interface:
                    directory.mkdir(exist_ok=True)
                for name, value in ("serial", daq.serial), ("busnum", bus), ("devnum", daq.address):
                    (device / name).write_text(f"{value}\n")
                for directory in device, interface:
                    (directory / "uevent").write_text("PRODUCT=9db/82/100\n" * daq.is_plugged_in)

        for daq in daqs:
            daq.update_sysfs = write_sysfs
        write_sysfs()
        yield backend


def disable_fifo_overflow(monkeypatch):
    """Make packet loss independent of the host's load. Fewer pending reads close sooner."""
    monkeypatch.setattr(f"{__name__}.FIFO_SAMPLES", 10**9)
    monkeypatch.setattr(original, "PENDING_S", 2 * original.TRANSFER_S)
