"""Keeps one sensor's demodulated history, and analyses as long a window as its noise calls for."""

from dataclasses import dataclass, replace
from math import exp, inf, log10

from motord_drivers.signals import Samples
from motord_models.conditioning.source_processor import Carrier, SourceProcessor
from motord_models.dsp.envelope import WINDOW_STEPS
from motord_models.dsp.history import ModulationHistory
from motord_models.dsp.spectrum import to_decibels
from motord_models.features.nameplate import estimate_max_slip_hz, estimate_slip_hz
from motord_models.features.operating_point import LOAD_TOLERANCE, is_same_load
from motord_models.features.request import AnalysisRequest
from motord_models.features.spectral.envelope import EnvelopeSpectrum
from motord_models.features.spectral.pole_pass import (
    MAX_WINDOW_S,
    PolePassComponent,
    measure_pole_pass,
)
from motord_models.features.spectral.speed import (
    LIKELY_POLE_PAIRS,
    MIN_PEAK_SNR_DB,
    SpeedEstimate,
    estimate_slot_slip_hz,
    estimate_speed,
)
from motord_models.features.spectral.window import Modulation, ModulationWindow
from motord_models.motor import Motor
from motord_models.reasons import Reason

WINDOWS_S = 12, 30, 60, MAX_WINDOW_S
"""Each is used once the one before has proved too noisy. Empirical."""
MIN_WINDOW_S = 3.2
"""The shortest history that is analysed. Empirical."""
MAX_BATCH_STEPS, MAX_PAUSE_STEPS = 35, 150
"""Seven seconds, within the ten that a source buffers; and 30 s without a flux window."""
HOP_FRACTION, FILLING_HOP_FRACTION, MAX_HOP_S = 0.5, 0.28, 20
"""When the next window is due, as a fraction of this one. Hann windows need overlap by only half.
The other two are empirical.
"""
NEGLIGIBLE_NOISE = 10 ** (-68 / 20)
"""An amplitude ratio far below any limit, so a longer window would show nothing more. Empirical."""
HIGH_POLE_PASS_LEVEL = 10 ** (-48 / 20)
"""Just under the default warning limit."""
ONSET_WINDOW_FRACTION, MIN_ONSET_LEVEL = 0.35, 10 ** (-56 / 20)
"""A Hann window weights its last 35 % by a fifth, so a component over the limit there reads at
about this level in the whole."""
ALIASED_NOISE_RATIO = 0.12
"""What is neither the supply nor its harmonics, over the fundamental. Empirical."""
STEADY_SWING = 0.1
"""RMS of the amplitude over its mean, up to which a window is of one load. Empirical."""
SUFFICIENT_SNR_DB, MIN_POLE_PASS_CYCLES = 24, 6
"""With both, a longer window would add nothing. Empirical."""
SLIP_TOLERANCE, IDLE_SLIP = 0.2, 0.3
"""Of a window's mean slip. Empirical."""
NEW_SET_POINT_HZ, SET_POINT_MEMORY_S = 3, 60
"""A window follows a drive that hunts. Across a larger move, current no longer tells the slip.
Empirical.
"""
ALIASED = Reason("bad_signal", "spurious peaks fill the spectrum: fit an anti-alias filter")


