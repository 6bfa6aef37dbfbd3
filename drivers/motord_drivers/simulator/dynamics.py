"""The two-axis (dq) model of the motor, its shaft and its drive, integrated in time.

Values are per unit. Space vectors are complex numbers in the synchronous reference frame, where a
steady state is constant and a 1 ms step is sufficient. The functions use only scalars, so that
numba can compile them for long simulations.
"""

from cmath import rect
from collections.abc import Callable
from functools import cache
from math import cos
from typing import Any, NamedTuple

SATURATION = 0.15
STARTING_ROTOR_R = 0.03
"""Rotor resistance at standstill. The deep-bar (skin) effect gives a large motor its torque."""
MAX_TORQUE_CURRENT = 2.0


class MachineConstants(NamedTuple):
    step_rad: float
    """The time step, as an angle at rated frequency."""
    step_s: float
    substeps: int
    """A vector drive's current loop needs a shorter step than the inputs have."""
    stator_r: float
    rotor_r: float
    leakage_x: float
    magnetising_x: float
    inertia_s: float
    pole_pairs: int
    start_volts: float
    star_delta: bool
    current_gain: float
    """Fraction of the current error that a vector drive corrects per step. Zero without one."""
    speed_loop_rad_s: float


class MachineState(NamedTuple):
    stator_flux: complex
    rotor_flux: complex
    speed: float
    supply_rad: float = 0.0
    rotor_rad: float = 0.0
    """Rotor angle in electrical radians."""
    loop_volts: complex = 0j
    """Stator voltage lagged by the shorted loop's inductance, in the stationary frame."""
    current_integral: complex = 0j
    speed_integral: float = 0.0
    run_up: float = 1.0
    """Ramps from 0 to 1 after a start reaches speed. The load is applied in proportion."""


class MachineInputs(NamedTuple):
    """The model's inputs: lists or arrays with one value per step."""

    frequency: Any
    volts: Any
    """Positive-sequence voltage. Zero while the motor is switched off."""
    negative_volts: Any
    torque: Any
    cage_asymmetry: Any
    """Fraction by which rotor resistance is higher on one axis and lower on the other."""
    gap_modulation: Any
    """Fraction by which the magnetising reactance varies over a revolution."""
    short_conductance: Any
    """Total conductance of the shorted loops."""
    short_axis: Any
    """Sum of each shorted loop's conductance times the square of its phase's axis."""
    short_lag: Any
    """X/R ratio of the shorted loops."""
    open_axis: Any
    """Axis of the open phase, or zero if no phase is open."""
    locked: Any
    pulse_orders: Any
    pulses: Any
    """Torque amplitudes, by order and step."""


def compute_currents(
    stator_flux: complex, rotor_flux: complex, leakage_x: float, magnetising_x: float
) -> tuple[complex, complex]:
    """Return the stator and rotor current vectors for the flux linkages."""
    gap_flux = (stator_flux + rotor_flux) / (2 + leakage_x / magnetising_x)
    return (stator_flux - gap_flux) / leakage_x, (rotor_flux - gap_flux) / leakage_x


def advance_flux(
    flux: complex, volts: complex, angular_frequency: float, step_rad: float
) -> complex:
    """Return `flux` after one step of dψ/dt = v - jωψ.

    The trapezoidal rule prevents the rotation term from adding energy.
    """
    half_rotation = 0.5j * angular_frequency * step_rad
    return (flux * (1 - half_rotation) + step_rad * volts) / (1 + half_rotation)


def step_vector_control(
    constants: MachineConstants, set_point: float, speed: float, speed_integral: float
) -> tuple[complex, float, float]:
    """Run one step of a PI speed controller with indirect field-oriented control.

    Returns the current reference, the stator frequency and the updated `speed_integral`.
    """
    gain = 2 * constants.inertia_s * constants.speed_loop_rad_s
    error = set_point - 0.7 * constants.rotor_r - speed
    speed_integral += gain * constants.speed_loop_rad_s / 4 * error * constants.step_s
    speed_integral = min(max(speed_integral, -MAX_TORQUE_CURRENT), MAX_TORQUE_CURRENT)
    torque_current = min(
        max(gain * error + speed_integral, -MAX_TORQUE_CURRENT), MAX_TORQUE_CURRENT
    )
    magnetising_current = 0.93 / max(set_point, 1.0) / constants.magnetising_x
    slip = (
        constants.rotor_r
        / (constants.magnetising_x + constants.leakage_x)
        * torque_current
        / magnetising_current
    )
    return complex(torque_current, -magnetising_current), speed + slip, speed_integral


