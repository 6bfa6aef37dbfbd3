"""The USB-1208FS and USB-1208FS-Plus through mcculw."""

import ctypes
import itertools
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from motord_drivers.errors import SourceError
from motord_drivers.usb1208fs import library
from motord_drivers.usb1208fs.library import INPUT_COUNTS, RANGE_NAMES, Mode, ScanSetup

PRODUCT_IDS = library.ORIGINAL_PRODUCT_ID, library.PLUS_PRODUCT_ID
ERRORS_BY_CODE = {
    22: library.IN_USE,
    29: library.OVERRUN,
    161: library.UNPLUGGED,
    343: library.UNPLUGGED,
}

_board_by_serial: dict[str, int] = defaultdict(itertools.count().__next__)
# The vendor does not say that the library is thread-safe, and each device has its own thread.
_library_lock = threading.Lock()


@cache
def _disable_instacal_once(ul: Any) -> None:
    """Make the library ignore InstaCal's board configuration. Cached, so it runs only once."""
    ul.ignore_instacal()


class Mcculw:
    stall_error = "the USB-1208FS stopped sending samples", "Replug the device."

    def __init__(self) -> None:
        try:
            from mcculw import enums, ul
            from mcculw.device_info.ai_info import AiInfo
        except (ImportError, OSError) as error:
            raise SourceError(
                f"the Universal Library did not load: {error}",
                "Install InstaCal from Measurement Computing.",
            ) from error
        self._ul, self._enums, self._ai_info_class = ul, enums, AiInfo
        self._function = enums.FunctionType.AIFUNCTION

    def find_devices(self) -> Sequence[Any]:
        """Return the attached USB devices in `PRODUCT_IDS`, ignoring InstaCal's config."""
        with self._translate_errors():
            _disable_instacal_once(self._ul)
            attached = self._ul.get_daq_device_inventory(self._enums.InterfaceType.USB)
        return [descriptor for descriptor in attached if descriptor.product_id in PRODUCT_IDS]

    def start_scan(
        self,
        descriptor: Any,
        setup: ScanSetup,
        channels: Sequence[int],
        ring_scans: int,
        cleanup: ExitStack,
    ) -> float:
        ul, enums, options = self._ul, self._enums, self._enums.ScanOptions
        input_range = enums.ULRange[RANGE_NAMES[setup.range_v]]
        ring_samples = ring_scans * len(channels)
        with self._translate_errors():
            board = self._board = _board_by_serial[descriptor.unique_id]
            ul.create_daq_device(board, descriptor)
            # Entered first, so that the ring is freed only after the board has been released.
            ring_cleanup = cleanup.enter_context(ExitStack())
            cleanup.callback(self._call_ignoring_errors, ul.release_daq_device, board)
            self._set_mode(setup.mode)
            info = self._ai_info_class(board)
            supported_options = info.supported_scan_options or 0
            requested_options = options.BACKGROUND | options.CONTINUOUS
            for option in options.BLOCKIO, options.SCALEDATA:
                if supported_options & option == option:
                    requested_options |= option
            self._is_scaled = bool(requested_options & options.SCALEDATA)
            if not self._is_scaled:
                midscale_code = 2 ** (info.resolution - 1)
                self._min_v = ul.to_eng_units(board, input_range, 0)
                self._step_v = (
                    ul.to_eng_units(board, input_range, midscale_code) - self._min_v
                ) / midscale_code
            allocate = ul.scaled_win_buf_alloc if self._is_scaled else ul.win_buf_alloc
            self._ring = allocate(ring_samples)
            if not self._ring:
                raise SourceError("no memory for the scan buffer", "Close other programs.")
            ring_cleanup.callback(self._call_ignoring_errors, ul.win_buf_free, self._ring)
            ul.a_load_queue(board, channels, [input_range] * len(channels), len(channels))
            rate_hz = ul.a_in_scan(
                board_num=board,
                low_chan=channels[0],
                high_chan=channels[-1],
                num_points=ring_samples,
                rate=setup.rate_hz,
                ul_range=input_range,
                memhandle=self._ring,
                options=requested_options,
            )
            cleanup.callback(self._call_ignoring_errors, ul.stop_background, board, self._function)
        return float(rate_hz)

    def get_sample_count(self) -> int | None:
        with self._translate_errors():
            status, count, _ = self._ul.get_status(self._board, self._function)
        return count if status == self._enums.Status.RUNNING else None

    def copy_samples(self, start_index: int, out: NDArray[np.float64]) -> None:
        with self._translate_errors():
            if self._is_scaled:
                volts = out.ctypes.data_as(ctypes.POINTER(ctypes.c_double))
                self._ul.scaled_win_buf_to_array(self._ring, volts, start_index, len(out))
            else:
                codes = (ctypes.c_ushort * len(out))()
                self._ul.win_buf_to_array(self._ring, codes, start_index, len(out))
                out[:] = self._min_v + self._step_v * np.ctypeslib.as_array(codes)

    def _set_mode(self, mode: Mode) -> None:
        """Select differential or single-ended inputs on the board."""
        ul, enums, board = self._ul, self._enums, self._board
        try:
            ul.a_input_mode(board, enums.AnalogInputMode[mode.upper()])
        except ul.ULError:
            # A board without that function takes its mode from its number of channels.
            item = enums.InfoType.BOARDINFO, board, 0, enums.BoardInfo.NUMADCHANS
            ul.set_config(*item, INPUT_COUNTS[mode])
            if ul.get_config(*item) != INPUT_COUNTS[mode]:
                raise

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Hold the library lock, and re-raise an mcculw exception as a `SourceError`."""
        try:
            with _library_lock:
                yield
        except self._ul.ULError as error:
            fallback = f"mcculw error {error.errorcode}: {error.message}", "Replug the device."
            raise SourceError(*ERRORS_BY_CODE.get(error.errorcode, fallback)) from error

    def _call_ignoring_errors(self, function: Callable[..., None], *arguments: object) -> None:
        with suppress(SourceError), self._translate_errors():
            function(*arguments)
