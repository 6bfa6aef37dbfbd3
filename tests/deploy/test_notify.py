"""Tests motord-notify.sh between a real Mosquitto and a real ntfy server on loopback."""

import json
import os
import re
import signal
import socket
import subprocess
from contextlib import contextmanager
from dataclasses import asdict, replace
from urllib.request import ProxyHandler, build_opener

import pytest

from motord.clock import format_unix_time
from motord.messages.payloads import build_alarm_topic, build_motor_alarm
from motord.messages.status import AlarmCause, AlarmState
from motord_models.results import Evidence
from tests.broker import HOST, Broker, Subscriber, find_free_port, wait_until
from tests.daemon.daemon_process import create_motor_table
from tests.daemon.in_process_service import create_phase_loss_source, run_service
from tests.deploy.shipped_brokers import (
    DEPLOY,
    EdgeBroker,
    PlantBroker,
    get_password,
    read_with_replacements,
    require_program,
)

SCRIPT = DEPLOY / "notify/motord-notify.sh"
EVIDENCE = (
    Evidence("rotor_line", -41.234, -42, "dB", 44.06),
    Evidence("odd", None, 0.8, "ratio"),
    Evidence("current_unbalance", 0.0534, 0.0005, "ratio"),
    Evidence("kurtosis", 6.234, 4.5, "ratio"),
)
WARNING = AlarmState(True, "warning", "t1", cause=AlarmCause(None, EVIDENCE, "Plan a repair."))


@contextmanager
def run_process(*command, **options):
    """Run `command` for the duration of the context, then kill its process group."""
    process = subprocess.Popen(command, start_new_session=True, **options)
    try:
        yield
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


class NotifierHarness:
    def __init__(self, directory, broker):
        self.directory, self.broker, self.port = directory, broker, find_free_port()
        self.url, self.log = f"http://{HOST}:{self.port}", directory / "notifier.log"
        (directory / "mosquitto_sub").write_text(f"-h {HOST}\n-p {broker.port}\n")
        (directory / "ntfy.yml").write_text(f"listen-http: {HOST}:{self.port}\n")
        (directory / "sent").mkdir()

    @contextmanager
    def run_ntfy_server(self):
        def is_listening():
            with socket.socket() as probe:
                return probe.connect_ex((HOST, self.port)) == 0

        with run_process(require_program("ntfy"), "serve", "--config", self.directory / "ntfy.yml"):
            wait_until(is_listening)
            yield

    @contextmanager
    def run_notifier(self, **settings):
        for program in "curl", "jq", "mosquitto_sub":
            require_program(program)
        env = {
            "PATH": os.environ["PATH"],
            "NTFY_URL": self.url,
            "NTFY_TOPIC": "plant",
            "STATE_DIRECTORY": self.directory / "sent",
            "XDG_CONFIG_HOME": self.directory,
            "RETRY_S": "0.1",
            **settings,
        }
        with (
            self.log.open("w") as log,
            run_process(SCRIPT, env=env, stderr=log, cwd=self.directory),
        ):
            yield

    def wait_for_notifications(self, last_title):
        """Poll ntfy until a notification titled `last_title` arrives, and return all of them."""

        def poll_messages():
            with build_opener(ProxyHandler({})).open(f"{self.url}/plant/json?poll=1") as reply:
                messages = list(map(json.loads, reply))
            return any(message["title"] == last_title for message in messages) and messages

        return wait_until(poll_messages, last_title)


@pytest.fixture
def harness(tmp_path):
    with Broker(tmp_path) as broker:
        yield NotifierHarness(tmp_path, broker)


@pytest.fixture(autouse=True)
def disable_rate_limit(monkeypatch):
    monkeypatch.setenv("NTFY_VISITOR_REQUEST_LIMIT_EXEMPT_HOSTS", HOST)


