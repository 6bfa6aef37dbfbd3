"""Synthesizes sensor signals from the motor model's outputs.

The model provides the fundamental and its modulation. High-frequency content is added here at
assumed levels: harmonics, VFD switching, rotor slot harmonics, flux and vibration.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from motord_drivers.machinery import compute_defect_orders
from motord_drivers.signals import CURRENTS, ROLES, VOLTAGES, Role, Samples
from motord_drivers.simulator.circuit import Complex, Real
from motord_drivers.simulator.machine import MachineModel, MachineTrace
from motord_drivers.simulator.noise import STEPS_PER_SECOND
from motord_drivers.simulator.scenario import ROTATION_120, compute_fault_severity
from motord_drivers.simulator.simulation_config import SimulationConfig

Wave = NDArray[np.float32]
Vector = NDArray[np.complex64]
PULSE_G = 3
"""Vibration in g per unit of the driven machine's torque pulsation."""


def _sample_amplitude(rng: np.random.Generator, low_db: float, high_db: float) -> float:
    """Return a linear amplitude whose level is drawn uniformly from `low_db` to `high_db`."""
    return float(10 ** (rng.uniform(low_db, high_db) / 20))


class ManufacturingVariation:
    """Random differences between motors with the same nameplate. Levels are linear amplitudes."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.bearing_sideband_amplitude = _sample_amplitude(rng, -50, -42)
        self.slot_harmonic_amplitude = _sample_amplitude(rng, -56, -44)
        self.current_third_harmonic = _sample_amplitude(rng, -56, -42)
        self.flux_third_harmonic = _sample_amplitude(rng, -30, -18)
        self.flux_sensitivity = _sample_amplitude(rng, 8, 14)
        self.impact_g = rng.uniform(1.5, 3)
        self.resonance_hz = rng.uniform(1500, 4000)
        self.ball_slip = rng.uniform(0.993, 1.003)
        self.switching_hz = rng.uniform(2000, 8000)
        self.signalling_hz = float(rng.choice([167, 175, 217, 283, 317]))
        self.harmonic_phasors: list[complex] = np.exp(2j * np.pi * rng.uniform(0, 1, 3)).tolist()


@lru_cache(maxsize=8)
def _build_interpolation_grid(sample_count: int) -> tuple[NDArray[np.intp], Wave]:
    """Return each sample's preceding integration step index and fractional offset from it."""
    position = np.arange(sample_count) * (STEPS_PER_SECOND / sample_count)
    step_indices = position.astype(np.intp)
    return step_indices, (position - step_indices).astype(np.float32)


