"""Tags, history and message order, without a broker."""

import math
from dataclasses import replace
from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from motord.messages.verdict import TimeToLimit
from motord.outputs.sparkplug.device import SparkplugDevice
from motord.outputs.sparkplug.names import build_unique_tag_names
from motord.outputs.sparkplug.payload import is_rebirth_command
from motord.outputs.sparkplug.sequencer import Sequencer
from motord.outputs.sparkplug.tags import MotorTags
from motord_models.detectors.registry import FAULT_TYPES
from motord_models.measurements import Measurements
from motord_models.results import Monitor
from tests.daemon.outputs.sparkplug.host import (
    INTER_TURN_FAULT,
    DecodedMessage,
    StrictHost,
    create_no_signal_verdict,
    create_verdict,
)


class SequencerHarness:
    """A sequencer with two motors that sends directly to a strict host, without a broker."""

    def __init__(self, tahu):
        self.host = StrictHost()
        tags = MotorTags(FAULT_TYPES, wired_roles=("ia", "ic"))
        self.devices = {name: SparkplugDevice(name, tags) for name in ("pump", "fan")}
        self.sequencer = None
        self.backlog = []
        self._tahu = tahu

    def send_births(self):
        """Start a new sequencer, which sends NBIRTH and every DBIRTH."""
        self.sequencer = Sequencer(
            self._deliver_message, [*self.devices.values()], bd_seq=0, dropped_count=0
        )

    def publish_verdict(self, verdict):
        """Publish `verdict`, or append it to the backlog while the node is offline."""
        device = self.devices[verdict.motor]
        sample = device.tags.create_sample(verdict)
        if self.sequencer:
            self.sequencer.publish_sample(device, sample)
        else:
            device.latest_sample = sample
            self.backlog.append((device, sample))

    def replay_backlog(self, limit):
        """Replay the first `limit` backlog entries, and keep those of offline devices."""
        self.backlog[:limit] = [
            entry for entry in self.backlog[:limit] if not self.sequencer.replay_sample(*entry)
        ]

    def _deliver_message(self, message_type, device, payload):
        self.host.receive_message(DecodedMessage(message_type, device, self._tahu.decode(payload)))


@pytest.fixture
def node(tahu):
    harness = SequencerHarness(tahu)
    harness.publish_verdict(create_verdict())
    harness.send_births()
    return harness


def test_dbirth_of_healthy_motor_declares_every_fault_tag(node):
    tags = node.host.get_tag_values("pump")
    assert (tags["condition"], tags["condition_code"]) == ("healthy", 0)
    for fault in FAULT_TYPES:
        assert tags[f"faults/{fault}/active"] is False
        assert tags[f"faults/{fault}/level"] == "healthy"
        assert tags[f"faults/{fault}/value"] is None


def test_alarm_sets_evidence_tags_and_clearing_resets_them(node):
    healthy_values = node.host.get_tag_values("pump")
    node.publish_verdict(create_verdict(faults=(INTER_TURN_FAULT,)))
    assert node.host.messages[-1].values == {
        "condition": "alarm",
        "condition_code": 3,
        "faults/stator_turn/active": True,
        "faults/stator_turn/level": "alarm",
        "faults/stator_turn/location": "A",
        "faults/stator_turn/advice": "Stop.",
        "faults/stator_turn/evidence": "change (ratio)",
        "faults/stator_turn/value": 0.25,
        "faults/stator_turn/limit": 0.125,
    }
    node.publish_verdict(create_verdict())
    assert node.host.get_tag_values("pump") == healthy_values


def test_unassessed_fault_level_is_unknown(node):
    node.publish_verdict(create_verdict(not_assessed={"bearing": "no bearing geometry given"}))
    assert node.host.get_tag_values("pump")["faults/bearing/level"] == "unknown"
    assert node.host.get_tag_values("pump")["faults/rotor_bar/level"] == "healthy"
    node.publish_verdict(create_verdict(state="stopped", faults=(INTER_TURN_FAULT,)))
    assert node.host.get_tag_values("pump")["faults/rotor_bar/level"] == "unknown"
    assert node.host.get_tag_values("pump")["faults/stator_turn/level"] == "alarm"


