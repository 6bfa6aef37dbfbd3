"""The state directory, captures and models that commit e8704f4 wrote, opened by the present code.

`scenario_e8704f4` describes each motor. The expected values are what that commit reported for the
same files. Text that is generated at run time, such as advice, is not compared.
"""

import gzip
import json
import sqlite3
from contextlib import closing
from itertools import product

import pytest
from click.testing import CliRunner

from motord.cli.main import main
from tests.broker import find_free_port, wait_until
from tests.daemon.daemon_process import write_config
from tests.released import scenario_e8704f4 as scenario
from tests.released import signals
from tests.released.scenario_e8704f4 import FIXTURE_DIRECTORY, MOTORS, QUERIES, query_json

EXPECTED, EXPECTED_MODEL_VERDICTS = (
    json.loads(gzip.decompress((FIXTURE_DIRECTORY / name).read_bytes()))
    for name in ("state.json.gz", "models.json.gz")
)
RUN_TIME_KEYS = "advice", "unmeasured_s", "unmeasured_since"
COUNTER_KEYS = "run_hours", "starts", "energy_kwh"
OBSOLETE_TOPICS = "motord/n/old-mixer/condition", "motord/n/removed/condition"


def run_cli(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def flatten_json(value, key_path=()):
    """Return the leaves of `value` by key path. A list's length is a leaf too."""
    if not isinstance(value, dict | list):
        return {key_path: value}
    leaves = {(*key_path, "length"): len(value)} if isinstance(value, list) else {}
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        leaves |= flatten_json(child, (*key_path, key))
    return leaves


def assert_contains(actual, expected, ignored_keys=(), relative_tolerance=1e-12):
    """Assert that `actual` has each leaf of `expected`. It may have additional keys."""
    actual_leaves, differences = flatten_json(actual), {}
    for key_path, expected_leaf in flatten_json(expected).items():
        actual_leaf = actual_leaves.get(key_path, "<missing>")
        is_ignored = key_path in actual_leaves and key_path[-1] in ignored_keys
        if isinstance(expected_leaf, float):
            expected_leaf = pytest.approx(expected_leaf, rel=relative_tolerance)
        if not is_ignored and actual_leaf != expected_leaf:
            differences[key_path] = actual_leaf, expected_leaf
    assert not differences, f"(actual, expected) by key path: {differences}"


def list_faults(verdict):
    return [(fault["type"], fault["level"], fault["location"]) for fault in verdict["faults"]]


def get_counters(verdict):
    return {key: verdict["measurements"][key] for key in COUNTER_KEYS}


def read_state_records(state_directory):
    with closing(sqlite3.connect(state_directory / "state.db")) as database:
        rows = database.execute("SELECT kind, name, json FROM state").fetchall()
    return {(record_type, name): text for record_type, name, text in rows}


@pytest.fixture(scope="module")
def state_directory(tmp_path_factory):
    """A copy that no service opens."""
    return scenario.extract_state(tmp_path_factory.mktemp("offline"))


@pytest.mark.parametrize("query", ["baseline", "signature", "alarm_log", "events"])
def test_cli_reads_state_without_service(state_directory, query):
    sources = {name: {"type": "replay", "path": "unused.npy"} for name in scenario.SAMPLE_RATES_HZ}
    config = scenario.create_config(find_free_port(), sources)
    config_path = write_config(state_directory.with_name("motord.toml"), config)
    (actual,) = query_json(run_cli, *QUERIES[query], "-c", config_path)
    assert_contains(actual, EXPECTED[query])


@pytest.mark.slow
class TestServiceWithStoppedMotors:
    @pytest.fixture(scope="class")
    @staticmethod
    def session(tmp_path_factory):
        scenario.extract_state(directory := tmp_path_factory.mktemp("stopped"))
        with scenario.run_service(directory) as (service, subscriber):
            for motor in MOTORS:
                scenario.wait_for_new_verdict(subscriber, motor)
            yield service, subscriber

    @pytest.mark.parametrize("query", QUERIES)
    def test_cli_reports_stored_state(self, session, query):
        (actual,) = query_json(run_cli, *QUERIES[query], "-c", session[0].config)
        assert_contains(actual, EXPECTED[query], RUN_TIME_KEYS)

    @pytest.mark.parametrize("motor", MOTORS)
    def test_history_lists_stored_verdicts(self, session, motor):
        verdicts = query_json(run_cli, "history", motor, "-c", session[0].config)
        assert_contains(list(filter(scenario.is_stored, verdicts)), EXPECTED["history"][motor])

    @pytest.mark.parametrize("topic", EXPECTED["backlog"])
    def test_mqtt_delivers_backlog_unchanged(self, session, topic):
        def get_backlog():
            return list(filter(scenario.is_stored, session[1].get_payloads(topic)))

        expected = EXPECTED["backlog"][topic]
        wait_until(lambda: len(get_backlog()) >= len(expected), f"the backlog of {topic}")
        assert get_backlog() == expected

    @pytest.mark.parametrize("topic", OBSOLETE_TOPICS)
    def test_mqtt_clears_retained_topic_of_unconfigured_motor(self, session, topic):
        assert wait_until(lambda: session[1].get_messages(topic), topic)[-1].payload == b""

    @pytest.mark.parametrize("motor", MOTORS)
    def test_sparkplug_replays_stored_history(self, session, motor):
        def get_history():
            return scenario.get_sparkplug_history(session[1], motor)

        expected = EXPECTED["sparkplug"][motor]
        wait_until(lambda: len(get_history()) >= len(expected), f"the Sparkplug history of {motor}")
        assert get_history() == expected

    @pytest.mark.parametrize("motor", MOTORS)
    def test_first_verdict_restores_alarms_and_counters(self, session, motor):
        actual = scenario.wait_for_new_verdict(session[1], motor)
        expected = EXPECTED["first_verdicts"][motor]
        assert_contains(actual["faults"], expected["faults"], RUN_TIME_KEYS)
        assert get_counters(actual) == get_counters(expected)
        assert actual["condition"] == expected["condition"]
        assert actual["monitor"] == expected["monitor"]

    @pytest.mark.parametrize("motor", MOTORS)
    def test_status_reports_stored_alarms_and_coverage(self, session, motor):
        (status,) = query_json(run_cli, "status", "-c", session[0].config)
        expected = EXPECTED["status"]["motors"][motor]
        expected = {key: expected[key] for key in ("alarms", "coverage", "last_run")}
        assert_contains(status["motors"][motor], expected, RUN_TIME_KEYS)

    def test_status_reports_no_storage_problem(self, session):
        (status,) = query_json(run_cli, "status", "-c", session[0].config)
        assert (status["storage_problem"], status["dropped_verdicts"]) == (None, 0)
        assert not list(session[0].state.glob("damaged-*"))


@pytest.mark.slow
def test_service_rewrites_state_records_without_losing_a_key_or_value(tmp_path, state_directory):
    scenario.extract_state(tmp_path)
    with scenario.run_service(tmp_path) as (service, subscriber):
        for motor in MOTORS:
            scenario.wait_for_new_verdict(subscriber, motor)
            # This rewrites the motor's alarm records. The shutdown rewrites its other records.
            arguments = "alarms", "shelve", motor, "stall", "--for", "1h", "-c", service.config
            assert run_cli(*arguments).exit_code == 0
        assert service.stop() == 0
    actual_records = read_state_records(service.state)
    assert "unreadable" not in {record_type for record_type, _ in actual_records}
    # By record type, the keys whose values a restart changes. They must still be present.
    variable_keys = {
        "progress": ("stream", "seq", "verdicts", "changes", "watched_s"),
        "hookup": ("source_checksum",),
        "tally": ("rows", "size_bytes", "through_id"),
        "memory": ("saved_unix_s", "advice"),
        "causes": RUN_TIME_KEYS,
    }
    for (record_type, name), text in read_state_records(state_directory).items():
        # These are deleted once the backlog is delivered, or the retained message is cleared.
        if record_type == "dictionary" or name in OBSOLETE_TOPICS:
            continue
        actual, expected = json.loads(actual_records[record_type, name]), json.loads(text)
        if record_type == "dropped":  # The commit watermark's later count replaces it.
            assert actual >= expected
            continue
        if record_type == "memory":
            for actual_alarm, alarm in zip(actual["alarms"], expected["alarms"], strict=True):
                for actual_latch, latch in zip(actual_alarm["holds"], alarm["holds"], strict=True):
                    assert actual_latch.pop("age_s") > latch.pop("age_s")
                    # A restart resets the stored limit of an indicator with configured limits.
                    if latch["evidence"]["name"] in scenario.MOTOR_DETAILS[name].get("limits", ()):
                        latch["limit"] = None
        if record_type == "causes":  # The restart takes the evidence from the checkpoint.
            for fault_type, cause in expected.items():
                assert actual[fault_type]["evidence"][0][0] == cause.pop("evidence")[0][0]
        ignored_keys = variable_keys.get(record_type, ())
        assert_contains({name: actual}, {name: expected}, ignored_keys)


@pytest.mark.slow
def test_service_recovers_state_from_replica_and_commit_watermark(tmp_path):
    (scenario.extract_state(tmp_path) / "state.db").unlink()
    with scenario.run_service(tmp_path) as (service, subscriber):
        for motor, expected in EXPECTED["first_verdicts"].items():
            actual = scenario.wait_for_new_verdict(subscriber, motor)
            assert list_faults(actual) == list_faults(expected)
            assert get_counters(actual) == get_counters(expected)
        for query in "baseline", "signature", "alarms":
            (actual,) = query_json(run_cli, *QUERIES[query], "-c", service.config)
            assert_contains(actual, EXPECTED[query], RUN_TIME_KEYS)


@pytest.mark.slow
def test_service_measures_running_motors_against_stored_baselines(tmp_path):
    for motor, verdict in scenario.measure_resumed_verdicts(tmp_path).items():
        name, expected_verdict = (
            scenario.RESUMED_INDICATORS[motor],
            EXPECTED["resumed_verdicts"][motor],
        )
        actual, expected = verdict["indicators"][name], expected_verdict["indicators"][name]
        tolerance = 1.5 if expected["unit"] == "dB" else 0.005
        for key in "value", "warning", "alarm":
            assert actual[key] == pytest.approx(expected[key], abs=tolerance), (motor, name, key)
        assert list_faults(verdict) == list_faults(expected_verdict)


@pytest.mark.parametrize("name", EXPECTED["captures"])
def test_info_describes_capture(state_directory, name):
    (actual,) = query_json(run_cli, "info", state_directory / "captures" / name)
    assert_contains(actual, EXPECTED["captures"][name]["info"], ["mean"], relative_tolerance=1e-5)


@pytest.mark.parametrize("name", EXPECTED["captures"])
def test_analyze_reproduces_fault_from_capture(state_directory, name):
    actual = query_json(run_cli, "analyze", state_directory / "captures" / name)[-1]
    expected = EXPECTED["captures"][name]["verdict"]
    assert (actual["motor"], list_faults(actual)) == (expected["motor"], list_faults(expected))
    assert_contains(
        actual["faults"][0]["evidence"][0],
        expected["faults"][0]["evidence"][0],
        relative_tolerance=0.05,
    )


@pytest.mark.parametrize(
    ("model", "label"), list(product(EXPECTED_MODEL_VERDICTS, scenario.MODEL_INPUTS))
)
def test_analyze_classifies_with_trained_model(tmp_path, model, label):
    def get_confidences(verdict):
        faults = verdict["faults"]
        return {f["type"]: f["confidence"] for f in faults if f["type"] in signals.CLASSES}

    recording = scenario.write_model_input(tmp_path, label, 9)
    model_path = FIXTURE_DIRECTORY / f"{model}.onnx"
    actual = query_json(run_cli, "analyze", recording, "--model", model_path)[-1]
    expected = EXPECTED_MODEL_VERDICTS[model][label]
    assert get_confidences(actual) == pytest.approx(get_confidences(expected), abs=5e-3)
    assert actual["model"] == expected["model"]
    for class_name in signals.CLASSES:
        expected_code = expected["not_assessed_codes"].get(class_name)
        assert actual["not_assessed_codes"].get(class_name) == expected_code


@pytest.mark.slow
def test_evaluate_recognizes_training_recordings_of_stored_model(tmp_path):
    manifest = scenario.write_training_manifest(tmp_path)
    (score,) = query_json(run_cli, "evaluate", manifest, "--model", FIXTURE_DIRECTORY / "cnn.onnx")
    assert (score["split"], score["accuracy"]) == ("seen in training (optimistic)", 1.0)
