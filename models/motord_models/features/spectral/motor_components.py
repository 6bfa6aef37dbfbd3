"""The motor's own frequencies in the envelope, so that none is taken for the load's."""

from math import remainder

from motord_models.dsp.spectrum import SpectralPeak
from motord_models.features.spectral.envelope import EnvelopeSpectrum

ECCENTRIC_DB = -40
"""A shaft component this high has many harmonics, and products with the supply's. From simulation.
"""
MIN_CARRIER_DB = -48
"""A product is compared with the components that make it, but with no lower level. Empirical."""
UNKNOWN_SLIP = 0.03
"""As a fraction, where none is measured. It is also that guess's tolerance. Empirical."""
MIRRORED_DB = 15
"""An unbalance mirrors each component around twice the line frequency, this much lower. Empirical.
"""


class MotorComponents:
    def __init__(
        self,
        envelope: EnvelopeSpectrum,
        slip_hz: float | None,
        pairs: int | None,
        load_like_hz: list[float],
    ) -> None:
        """`load_like_hz` are those of the motor's own frequencies whose angle shows a load."""
        spectrum, self._supply_hz = envelope.spectrum, envelope.supply_hz
        self._spectrum = spectrum
        self._tolerance_hz, self._load_like_hz = 2 * spectrum.bin_hz, load_like_hz
        self._pole_pass_hz = 2 * (slip_hz or 0)
        pole_pass = (
            spectrum.find_peak(0.97 * self._pole_pass_hz, 1.03 * self._pole_pass_hz)
            if slip_hz
            else None
        )
        self._pole_pass_db = pole_pass.level_db if pole_pass else -100
        self.shaft_hz, self._error_hz, self._is_eccentric = None, 0.0, False
        self._shaft_db = -100.0
        if pairs:
            guess_hz = UNKNOWN_SLIP * self._supply_hz
            self.shaft_hz = (self._supply_hz - (guess_hz if slip_hz is None else slip_hz)) / pairs
            self._error_hz = (guess_hz if slip_hz is None else 0.04 * slip_hz) / pairs
            shaft = spectrum.find_peak(
                self.shaft_hz - self._error_hz, self.shaft_hz + self._error_hz
            )
            self._shaft_db = shaft.level_db if shaft else -100
            self._is_eccentric = self._shaft_db > ECCENTRIC_DB and not self._is_load_like(
                self.shaft_hz
            )

    def is_shaft_order(self, peak_hz: float) -> bool:
        """Return whether `peak_hz` is a multiple of the running speed. False if that is unknown."""
        if not self.shaft_hz or peak_hz < self.shaft_hz / 2:
            return False
        return self._is_near(remainder(peak_hz, self.shaft_hz), peak_hz / self.shaft_hz)

    def matches_peak(self, peak: SpectralPeak, *, is_named: bool) -> bool:
        """Return whether `peak` is a supply, pole-pass or shaft harmonic, or a product of those.

        If it `is_named` as a driven part, only the main components count.
        """
        peak_hz, supply_hz, pole_pass_hz = peak.frequency_hz, self._supply_hz, self._pole_pass_hz
        if self._is_load_like(peak_hz):
            return False
        if peak_hz > supply_hz / 2 and self._is_near(remainder(peak_hz, supply_hz)):
            return True
        if peak_hz > supply_hz and self._is_mirrored(peak):
            return True
        if (
            pole_pass_hz
            and abs(remainder(peak_hz, pole_pass_hz)) < self._tolerance_hz + 0.02 * peak_hz
        ):
            is_harmonic = peak_hz < 4.5 * pole_pass_hz and peak.level_db < self._pole_pass_db - 3
            if is_harmonic or round(peak_hz / pole_pass_hz) == 1:
                return True
        if not (shaft_hz := self.shaft_hz):
            return False
        products = (
            _ECCENTRIC_PRODUCTS
            if self._is_eccentric
            else _SHAFT_HARMONICS
            if is_named
            else _NOMINAL_PRODUCTS
        )
        if peak.level_db > max(self._shaft_db, self._pole_pass_db, MIN_CARRIER_DB) + 6:
            products = _SHAFT_HARMONICS[
                :1
            ]  # No product is higher than the components that make it.
        return any(
            self._is_near(
                peak_hz - abs(carrier * supply_hz + order * shaft_hz + beats * pole_pass_hz),
                abs(order),
            )
            for carrier, order, beats in products
        )

    def _is_mirrored(self, peak: SpectralPeak) -> bool:
        """Return whether `peak` is the image of a far higher one, twice the supply away."""
        source_hz = abs(peak.frequency_hz - 2 * self._supply_hz)
        source = self._spectrum.find_peak(
            source_hz - self._tolerance_hz, source_hz + self._tolerance_hz
        )
        return source is not None and source.level_db > peak.level_db + MIRRORED_DB

    def _is_near(self, error_hz: float, shaft_order: float = 0) -> bool:
        """Return whether `error_hz` is within two bins plus `shaft_order` speed errors."""
        return abs(error_hz) < self._tolerance_hz + shaft_order * self._error_hz

    def _is_load_like(self, peak_hz: float) -> bool:
        """Return whether `peak_hz` is at a motor frequency whose modulation angle shows a load."""
        return any(self._is_near(peak_hz - other_hz) for other_hz in self._load_like_hz)


# Multiples of the supply frequency, of the shaft's, and of twice the slip.
_SHAFT_HARMONICS = [(0, order, 0) for order in (1, 2, 3)]
_NOMINAL_PRODUCTS = [
    *((0, order, beats) for order in (1, 2, 3) for beats in range(-2, 3)),
    *((carrier, order, 0) for carrier in (1, 2, 4, 6) for order in (-2, -1, 1, 2)),
    *((carrier, 0, beats) for carrier in (2, 4, 6) for beats in (-2, -1, 1, 2)),
]
_ECCENTRIC_PRODUCTS = _NOMINAL_PRODUCTS + [
    (carrier, order, 0) for carrier in (0, 2, 4, 6) for order in range(-8, 9)
]
