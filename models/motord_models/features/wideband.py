"""The spectrum of every wired sensor up to its Nyquist frequency, in bands.

No fault is sought in it. It exists so that a change which no detector names still shows. The bands
are orders of the line frequency, so a motor's components keep their band as its speed changes.
"""

from collections import deque
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from motord_drivers.signals import CURRENTS, VOLTAGES, Role, Samples
from motord_models.conditioning.source_processor import SourceProcessor
from motord_models.dsp.phasors import find_fast_fft_length, get_hann_window
from motord_models.dsp.supply_tracker import STEPS_PER_SECOND
from motord_models.features.operating_point import SPEED_TOLERANCE, OperatingPoint

Sensor = Literal["current", "flux", "voltage", "torque", "vibration"]
SENSORS: tuple[Sensor, ...] = ("current", "flux", "voltage", "torque", "vibration")

HARMONIC_ORDERS = np.arange(2, 14)
"""These follow the supply's distortion, so each is measured apart from the band around it."""
BAND_EDGES = 0.125 * 2 ** (np.arange(193) / 16)
"""Orders from 1/8 to 512. A band is 4.4 % wide, which is over the tolerance of a speed."""
ORDERS = np.concatenate([HARMONIC_ORDERS, np.sqrt(BAND_EDGES[:-1] * BAND_EDGES[1:])])
"""Of each entry of a spectrum: the harmonics, and then the bands."""
CARRIER_HALF_WIDTH_HZ, HARMONIC_HALF_WIDTH_HZ = 8, 3.5
"""Beyond these, a one-second Hann window leaks less than -63 and -41 dB."""
PERIOD_STEPS, FIRST_PERIOD_STEPS = 10 * STEPS_PER_SECOND, 2 * STEPS_PER_SECOND
"""Between spectra: 10 s, and 2 s until there are `HISTORY_LENGTH` of them. Empirical."""
HISTORY_LENGTH = 3
"""Spectra that must agree. A dip, a start or a short signalling burst spoils only one or two."""


@dataclass(slots=True)
class WidebandSpectrum:
    point: OperatingPoint
    carrier_db: float
    """The fundamental, the mean torque or the vibration's RMS, over the sensor's unit."""
    levels_db: Samples
    """The highest bin of each of `ORDERS` under the Nyquist frequency, over the sensor's unit."""
    persistent_db: Samples | None
    """The lowest of the last spectra at this speed. None until there are two."""


def get_sensor(role: Role) -> Sensor:
    """Return the sensor type of `role`: "current" or "voltage" for a phase, else `role`."""
    if role in CURRENTS:
        return "current"
    return "voltage" if role in VOLTAGES else next(sensor for sensor in SENSORS if sensor == role)


class WidebandAnalyzer:
    """Analyses one second of a source's raw samples in every ten."""

    def __init__(self, source: SourceProcessor) -> None:
        self._source = source
        self._rows: dict[Sensor, list[int]] = {}
        for row, role in enumerate(source.roles):
            self._rows.setdefault(get_sensor(role), []).append(row)
        self._steps: list[Samples] = []
        self._window_count = self._due_step = self._spectrum_count = 0
        self._history: dict[Sensor, deque[WidebandSpectrum]] = {
            sensor: deque(maxlen=HISTORY_LENGTH) for sensor in self._rows
        }
        self._spectra: dict[Sensor, WidebandSpectrum] = {}

    def process_step(self) -> None:
        """Buffer the source's latest raw step if a spectrum is due.

        A new window, a stop or a start discards the buffer and the latest spectra instead.
        """
        source = self._source
        if source.window_count != self._window_count or source.state in ("stopped", "transient"):
            self._window_count, self._due_step = source.window_count, source.unbroken_steps
            self._steps, self._spectra = [], {}
        elif source.unbroken_steps > self._due_step:
            self._steps = [*self._steps[1 - STEPS_PER_SECOND :], source.raw.copy()]

    def update_spectra(self, point: OperatingPoint) -> dict[Sensor, WidebandSpectrum]:
        """Compute new spectra if a second of samples is buffered; return the latest by sensor."""
        if len(self._steps) < STEPS_PER_SECOND:
            return self._spectra
        raw, self._steps = np.hstack(self._steps), []
        self._spectrum_count += 1
        period = PERIOD_STEPS if self._spectrum_count >= HISTORY_LENGTH else FIRST_PERIOD_STEPS
        self._due_step = self._source.unbroken_steps + period - STEPS_PER_SECOND
        count = find_fast_fft_length(raw.shape[1])
        bins = np.fft.rfft(raw[:, -count:] * get_hann_window(count), norm="forward")
        power: Samples = np.square(np.abs(bins))
        bin_hz = self._source.rate_hz / count
        self._spectra = {
            sensor: self._add_spectrum(sensor, power[rows].max(axis=0), bin_hz, point)
            for sensor, rows in self._rows.items()
        }
        return self._spectra

    def _add_spectrum(
        self, sensor: Sensor, power: Samples, bin_hz: float, point: OperatingPoint
    ) -> WidebandSpectrum:
        """Reduce `power` to band levels, append them to the sensor's history, and return them.

        A change of speed first clears that history.
        """
        carrier, levels = _measure_bands(sensor, power, bin_hz, point.supply_hz)
        history = self._history[sensor]
        if history and abs(history[-1].point.supply_hz / point.supply_hz - 1) > SPEED_TOLERANCE:
            history.clear()
        carrier_db = float(10 * np.log10(carrier + 1e-30))
        spectrum = WidebandSpectrum(point, carrier_db, 10 * np.log10(levels + 1e-30), None)
        history.append(spectrum)
        if len(history) > 1:
            length = min(len(previous.levels_db) for previous in history)
            spectrum.persistent_db = np.stack([past.levels_db[:length] for past in history]).min(0)
        return spectrum


def _measure_bands(
    sensor: Sensor, power: Samples, bin_hz: float, supply_hz: float
) -> tuple[float, Samples]:
    """Return the carrier's power, and the highest power in each harmonic and band.

    Except for vibration, zeroes the carrier's and the harmonics' bins of `power` in place.
    """
    zones, carrier_zone, edges = _build_indices(
        len(power), round(supply_hz / bin_hz, 1), round(bin_hz, 2)
    )
    harmonics = np.zeros(len(HARMONIC_ORDERS), np.float32)
    if sensor == "vibration":
        carrier = float(power[2:].sum())
    else:
        carrier = float(power[0] if sensor == "torque" else power[carrier_zone].max())
        harmonics[: len(zones)] = power[zones].max(axis=1)
        power[zones] = power[carrier_zone] = 0
    return carrier, np.concatenate([harmonics, np.maximum.reduceat(power, edges)[:-1]])


@lru_cache(maxsize=64)
def _build_indices(
    bin_count: int, supply_bins: float, bin_hz: float
) -> tuple[NDArray[np.intp], slice, NDArray[np.intp]]:
    """Return the bins around each harmonic and around the carrier, and the bands' first bins."""
    half_width = round(HARMONIC_HALF_WIDTH_HZ / bin_hz)
    centres = np.rint(HARMONIC_ORDERS * supply_bins).astype(np.intp)
    zones = centres[centres + half_width < bin_count, None] + np.arange(-half_width, half_width + 1)
    low, high = (round(supply_bins + side * CARRIER_HALF_WIDTH_HZ / bin_hz) for side in (-1, 1))
    # The mean leaks into the first three bins.
    edges = np.rint(BAND_EDGES * supply_bins).astype(np.intp).clip(3)
    return zones, slice(max(low, 0), high + 1), edges[edges < bin_count]
