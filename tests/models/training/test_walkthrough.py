"""The manual's walkthrough, run as it is written."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.broker import Broker, Subscriber

pytestmark = pytest.mark.slow

MANUAL = Path(__file__).parents[3] / "docs" / "training.md"


def test_walkthrough_publishes_trained_class_over_mqtt(tmp_path):
    script = "".join(re.findall(r"```sh\n(.*?)```", MANUAL.read_text(), re.S))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with (
        Broker(tmp_path) as broker,
        Subscriber(broker.port) as subscriber,
        subprocess.Popen(
            ["bash", "-ec", script],
            cwd=tmp_path,
            env=os.environ | {"PATH": path, "MQTT_PORT": str(broker.port)},
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as shell,
    ):
        try:
            output, _ = shell.communicate(timeout=400)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
        assert shell.returncode == 0
        subscriber.wait_for_payload(
            "motord/trial/pump/alarm/slack_belt", lambda alarm: alarm["active"]
        )

    assert "Accuracy 100.0% (2 of 2 recordings" in output
    verdict = json.loads(next(line for line in output.splitlines() if line.startswith("{")))
    fault = next(fault for fault in verdict["faults"] if fault["type"] == "slack_belt")
    assert verdict["model"] == "belt"
    assert "current_modulation" in [item["name"] for item in fault["evidence"]]
