"""Conditions one source's samples: whether they are valid, and show the motor running."""

from collections import deque
from collections.abc import Sequence
from math import inf
from operator import itemgetter
from typing import Literal

import numpy as np

from motord_drivers.signals import CURRENTS, VOLTAGES, Role, Samples
from motord_models.conditioning.current_sensors import CurrentSensors
from motord_models.conditioning.glitches import has_dropout, has_phase_jump
from motord_models.conditioning.run_state import RunState
from motord_models.conditioning.sequence_components import NoiseEstimator, SequenceComponents
from motord_models.conditioning.wiring import (
    ThreePhase,
    Wiring,
    compute_vector_weights,
    resolve_phases,
)
from motord_models.dsp.envelope import DecimatedSignalBuffer
from motord_models.dsp.supply_tracker import (
    SQRT_2,
    STEPS_PER_SECOND,
    PhasorFrame,
    SupplyTracker,
    is_clipped,
    is_coarsely_quantized,
)
from motord_models.dsp.vibration import MIN_VIBRATION_RATE_HZ as LOWEST_VIBRATION_RATE_HZ
from motord_models.dsp.vibration import VibrationAnalyser
from motord_models.motor import Motor
from motord_models.results import State

INRUSH_LOAD, SOFT_START_LOAD = 2.5, 1.15
"""Over rated current. A direct start draws at least the first, and a soft start the second.
Empirical.
"""
QUANTISED_NOISE = 0.005
"""A noise ratio. Only above it is a waveform searched for too few converter levels. Empirical."""
CLIPPING_HOLD_STEPS, GLITCH_HOLD_STEPS = 15, 50
"""For how long a sensor fault is still reported: 3 s, and the 10 s of a window. Empirical."""
GLITCH_RESIDUAL_RATIO = 6
"""Times the nominal residual of a fit. Only above it is a glitch sought. Empirical."""

Carrier = Literal["current", "flux", "voltage"]


