"""No false healthy verdicts: latched alarms, uncontaminated baselines and misleading signals."""

from random import Random

import numpy as np
import pytest

from motord.pipeline.checkpoint import Checkpoint
from motord.pipeline.offline import SOURCE
from motord.pipeline.pipeline import Pipeline
from motord_drivers.source import Block, Stream
from motord_models.motor import Motor
from motord_models.training.population import create_nameplate_motor
from tests.scenarios import real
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

RATE_HZ = 1000
MOTOR = create_nameplate_motor(create_simulation_config())
SLOW_SHORT = {"type": "stator_turn", "severity": 0.12, "start_s": 10, "grow_s": 30}


def create_low_rate_config(*faults, **overrides):
    """Return a simulation config with `faults`, sampled at `RATE_HZ`."""
    return create_simulation_config(*faults, rate_hz=RATE_HZ, **overrides)


def serialize_and_restore_checkpoint(pipeline):
    """Return the pipeline's checkpoint after a JSON round trip."""
    return Checkpoint.model_validate_json(pipeline.create_checkpoint().model_dump_json())


def run_pipeline(signal, checkpoint=None, motor=MOTOR, roles=THREE_CURRENTS, **options):
    """Push `signal` through a new pipeline as one block; return its verdicts and the pipeline."""
    pipeline = Pipeline("motor", motor, {SOURCE: roles}, checkpoint=checkpoint, **options)
    pipeline.connect_source(SOURCE, Stream(RATE_HZ))
    return pipeline.push_block(SOURCE, Block(0, np.asarray(signal, np.float32))), pipeline


@pytest.mark.parametrize("disturbance", ["the speed falls", "a clamp dies"])
def test_gradual_short_alarm_stays_latched_and_is_not_learned(disturbance):
    set_hz = ((60, 50), (62, 45)) if disturbance == "the speed falls" else 50
    signal = simulate_signal(
        create_low_rate_config(SLOW_SHORT | {"severity": 0.15}, supply_hz=set_hz), 150
    )
    if disturbance == "a clamp dies":
        signal[0, 60_000:] = 0
    verdicts, pipeline = run_pipeline(signal)
    assert {v.condition for v in verdicts if v.offset_s > 55} == {"alarm"}
    assert {
        baseline_bin.supply_hz // 1
        for baseline_bin in pipeline.create_checkpoint()
        .baseline.to_baseline()
        .list_bins_with("amps")
    } <= {49, 50}


@pytest.mark.slow
def test_concurrent_warning_does_not_delay_gradual_short():
    short = {"type": "stator_turn", "severity": 0.09, "start_s": 70, "grow_s": 110}
    concurrent_fault_sets = [
        (),
        ({"type": "rotor_bar", "severity": 1},),
        ({"type": "load_oscillation", "severity": 0.06, "frequency_hz": 6.3},),
    ]
    raised_s = [
        next(
            v.offset_s
            for v in compute_verdicts(create_low_rate_config(short, *concurrent_faults), 200)
            if "stator_turn" in collect_fault_types([v])
        )
        for concurrent_faults in concurrent_fault_sets
    ]
    assert max(raised_s) - min(raised_s) < 15


@pytest.mark.parametrize(
    "operating_profile",
    [
        {"load": tuple((20 * n + dt, 0.3 + 0.09 * n) for n in range(8) for dt in (0, 19))},
        {"supply_hz": tuple((20 * n + dt, 50 - 2.5 * n) for n in range(8) for dt in (0, 17))},
    ],
    ids=["loads", "speeds"],
)
def test_short_growing_across_new_operating_points_is_detected(operating_profile):
    short = {"type": "stator_turn", "severity": 0.08, "start_s": 20, "grow_s": 110}
    assert collect_fault_types(
        compute_verdicts(create_low_rate_config(short, **operating_profile), 160)[-1:]
    ) == {"stator_turn"}


def test_short_starting_during_stop_is_detected_at_different_speed():
    short = {"type": "stator_turn", "severity": 0.08, "start_s": 22}
    operating_profile = {"supply_hz": ((22, 50), (23, 40)), "stops": [(20, 25)]}
    assert collect_fault_types(
        compute_verdicts(create_low_rate_config(short, **operating_profile), 50)[-1:]
    ) == {"stator_turn"}


