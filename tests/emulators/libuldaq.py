"""libuldaq.so for the real `uldaq` package, after version 1.2.1's C++ source and uldaq.h."""

import importlib
import itertools
import tempfile
from contextlib import contextmanager
from ctypes import POINTER, Structure, c_char, c_double, c_int, c_longlong, c_uint, c_ulonglong
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

import numpy as np

from motord_drivers.usb1208fs import linux, scan
from tests.emulators.daq import (
    DIFFERENTIAL_RANGES_V,
    PLUS,
    Daq,
    SharedObject,
    export_function,
    isolate_package,
    require_condition,
    write_error_message,
)

BAD_DEV_HANDLE, NO_PERMISSION, CLAIMED, NOT_FOUND, NOT_CONNECTED, DEAD_DEV = 2, 4, 5, 6, 7, 8
BAD_BUFFER, BAD_RANGE, BAD_CHANNEL, BAD_MODE, ALREADY_ACTIVE = 10, 13, 14, 15, 16
BAD_OPTION, BAD_RATE, BAD_QUEUE_SIZE, BAD_FLAG, BAD_COUNT = 21, 22, 30, 33, 34
BAD_CHANNEL_QUEUE, BAD_MODE_QUEUE, NO_CONNECTION = 39, 41, 73

USB, DIFFERENTIAL, SINGLE_ENDED, CONTINUOUS, HAS_AI_DEV = 1, 1, 2, 8, 1
BLOCKIO, IMMEDIATE_UP_TO_HZ = 2, 1000
INPUT_COUNTS = {DIFFERENTIAL: 4, SINGLE_ENDED: 8}
RANGES_V = {DIFFERENTIAL: dict(enumerate(DIFFERENTIAL_RANGES_V, 4)), SINGLE_ENDED: {5: 10}}
CLOCK_HZ, MAX_THROUGHPUT = 60e6, 52_000


class Descriptor(Structure):
    _fields_ = (
        ("name", c_char * 64),
        ("product_id", c_uint),
        ("interface", c_uint),
        ("description", c_char * 64),
        ("serial", c_char * 64),
        ("reserved", c_char * 512),
    )


class QueueElement(Structure):
    _fields_ = (("channel", c_int), ("mode", c_int), ("range", c_int), ("reserved", c_char * 64))


class TransferStatus(Structure):
    _fields_ = (("scans", c_ulonglong), ("samples", c_ulonglong), ("index", c_longlong))


@dataclass
class Handle:
    descriptor: Descriptor
    daq: Daq | None = None
    queue: list = field(default_factory=list)
    queue_length: int = 1


