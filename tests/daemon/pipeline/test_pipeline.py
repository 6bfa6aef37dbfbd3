"""End-to-end verdicts on simulated motors: sensors, states, sources and checkpoints."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from motord.pipeline.checkpoint import Checkpoint
from motord.pipeline.offline import Analysis
from motord.pipeline.pipeline import Pipeline
from motord_drivers.signals import ROLES
from motord_drivers.source import Block, Stream
from motord_models.motor import Motor
from motord_models.training.population import create_nameplate_motor
from tests.signals import (
    THREE_CURRENTS,
    collect_fault_types,
    compute_verdicts,
    create_simulation_config,
    diagnose_signal,
    find_first_faulty_verdict,
    simulate_signal,
)

MOTOR = create_nameplate_motor(create_simulation_config())
TURN_SHORT = {"type": "stator_turn", "location": "B", "start_s": 6.13}
WITH_VOLTAGES = (*THREE_CURRENTS, "va", "vb", "vc")


def get_evidence_names(verdict):
    return {evidence.name for fault in verdict.faults for evidence in fault.evidence}


@pytest.mark.slow
@settings(max_examples=10)
@given(st.lists(st.integers(1, 40_000), min_size=1, max_size=30))
def test_verdicts_are_independent_of_block_size(sizes):
    signal = simulate_signal(
        create_simulation_config(TURN_SHORT, {"type": "rotor_bar"}, rate_hz=8000), 12, ROLES
    )
    blocks = np.split(signal, np.cumsum(sizes), axis=1)
    chunked_verdicts = Analysis("motor", MOTOR, ROLES, 8000).iter_verdicts(blocks)
    unchunked_verdicts = diagnose_signal(signal, 8000, MOTOR, ROLES)
    assert collect_fault_types(unchunked_verdicts) == {"stator_turn", "rotor_bar"}
    assert [v.to_json() for v in chunked_verdicts] == [v.to_json() for v in unchunked_verdicts]


@pytest.mark.parametrize("fault_type", ["stator_turn", "phase_loss"])
@pytest.mark.parametrize("reversed_order", [False, True])
@pytest.mark.parametrize("start_s", [2.01, 2.09, 2.15])
def test_sudden_fault_alarms_within_half_second(fault_type, reversed_order, start_s):
    fault = {"type": fault_type, "location": "C", "start_s": start_s}
    first_verdict = find_first_faulty_verdict(
        compute_verdicts(create_simulation_config(fault, reversed_order=reversed_order), 4)
    )
    assert 0 < first_verdict.offset_s - start_s < 0.5
    assert [(f.type, f.level, f.location) for f in first_verdict.faults] == [
        (fault_type, "alarm", "C")
    ]


def _create_gain_error(gain):
    """Return a function that multiplies a channel's samples by `gain`."""
    return lambda row: row * gain


SENSOR_FAULTS = {
    "dead": lambda row: np.random.default_rng(0).normal(0, 0.003, len(row)),
    "zero": _create_gain_error(0),
    "stuck": lambda row: row * 0 + 1.5,
    "reversed": _create_gain_error(-1),
    "not a number": _create_gain_error(np.nan),
    "infinite": lambda row: row + np.inf,
    "clipped": lambda row: row.clip(-1.4, 1.4),
    "gain 0.5": _create_gain_error(0.5),
    "gain 0.75": _create_gain_error(0.75),
    "gain 1.4": _create_gain_error(1.4),
    "gain 10": _create_gain_error(10),
}


@pytest.mark.parametrize("name", SENSOR_FAULTS)
@pytest.mark.parametrize("start_s", [0, 6.07])
def test_sensor_fault_changes_monitor_status_without_motor_fault(name, start_s):
    signal, start = simulate_signal(create_simulation_config(load=0.6), 18), round(start_s * 2000)
    signal[1, start:] = SENSOR_FAULTS[name](signal[1, start:])
    verdicts = diagnose_signal(signal, 2000, MOTOR)
    assert collect_fault_types(verdicts) == set()
    assert verdicts[-1].monitor != "normal"
    assert "ib " in verdicts[-1].monitor_reasons[0]
    if verdicts[-1].monitor == "failure":
        assert verdicts[-1].condition == "unknown"


