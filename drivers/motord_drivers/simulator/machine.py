"""The simulated motor: constants drawn at random from its nameplate, and its dynamic state."""

from dataclasses import dataclass

import numpy as np

from motord_drivers.simulator.circuit import (
    Complex,
    EquivalentCircuit,
    Real,
    interpolate_by_motor_size,
)
from motord_drivers.simulator.dynamics import (
    MachineConstants,
    MachineInputs,
    MachineState,
    compile_integrator,
    integrate_steps,
)
from motord_drivers.simulator.noise import STEPS_PER_SECOND
from motord_drivers.simulator.scenario import InputGenerator
from motord_drivers.simulator.simulation_config import SimulationConfig

START_VOLTS = {"direct": 1.0, "star_delta": 3**-0.5, "soft": 0.6}
VECTOR_SUBSTEPS = 4
FLYWHEEL_INERTIA_FACTOR = 3
"""Inertia multiplier for a piston machine, which has a flywheel."""


@dataclass(frozen=True)
class MachineTrace:
    """One second of model outputs, both endpoints included, relative to rated values."""

    time_s: Real
    current: Complex
    volts: Complex
    asymmetry_current: Complex
    """The component of rotor current caused by cage asymmetry."""
    torque: Real
    supply_rad: Real
    shaft_rad: Real
    inputs: MachineInputs


class MachineModel:
    def __init__(
        self, simulation_config: SimulationConfig, rng: np.random.Generator, compiled: bool
    ) -> None:
        self._is_compiled, self._second_index = compiled, -1
        self._second_s = round(simulation_config.rate_hz) / simulation_config.rate_hz
        self._circuit = circuit = EquivalentCircuit.from_rated_slip(
            simulation_config.rated_slip, rng
        )
        one, rated_slip = np.ones(()), np.array(simulation_config.rated_slip)
        rated_current = float(1 / abs(circuit.compute_impedance(one, rated_slip)))
        rated_torque = float(circuit.compute_torque(one, one, rated_slip))
        air_gap_w = (
            3**0.5 * simulation_config.rated_volts * simulation_config.rated_amps / rated_current
        )
        synchronous_rad_s = 4 * np.pi * simulation_config.rated_hz / simulation_config.poles
        self.rated_torque_nm = air_gap_w * rated_torque / synchronous_rad_s
        self._ratings = np.array([[rated_current], [1], [rated_current], [rated_torque], [1]])
        self.scenario = InputGenerator(
            simulation_config, rng, circuit.stator_r, rated_current, rated_torque
        )

        is_vector = simulation_config.supply_type == "vector_drive"
        substeps = VECTOR_SUBSTEPS if is_vector else 1
        step_s = self._second_s / STEPS_PER_SECOND / substeps
        inertia_s = interpolate_by_motor_size(
            simulation_config.rated_slip, (0.9, 0.5, 0.2, 0.1)
        ) * rng.uniform(1, 2.2)
        if simulation_config.driven and simulation_config.driven.type == "piston":
            inertia_s *= FLYWHEEL_INERTIA_FACTOR
        start_method = (
            simulation_config.start if simulation_config.supply_type == "mains" else "direct"
        )
        self._constants = MachineConstants(
            2 * np.pi * simulation_config.rated_hz * step_s,
            step_s,
            substeps,
            circuit.stator_r,
            circuit.rotor_r,
            circuit.leakage_x,
            circuit.magnetising_x,
            float(simulation_config.inertia_s or inertia_s),
            simulation_config.poles // 2,
            START_VOLTS[start_method],
            start_method == "star_delta",
            rng.uniform(0.2, 0.5) * is_vector,
            rng.uniform(5, 30),
        )
        self._angles_rad = rng.uniform(0, 2 * np.pi, 2).tolist()
        self._state: MachineState | None = None
        self._last_outputs = np.zeros(5, complex)
        self.simulate_second()  # Lets the initial transient decay before time zero.

    def simulate_second(self) -> MachineTrace:
        """Advance the model by one second and return its outputs."""
        time_s = (
            self._second_index + np.arange(STEPS_PER_SECOND + 1) / STEPS_PER_SECOND
        ) * self._second_s
        self._second_index += 1
        inputs = self.scenario.generate_inputs(np.maximum(time_s[1:], 0))
        state = self._state or self._compute_steady_state(inputs)
        outputs = np.empty((5, STEPS_PER_SECOND + 1), complex)
        if self._is_compiled:
            self._state = compile_integrator()(self._constants, state, inputs, outputs[:, 1:])
        else:
            rows = [[0j] * STEPS_PER_SECOND for _ in outputs]
            list_inputs = MachineInputs(*(values.tolist() for values in inputs))
            self._state = integrate_steps(self._constants, state, list_inputs, rows)
            outputs[:, 1:] = rows
        outputs[:4, 1:] /= self._ratings[:4]
        outputs[:, 0], self._last_outputs = self._last_outputs, outputs[:, -1]
        return MachineTrace(
            time_s,
            outputs[0],
            outputs[1],
            outputs[2],
            outputs[3].real,
            outputs[4].real,
            outputs[4].imag,
            inputs,
        )

    def _compute_steady_state(self, inputs: MachineInputs) -> MachineState:
        """Return the equivalent circuit's steady state for the first step of `inputs`."""
        circuit, frequency, volts = (
            self._circuit,
            inputs.frequency[0],
            np.asarray(inputs.volts[0] or 1.0),
        )
        slip = circuit.solve_slip_speed(volts, frequency, inputs.torque[0])
        amps = complex(volts / circuit.compute_impedance(frequency, slip))
        stator_flux = complex((volts - circuit.stator_r * amps) / (1j * frequency))
        gap_flux = stator_flux - circuit.leakage_x * amps
        rotor_flux = gap_flux + circuit.leakage_x * (gap_flux / circuit.magnetising_x - amps)
        if self._constants.current_gain:
            # A vector drive's frame is aligned with the rotor flux, not with the voltage.
            rotation = -1j * abs(rotor_flux) / rotor_flux
            stator_flux, rotor_flux, amps = (
                stator_flux * rotation,
                rotor_flux * rotation,
                amps * rotation,
            )
        state = MachineState(stator_flux, rotor_flux, float(frequency - slip), *self._angles_rad)
        return state._replace(speed_integral=amps.real)