def test_notifier_sends_phase_loss_and_offline_notifications(harness):
    name = 'Pumpe Süd "$(touch ran)" `touch ran` \\n %s'
    tables = {
        "sources": {"rig": create_phase_loss_source()},
        "motors": {name: create_motor_table()},
    }
    with harness.run_ntfy_server(), harness.run_notifier():
        with run_service(harness.directory, port=harness.broker.port, **tables):
            harness.wait_for_notifications(title := f"{name} on n: Single-phasing, alarm")
        messages = {
            message["title"]: message for message in harness.wait_for_notifications("n: offline")
        }
    assert "n: online" not in messages
    advice, evidence, *_ = messages[title]["message"].splitlines()
    assert advice.startswith("Stop the motor now") and "phase C" in advice
    assert evidence.startswith("phase_current_deficit ") and "(limit " in evidence
    assert messages[title]["priority"] == 5
    assert not (harness.directory / "ran").exists()


def test_notifier_sends_changes_once_across_restarts_and_outages(harness):
    def publish_alarm(name, state):
        payload = json.dumps(asdict(build_motor_alarm("n", name, "rotor_bar", "Bars", state)))
        topic = build_alarm_topic("n", name, "rotor_bar")
        scada.client.publish(topic, payload, 1, retain=True).wait_for_publish(30)

    cleared = replace(WARNING, active=False, level=None)
    with Subscriber(harness.broker.port) as scada:
        publish_alarm("history", replace(cleared, acknowledged=True))
        publish_alarm("shelved", replace(WARNING, shelved_until="later"))
        publish_alarm("pump", WARNING)
        scada.client.publish("motord/n/x/alarm/x", "not JSON", 1, retain=True)
        with harness.run_notifier():
            wait_until(
                lambda: "delivery to ntfy failed" in harness.log.read_text(), "a failed attempt"
            )
            with harness.run_ntfy_server():
                [first] = harness.wait_for_notifications("pump on n: Bars, warning")
                wait_until(
                    lambda: [
                        state_file
                        for state_file in (harness.directory / "sent").iterdir()
                        if state_file.read_text()
                    ]
                )
        assert first["message"].splitlines() == [
            "Plan a repair.",
            "rotor_line -41.2 dB at 44.1 Hz (limit -42)",
            "odd ? (limit 80.0 %)",
            "current_unbalance 5.3 % (limit 0.05 %)",
            "kurtosis 6.23 (limit 4.5)",
        ]

        publish_alarm("missed", cleared)
        with harness.run_ntfy_server(), harness.run_notifier():
            harness.wait_for_notifications("missed on n: Bars, cleared")
            publish_alarm("pump", replace(WARNING, acknowledged=True))
            publish_alarm("pump", replace(WARNING, level="alarm"))
            publish_alarm("pump", replace(cleared, acknowledged=True))
            publish_alarm("shelved", WARNING)
            messages = harness.wait_for_notifications("shelved on n: Bars, warning")
    assert [(message["title"], message.get("priority", 3)) for message in messages] == [
        ("missed on n: Bars, cleared", 2),
        ("pump on n: Bars, alarm", 5),
        ("pump on n: Bars, cleared", 2),
        ("shelved on n: Bars, warning", 3),
    ]


def test_notifier_authenticates_to_broker_and_ntfy(tmp_path):
    def run_ntfy_command(*arguments):
        command = [
            require_program("ntfy"),
            arguments[0],
            "--config",
            tmp_path / "ntfy.yml",
            *arguments[1:],
        ]
        env = os.environ | {"NTFY_PASSWORD": "secret"}
        return subprocess.check_output(command, env=env, stderr=subprocess.STDOUT, text=True)

    with PlantBroker(tmp_path, ["n"]) as broker, broker.create_subscriber("n") as node:
        harness = NotifierHarness(tmp_path, broker)
        with (tmp_path / "mosquitto_sub").open("a") as options:
            options.write(f"--cafile {broker.ca_file}\n-u notify\n-P {get_password('notify')}\n")
        with (tmp_path / "ntfy.yml").open("a") as settings:
            settings.write(f"auth-file: {tmp_path}/users.db\nauth-default-access: read-only\n")
        node.client.publish("motord/n/status", '{"online": false}', 1, retain=True)
        with harness.run_ntfy_server():
            run_ntfy_command("user", "add", "--role=admin", "notify")
            with harness.run_notifier(
                NTFY_TOKEN=re.search(r"tk_\w+", run_ntfy_command("token", "add", "notify"))[0]
            ):
                assert harness.wait_for_notifications("n: offline")