@pytest.mark.parametrize("name", ["dead", "reversed", "gain 0.5"])
def test_failure_of_one_of_two_clamps_raises_no_motor_fault(name):
    signal = simulate_signal(create_simulation_config(load=0.6), 14, ("ia", "ib"))
    signal[1, 12_140:] = SENSOR_FAULTS[name](signal[1, 12_140:])
    verdicts = diagnose_signal(signal, 2000, MOTOR, ("ia", "ib"))
    assert collect_fault_types(verdicts) == set()
    assert verdicts[-1].monitor != "normal"


@pytest.mark.parametrize("name", ["dead", "reversed"])
def test_short_is_detected_despite_faulty_clamp(name):
    signal = simulate_signal(create_simulation_config(TURN_SHORT), 8)
    signal[0] = SENSOR_FAULTS[name](signal[0])
    assert [f.location for f in diagnose_signal(signal, 2000, MOTOR)[-1].faults] == ["B"]


def test_common_scale_error_raises_no_overload():
    last_verdict = diagnose_signal(
        1.8 * simulate_signal(create_simulation_config(load=0.5), 12), 2000, MOTOR
    )[-1]
    assert (last_verdict.faults, last_verdict.monitor) == ((), "off_spec")


@pytest.mark.parametrize(
    "roles",
    [
        THREE_CURRENTS,
        ("ia", "ib"),
        ("ia",),
        ("flux",),
        ("vibration",),
        ("torque",),
        ("va", "vb", "vc"),
    ],
)
@pytest.mark.parametrize("hum", [0, 0.02])
def test_stopped_motor_condition_is_unknown(roles, hum):
    signal = simulate_signal(create_simulation_config(stops=[(0, 99)], rate_hz=8000), 8, roles)
    signal += hum * np.sin(2 * np.pi * 50 * np.arange(64_000) / 8000)
    motor = Motor(poles=4, rpm=1440, bearing=MOTOR.bearing)
    assert {v.condition for v in diagnose_signal(signal, 8000, motor, roles)} == {"unknown"}


def test_start_is_transient_and_stop_keeps_alarm_latched():
    verdicts = compute_verdicts(create_simulation_config(TURN_SHORT, stops=[(0, 1.5), (9, 99)]), 40)
    assert [v.state for v in verdicts[:3]] == ["stopped", "transient", "transient"]
    assert {v.condition for v in verdicts[:3]} == {"unknown"}
    assert (verdicts[-1].state, verdicts[-1].condition) == ("stopped", "alarm")


def test_continuously_fluctuating_load_is_assessed():
    simulation_config = create_simulation_config(
        TURN_SHORT | {"severity": 0.2, "start_s": 30.1}, load=0.6, load_swing=0.2
    )
    verdicts = compute_verdicts(simulation_config, 32)
    assert {v.condition for v in verdicts if v.offset_s <= 30} == {"healthy"}
    assert [f.type for f in verdicts[-1].faults] == ["stator_turn"]


def test_voltage_distinguishes_supply_unbalance_from_winding_short():
    short = compute_verdicts(
        create_simulation_config(TURN_SHORT | {"start_s": 0, "severity": 0.2}), 6, WITH_VOLTAGES
    )[-1]
    supply = compute_verdicts(
        create_simulation_config({"type": "unbalance", "severity": 0.03}), 6, WITH_VOLTAGES
    )[-1]
    assert [(f.type, f.location) for f in short.faults] == [("stator_turn", "B")]
    assert [f.type for f in supply.faults] == ["unbalance"]
    assert "voltage_unbalance" in get_evidence_names(supply)


