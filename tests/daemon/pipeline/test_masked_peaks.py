"""A masked spectral peak must not clear its fault, and an unmonitored one is not healthy."""

import numpy as np
import pytest

from motord.pipeline.offline import Analysis
from motord_drivers.machinery import Belt, Driven, Gear
from motord_models.training.population import create_fully_described_motor
from tests.signals import (
    THREE_CURRENTS,
    collect_fault_types,
    compute_verdicts,
    create_simulation_config,
    diagnose_signal,
    simulate_signal,
)

WITH_VIBRATION = (*THREE_CURRENTS, "vibration")
FAN = Driven(type="fan", blades=7)
GEARED_FAN = Driven(type="fan", blades=11, gear=Gear(ratio=2, teeth=29))
BELT = Driven(belt=Belt(motor_pulley_mm=150, driven_pulley_mm=250, length_mm=2000))
LARGE_MOTOR = {"rate_hz": 1000, "rated_slip": 0.014, "rated_amps": 80}


def create_load_fault(location, severity=0.15, **timing):
    """Return the simulator settings of a `load_oscillation` fault at `location`."""
    return {"type": "load_oscillation", "location": location, "severity": severity} | timing


def get_load_fault(verdict):
    """Return the `load_oscillation` fault of `verdict`, or None."""
    return next((f for f in verdict.faults if f.type == "load_oscillation"), None)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("location", "driven"),
    [
        ("gear", Driven(gear=Gear(ratio=9, teeth=29))),
        ("gear", Driven(gear=Gear(ratio=9, teeth=83))),
        ("blades", FAN),
    ],
)
def test_high_frequency_peak_is_located_from_vibration_and_clears_after_repair(location, driven):
    simulation_config = create_simulation_config(
        create_load_fault(location, start_s=20, end_s=40), driven=driven, rate_hz=8000
    )
    verdicts = compute_verdicts(
        simulation_config, 80, WITH_VIBRATION, create_fully_described_motor(simulation_config)
    )
    raised_faults = [f for verdict in verdicts for f in verdict.faults]
    assert {(f.type, f.location) for f in raised_faults} == {("load_oscillation", location)}
    assert "tone_rise" in {evidence.name for fault in raised_faults for evidence in fault.evidence}
    assert not collect_fault_types(verdict for verdict in verdicts if verdict.offset_s < 20)
    assert verdicts[-1].condition == "healthy"


@pytest.mark.slow
def test_gear_fault_clears_after_repair_at_any_speed_where_detected():
    speeds_hz = (15, 40), (16, 45), (30, 45), (31, 40), (55, 40), (56, 45), (75, 45), (76, 40)
    gear, driven = (
        create_load_fault("gear", start_s=40, end_s=75),
        Driven(gear=Gear(ratio=9, teeth=29)),
    )
    simulation_config = create_simulation_config(
        gear, driven=driven, rate_hz=8000, supply_hz=speeds_hz
    )
    verdicts = compute_verdicts(
        simulation_config, 110, WITH_VIBRATION, create_fully_described_motor(simulation_config)
    )
    assert get_load_fault(next(verdict for verdict in verdicts if verdict.offset_s >= 74))
    assert not verdicts[-1].faults


@pytest.mark.slow
def test_gear_fault_stays_latched_when_noise_masks_peak():
    simulation_config = create_simulation_config(
        create_load_fault("gear", start_s=20), driven=GEARED_FAN, rate_hz=8000
    )
    signal = simulate_signal(simulation_config, 80, WITH_VIBRATION)
    signal[3, 40 * 8000 :] += np.random.default_rng(0).normal(0, 4, 40 * 8000)
    signal[3] += 3 * np.sin(2 * np.pi * 24 / 8000 * np.arange(signal.shape[1]))
    fault = get_load_fault(
        diagnose_signal(
            signal, 8000, create_fully_described_motor(simulation_config), WITH_VIBRATION
        )[-1]
    )
    assert fault.location == "gear"
    assert fault.unmeasured_s > 30


