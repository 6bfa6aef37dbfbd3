"""How much a motor is used: hours, starts, power and energy, and the events along the way."""

from cmath import phase
from dataclasses import dataclass
from math import pi, sqrt

import numpy as np

from motord_drivers.signals import CURRENTS, VOLTAGES, Samples
from motord_models.conditioning.source_processor import SourceProcessor
from motord_models.dsp.supply_tracker import STEPS_PER_SECOND
from motord_models.features.events import MotorEvent
from motord_models.features.starts import StartDetector
from motord_models.measurements import Measurements
from motord_models.motor import Motor

DIP_THRESHOLD = 0.9
"""Of the sliding reference voltage, as IEC 61000-4-30 has it."""
MAX_DIP_STEPS = 60 * STEPS_PER_SECOND
"""After a minute, a low voltage becomes the new reference, and is no dip. Empirical."""


@dataclass(slots=True)
class Usage:
    run_s: float = 0.0
    starts: int = 0
    energy_kwh: float = 0.0


class PowerMeter:
    """For a source that samples both the currents and the voltages."""

    def __init__(self, source: SourceProcessor) -> None:
        self._source = source
        self._wirings: object = None
        self._pairing: Samples | None = None
        self._watts: list[float] = []

    def process_step(self) -> float | None:
        """Add the latest step's active power to the one-second mean, and return it in watts.

        A stopped motor gives 0 and clears the mean. None unless both sets of sensors work and have
        one phase order.
        """
        source = self._source
        if (currents := source.currents) and (voltages := source.voltages):
            if self._wirings != (wirings := (currents.wiring, voltages.wiring)):
                self._wirings, self._pairing = wirings, self._build_pairing_matrix()
        elif source.state == "stopped":
            self._watts = []
            return 0.0
        if self._pairing is None:
            return None
        signal = source.recent.get_latest_steps(1)
        watts: float = float(np.vdot(self._pairing.dot(signal), signal)) / signal.shape[1]
        self._watts = [watts, *self._watts[: STEPS_PER_SECOND - 1]]
        return watts

    def _build_pairing_matrix(self) -> Samples | None:
        """Return the matrix M for which `x.T @ M @ x` is the power of a sample `x` of the rows.

        None without two valid currents and voltages of the same phase order.
        """
        source = self._source
        current, voltage = source.get_weights("current"), source.get_weights("voltage")
        if current is None or voltage is None or len(current) < 2:
            return None
        assert source.currents and source.voltages
        if source.currents.wiring.backward != source.voltages.wiring.backward:
            return None
        # Clamps that all face the wrong way give the power with its sign turned.
        sign = 1 if abs(self.compute_lag_rad() or 0) < pi / 2 else -1
        return np.asarray(sign * 2 / 3 * current.T.dot(voltage), np.float32)

    def compute_lag_rad(self) -> float | None:
        """Return the angle by which the current lags the voltage."""
        source = self._source
        if not (source.currents and source.voltages):
            return None
        power = 0j
        for amps, volts, weight in zip(
            CURRENTS, VOLTAGES, source.currents.wiring.weights, strict=True
        ):
            if weight and volts in source.roles:
                power += source.get_phasor(volts) * (weight * source.get_phasor(amps)).conjugate()
        return phase(power) if power else None

    @property
    def watts(self) -> float | None:
        """The mean active power over the last second, or None if it is not measured."""
        return (
            sum(self._watts) / len(self._watts)
            if self._watts and self._pairing is not None
            else None
        )


def compute_voltage_thd(source: SourceProcessor) -> float:
    """Return the RMS of all but the fundamental, over it, within the analysis band."""
    frame, rows = source.frame, [row for row, role in enumerate(source.roles) if role in VOLTAGES]
    return sqrt(
        sum(map(frame.compute_distortion_power, rows))
        / (sum(frame.compute_fundamental_rms(r) ** 2 for r in rows) or 1)
    )


