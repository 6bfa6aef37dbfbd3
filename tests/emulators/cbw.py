"""cbw64.dll for the real `mcculw` package. Its source is closed, so this follows mcculw's docs."""

import ctypes
import importlib
import itertools
from contextlib import contextmanager
from ctypes import (
    POINTER,
    Structure,
    c_char,
    c_double,
    c_float,
    c_int,
    c_long,
    c_short,
    c_uint,
    c_ulonglong,
    c_ushort,
    c_void_p,
)
from dataclasses import dataclass, field
from unittest import mock

import numpy as np

from motord_drivers.usb1208fs import scan, windows
from tests.emulators.daq import (
    DIFFERENTIAL_RANGES_V,
    ORIGINAL,
    Daq,
    SharedObject,
    export_function,
    isolate_package,
    require_condition,
    write_error_message,
)

BAD_BOARD, BAD_CHANNEL, BAD_COUNT, ALREADY_ACTIVE, BAD_RATE, OVERRUN = 1, 16, 17, 22, 24, 29
BAD_RANGE, CONTINUOUS_COUNT, DEAD_DEV, NO_USB_BOARD = 30, 77, 161, 343
BAD_BOARD_TYPE, BAD_OPTION, BOARD_NUMBER_IN_USE, ALREADY_CREATED = 41, 52, 1026, 1027

USB, DIFFERENTIAL, SINGLE_ENDED, AI_FUNCTION = 1, 0, 1, 1
BACKGROUND_CONTINUOUS, SCALEDATA, BLOCKIO = 1 | 2, 0x10, 0x60
BOARD_INFO, BOARD_TYPE, CHANNEL_COUNT, RESOLUTION, SCAN_OPTIONS = 2, 1, 7, 291, 326
INPUT_COUNTS = {DIFFERENTIAL: 4, SINGLE_ENDED: 8}
RANGES_V = {
    DIFFERENTIAL: dict(zip((15, 1, 0, 16, 2, 14, 3, 4), DIFFERENTIAL_RANGES_V, strict=True)),
    SINGLE_ENDED: {1: 10},
}
MAX_THROUGHPUT = 50_000


class Descriptor(Structure):
    _fields_ = (
        ("name", c_char * 64),
        ("product_id", c_uint),
        ("interface", c_uint),
        ("description", c_char * 64),
        ("serial", c_char * 64),
        ("number", c_ulonglong),
        ("reserved", c_char * 512),
    )


@dataclass
class Board:
    daq: Daq
    mode: int = SINGLE_ENDED
    queue: list = field(default_factory=list)
    ring: int | None = None


