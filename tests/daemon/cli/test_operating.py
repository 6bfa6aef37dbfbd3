"""The operator commands, against a running service."""

import csv
import json
import logging

import numpy as np
import pytest

from motord_drivers.files import open_recording
from tests.broker import wait_until
from tests.daemon.daemon_process import create_config_table, create_motor_table, write_config
from tests.daemon.in_process_service import (
    VerdictCollector,
    create_phase_loss_source,
    generate_currents,
    run_service,
)

pytestmark = pytest.mark.slow

HOSTILE_MOTOR_NAME = "=cmd|'..\\<b>%s'; DROP TABLE state--"


@pytest.fixture
def run_command(tmp_path, motord):
    """A function that runs a `motord` command with `-c` set to the test's config."""
    config = write_config(tmp_path / "motord.toml", create_config_table())
    return lambda *arguments: motord(*arguments, "-c", config)


@pytest.fixture
def service_in_alarm(tmp_path, broker, caplog):
    """A service whose motor lost a phase after 12 s. Its name contains injection payloads."""
    caplog.set_level(logging.INFO, "motord")
    motors = {
        HOSTILE_MOTOR_NAME: create_motor_table(ia={"source": "rig", "channel": 0, "scale": 1.0})
    }
    sources = {"rig": create_phase_loss_source(12)}
    with run_service(
        tmp_path, collector := VerdictCollector(), port=broker.port, sources=sources, motors=motors
    ) as service:
        collector.wait_for_verdict(lambda verdict: verdict.offset_s >= 14)
        wait_until(lambda: not service.view.get_snapshot().broker_problem)
        yield service


def test_status_exits_3_without_service(run_command):
    result = run_command("status")
    assert (result.exit_code, "not running" in result.stderr) == (3, True)


def test_status_lists_alarm_under_attention_until_shelved(run_command, service_in_alarm, caplog):
    result = run_command("status")
    assert result.exit_code == 1
    assert f"{HOSTILE_MOTOR_NAME}: alarm phase_loss." in result.stdout

    assert (
        run_command("alarms", "ack", HOSTILE_MOTOR_NAME).stdout
        == f"{HOSTILE_MOTOR_NAME}: phase_loss acknowledged\n"
    )
    assert run_command("status").exit_code == 1
    run_command("alarms", "shelve", HOSTILE_MOTOR_NAME, "phase_loss", "--for", "30m")
    (alarm,) = json.loads(run_command("alarms", "--json").stdout)
    assert alarm["active"] and alarm["acknowledged"] and alarm["shelved_until"]
    assert HOSTILE_MOTOR_NAME in run_command("alarms").stdout
    concerns = json.loads(run_command("status", "--json").stdout)["attention"]
    assert not [line for line in concerns if "phase_loss" in line]

    run_command("alarms", "unshelve", HOSTILE_MOTOR_NAME)
    assert [r.levelname for r in caplog.records if "shelved" in r.message] == ["INFO", "ERROR"]
    changes = [
        event["change"] for event in json.loads(run_command("alarms", "log", "--json").stdout)
    ]
    assert changes == ["raised", "acknowledged", "shelved", "unshelved"]


def test_status_exits_0_without_problems(tmp_path, broker, run_command):
    with run_service(tmp_path, port=broker.port):
        wait_until(lambda: run_command("status").exit_code == 0)
        assert run_command("alarms").stdout == "No alarms.\n"
        broker.stop()
        wait_until(lambda: "broker 127.0.0.1" in run_command("status").stdout)


def test_invalid_arguments_print_one_line_and_exit_2(run_command, service_in_alarm):
    for arguments, cause in [
        (["history", "pump"], "there is no motor 'pump'"),
        (["history", "--since", "lately"], "is not a time such as 8h"),
        (["history", "--csv", "/absent/out.csv"], "No such file"),
        (["alarms", "ack"], "MOTOR is required"),
        (["alarms", "ack", HOSTILE_MOTOR_NAME, "phase"], "did you mean 'phase_loss'"),
        (["alarms", "shelve", HOSTILE_MOTOR_NAME, "--for", "31d"], "from 1s to 30d"),
        (["baseline", "--reset"], "MOTOR is required"),
        (["baseline", HOSTILE_MOTOR_NAME, "--note", "new rotor"], "--note requires --reset"),
    ]:
        result = run_command(*arguments)
        assert (result.exit_code, len(result.stderr.splitlines())) == (2, 1)
        assert cause in result.stderr


def test_history_csv_escapes_names_and_keeps_numbers_numeric(
    run_command, service_in_alarm, tmp_path
):
    run_command("history", "--since", "1h", "--csv", path := tmp_path / "out.csv")
    rows = list(csv.DictReader(path.read_text().splitlines()))
    assert {row["motor"] for row in rows} == {f"'{HOSTILE_MOTOR_NAME}"}
    assert [int(row["seq"]) for row in rows] == list(range(1, len(rows) + 1))
    assert float(rows[5]["current_a_1"]) == pytest.approx(2.4 / 2**0.5, rel=0.01)
    assert rows[-1]["faults"] == "phase_loss:alarm"

    changes = [
        json.loads(line)
        for line in run_command("history", "--changes", "--json").stdout.splitlines()
    ]
    assert [verdict["condition"] for verdict in changes][-2:] == ["healthy", "alarm"]
    assert "phase_loss:alarm" in run_command("history", HOSTILE_MOTOR_NAME).stdout
    assert run_command("history", "--since", "2999-01-01", "--json").stdout == ""


def test_baseline_prints_and_resets_learned_bins(run_command, service_in_alarm):
    assert "50.0 Hz" in run_command("baseline").stdout
    run_command("baseline", HOSTILE_MOTOR_NAME, "--reset", "--note", "new rotor")
    assert json.loads(run_command("baseline", "--json").stdout) == {HOSTILE_MOTOR_NAME: []}
    wait_until(lambda: "new rotor" in run_command("events").stdout)


def test_alarm_saves_capture_under_sanitized_name(run_command, service_in_alarm, tmp_path, caplog):
    (name,) = service_in_alarm.view.list_alarm_events(HOSTILE_MOTOR_NAME)[-1].captures
    path = wait_until(lambda: service_in_alarm.view.find_capture(name))
    assert path.parent == tmp_path / "state/captures"
    assert str(path) in run_command("alarms", "log").stdout
    assert service_in_alarm.view.find_capture("../state.db") is None

    recording = open_recording(path)
    samples = np.hstack(list(recording.iter_blocks()))
    assert (recording.rate_hz, tuple(recording.roles)) == (2000, ("ia", "ib", "ic"))
    assert samples.shape == (3, 20_000)
    assert np.array_equal(np.sort(samples[2, :2000]), np.sort(generate_currents(2000)[2]))
    assert abs(samples[2, -2000:]).max() < 0.1
    assert [
        line
        for line in caplog.get_records("setup")
        if f"{HOSTILE_MOTOR_NAME}: phase_loss alarm" in line.message
    ]


def test_captures_stay_within_storage_quota(tmp_path):
    motors = {f"m{number}": create_motor_table() for number in range(5)}
    sources = {"rig": create_phase_loss_source(9)}
    with run_service(
        tmp_path,
        collector := VerdictCollector(),
        sources=sources,
        motors=motors,
        storage={"captures_mb": 0.5},
    ):
        collector.wait_for_verdict(lambda verdict: verdict.offset_s >= 12)
    retained_motors = sorted(
        path.name.split("-")[1] for path in (tmp_path / "state/captures").iterdir()
    )
    assert retained_motors == ["m0", "m1"], "those of active alarms are never evicted"
