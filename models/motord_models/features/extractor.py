"""One motor's sensors, taken together: is it running, and what do they show?"""

from collections.abc import Mapping, Sequence

from motord_drivers.signals import CURRENTS, Role, Samples
from motord_models.conditioning.source_processor import SourceProcessor
from motord_models.features.feature_set import FeatureSet
from motord_models.features.motor_state import (
    MAY_BE_HUM,
    StateClassifier,
    has_motor_currents,
    has_motor_features,
)
from motord_models.features.request import AnalysisRequest
from motord_models.features.running import RunningMeter
from motord_models.features.sensors import Sensors, drain_sensor_faults
from motord_models.features.usage import Usage, UsageMeter
from motord_models.features.wideband import Sensor, WidebandAnalyzer, WidebandSpectrum, get_sensor
from motord_models.features.winding.change_point import DIP_STEPS, ChangePointDetector, Onset
from motord_models.measurements import Measurements
from motord_models.motor import Motor

LEADING_ORDER: tuple[Sensor, ...] = ("current", "flux", "vibration", "voltage", "torque")


class FeatureExtractor:
    """Call `process_step` for every 0.2 s of each source, and `extract_features` once a second."""

    def __init__(
        self,
        motor: Motor,
        roles: Mapping[str, Sequence[Role]],
        onset: Onset | None = None,
        usage: Usage | None = None,
    ) -> None:
        self._motor, self._roles = motor, roles
        self._source_names: dict[str, str] = {
            get_sensor(role): source for source, group in roles.items() for role in group
        }
        self.leading_source = next(
            self._source_names[sensor] for sensor in LEADING_ORDER if sensor in self._source_names
        )
        """The source whose samples say most about the motor, and so pace its verdicts."""
        self._sources: dict[str, SourceProcessor] = {}
        self._wideband: dict[str, WidebandAnalyzer] = {}
        self.change_points = ChangePointDetector(motor, onset)
        self.usage = UsageMeter(motor, usage or Usage())
        self._meter, self._states = RunningMeter(motor), StateClassifier(motor)
        self._request, self._time_s = AnalysisRequest(), 0.0
        self._was_halted, self._is_proven = True, False

    def connect_source(self, source: str, rate_hz: float) -> SourceProcessor:
        """Create, register and return a new processor for `source`, replacing any earlier one."""
        processor = SourceProcessor(self._roles[source], rate_hz, self._motor)
        self._sources[source], self._wideband[source] = processor, WidebandAnalyzer(processor)
        if source == self.leading_source:
            self.usage.connect_source(processor)
        self.restart_source(source)
        return processor

    def restart_source(self, source: str) -> None:
        """Start new windows, because the source's next sample does not follow its last."""
        self._sources[source].reset_state()
        if source == self.leading_source:
            self.change_points.recent.clear()
            self.usage.starts.abort_start()

    def apply_request(self, request: AnalysisRequest) -> None:
        """Store `request` for the next analyses, and record its decision on a pending onset."""
        self._request = request
        if request.onset_is_short is not None:
            self.change_points.record_decision(is_short=request.onset_is_short)

    def process_step(
        self, source: str, raw: Samples, clipped_rows: frozenset[int] = frozenset()
    ) -> bool:
        """Feed 0.2 s of `source` to its analysers; return whether to diagnose immediately.

        That is so for a step of the negative sequence, a stop, a lost phase, or the first steps
        against a trusted baseline. Only the leading source advances time, usage and change-point
        detection.
        """
        processor = self._sources[source]
        components = processor.process_step(raw, clipped_rows)
        self._wideband[source].process_step()
        if source != self.leading_source:
            return False
        self._time_s += processor.tracker.step_s
        self.usage.process_step(processor)
        if not processor.current_sensors.rows:
            return False
        self._meter.load.process_step(processor)
        self._is_proven = self._is_proven or has_motor_currents(processor, components)
        if components and processor.state == "running":
            self._was_halted = False
            is_first = self._request.has_trusted_baseline and processor.unbroken_steps <= 2
            return self.change_points.process_step(components, processor) or is_first
        self.change_points.recent.clear()
        has_lost_phase = processor.lost_phase is not None
        is_halted = processor.state in ("stopped", None) or has_lost_phase
        has_halted, self._was_halted = is_halted and not self._was_halted, is_halted
        return has_halted or (has_lost_phase and processor.unbroken_steps == DIP_STEPS - 1)

    def get_sensors(self) -> Sensors:
        """Return the processor of each sensor type whose source has delivered samples."""
        live = {name: source for name, source in self._sources.items() if source.has_signal}
        return Sensors(**{sensor: live.get(name) for sensor, name in self._source_names.items()})

    def extract_features(self, *, shed: bool = False) -> FeatureSet:
        """Classify the motor's state and return its present features. `shed` skips the spectra.

        Also commits pending usage, and drains the sources' sensor faults into the result.
        """
        sensors, has_onset = self.get_sensors(), self.change_points.onset is not None
        state, reason = self._states.classify_state(sensors, self._time_s, has_onset=has_onset)
        features = FeatureSet(self._motor, self._time_s, state, reason, shed)
        if state == "running":
            self._measure_running(features, sensors)
        elif sensors.current and sensors.current.currents:
            features.measurements = Measurements(current_a=sensors.current.list_rms(CURRENTS))
        self.report_usage(features.measurements)
        self._is_proven &= state != "stopped"
        if reason and reason.problem:
            features.problems[reason.problem] = "failure"
        drain_sensor_faults(self._sources.values(), features)
        return features

    def _measure_running(self, features: FeatureSet, sensors: Sensors) -> None:
        """Fill `features` for a running motor; set "no_signal" if the signal may be only hum."""
        winding = self.change_points.extract_features()
        self._meter.fill_features(features, sensors, winding, self.usage.power, self._request)
        features.start = self.usage.starts.pattern
        if features.point and not features.is_shed:
            wideband: dict[Sensor, WidebandSpectrum] = {}
            for name, analyzer in self._wideband.items():
                if self._sources[name].has_signal:
                    wideband |= analyzer.update_spectra(features.point)
            features.wideband = wideband
        if not (self._is_proven or has_motor_features(features, self._request.learned_amps)):
            features.state, features.idle_reason = "no_signal", MAY_BE_HUM
        else:
            self._is_proven = True

    def report_usage(self, measurements: Measurements) -> None:
        """Commit pending usage if the motor is proven, and write the totals into `measurements`."""
        self.usage.report_totals(measurements, self._is_proven or bool(self._motor.rated_amps))

    def reset_history(self) -> None:
        """Discard the onset, start pattern, and load and spectral history. Usage is kept."""
        self.change_points.discard_changes()
        self.usage.starts.discard_pattern()
        self._meter = RunningMeter(self._motor)
        self._wideband = {name: WidebandAnalyzer(source) for name, source in self._sources.items()}