@dataclass(slots=True)
class ModulationAnalysis:
    """What one window shows. It stands until the next."""

    sensor: Carrier
    window: ModulationWindow
    amps: float
    """The mean over the window, for a current."""
    speed: SpeedEstimate | None
    pole_pass: PolePassComponent | Reason | None
    shaft: Modulation | None
    is_final: bool
    """No longer window is to come."""
    slip_hz: float | None = None
    """At the window's end."""
    steady_amps: float | None = None
    """The current at which that slip was measured. None if it is inferred from another load's."""

    @property
    def is_sharp(self) -> bool:
        """Whether a nearly full window, at a steady slip, resolved the pole-pass component."""
        is_full = self.window.seconds > 0.75 * WINDOWS_S[0]
        return (
            is_full
            and self.steady_amps is not None
            and isinstance(self.pole_pass, PolePassComponent)
        )

    @property
    def confirm_s(self) -> float:
        """The seconds after which a new window, of mostly other samples, can confirm this one."""
        return min(self.window.seconds, MAX_HOP_S + 5)

    def get_slip_at(self, amps: float) -> float | None:
        """Return the slip in Hz if it was measured at a steady current near `amps`, else None."""
        return self.slip_hz if self.steady_amps and is_same_load(amps, self.steady_amps) else None

    def matches_load(self, amps: float | None) -> bool:
        """Return whether the window's current was steady and, if `amps` is given, close to it."""
        return self.window.swing < STEADY_SWING and is_same_load(amps or self.amps, self.amps)


def _is_steady(window: ModulationWindow) -> bool:
    """Return whether the slip at the window's end is within `SLIP_TOLERANCE` of its mean."""
    return abs(window.slip_now - 1) < SLIP_TOLERANCE


def _find_shaft_peak(
    window: ModulationWindow, speed: SpeedEstimate, pairs: int | None
) -> Modulation | None:
    """Return the peak that gave the speed or, if another source did, the highest at that speed."""
    if speed.shaft or not (speed.is_independent and pairs):
        return speed.shaft
    low_hz, high_hz = speed.slip_hz - speed.error_hz, speed.slip_hz + speed.error_hz
    if pairs == 1 and low_hz <= 1.5 / window.seconds:
        return None  # An offset's peak at the line frequency lies just beside it.
    return next(iter(window.get_shaft_band(0).find_peaks(low_hz / pairs, high_hz / pairs)), None)


