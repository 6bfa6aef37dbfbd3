"""How far each feature is from the baseline. Nothing here changes the baseline."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from motord_models.baseline.model import Baseline, BaselineBin, Reference, predict_level
from motord_models.baseline.signature import SignatureComparator, SignatureResidual
from motord_models.baseline.spectra import SpectrumRise, compare_spectrum
from motord_models.baseline.winding import WindingResidual, compare_winding
from motord_models.dsp.spectrum import to_decibels
from motord_models.features.feature_set import FeatureSet
from motord_models.features.operating_point import OperatingPoint, find_nearest
from motord_models.features.wideband import Sensor, WidebandSpectrum
from motord_models.motor import Motor

FLUX_THIRD_KEY = "flux_third_db"
FLUX_ALLOWANCE_DB, VIBRATION_ALLOWANCE_DB = 2, 8
"""How much higher a healthy motor may measure at another speed or load. From simulation."""
MIN_SCALAR_LOAD = 0.75
"""Of rated current. Under it, torque and power factor vary widely within one bin. Empirical."""


class Rise(NamedTuple):
    value: float
    uncertainty: float


@dataclass(slots=True)
class Residuals:
    """None, or an empty collection, stands for a feature that is absent or has no reference."""

    baseline: Baseline
    local_bin: BaselineBin | None = None
    """The bin of the present operating point."""
    winding: WindingResidual | None = None
    flux_third: Rise | None = None
    signature: SignatureResidual | None = None
    vibration_bands: Sequence[Rise] = ()
    tones: Mapping[str, Rise] = field(default_factory=dict)
    """By location."""
    spectra: Mapping[Sensor, SpectrumRise] = field(default_factory=dict)
    scalars: Mapping[str, Rise] = field(default_factory=dict)
    """Of the features that no detector but `anomaly` reads, by baseline key."""

    @property
    def is_trusted(self) -> bool:
        """Whether the user has declared that the baseline is of a healthy motor."""
        return self.baseline.is_trusted

    def get_reference(self, key: str) -> Reference | None:
        """Return what `key` has measured at this very operating point."""
        return self.local_bin.get_reference(key) if self.local_bin else None


def format_band_key(band: int) -> str:
    return f"vibration_{band}_db"


def format_tone_key(location: str) -> str:
    return f"{location}_tone_db"


def collect_scalars(features: FeatureSet) -> dict[str, float]:
    """Return the scalar features that should not change at one operating point, by key."""
    scalars = {}
    if flux_v := features.measurements.flux_v:
        scalars["flux_db"] = to_decibels(flux_v)
    if features.load and features.load.current >= MIN_SCALAR_LOAD:
        if features.torque_nm:
            scalars["torque_db"] = to_decibels(features.torque_nm)
        if features.lag_rad:
            scalars["lag_rad"] = features.lag_rad
    return scalars


class BaselineComparator:
    """Compares features with a baseline. A spectrum that has not changed is not compared again."""

    def __init__(self, motor: Motor) -> None:
        self._motor, self._signatures = motor, SignatureComparator(motor)
        self._spectrum_rises: dict[Sensor, tuple[WidebandSpectrum, SpectrumRise | None]] = {}

    def compare_to_baseline(self, features: FeatureSet, baseline: Baseline) -> Residuals:
        """Return the deviation of each feature from `baseline`, which is not modified."""
        residuals = Residuals(baseline)
        if features.winding:
            residuals.winding = compare_winding(features, features.winding, baseline)
        if spectrum := features.spectra.load:
            residuals.signature = self._signatures.compare_spectrum(spectrum, baseline)
        if point := features.point:
            residuals.local_bin = baseline.find_bin(point)
            residuals.flux_third = _compare_flux_third(features, point, residuals)
            if features.spectra.vibration:
                _compare_vibration(features, features.spectra.vibration.bands_db, point, residuals)
            residuals.spectra = self._compare_spectra(features, baseline)
            residuals.scalars = {
                key: Rise(value - reference.mean, 2 * reference.spread)
                for key, value in collect_scalars(features).items()
                if (reference := residuals.get_reference(key))
            }
        return residuals

    def invalidate_results(self) -> None:
        """Drop the cached comparisons, because the baseline has been changed from outside."""
        self._signatures.invalidate_result()
        self._spectrum_rises.clear()

    def _compare_spectra(
        self, features: FeatureSet, baseline: Baseline
    ) -> dict[Sensor, SpectrumRise]:
        """Return each sensor's highest wideband rise over `baseline`, cached per spectrum."""
        rises = {}
        for sensor, spectrum in features.wideband.items():
            compared, rise = self._spectrum_rises.get(sensor, (None, None))
            if compared is not spectrum:
                rise = compare_spectrum(sensor, spectrum, baseline, self._motor)
                self._spectrum_rises[sensor] = spectrum, rise
            if rise:
                rises[sensor] = rise
        return rises


def _compute_rise(level_db: float, reference: Reference) -> Rise:
    """Return `level_db` less the reference's mean, with twice its spread as the uncertainty."""
    return Rise(level_db - reference.mean, 2 * reference.spread)


def _compare_flux_third(
    features: FeatureSet, point: OperatingPoint, residuals: Residuals
) -> Rise | None:
    """Return the rise in dB of the flux's third harmonic; None without it or a reference.

    The reference is from this operating point, else the one before an onset, else the neighbours.
    """
    if not features.flux_third:
        return None
    baseline, reference = residuals.baseline, residuals.get_reference(FLUX_THIRD_KEY)
    if not reference and residuals.winding and (onset := residuals.winding.onset):
        # A short's own current has moved the motor off the point that was learned.
        before = onset.reference
        previous = baseline.find_bin(OperatingPoint(before.supply_hz, before.amps, before.sensors))
        reference = previous.get_reference(FLUX_THIRD_KEY) if previous else None
    if not reference:
        neighbours = baseline.find_neighbours(FLUX_THIRD_KEY, point, residuals.local_bin)
        reference = predict_level(neighbours, FLUX_THIRD_KEY, FLUX_ALLOWANCE_DB)
    return reference and _compute_rise(features.flux_third.level_db, reference)


def _compare_vibration(
    features: FeatureSet, bands_db: Sequence[float], point: OperatingPoint, residuals: Residuals
) -> None:
    """Set `residuals.vibration_bands` and `tones` to their rises in dB over the baseline."""
    baseline, first_key = residuals.baseline, format_band_key(0)
    bins, allowance_db = [residuals.local_bin], 0
    if baseline.is_trusted:
        # A trusted recording stands for every speed, since it is all that there is.
        bins = [find_nearest(baseline.list_bins_with(first_key), point)]
    elif not residuals.get_reference(first_key):
        bins = [*baseline.find_neighbours(first_key, point, residuals.local_bin)]
        allowance_db = VIBRATION_ALLOWANCE_DB
    neighbours = list(filter(None, bins))
    references = [
        predict_level(neighbours, format_band_key(band), allowance_db)
        for band in range(len(bands_db))
    ]
    if references and references[0]:
        residuals.vibration_bands = [
            _compute_rise(level_db, reference or Reference(level_db, 0))
            for level_db, reference in zip(bands_db, references, strict=True)
        ]
    residuals.tones = {
        tone.location: _compute_rise(tone.level_db, reference)
        for tone in features.tones
        if (reference := predict_level(neighbours, format_tone_key(tone.location), allowance_db))
    }
