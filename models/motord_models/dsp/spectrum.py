"""Peak detection and measurement in a Hann-windowed spectrum."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import log10

from motord_drivers.signals import Samples

LOBE_BINS = 2
NOISE_FLOOR_BINS = 14
HANN_BANDWIDTH_BINS = 1.5
MIN_PEAK_BIN = 3
"""Below this bin, a peak is indistinguishable from a drifting mean."""


def to_decibels(amplitude: float) -> float:
    """Return the `amplitude` ratio in dB, with a minimum of -140 dB."""
    return -140 if amplitude < 1e-7 else 20 * log10(amplitude)


@dataclass(slots=True)
class SpectralPeak:
    frequency_hz: float
    level_db: float
    amplitude: Samples
    """The amplitudes of the whole spectrum that contains the peak."""
    bin_index: int

    def exceeds_noise_floor(self, min_snr_db: float) -> bool:
        """Return whether this is a local maximum at least `min_snr_db` above the noise floor.

        The noise floor is the higher of the median amplitudes on the peak's two sides.
        """
        start = max(1, self.bin_index - NOISE_FLOOR_BINS)
        neighbourhood, centre = (
            self.amplitude[start : self.bin_index + NOISE_FLOOR_BINS + 1].tolist(),
            self.bin_index - start,
        )
        left, right = (
            sorted(neighbourhood[: max(1, centre - LOBE_BINS)]),
            sorted(neighbourhood[centre + LOBE_BINS + 1 :]),
        )
        noise_floor = max(left[(len(left) - 1) // 2], right[len(right) // 2])
        peak_amplitude = neighbourhood[centre]
        return bool(
            neighbourhood[centre - 1] <= peak_amplitude >= neighbourhood[centre + 1]
            and peak_amplitude >= noise_floor * 10 ** (min_snr_db / 20)
        )


@dataclass(slots=True)
class Spectrum:
    amplitude: Samples
    scale: float
    """Factor that converts `amplitude` to a fraction of the signal's mean."""
    bin_hz: float

    @property
    def max_frequency_hz(self) -> float:
        """The upper edge of the decimation filter's passband."""
        return 0.72 * len(self.amplitude) * self.bin_hz

    def find_peak(
        self, low_hz: float, high_hz: float, excluded_hz: Iterable[float] = (), guard_hz: float = 0
    ) -> SpectralPeak | None:
        """Return the strongest bin from `low_hz` to `high_hz`, with interpolated frequency.

        Bins within a main lobe plus `guard_hz` of any of `excluded_hz` are ignored. Return None if
        no nonzero bin remains.
        """
        first_bin = max(round(low_hz / self.bin_hz), MIN_PEAK_BIN)
        band = self.amplitude[
            first_bin : round(min(high_hz, self.max_frequency_hz) / self.bin_hz) + 1
        ]
        guard_bins = LOBE_BINS + guard_hz / self.bin_hz
        for frequency_hz in excluded_hz:
            centre = frequency_hz / self.bin_hz - first_bin
            if -guard_bins < centre < len(band) + guard_bins:
                band = band.copy() if band.base is not None else band
                band[max(0, round(centre - guard_bins)) : round(centre + guard_bins) + 1] = 0
        if not len(band) or not band[offset := int(band.argmax())]:
            return None

        peak_bin = first_bin + offset
        below, peak_amplitude, above = self.amplitude[peak_bin - 1 : peak_bin + 2].tolist()
        power = (
            below * below + peak_amplitude * peak_amplitude + above * above
        ) / HANN_BANDWIDTH_BINS
        # Exact for a steady tone under a Hann window.
        bin_offset = 2 * (above - below) / (below + 2 * peak_amplitude + above)
        level_db = to_decibels(power**0.5 * self.scale)
        return SpectralPeak(
            (peak_bin + bin_offset) * self.bin_hz, level_db, self.amplitude, peak_bin
        )