def test_monitor_codes_match_opc_ua(node):
    codes = {}
    for monitor in get_args(Monitor):
        node.publish_verdict(create_verdict(monitor=monitor))
        codes[node.host.get_tag_values("pump")["monitor_code"]] = monitor
    assert codes == dict(
        enumerate(["normal", "failure", "function_check", "off_spec", "maintenance_required"])
    )


@pytest.mark.parametrize("value", [None, math.nan, math.inf, 1e300])
def test_unrepresentable_float_is_null(node, value):
    node.publish_verdict(create_verdict(measurements=Measurements(supply_hz=value)))
    assert node.host.get_tag_values("pump")["measurements/supply_hz"] is None


def test_unwired_phase_is_null_and_other_phases_keep_their_tags(node):
    tags = node.host.get_tag_values("pump")
    assert [tags[f"measurements/current_a/{role}"] for role in ("ia", "ib", "ic")] == [2, None, 3]


def test_forecast_is_published(node):
    node.publish_verdict(create_verdict(time_to_limit_s=TimeToLimit("sideband", 10, 20, 40)))
    assert [*node.host.messages[-1].values.values()] == ["sideband", 10, 20, 40]


def test_unchanged_verdict_sends_no_message(node):
    count = len(node.host.messages)
    node.publish_verdict(replace(create_verdict(), time="2026-01-01T01:00:00.000Z"))
    assert len(node.host.messages) == count


def test_replay_for_offline_device_is_deferred_until_dbirth(tahu):
    node = SequencerHarness(tahu)
    node.publish_verdict(create_verdict(1))
    node.publish_verdict(create_no_signal_verdict(2))
    node.send_births()
    node.replay_backlog(10)
    assert not any(message.is_historical for message in node.host.messages)
    node.publish_verdict(create_verdict(3))
    node.replay_backlog(10)
    assert [m.values["state"] for m in node.host.messages if m.is_historical] == [
        "running",
        "no_signal",
    ]


STEPS = st.lists(
    st.sampled_from(["birth", "offline", "replay"])
    | st.tuples(st.sampled_from(["pump", "fan"]), st.sampled_from(["healthy", "alarm", "lost"])),
    max_size=25,
)


@settings(max_examples=30)
@given(steps=STEPS)
def test_host_has_latest_verdict_after_any_event_sequence(tahu, steps):
    node, expected = SequencerHarness(tahu), {}
    for second, step in enumerate(steps):
        match step:
            case "birth":
                node.send_births()
            case "offline":
                node.sequencer = None
            case "replay" if node.sequencer:
                node.replay_backlog(2)
            case (motor, "lost"):
                node.publish_verdict(create_no_signal_verdict(second, motor))
                expected.pop(motor, None)
            case (motor, condition):
                node.publish_verdict(
                    create_verdict(
                        second, motor, faults=(INTER_TURN_FAULT,) if condition == "alarm" else ()
                    )
                )
                expected[motor] = condition, 1000 + second
        if node.sequencer:
            host_values = {motor: node.host.get_tag_values(motor) for motor in node.host.tags}
            assert expected == {
                motor: (tags["condition"], tags["measurements/speed_rpm"])
                for motor, tags in host_values.items()
            }


@pytest.mark.slow
@given(st.sets(st.text("a1é_ .&%=-(", min_size=1, max_size=3), max_size=12))
def test_tag_names_are_unique_and_valid_names_are_unchanged(names):
    def is_accepted(name):
        return name[0] in "a1é_" and not set(name) & set(".&%=")

    tags = build_unique_tag_names(names)
    assert len(set(tags.values())) == len(names)
    assert all(map(is_accepted, tags.values()))
    assert all(tags[name] == name for name in filter(is_accepted, names))


@given(st.binary(max_size=200))
def test_random_bytes_are_not_rebirth_command(noise):
    assert is_rebirth_command(noise) is False