class ModulationTracker:
    def __init__(self, sensor: Carrier, source: SourceProcessor, motor: Motor) -> None:
        self.source, self._sensor, self._motor = source, sensor, motor
        pairs = (motor.pole_pairs,) if motor.pole_pairs else LIKELY_POLE_PAIRS
        tracker = source.tracker
        self._history = ModulationHistory(2 * tracker.half_samples, tracker.rate_hz, pairs)
        self._key: tuple[int, bool] | None = None
        self._read_steps = self._polled_steps = self._length_index = 0
        self._due_s = self._elapsed_s = self._decided_s = self._set_hz = 0.0
        self._is_expedited = False
        self.analysis: ModulationAnalysis | None = None

    def update_analysis(
        self,
        on_drive: bool,
        lag_rad: float | None,
        other_speed: SpeedEstimate | None,
        request: AnalysisRequest,
    ) -> ModulationAnalysis | None:
        """Buffer the new steps, analyse a window if one is due, and return the latest analysis.

        A new analysis also sets the next window's length and time. `other_speed` is another
        sensor's.
        """
        due_s = self._due_s + (self._compute_pause_s() if request.is_quiet else 0)
        is_new = self._buffer_steps_if_due(due_s)
        # A restart of the history has set its own time.
        due_s = due_s if self.analysis else self._due_s
        if is_new and self._history.duration_s >= MIN_WINDOW_S and self._elapsed_s >= due_s:
            length_s = max(WINDOWS_S[self._length_index], self._track_undecided_s(request))
            window = ModulationWindow(self._history, length_s, estimate_max_slip_hz(self._motor))
            # Where the two sequences are about equal, the current turns either way by chance.
            is_turning = window.supply_hz > self._set_hz / 2
            self.analysis = None
            if is_turning:
                self.analysis = self._analyze_since_onset(window, on_drive, lag_rad, other_speed)
                window = self.analysis.window
                self._adapt_window_length(window, self.analysis.speed, self.analysis.pole_pass)
            seconds, self._is_expedited = window.seconds, False
            fraction = (
                FILLING_HOP_FRACTION
                if seconds < 0.9 * WINDOWS_S[self._length_index]
                else HOP_FRACTION
            )
            self._due_s = self._elapsed_s + max(min(seconds * fraction, MAX_HOP_S), 1) - 0.5
        return self.analysis

    @property
    def is_fresh(self) -> bool:
        """Whether the history was extended within the last 10 s of signal."""
        return self.source.unbroken_steps - self._read_steps <= WINDOW_STEPS

    @property
    def can_pause(self) -> bool:
        """Whether updates may be skipped: the last analysis is sharp, unbroken and under 30 s old.

        After a long pause, the history starts again.
        """
        is_unbroken = self._key is not None and self._key[0] == self.source.window_count
        is_recent = self.source.unbroken_steps - self._read_steps < MAX_PAUSE_STEPS
        return is_unbroken and is_recent and bool(self.analysis and self.analysis.is_sharp)

    def _compute_pause_s(self) -> float:
        """Return the extra delay before the next window: 6 s or 0.

        It applies while the shortest window is sharp and the load holds, so windows need not
        overlap.
        """
        analysis = self.analysis
        if self._length_index or self._is_expedited or not (analysis and analysis.is_sharp):
            return 0
        is_same = is_same_load(self.source.run.compute_level(), analysis.amps, LOAD_TOLERANCE / 3)
        return (1 - HOP_FRACTION) * WINDOWS_S[0] * is_same

    def _track_undecided_s(self, request: AnalysisRequest) -> float:
        """Return the seconds for which a high pole-pass peak has been undecided, up to 120.

        That is the minimum window length. With no such peak, the timer is reset.
        """
        pole_pass = self.analysis.pole_pass if self.analysis else None
        high_peak = (
            pole_pass
            if isinstance(pole_pass, PolePassComponent) and pole_pass.level > HIGH_POLE_PASS_LEVEL
            else None
        )
        if not (high_peak and (high_peak.is_broad or request.needs_long_window)):
            self._decided_s = self._elapsed_s
        return min(self._elapsed_s - self._decided_s, MAX_WINDOW_S)

    def buffer_steps(self) -> None:
        """Add the source's new steps to the history once a batch has gathered, without analysis."""
        self._buffer_steps_if_due(inf)

    def _buffer_steps_if_due(self, due_s: float) -> bool:
        """Add the new steps to the history once it is `due_s` or a batch is full; return if it did.

        A gap, a new speed set point, or voltages that come or go first clear the history and
        analysis.
        """
        source = self.source
        weights = source.get_weights(self._sensor)
        voltage = source.get_weights("voltage") if self._sensor == "current" else None
        steps = source.unbroken_steps - self._read_steps
        supply_hz = source.run.compute_supply_hz() or self._set_hz
        if abs(supply_hz - self._set_hz) > NEW_SET_POINT_HZ:
            self._key, self._set_hz = None, supply_hz
        elapsed_steps, self._polled_steps = max(source.steps - self._polled_steps, 0), source.steps
        gain = min(elapsed_steps * source.tracker.step_s / SET_POINT_MEMORY_S, 1)
        self._set_hz += gain * (supply_hz - self._set_hz)
        if self._key != (key := (source.window_count, voltage is None)) or steps > WINDOW_STEPS:
            self._key, self._length_index, self._due_s, self._elapsed_s = key, 0, MIN_WINDOW_S, 0.0
            self._history.clear_history()
            self.analysis, steps = None, min(source.settled_steps - 1, WINDOW_STEPS)
        if weights is None or steps <= 0:
            self._key = self._key if self._history.duration_s else None
            return False
        # Demodulating several seconds at once costs little more than one.
        elapsed_s = self._elapsed_s + steps * source.tracker.step_s
        if elapsed_s < due_s and steps < MAX_BATCH_STEPS and self._history.duration_s:
            return False
        self._read_steps, self._elapsed_s = source.unbroken_steps, elapsed_s
        self._extend_history(steps, weights, voltage)
        return True

    def request_short_window(self) -> None:
        """Select the shortest window for the next analysis, and make it due within 4 s.

        The history is retained. This is for a new component, which a long window would show late.
        """
        self._length_index, self._due_s = 0, min(self._due_s, self._elapsed_s + WINDOWS_S[0] / 3)
        self._is_expedited = True

    def _extend_history(self, steps: int, weights: Samples, voltage: Samples | None) -> None:
        """Demodulate the last `steps` of the signal and any `voltage` into the history."""
        recent, offsets = self.source.recent, self.source.track_offsets()
        self._history.append_steps(
            recent.demodulate_steps(steps, weights, offsets),
            None if voltage is None else recent.demodulate_steps(steps, voltage, offsets),
        )

    def _analyze_since_onset(
        self,
        window: ModulationWindow,
        on_drive: bool,
        lag_rad: float | None,
        other_speed: SpeedEstimate | None,
    ) -> ModulationAnalysis:
        """Analyse `window`, or only its end if the pole-pass component began within it.

        The signal from before an onset would lower the peak, and broaden it as a load's is.
        """
        analysis = self._analyze_window(window, on_drive, lag_rad, other_speed)
        whole, end_s = analysis.pole_pass, window.seconds * ONSET_WINDOW_FRACTION
        if not isinstance(whole, PolePassComponent) or end_s < 0.75 * WINDOWS_S[0]:
            return analysis
        if whole.level < MIN_ONSET_LEVEL:
            return analysis
        end_window = ModulationWindow(self._history, end_s, window.max_slip_hz)
        end = self._analyze_window(end_window, on_drive, lag_rad, other_speed)
        if isinstance(end.pole_pass, PolePassComponent) and end.pole_pass.has_risen_from(whole):
            self._decided_s = max(self._decided_s, self._elapsed_s - end_s)
            return end
        return analysis

    def _analyze_window(
        self,
        window: ModulationWindow,
        on_drive: bool,
        lag_rad: float | None,
        other_speed: SpeedEstimate | None,
    ) -> ModulationAnalysis:
        """Return the speed, pole-pass component and shaft peak that `window` shows.

        `other_speed` is used unless this window gives an independently confirmed speed.
        """
        motor, source = self._motor, self.source
        amps = window.mean_level * source.get_rms_scale()
        load, slot_hz = self._compute_load(amps), None
        if (raw := source.get_raw_current()) is not None and self._sensor == "current":
            slot_hz = estimate_slot_slip_hz(
                raw, source.rate_hz, source.run.compute_supply_hz() or 0, motor
            )
        speed = estimate_speed(window, motor, load, slot_hz)
        if other_speed and not (speed and speed.is_independent):
            # Without its peak it is not handed back, or two sensors could keep an old speed alive.
            speed = replace(other_speed, shaft=None)
        lag_rad = lag_rad if window.has_voltage else None
        pole_pass = measure_pole_pass(
            window, speed, estimate_slip_hz(motor, load), on_drive, lag_rad
        )
        if isinstance(pole_pass, PolePassComponent) and self._has_aliases(
            pole_pass, bool(speed and speed.is_independent)
        ):
            speed, pole_pass = speed if speed and speed.is_independent else None, ALIASED
        shaft = _find_shaft_peak(window, speed, motor.pole_pairs) if speed else None
        is_final = window.seconds > 0.9 * WINDOWS_S[-1]
        analysis = ModulationAnalysis(self._sensor, window, amps, speed, pole_pass, shaft, is_final)
        self._set_present_slip(analysis)
        return analysis

    def _set_present_slip(self, analysis: ModulationAnalysis) -> None:
        """Set `analysis.slip_hz` to the slip at the window's end, and `steady_amps` if steady.

        A slip that is carried to another load is only a guess, so a long unsteady window's last 12
        s are measured again.
        """
        window, speed, amps = analysis.window, analysis.speed, analysis.amps
        if speed:
            analysis.slip_hz = speed.slip_hz * window.slip_now
        if not _is_steady(window) and window.seconds > 2 * WINDOWS_S[0]:
            end = ModulationWindow(self._history, WINDOWS_S[0], window.max_slip_hz)
            amps = end.mean_level * self.source.get_rms_scale()
            if found := estimate_speed(end, self._motor, self._compute_load(amps), None):
                window, analysis.slip_hz = end, found.slip_hz * end.slip_now
            elif speed and speed.shaft and window.slip_now < IDLE_SLIP:
                # A peak that would show in so short a window has gone where no slip puts it.
                loss_db = 10 * log10(window.seconds / end.seconds)
                window = end if speed.shaft.snr_db - loss_db > MIN_PEAK_SNR_DB else window
        analysis.steady_amps = amps if _is_steady(window) else None

    def _compute_load(self, amps: float) -> float | None:
        """Return `amps` over rated current, or None for flux or without a rating."""
        rated_amps = self._motor.rated_amps
        return amps / rated_amps if rated_amps and self._sensor == "current" else None

    def _has_aliases(self, pole_pass: PolePassComponent, is_backed: bool) -> bool:
        """Return whether `pole_pass` may be an alias, since a higher high-frequency peak exists.

        Aliased harmonics put peaks anywhere, also above 2.2 times the line frequency. `is_backed`
        says that another peak confirms the slip. A few aliases are unlikely to fall just there, so
        then only a crowded spectrum is tested.
        """
        source, weights = self.source, self.source.get_weights(self._sensor)
        is_crowded = (
            self._sensor == "current"
            and min(map(source.frame.compute_noise_ratio, source.current_sensors.rows))
            > ALIASED_NOISE_RATIO
        )
        if (
            weights is None
            or pole_pass.level < 8 * NEGLIGIBLE_NOISE
            or (is_backed and not is_crowded)
        ):
            return False
        envelope = EnvelopeSpectrum(self._sensor, source, weights)
        supply_hz, shaft_hz = envelope.supply_hz, envelope.supply_hz / self._history.pole_pairs[-1]
        # A load's inertia keeps its own components below this band.
        excluded_hz = [k * supply_hz + n * shaft_hz for k in range(2, 14) for n in (-1, 0, 1)]
        other = envelope.spectrum.find_peak(
            2.2 * supply_hz, inf, excluded_hz, pole_pass.modulation.frequency_hz
        )
        return bool(
            other
            and other.level_db > to_decibels(abs(pole_pass.modulation.amplitude))
            and other.exceeds_noise_floor(12)
        )

    def _adapt_window_length(
        self,
        window: ModulationWindow,
        speed: SpeedEstimate | None,
        pole_pass: PolePassComponent | Reason | None,
    ) -> None:
        """Lengthen the next window by one size if this one was too noisy, or shorten it if ample.

        A long window lowers the noise, and a short one shows a change sooner.
        """
        margin = 0.0
        if speed and isinstance(pole_pass, PolePassComponent):
            amplitude_margin = max(
                NEGLIGIBLE_NOISE / pole_pass.noise,
                exp((pole_pass.snr_db - SUFFICIENT_SNR_DB) / 8.7),
            )
            amplitude_margin = (
                NEGLIGIBLE_NOISE / pole_pass.level
                if pole_pass.modulation.is_like_load
                and amplitude_margin > 1
                and not pole_pass.load_removed
                and pole_pass.level > 8 * NEGLIGIBLE_NOISE
                else amplitude_margin
            )
            margin = min(
                amplitude_margin**2,
                pole_pass.modulation.frequency_hz * window.seconds / MIN_POLE_PASS_CYCLES,
            )
        if margin < 1 and window.seconds > 0.7 * WINDOWS_S[self._length_index]:
            self._length_index = min(self._length_index + 1, len(WINDOWS_S) - 1)
        elif (
            self._length_index and margin * WINDOWS_S[self._length_index - 1] > 1.5 * window.seconds
        ):
            self._length_index -= 1