class Libuldaq:
    def __init__(self, daqs, sysfs):
        self.daqs, self.sysfs = daqs, sysfs
        self.handles = {}
        self.leaked_descriptor_count = 0
        self._handle_ids = itertools.count(1)

    @property
    def leaks(self):
        """Device handles that have not been released, and leaked file descriptors."""
        return [*self.handles, *["descriptor"] * self.leaked_descriptor_count]

    def _write_sysfs(self):
        """Write the devices' state to the fake sysfs. A claimed interface has a `driver` link."""
        for port, daq in enumerate(self.daqs, 1):
            device = self.sysfs / f"1-{port}"
            interface = device / f"1-{port}:1.0"
            interface.mkdir(parents=True, exist_ok=True)
            product = f"PRODUCT=9db/{daq.product_id:x}/100\n" * daq.is_plugged_in
            (device / "uevent").write_text(f"DEVTYPE=usb_device\nDRIVER=usb\n{product}")
            (device / "serial").write_text(f"{daq.serial}\n")
            (interface / "driver").unlink(missing_ok=True)
            if daq.is_claimed_externally or any(
                handle.daq is daq for handle in self.handles.values()
            ):
                (interface / "driver").symlink_to(self.sysfs)

    def _list_supported_devices(self):
        """Return the attached Plus devices. The library does not support the original model."""
        return [daq for daq in self.daqs if daq.is_plugged_in and daq.product_id == PLUS]

    def _get_handle(self, handle_id):
        require_condition(handle_id in self.handles, BAD_DEV_HANDLE)
        return self.handles[handle_id]

    @export_function(c_uint, POINTER(Descriptor), POINTER(c_uint))
    def ulGetDaqDeviceInventory(self, interfaces, descriptors, count):
        self._write_sysfs()
        attached = self._list_supported_devices() if interfaces & USB else []
        for index, daq in enumerate(attached):
            name, serial = daq.name.encode(), daq.serial if daq.has_permission else "NO PERMISSION"
            descriptors[index] = Descriptor(name, daq.product_id, USB, name, serial.encode())
        count[0] = len(attached)

    @export_function(Descriptor, returns=c_longlong)
    def ulCreateDaqDevice(self, descriptor):
        for handle_id, handle in self.handles.items():
            if handle.descriptor.serial == descriptor.serial:
                return handle_id
        handle_id = next(self._handle_ids)
        self.handles[handle_id] = Handle(Descriptor.from_buffer_copy(descriptor))
        return handle_id

    @export_function(c_longlong, c_uint, c_uint, POINTER(c_longlong))
    def ulDevGetInfo(self, handle_id, item, _index, value):
        self._get_handle(handle_id)
        value[0] = item == HAS_AI_DEV

    @export_function(c_longlong, POINTER(Descriptor))
    def ulGetDaqDeviceDescriptor(self, handle_id, descriptor):
        descriptor[0] = self._get_handle(handle_id).descriptor

    @export_function(c_longlong)
    def ulConnectDaqDevice(self, handle_id):
        self.ulDisconnectDaqDevice(handle_id)
        handle = self._get_handle(handle_id)
        serial = handle.descriptor.serial.decode()
        require_condition(serial != "NO PERMISSION", NO_PERMISSION)
        daq = next((daq for daq in self._list_supported_devices() if daq.serial == serial), None)
        require_condition(daq, NOT_FOUND)
        # The library opens the device, fails to claim it, and throws without closing it.
        self.leaked_descriptor_count += daq.is_claimed_externally
        require_condition(not daq.is_claimed_externally, CLAIMED)
        handle.daq = daq

    @export_function(c_longlong, POINTER(c_int))
    def ulIsDaqDeviceConnected(self, handle_id, connected):
        connected[0] = self._get_handle(handle_id).daq is not None

    @export_function(c_longlong)
    def ulDisconnectDaqDevice(self, handle_id):
        handle = self._get_handle(handle_id)
        if handle.daq:
            handle.daq.is_scanning, handle.daq = False, None

    @export_function(c_longlong)
    def ulReleaseDaqDevice(self, handle_id):
        self.ulDisconnectDaqDevice(handle_id)
        del self.handles[handle_id]

    @export_function(c_longlong, POINTER(QueueElement), c_uint)
    def ulAInLoadQueue(self, handle_id, elements, count):
        queue = [(element.channel, element.mode, element.range) for element in elements[:count]]
        self._validate_queue(queue)
        require_condition(all(a[0] < b[0] for a, b in itertools.pairwise(queue)), BAD_CHANNEL_QUEUE)
        require_condition(len({mode for _, mode, _ in queue}) <= 1, BAD_MODE_QUEUE)
        self._get_handle(handle_id).queue = queue

    def _validate_queue(self, queue):
        for channel, mode, input_range in queue:
            require_condition(mode in INPUT_COUNTS, BAD_MODE)
            require_condition(len(queue) <= INPUT_COUNTS[mode], BAD_QUEUE_SIZE)
            require_condition(0 <= channel < INPUT_COUNTS[mode], BAD_CHANNEL)
            require_condition(input_range in RANGES_V[mode], BAD_RANGE)

    @export_function(c_longlong, *[c_int] * 5, POINTER(c_double), c_int, c_int, POINTER(c_double))
    def ulAInScan(self, handle_id, low, high, mode, input_range, scans, rate, options, flags, data):
        handle = self._get_handle(handle_id)
        require_condition(not (handle.daq and handle.daq.is_scanning), ALREADY_ACTIVE)
        queue = handle.queue or [(channel, mode, input_range) for channel in range(low, high + 1)]
        require_condition(queue, BAD_CHANNEL)
        self._validate_queue(queue)
        require_condition(data, BAD_BUFFER)
        require_condition(options & ~BLOCKIO == CONTINUOUS, BAD_OPTION)  # no other scan is emulated
        require_condition(flags == 0, BAD_FLAG)
        require_condition(0 < rate[0] * len(queue) <= MAX_THROUGHPUT, BAD_RATE)
        require_condition(scans >= 1, BAD_COUNT)
        require_condition(handle.daq, NO_CONNECTION)
        require_condition(handle.daq.is_plugged_in, NOT_CONNECTED)
        period = int(CLOCK_HZ / (rate[0] * len(queue)) - 1)
        handle.daq.start_scan(
            channels=[channel for channel, _, _ in queue],
            ranges_v=[RANGES_V[mode][input_range] for _, mode, input_range in queue],
            differential=queue[0][1] == DIFFERENTIAL,
            conversions_hz=CLOCK_HZ / (period + 1),
            ring=np.ctypeslib.as_array(data, (scans * len(queue),)),
        )
        handle.daq.is_immediate = not options & BLOCKIO and rate[0] <= IMMEDIATE_UP_TO_HZ
        handle.queue_length = len(queue)
        rate[0] = CLOCK_HZ / (1 + period * len(queue))  # reproduces a bug in libuldaq

    @export_function(c_longlong, POINTER(c_int), POINTER(TransferStatus))
    def ulAInScanStatus(self, handle_id, running, transfer):
        handle = self._get_handle(handle_id)
        daq = handle.daq
        if daq and daq.is_scanning:
            index = daq.transfer_samples()
            transfer[0] = TransferStatus(
                daq.samples_written // handle.queue_length, daq.samples_written, index
            )
            # An overrun stalls the endpoint, which ends the transfers but sets no error.
            require_condition(daq.fault != "unplugged", DEAD_DEV)
            running[0] = 1

    @export_function(c_longlong)
    def ulAInScanStop(self, handle_id):
        daq = self._get_handle(handle_id).daq
        require_condition(daq, NO_CONNECTION)
        daq.is_scanning = False
        require_condition(daq.fault != "unplugged", NOT_CONNECTED)

    ulGetErrMsg = write_error_message


@contextmanager
def emulate_libuldaq(*daqs):
    """Make the driver use an emulated Linux library with `daqs` attached, and yield it."""
    with (
        tempfile.TemporaryDirectory() as sysfs,
        mock.patch.object(linux, "USB_DEVICES", Path(sysfs)),
        isolate_package("uldaq"),
        mock.patch.object(scan, "PlatformLibrary", linux.Uldaq),
    ):
        library = Libuldaq(daqs, Path(sysfs))
        shared_object = SharedObject(library)
        with (
            mock.patch("ctypes.CDLL", return_value=shared_object),
            mock.patch("ctypes.util.find_library"),
        ):
            importlib.import_module("uldaq")
        yield library
    assert not shared_object.unexpected_errors
