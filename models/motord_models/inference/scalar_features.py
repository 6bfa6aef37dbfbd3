"""Named scalar features of one window, which a technician could reproduce on an analyser.

They are the input of the small models, the evidence of a user's model, and the basis of the
out-of-distribution check. Models store them by position, so the list must never change.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import inf
from typing import NamedTuple

import numpy as np
from numpy import fft
from numpy.typing import NDArray

from motord_drivers.signals import CURRENTS, VOLTAGES, Role, Samples

FloatArray = NDArray[np.floating]
ROTATE_120 = np.exp(2j * np.pi / 3)
HARMONICS = (2, 3, 5, 7)
MODULATION_EDGES = np.geomspace(0.008, 1.8, 21)
"""Relative to the supply frequency."""
RIPPLE_EDGES_HZ = np.geomspace(0.4, 240, 21)
IMPACT_EDGES_HZ = np.geomspace(20, 400, 33)
VIBRATION_BANDS = 16
WHITENING_FRACTION = 0.1


class Feature(NamedTuple):
    name: str
    value: float
    unit: str
    """Empty for a feature that is only a model input, and is never reported as evidence."""
    frequency_hz: float | None = None
    tolerance: float = inf
    """Maximum distance of `value` outside the range of the training data."""


def group_rows_by_sensor(channels: Sequence[Role]) -> dict[str, list[int]]:
    """Map each sensor type (current, voltage or another role) to its indices in `channels`."""
    rows: dict[str, list[int]] = {}
    for row, role in enumerate(channels):
        sensor_type = "current" if role in CURRENTS else "voltage" if role in VOLTAGES else role
        rows.setdefault(sensor_type, []).append(row)
    return rows


def extract_scalar_features(
    window: Samples, channels: Sequence[Role], rate_hz: float
) -> list[Feature]:
    """Return the level and spectral features of each sensor type in `window`, in a fixed order."""
    features: list[Feature] = []
    for sensor_type, rows in group_rows_by_sensor(channels).items():
        signal = window[rows].astype(np.float64)
        if sensor_type != "torque":
            signal -= signal.mean(axis=1, keepdims=True)
        features.append(
            Feature(f"{sensor_type}_level", _to_power_db(np.mean(signal**2)), "dB", tolerance=8)
        )
        if sensor_type == "torque":
            features += _iter_modulation_features(
                "torque_ripple_line", signal[0], RIPPLE_EDGES_HZ, rate_hz
            )
        elif sensor_type == "vibration":
            features += _iter_vibration_features(signal[0], rate_hz)
        else:
            features += _iter_ac_features(sensor_type, signal, rate_hz)
    return features


def _iter_ac_features(sensor_type: str, signal: FloatArray, rate_hz: float) -> Iterator[Feature]:
    """Yield the frequency, distortion, harmonics, unbalance and modulation of an AC `signal`."""
    bins, bin_hz = _compute_hann_fft(signal), rate_hz / signal.shape[1]
    power = np.sum(np.abs(bins) ** 2, axis=0) + 1e-30
    peak_bin = int(power.argmax())
    lobe = np.arange(max(peak_bin - 2, 0), min(peak_bin + 3, len(power)))
    supply_hz = max(float(np.average(lobe, weights=power[lobe])), 1) * bin_hz
    yield Feature(f"{sensor_type}_frequency", supply_hz, "Hz", tolerance=5)
    power_fraction = power / power.sum()
    # Below -30 dB one recorder differs from the next more than one motor does.
    yield Feature(
        f"{sensor_type}_distortion",
        _to_power_db(1.001 - power_fraction[lobe].sum()),
        "dB",
        tolerance=15,
    )
    for order in HARMONICS:
        centre = round(order * supply_hz / bin_hz)
        level = _to_power_db(power_fraction[max(centre - 2, 0) : centre + 3].sum())
        yield Feature(f"{sensor_type}_harmonic", level, "dB", order * supply_hz)
    if len(signal) > 1:
        phasors = np.append(bins[:, peak_bin], -bins[:, peak_bin].sum())[:3]
        negative, positive = sorted(
            (phasors @ ROTATE_120 ** (k * np.arange(3)) for k in (1, 2)), key=abs
        )
        ratio = complex(negative / (positive or 1))
        yield Feature(f"{sensor_type}_negative_sequence", abs(ratio), "ratio", tolerance=0.15)
        yield Feature(f"{sensor_type}_negative_sequence_real", ratio.real, "")
        yield Feature(f"{sensor_type}_negative_sequence_imaginary", ratio.imag, "")
    # Squaring moves the sidebands down to their distance from the fundamental.
    envelope = np.sum(signal**2, axis=0)
    yield from _iter_modulation_features(
        f"{sensor_type}_modulation", envelope, MODULATION_EDGES * supply_hz, rate_hz
    )


def _iter_modulation_features(
    name: str, envelope: FloatArray, edges_hz: FloatArray, rate_hz: float
) -> Iterator[Feature]:
    """Yield the strongest peak of `envelope` in each band, in dB relative to its RMS."""
    scale = len(envelope) / 4 * np.sqrt(np.mean(envelope**2))
    amplitude = np.abs(_compute_hann_fft(envelope - envelope.mean())) / (scale or 1)
    for value, frequency_hz in _iter_band_peaks(amplitude, edges_hz, rate_hz / len(envelope)):
        yield Feature(name, _to_power_db(value**2), "dB", frequency_hz)


def _iter_vibration_features(signal: FloatArray, rate_hz: float) -> Iterator[Feature]:
    """Yield the kurtosis, band levels and whitened envelope peaks of an acceleration `signal`."""
    kurtosis = np.mean(signal**4) / (np.mean(signal**2) ** 2 or 1)
    yield Feature("vibration_kurtosis", _to_power_db(kurtosis), "dB", tolerance=6)
    power = np.abs(_compute_hann_fft(signal)[1:]) ** 2 + 1e-30
    for index, band in enumerate(np.array_split(power / power.sum(), VIBRATION_BANDS)):
        centre_hz = (index + 0.5) / VIBRATION_BANDS * rate_hz / 2
        yield Feature(
            "vibration_band", _to_power_db(band.sum() + 1e-5), "dB", centre_hz, tolerance=12
        )

    # Whitening makes the envelope independent of a particular housing's resonances.
    bins = fft.rfft(signal)
    half_width = int(WHITENING_FRACTION * len(bins) / 2)
    sums = np.cumsum(np.pad(np.abs(bins) ** 2, (half_width + 1, half_width), "reflect"))
    bins /= np.sqrt(
        sums[2 * half_width + 1 :] - sums[: -2 * half_width - 1] + 1e-9 * sums[-1] + 1e-30
    )
    bins[: len(bins) // 8] = 0
    envelope = np.abs(fft.ifft(bins, len(signal)))
    fft_length = 4 * len(signal)
    taper = np.sqrt(np.hanning(len(signal)))
    amplitude = np.abs(fft.rfft((envelope - envelope.mean()) * taper, fft_length))
    noise_floor = np.median(amplitude[: int(2.5 * IMPACT_EDGES_HZ[-1] * fft_length / rate_hz)]) or 1
    for value, frequency_hz in _iter_band_peaks(amplitude, IMPACT_EDGES_HZ, rate_hz / fft_length):
        yield Feature(
            "vibration_impacts", _to_power_db((1 + value / noise_floor) ** 2), "dB", frequency_hz
        )


def _iter_band_peaks(
    amplitude: FloatArray, edges_hz: FloatArray, bin_hz: float
) -> Iterator[tuple[float, float]]:
    """Yield (amplitude, frequency in Hz) of the maximum in each band between `edges_hz`."""
    edges = np.clip(np.rint(edges_hz / bin_hz), 1, len(amplitude) - 1).astype(int).tolist()
    for low, high in pairwise(edges):
        peak = low + int(amplitude[low : max(high, low + 1)].argmax())
        yield float(amplitude[peak]), peak * bin_hz


def _compute_hann_fft(signal: FloatArray) -> NDArray[np.complex128]:
    return np.asarray(fft.rfft(signal * np.hanning(signal.shape[-1])))


def _to_power_db(power: float | np.floating) -> float:
    return float(10 * np.log10(power + 1e-12))
