"""Synthetic retained payloads, and a `motord fleet` subprocess that reads them."""

import json
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import asdict, replace

from paho.mqtt.publish import multiple

from motord.clock import format_timestamp
from motord.messages.payloads import NodeStatus, build_motor_alarm, build_motor_condition
from motord.messages.status import AlarmCause, AlarmState, FaultCoverage
from motord_models.detectors.registry import FAULT_TYPES
from motord_models.measurements import Measurements
from tests.broker import HOST, wait_until
from tests.daemon.daemon_process import write_config
from tests.daemon.outputs.web.fake_service import create_motor_status, create_verdict


def encode_payload(payload, overrides):
    return json.dumps(asdict(payload) | overrides).encode()


def encode_status(valid_for_s=600):
    return encode_payload(
        NodeStatus(True, True, format_timestamp(), format_timestamp(valid_for_s)), {}
    )


def encode_condition(level="healthy", valid_for_s=600, **overrides):
    """Return a condition payload, with a `rotor_bar` fault if `level` is warning or alarm."""
    measurements = Measurements(current_a=(40.1, 40.3, 39.8), speed_rpm=1472, power_kw=21.4)
    status = replace(
        create_motor_status(create_verdict(level, measurements=measurements), valid_for_s),
        coverage=dict.fromkeys(FAULT_TYPES, FaultCoverage(True, format_timestamp())),
    )
    return encode_payload(
        build_motor_condition(status, "Wet well extract fan", "WW-0412"), overrides
    )


def encode_alarm(**overrides):
    """Return the payload of an active `rotor_bar` alarm."""
    (fault,) = create_verdict("alarm").faults
    cause = AlarmCause(None, fault.evidence, fault.advice)
    state = AlarmState(True, "alarm", format_timestamp(), cause=cause)
    return encode_payload(build_motor_alarm("n", "pump", fault.type, "", state), overrides)


def publish_retained(port, payloads_by_topic, **options):
    messages = [(topic, payload, 1, True) for topic, payload in payloads_by_topic.items()]
    multiple(messages, HOST, port, **options)


@contextmanager
def run_fleet_page(directory, mqtt):
    """Run `motord fleet` with the `mqtt` table. Yield the process and its URL once subscribed."""
    config = write_config(directory / "fleet.toml", {"mqtt": mqtt, "web": {"port": 0}})
    command, log_path = (
        [sys.executable, "-m", "motord", "fleet", "-c", config],
        directory / "fleet.log",
    )
    with log_path.open("w") as log, subprocess.Popen(command, stderr=log) as process:
        try:
            for text in "subscribed", "fleet page at":
                wait_until(lambda text=text: text in log_path.read_text(), text, 120)
            yield process, log_path.read_text().partition("fleet page at ")[2].split()[0]
        finally:
            process.terminate()
