"""A state directory written by the first release, opened by the present service.

After 68 healthy seconds `pump` had a short, which was acknowledged, and `fan` lost a phase, which
was shelved. No broker ever answered. `state.json.gz` holds that release's output for it.
"""

import gzip
import json
import tarfile
from contextlib import contextmanager

import pytest

from tests.broker import Broker, Subscriber
from tests.released import signals
from tests.released.scenario_0_1_0 import FIXTURE_DIRECTORY, create_service, parse_json_lines

pytestmark = pytest.mark.slow

RELEASED = json.loads(gzip.decompress((FIXTURE_DIRECTORY / "state.json.gz").read_bytes()))
LATCHED_ALARMS = {"pump": ("stator_turn", "alarm"), "fan": ("phase_loss", "alarm")}


def extract_state(directory):
    with tarfile.open(FIXTURE_DIRECTORY / "state.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    return directory / "state"


@contextmanager
def run_on_released_state(directory, signal):
    """Extract the 0.1.0 state into `directory`; yield a service on it and an MQTT subscriber."""
    extract_state(directory)
    with (
        Broker(directory) as broker,
        Subscriber(broker.port) as subscriber,
        create_service(directory, signal, broker.port) as service,
    ):
        yield service, subscriber


@pytest.fixture(scope="module")
def stopped_motors_session(tmp_path_factory):
    """A (service, subscriber) pair with both motors stopped, so the stored state stays constant."""
    signal = signals.generate_motor_signal(2 * signals.CURRENTS, 1, damage="stopped")
    with run_on_released_state(tmp_path_factory.mktemp("released"), signal) as session:
        yield session


@pytest.fixture
def query_json_text(stopped_motors_session, motord):
    """A function that runs a `motord` command with `--json` on the service and returns stdout."""
    return lambda *arguments: (
        motord(*arguments, "--json", "-c", stopped_motors_session[0].config).stdout
    )


def strip_added_keys(actual, released):
    """Return `actual` without the keys that `released` lacks, recursively."""
    if isinstance(released, dict) and isinstance(actual, dict):
        return {k: strip_added_keys(v, released[k]) for k, v in actual.items() if k in released}
    if isinstance(released, list) and isinstance(actual, list) and len(actual) == len(released):
        return list(map(strip_added_keys, actual, released, strict=True))
    return actual


def list_stored_verdicts(table, motor):
    """Return the verdicts of `motor` that the release stored in `table`: outbox or history."""
    return [verdict for verdict in RELEASED[table] if verdict["motor"] == motor]


def wait_for_new_verdict(subscriber, motor, predicate=lambda verdict: True):
    """Return the first verdict of `motor` after the stored backlog that satisfies `predicate`."""
    last_seq = list_stored_verdicts("outbox", motor)[-1]["seq"]
    return subscriber.wait_for_payload(
        f"motord/n/{motor}/verdict", lambda v: v["seq"] > last_seq and predicate(v)
    )


@pytest.mark.parametrize(
    ("key", "command"),
    [("baseline", ["baseline"]), ("alarms", ["alarms"]), ("events", ["alarms", "log"])],
)
def test_cli_reports_stored_state(query_json_text, key, command):
    assert strip_added_keys(json.loads(query_json_text(*command)), RELEASED[key]) == RELEASED[key]


def test_alarms_stay_acknowledged_and_shelved(query_json_text):
    alarms = {
        (alarm["motor"], alarm["fault"]): alarm for alarm in json.loads(query_json_text("alarms"))
    }
    assert alarms["pump", "stator_turn"]["acknowledged"]
    assert alarms["fan", "phase_loss"]["shelved_until"].startswith("2027-01-31")


@pytest.mark.parametrize("motor", LATCHED_ALARMS)
def test_history_lists_every_stored_verdict(query_json_text, motor):
    released = {verdict["seq"]: verdict for verdict in list_stored_verdicts("history", motor)}
    actual = {
        verdict["seq"]: verdict for verdict in parse_json_lines(query_json_text("history", motor))
    }
    assert len(released) >= 7
    assert strip_added_keys(actual, released) == released


@pytest.mark.parametrize("motor", LATCHED_ALARMS)
def test_mqtt_delivers_backlog_and_continues_sequence(stopped_motors_session, motor):
    _, subscriber = stopped_motors_session
    backlog, first = list_stored_verdicts("outbox", motor), wait_for_new_verdict(subscriber, motor)
    assert len(backlog) > 68
    assert subscriber.get_payloads(f"motord/n/{motor}/verdict")[: len(backlog)] == backlog
    assert (first["stream"], first["seq"]) == (backlog[-1]["stream"], len(backlog) + 1)


@pytest.mark.parametrize("motor", LATCHED_ALARMS)
def test_alarm_stays_latched_with_stored_evidence(stopped_motors_session, motor):
    (fault,) = wait_for_new_verdict(stopped_motors_session[1], motor)["faults"]
    (released,) = list_stored_verdicts("outbox", motor)[-1]["faults"]
    assert (fault["type"], fault["level"]) == LATCHED_ALARMS[motor]
    assert fault["location"] == released["location"]
    assert [evidence["name"] for evidence in fault["evidence"]] == [
        e["name"] for e in released["evidence"]
    ]
    for actual, expected in zip(fault["evidence"], released["evidence"], strict=True):
        # Evidence is stored when an alarm changes, and not with every verdict.
        assert actual["value"] == pytest.approx(expected["value"], rel=0.1)


def test_status_reports_no_storage_problem(stopped_motors_session, query_json_text):
    service, subscriber = stopped_motors_session
    wait_for_new_verdict(subscriber, "pump")
    assert json.loads(query_json_text("status"))["storage_problem"] is None
    assert not service.find_log_lines("storage")
    assert not list(service.state.glob("damaged-*"))


@pytest.mark.parametrize("negative", [0.15, 0.1], ids=["as before", "weaker"])
def test_short_keeps_magnitude_measured_at_onset(tmp_path, negative):
    """Against the baseline alone, the weaker short would read a quarter less."""
    signal = signals.generate_plant_signal(10, healthy_s=0)
    signal[:3] = signals.generate_motor_signal(signals.CURRENTS, 10, negative=negative, third=0.03)
    with run_on_released_state(tmp_path, signal) as (_, subscriber):
        verdict = wait_for_new_verdict(subscriber, "pump", lambda verdict: verdict["offset_s"] >= 3)
    released = list_stored_verdicts("outbox", "pump")[-1]["indicators"]["negative_sequence_change"]
    assert [(fault["type"], fault["level"]) for fault in verdict["faults"]] == [
        LATCHED_ALARMS["pump"]
    ]
    change = verdict["indicators"]["negative_sequence_change"]
    assert change["value"] == pytest.approx(released["value"], rel=0.02)


def test_latched_alarms_clear_when_signals_return_to_baseline(tmp_path):
    with run_on_released_state(tmp_path, signals.generate_plant_signal(10, healthy_s=10)) as (
        _,
        subscriber,
    ):
        for motor in LATCHED_ALARMS:
            assert wait_for_new_verdict(subscriber, motor)["faults"]
            wait_for_new_verdict(
                subscriber, motor, lambda verdict: verdict["condition"] == "healthy"
            )


@pytest.mark.parametrize("motor", LATCHED_ALARMS)
def test_stored_capture_opens_and_reproduces_fault(tmp_path, motord, motor):
    (name,) = (name for name in RELEASED["captures"] if f"-{motor}-" in name)
    path, released = extract_state(tmp_path) / "captures" / name, RELEASED["captures"][name]
    info = strip_added_keys(json.loads(motord("info", path, "--json").stdout), released)
    assert info == released | {"channels": [pytest.approx(c) for c in released["channels"]]}
    (fault,) = parse_json_lines(motord("analyze", path, "--json").stdout)[-1]["faults"]
    assert (fault["type"], fault["level"]) == LATCHED_ALARMS[motor]
