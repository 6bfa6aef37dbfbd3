"""`healthy` needs a measurement, and a fault stays a finding whatever happens at the same time."""

import json
import random
from itertools import product

import numpy as np
import pytest

from motord.pipeline.checkpoint import Checkpoint
from motord.pipeline.offline import SOURCE, Analysis
from motord_drivers.errors import InputError
from motord_drivers.machinery import Driven
from motord_drivers.simulator.simulation_config import SEVERITIES, SimulatedFault
from motord_drivers.source import Block
from motord_models.training.population import (
    TESTING,
    create_fully_described_motor,
)
from tests.daemon.cli.test_analyze import parse_verdicts
from tests.signals import (
    THREE_CURRENTS,
    collect_fault_types,
    compute_verdicts,
    create_simulation_config,
    simulate_signal,
)

pytestmark = pytest.mark.slow


class MonitoredMotor:
    """A simulated motor whose pipeline can be advanced, interrupted and reloaded."""

    def __init__(self, simulation_config, seconds, roles=THREE_CURRENTS):
        self.signal = simulate_signal(simulation_config, seconds, roles).astype(np.float32)
        self._rate_hz, self._position = int(simulation_config.rate_hz), 0
        self._arguments = "m", create_fully_described_motor(simulation_config), roles, self._rate_hz
        self.pipeline = Analysis(*self._arguments).pipeline

    def run_until(self, end_s):
        start, self._position = self._position, round(end_s * self._rate_hz)
        return self.pipeline.push_block(
            SOURCE, Block(start, self.signal[:, start : self._position])
        )

    def skip_until(self, end_s):
        self._position = round(end_s * self._rate_hz)

    def reload_pipeline(self, checkpoint=None):
        stored = (checkpoint or self.pipeline.create_checkpoint()).model_dump_json()
        restored = Checkpoint.model_validate_json(stored)
        self.pipeline = Analysis(*self._arguments, checkpoint=restored).pipeline


def create_short(severity, start_s, location="B", **fields):
    return SimulatedFault(
        type="stator_turn", severity=severity, location=location, start_s=start_s, **fields
    )


def get_levels(verdict):
    return {fault.type: fault.level for fault in verdict.faults}


@pytest.mark.parametrize("fault_type", ["phase_loss", "stall"])
def test_fault_that_no_motor_can_run_with_cannot_be_accepted(fault_type):
    motor = MonitoredMotor(create_simulation_config({"type": fault_type, "start_s": 10}), 25)
    motor.run_until(20)
    with pytest.raises(InputError, match=f"{fault_type} cannot be accepted"):
        motor.pipeline.accept_fault(fault_type)
    assert get_levels(motor.run_until(25)[-1]) == {fault_type: "alarm"}


def test_stored_acceptance_of_phase_loss_is_set_aside_with_notice():
    motor = MonitoredMotor(create_simulation_config({"type": "phase_loss", "start_s": 15}), 20)
    motor.run_until(10)
    checkpoint = motor.pipeline.create_checkpoint()
    checkpoint.baseline.accepted["phase_loss.phase_current_deficit"] = 1.0
    motor.reload_pipeline(checkpoint)
    last = motor.run_until(20)[-1]
    assert get_levels(last) == {"phase_loss": "alarm"}
    assert any("acceptance is set aside" in reason for reason in last.monitor_reasons)


@pytest.mark.parametrize("seed", range(4))
def test_accepted_short_does_not_hide_short_in_another_phase(seed):
    shorts = create_short(0.1, 20), create_short(0.1, 60, "A")
    motor = MonitoredMotor(create_simulation_config(*shorts, seed=seed), 75)
    motor.run_until(35)
    motor.pipeline.accept_fault("stator_turn")
    accepted = motor.run_until(59)[-1]
    assert (accepted.faults, accepted.accepted) == ((), ("stator_turn",))
    assert get_levels(motor.run_until(75)[-1]) == {"stator_turn": "alarm"}


@pytest.mark.parametrize("seed", [3, 4, 5, 6])
def test_short_during_load_drop_is_named(motord, tmp_path, seed):
    options = f"""--seconds 110 --rate 2000 --channels ia,ib,ic --seed {seed}
        --set load=[[0,0.9],[70,0.9],[70.1,0.4]]
        --fault stator_turn,severity=0.1,location=B,start_s=70"""
    motord("simulate", tmp_path / "m.wav", *options.split())
    last = parse_verdicts(motord("analyze", tmp_path / "m.wav", "--json"))[-1]
    assert [fault["type"] for fault in last["faults"]] == ["stator_turn"]


