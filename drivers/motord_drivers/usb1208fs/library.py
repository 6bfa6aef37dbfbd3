"""The interface to a vendor library, and the errors that its implementations report."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

Mode = Literal["differential", "single_ended"]
INPUT_COUNTS: dict[Mode, int] = {"differential": 4, "single_ended": 8}

# Both vendor libraries use these names, with different values. In the order of the original
# model's range codes.
RANGE_NAMES = {
    volts: f"BIP{volts:g}VOLTS".replace(".", "PT") for volts in (20, 10, 5, 4, 2.5, 2, 1.25, 1)
}

ORIGINAL_PRODUCT_ID = 0x0082
PLUS_PRODUCT_ID = 0x00E8

# (cause, remedy) arguments for SourceError.
NOT_FOUND = "no USB-1208FS is plugged in", "Check its USB cable and that its LED is lit."
UNPLUGGED = "the USB-1208FS was unplugged or stopped answering", "Check its USB cable."
IN_USE = (
    "the USB-1208FS is in use",
    "Stop the motord service or the other program that holds it. A device is one source.",
)
OVERRUN = (
    "the USB-1208FS overran: samples were not collected in time",
    "Plug it straight into the computer, not into a hub, or lower rate_hz.",
)


@dataclass(frozen=True, slots=True)
class ScanSetup:
    rate_hz: int
    mode: Mode
    range_v: float


class VendorLibrary(Protocol):
    """Every method raises `SourceError` on failure."""

    stall_error: tuple[str, str]
    """The cause and remedy to report when a scan stalls without an error code."""

    def find_devices(self) -> Sequence[Any]:
        """Return the descriptors of attached devices. `unique_id` is the serial number."""

    def start_scan(
        self,
        descriptor: Any,
        setup: ScanSetup,
        channels: Sequence[int],
        ring_scans: int,
        cleanup: ExitStack,
    ) -> float:
        """Start a continuous scan into a ring buffer, and return the actual rate in Hz.

        Registers teardown callbacks, which never raise, on `cleanup`.
        """

    def get_sample_count(self) -> int | None:
        """Return the number of samples written, valid modulo 2**32, or None if the scan ended."""

    def copy_samples(self, start_index: int, out: NDArray[np.float64]) -> None:
        """Fill `out` with volts from the ring buffer at `start_index`. The range must not wrap.

        Samples that were lost in transfer are NaN.
        """
