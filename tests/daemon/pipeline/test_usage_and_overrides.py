"""Usage counters, events, and operator overrides: limits, disabled and accepted faults."""

import numpy as np
import pytest

from motord.pipeline.checkpoint import Checkpoint
from motord.pipeline.offline import SOURCE, Analysis
from motord_drivers.files import open_recording
from motord_drivers.source import Block
from motord_models.motor import LimitSettings, Motor
from motord_models.training.population import create_fully_described_motor
from tests.scenarios import real
from tests.signals import (
    THREE_CURRENTS,
    collect_fault_types,
    compute_verdicts,
    create_simulation_config,
    diagnose_signal,
    simulate_signal,
)

WITH_VOLTAGES = (*THREE_CURRENTS, "va", "vb", "vc")
MOTOR = create_fully_described_motor(create_simulation_config())


def run_pipeline(
    *faults,
    checkpoint=None,
    duration_s=30,
    motor=MOTOR,
    roles=THREE_CURRENTS,
    **simulation_settings,
):
    """Simulate `faults` through a new pipeline; return its verdicts and the pipeline."""
    analysis = Analysis("motor", motor, roles, 1000, checkpoint=checkpoint)
    signal = simulate_signal(
        create_simulation_config(*faults, rate_hz=1000, **simulation_settings), duration_s, roles
    )
    return analysis.pipeline.push_block(SOURCE, Block(0, signal)), analysis.pipeline


def serialize_and_restore_checkpoint(pipeline):
    """Return the pipeline's checkpoint after a JSON round trip."""
    return Checkpoint.model_validate_json(pipeline.create_checkpoint().model_dump_json())


def test_energy_run_hours_and_starts_match_signal():
    simulation_config = create_simulation_config(
        stops=[(10, 14), (30, 35)], load=((20, 0.3), (21, 0.9)), harmonics=0.04
    )
    signal = simulate_signal(simulation_config, 60, WITH_VOLTAGES)
    measurements = diagnose_signal(signal, 2000, MOTOR, WITH_VOLTAGES)[-1].measurements
    watts = (signal[:3] * signal[3:]).sum(axis=0, dtype=float)
    assert measurements.energy_kwh == pytest.approx(watts.sum() / 2000 / 3.6e6, rel=0.01)
    assert measurements.power_kw == pytest.approx(watts[-2000:].mean() / 1000, rel=0.005)
    apparent = sum(signal[n, -2000:].std() * signal[n + 3, -2000:].std() for n in range(3))
    assert measurements.power_factor == pytest.approx(watts[-2000:].mean() / apparent, abs=0.01)
    assert (measurements.starts, 3600 * measurements.run_hours) == (2, pytest.approx(51, abs=0.5))
    assert measurements.voltage_thd == pytest.approx(0.02 * (1 + 0.5**2) ** 0.5, abs=0.003)


@pytest.mark.slow
def test_energy_matches_integrated_power_of_real_recordings(data):
    for row in real.read_manifest("broken-bars/manifest.csv"):
        recording = open_recording(row["path"], channels=row["channels"].split())
        signal = np.hstack(list(recording.read_signals()[1]))
        joules = (signal[:3] * signal[3:]).sum(dtype=float) / recording.rate_hz
        assert 3.6e6 * real.analyse_recording(row, Motor())[
            -1
        ].measurements.energy_kwh == pytest.approx(abs(joules), rel=0.01)


def test_pipeline_emits_stop_start_and_dip_events():
    dip = {"start_s": 20.05, "duration_s": 0.3, "depth": 0.25, "phases": "ABC"}
    verdicts, pipeline = run_pipeline(
        stops=[(5, 8)], inertia_s=1.5, dips=[dip], roles=WITH_VOLTAGES
    )
    stop, start, dip = pipeline.take_events()
    assert (stop.type, start.type, dip.type) == ("stop", "start", "supply_dip")
    assert (
        start.values["duration_s"]
        == verdicts[-1].measurements.start_time_s
        == pytest.approx(1.6, abs=0.4)
    )
    assert 4 < start.values["peak_current_a"] / 1.9 < 7
    assert dip.values == pytest.approx({"duration_s": 0.3, "remaining_share": 0.75}, abs=0.11)
    assert collect_fault_types(verdicts) == set()


