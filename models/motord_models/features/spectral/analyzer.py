"""Computes every spectrum that the live current and flux give, each when it is due."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from motord_models.conditioning.source_processor import Carrier, SourceProcessor
from motord_models.dsp.spectrum import SpectralPeak
from motord_models.dsp.vibration import VibrationSpectrum
from motord_models.features.request import AnalysisRequest
from motord_models.features.spectral.bearing import Impacts, find_in_current
from motord_models.features.spectral.envelope import (
    MIN_ENVELOPE_STEPS,
    EnvelopeSpectrum,
    TorqueSpectrum,
)
from motord_models.features.spectral.load_spectrum import LoadSpectrum, measure_load_spectrum
from motord_models.features.spectral.modulation import ModulationAnalysis, ModulationTracker
from motord_models.features.spectral.motor_components import MotorComponents
from motord_models.features.spectral.pole_pass import PolePassComponent
from motord_models.features.spectral.speed import SpeedEstimate
from motord_models.motor import Motor


@dataclass(slots=True)
class Spectra:
    has_sensor: bool = False
    """A current or the flux is live."""
    modulations: list[ModulationAnalysis] = field(default_factory=list)
    """Of the current first, then of the flux."""
    speed: SpeedEstimate | None = None
    slip_hz: float | None = None
    shaft_hz: float | None = None
    envelope: EnvelopeSpectrum | None = None
    load: LoadSpectrum | None = None
    bearing: tuple[str, SpectralPeak] | None = None
    """The highest peak at a defect frequency in the current, and that frequency's location."""
    torque: TorqueSpectrum | None = None
    vibration: VibrationSpectrum | None = None
    impacts: Impacts | None = None

    @property
    def lead(self) -> ModulationAnalysis | None:
        """The current's analysis or, without one, the flux's."""
        return self.modulations[0] if self.modulations else None


class SpectralAnalyzer:
    def __init__(self, motor: Motor) -> None:
        self._motor, self._defects = motor, motor.defects
        self._trackers: dict[Carrier, ModulationTracker] = {}
        self._envelope: EnvelopeSpectrum | None = None
        self._load: LoadSpectrum | None = None
        self._bearing: tuple[str, SpectralPeak] | None = None

    def analyze_sources(
        self,
        sources: Mapping[Carrier, SourceProcessor],
        supply_hz: float,
        lag_rad: float | None,
        request: AnalysisRequest,
    ) -> Spectra:
        """Update each spectrum that is due, and return the latest spectra and speed of `sources`.

        The first source gives the envelope, load and bearing spectra.
        """
        spectra, on_drive = Spectra(has_sensor=True), self._motor.is_on_drive(supply_hz)
        lead_sensor, lead_source = next(iter(sources.items()))
        if request.needs_short_window:
            self._get_tracker(lead_sensor, lead_source).request_short_window()
        for sensor, source in sources.items():
            tracker, lead = self._get_tracker(sensor, source), spectra.lead
            # Flux shows what a sharp peak in the current does, so then it is analysed less often.
            if request.is_quiet and lead and lead.is_sharp and tracker.can_pause:
                analysis = tracker.analysis
            else:
                speed = self._get_other_speed(sensor, sources, spectra)
                analysis = tracker.update_analysis(on_drive, lag_rad, speed, request)
            if analysis:
                spectra.modulations.append(analysis)
                if analysis.speed and not spectra.speed:
                    spectra.speed, spectra.slip_hz = analysis.speed, analysis.slip_hz
        if spectra.speed and spectra.speed.pole_pairs:
            spectra.shaft_hz = (supply_hz - (spectra.slip_hz or 0)) / spectra.speed.pole_pairs
        is_settled = request.is_signature_settled
        if not (self._envelope and self._envelope.is_current(lead_source, is_settled=is_settled)):
            self._renew_envelope(lead_sensor, lead_source, spectra)
        spectra.envelope, spectra.load, spectra.bearing = self._envelope, self._load, self._bearing
        return spectra

    def buffer_sources(self, sources: Mapping[Carrier, SourceProcessor]) -> None:
        """Analyse nothing, but keep the history, so that a later analysis has a long window."""
        for sensor, source in sources.items():
            self._get_tracker(sensor, source).buffer_steps()

    def _get_tracker(self, sensor: Carrier, source: SourceProcessor) -> ModulationTracker:
        """Return the tracker of `sensor`, creating a new one if it has none for this `source`."""
        tracker = self._trackers.get(sensor)
        if tracker is None or tracker.source is not source:
            tracker = self._trackers[sensor] = ModulationTracker(sensor, source, self._motor)
        return tracker

    def _get_other_speed(
        self, sensor: Carrier, sources: Mapping[Carrier, SourceProcessor], spectra: Spectra
    ) -> SpeedEstimate | None:
        """Return the speed that the other sensor has measured from its shaft component."""
        flux = self._trackers.get("flux") if sensor == "current" and "flux" in sources else None
        speed = flux.analysis.speed if flux and flux.analysis and flux.is_fresh else spectra.speed
        return speed if speed and speed.shaft else None

    def _renew_envelope(self, sensor: Carrier, source: SourceProcessor, spectra: Spectra) -> None:
        """Recompute the cached envelope, load spectrum and bearing peak; None if too few steps."""
        self._envelope = self._load = self._bearing = None
        weights = source.get_weights(sensor)
        if source.settled_steps <= MIN_ENVELOPE_STEPS or weights is None:
            return
        self._envelope = envelope = EnvelopeSpectrum(sensor, source, weights)
        motor_components = MotorComponents(
            envelope, spectra.slip_hz, self._motor.pole_pairs, self._list_load_like_hz(spectra)
        )
        self._load = measure_load_spectrum(envelope, self._motor, motor_components)
        if sensor == "current" and self._defects and spectra.shaft_hz:
            spectrum, supply_hz = envelope.spectrum, envelope.supply_hz
            self._bearing = find_in_current(spectrum, supply_hz, spectra.shaft_hz, self._defects)

    def _list_load_like_hz(self, spectra: Spectra) -> list[float]:
        """Return those of the motor's own frequencies at which the angle shows a load."""
        frequencies_hz = []
        if lead := spectra.lead:
            if lead.shaft and lead.shaft.is_like_load and spectra.shaft_hz and self._motor.driven:
                frequencies_hz.append(spectra.shaft_hz)
            component = lead.pole_pass
            if isinstance(component, PolePassComponent) and component.modulation.is_like_load:
                frequencies_hz.append(component.modulation.frequency_hz)
        return frequencies_hz
