"""Severities of the pole-pass, running-speed and load peaks, against frozen thresholds."""

from math import remainder

from motord_models.dsp.spectrum import MIN_PEAK_BIN, SpectralPeak, Spectrum
from motord_models.inference.envelope_1.spectra import Sidebands
from motord_models.inference.envelope_1.speed import MAX_SLIP_HZ, ShaftSpeed

MIN_SNR_DB = 18
MIN_ROTOR_WINDOW_S = 3.7
MIN_SIDEBAND_HZ, MIN_OSCILLATION_HZ, LOW_BAND_FRACTION = 1.5, 0.6, 0.4
# Early, warning and alarm, in dB.
THRESHOLDS_DB = {
    "rotor_line": (-57, -55, -45),
    "shaft_line": (-40, -35, -29),
    "oscillation_line": (-42, -34, -22),
    "flux_rotor_line": (-45, -42, -30),
    "flux_shaft_line": (-34, -29, -23),
    "flux_oscillation_line": (-50, -42, -30),
}


class EnvelopePeakEvaluator:
    def __init__(
        self, sensor: str, spectrum: Spectrum, supply_hz: float, speed: ShaftSpeed | None
    ) -> None:
        self._spectrum, self._supply_hz, self._speed = spectrum, supply_hz, speed
        self._prefix, self._no_load_offset_db = ("flux_", 0) if sensor == "flux" else ("", 4)
        self._severities: dict[str, float] = {}
        self._explained_hz: list[float] = []
        self._guard_hz = 0.0

    def compute_severities(self, sidebands: Sidebands | None) -> dict[str, float]:
        """Return severities by indicator name: 1 at the warning threshold and 2 at the alarm's."""
        speed = self._speed
        slip = speed or self._estimate_slip_from_sidebands(sidebands)
        self._explained_hz = self._predict_component_frequencies(slip) if slip else []
        if self._prefix:
            # A coil picks up the mains too, which beats against a drive's frequency.
            self._explained_hz += [abs(self._supply_hz - mains_hz) for mains_hz in (50, 60)]
        self._guard_hz = slip.slip_error_hz if slip else 0
        low_band_peak = self._spectrum.find_peak(
            0, LOW_BAND_FRACTION * self._supply_hz, self._explained_hz, self._guard_hz
        )
        if (
            slip
            and (peak := self._find_pole_pass_peak(self._spectrum, slip))
            and not self._is_rotor_peak_masked(peak, slip, low_band_peak)
        ):
            no_load_weight = min(max((2 - slip.slip_hz) / 1.7, 0), 1)
            self._record_severity("rotor_line", peak, -self._no_load_offset_db * no_load_weight)
            if sidebands and 2 * slip.slip_hz >= MIN_SIDEBAND_HZ:
                self._record_sideband_severity(sidebands, peak, slip)
        if speed and speed.shaft_hz and speed.peak:
            self._record_severity(
                "shaft_line", speed.peak, 6 * (max(self._severities.values(), default=0) >= 1)
            )
        if low_band_peak and not (
            low_band_peak.level_db >= self._get_thresholds("oscillation_line")[0]
            and (
                low_band_peak.frequency_hz < MIN_OSCILLATION_HZ
                or self._is_possible_alias(low_band_peak)
            )
        ):
            self._record_severity("oscillation_line", low_band_peak, 0)
        return self._severities

    def _get_thresholds(self, name: str) -> tuple[int, int, int]:
        return THRESHOLDS_DB[self._prefix + name]

    def _record_severity(self, name: str, peak: SpectralPeak, shift_db: float) -> None:
        """Store the severity of `peak` less `shift_db`, unless it would warn at a low SNR."""
        _, warning_db, alarm_db = self._get_thresholds(name)
        severity = 1 + (peak.level_db - shift_db - warning_db) / (alarm_db - warning_db)
        if severity < 1 or peak.exceeds_noise_floor(MIN_SNR_DB):
            self._severities[self._prefix + name] = severity

    def _is_possible_alias(self, peak: SpectralPeak) -> bool:
        """Return whether a higher band has an unexplained peak stronger than `peak`.

        That indicates aliased harmonics, which can produce peaks at any frequency.
        """
        supply_hz, speed = self._supply_hz, self._speed
        shaft_hz = speed.peak.frequency_hz if speed and speed.peak else 0
        expected_hz = [abs(k * supply_hz - n * shaft_hz) for k in (0, 1, 2) for n in range(9)]
        band = LOW_BAND_FRACTION * supply_hz, 1.9 * supply_hz
        other_peak = self._spectrum.find_peak(
            *band, self._explained_hz + expected_hz, self._guard_hz
        )
        return other_peak is not None and other_peak.level_db > peak.level_db

    def _is_rotor_peak_masked(
        self, peak: SpectralPeak, slip: ShaftSpeed, low_band_peak: SpectralPeak | None
    ) -> bool:
        """Return whether a short window, the load, the shaft or aliasing masks `peak`."""
        bin_hz, shaft_peak = self._spectrum.bin_hz, slip.peak
        is_load_harmonic = (
            low_band_peak is not None
            and low_band_peak.level_db > max(peak.level_db + 6, -46)
            and abs(remainder(2 * slip.slip_hz, low_band_peak.frequency_hz)) < 3 * bin_hz
        )
        exceeds_early_threshold = (
            peak.level_db >= self._get_thresholds("rotor_line")[0] - self._no_load_offset_db
        )
        # With two poles, the shaft's second harmonic folds through zero on to the lower sideband.
        is_folded = (
            shaft_peak is not None
            and shaft_peak.frequency_hz > 0.7 * self._supply_hz
            and shaft_peak.level_db > max(self._get_thresholds("shaft_line")[0], peak.level_db + 6)
        )
        is_short = 1 / bin_hz < MIN_ROTOR_WINDOW_S
        return (
            is_short
            or is_load_harmonic
            or is_folded
            or (exceeds_early_threshold and self._is_possible_alias(peak))
        )

    def _record_sideband_severity(
        self, sidebands: Sidebands, peak: SpectralPeak, slip: ShaftSpeed
    ) -> None:
        if not peak.exceeds_noise_floor(MIN_SNR_DB):
            peak = self._find_pole_pass_peak(sidebands.compute_fm_spectrum(), slip) or peak
        level_db = max(sidebands.compute_levels_db(peak.frequency_hz))
        if level_db < -48 or peak.exceeds_noise_floor(MIN_SNR_DB):
            self._severities["rotor_sideband"] = 1 + (level_db + 48) / 9

    def _estimate_slip_from_sidebands(self, sidebands: Sidebands | None) -> ShaftSpeed | None:
        """Return the slip if the strongest low-frequency peak has a dominant lower sideband.

        A load oscillation produces two equal sidebands; a rotor fault mainly the lower one.
        """
        peak = self._spectrum.find_peak(0, 2 * MAX_SLIP_HZ)
        if (
            sidebands
            and peak
            and peak.frequency_hz >= MIN_SIDEBAND_HZ
            and peak.exceeds_noise_floor(MIN_SNR_DB)
        ):
            lower_db, upper_db = sidebands.compute_levels_db(peak.frequency_hz)
            if lower_db > upper_db + 6:
                return ShaftSpeed(peak.frequency_hz / 2, None, self._spectrum.bin_hz / 2, None)
        return None

    @staticmethod
    def _find_pole_pass_peak(spectrum: Spectrum, slip: ShaftSpeed) -> SpectralPeak | None:
        pole_pass_hz, error_hz = 2 * slip.slip_hz, 2 * slip.slip_error_hz
        if pole_pass_hz < MIN_PEAK_BIN * spectrum.bin_hz:
            return None
        return spectrum.find_peak(pole_pass_hz - error_hz, pole_pass_hz + error_hz)

    def _predict_component_frequencies(self, slip: ShaftSpeed) -> list[float]:
        """Return the frequencies in Hz at which the rotor and the shaft produce peaks."""
        pole_pass_hz, rotor_peak = 2 * slip.slip_hz, self._find_pole_pass_peak(self._spectrum, slip)
        frequencies_hz = [pole_pass_hz]
        if rotor_peak and rotor_peak.level_db > -56 and rotor_peak.exceeds_noise_floor(6):
            frequencies_hz = [order * rotor_peak.frequency_hz for order in (1, 2, 3, 4)]
        if slip.peak:
            shaft_hz = slip.peak.frequency_hz
            frequencies_hz += [2 * shaft_hz] + [
                shaft_hz + order * pole_pass_hz for order in range(-2, 3)
            ]
        return frequencies_hz