@pytest.mark.parametrize("load_kind", ["belted_piston", "conveyor", "press"])
def test_sudden_short_under_pulsating_load_is_named(load_kind):
    simulation_config = TESTING.draw_plant(
        TESTING.create_rng(91, 0),
        60,
        supply="mains",
        rated_slip=0.025,
        load_kind=load_kind,
        stops=(),
        faults=[create_short(0.05, 30.3)],
    )
    assert "stator_turn" in get_levels(compute_verdicts(simulation_config, 60)[-1])


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("stops", [((30, 35),), ()], ids=["stop", "gap"])
def test_short_that_arises_unobserved_is_a_finding(stops, seed):
    simulation_config = create_simulation_config(
        create_short(0.05, 32), seed=seed, load=0.5 + 0.1 * seed, stops=stops
    )
    motor = MonitoredMotor(simulation_config, 70)
    motor.run_until(30)
    motor.skip_until(30 if stops else 35)
    last = motor.run_until(70)[-1]
    assert last.condition != "healthy"
    assert "stator_turn" in get_levels(last).keys() | last.not_assessed.keys()


def test_oscillation_that_starts_with_load_change_is_raised_as_at_steady_load():
    fault = {"type": "load_oscillation", "severity": 0.05, "frequency_hz": 13.3, "start_s": 70}
    steady, changing = (
        get_levels(compute_verdicts(create_simulation_config(fault, load=load), 130)[-1])
        for load in (0.85, ((70, 0.6), (70.5, 0.85)))
    )
    assert steady.keys() == {"load_oscillation"}
    assert changing == steady


def test_growing_component_has_trend_and_warns_before_it_alarms():
    fault = {"type": "load_oscillation", "frequency_hz": 7, "start_s": 90, "grow_s": 900}
    simulation_config = create_simulation_config(fault | {"severity": 0.05}, rate_hz=1000)
    verdicts = compute_verdicts(simulation_config, 990)
    first = next(verdict for verdict in verdicts if verdict.faults)
    assert get_levels(first) == {"load_oscillation": "warning"}
    name = first.faults[0].evidence[0].name
    rises_db = [v.indicators[name].value for v in verdicts[: first.seq] if name in v.indicators]
    limit_db = first.indicators[name].warning
    assert sum(0.2 * limit_db < rise_db < limit_db for rise_db in rises_db) >= 10
    assert get_levels(verdicts[-1]) == {"load_oscillation": "alarm"}


@pytest.mark.parametrize("tone_hz", [190, 310])
def test_lasting_tone_that_no_fault_explains_is_an_anomaly(tone_hz):
    motor = MonitoredMotor(create_simulation_config(), 460)
    time_s = np.arange(motor.signal.shape[1]) / 2000
    angles = 2 * np.pi * (tone_hz * time_s - np.arange(3)[:, None] / 3)
    motor.signal += 0.01 * motor.signal[0, :2000].max() * (time_s > 90) * np.sin(angles)
    assert not collect_fault_types(motor.run_until(350))
    (fault,) = motor.run_until(420)[-1].faults
    assert (fault.type, fault.level) == ("anomaly", "warning")
    assert fault.evidence[0].frequency_hz == pytest.approx(tone_hz, rel=0.022)  # half of a band
    motor.pipeline.accept_fault("anomaly")
    assert motor.run_until(460)[-1].condition == "healthy"


def test_one_second_of_one_current_is_unknown_with_reason():
    last = compute_verdicts(create_simulation_config(), 1, ("ia",))[-1]
    assert last.condition == "unknown"
    assert "no defect of the machine is ruled out" in last.unknown_reason


def test_vibration_without_bearing_geometry_is_unknown_with_reason(motord, data):
    result = motord("analyze", data / "bearings/ball_007_0hp.wav", "--channels", "vibration")
    assert "UNKNOWN" in result.stdout.splitlines()[0]
    assert "no defect of the machine is ruled out" in result.stdout


@pytest.mark.parametrize("channels", ["-,-,vibration", "ib,ic,vibration"])
def test_currents_do_not_hide_bearing_fault_in_vibration(motord, data, channels):
    path = data / "bearing-rigs/outer_with_currents.wav"
    options = f"--channels={channels} --rpm 3420 --bearing 8,6.747,29.05 --json"
    last = json.loads(motord("analyze", path, *options.split()).stdout.splitlines()[-1])
    assert [(fault["type"], fault["level"]) for fault in last["faults"]] == [("bearing", "alarm")]


def test_reversing_drive_gets_verdicts(motord, data):
    result = motord("analyze", data / "drive_reversal.wav", "--channels", "ia,ib,ic", "--json")
    assert not any(verdict["faults"] for verdict in parse_verdicts(result))


