"""The service's contract with an output that is added to the registry."""

import subprocess
import sys

import pytest

from motord.outputs.base import Output
from motord.outputs.registry import OUTPUTS
from tests.broker import wait_until
from tests.daemon.in_process_service import run_service

pytestmark = pytest.mark.slow


class LoggingOutput(Output):
    def __init__(self, calls, survives_reload):
        self._calls, self._survives_reload = calls, survives_reload

    def start(self):
        self._calls.append("start")

    def publish_verdict(self, verdict):
        self._calls.append("publish")

    def update_status(self, motor, status):
        self._calls.append("update")

    def reload(self, config):
        return self._survives_reload

    def stop(self):
        self._calls.append("stop")


@pytest.mark.parametrize(("survives_reload", "start_count"), [(True, 1), (False, 2)])
def test_registered_output_receives_lifecycle_calls_in_order(
    tmp_path, monkeypatch, survives_reload, start_count
):
    calls = []

    def create_output(context):
        return LoggingOutput(calls, survives_reload)

    monkeypatch.setattr("motord.outputs.base.create_for_test", create_output, raising=False)
    monkeypatch.setitem(OUTPUTS, "new", ("motord.outputs.base:create_for_test", lambda _: True))
    monkeypatch.setitem(OUTPUTS, "off", ("not_installed:create_output", lambda _: False))
    with run_service(tmp_path) as service:
        wait_until(lambda: "publish" in calls)
        service.reload(lambda: service.config)
        service.view.get_snapshot()
    assert calls[:3] == ["update", "start", "publish"]
    assert [call for call in calls if call in ("start", "stop")] == ["start", "stop"] * start_count


def test_service_import_loads_no_output_package():
    code = "import sys, motord.service.main; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {f"motord.outputs.{name}" for name in OUTPUTS} & set(modules)