@pytest.mark.parametrize(
    ("fault", "evidence"),
    [
        (TURN_SHORT | {"severity": 0.2}, {"torque_pulsation", "flux_third_rise"}),
        ({"type": "overload", "start_s": 7}, {"load_torque"}),
        ({"type": "load_oscillation", "frequency_hz": 7, "start_s": 11}, {"torque_ripple"}),
        ({"type": "rotor_bar"}, {"flux_rotor_line"}),
    ],
)
def test_torque_and_flux_sensors_add_evidence(fault, evidence):
    last_verdict = compute_verdicts(
        create_simulation_config(fault), 24, (*THREE_CURRENTS, "torque", "flux")
    )[-1]
    assert [f.type for f in last_verdict.faults] == [fault["type"]]
    assert evidence <= get_evidence_names(last_verdict)


def test_not_assessed_lists_reason_per_fault():
    last_verdict = compute_verdicts(
        create_simulation_config(load=0, rated_slip=0.008), 12, ("ia",), Motor(poles=4)
    )[-1]
    assert last_verdict.not_assessed["rotor_bar"] == "the slip is too small to resolve"
    assert last_verdict.not_assessed["bearing"] == "no bearing geometry given"
    assert "currents" in last_verdict.not_assessed["stator_turn"]


def test_alarm_and_reference_survive_restart_and_clear_after_repair():
    def resume_analysis(checkpoint, *faults):
        analysis = Analysis("motor", MOTOR, THREE_CURRENTS, 2000, checkpoint=checkpoint)
        verdicts = list(
            analysis.iter_verdicts([simulate_signal(create_simulation_config(*faults), 16)])
        )
        return verdicts, Checkpoint.model_validate_json(
            analysis.pipeline.create_checkpoint().model_dump_json()
        )

    _, checkpoint = resume_analysis(None, TURN_SHORT | {"start_s": 2.1})
    verdicts, checkpoint = resume_analysis(checkpoint, TURN_SHORT | {"start_s": 0})
    assert {v.condition for v in verdicts} == {"alarm"}
    verdicts, _ = resume_analysis(checkpoint)
    assert (verdicts[0].condition, verdicts[-1].condition) == ("alarm", "healthy")


def test_fault_above_absolute_limit_is_never_learned():
    analysis = Analysis("motor", MOTOR, THREE_CURRENTS, 2000)
    *_, last_verdict = analysis.iter_verdicts(
        [simulate_signal(create_simulation_config({"type": "rotor_bar"}), 90)]
    )
    assert last_verdict.condition == "alarm"
    bins = analysis.pipeline.create_checkpoint().baseline.to_baseline().bins
    assert any(baseline_bin.get_reference("current_shaft_db") for baseline_bin in bins)
    assert not any(baseline_bin.get_reference("current_rotor_db") for baseline_bin in bins)


@pytest.fixture
def two_source_pipeline():
    """A pipeline fed 12 s of DAQ currents and one scope capture of flux, and the 40 s signal."""
    signal = simulate_signal(create_simulation_config(), 40, (*THREE_CURRENTS, "flux"))
    pipeline = Pipeline("motor", MOTOR, {"daq": THREE_CURRENTS, "scope": ("flux",)})
    pipeline.connect_source("daq", Stream(2000))
    pipeline.connect_source("scope", Stream(2000, capture_period_s=12))
    assert pipeline.push_block("scope", Block(0, signal[3:, :20_000])) == []
    last_verdict = pipeline.push_block("daq", Block(0, signal[:3, :24_000]))[-1]
    assert (last_verdict.condition, last_verdict.monitor) == ("healthy", "normal")
    assert "flux_rotor_line" in last_verdict.indicators
    return pipeline, signal


def test_stale_flux_is_dropped_and_current_analysis_continues(two_source_pipeline):
    pipeline, signal = two_source_pipeline
    pipeline.disconnect_source("scope", "stale")
    (verdict,) = pipeline.push_block("daq", Block(24_000, signal[:3, 24_000:26_000]))
    assert (verdict.condition, verdict.monitor) == ("healthy", "off_spec")
    assert verdict.measurements.flux_v is None
    assert not any(name.startswith("flux") for name in verdict.indicators)


def test_current_source_loss_emits_unknown_immediately_and_every_second(two_source_pipeline):
    pipeline, _ = two_source_pipeline
    verdicts = (
        pipeline.disconnect_source("daq", "unplugged")
        + pipeline.advance_idle_time(1)
        + pipeline.advance_idle_time(1)
    )
    assert [(v.offset_s, v.condition, v.monitor) for v in verdicts] == [
        (offset_s, "unknown", "failure") for offset_s in (12, 13, 14)
    ]