class Cbw:
    def __init__(self, daqs):
        self.daqs = daqs
        self.boards, self.rings = {}, {}
        self.before_copy = lambda: None
        self._was_called = self._instacal_ignored = False
        self._handles = itertools.count(2**40)

    @property
    def leaks(self):
        """Board numbers and buffer handles that have not been released."""
        return [*self.boards, *self.rings]

    def _get_board(self, board_number):
        require_condition(board_number in self.boards, BAD_BOARD)
        return self.boards[board_number]

    @export_function()
    def cbIgnoreInstaCal(self):
        assert not self._was_called, "this must be the first call into the library"
        self._was_called = self._instacal_ignored = True

    @export_function(c_uint, POINTER(Descriptor), POINTER(c_int))
    def cbGetDaqDeviceInventory(self, interfaces, descriptors, count):
        self._was_called = True
        attached = [daq for daq in self.daqs if daq.is_plugged_in and interfaces & USB]
        for index, daq in enumerate(attached):
            name = daq.name.encode()
            descriptors[index] = Descriptor(name, daq.product_id, USB, name, daq.serial.encode())
        count[0] = len(attached)

    @export_function(c_int, Descriptor)
    def cbCreateDaqDevice(self, board_number, descriptor):
        require_condition(0 <= board_number <= 99, BAD_BOARD)
        require_condition(board_number not in self.boards, BOARD_NUMBER_IN_USE)
        daq = next(daq for daq in self.daqs if daq.serial == descriptor.serial.decode())
        is_created = any(board.daq is daq for board in self.boards.values())
        require_condition(self._instacal_ignored and not is_created, ALREADY_CREATED)
        require_condition(daq.is_plugged_in, NO_USB_BOARD)
        self.boards[board_number] = Board(daq)

    @export_function(c_int)
    def cbReleaseDaqDevice(self, board_number):
        self._get_board(board_number).daq.is_scanning = False
        del self.boards[board_number]

    @export_function(c_int, c_int)
    def cbAInputMode(self, board_number, mode):
        assert mode in INPUT_COUNTS
        require_condition(self._get_board(board_number).daq.sets_input_mode, BAD_BOARD_TYPE)
        self._get_board(board_number).mode = mode

    @export_function(c_int, c_int, c_int, c_int, POINTER(c_int))
    def cbGetConfig(self, info_type, board_number, _device, item, value):
        assert info_type == BOARD_INFO
        board = self._get_board(board_number)
        value[0] = {
            BOARD_TYPE: board.daq.product_id,
            CHANNEL_COUNT: INPUT_COUNTS[board.mode],
            RESOLUTION: 12,
            SCAN_OPTIONS: BACKGROUND_CONTINUOUS | BLOCKIO | SCALEDATA * board.daq.scales_data,
        }[item]

    @export_function(c_int, c_int, c_int, c_int, c_int)
    def cbSetConfig(self, info_type, board_number, _device, item, value):
        assert (info_type, item) == (BOARD_INFO, CHANNEL_COUNT)
        self._get_board(board_number).mode = {
            inputs: mode for mode, inputs in INPUT_COUNTS.items()
        }[value]

    @export_function(c_int, c_int, c_ushort, POINTER(c_float))
    def cbToEngUnits(self, board_number, input_range, code, volts):
        volts[0] = RANGES_V[self._get_board(board_number).mode][input_range] * (code / 2048 - 1)

    @export_function(c_int, POINTER(c_short), POINTER(c_short), c_int)
    def cbALoadQueue(self, board_number, channels, ranges, count):
        require_condition(count <= 8, BAD_COUNT)
        self._get_board(board_number).queue = list(
            zip(channels[:count], ranges[:count], strict=True)
        )

    @export_function(c_long, returns=c_void_p)
    def cbScaledWinBufAlloc(self, count):
        return self._allocate_buffer(count, float)

    @export_function(c_long, returns=c_void_p)
    def cbWinBufAlloc(self, count):
        return self._allocate_buffer(count, np.uint16)

    def _allocate_buffer(self, count, dtype):
        handle = next(self._handles)
        self.rings[handle] = np.zeros(count, dtype)
        return handle

    @export_function(c_void_p)
    def cbWinBufFree(self, handle):
        for board in self.boards.values():
            assert not (board.ring == handle and board.daq.is_scanning), "freed during a scan"
        del self.rings[handle]

    @export_function(c_int, c_int, c_int, c_long, POINTER(c_long), c_int, c_void_p, c_int)
    def cbAInScan(self, board_number, low, high, count, rate, input_range, handle, options):
        assert options & ~(SCALEDATA | BLOCKIO) == BACKGROUND_CONTINUOUS, "not emulated"
        board = self._get_board(board_number)
        daq = board.daq
        require_condition(daq.scales_data or not options & SCALEDATA, BAD_OPTION)
        assert (self.rings[handle].dtype == float) == bool(options & SCALEDATA), "wrong buffer"
        daq.is_immediate = options & BLOCKIO != BLOCKIO  # the library's own choice is not known
        queue = board.queue or [(channel, input_range) for channel in range(low, high + 1)]
        require_condition(daq.is_plugged_in, NO_USB_BOARD)
        require_condition(not (daq.is_scanning or daq.is_claimed_externally), ALREADY_ACTIVE)
        require_condition(
            all(0 <= channel < INPUT_COUNTS[board.mode] for channel, _ in queue), BAD_CHANNEL
        )
        require_condition(
            all(input_range in RANGES_V[board.mode] for _, input_range in queue), BAD_RANGE
        )
        require_condition(0 < rate[0] * len(queue) <= MAX_THROUGHPUT, BAD_RATE)
        require_condition(count <= len(self.rings[handle]) and count % len(queue) == 0, BAD_COUNT)
        require_condition(
            daq.product_id != ORIGINAL or count % daq.packet_length == 0, CONTINUOUS_COUNT
        )
        clock_hz = 10e6 if daq.product_id == ORIGINAL else 60e6
        conversions_hz = clock_hz / int(clock_hz / (rate[0] * len(queue)))
        board.ring = handle
        daq.start_scan(
            channels=[channel for channel, _ in queue],
            ranges_v=[RANGES_V[board.mode][input_range] for _, input_range in queue],
            differential=board.mode == DIFFERENTIAL,
            conversions_hz=conversions_hz,
            ring=self.rings[handle][:count],
        )
        rate[0] = round(conversions_hz / len(queue))

    @export_function(c_int, POINTER(c_short), POINTER(c_long), POINTER(c_long), c_int)
    def cbGetIOStatus(self, board_number, running, count, index, function):
        assert function == AI_FUNCTION
        daq = self._get_board(board_number).daq
        index[0] = daq.transfer_samples()
        require_condition(daq.fault != "overrun", OVERRUN)
        require_condition(daq.fault != "unplugged", DEAD_DEV)
        running[0] = daq.is_scanning
        count[0] = ctypes.c_int32(daq.samples_written).value  # a long has 32 bits on Windows

    @export_function(c_void_p, POINTER(c_double), c_long, c_long)
    def cbScaledWinBufToArray(self, handle, target, start_index, count):
        self._copy_buffer(handle, target, start_index, count)

    @export_function(c_void_p, POINTER(c_ushort), c_long, c_long)
    def cbWinBufToArray(self, handle, target, start_index, count):
        self._copy_buffer(handle, target, start_index, count)

    def _copy_buffer(self, handle, target, start_index, count):
        ring = self.rings[handle]
        assert ring.itemsize == ctypes.sizeof(target.contents), "wrong buffer"
        require_condition(start_index >= 0 and 0 < count <= len(ring) - start_index, BAD_COUNT)
        self.before_copy()
        for board in list(self.boards.values()):
            if board.ring == handle:
                board.daq.transfer_samples()
        np.ctypeslib.as_array(target, (count,))[:] = ring[start_index : start_index + count]

    @export_function(c_int, c_int)
    def cbStopIOBackground(self, board_number, function):
        assert function == AI_FUNCTION
        daq = self._get_board(board_number).daq
        daq.is_scanning = False
        require_condition(daq.fault != "unplugged", NO_USB_BOARD)

    cbGetErrMsg = write_error_message


@contextmanager
def emulate_cbw(*daqs):
    """Make the driver use an emulated Windows library with `daqs` attached, and yield it."""
    library = Cbw(daqs)
    shared_object = SharedObject(library)
    with isolate_package("mcculw"), mock.patch.object(scan, "PlatformLibrary", windows.Mcculw):
        with (
            mock.patch("ctypes.WinDLL", return_value=shared_object, create=True),
            mock.patch("ctypes.WINFUNCTYPE", ctypes.CFUNCTYPE, create=True),
            mock.patch("ctypes.util.find_library"),
        ):
            importlib.import_module("mcculw.ul")
        yield library
    assert not shared_object.unexpected_errors
