"""Emulates the USB-1208FS: a pacer clock, a multiplexed 12-bit ADC and a free-running ring buffer.

The facts come from libuldaq 1.2.1 and mcculw 1.0.0. Nothing is imported from the driver.
"""

import ctypes
import math
import sys
import time
from contextlib import contextmanager

import numpy as np

ORIGINAL, PLUS = 0x0082, 0x00E8
DIFFERENTIAL_RANGES_V = (20, 10, 5, 4, 2.5, 2, 1.25, 1)


class Daq:
    """`signal(channel, times_s)` gives the volts on the terminals."""

    def __init__(self, signal, serial="01D97CFA", product_id=PLUS):
        self.signal, self.serial, self.product_id = signal, serial, product_id
        self.name = "USB-1208FS" if product_id == ORIGINAL else "USB-1208FS-Plus"
        self.packet_length = 31 if product_id == ORIGINAL else 32
        self.is_plugged_in = self.has_permission = True
        self.is_claimed_externally = False
        self.scales_data = self.sets_input_mode = product_id == PLUS
        """Windows only. Neither is documented for the original model, so it lacks both here."""
        self.is_immediate = False
        """Whether the scan sends each sample alone, which the firmware can do up to 100 Hz."""
        self.clock = time.monotonic
        self.fault = None
        """Injected fault: "overrun", "unplugged", or "stalled", which has no error code."""
        self.is_scanning = False
        self.samples_written = 0

    def disconnect_cable(self):
        self.is_plugged_in, self.fault = False, "unplugged"

    def connect_cable(self):
        self.is_plugged_in = True

    def advance_time(self, seconds):
        """Advance the scan's clock by `seconds`, as if the reader had been suspended."""
        self._started_at -= seconds

    def start_scan(self, channels, ranges_v, differential, conversions_hz, ring):
        """Start scanning into `ring`: volts if its dtype is float, otherwise 12-bit codes."""
        self._channels, self._ranges_v, self._ring = channels, ranges_v, ring
        self._code_count = 4096 if differential else 2048
        self._conversions_hz = conversions_hz
        # Samples arrive in whole packets, about 10 ms of them at once.
        self._transfer_length = (
            math.ceil(conversions_hz / 100 / self.packet_length) * self.packet_length
        )
        self._started_at, self.samples_written = self.clock(), 0
        self.is_scanning, self.fault = True, None

    def transfer_samples(self):
        """Write the samples now due. Return the ring index of the last complete scan, or -1."""
        if not self.is_scanning:
            return -1
        ring, channel_count = self._ring, len(self._channels)
        if not self.fault:
            converted = int((self.clock() - self._started_at) * self._conversions_hz)
            end = converted // self._transfer_length * self._transfer_length
            ticks = np.arange(max(self.samples_written, end - len(ring)), end)
            for slot, (channel, range_v) in enumerate(
                zip(self._channels, self._ranges_v, strict=True)
            ):
                channel_ticks = ticks[ticks % channel_count == slot]
                step_v = 2 * range_v / self._code_count
                volts = self.signal(channel, channel_ticks / self._conversions_hz)
                codes = np.clip(np.rint((volts + range_v) / step_v), 0, self._code_count - 1)
                scaled, raw = codes * step_v - range_v, codes * (4096 // self._code_count)
                ring[channel_ticks % len(ring)] = scaled if ring.dtype == float else raw
            self.samples_written = end
        scans = self.samples_written // channel_count
        return (scans - 1) * channel_count % len(ring) if scans else -1


def export_function(*argtypes, returns=ctypes.c_int):
    """Return a decorator that marks a method as a C function with this prototype."""

    def set_prototype(method):
        method.prototype = ctypes.CFUNCTYPE(returns, *argtypes)
        return method

    return set_prototype


@export_function(ctypes.c_int, ctypes.POINTER(ctypes.c_char))
def write_error_message(_library, code, message):
    """Write the text for error `code` into the C string buffer `message`."""
    text = f"emulated error {code}\0".encode()
    ctypes.memmove(message, text, len(text))


class LibraryCallError(Exception):
    """Raised with the error code that the C function returns."""


def require_condition(condition, code):
    """Make the emulated C function return error `code` unless `condition` is true."""
    if not condition:
        raise LibraryCallError(code)


class SharedObject:
    """Replaces a loaded shared library. Calls go through real ctypes function pointers."""

    def __init__(self, implementation):
        self._implementation = implementation
        self.unexpected_errors = []

    def __getattr__(self, name):
        method = getattr(self._implementation, name, None)

        def call_method(*arguments):
            try:
                assert method, f"{name} is not emulated"
                return method(*arguments) or 0
            except LibraryCallError as call_error:
                return call_error.args[0]
            except Exception as error:
                self.unexpected_errors.append(error)
                return 1

        function = getattr(method, "prototype", ctypes.CFUNCTYPE(ctypes.c_int))(call_method)
        setattr(self, name, function)
        return function


@contextmanager
def isolate_package(name):
    """Remove package `name` from `sys.modules` for the duration of the context.

    A vendor package binds its native library on import, so each emulator must import it again.
    """

    def unload_modules():
        loaded = [module for module in sys.modules if module.partition(".")[0] == name]
        return {module: sys.modules.pop(module) for module in loaded}

    saved_modules = unload_modules()
    try:
        yield
    finally:
        unload_modules()
        sys.modules.update(saved_modules)