@pytest.mark.parametrize(("max_start_s", "stops"), [(20, [(0, 2)]), (6, [(0, 2)]), (20, [])])
def test_locked_rotor_raises_stall_after_max_start_s(max_start_s, stops):
    motor = MOTOR.model_copy(update={"max_start_s": max_start_s})
    verdicts = compute_verdicts(
        create_low_rate_config({"type": "stall"}, stops=stops), 40, motor=motor
    )
    assert find_first_faulty_verdict(verdicts).offset_s == pytest.approx(
        max_start_s + 2 * len(stops), abs=1.1
    )
    assert collect_fault_types(verdicts) == {"stall"}
    assert verdicts[-1].condition == "alarm"


@pytest.mark.parametrize("start", ["direct", "star_delta", "soft"])
def test_long_start_raises_no_fault(start):
    inertia_s = 6 if start == "direct" else 2.5
    verdicts = compute_verdicts(
        create_low_rate_config(rated_slip=0.012, inertia_s=inertia_s, start=start, stops=[(0, 2)]),
        30,
    )
    assert verdicts[-1].measurements.start_time_s > 5.5
    assert collect_fault_types(verdicts) == set()


def test_fivefold_scale_error_raises_no_stall():
    last_verdict = diagnose_signal(
        5 * simulate_signal(create_low_rate_config(), 30), RATE_HZ, MOTOR
    )[-1]
    assert (last_verdict.faults, last_verdict.monitor) == ((), "off_spec")


@pytest.mark.parametrize(("peak", "faults"), [(1.5, {"overload"}), (1.2, set())])
def test_cyclic_load_is_evaluated_by_thermal_equivalent_current(peak, faults):
    verdicts = compute_verdicts(
        create_low_rate_config(load=0.6, cycle={"period_s": 6, "load": peak}), 60
    )
    assert collect_fault_types(verdicts) == faults
    assert "overload" not in verdicts[-1].not_assessed


def _simulate_wraparound(signal):
    """Return `signal` wrapped around at 60 % of its peak, as by an integer overflow."""
    span = 1.2 * np.abs(signal).max()
    return (signal + span / 2) % span - span / 2


@pytest.mark.parametrize(
    ("signal", "cause"),
    [
        (lambda: 0.025 * simulate_signal(create_low_rate_config(), 8), "2% of rated_amps"),
        (lambda: simulate_signal(create_low_rate_config(supply_hz=12, load=0.3), 8), "at 12 Hz"),
        (lambda: _simulate_wraparound(simulate_signal(create_low_rate_config(), 8)), "not a sine"),
    ],
)
def test_unreadable_signal_is_reported_as_no_signal_not_stopped(signal, cause):
    last_verdict = diagnose_signal(signal(), RATE_HZ, MOTOR)[-1]
    assert (last_verdict.state, last_verdict.condition, last_verdict.monitor) == (
        "no_signal",
        "unknown",
        "failure",
    )
    assert cause in last_verdict.monitor_reasons[0]


@pytest.mark.parametrize("roles", [THREE_CURRENTS, ("ia", "ib")])
@pytest.mark.parametrize("dropout_ms", [10, 25, 50])
def test_clamp_dropout_is_monitor_problem_not_fault(roles, dropout_ms):
    signal = simulate_signal(create_simulation_config(rate_hz=10_000), 20, roles)
    for start in range(30_123, 200_000, 4650):
        signal[1, start : start + 10 * dropout_ms] = 0
    verdicts = diagnose_signal(signal, 10_000, MOTOR, roles)
    assert collect_fault_types(verdicts) == set()
    assert "ib drops out" in verdicts[-1].monitor_reasons[0]


@pytest.mark.parametrize("rate_hz", [2000, 10_000])
@pytest.mark.parametrize("every_s", [0.465, 100])
def test_unreported_sample_loss_is_monitor_problem_not_fault(rate_hz, every_s):
    starts = (np.arange(8.033, 15, every_s) * rate_hz).astype(int)
    signal = np.delete(
        simulate_signal(create_simulation_config(rate_hz=rate_hz), 15),
        (starts[:, None] + np.arange(7)).ravel(),
        1,
    )
    verdicts = diagnose_signal(signal, rate_hz, MOTOR)
    assert collect_fault_types(verdicts) == set()
    assert "samples are lost" in verdicts[-1].monitor_reasons[0]


