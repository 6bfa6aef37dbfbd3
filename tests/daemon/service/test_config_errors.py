"""Config errors, unreachable state directories and frozen processes, with `motord run`."""

import os
import signal
import socket
import time
from contextlib import ExitStack

import pytest

from motord.service import ipc
from motord.service.operating.config_source import FALLBACK_CONFIG_REASON, ConfigSource
from tests.broker import Subscriber
from tests.daemon.daemon_process import (
    DaemonProcess,
    create_config_table,
    create_motor_table,
    write_config,
)


@pytest.mark.slow
def test_invalid_config_fails_reload_and_restart_uses_last_working_config(
    tmp_path, motord, broker, subscriber
):
    table = create_config_table(broker.port)
    with DaemonProcess(tmp_path, table) as daemon:
        write_config(daemon.config, table | {"motors": {"pump": create_motor_table(polse=4)}})
        result = motord("reload", "-c", daemon.config)
        assert (result.exit_code, "polse" in result.stderr) == (2, True)

        daemon.stop(signal.SIGKILL)
        daemon.start()
        assert "polse" in daemon.wait_for_line(f"ERROR   {FALLBACK_CONFIG_REASON}")
        subscriber.wait_for_payload("motord/n/status", lambda status: status["config_rejected"])
        subscriber.wait_for_payload(
            "motord/n/pump/verdict",
            lambda verdict: (
                verdict["monitor"] == "maintenance_required"
                and FALLBACK_CONFIG_REASON in verdict["monitor_reasons"]
            ),
        )
        assert motord("status", "-c", daemon.config).stdout.count(FALLBACK_CONFIG_REASON) == 1

        # Valid by the schema, but the service cannot start with it.
        daemon.stop(signal.SIGKILL)
        write_config(
            daemon.config, table | {"motors": {"pump": create_motor_table(model="a.onnx")}}
        )
        daemon.start()
        assert "a.onnx" in daemon.wait_for_line(f"ERROR   {FALLBACK_CONFIG_REASON}", 2)

        write_config(daemon.config, table)
        assert motord("reload", "-c", daemon.config).exit_code == 0
        assert FALLBACK_CONFIG_REASON not in motord("status", "-c", daemon.config).stdout
        daemon.wait_for_line("WARNING n: reloaded")
        result = motord("unpublish", "-c", daemon.config)
        assert (result.exit_code, "the service is running" in result.stderr) == (2, True)
        assert daemon.stop() == 0
    assert motord("unpublish", "-c", daemon.config).stdout == "Deleted 2 retained topics.\n"
    with Subscriber(broker.port) as late_subscriber:
        late_subscriber.client.publish("marker", "1")
        late_subscriber.wait_for_payload("marker")
        assert late_subscriber.get_messages("motord/#") == []
    broker.stop()
    assert motord("unpublish", "-c", daemon.config).exit_code == 1


def test_unchanged_config_is_not_its_own_fallback(tmp_path):
    source = ConfigSource(write_config(tmp_path / "motord.toml", create_config_table()))
    (state_directory := source.load_config().state_dir).mkdir()
    assert source.load_fallback_config() is None
    source.save_working_copy(state_directory)
    assert source.load_fallback_config() is None


@pytest.mark.slow
def test_commands_reach_service_without_its_state_socket_and_detect_freeze(
    tmp_path, motord, monkeypatch
):
    table = create_config_table()
    # As on a read-only disk, which permissions cannot emulate for root, the socket cannot be bound.
    (tmp_path / "state/control.sock").mkdir(parents=True)
    with DaemonProcess(tmp_path, table) as daemon:
        assert daemon.find_log_lines("cannot open the control socket")
        assert "pump" in motord("status", "-c", daemon.config).stdout
        write_config(daemon.config, table | {"state_dir": "elsewhere"})
        assert "pump" in motord("status", "-c", daemon.config).stdout
        assert motord("alarms", "log", "-c", daemon.config).exit_code == 0

        daemon.process.send_signal(signal.SIGSTOP)
        os.waitpid(daemon.process.pid, os.WUNTRACED)
        monkeypatch.setattr(ipc, "PING_TIMEOUT_S", 0.1)
        start_s = time.monotonic()
        result = motord("status", "-c", daemon.config)
        assert (result.exit_code, "not responding" in result.stderr) == (3, True)
        with ExitStack() as stack:
            for _ in range(200):  # Fills the backlog of the socket.
                client = stack.enter_context(socket.socket(socket.AF_UNIX))
                client.setblocking(False)
                client.connect_ex(str(ipc.get_runtime_dir(daemon.config) / "control.sock"))
            assert "not responding" in motord("status", "-c", daemon.config).stderr
        assert time.monotonic() - start_s < ipc.MESSAGE_TIMEOUT_S / 2

        # The systemd watchdog sends these two signals.
        daemon.process.send_signal(signal.SIGABRT)
        daemon.stop(signal.SIGCONT)
        assert daemon.find_log_lines("Fatal Python error: Aborted")
        assert daemon.find_log_lines("in _run_service")
