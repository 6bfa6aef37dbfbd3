"""Measures a running motor: fills a feature set from whichever sensors are live."""

from math import cos, sqrt

from motord_drivers.signals import CURRENTS, VOLTAGES
from motord_models.conditioning.source_processor import Carrier, SourceProcessor
from motord_models.dsp.spectrum import to_decibels
from motord_models.dsp.vibration import VibrationSpectrum
from motord_models.features.feature_set import FeatureSet, Harmonic
from motord_models.features.load import SUSTAINED_S, LoadMeter, estimate_relative_torque
from motord_models.features.nameplate import estimate_slip_hz
from motord_models.features.operating_point import OperatingPoint
from motord_models.features.request import AnalysisRequest
from motord_models.features.sensors import Sensors
from motord_models.features.spectral.analyzer import SpectralAnalyzer
from motord_models.features.spectral.bearing import find_impacts
from motord_models.features.spectral.envelope import TorqueSpectrum
from motord_models.features.spectral.tones import find_tones
from motord_models.features.time_window import TimeWindow
from motord_models.features.usage import PowerMeter, compute_voltage_thd
from motord_models.features.winding.change_point import WindingFeatures
from motord_models.features.winding.supply_unbalance import measure_supply_unbalance
from motord_models.measurements import Measurements
from motord_models.motor import Motor

PLAUSIBLE_LAG_RAD = 0.15, 1.55
"""An induction motor's range. Outside it, the voltages are not of the currents' own phases.
Empirical.
"""


class RunningMeter:
    def __init__(self, motor: Motor) -> None:
        self._motor, self._defects = motor, motor.defects
        self._analyzer = SpectralAnalyzer(motor)
        self.load = LoadMeter(motor)
        self._voltages = TimeWindow[float](SUSTAINED_S)

    def fill_features(
        self,
        features: FeatureSet,
        sensors: Sensors,
        winding: WindingFeatures | None,
        power: PowerMeter | None,
        request: AnalysisRequest,
    ) -> None:
        """Write a running motor's operating point, spectra, load and measurements into `features`.

        With a lost phase, only the frequency, lag, phase loss and measurements are written.
        """
        current = sensors.current if sensors.current and sensors.current.currents else None
        features.supply_hz = sensors.lead.run.compute_supply_hz() if sensors.lead else None
        lag_rad, watts = (power.compute_lag_rad(), power.watts) if power else (None, None)
        if lag_rad and PLAUSIBLE_LAG_RAD[0] < abs(lag_rad) < PLAUSIBLE_LAG_RAD[1]:
            features.lag_rad = abs(lag_rad)
        if current and current.currents:
            features.lost_phase = current.lost_phase
            features.lost_steps = current.unbroken_steps + 1
            if winding or current.lost_phase is not None:
                deficit = current.current_sensors.compute_phase_deficit(
                    current.frame, current.currents
                )
                features.phase_deficit = deficit
        if features.lost_phase is None:
            flux = _validate_flux(features, sensors.flux)
            self._locate_point(features, current, winding)
            self._analyze_spectra(features, current, flux, request)
            self._measure_torque(features, sensors.torque)
            if current:
                features.winding = winding
                self._measure_load(features, current, watts)
            self._measure_voltage(features, sensors.voltage)
            _measure_flux_third(features, flux)
            self._analyze_vibration(features, sensors.vibration_spectrum)
            features.has_valid_sensors = True
        features.measurements = _collect_measurements(features, sensors, watts)

    def _locate_point(
        self, features: FeatureSet, current: SourceProcessor | None, winding: WindingFeatures | None
    ) -> None:
        """Set `features.point` and `on_drive` from the line frequency and the current.

        With no line frequency, set the point and the shaft frequency from the configured `rpm`.
        """
        if supply_hz := features.supply_hz:
            features.on_drive = self._motor.is_on_drive(supply_hz)
            if winding:
                components = winding.components
                features.point = OperatingPoint(supply_hz, components.amps, components.sensors)
            else:
                features.point = OperatingPoint(
                    supply_hz, current.run.compute_level() if current else None
                )
        elif self._motor.rpm:
            features.spectra.shaft_hz = self._motor.rpm / 60
            features.point = OperatingPoint(features.spectra.shaft_hz, None)

    def _analyze_spectra(
        self,
        features: FeatureSet,
        current: SourceProcessor | None,
        flux: SourceProcessor | None,
        request: AnalysisRequest,
    ) -> None:
        """Set `features.clipped` and `spectra` from current and flux. If shed, only buffer them."""
        live: dict[Carrier, SourceProcessor] = {}
        if current:
            live["current"] = current
            features.clipped += ("current",) * current.is_clipped(CURRENTS)
        if flux:
            live["flux"] = flux
            features.clipped += ("flux",) * flux.is_clipped(("flux",))
        if features.is_shed:
            self._analyzer.buffer_sources(live)
        elif live and features.supply_hz:
            features.spectra = self._analyzer.analyze_sources(
                live, features.supply_hz, features.lag_rad, request
            )

    def _measure_load(
        self, features: FeatureSet, current: SourceProcessor, watts: float | None
    ) -> None:
        """Set `features.load` and `scales_disagree`, if the operating point has a current."""
        if (point := features.point) and point.amps:
            lead = features.spectra.lead
            slip_hz = lead.get_slip_at(point.amps) if lead else None
            torque = estimate_relative_torque(
                self._motor, point.supply_hz, watts, slip_hz, features.torque_nm
            )
            features.load = self.load.measure_load(current, features.time_s, point.amps, torque)
            features.scales_disagree = any(
                fault == "mismatch" for _, fault in current.sensor_faults
            )

    def _measure_torque(self, features: FeatureSet, source: SourceProcessor | None) -> None:
        """Set `features.torque_nm` and, unless shed, its lazy spectrum, if the sensor is live."""
        if source and source.is_live("torque"):
            features.torque_nm = abs(source.compute_mean("torque"))
            if features.supply_hz and not features.is_shed:
                features.spectra.torque = TorqueSpectrum(source, features.supply_hz)

    def _measure_voltage(self, features: FeatureSet, source: SourceProcessor | None) -> None:
        """Set `features.supply_unbalance` and the 10 s `voltage_range`.

        Without valid voltages, clear that window, and report a problem if they are wired.
        """
        if source is None or (voltages := source.voltages) is None:
            self._voltages.clear_values()
            if source:
                problem = "the voltages show no three-phase supply: check their sensors"
                features.problems[problem] = "off_spec"
            return
        components = features.winding.components if features.winding else None
        features.supply_unbalance = measure_supply_unbalance(voltages, components, self._motor)
        if rated_volts := self._motor.rated_volts:
            self._voltages.append_value(features.time_s, voltages.peak * sqrt(3 / 2) / rated_volts)
            features.voltage_range = min(self._voltages.values), max(self._voltages.values)

    def _analyze_vibration(self, features: FeatureSet, vibration: VibrationSpectrum | None) -> None:
        """Store `vibration`, its tones and its bearing impacts in `features`, unless shed.

        If it shows no rotation, report a problem instead.
        """
        if vibration is None or features.is_shed:
            return
        if not vibration.is_rotating:
            features.problems["vibration shows nothing turning: check its sensor"] = "off_spec"
            return
        features.spectra.vibration = vibration
        if shaft_hz := features.spectra.shaft_hz or _infer_shaft_hz(features):
            features.vibration_shaft_hz = shaft_hz
            features.tones = find_tones(vibration.tones, self._motor, shaft_hz)
            if self._defects:
                features.spectra.impacts = find_impacts(vibration, self._defects, shaft_hz)