def create_status_payload(validity_s=60, **fields):
    """Return an online status from a node whose clock is decades behind."""
    times = {"time": format_unix_time(0), "valid_until": format_unix_time(validity_s)}
    return json.dumps({"online": True, **times, **fields})


@pytest.mark.slow
def test_notifier_reports_dead_edge_computer_behind_bridge(tmp_path):
    with (
        PlantBroker(tmp_path, ["n"]) as plant,
        plant.create_subscriber("scada") as scada,
        EdgeBroker(tmp_path, "n", plant) as edge,
        Subscriber(edge.port) as node,
    ):
        harness = NotifierHarness(tmp_path, plant)
        with (tmp_path / "mosquitto_sub").open("a") as options:
            options.write(f"--cafile {plant.ca_file}\n-u notify\n-P {get_password('notify')}\n")
        node.client.publish("motord/n/status", create_status_payload(), 1, retain=True)
        node.client.publish("motord/n/pump/condition", '{"monitor": "failure"}', 1, retain=True)
        scada.wait_for_payload("motord/n/pump/condition")
        with harness.run_ntfy_server(), harness.run_notifier(FAILURE_DELAY_S="0"):
            harness.wait_for_notifications("pump on n: not monitored")
            edge.stop(signal.SIGKILL)
            harness.wait_for_notifications("n: offline")


@pytest.mark.slow
def test_notifier_reports_expired_status_source_failure_and_disabled_alarm(harness):
    def publish_message(topic, payload):
        node.client.publish(f"motord/{topic}", payload, 1, retain=True).wait_for_publish(30)

    with Subscriber(harness.broker.port) as node:
        publish_message("n/status", create_status_payload(1))
        publish_message("n/pump/condition", '{"monitor": "failure"}')
        with harness.run_ntfy_server(), harness.run_notifier(FAILURE_DELAY_S="1"):
            harness.wait_for_notifications("n: offline")
            harness.wait_for_notifications("pump on n: not monitored")
            publish_message("n/status", create_status_payload(config_rejected=True))
            publish_message("n/status", create_status_payload())
            publish_message("n/pump/condition", '{"monitor": "normal"}')
            for state in WARNING, replace(WARNING, active=False, level=None, end_reason="disabled"):
                alarm = build_motor_alarm("n", "pump", "rotor_bar", "Bars", state)
                publish_message("n/pump/alarm/rotor_bar", json.dumps(asdict(alarm)))
            messages = harness.wait_for_notifications("pump on n: Bars, switched off in the config")
    assert [message["title"] for message in messages[2:-1]] == [
        "n: config refused",
        "n: online",
        "pump on n: monitored again",
        "pump on n: Bars, warning",
    ]


def test_notifier_exits_without_ntfy_url():
    result = subprocess.run([SCRIPT], env={}, capture_output=True, text=True)
    assert result.returncode and "NTFY_URL" in result.stderr


def test_systemd_verify_accepts_notifier_unit(tmp_path):
    unit = tmp_path / "motord-notify.service"
    unit.write_text(
        read_with_replacements(SCRIPT.with_name(unit.name), {"/usr/local/bin": SCRIPT.parent})
    )
    command = [require_program("systemd-analyze"), "verify", "--recursive-errors=no", unit]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
