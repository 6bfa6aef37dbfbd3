"""Normal process and supply changes must neither raise a fault nor mask a real one."""

import numpy as np
import pytest

from motord.pipeline.offline import Analysis
from motord_drivers.machinery import Driven
from motord_models.motor import Motor
from motord_models.training.population import create_fully_described_motor, create_nameplate_motor
from tests.scenarios.faults import draw_faulty_motor
from tests.signals import (
    THREE_CURRENTS,
    collect_fault_types,
    compute_verdicts,
    create_analysis_with_constant_cnn,
    create_simulation_config,
    diagnose_signal,
    find_first_faulty_verdict,
    simulate_signal,
)

LARGE_MOTOR = {"rate_hz": 1000, "rated_slip": 0.014, "rated_amps": 80}
FAN = Driven(type="fan", blades=7)


@pytest.mark.parametrize("seed", range(3))
def test_throttled_fan_raises_no_underload(seed):
    simulation_config = create_simulation_config(
        driven=FAN, load=((50, 0.75), (51, 0.38)), seed=seed, **LARGE_MOTOR
    )
    verdicts = compute_verdicts(
        simulation_config, 110, motor=create_fully_described_motor(simulation_config)
    )
    assert not collect_fault_types(verdicts)
    assert verdicts[-1].measurements.slip == pytest.approx(0.38 * 0.014, rel=0.15)


def test_current_and_flux_do_not_sustain_stale_speed_estimate():
    underload = {"type": "underload", "severity": 0.97, "start_s": 30}
    simulation_config = create_simulation_config(
        underload, poles=2, driven=FAN, rate_hz=1000, rated_slip=0.03
    )
    last_verdict = compute_verdicts(
        simulation_config,
        70,
        (*THREE_CURRENTS, "flux"),
        create_fully_described_motor(simulation_config),
    )[-1]
    assert (last_verdict.measurements.slip or 0) < 0.005


def test_recovery_from_dip_at_signal_start_raises_no_short():
    dip = {"start_s": 0, "duration_s": 0.3, "depth": 0.2}
    simulation_config = create_simulation_config(dips=[dip], rate_hz=1000)
    assert not collect_fault_types(compute_verdicts(simulation_config, 5, motor=Motor(poles=4)))


@pytest.mark.parametrize("duration_s", [0.7, 1.1])
def test_long_dip_and_recovery_raise_no_fault(duration_s):
    dip = {"start_s": 8, "duration_s": duration_s, "depth": 0.2}
    simulation_config = create_simulation_config(load=0.03, dips=[dip], rate_hz=1000)
    assert not compute_faults_with_positive_cnn(
        simulation_config, simulate_signal(simulation_config, 14)
    )[0]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("roles", [THREE_CURRENTS, (*THREE_CURRENTS, "va", "vb", "vc")])
def test_short_right_after_signal_dropout_is_detected(roles):
    simulation_config = create_simulation_config(
        {"type": "stator_turn", "severity": 0.06, "start_s": 12.6}, rate_hz=1000
    )
    signal = simulate_signal(simulation_config, 40, roles)
    signal[:, 11_600:12_400] = 0
    (fault,) = diagnose_signal(
        signal, 1000, create_fully_described_motor(simulation_config), roles
    )[-1].faults
    assert fault.type == "stator_turn"
    assert 0 <= fault.confidence <= 1


def test_scalar_vfd_voltage_unbalance_is_detected_without_cnn():
    roles = (*THREE_CURRENTS, "va", "vb", "vc")
    simulation_config = create_simulation_config(
        {"type": "unbalance", "severity": 0.03}, supply_hz=42
    )
    analysis = create_analysis_with_constant_cnn(
        0, create_nameplate_motor(simulation_config), roles, simulation_config.rate_hz
    )
    assert collect_fault_types(
        analysis.iter_verdicts([simulate_signal(simulation_config, 15, roles)])
    ) == {"unbalance"}


@pytest.mark.slow
def test_unbalance_with_equal_sequence_components_is_detected():
    simulation_config, motor, roles = draw_faulty_motor("2 currents", "unbalance", 822)
    verdicts = compute_verdicts(simulation_config, 150, roles, motor)
    assert max(v.indicators["current_unbalance"].value for v in verdicts[40:] if v.faults) > 0.95
    assert collect_fault_types(verdicts) == {"unbalance"}


def test_step_into_overload_raises_no_scale_warning():
    simulation_config = create_simulation_config(
        {"type": "overload", "severity": 0.5, "start_s": 20}, load=0.4, rate_hz=1000
    )
    verdicts = compute_verdicts(simulation_config, 45)
    assert collect_fault_types(verdicts) == {"overload"}
    assert {verdict.monitor for verdict in verdicts} == {"normal"}


@pytest.mark.slow
def test_alarm_stays_latched_when_clipping_masks_overload():
    simulation_config = create_simulation_config(
        {"type": "overload", "severity": 0.5}, rate_hz=1000
    )
    signal = simulate_signal(simulation_config, 200)
    peak_a = 0.8 * 2**0.5 * simulation_config.rated_amps
    signal[:, 20_000:] = np.clip(signal[:, 20_000:], -peak_a, peak_a)
    last_verdict = diagnose_signal(signal, 1000, create_fully_described_motor(simulation_config))[
        -1
    ]
    assert last_verdict.indicators["load_current"].value < 1.05
    assert [(fault.type, fault.level) for fault in last_verdict.faults] == [("overload", "alarm")]


FLUCTUATING_LOADS = {
    "conveyor": {"load": 0.6, "load_swing": 0.12},
    "crusher": {"load": 0.5, "load_swing": 0.05, "shocks": 0.4},
    "press": {"load": 0.25, "cycle": {"period_s": 3.3, "load": 1.0, "duty": 0.4}},
}


