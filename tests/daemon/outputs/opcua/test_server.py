"""The OPC UA server, as node-opcua sees it."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from unittest.mock import AsyncMock

import pytest
from asyncua import ua
from pydantic import ValidationError

from motord.clock import format_timestamp
from motord.config import Config
from motord.config.opcua import OpcUaSettings
from motord.messages.status import AlarmState
from motord.outputs.opcua.server import OpcUaServer
from motord_drivers.errors import InputError
from motord_models.detectors.registry import FAULT_TYPES
from tests.broker import find_free_port, wait_until
from tests.daemon.daemon_process import create_config_table, create_motor_table
from tests.daemon.in_process_service import create_unpaced_source, generate_currents, run_service
from tests.daemon.outputs.web.fake_service import create_motor_status, create_verdict

TEST_DIRECTORY = Path(__file__).parent
SERVER_OBJECT, OBJECTS_FOLDER = "i=2253", "i=85"


class NodeOpcUaClient:
    def __init__(self, process):
        self.process = process

    def send_request(self, *request):
        """Return the result of `request`, or raise `RuntimeError` with the client's error."""
        print(json.dumps(request), file=self.process.stdin, flush=True)
        line = next(line for line in self.process.stdout if line.startswith("reply "))
        reply = json.loads(line.removeprefix("reply "))
        if "error" in reply:
            raise RuntimeError(reply["error"])
        return reply["result"]

    def wait_for_notification(self, **expected):
        def find_match():
            notifications = self.send_request("getNotifications")
            return next((item for item in notifications if expected.items() <= item.items()), None)

        return wait_until(find_match, str(expected), 60)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    if not (shutil.which("node") and (TEST_DIRECTORY / "node_modules").is_dir()):
        reason = "no independent OPC UA client; run: npm ci --prefix tests/daemon/outputs/opcua"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    command = ["node", TEST_DIRECTORY / "client.mjs", tmp_path_factory.mktemp("pki")]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        yield NodeOpcUaClient(process)
        process.kill()


@contextmanager
def run_opcua_service(directory, caplog, settings=None, **tables):
    """Run a service with an OPC UA server. Yield it and the server's URL once that listens."""
    caplog.set_level("INFO", "motord")
    port = find_free_port()
    with run_service(directory, opcua={"port": port, **(settings or {})}, **tables) as service:
        wait_until(lambda: "OPC UA server" in caplog.text, "the OPC UA server", 60)
        assert "OPC UA server at" in caplog.text
        yield service, f"opc.tcp://127.0.0.1:{port}"


@pytest.mark.slow
def test_client_follows_motor_into_alarm_and_staleness(client, tmp_path, caplog, monkeypatch):
    is_phase_lost, is_unblocked = threading.Event(), threading.Event()

    def iter_seconds():
        for second in range(10_000):
            is_unblocked.wait(0.1)
            yield second, generate_currents(2000, lost_phase=is_phase_lost.is_set())

    tables = {
        "sources": {"rig": create_unpaced_source(iter_seconds())},
        "motors": {"fan-2": create_motor_table(asset_tag="WW-0412")},
    }
    with run_opcua_service(tmp_path, caplog, **tables) as (service, url):
        client.send_request("connect", url, "None")
        motors = client.send_request(
            "browse", client.send_request("browse", OBJECTS_FOLDER)["Motors"]
        )
        assert motors["fan-2"].endswith(";s=fan-2")
        assert [*client.send_request("browse", "fan-2.Faults")] == [*FAULT_TYPES]
        assert client.send_request("read", "fan-2.AssetTag")["value"] == "WW-0412"
        current_id = "fan-2.Measurements.CurrentA.Ia"
        units_id = client.send_request("browse", current_id)["EngineeringUnits"]
        assert client.send_request("read", units_id)["value"]["unitId"] == 4279632
        assert client.send_request("read", "fan-2.Measurements.PowerKw")["status"].startswith("Bad")
        with pytest.raises(RuntimeError, match="BadUserAccessDenied"):
            client.send_request("write", "fan-2.ConditionCode", 0)

        client.send_request(
            "subscribe", ["fan-2.ConditionCode", current_id], [SERVER_OBJECT, "fan-2"]
        )
        current = client.wait_for_notification(id=current_id, status="Good")
        assert current["value"] == pytest.approx(2.4 / 2**0.5, rel=0.02)
        is_phase_lost.set()
        client.wait_for_notification(id="fan-2.ConditionCode", value=3, status="Good")
        for notifier in SERVER_OBJECT, "fan-2":
            source, severity, message, *state = client.wait_for_notification(id=notifier)["event"]
            assert (source, severity, state) == ("fan-2", 900, ["phase_loss", True])
            assert "Single-phasing alarm" in message["text"]
        assert client.send_request("read", "fan-2.Faults.phase_loss.Level")["value"] == "alarm"

        client.process.send_signal(signal.SIGSTOP)
        try:
            initial_count = service.view.get_snapshot().verdicts
            wait_until(lambda: service.view.get_snapshot().verdicts > initial_count + 10)
        finally:
            client.process.send_signal(signal.SIGCONT)
        assert service.view.get_snapshot().sources["rig"].lost_samples == 0

        monkeypatch.setattr(service.recorder, "_compute_validity_s", lambda _: 1.0)
        initial_count = service.view.get_snapshot().verdicts
        wait_until(lambda: service.view.get_snapshot().verdicts > initial_count + 2)
        service.post_job(lambda: is_unblocked.wait(60))
        try:
            for node_id in "fan-2.ConditionCode", current_id:
                client.wait_for_notification(id=node_id, status="BadNoCommunication")
        finally:
            is_unblocked.set()