@pytest.mark.parametrize("seed", range(4))
def test_supply_step_does_not_escalate_small_short(seed):
    simulation_config = create_simulation_config(
        create_short(0.018, 20), seed=seed, supply_unbalance=((40, 0.001), (40.01, 0.015))
    )
    assert get_levels(compute_verdicts(simulation_config, 70)[-1])["stator_turn"] == "warning"


@pytest.mark.parametrize("fault_type", ["unbalance", "phase_loss"])
def test_fault_that_has_ended_is_clearing_and_not_unmeasured(fault_type):
    fault = {"type": fault_type, "start_s": 15, "end_s": 30}
    verdicts = compute_verdicts(create_simulation_config(fault), 50)
    fault = next(verdict for verdict in verdicts if verdict.offset_s >= 37).faults[0]
    assert (fault.type, fault.clearing, fault.unmeasured_s) == (fault_type, True, None)
    assert fault_type not in get_levels(verdicts[-1])


def test_slow_short_is_trended_against_its_own_limit():
    simulation_config = create_simulation_config(create_short(0.03, 60, grow_s=300), rate_hz=1000)
    indicator = compute_verdicts(simulation_config, 150)[-1].indicators["negative_sequence_change"]
    assert (indicator.fault, indicator.alarm) == ("stator_turn", pytest.approx(0.1, abs=0.02))


def test_one_sensor_on_lost_phase_says_that_it_cannot_tell_stop_from_loss():
    fault = {"type": "phase_loss", "location": "A", "start_s": 15}
    last = compute_verdicts(create_simulation_config(fault), 25, ("ia",))[-1]
    assert last.condition == "unknown"
    assert "cannot tell which" in last.unknown_reason


@pytest.mark.parametrize("is_thinned", [False, True])
def test_sustained_overload_takes_as_long_when_verdicts_are_thinned(is_thinned):
    fault = {"type": "overload", "start_s": 30}
    motor = MonitoredMotor(create_simulation_config(fault), 60)
    motor.pipeline.thinned = is_thinned
    assert "overload" in collect_fault_types(motor.run_until(49))


ONSET_S = 40
ALL_ROLES = (*THREE_CURRENTS, "va", "vb", "vc", "vibration")
OTHER_SEVERITIES = {"eccentricity": 0.6, "load_oscillation": 0.15}
SIMULATED_CHANGES = {
    "load": {"load": ((ONSET_S, 0.85), (ONSET_S + 0.1, 0.55))},
    "speed": {"supply_hz": ((ONSET_S, 50), (ONSET_S + 2, 42))},
    "supply": {"supply_unbalance": ((ONSET_S, 0.002), (ONSET_S + 0.01, 0.012))},
    "stop": {"stops": ((ONSET_S - 1, ONSET_S + 3),)},
}


PAIRS = sorted(
    set(product(SEVERITIES, [*SIMULATED_CHANGES, "gap", "reload", "acceptance"]))
    # Only a drive changes speed, and it sets the motor's voltage itself.
    - {("supply_voltage", "speed")}
)


@pytest.mark.parametrize(("fault_type", "change"), PAIRS)
def test_fault_that_starts_with_ordinary_change_never_ends_healthy(fault_type, change):
    rng = random.Random(f"{fault_type} {change}")
    faults = [{"type": fault_type, "severity": OTHER_SEVERITIES.get(fault_type)}]
    faults[0]["start_s"] = ONSET_S
    accepted_type = "eccentricity" if fault_type == "rotor_bar" else "rotor_bar"
    if change == "acceptance":
        faults.append({"type": accepted_type, "severity": OTHER_SEVERITIES.get(accepted_type)})
    roles = {"bearing": (*THREE_CURRENTS, "vibration"), "supply_voltage": ALL_ROLES[:6]}
    simulation_config = create_simulation_config(
        *faults,
        seed=rng.randrange(10_000),
        rate_hz=12_000 if fault_type == "bearing" else 1000,
        driven=Driven(type="pump"),
        **{"load": rng.uniform(0.55, 0.9)} | SIMULATED_CHANGES.get(change, {}),
    )
    motor = MonitoredMotor(simulation_config, 90, roles.get(fault_type, THREE_CURRENTS))
    motor.run_until(ONSET_S)
    if change == "gap":
        motor.skip_until(ONSET_S + 3)
    elif change == "reload":
        motor.reload_pipeline()
    elif change == "acceptance":
        motor.pipeline.accept_fault(accepted_type)
    assert motor.run_until(90)[-1].condition != "healthy"