@pytest.mark.slow
@pytest.mark.parametrize("clamp_count", [1, 2, 3])
@pytest.mark.parametrize("noise", [0.0002, 0.005])
def test_mains_hum_is_not_classified_as_running_motor(clamp_count, noise):
    conditions = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        angle = 2 * np.pi * (50 * np.arange(6000) / RATE_HZ + rng.random((clamp_count, 1)))
        hum = rng.uniform(0.01, 0.03, (clamp_count, 1)) * np.sin(angle) + rng.normal(
            0, noise, angle.shape
        )
        verdicts = diagnose_signal(hum, RATE_HZ, Motor(poles=4), THREE_CURRENTS[:clamp_count])
        conditions += {verdict.condition for verdict in verdicts}
    assert conditions == ["unknown"] * 40


@pytest.mark.parametrize("name", ["SC_A3_B0_C0_001.csv", "SC_A0_B0_C3_001.csv"])
def test_recorded_preexisting_short_is_never_healthy(data, name):
    (row,) = (row for row in real.read_manifest("turn-faults/raw.csv") if row["path"].name == name)
    verdicts = real.analyse_recording(row, Motor(poles=4))
    assert "healthy" not in {verdict.condition for verdict in verdicts}
    assert [(f.type, f.location) for f in verdicts[-1].faults] == [("stator_turn", row["label"][0])]


def test_monitor_change_emits_verdict_immediately():
    signal = simulate_signal(create_low_rate_config(), 20)
    signal[1, 12_000:16_000] = signal[1, 12_000:16_000].clip(-1.4, 1.4)
    verdicts, _ = run_pipeline(signal, interval_s=10)
    assert 12 < next(v.offset_s for v in verdicts if v.monitor == "off_spec") <= 14


def test_alarm_stays_latched_with_age_after_nameplate_value_is_removed():
    signal = simulate_signal(create_low_rate_config({"type": "overload", "severity": 0.5}), 20)
    initial_verdicts, pipeline = run_pipeline(signal)
    verdicts, pipeline = run_pipeline(
        signal, serialize_and_restore_checkpoint(pipeline), Motor(poles=4), downtime_s=100
    )
    (fault,) = verdicts[-1].faults
    assert (fault.evidence, fault.unmeasured_s) == (initial_verdicts[-1].faults[0].evidence, 120)
    assert initial_verdicts[-1].faults[0].unmeasured_s is None
    pipeline.reset_baseline()
    assert pipeline.create_checkpoint().alarms == []


def test_stop_checkpoints_last_fault_evidence():
    signal = simulate_signal(
        create_low_rate_config(SLOW_SHORT | {"severity": 0.2}, stops=[(45, 99)]), 50
    )
    _, pipeline = run_pipeline(signal[:, :44_000])
    version = pipeline.checkpoint_version
    verdicts = pipeline.push_block(SOURCE, Block(44_000, signal[:, 44_000:]))
    assert pipeline.checkpoint_version != version
    resumed_verdicts, _ = run_pipeline(
        signal[:, 46_000:], serialize_and_restore_checkpoint(pipeline)
    )
    assert resumed_verdicts[-1].faults[0].evidence == verdicts[-1].faults[0].evidence
    assert resumed_verdicts[-1].faults[0].evidence[0].value > 0.15


def test_wiring_change_suspends_baseline_until_reverted():
    _, pipeline = run_pipeline(
        simulate_signal(create_low_rate_config(supply_hz=40), 15), wiring={"ia": "1"}
    )
    checkpoint = serialize_and_restore_checkpoint(pipeline)
    faulty_signal = simulate_signal(
        create_low_rate_config({"type": "stator_turn", "severity": 0.07}, supply_hz=40), 15
    )
    assert collect_fault_types(
        run_pipeline(faulty_signal, checkpoint, wiring={"ia": "1", "flux": "2"})[0]
    ) == {"stator_turn"}
    verdicts, pipeline = run_pipeline(faulty_signal, checkpoint, wiring={"ia": "3"})
    assert (collect_fault_types(verdicts), verdicts[-1].monitor) == (set(), "maintenance_required")
    assert "ia changed" in verdicts[-1].monitor_reasons[0]
    _, reverted_pipeline = run_pipeline(
        faulty_signal[:, :0], serialize_and_restore_checkpoint(pipeline), wiring={"ia": "1"}
    )
    assert reverted_pipeline.create_checkpoint().baseline == checkpoint.baseline