@pytest.mark.slow
def test_secure_server_accepts_only_encryption_with_trusted_certificate(client, tmp_path, caplog):
    (trusted_directory := tmp_path / "trusted").mkdir()
    with run_opcua_service(tmp_path, caplog, {"trusted_dir": trusted_directory}) as (_, url):
        with pytest.raises(RuntimeError, match="BadCertificateUntrusted"):
            client.send_request("connect", url, "SignAndEncrypt")
        (rejected_path,) = (tmp_path / "state/opcua/rejected").iterdir()
        assert str(rejected_path) in caplog.text
        shutil.copy(rejected_path, trusted_directory)
        for mode in "None", "Sign":
            with pytest.raises(RuntimeError, match=r"(?i)end ?point|BadSecurity"):
                client.send_request("connect", url, mode)
        client.send_request("connect", url, "SignAndEncrypt")
        assert client.send_request("read", "pump.Description")["status"] == "Good"
        with pytest.raises(RuntimeError, match="BadUserAccessDenied"):
            client.send_request("write", "pump.ConditionCode", 0)
    assert (tmp_path / "state/opcua/server.key").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("host", "is_secure"),
    [("127.0.0.1", False), ("::1", False), ("0.0.0.0", True), ("edge.example", True)],
)
def test_security_is_required_beyond_loopback(host, is_secure):
    assert OpcUaSettings(host=host).is_secure == is_secure


def test_invalid_settings_are_rejected(tmp_path):
    def create_server(opcua, **tables):
        return OpcUaServer(Config.model_validate(create_config_table(opcua=opcua, **tables)), {})

    with pytest.raises(InputError, match="collides"):
        create_server({}, motors=dict.fromkeys(["a", "a.State"], create_motor_table()))
    with pytest.raises(InputError, match="is not a directory"):
        create_server({"trusted_dir": tmp_path / "absent"})
    with pytest.raises(InputError, match="must be a certificate"):
        create_server({"cert_file": __file__, "key_file": __file__})
    with pytest.raises(ValidationError, match="has port 4840"):
        create_server({}, web={"port": 4840})


@pytest.mark.slow
def test_asyncua_is_not_imported_without_opcua_table(tmp_path):
    code = (
        "import pathlib, sys; from tests.daemon.in_process_service import run_service\n"
        "with run_service(pathlib.Path(sys.argv[1])): print(*sys.modules)"
    )
    command = [sys.executable, "-c", code, tmp_path]
    modules = subprocess.check_output(command, text=True, cwd=TEST_DIRECTORY.parents[3]).split()
    assert "motord.service.main" in modules
    assert "asyncua" not in modules


def create_idle_server():
    """Return a server for the motor `pump`, which is not started."""
    table = create_config_table(opcua={}, motors={"pump": create_motor_table()})
    return OpcUaServer(Config.model_validate(table), {"pump": FAULT_TYPES})


def collect_written_values(server, motor):
    """Return the status code, and the values by dotted path, that `server` writes for `motor`."""
    address_space = AsyncMock()
    asyncio.run(server._write_changes(address_space, {}))
    writes = [call.args for call in address_space.write_variables.call_args_list]
    _, variables, status_code, _ = [write for write in writes if write[0] == motor][-1]
    return status_code, {".".join(variable.path): variable.value for variable in variables}


def test_renewed_result_of_recording_is_not_stale():
    server, status = create_idle_server(), create_motor_status(create_verdict(), valid_for_s=-1)
    server.update_status("pump", status)
    assert collect_written_values(server, "pump")[0] == ua.StatusCodes.BadNoCommunication
    server.update_status("pump", replace(status, valid_until=format_timestamp(60)))
    assert collect_written_values(server, "pump")[0] == ua.StatusCodes.Good


def test_alarm_of_removed_motor_is_served_until_renamed():
    server, alarms = create_idle_server(), {"stall": AlarmState(True, "alarm", format_timestamp())}
    server.update_orphaned_alarms({"old": alarms, "pump.State": alarms})
    status_code, values = collect_written_values(server, "old")
    assert status_code == ua.StatusCodes.Good
    assert (values["Condition"], values["Faults.stall.Active"]) == ("alarm", True)
    server.update_orphaned_alarms({})
    _, values = collect_written_values(server, "old")
    assert (values["Condition"], values["Faults.stall.Level"]) == ("unknown", "unknown")
    assert [*server._events] == [("old", "stall", AlarmState())]
