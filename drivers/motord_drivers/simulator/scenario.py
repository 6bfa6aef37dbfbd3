"""Generates the motor model's inputs, one second at a time: supply, load and faults."""

import numpy as np

from motord_drivers.machinery import Driven
from motord_drivers.simulator.circuit import Complex, Real, interpolate_by_motor_size
from motord_drivers.simulator.dynamics import MachineInputs
from motord_drivers.simulator.noise import STEPS_PER_SECOND, LowpassNoise
from motord_drivers.simulator.simulation_config import PHASES, SimulatedFault, SimulationConfig

ROTATION_120 = complex(np.exp(2j * np.pi / 3))
FRICTION = 0.015
DRIVE_RAMP_S = 5
GAP_PER_ECCENTRICITY = 0.6
"""Assumed: no real recording has an eccentric rotor."""
SHOCKS_PER_SECOND = 0.4
ZERO, COMPLEX_ZERO = np.zeros(STEPS_PER_SECOND), np.zeros(STEPS_PER_SECOND, complex)


def sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def compute_fault_severity(fault: SimulatedFault, time_s: Real) -> Real:
    """Return the severity of `fault` at each of `time_s`: 0 if inactive, ramping over `grow_s`."""
    is_active = (time_s >= fault.start_s) & (time_s < (fault.end_s or np.inf))
    growth_fraction = np.minimum((time_s - fault.start_s) / fault.grow_s, 1) if fault.grow_s else 1
    return np.asarray(fault.full_severity * growth_fraction * is_active)


class PiecewiseLinearProfile:
    """A function of time, from a constant or from linearly interpolated (time_s, value) points."""

    def __init__(self, setting: float | tuple[tuple[float, float], ...]) -> None:
        points = np.array(setting if isinstance(setting, tuple) else [(0, setting)], float)
        self._times_s, self._values = points.T.copy()
        self._constant = None if len(points) > 1 else ZERO + self._values[0]

    def __call__(self, time_s: Real) -> Real:
        if self._constant is not None:
            return np.asarray(self._constant)
        return np.asarray(np.interp(time_s, self._times_s, self._values))