def integrate_steps(
    constants: MachineConstants, state: MachineState, inputs: MachineInputs, out: Any
) -> MachineState:
    """Integrate the model from `state` over all steps of `inputs`, and return the final state.

    The rows of `out` receive, per step: current, voltage, rotor asymmetry current, torque, and
    complex(supply angle, shaft angle).
    """
    (
        stator_flux,
        rotor_flux,
        speed,
        supply_rad,
        rotor_rad,
        loop_volts,
        current_integral,
        speed_integral,
        run_up,
    ) = state
    for step in range(len(inputs.volts)):
        shaft_rad, load = rotor_rad / constants.pole_pairs, inputs.torque[step]
        for pulse_index in range(len(inputs.pulse_orders)):
            load += inputs.pulses[pulse_index][step] * cos(
                inputs.pulse_orders[pulse_index] * shaft_rad + pulse_index
            )
        saturation = 1 + SATURATION * (abs(stator_flux) ** 2 - 0.9)
        magnetising_x = (
            constants.magnetising_x
            * (1 + inputs.gap_modulation[step] * cos(shaft_rad))
            / saturation
        )
        frequency, volts, amps, torque, asymmetry_current = inputs.frequency[step], 0j, 0j, 0.0, 0j
        if speed > 0.9 * frequency - constants.rotor_r:
            run_up = min(run_up + constants.step_s * constants.substeps, 1.0)
        starter_ratio = 1.0
        if run_up == 0:
            starter_ratio = constants.start_volts + (
                0 if constants.star_delta else (1 - constants.start_volts) * min(speed / 0.8, 1.0)
            )
        load *= 0.1 * speed * speed * (1 - run_up) + run_up * min(20 * speed, 1.0)
        if inputs.volts[step] == 0:
            stator_flux, rotor_flux, current_integral, speed_integral, speed, run_up = (
                0j,
                0j,
                0j,
                0.0,
                0.0,
                0.0,
            )
            supply_rad += frequency * constants.step_rad * constants.substeps
        for _ in range(constants.substeps if inputs.volts[step] else 0):
            frame = rect(1.0, supply_rad)
            stator_amps, rotor_amps = compute_currents(
                stator_flux, rotor_flux, constants.leakage_x, magnetising_x
            )
            if inputs.open_axis[step] != 0:
                axis = inputs.open_axis[step] / frame
                stator_flux -= 2 * constants.leakage_x * axis * (stator_amps / axis).real
                stator_amps, rotor_amps = compute_currents(
                    stator_flux, rotor_flux, constants.leakage_x, magnetising_x
                )
            amps = (
                stator_amps
                + (
                    inputs.short_conductance[step] * loop_volts
                    + inputs.short_axis[step] * loop_volts.conjugate()
                )
                / frame
            )
            # Voltage is applied at mid-step; the loop voltage is evaluated at the step's end.
            half_step = rect(1.0, frequency * constants.step_rad / 2)
            mid_step_frame = frame * half_step
            if constants.current_gain:
                reference_amps, frequency, speed_integral = step_vector_control(
                    constants, inputs.frequency[step], speed, speed_integral
                )
                correction = (
                    (reference_amps - amps)
                    * constants.current_gain
                    * 2
                    * constants.leakage_x
                    / constants.step_rad
                )
                current_integral += 0.02 * correction
                volts = 1j * frequency * stator_flux + correction + current_integral
                volts = volts / max(abs(volts) / 1.3, 1.0)
            else:
                volts = starter_ratio * (
                    inputs.volts[step]
                    + inputs.negative_volts[step].conjugate() / (mid_step_frame * mid_step_frame)
                )
            loop_volts += (volts * mid_step_frame * half_step - loop_volts) / (
                1 + inputs.short_lag[step] / constants.step_rad
            )

            slip = frequency - speed
            asymmetry_current = (
                inputs.cage_asymmetry[step]
                * rotor_amps.conjugate()
                * rect(1.0, 2 * (rotor_rad - supply_rad))
            )
            skin_effect_r = max(STARTING_ROTOR_R - constants.rotor_r, 0.0) * slip * slip
            rotor_drop = (
                constants.rotor_r + skin_effect_r
            ) * rotor_amps + constants.rotor_r * asymmetry_current
            torque = (stator_flux.conjugate() * stator_amps).imag
            speed = (
                0.0
                if inputs.locked[step]
                else speed + (torque - load) * constants.step_s / (2 * constants.inertia_s)
            )
            speed = max(speed, 0.0)
            stator_flux = advance_flux(
                stator_flux, volts - constants.stator_r * stator_amps, frequency, constants.step_rad
            )
            rotor_flux = advance_flux(
                rotor_flux, -rotor_drop, frequency - speed, constants.step_rad
            )
            supply_rad += frequency * constants.step_rad
            rotor_rad += speed * constants.step_rad
        # In star, each line carries one winding's current and not two.
        out[0][step] = amps * (starter_ratio if constants.star_delta else 1.0)
        out[1][step], out[2][step], out[3][step] = volts, asymmetry_current, torque
        out[4][step] = complex(
            supply_rad - frequency * constants.step_rad, rotor_rad / constants.pole_pairs
        )
    return MachineState(
        stator_flux,
        rotor_flux,
        speed,
        supply_rad,
        rotor_rad,
        loop_volts,
        current_integral,
        speed_integral,
        run_up,
    )


@cache
def compile_integrator() -> Callable[
    [MachineConstants, MachineState, MachineInputs, Any], MachineState
]:
    """Return `integrate_steps` compiled by numba, which is about 50 times as fast.

    The service must not call this, because it must not import numba.
    """
    import numba
    from numba.extending import register_jitable

    for helper in compute_currents, advance_flux, step_vector_control:
        register_jitable(helper)
    return numba.njit(cache=True)(integrate_steps)