class SourceProcessor:
    frame: PhasorFrame
    """The latest step. There is one only while `has_signal`."""
    raw: Samples
    """Its samples at the source's rate. They are valid until the next step."""

    def __init__(self, roles: Sequence[Role], rate_hz: float, motor: Motor) -> None:
        self.roles, self.rate_hz, rated_amps = tuple(roles), rate_hz, motor.rated_amps
        self._rows = {role: row for row, role in enumerate(roles)}
        self._select_voltages = itemgetter(*(self._rows.get(role, -1) for role in VOLTAGES))
        self._has_voltage = any(role in VOLTAGES for role in roles)
        self._inrush_amps = INRUSH_LOAD * (rated_amps or inf)
        self.tracker = tracker = SupplyTracker(roles, rate_hz)
        self.recent = DecimatedSignalBuffer(roles, 2 * tracker.half_samples)
        self._max_start_steps = motor.max_start_s * STEPS_PER_SECOND
        # Slot harmonics lie above the analysis band.
        self._raw_steps: deque[Samples] = deque(maxlen=STEPS_PER_SECOND if motor.rotor_bars else 0)
        self.current_sensors = CurrentSensors(roles, rated_amps, tracker.half_samples)
        self.run = RunState(
            tracker.step_s,
            motor.max_start_s,
            SOFT_START_LOAD * (rated_amps or inf) if self.current_sensors.rows else inf,
        )
        self.vibration = None
        if "vibration" in roles and rate_hz >= LOWEST_VIBRATION_RATE_HZ:
            self.vibration = VibrationAnalyser(tracker.raw_samples, rate_hz)
        self.sensor_faults: set[tuple[Role, str]] = set()
        """Gathered until the reader clears it."""
        self.currents: ThreePhase | None = None
        self.voltages: ThreePhase | None = None
        self._voltage_noise_estimator, self._voltage_noise = NoiseEstimator(), 0.0
        self.state: State | None = None
        """None where neither current nor flux can say."""
        self.has_signal = self.inrush = False
        self.coarse_role: Role | None = None
        self._wiring: Wiring | None = None
        self._unreadable_rows: tuple[int, ...] = ()
        self._offsets = np.zeros(len(roles), np.float32)
        self._weights: dict[tuple[Carrier, Wiring | None], Samples] = {}
        self._glitches: dict[tuple[Role, str], int] = {}
        self.steps = self.window_count = self.inrush_steps = 0
        self._nominal_residual = inf
        self.jammed = False
        """The inrush began while the motor was running."""
        self._restart_window()

    def reset_state(self) -> None:
        """Reset the filters, the step count and the analysis window after a gap in the samples."""
        self.tracker.reset_state()
        self.has_signal, self.steps = False, 0
        self._restart_window()
        if self.vibration:
            self.vibration.reset_state()

    def process_step(self, raw: Samples, clipped_rows: frozenset[int]) -> SequenceComponents | None:
        """Process 0.2 s of `raw`: update phasors, buffers, run state and `sensor_faults`.

        Return the currents' sequence components, if two or three of them show a supply.
        """
        frame, raw = self.tracker.process_step(raw, self.recent.allocate_step())
        self.frame, self.raw, self.has_signal = frame, raw, True
        any_current = any(map(frame.peak_to_peak.__getitem__, self.current_sensors.rows))
        if clipped_rows or frame.interpolated_rows or not all(frame.peak_to_peak):
            self._record_sensor_faults(frame, clipped_rows, any_current)
        if frame.unreadable_rows != self._unreadable_rows:
            self._unreadable_rows = frame.unreadable_rows
            self._restart_window()
        if self.vibration:
            self.vibration.process_step(raw[self._rows["vibration"]])
        if frame.supply_hz and self.unbroken_steps % STEPS_PER_SECOND == 0:
            self._inspect_waveform(raw, frame)
        self.steps += 1
        self.unbroken_steps += 1
        self.settled_steps += 1
        if self._raw_steps.maxlen and self.current_sensors.rows:
            self._raw_steps.append(raw[self.current_sensors.rows[0]].copy())
        self._age_glitches()
        self.currents, self.inrush = None, False
        if self._has_voltage:
            self._process_voltages(frame)
        if any_current:
            return self._process_currents(frame, raw)
        self._wiring = None
        if "flux" in self._rows and self.is_live("flux"):
            self._update_run_state(frame.supply_hz, self.compute_rms("flux"))
        else:
            self.state = None
        return None

    def _age_glitches(self) -> None:
        """Count down each glitch's hold time, and add the unexpired ones to `sensor_faults`."""
        if self._glitches:
            self._glitches = {
                glitch: steps - 1 for glitch, steps in self._glitches.items() if steps
            }
            self.sensor_faults.update(self._glitches)

    def _process_currents(self, frame: PhasorFrame, raw: Samples) -> SequenceComponents | None:
        """Update `currents`, run state and inrush, and return the step's sequence components.

        Records glitches and wiring errors in `sensor_faults`. A glitch, a stop or a change of
        wiring restarts the analysis window. Returns None for a dropout, a stop, a wiring change
        within the step, a lost phase or a single sensor.
        """
        sensors, was_running = self.current_sensors, self.state == "running"
        previous = sensors.last_running
        if was_running and previous and (glitch := self._find_glitch(frame, raw, previous)):
            self.sensor_faults.add(glitch)
            self._glitches[glitch] = GLITCH_HOLD_STEPS
            self._start_window()
            if glitch[1] == "dropout":
                self.currents = previous
                return None
        halves = (
            sensors.resolve_halves(frame, not self.run.is_starting) if frame.supply_hz else None
        )
        if halves is None:
            self._update_run_state(None, 0)
            return None
        first, second = halves
        if first.wiring != second.wiring:
            self.state = "transient"
            self._restart_window()
            return None
        if second.wiring != self._wiring:
            self._wiring = second.wiring
            self._restart_window()
        self.currents, amps = second, (first.peak + second.peak) / (2 * SQRT_2)
        self._update_run_state(frame.supply_hz, amps)
        self._track_inrush(amps, abs(second.ratio or 0), was_running=was_running)
        self._validate_currents(first, second)
        components = sensors.compute_components(frame, first, second, self.run.angle)
        if components and (voltages := self.voltages) and not voltages.wiring.faults:
            components.voltage_ratio, components.voltage_zero = voltages.ratio, voltages.zero
            components.volts, components.voltage_noise = voltages.peak, self._voltage_noise
        return components

    def _track_inrush(self, amps: float, unbalance: float, *, was_running: bool) -> None:
        """Count consecutive steps of balanced inrush current, and set `jammed` if it `was_running`.

        Otherwise the inrush is a start: set `inrush` and the state "transient", up to
        `max_start_s`.
        """
        # A start draws a balanced current, from rest. A short or a jam may draw as much.
        if amps > self._inrush_amps and unbalance < 0.2:
            self.jammed = self.jammed if self.inrush_steps else was_running
            self.inrush_steps += 1
            if not self.jammed and self.inrush_steps < self._max_start_steps:
                self.state, self.inrush = "transient", True
        else:
            self.inrush_steps = 0

    def _validate_currents(self, first: ThreePhase, second: ThreePhase) -> None:
        """Record a step's wiring and gain faults in `sensor_faults`.

        If the motor runs on all phases, also store `second` as the sensors' `last_running`.
        """
        for index, fault in second.wiring.faults:
            self.sensor_faults.add((CURRENTS[index], fault))
        if self.state == "running" and second.wiring.lost_phase is None:
            self.current_sensors.last_running = second
            phase = second.find_misscaled_phase()
            if phase is not None and phase == first.find_misscaled_phase():
                self.sensor_faults.add((CURRENTS[phase], "gain"))

    def _find_glitch(
        self, frame: PhasorFrame, raw: Samples, previous: ThreePhase
    ) -> tuple[Role, str] | None:
        """Return (role, "dropout" or "jump") if a current drops out or jumps in phase, else None.

        Also updates the nominal fit residual and the countdown of suspect steps.
        """
        rows, residuals = self.current_sensors.rows, frame.residuals
        worst = 0.0
        for row in rows:
            worst = max(worst, residuals[2 * row], residuals[2 * row + 1])
        self._nominal_residual = nominal = min(worst, 1.05 * self._nominal_residual + 1e-20)
        if len(frequencies_hz := self.run.frequencies_hz) < 2:
            return None
        supply_hz = frequencies_hz[0]
        has_frequency_jump = abs((frame.supply_hz or 0) - 2 * supply_hz + frequencies_hz[1]) > 0.1
        if worst > GLITCH_RESIDUAL_RATIO * nominal or worst > 0.02 * previous.peak**2:
            sums = sorted((residuals[2 * row] + residuals[2 * row + 1], row) for row in rows)
            (max_residual, row), others = sums[-1], sums[:-1]
            # A fault of the motor disturbs two phases at least.
            is_alone = all(other < max_residual / 10 for other, _ in others)
            cycle_samples = self.rate_hz / supply_hz
            if is_alone and has_dropout(
                raw[row], cycle_samples, previous.peak, to_the_end=bool(others)
            ):
                return self.roles[row], "dropout"
        if worst > GLITCH_RESIDUAL_RATIO * nominal or has_frequency_jump:
            self._suspect_steps = 2
        if self._suspect_steps and self.unbroken_steps > 3:
            self._suspect_steps -= 1
            if (weights := self._build_weights("current", previous.wiring)) is not None:
                vector = self.recent.compute_space_vector(2, weights, self._offsets)
                if has_phase_jump(vector, self.tracker.rate_hz / supply_hz):
                    return self.roles[rows[0]], "jump"
        return None

    def _process_voltages(self, frame: PhasorFrame) -> None:
        """Set `voltages` from `frame`, update their noise estimate and record their sensor faults.

        `voltages` is None without a supply, or if the step's halves resolve to different wirings.
        """
        first = resolve_phases(self._select_voltages(frame.first_half), None)
        second = resolve_phases(self._select_voltages(frame.second_half), None)
        self.voltages = None
        if frame.supply_hz and first and second and first.wiring == second.wiring:
            self.voltages = second
            self.sensor_faults.update((VOLTAGES[i], fault) for i, fault in second.wiring.faults)
            if first.ratio is not None and second.ratio is not None:
                disagreement = abs(first.ratio - second.ratio)
                nominal = self._voltage_noise_estimator.update_estimate(disagreement, inf)
                self._voltage_noise = max(nominal, disagreement / 4)
                second.ratio = (first.ratio + second.ratio) / 2

    def _update_run_state(self, supply_hz: float | None, level: float) -> None:
        """Append a step to the run history, and set `state` to "transient" or "running".

        If `supply_hz` is None, set "stopped" and restart the window instead. Resets `settled_steps`
        during a start.
        """
        if supply_hz is None:
            self.state, self.inrush_steps = "stopped", 0
            self.run.mark_stopped()
            self._restart_window()
        else:
            self.run.append_step(supply_hz, level)
            self.state = "transient" if self.run.is_starting else "running"
            if (self.run.is_starting or self.inrush_steps) and level <= self._inrush_amps:
                self.settled_steps = 0

    def _restart_window(self) -> None:
        """Start a new window, and also clear the run history and the glitch and clipping state."""
        self.run.clear_history()
        self._start_window()
        self._nominal_residual = self._fine_span = inf
        self._clipped_until: dict[Role, int] = {}

    def _start_window(self) -> None:
        """Increment `window_count`, zero the window's step counters and drop buffered raw steps."""
        self.window_count += 1
        self.unbroken_steps = self._suspect_steps = self._offsets_at = 0
        self.settled_steps = 0
        """Of the unbroken steps, those since the motor ran up."""
        self._raw_steps.clear()

    def _record_sensor_faults(
        self, frame: PhasorFrame, clipped: frozenset[int], any_current: bool
    ) -> None:
        """Add each unreadable, stuck, dead, clipped or interpolated row to `sensor_faults`."""
        for row, role in enumerate(self.roles):
            if row in frame.unreadable_rows:
                self.sensor_faults.add((role, "unreadable"))
            # A lost phase may read exactly zero too, so `resolve` judges a lone silent current.
            elif not frame.peak_to_peak[row] and not (role in CURRENTS and any_current):
                self.sensor_faults.add((role, "stuck" if row in clipped else "dead"))
            elif row in clipped:
                self.sensor_faults.add((role, "clipped"))
            elif row in frame.interpolated_rows:
                self.sensor_faults.add((role, "patched"))

    def _inspect_waveform(self, raw: Samples, frame: PhasorFrame) -> None:
        """Add clipping found in `raw` to `sensor_faults`; set `coarse_role` if too few ADC levels.

        This covers sources that do not flag clipping themselves.
        """
        for row, role in enumerate(self.roles):
            # Stray flux is often flat-topped by nature.
            if frame.has_flattened_peaks(row) and is_clipped(
                raw[row], include_soft_clipping=role != "flux"
            ):
                self._clipped_until[role] = self.unbroken_steps + CLIPPING_HOLD_STEPS
            if self.unbroken_steps < self._clipped_until.get(role, 0):
                self.sensor_faults.add((role, "clipped"))
        lead = max(
            self.current_sensors.rows,
            key=frame.peak_to_peak.__getitem__,
            default=self._rows.get("flux"),
        )
        self.coarse_role = None
        # A wave that is no smaller than one which was fine enough needs no second look.
        if lead is None or not 0 < frame.peak_to_peak[lead] < 0.9 * self._fine_span:
            return
        if frame.compute_noise_ratio(lead) > QUANTISED_NOISE and is_coarsely_quantized(raw[lead]):
            self.coarse_role = self.roles[lead]
        else:
            self._fine_span = frame.peak_to_peak[lead]

    def track_offsets(self) -> Samples:
        """Update and return each row's DC offset, at most once per step of running.

        It is smoothed, because a change puts a step into the signal.
        """
        if self._offsets_at != self.unbroken_steps and self.state == "running":
            gain = 0.1 if self._offsets_at else 1
            self._offsets += gain * (self.frame.get_dc_offsets() - self._offsets)
            self._offsets_at = self.unbroken_steps
        return self._offsets

    def get_weights(self, carrier: Carrier) -> Samples | None:
        """Return the matrix from the rows to the space vector, or to one sensor's signal."""
        if carrier == "flux":
            return self._build_weights(carrier, None)
        phases = self.currents if carrier == "current" else self.voltages
        if phases is None or (
            carrier == "voltage" and (phases.ratio is None or phases.wiring.faults)
        ):
            return None
        return self._build_weights(carrier, phases.wiring)

    def _build_weights(self, carrier: Carrier, wiring: Wiring | None) -> Samples | None:
        """Return the cached matrix from the rows to `carrier`'s signal; None with a lost phase."""
        if wiring and wiring.lost_phase is not None:
            return None
        if (carrier, wiring) not in self._weights:
            by_role: dict[Role, complex] = {"flux": 1}
            is_lone = wiring is None or sum(map(abs, wiring.weights)) == 1
            if wiring:
                factors = wiring.weights if is_lone else compute_vector_weights(wiring)
                by_role = dict(
                    zip(CURRENTS if carrier == "current" else VOLTAGES, factors, strict=True)
                )
            row = np.array([by_role.get(role, 0) for role in self.roles], np.complex64)
            self._weights[carrier, wiring] = np.array([row.real, row.imag][: 2 - is_lone])
        return self._weights[carrier, wiring]

    def get_rms_scale(self) -> float:
        """Return the factor from the space vector's length to one phase's RMS."""
        is_lone = self.currents is None or self.currents.ratio is None
        return 1 / SQRT_2 / (1 if is_lone else 1.5)

    def get_raw_current(self) -> Samples | None:
        """Return the last second of one current at the full rate, where `rotor_bars` is given."""
        return np.concatenate(self._raw_steps) if len(self._raw_steps) == STEPS_PER_SECOND else None

    @property
    def may_be_starting(self) -> bool:
        """Whether `rated_amps` is unset and the window is still younger than `max_start_s`.

        With no rating, a long start's steady current cannot be told from a running one.
        """
        return self._inrush_amps == inf and self.unbroken_steps < self._max_start_steps

    @property
    def can_tell_power(self) -> bool:
        """Whether current, flux or a vibration spectrum is available to show if the motor is on."""
        return self.state is not None or bool(self.vibration and self.vibration.spectrum)

    @property
    def is_powered(self) -> bool:
        """Whether the motor is on: by current or flux, or else by rotation in the vibration."""
        if self.state is None:
            return bool(
                self.vibration and self.vibration.spectrum and self.vibration.spectrum.is_rotating
            )
        return self.state != "stopped"

    def get_phasor(self, role: Role) -> complex:
        """Return the fundamental phasor of `role` in the latest half step, or 0 if unreadable."""
        return self.frame.second_half[self._rows[role]] or 0j

    @property
    def lost_phase(self) -> int | None:
        """The index (0 to 2) of the phase that carries no current, or None."""
        return self.currents.wiring.lost_phase if self.currents else None

    def compute_rms(self, role: Role) -> float:
        """Return the RMS of the fundamental of `role`, in the latest step."""
        return self.frame.compute_fundamental_rms(self._rows[role])

    def list_rms(self, roles: Sequence[Role]) -> tuple[float | None, ...]:
        """Return the fundamental's RMS, to 4 figures, per wired role; None if unreadable."""
        frame, rows = self.frame, [self._rows[role] for role in roles if role in self._rows]
        return tuple(
            [
                None
                if frame.first_half[r] is None
                else float(f"{frame.compute_fundamental_rms(r):.4g}")
                for r in rows
            ]
        )

    def compute_mean(self, role: Role) -> float:
        """Return the mean of `role` over the last second."""
        steps = min(max(self.unbroken_steps, 1), STEPS_PER_SECOND)
        samples = self.recent.get_latest_steps(steps)[self._rows[role]]
        return float(np.add.reduce(samples)) / len(samples)

    def compute_third_harmonic(self, roles: Sequence[Role]) -> float:
        """Return the third harmonic of `roles` over their fundamental, in the latest step."""
        return self.frame.compute_third_harmonic_ratio(
            [self._rows[role] for role in roles if role in self._rows]
        )

    def compute_noise_ratio(self, role: Role) -> float:
        """Return the fit's residual RMS over the fundamental's, for `role` in the latest step."""
        return self.frame.compute_noise_ratio(self._rows[role])

    def is_live(self, role: Role) -> bool:
        """Return whether the signal of `role` varied at all in the latest step."""
        return self.frame.peak_to_peak[self._rows[role]] > 0

    def is_clipped(self, roles: Sequence[Role]) -> bool:
        """Return whether `sensor_faults` records clipping for any of `roles`."""
        return any(fault == "clipped" and role in roles for role, fault in self.sensor_faults)
