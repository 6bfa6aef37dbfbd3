"""Decides whether the motor is running, and whether a signal is a motor's at all."""

from collections.abc import Sequence

from motord_drivers.signals import CURRENTS
from motord_models.conditioning.sequence_components import SequenceComponents
from motord_models.conditioning.source_processor import SourceProcessor
from motord_models.conditioning.supply_validation import diagnose_missing_supply
from motord_models.dsp.phasors import MAX_SUPPLY_HZ, MIN_SUPPLY_HZ
from motord_models.dsp.supply_tracker import STEPS_PER_SECOND
from motord_models.features.feature_set import FeatureSet
from motord_models.features.sensors import Sensors
from motord_models.features.spectral.modulation import ModulationAnalysis
from motord_models.features.spectral.pole_pass import PolePassComponent
from motord_models.features.spectral.speed import CONFIDENT_PEAK_SNR_DB
from motord_models.motor import Motor
from motord_models.reasons import Reason
from motord_models.results import State

MAX_RAMP_S = 20
"""A speed that goes on changing for longer is how the machine works, and is analysed. Assumed."""
STANDING_S = 2
"""A drive passes through low frequencies at each start, but does not stay there this long.
Empirical.
"""
MAX_CURRENT_SUM, MAX_UNBALANCE = 0.025, 0.08
"""Over the positive sequence. Three signals of hum meet these only by chance. Empirical."""

NO_SUPPLY = f"no line frequency between {MIN_SUPPLY_HZ:g} and {MAX_SUPPLY_HZ:g} Hz"
STOPPED = Reason("not_running", f"the motor is stopped ({NO_SUPPLY})")
STOPPED_OR_OPEN = Reason(
    "ambiguous",
    "the motor is stopped, or the sensor's phase is lost: one current cannot tell which",
)
MAY_BE_HUM = Reason("ambiguous", "the signal may be only a stopped motor's hum: give rated_amps")
INRUSH = Reason("not_running", "the current is far over rated: a start, or a wrong scale")
STARTING = Reason("not_running", "the motor is starting")
RAMPING = Reason("not_running", "the speed is changing")
TOO_COARSE = Reason("bad_signal", "the signal is too coarsely quantized to analyse")
NOT_ROTATING = Reason("not_running", "the vibration shows nothing turning")
NO_SIGNAL = Reason("no_signal", "too little current, flux or vibration signal to analyse")


class StateClassifier:
    def __init__(self, motor: Motor) -> None:
        self._motor = motor
        self._steady_s = 0.0
        """When the speed last held."""
        self._cause: tuple[str, float] | None = None
        """What the currents show in place of a supply, and since when."""

    def classify_state(
        self, sensors: Sensors, time_s: float, *, has_onset: bool
    ) -> tuple[State, Reason | None]:
        """Return the motor's state and, unless it is running, the reason.

        Updates the timers for a ramp and for an unusable supply. With `has_onset`, a ramp counts as
        running.
        """
        lead = sensors.lead
        if not (lead and lead.run.is_ramping):
            self._steady_s = time_s
        if lead and lead.lost_phase is not None and not lead.coarse_role:
            return "running", None
        if lead and lead.state == "stopped":
            return self._classify_stop(lead, time_s)
        # A distorted signal is fitted now and then, which looks like a start.
        if not (lead and lead.state == "transient"):
            self._cause = None
        if lead:
            is_ramping = 0 < time_s - self._steady_s <= MAX_RAMP_S and not has_onset
            return _classify_powered(lead, is_ramping=is_ramping)
        if not (vibration := sensors.vibration_spectrum):
            return "no_signal", NO_SIGNAL
        return ("running", None) if vibration.is_rotating else ("stopped", NOT_ROTATING)

    def _classify_stop(self, source: SourceProcessor, time_s: float) -> tuple[State, Reason]:
        """Return "stopped", or "no_signal" once a signal error has lasted `STANDING_S`.

        The error is what the currents show in place of a supply. It is stored, with its start time.
        """
        rows, text = source.current_sensors.rows, None
        if rows and source.steps >= STEPS_PER_SECOND:
            text = diagnose_missing_supply(
                source.recent.get_latest_steps(STEPS_PER_SECOND)[rows],
                [CURRENTS.index(source.roles[row]) for row in rows],
                source.tracker.rate_hz,
                self._motor.rated_amps,
                fitted=source.frame.supply_hz is not None,
            )
        previous, since_s = self._cause or (None, time_s)
        self._cause = (text, since_s) if text else None
        if text and text == previous and time_s - since_s > STANDING_S - 0.1:
            return "no_signal", Reason("bad_signal", text, problem=text)
        return "stopped", STOPPED_OR_OPEN if len(rows) == 1 else STOPPED


def _classify_powered(source: SourceProcessor, *, is_ramping: bool) -> tuple[State, Reason | None]:
    """Return the state of a powered motor and, unless it is running, the reason.

    For a coarsely quantized signal, also replaces the source's `sensor_faults` with that fault.
    """
    if source.coarse_role:
        source.sensor_faults = {(source.coarse_role, "coarse")}
        return "no_signal", TOO_COARSE
    if source.state == "transient":
        return "transient", INRUSH if source.inrush else STARTING
    return ("transient", RAMPING) if is_ramping else ("running", None)


def has_motor_currents(source: SourceProcessor, components: SequenceComponents | None) -> bool:
    """Return whether three currents sum to zero or are all but balanced, unlike mains hum."""
    currents = source.currents
    # Two signals of hum are a third of a turn apart too often for that to prove anything.
    if currents is None or source.state != "running" or not all(currents.wiring.weights):
        return False
    if components is None:
        noise = min(map(source.frame.compute_noise_ratio, source.current_sensors.rows)) / 5
        return abs(currents.zero) + 3 * noise < MAX_CURRENT_SUM
    if abs(currents.zero) + 3 * components.noise < MAX_CURRENT_SUM:
        return True
    unbalance = max(abs(components.ratio) + components.noise, abs(components.zero) / 2)
    return unbalance < MAX_UNBALANCE and not currents.wiring.faults


def has_motor_features(features: FeatureSet, learned_amps: Sequence[float]) -> bool:
    """Return whether anything tells the signal from the hum on a stopped motor's cable."""
    spectra, amps = features.spectra, features.point and features.point.amps
    onset = features.winding and features.winding.onset
    return any(
        (
            features.supply_hz is None or Motor().is_on_drive(features.supply_hz),
            features.motor.rated_amps and features.measurements.current_a,
            spectra.vibration,
            spectra.speed and spectra.speed.shaft and spectra.speed.is_independent,
            any(map(_has_pole_pass_peak, spectra.modulations)),
            amps and any(0.3 < amps / learned < 3 for learned in learned_amps),
            onset and onset.is_clear,
        )
    )


def _has_pole_pass_peak(analysis: ModulationAnalysis) -> bool:
    """Return whether `analysis` has a confident pole-pass peak that shows in the amplitude.

    The phase of a weak signal wanders, so a peak in the phase alone proves nothing.
    """
    if not isinstance(analysis.pole_pass, PolePassComponent):
        return False
    peak = analysis.pole_pass.modulation
    return peak.snr_db >= CONFIDENT_PEAK_SNR_DB and abs(peak.amplitude) > 3 * peak.amplitude_floor