class DipDetector:
    def __init__(self, source: SourceProcessor) -> None:
        self._source = source
        self._rows = [row for row, role in enumerate(source.roles) if role in VOLTAGES]
        self._reference_volts: list[float] = []
        self._halves, self._lowest = 0, 1.0

    def process_step(self, is_running: bool) -> MotorEvent | None:
        """Compare a step's voltages with their sliding reference; return a dip once it ends."""
        frame, step_s = self._source.frame, self._source.tracker.step_s
        halves = [
            [abs(half[row] or 0) for row in self._rows]
            for half in (frame.first_half, frame.second_half)
        ]
        is_idle = not (is_running or self._halves)
        if is_idle or self._halves > 2 * MAX_DIP_STEPS or not self._reference_volts:
            self._reference_volts, self._halves, self._lowest = (
                halves[1] if is_running else [],
                0,
                1.0,
            )
            return None
        fractions = [
            min(
                v / (reference or 1)
                for v, reference in zip(half, self._reference_volts, strict=True)
            )
            for half in halves
        ]
        if low_count := sum(fraction < DIP_THRESHOLD for fraction in fractions):
            self._halves, self._lowest = self._halves + low_count, min(self._lowest, *fractions)
            return None
        return self._end_dip(halves[1], step_s)

    def _end_dip(self, volts: list[float], step_s: float) -> MotorEvent | None:
        """Move the reference towards `volts`, reset the dip state, and return any ended dip."""
        duration_s, lowest = self._halves * step_s / 2, self._lowest
        self._reference_volts = [
            0.9 * reference + 0.1 * v
            for reference, v in zip(self._reference_volts, volts, strict=True)
        ]
        self._halves, self._lowest = 0, 1.0
        # Voltage that came back after a stop was switched off, and did not dip.
        if not duration_s or lowest < 0.1:
            return None
        values = {"duration_s": round(duration_s, 1), "remaining_share": round(lowest, 2)}
        return MotorEvent("supply_dip", duration_s + step_s, values)


class UsageMeter:
    """Counts from the leading source's steps. What may be only hum is held back until proven."""

    def __init__(self, motor: Motor, usage: Usage) -> None:
        self._motor, self.total, self.starts = motor, usage, StartDetector()
        self.events: list[MotorEvent] = []
        """Gathered until the reader clears it."""
        self.power: PowerMeter | None = None
        self._dips: DipDetector | None = None
        self._unproven, self._unproven_events = Usage(), self.events[:]
        self._watts: float | None = None
        self._is_on = self._can_tell = False

    def connect_source(self, source: SourceProcessor) -> None:
        """Create the power meter and the dip detector for `source`, where it has their sensors."""
        has_voltage = any(role in VOLTAGES for role in source.roles)
        self.power = PowerMeter(source) if has_voltage and source.current_sensors.rows else None
        self._dips = DipDetector(source) if has_voltage else None
        self._can_tell = bool(
            source.current_sensors.rows or {"flux", "vibration"} & set(source.roles)
        )

    def process_step(self, source: SourceProcessor) -> None:
        """Add a step's running time, energy, start, stop and voltage dip to the pending usage."""
        self._is_on, self._watts = (
            source.is_powered,
            self.power.process_step() if self.power else None,
        )
        if self._dips or not self.starts.is_steady(source):
            supply_hz = source.run.compute_supply_hz(2 * STEPS_PER_SECOND)
            on_drive = bool(supply_hz and self._motor.is_on_drive(supply_hz))
            has_started, event = self.starts.process_step(source, on_drive)
            self._unproven.starts += has_started
            dip = (
                self._dips.process_step(source.state == "running")
                if self._dips and not on_drive
                else None
            )
            self._unproven_events += filter(None, (event, dip))
        self.add_time(source.tracker.step_s)

    def add_time(self, seconds: float) -> None:
        """Add `seconds` to the pending running time, if on, and energy at the last step's power."""
        self._unproven.run_s += seconds * self._is_on
        self._unproven.energy_kwh += seconds * (self._watts or 0) / 3.6e6

    def report_totals(self, measurements: Measurements, is_proven: bool) -> None:
        """Write the totals into `measurements`, first committing pending usage if `is_proven`.

        Pending events are committed with it. Unproven usage is discarded once the motor is off.
        """
        total, counted = self.total, self._unproven
        if is_proven:
            total.run_s, total.starts = total.run_s + counted.run_s, total.starts + counted.starts
            total.energy_kwh += counted.energy_kwh
            self.events += self._unproven_events
        if is_proven or not self._is_on:
            self._unproven, self._unproven_events = Usage(), []
        if self._can_tell:
            measurements.run_hours, measurements.starts = round(total.run_s / 3600, 6), total.starts
            measurements.start_time_s = self.starts.last_duration_s
        if self.power and (total.energy_kwh or self._watts is not None):
            measurements.energy_kwh = round(total.energy_kwh, 7)