def _infer_shaft_hz(features: FeatureSet) -> float | None:
    """Return the running speed from the config, for where no spectral component gives it."""
    motor = features.motor
    if motor.rpm:
        return motor.rpm / 60
    slip_hz = estimate_slip_hz(motor, features.load.current if features.load else None)
    if features.supply_hz and motor.pole_pairs and slip_hz is not None:
        return (features.supply_hz - slip_hz) / motor.pole_pairs
    return None


def _validate_flux(features: FeatureSet, source: SourceProcessor | None) -> SourceProcessor | None:
    """Return `source` if its flux is usable, otherwise None.

    Flux that is only noise is recorded as a sensor fault, and flux with no supply as a problem.
    """
    if source and source.state == "running" and source.is_live("flux"):
        if source.compute_noise_ratio("flux") < 1:
            return source
        source.sensor_faults.add(("flux", "dead"))
    elif source and source.state == "stopped":
        features.problems["flux shows no supply: check its coil and lead"] = "off_spec"
    return None


def _measure_flux_third(features: FeatureSet, flux: SourceProcessor | None) -> None:
    """Set `features.flux_third` to the flux's third harmonic, unless clipped or under the noise."""
    if flux and "flux" not in features.clipped:
        third = flux.compute_third_harmonic(("flux",))
        if third >= flux.compute_noise_ratio("flux"):
            frequency_hz = 3 * (flux.run.compute_supply_hz() or 0)
            features.flux_third = Harmonic(to_decibels(third), frequency_hz)


def _collect_measurements(
    features: FeatureSet, sensors: Sensors, watts: float | None
) -> Measurements:
    """Return the rounded operating values for a verdict: speed, slip, sensor levels and power."""
    measurements, spectra = Measurements(), features.spectra
    if supply_hz := features.supply_hz:
        measurements.supply_hz = round(supply_hz, 3)
        measurements.slip = (
            None if spectra.slip_hz is None else round(spectra.slip_hz / supply_hz, 5)
        )
    measurements.speed_rpm = spectra.shaft_hz and round(60 * spectra.shaft_hz, 1)
    measurements.torque_nm = features.torque_nm and round(features.torque_nm, 3)
    if sensors.current and sensors.current.currents:
        measurements.current_a = sensors.current.list_rms(CURRENTS)
    if voltage := sensors.voltage:
        measurements.voltage_v = voltage.list_rms(VOLTAGES)
        measurements.voltage_thd = (
            round(compute_voltage_thd(voltage), 4) if voltage.voltages else None
        )
    if sensors.flux:
        (measurements.flux_v,) = sensors.flux.list_rms(("flux",))
    if vibration := sensors.vibration_spectrum:
        measurements.vibration_g = round(vibration.rms_g, 4)
        measurements.vibration_mm_s = round(vibration.velocity_mm_s, 2)
    if watts is not None:
        measurements.power_kw = float(f"{watts / 1000:.4g}")
        measurements.power_factor = features.lag_rad and round(cos(features.lag_rad), 3)
    return measurements