def test_gap_is_reported_and_resets_analysis_windows(two_source_pipeline):
    pipeline, signal = two_source_pipeline
    pipeline.disconnect_source("scope", "stale")
    (verdict,) = pipeline.push_block("daq", Block(24_777, signal[:3, 24_777:26_777]))
    assert "daq: 777 samples were lost" in verdict.monitor_reasons
    assert verdict.not_assessed["rotor_bar"] == "needs 4 s of running"
    assert verdict.offset_s == pytest.approx(26_777 / 2000)


def test_load_shedding_is_reported_and_keeps_fast_detectors(two_source_pipeline):
    pipeline, _ = two_source_pipeline
    pipeline.shed = True
    signal = simulate_signal(create_simulation_config(TURN_SHORT | {"start_s": 13.1}), 14)
    routine_verdict, alarm, *_ = pipeline.push_block("daq", Block(24_000, signal[:, 24_000:]))
    assert "overloaded" in routine_verdict.not_assessed["rotor_bar"]
    assert routine_verdict.monitor == "off_spec"
    assert (alarm.faults[0].type, alarm.faults[0].confidence) == ("stator_turn", None)


def test_throttled_pipeline_emits_fewer_verdicts_but_reports_short_immediately(two_source_pipeline):
    pipeline, _ = two_source_pipeline
    pipeline.shed = pipeline.thinned = True
    signal = simulate_signal(create_simulation_config(TURN_SHORT | {"start_s": 19.1}), 20)
    *routine_verdicts, alarm = pipeline.push_block("daq", Block(24_000, signal[:, 24_000:]))
    assert [verdict.offset_s for verdict in routine_verdicts] == [15, 18]
    assert (alarm.faults[0].type, alarm.offset_s) == ("stator_turn", 19.4)


def test_low_slip_rotor_fault_is_detected_between_shedding_periods():
    simulation_config = create_simulation_config(
        {"type": "rotor_bar", "severity": 1.5}, rated_slip=0.006, rate_hz=1000
    )
    signal = simulate_signal(simulation_config, 96)
    pipeline = Pipeline("motor", create_nameplate_motor(simulation_config), {"daq": THREE_CURRENTS})
    pipeline.connect_source("daq", Stream(1000))
    pipeline.overloaded, verdicts = True, []
    for second in range(96):
        pipeline.shed = second % 48 < 42
        start = 1000 * second
        verdicts += pipeline.push_block("daq", Block(start, signal[:, start : start + 1000]))
    assert [fault.type for fault in verdicts[-1].faults] == ["rotor_bar"]
    assert {verdict.monitor for verdict in verdicts} == {"off_spec"}


def test_scope_only_motor_emits_one_verdict_per_capture():
    signal = simulate_signal(create_simulation_config({"type": "rotor_bar"}), 22)
    pipeline = Pipeline("motor", MOTOR, {"scope": THREE_CURRENTS})
    pipeline.connect_source("scope", Stream(2000, capture_period_s=12))
    for start in (0, 24_000):
        (verdict,) = pipeline.push_block("scope", Block(start, signal[:, start : start + 20_000]))
        assert (collect_fault_types([verdict]), verdict.monitor) == ({"rotor_bar"}, "normal")
        assert pipeline.advance_idle_time(1) == []


@pytest.mark.slow
@settings(max_examples=30)
@given(
    st.integers(0, 2**32),
    st.sampled_from([0, 1e-30, 1, 1e11, 1e30, 3e38, np.nan]),
    st.sets(st.sampled_from(ROLES), min_size=1),
)
@pytest.mark.filterwarnings("error")
def test_arbitrary_samples_produce_strict_json_without_crash(seed, amplitude, roles):
    rng, roles = np.random.default_rng(seed), sorted(roles)
    signal = simulate_signal(create_simulation_config(rate_hz=4000), 6, roles)
    for _ in range(3):
        start, length = rng.integers(0, 24_000, 2)
        span = signal[rng.integers(len(roles)), start : start + length]
        span[:] = amplitude * rng.uniform(-1, 1, len(span))
    for verdict in diagnose_signal(signal, 4000, MOTOR, roles):
        message = json.loads(verdict.to_json(), parse_constant=pytest.fail)
        assert all(fault["evidence"] for fault in message["faults"])