@pytest.mark.slow
@pytest.mark.parametrize("load", FLUCTUATING_LOADS)
def test_supply_unbalance_steps_under_fluctuating_load_raise_no_short(load):
    levels = 0.002, 0.011
    points = [(10 + 5.3 * n + 0.01 * k, levels[(n + k) % 2]) for n in range(40) for k in (0, 1)]
    simulation_config = create_simulation_config(
        supply_unbalance=points, **FLUCTUATING_LOADS[load], **LARGE_MOTOR
    )
    assert not collect_fault_types(compute_verdicts(simulation_config, 225))


@pytest.mark.parametrize("is_shed", [False, True])
@pytest.mark.parametrize("load", FLUCTUATING_LOADS)
def test_short_under_fluctuating_load_is_detected_within_one_second(load, is_shed):
    short = {"type": "stator_turn", "severity": 0.08, "start_s": 20.1}
    simulation_config = create_simulation_config(short, **FLUCTUATING_LOADS[load], **LARGE_MOTOR)
    analysis = Analysis(
        "motor",
        create_fully_described_motor(simulation_config),
        THREE_CURRENTS,
        simulation_config.rate_hz,
    )
    analysis.pipeline.shed = is_shed
    first_verdict = find_first_faulty_verdict(
        analysis.iter_verdicts([simulate_signal(simulation_config, 25)])
    )
    assert first_verdict.faults[0].type == "stator_turn"
    assert 20.1 < first_verdict.offset_s <= 21.1


@pytest.mark.slow
def test_cavitation_is_distinguished_from_repeated_dips():
    dips = [{"start_s": 70 + 4.1 * n, "depth": 0.12, "phases": "ABC"} for n in range(30)]
    turbulence = {"type": "load_oscillation", "location": "flow", "severity": 0.08, "start_s": 130}
    simulation_config = create_simulation_config(
        turbulence, dips=dips, driven=Driven(type="pump"), **LARGE_MOTOR
    )
    first_verdict = find_first_faulty_verdict(
        compute_verdicts(
            simulation_config, 180, motor=create_fully_described_motor(simulation_config)
        )
    )
    assert first_verdict.offset_s > 130
    assert (first_verdict.faults[0].type, first_verdict.faults[0].location) == (
        "load_oscillation",
        "flow",
    )


def compute_faults_with_positive_cnn(simulation_config, signal):
    """Return the fault types raised, and the last verdict, with a CNN that confirms every fault."""
    analysis = create_analysis_with_constant_cnn(
        1,
        create_fully_described_motor(simulation_config),
        THREE_CURRENTS,
        simulation_config.rate_hz,
    )
    verdicts = list(analysis.iter_verdicts([signal]))
    return collect_fault_types(verdicts), verdicts[-1]


@pytest.mark.parametrize("severity", [0, 0.12])
def test_supply_step_neither_mimics_nor_masks_short_at_later_load(severity):
    short = {"type": "stator_turn", "severity": severity, "start_s": 60, "grow_s": 40}
    simulation_config = create_simulation_config(
        *[short] * bool(severity),
        supply_unbalance=((30, 0.002), (30.01, 0.012)),
        load=((50, 0.8), (51, 0.4), (90, 0.4), (90.5, 0.68)),
        **LARGE_MOTOR,
    )
    raised_faults, _ = compute_faults_with_positive_cnn(
        simulation_config, simulate_signal(simulation_config, 130)
    )
    assert raised_faults == ({"stator_turn"} if severity else set())


def test_supply_step_is_discarded_after_it_reverts():
    step = (15, 0.003), (15.005, 0.015), (25, 0.015), (25.005, 0.003)
    simulation_config = create_simulation_config(supply_unbalance=step, rate_hz=1000)
    analysis, has_supply_step = (
        Analysis("motor", create_fully_described_motor(simulation_config), THREE_CURRENTS, 1000),
        [],
    )
    for _ in analysis.iter_verdicts(np.hsplit(simulate_signal(simulation_config, 30), 30)):
        winding = analysis.pipeline.diagnoser.features.winding
        has_supply_step.append(winding.supply_step is not None)
    assert [has_supply_step[second] for second in (10, 20, 29)] == [False, True, False]


def test_image_of_large_peak_near_twice_line_frequency_is_not_new_peak():
    pulse = {"type": "load_oscillation", "severity": 0.8, "frequency_hz": 16.5}
    simulation_config = create_simulation_config(
        pulse, supply_unbalance=((30, 0), (40, 0.012)), inertia_s=0.04, rate_hz=2000
    )
    raised_faults, _ = compute_faults_with_positive_cnn(
        simulation_config, simulate_signal(simulation_config, 90)
    )
    assert "load_oscillation" not in raised_faults


@pytest.mark.parametrize(("later_hz", "expected"), [(43, {"load_oscillation"}), (43.4, set())])
def test_high_frequency_peak_after_speed_change_is_possible_alias(later_hz, expected):
    simulation_config = create_simulation_config(
        supply="drive", supply_hz=((40, 43), (42, later_hz)), **LARGE_MOTOR
    )
    signal = simulate_signal(simulation_config, 90)
    signal[:, 42_000:] *= 1 + 0.02 * np.sin(2 * np.pi * 35.6 / 1000 * np.arange(48_000))
    raised_faults, last_verdict = compute_faults_with_positive_cnn(simulation_config, signal)
    assert raised_faults == expected
    assert bool(expected) or "alias" in last_verdict.not_assessed["load_oscillation"]