class WaveformSynthesizer:
    """Advances the model by one second and synthesizes its signals, relative to rated peak."""

    def __init__(
        self, config: SimulationConfig, machine: MachineModel, variation: ManufacturingVariation
    ) -> None:
        self._config, self._input_generator, self._variation = config, machine.scenario, variation
        self._trace: MachineTrace = machine.simulate_second()
        self._step_indices, self._fraction = _build_interpolation_grid(round(config.rate_hz))

    def synthesize_signal(self, role: Role, rng: np.random.Generator) -> Wave:
        """Return one second of the signal for `role`, without sensor errors."""
        if role in CURRENTS or role in VOLTAGES:
            vector = self._current if role in CURRENTS else self._voltage
            phase_order = -1 if self._config.reversed_order else 1
            return np.asarray((vector * ROTATION_120 ** (-phase_order * ROLES.index(role))).real)
        if role == "vibration":
            return self._synthesize_vibration(rng)
        return self._synthesize_flux() if role == "flux" else self._synthesize_torque()

    def _interpolate_linear(self, trace_values: Real | Complex) -> NDArray[Any]:
        """Interpolate `trace_values` linearly from the integration rate to the sample rate."""
        values = trace_values.astype(np.complex64 if trace_values.dtype.kind == "c" else np.float32)
        start_values = values[self._step_indices]
        return np.asarray(
            start_values + (values[1:][self._step_indices] - start_values) * self._fraction
        )

    def _resample_zero_order(self, per_step: Real | Complex) -> NDArray[Any]:
        """Convert `per_step` values to the sample rate by zero-order hold."""
        dtype = np.complex64 if per_step.dtype.kind == "c" else np.float32
        return np.asarray(per_step.astype(dtype)[self._step_indices])

    def _interpolate_angle(self, rad: Real) -> Wave:
        """Interpolate the angle `rad` to the sample rate, less whole revolutions."""
        # Wrap first, so that float32 precision does not degrade over a long run.
        wrapped_rad = rad[:-1] - 2 * np.pi * np.floor(rad[:-1] / (2 * np.pi))
        return np.asarray(
            self._resample_zero_order(wrapped_rad)
            + self._resample_zero_order(rad[1:] - rad[:-1]) * self._fraction
        )

    def _synthesize_tone(self, rad: Real) -> Wave | float:
        """Return cos(`rad`) at the sample rate, or 0 if the anti-alias filter rejects it."""
        frequency_hz = (rad[-1] - rad[0]) / (2 * np.pi)
        is_in_stopband = self._config.anti_alias and frequency_hz > 0.45 * self._config.rate_hz
        return 0.0 if is_in_stopband else np.cos(self._interpolate_angle(rad))

    def _compute_severity(self, fault_type: str) -> Wave:
        """Return the summed severity of the faults of `fault_type`, at the sample rate."""
        return self._resample_zero_order(
            self._input_generator.compute_severity(fault_type, self._trace.time_s[1:])
        )

    @cached_property
    def _power_mask(self) -> Wave:
        """A mask for each output sample: 1 while the supply voltage is applied, otherwise 0."""
        return self._resample_zero_order(np.sign(self._trace.inputs.volts))

    @cached_property
    def _carrier(self) -> Vector:
        angle = self._interpolate_angle(self._trace.supply_rad)
        carrier = np.empty(len(angle), np.complex64)
        carrier.real, carrier.imag = np.cos(angle), np.sin(angle)
        return carrier

    @cached_property
    def _distortion(self) -> Vector:
        """Harmonics from the mains or a VFD's dead time. The fifth has amplitude `harmonics`."""
        config, variation, trace = self._config, self._variation, self._trace
        square = self._carrier * self._carrier
        sixth = square * square * square
        supply_hz = (trace.supply_rad[-1] - trace.supply_rad[0]) / (2 * np.pi)
        max_order = 0.45 * config.rate_hz / supply_hz if config.anti_alias else np.inf
        fifth, seventh, eleventh = (float(order < max_order) for order in (5, 7, 11))
        backward = sixth.conj()
        series = backward * (fifth + 0.2 * eleventh * backward) + 0.5 * seventh * sixth
        series *= config.harmonics * variation.harmonic_phasors[1]
        if config.supply_type != "mains":
            series += (
                0.03
                * square.real
                * self._synthesize_tone(2 * np.pi * variation.switching_hz * trace.time_s)
            )
        elif config.ripple_control and trace.time_s[1] % 40 < 12 and trace.time_s[1] % 2 < 1:
            beat_rad = 2 * np.pi * variation.signalling_hz * trace.time_s - trace.supply_rad
            series += 2 * config.ripple_control * np.exp(1j * self._interpolate_angle(beat_rad))
        return np.asarray(series * self._power_mask)

    def _iter_bearing_defects(self) -> Iterator[tuple[str | None, Wave, Real]]:
        """Yield each bearing fault's location, severity and angle (2π per impact)."""
        config, trace = self._config, self._trace
        orders = compute_defect_orders(config.bearing_balls, config.bearing_ball_over_pitch)
        for fault in config.faults:
            if fault.type == "bearing":
                rad = (
                    trace.shaft_rad
                    * orders[fault.resolved_location or ""]
                    * self._variation.ball_slip
                )
                yield (
                    fault.resolved_location,
                    self._resample_zero_order(compute_fault_severity(fault, trace.time_s[1:])),
                    rad,
                )

    @cached_property
    def _current(self) -> Vector:
        trace, variation, carrier = self._trace, self._variation, self._carrier
        ripple = 1 + 2 * variation.slot_harmonic_amplitude * self._synthesize_tone(
            self._config.rotor_bars * trace.shaft_rad
        )
        for _, severity, rad in self._iter_bearing_defects():
            ripple = (
                ripple
                + 2 * variation.bearing_sideband_amplitude * severity * self._synthesize_tone(rad)
            )
        third = (
            variation.current_third_harmonic
            * variation.harmonic_phasors[0]
            * self._power_mask
            * carrier
            * carrier
        )
        vector = (
            self._interpolate_linear(trace.current) * ripple + third + self._distortion
        ) * carrier
        if trace.inputs.open_axis.any():
            # An open phase carries no current, harmonics included.
            axis = self._resample_zero_order(trace.inputs.open_axis)
            vector -= axis * (vector * axis.conj()).real
        return np.asarray(vector, np.complex64)

    @cached_property
    def _voltage(self) -> Vector:
        vector = (
            self._interpolate_linear(self._trace.volts) + 0.5 * self._distortion
        ) * self._carrier
        return np.asarray(vector, np.complex64)

    def _synthesize_torque(self) -> Wave:
        # A shorted loop's backward field beats against the forward one, at an assumed level.
        pulsation = (
            0.5 * self._compute_severity("stator_turn") * (self._carrier * self._carrier).real
        )
        return np.asarray(
            self._interpolate_linear(self._trace.torque) + pulsation * self._power_mask
        )

    def _synthesize_flux(self) -> Wave:
        """Return the search coil's voltage: the rate of change of the axial leakage flux."""
        trace, variation = self._trace, self._variation
        shorted_fraction = self._compute_severity("stator_turn")
        leakage = 0.6 * trace.volts + abs(trace.volts) * (
            0.4 * trace.current + variation.flux_sensitivity * trace.asymmetry_current
        )
        shaft_modulation = (
            0.35
            * self._resample_zero_order(trace.inputs.gap_modulation)
            * np.cos(self._interpolate_angle(trace.shaft_rad))
        )
        envelope = self._interpolate_linear(leakage) * (1 + 2 * shorted_fraction + shaft_modulation)
        square = self._carrier * self._carrier
        third = (
            variation.flux_third_harmonic
            * variation.harmonic_phasors[2]
            * (1 + 25 * shorted_fraction)
        )
        harmonics = abs(envelope) * (third + 0.1 * square) * square
        return np.asarray(((envelope + harmonics) * self._carrier).real, np.float32)

    def _synthesize_vibration(self, rng: np.random.Generator) -> Wave:
        """Return acceleration in g: shaft harmonics, pulsations, noise and bearing impacts."""
        variation, shaft_rad = self._variation, self._trace.shaft_rad
        shaft = self._interpolate_angle(shaft_rad)
        acceleration_g = (0.02 + 0.2 * self._compute_severity("eccentricity")) * np.cos(shaft)
        acceleration_g += 0.01 * np.cos(2 * shaft + 1) + 0.03 * (self._carrier**2).real
        acceleration_g += 0.04 * self._synthesize_tone(self._config.rotor_bars * shaft_rad)
        inputs = self._trace.inputs
        for order, pulse in zip(inputs.pulse_orders, inputs.pulses, strict=True):
            acceleration_g += (
                PULSE_G
                * self._resample_zero_order(pulse)
                * self._synthesize_tone(order * shaft_rad)
            )
        acceleration_g += 0.08 * rng.standard_normal(len(shaft), np.float32)
        resonance_hz = min(variation.resonance_hz, 0.35 * self._config.rate_hz)
        for location, severity, rad in self._iter_bearing_defects():
            impacts_rad_s = max(float(rad[-1] - rad[0]), 1)
            since_impact_s = self._interpolate_angle(rad) % (2 * np.pi) / impacts_rad_s
            ringing = np.exp(-900 * since_impact_s) * np.sin(
                2 * np.pi * resonance_hz * since_impact_s
            )
            # A rotating defect passes in and out of the load zone.
            defect_order = {"inner_race": 1, "ball": 0.4}.get(location or "", 0)
            loading = 0.7 + 0.3 * np.cos(self._interpolate_angle(defect_order * shaft_rad))
            acceleration_g += variation.impact_g * severity * loading * ringing
        return np.asarray(acceleration_g * self._power_mask, np.float32)