def test_low_supply_phase_raises_unbalance_but_low_sensor_gain_does_not():
    simulation_config = create_simulation_config(
        {"type": "unbalance", "severity": 0.03}, gain_error=0
    )
    sagging = simulate_signal(simulation_config, 6, WITH_VOLTAGES)
    # With a neutral, the phase voltages need not sum to zero.
    sagging[3:] += 0.03 * np.roll(sagging[3], 7)
    assert collect_fault_types(diagnose_signal(sagging, 2000, MOTOR, WITH_VOLTAGES)) == {
        "unbalance"
    }
    misread = simulate_signal(create_simulation_config(), 6, WITH_VOLTAGES)
    misread[3] *= 0.88
    assert collect_fault_types(diagnose_signal(misread, 2000, MOTOR, WITH_VOLTAGES)) == set()


def test_jam_raises_stall_without_start_delay():
    signal = simulate_signal(create_simulation_config(), 30)
    signal[:, 20_100:] *= 5
    signal[:, 20_100:] = np.tile(signal[:, 20_100:20_140], 998)[:, :39_900]
    verdicts = diagnose_signal(signal, 2000, MOTOR)
    assert collect_fault_types(verdicts) == {"stall"}
    assert find_first_faulty_verdict(verdicts).offset_s <= 14


def test_load_step_clipping_one_of_two_clamps_raises_no_short():
    signal = simulate_signal(create_simulation_config(load=((6, 0.3), (6.1, 1))), 12, ("ia", "ib"))
    signal[0] = signal[0].clip(-2, 2)
    assert collect_fault_types(diagnose_signal(signal, 2000, MOTOR, ("ia", "ib"))) == set()


def test_running_speed_peak_overrides_incorrect_rpm():
    last_verdict = compute_verdicts(
        create_simulation_config({"type": "rotor_bar"}), 10, motor=Motor(poles=4, rpm=1410)
    )[-1]
    assert collect_fault_types([last_verdict]) == {"rotor_bar"}
    assert last_verdict.measurements.speed_rpm > 1425


def test_impacts_matching_no_defect_frequency_raise_unlocated_bearing_fault():
    simulation_config = create_simulation_config(
        {"type": "bearing", "severity": 1}, rate_hz=48_000, load=1
    )
    correct_motor = Motor(rpm=1410, bearing=MOTOR.bearing)
    assert (
        compute_verdicts(simulation_config, 5, ("vibration",), correct_motor)[-1].faults[0].location
        == "outer_race"
    )
    last_verdict = compute_verdicts(
        simulation_config, 5, ("vibration",), correct_motor.model_copy(update={"rpm": 1490})
    )[-1]
    assert [(fault.type, fault.location) for fault in last_verdict.faults] == [("bearing", None)]
    assert "check rpm and geometry" in last_verdict.monitor_reasons[0]


def test_fault_pending_on_delay_is_listed_as_not_assessed():
    verdicts = compute_verdicts(create_simulation_config({"type": "overload"}), 12)
    fault_free_verdicts = [verdict for verdict in verdicts if not verdict.faults]
    assert 3 <= len(fault_free_verdicts) < 12
    assert all("overload" in verdict.not_assessed for verdict in fault_free_verdicts)


def test_stop_amid_ambient_vibration_changes_condition_to_unknown():
    signal = simulate_signal(create_simulation_config(rate_hz=12_000, load=1), 20, ("vibration",))
    signal[0, 96_000:] = np.random.default_rng(0).normal(0, signal.std(), 144_000)
    verdicts = diagnose_signal(
        signal, 12_000, Motor(rpm=1410, bearing=MOTOR.bearing), ("vibration",)
    )
    assert [v.condition for v in verdicts] == ["healthy"] * 8 + ["unknown"] * 12