class InputGenerator:
    def __init__(
        self,
        config: SimulationConfig,
        rng: np.random.Generator,
        stator_r: float,
        rated_current: float,
        rated_torque: float,
    ) -> None:
        self._config, self._stator_r, self._rated_torque = config, stator_r, rated_torque
        self._load, self._set_hz = (
            PiecewiseLinearProfile(config.load),
            PiecewiseLinearProfile(config.supply_hz or config.rated_hz),
        )
        self._voltage, self._unbalance = (
            PiecewiseLinearProfile(config.voltage),
            PiecewiseLinearProfile(config.supply_unbalance),
        )
        self._wander, self._jitter = LowpassNoise(rng, 0.02), LowpassNoise(rng, 0.15)
        self._hunting, self._flicker = LowpassNoise(rng, 0.08), LowpassNoise(rng, 2, order=1)
        self._swing = LowpassNoise(rng, float(rng.choice([0.05, 0.2, 0.5])))
        self._turbulence = LowpassNoise(rng, float(rng.choice([2, 5, 8])), order=1)
        (self._shock_rng,), self._shock_residual = rng.spawn(1), 0.0
        self._unbalance_direction = complex(np.exp(2j * np.pi * rng.uniform()))
        # Real healthy rotors span 0.002 to 0.006, and one broken bar gives 0.017 to 0.024.
        self._inherent_cage_asymmetry, self._asymmetry_per_bar = (
            sample_log_uniform(rng, 0.001, 0.006),
            rng.uniform(0.016, 0.025),
        )
        self._inherent_gap_modulation = sample_log_uniform(
            rng, 0.004, interpolate_by_motor_size(config.rated_slip, (0.04, 0.04, 0.04, 0.055))
        )
        self._inherent_stator_asymmetry = rng.uniform(0, 0.008) * complex(
            np.exp(2j * np.pi * rng.uniform())
        )
        # The bench motor of the public inter-turn short recordings gives about 0.8.
        self._short_conductance, self._short_rad = (
            rated_current * rng.uniform(0.7, 1.6),
            rng.uniform(0, 0.25),
        )
        self._oscillation_hz = sample_log_uniform(rng, 0.7, 9)
        self._inherent_turbulence, self._inherent_pulses = _sample_inherent_torques(
            config.driven, rng
        )

    def compute_severity(self, fault_type: str, time_s: Real) -> Real:
        """Return the summed severity of all faults of `fault_type` at each of `time_s`."""
        return sum(
            (
                compute_fault_severity(fault, time_s)
                for fault in self._config.faults
                if fault.type == fault_type
            ),
            ZERO,
        )

    def get_phase_axis(self, phase: str | None) -> complex:
        """Return the unit space vector along the winding axis of `phase` (default A)."""
        return ROTATION_120 ** (
            (-1 if self._config.reversed_order else 1) * PHASES.index(phase or "A")
        )

    def generate_inputs(self, time_s: Real) -> MachineInputs:
        """Return the model inputs for one second. Call it once per second, in time order."""
        frequency, volts, negative_volts = self._generate_supply(time_s)
        torque, pulses = self._generate_load_torque(time_s)
        shorted_fraction, short_axis, open_axis = (
            ZERO,
            COMPLEX_ZERO + self._inherent_stator_asymmetry,
            COMPLEX_ZERO,
        )
        for fault in self._config.faults:
            if fault.type == "stator_turn":
                turn_fraction = compute_fault_severity(fault, time_s)
                shorted_fraction = shorted_fraction + turn_fraction
                short_axis = (
                    short_axis
                    + self._short_conductance
                    * turn_fraction
                    * self.get_phase_axis(fault.resolved_location) ** 2
                )
            elif fault.type == "phase_loss":
                is_open = compute_fault_severity(fault, time_s) > 0
                open_axis = np.where(
                    is_open, self.get_phase_axis(fault.resolved_location), open_axis
                )
        return MachineInputs(
            frequency,
            volts,
            negative_volts,
            # Above rated speed, the load is limited to rated power (field weakening).
            torque * self._rated_torque / np.maximum(frequency, 1),
            # In both real motors, the second broken bar adds 7 to 8 dB and not 6.
            self._inherent_cage_asymmetry
            + self._asymmetry_per_bar * self.compute_severity("rotor_bar", time_s) ** 1.25,
            self._inherent_gap_modulation
            + GAP_PER_ECCENTRICITY * self.compute_severity("eccentricity", time_s),
            self._short_conductance * shorted_fraction,
            short_axis,
            self._short_rad + 1.2 * shorted_fraction,
            open_axis,
            ZERO + self.compute_severity("stall", time_s),
            np.array(list(pulses), float),
            np.array(list(pulses.values())).reshape(-1, STEPS_PER_SECOND) * self._rated_torque,
        )

    def _generate_supply(self, time_s: Real) -> tuple[Real, Real, Complex]:
        """Return per-unit frequency, positive-sequence voltage and negative-sequence voltage."""
        config, is_on_mains = self._config, self._config.supply_type == "mains"
        powered, set_hz = ZERO + 1, self._set_hz(time_s)
        for stop_s, start_s in config.stops:
            if stop_s <= time_s[-1] and start_s + DRIVE_RAMP_S >= time_s[0]:
                powered[(time_s >= stop_s) & (time_s < start_s)] = 0
                ramp = np.clip((time_s - start_s) / DRIVE_RAMP_S, 0.02, 1)
                set_hz = (
                    set_hz if is_on_mains else np.where(time_s >= stop_s, set_hz * ramp, set_hz)
                )
        fault_unbalance = self.compute_severity("unbalance", time_s)
        # A supply unbalance also lowers the positive-sequence voltage.
        volts = 1 - self.compute_severity("supply_voltage", time_s) - fault_unbalance / 2
        if not is_on_mains:
            if config.hunting_hz:
                set_hz = np.maximum(
                    set_hz + config.hunting_hz * self._hunting.generate_second(), 0.5
                )
            frequency = set_hz / config.rated_hz
            volts = powered * volts * np.minimum(frequency + self._stator_r * (1 - frequency), 1)
            return frequency, volts, np.asarray(volts * fault_unbalance * self._unbalance_direction)
        set_hz = set_hz + config.wander_hz * (
            self._wander.generate_second() + 0.1 * self._jitter.generate_second()
        )
        volts = volts * self._voltage(time_s) + config.flicker * self._flicker.generate_second()
        negative_volts = (self._unbalance(time_s) + fault_unbalance) * self._unbalance_direction
        for dip in config.dips:
            if dip.start_s <= time_s[-1] and dip.start_s + dip.duration_s >= time_s[0]:
                depth_per_phase = (
                    dip.depth
                    / 3
                    * (abs(time_s - dip.start_s - dip.duration_s / 2) < dip.duration_s / 2)
                )
                volts = volts - depth_per_phase * len(dip.phases)
                negative_volts = negative_volts - depth_per_phase * sum(
                    self.get_phase_axis(phase) for phase in dip.phases
                )
        return set_hz / config.rated_hz, powered * volts, np.asarray(negative_volts)

    def _generate_load_torque(self, time_s: Real) -> tuple[Real, dict[float, Real]]:
        """Return the load torque and its pulsation amplitudes by shaft order, over rated torque."""
        config, load = self._config, self._load(time_s)
        if cycle := config.cycle:
            # A hydraulic valve or a clutch takes a tenth of a second.
            edge_s = (cycle.duty / 2 - abs(time_s / cycle.period_s % 1 - 0.5)) * cycle.period_s
            load = load + (cycle.load - load) * np.clip(edge_s / 0.1 + 0.5, 0, 1)
        load = load * (1 - self.compute_severity("underload", time_s))
        if (excess := self.compute_severity("overload", time_s)) is not ZERO:
            load = np.where(excess > 0, 1 + excess, load)
        pulses = {order: fraction * load for order, fraction in self._inherent_pulses.items()}
        turbulence = self._inherent_turbulence * load
        for fault in config.faults:
            if fault.type != "load_oscillation":
                continue
            amplitude = compute_fault_severity(fault, time_s)
            if fault.location == "flow":
                turbulence = turbulence + amplitude
            elif fault.location:
                order = (config.driven or Driven()).orders[fault.location]
                pulses[order] = pulses.get(order, ZERO) + amplitude
            else:
                cycles = (fault.frequency_hz or self._oscillation_hz) * time_s
                load = load + amplitude * np.sin(2 * np.pi * cycles)
        load = load + turbulence * self._turbulence.generate_second()
        if config.load_swing:
            load = load + config.load_swing * self._swing.generate_second()
        if config.shocks:
            load = load + config.shocks * self._generate_shocks(time_s - time_s[0])
        return np.maximum(load, FRICTION), pulses

    def _generate_shocks(self, elapsed_s: Real) -> Real:
        """Return one second of exponentially decaying torque impulses at Poisson arrival times."""
        rng, decay = self._shock_rng, np.exp(-elapsed_s / 0.15)
        shocks = self._shock_residual * decay
        for start in rng.integers(0, STEPS_PER_SECOND, rng.poisson(SHOCKS_PER_SECOND)):
            shocks[start:] += rng.uniform(0.3, 1.5) * decay[: STEPS_PER_SECOND - start]
        self._shock_residual = shocks[-1]
        return np.asarray(shocks)


def _sample_inherent_torques(
    driven: Driven | None, rng: np.random.Generator
) -> tuple[float, dict[float, float]]:
    """Draw a healthy machine's turbulence and its pulsations by order, as fractions of its load."""
    if driven is None:
        return 0.001, {}
    pulses = {order: rng.uniform(0.01, 0.02) for order in driven.orders.values()}
    shaft_order = driven.orders["driven_shaft"]
    if driven.type == "piston":
        pulses |= {shaft_order: 0.35, 2 * shaft_order: 0.1}
    elif shaft_order == 1:
        pulses[shaft_order] /= 10
    is_fluid = driven.type in ("pump", "fan")
    return rng.uniform(0.01, 0.02) if is_fluid else rng.uniform(0.002, 0.008), pulses