@pytest.mark.parametrize("load", [0.05, 0.5, 1])
def test_cnn_cannot_downgrade_sudden_short_alarm(load):
    analysis = create_analysis_with_constant_cnn(0, MOTOR, THREE_CURRENTS, RATE_HZ)
    signal = simulate_signal(
        create_low_rate_config({"type": "stator_turn", "severity": 0.2, "start_s": 6.1}, load=load),
        12,
    )
    verdicts = [v for v in analysis.iter_verdicts([signal]) if v.offset_s > 6.6]
    assert {(f.type, f.level) for v in verdicts for f in v.faults} == {("stator_turn", "alarm")}
    assert {v.condition for v in verdicts} == {"alarm"}


PERSISTENT_FAULT_SEVERITIES = {
    "stator_turn": 0.2,
    "rotor_bar": 3,
    "eccentricity": 0.8,
    "load_oscillation": 0.3,
}
DISTURBANCES = {
    "none": lambda signal: signal,
    "dead clamp": lambda signal: signal * [[0], [1], [1]],
    "two dead clamps": lambda signal: signal * [[0], [1], [0]],
    "reversed clamp": lambda signal: signal * [[1], [-1], [1]],
    "low clamp": lambda signal: signal * [[1], [1], [0.6]],
    "clipping": lambda signal: signal.clip(-0.5 * signal.max(), 0.5 * signal.max()),
    "noise": lambda signal: signal + np.random.default_rng(0).normal(0, 0.3, signal.shape),
    "stop": lambda signal: 0 * signal,
}


def generate_random_scenario(seed):
    """Return a fault type and four stages of (supply_hz, load, disturbance, transition).

    It uses a fixed `seed`, because Hypothesis would take many minutes to shrink a failing case.
    """
    rng = Random(seed)
    return rng.choice(sorted(PERSISTENT_FAULT_SEVERITIES)), [
        (
            rng.choice([25, 50, 45, rng.uniform(25, 50)]),
            rng.choice([0, 1, rng.random(), rng.random()]),
            rng.choice(sorted(DISTURBANCES)),
            rng.choice(["gap", "restart", "no nameplate", "other wiring"]),
        )
        for _ in range(4)
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault_type", "stages"),
    [generate_random_scenario(seed) for seed in (*range(20), 32, 235, 333)],
)
def test_persistent_fault_alarm_never_clears(fault_type, stages):
    fault = {"type": fault_type, "severity": PERSISTENT_FAULT_SEVERITIES[fault_type]} | (
        {"frequency_hz": 7} if fault_type == "load_oscillation" else {}
    )
    verdicts, pipeline = run_pipeline(
        simulate_signal(
            create_low_rate_config(fault | {"start_s": 12, "grow_s": 5}, supply_hz=45), 45
        ),
        wiring={"ia": ""},
    )
    (level,) = (f.level for f in verdicts[-1].faults if f.type == fault_type)
    position = 50 * RATE_HZ
    for supply_hz, load, disturbance, transition in stages:
        signal = DISTURBANCES[disturbance](
            simulate_signal(create_low_rate_config(fault, supply_hz=supply_hz, load=load), 30)
        )
        if transition == "gap":
            verdicts = pipeline.push_block(SOURCE, Block(position, np.asarray(signal, np.float32)))
        else:
            motor = Motor(poles=4) if transition == "no nameplate" else MOTOR
            wiring = {"ia": str(position)} if transition == "other wiring" else {}
            verdicts, pipeline = run_pipeline(
                signal, serialize_and_restore_checkpoint(pipeline), motor, wiring=wiring
            )
        position += 40 * RATE_HZ
        for verdict in verdicts:
            assert [f.level for f in verdict.faults if f.type == fault_type] in ([level], ["alarm"])