@pytest.mark.parametrize(
    ("driven", "roles", "seconds", "code", "expected_text"),
    [
        (FAN, THREE_CURRENTS, 20, "needs_sensor", "blade pass"),
        (GEARED_FAN, THREE_CURRENTS, 20, "needs_sensor", "gear mesh"),
        (
            Driven(gear=Gear(ratio=9, teeth=150)),
            WITH_VIBRATION,
            20,
            "needs_sensor",
            "sample it faster",
        ),
        (Driven(type="pump"), THREE_CURRENTS, 12, "needs_time", "turbulence"),
    ],
)
def test_unmonitored_component_is_reported_as_not_assessed(
    driven, roles, seconds, code, expected_text
):
    simulation_config = create_simulation_config(driven=driven, rate_hz=8000)
    last_verdict = compute_verdicts(
        simulation_config, seconds, roles, create_fully_described_motor(simulation_config)
    )[-1]
    assert last_verdict.not_assessed_codes["load_oscillation"] == code
    assert expected_text in last_verdict.not_assessed["load_oscillation"]


def test_load_oscillation_is_fully_assessed_with_vibration_and_baseline():
    simulation_config = create_simulation_config(driven=GEARED_FAN, rate_hz=8000)
    last_verdict = compute_verdicts(
        simulation_config, 20, WITH_VIBRATION, create_fully_described_motor(simulation_config)
    )[-1]
    assert "load_oscillation" not in last_verdict.not_assessed


@pytest.mark.slow
def test_belt_fault_stays_latched_when_load_becomes_turbulent():
    turbulence = create_load_fault("flow", 0.25, start_s=70)
    simulation_config = create_simulation_config(
        create_load_fault("belt", 0.08, start_s=40), turbulence, driven=BELT, **LARGE_MOTOR
    )
    verdicts = compute_verdicts(
        simulation_config, 180, motor=create_fully_described_motor(simulation_config)
    )
    assert all(get_load_fault(v) for v in verdicts if v.offset_s > 65)


def test_belt_fault_clears_after_repair():
    simulation_config = create_simulation_config(
        create_load_fault("belt", 0.08, start_s=40, end_s=70), driven=BELT, **LARGE_MOTOR
    )
    verdicts = compute_verdicts(
        simulation_config, 110, motor=create_fully_described_motor(simulation_config)
    )
    assert collect_fault_types(verdicts) == {"load_oscillation"}
    assert verdicts[-1].condition == "healthy"


def test_accepted_belt_fault_reraises_and_clears_at_accepted_level():
    faults = (
        create_load_fault("belt", 0.06, start_s=40),
        create_load_fault("belt", 0.15, start_s=90, end_s=120),
    )
    simulation_config = create_simulation_config(*faults, driven=BELT, **LARGE_MOTOR)
    analysis = Analysis(
        "motor",
        create_fully_described_motor(simulation_config),
        THREE_CURRENTS,
        simulation_config.rate_hz,
    )
    conditions = {}
    for verdict in analysis.iter_verdicts(
        np.split(simulate_signal(simulation_config, 160), 160, axis=1)
    ):
        conditions[verdict.offset_s] = verdict.condition
        if verdict.offset_s == 75:
            analysis.pipeline.accept_fault("load_oscillation")
    assert [conditions[s] == "healthy" for s in (70, 85, 118, 160)] == [False, True, False, True]


def test_belt_fault_starting_at_load_step_is_not_learned():
    load = (40, 0.65), (41, 0.95)
    simulation_config = create_simulation_config(
        create_load_fault("belt", 0.2, start_s=41), load=load, driven=BELT, **LARGE_MOTOR
    )
    assert (
        get_load_fault(
            compute_verdicts(
                simulation_config, 90, motor=create_fully_described_motor(simulation_config)
            )[-1]
        ).location
        == "belt"
    )


@pytest.mark.parametrize("idle_load", [0.03, 0.1, 0.2])
@pytest.mark.parametrize(
    "fault", [{"type": "rotor_bar", "severity": 1}, create_load_fault("belt", 0.05)]
)
def test_fault_stays_latched_at_idle_despite_window_spanning_load_drop(fault, idle_load):
    load = (70, 0.9), (70.2, idle_load)
    simulation_config = create_simulation_config(
        fault | {"start_s": 30, "end_s": 70}, load=load, driven=BELT, **LARGE_MOTOR
    )
    verdicts = compute_verdicts(
        simulation_config, 200, motor=create_fully_described_motor(simulation_config)
    )
    assert all(v.faults for v in verdicts if v.offset_s > 68)