def test_vibration_velocity_matches_analytic_sinusoid():
    tone = 0.1 * np.sin(2 * np.pi * 24 * np.arange(36_000) / 12_000)
    noise = np.random.default_rng(0).normal(0, 0.001, len(tone))
    last = diagnose_signal([tone + noise], 12_000, Motor(), ("vibration",))[-1]
    assert last.measurements.vibration_mm_s == pytest.approx(
        0.1 * 9806.65 / (2 * np.pi * 24) / 2**0.5, rel=0.02
    )


def test_slot_harmonics_give_speed_when_rotor_bars_is_configured():
    time_s = np.arange(60_000) / 10_000
    slot_hz = 28 * 1471 / 60 + 50
    wave = np.cos(2 * np.pi * 50 * time_s) + 0.003 * np.cos(2 * np.pi * slot_hz * time_s)
    signal = [10 * wave + np.random.default_rng(0).normal(0, 0.01, len(wave))]
    speeds = [
        diagnose_signal(
            signal, 10_000, Motor(poles=4, rated_amps=10, rotor_bars=bar_count), ("ia",)
        )[-1].measurements.speed_rpm
        for bar_count in (None, 28)
    ]
    assert speeds == [None, pytest.approx(1471, abs=1)]


def test_configured_limit_overrides_default():
    motor = MOTOR.model_copy(update={"limits": {"load_current": LimitSettings(warning=0.7)}})
    (fault,) = compute_verdicts(create_simulation_config(), 10, motor=motor)[-1].faults
    assert (fault.type, fault.evidence[0].limit) == ("overload", 0.7)


def test_disabled_fault_clears_alarm_and_is_listed_as_not_assessed():
    verdicts, pipeline = run_pipeline({"type": "rotor_bar"})
    assert collect_fault_types(verdicts) == {"rotor_bar"}
    motor = MOTOR.model_copy(update={"off": ("rotor_bar",)})
    verdicts, _ = run_pipeline(
        {"type": "rotor_bar"}, checkpoint=serialize_and_restore_checkpoint(pipeline), motor=motor
    )
    assert (collect_fault_types(verdicts), verdicts[-1].not_assessed_codes["rotor_bar"]) == (
        set(),
        "switched_off",
    )


@pytest.mark.parametrize(
    "fault",
    [
        {"type": "rotor_bar", "severity": 1.2},
        {"type": "eccentricity", "severity": 0.4},
        {"type": "load_oscillation", "severity": 0.1, "frequency_hz": 7},
    ],
    ids=lambda fault: fault["type"],
)
def test_accepted_fault_is_suppressed_until_doubled_and_masks_no_other(fault):
    fault_type = fault["type"]
    _, pipeline = run_pipeline(fault | {"start_s": 11}, duration_s=45)
    pipeline.accept_fault(fault_type)
    checkpoint = serialize_and_restore_checkpoint(pipeline)
    assert collect_fault_types(run_pipeline(fault, checkpoint=checkpoint)[0]) == set()
    assert fault_type in collect_fault_types(
        run_pipeline(fault | {"severity": 2 * fault["severity"]}, checkpoint=checkpoint)[0]
    )
    unrelated_fault = {"type": "load_oscillation", "severity": 0.1, "frequency_hz": 12.5}
    assert collect_fault_types(run_pipeline(fault, unrelated_fault, checkpoint=checkpoint)[0]) == {
        "load_oscillation"
    }


def test_accepted_short_is_not_reraised_as_unbalance():
    short = {"type": "stator_turn", "severity": 0.25}
    _, pipeline = run_pipeline(short | {"start_s": 11}, duration_s=20)
    pipeline.accept_fault("stator_turn")
    assert (
        collect_fault_types(
            run_pipeline(short, checkpoint=serialize_and_restore_checkpoint(pipeline))[0]
        )
        == set()
    )


def test_out_of_service_disables_alarms_and_learning():
    _, pipeline = run_pipeline(duration_s=1)
    pipeline.set_out_of_service(True)
    verdicts, pipeline = run_pipeline(
        {"type": "phase_loss", "start_s": 20}, checkpoint=serialize_and_restore_checkpoint(pipeline)
    )
    assert {(v.condition, v.monitor) for v in verdicts} == {("unknown", "function_check")}
    assert pipeline.create_checkpoint().baseline.signatures == []
