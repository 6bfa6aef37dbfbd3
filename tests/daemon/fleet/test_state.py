import json
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from motord.clock import format_timestamp
from motord.config.loading import load_fleet_config
from motord.fleet.page import FleetHeader
from motord.fleet.state import FleetState
from motord.presentation.render import render_template
from motord_drivers.errors import InputError
from motord_models.detectors.registry import FAULT_TYPES
from tests.scenarios.retained_topics import encode_alarm, encode_condition, encode_status

CONDITION_TOPIC, ALARM_TOPIC = "motord/n/pump/condition", "motord/n/pump/alarm/rotor_bar"


def create_state(*messages):
    """Return a connected state with one healthy motor, after the (topic, payload) `messages`."""
    state = FleetState()
    state.broker_problem = None
    initial = ("motord/n/status", encode_status()), (CONDITION_TOPIC, encode_condition())
    for topic, payload in *initial, *messages:
        state.apply_message(topic, payload)
    return state


def test_valid_condition_of_online_node_is_healthy():
    state = create_state(("motord/n/bridge", b"1"))
    assert state.get_row("n", "pump").view.condition == "healthy"
    assert state.list_nodes() == [("n", None)]


@pytest.mark.parametrize(
    ("topic", "payload", "reason"),
    [
        ("motord/n/bridge", b"0", "bridge is down"),
        ("motord/n/status", b'{"online": false}', "offline"),
        ("motord/n/status", b"[", "offline"),
        ("motord/n/status", encode_status(valid_for_s=-1), "expired"),
        (CONDITION_TOPIC, encode_condition(valid_for_s=-1), "no verdict since"),
        (CONDITION_TOPIC, b'{"condition": "healthy"}', "no valid condition"),
        (CONDITION_TOPIC, encode_condition() + b" " * 70_000, "no valid condition"),
    ],
    ids=range(7),
)
def test_untrustworthy_motor_is_unknown(topic, payload, reason):
    (row,) = create_state((topic, payload)).list_rows()
    assert row.view.condition == "unknown"
    assert reason in row.stale_reason


def test_condition_from_clock_that_is_ahead_expires(monkeypatch):
    times = {"time": format_timestamp(3e7), "valid_until": format_timestamp(3e7 + 12)}
    state = create_state((CONDITION_TOPIC, encode_condition(**times)))
    assert state.list_rows()[0].view.condition == "healthy"
    later_s = time.monotonic() + 13
    monkeypatch.setattr(time, "monotonic", lambda: later_s)
    assert state.list_rows()[0].view.condition == "unknown"


def test_active_alarm_outranks_healthy_condition_and_outlasts_node():
    state = create_state((ALARM_TOPIC, encode_alarm()), ("motord/n/bridge", b"0"))
    assert state.list_rows()[0].view.condition == "alarm"


def test_fault_types_that_node_omits_are_not_assessed():
    (row,) = create_state((CONDITION_TOPIC, encode_condition(faults={}))).list_rows()
    assert [*row.view.verdict.not_assessed] == [*FAULT_TYPES]


def test_deleted_topics_remove_motor_and_node():
    state = create_state((CONDITION_TOPIC, b""), ("motord/n/status", b""))
    assert state.list_rows() == state.list_nodes() == []


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.text() | st.datetimes().map(str),
    lambda items: st.lists(items, max_size=2) | st.dictionaries(st.text(), items, max_size=2),
    max_leaves=3,
)


@given(
    st.data(), st.sampled_from([(CONDITION_TOPIC, encode_condition), (ALARM_TOPIC, encode_alarm)])
)
def test_payload_with_arbitrary_field_keeps_motor_listed(data, case):
    topic, encode_payload = case
    payload = json.loads(encode_payload())
    payload[data.draw(st.sampled_from(sorted(payload)))] = data.draw(JSON_VALUES)
    (row,) = create_state((topic, json.dumps(payload).encode())).list_rows()
    assert row.view.name == "pump"


def test_config_needs_no_motors_and_never_reuses_daemon_client_id(tmp_path):
    (path := tmp_path / "fleet.toml").write_text('mqtt.client_id = "edge"')
    assert load_fleet_config(path).mqtt.client_id == "edge"
    path.write_text('mqtt.client_id = "edge"\n[motors.pump]')
    assert load_fleet_config(path).mqtt.client_id is None
    path.write_text("[mqqt]")
    with pytest.raises(InputError, match="mqqt"):
        load_fleet_config(path)


def render_motor_page(row):
    header = FleetHeader("fleet", format_timestamp(), True)
    return render_template(
        "fleet_motor",
        now=header,
        problems=[],
        motor=row.view,
        node=row.node,
        stale_reason=row.stale_reason,
    )


def test_alarm_of_removed_motor_stays_visible():
    (row,) = create_state((ALARM_TOPIC, encode_alarm()), (CONDITION_TOPIC, b"")).list_rows()
    html = render_motor_page(row)
    assert row.view.condition == "alarm"
    assert all(text in html for text in ("Inspect for rotor_bar", "may have been removed"))
    assert "Checked and clear" not in html


def test_page_shows_unknown_reason_and_recording_age():
    payload = encode_condition(
        "unknown",
        unknown_reason="too short",
        recording_name="trip.cfg",
        time=format_timestamp(-9000),
    )
    html = render_motor_page(create_state((CONDITION_TOPIC, payload)).get_row("n", "pump"))
    assert all(text in html for text in ("Unknown: too short", "trip.cfg", " h ago"))