def simulate_signals(
    simulation_config: SimulationConfig, roles: Sequence[Role], *, compiled: bool = False
) -> Iterator[Samples]:
    """Yield one-second blocks indefinitely, in engineering units, with a row per role.

    `compiled` produces the same signal much faster, and requires numba.
    """
    rng = np.random.default_rng(simulation_config.seed)
    machine, variation = MachineModel(simulation_config, rng, compiled), ManufacturingVariation(rng)
    rated_peak: dict[Role, float] = {
        **dict.fromkeys(CURRENTS, simulation_config.rated_amps * 2**0.5),
        **dict.fromkeys(VOLTAGES, simulation_config.rated_volts * (2 / 3) ** 0.5),
        "torque": machine.rated_torque_nm,
    }
    # Drawn for every role, so that a signal does not depend on the other requested roles.
    rows = [ROLES.index(role) for role in roles]
    gains, offsets = rng.uniform(-1, 1, (2, len(ROLES), 1))[:, rows].astype(np.float32)
    gains, offsets = 1 + simulation_config.gain_error * gains, simulation_config.offset * offsets
    noise_rngs = dict(zip(ROLES, rng.spawn(len(ROLES)), strict=True))
    lsb = 2 * simulation_config.full_scale / 2**simulation_config.adc_bits
    lsb_units = np.array([[lsb * rated_peak.get(role, 1)] for role in roles], np.float32)
    while True:
        synthesizer = WaveformSynthesizer(simulation_config, machine, variation)
        block = np.empty((len(roles), round(simulation_config.rate_hz)), np.float32)
        for row, role in zip(block, roles, strict=True):
            noise_rngs[role].standard_normal(dtype=np.float32, out=row)
        block *= simulation_config.noise
        block += (
            np.array([synthesizer.synthesize_signal(role, noise_rngs[role]) for role in roles])
            * gains
            + offsets
        )
        np.clip(block, -simulation_config.full_scale, simulation_config.full_scale, out=block)
        yield np.rint(block / lsb) * lsb_units
