"""Error handling of the running service: invalid configs, signals, blocked brokers, lost state."""

import json
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import click
import numpy as np
import pytest

from motord.config import load_config
from motord.outputs.mqtt import connection, publisher
from motord.outputs.sparkplug import node, session
from motord.service import ipc
from motord.store.waveforms import WaveformSaver
from motord_drivers.errors import InputError
from motord_drivers.source import Block
from tests.broker import wait_until
from tests.daemon.daemon_process import create_config_table, write_config
from tests.daemon.in_process_service import (
    VerdictCollector,
    create_unpaced_source,
    generate_currents,
    run_service,
)


def create_phase_loss_sources():
    """Return a `sources` table with one healthy second followed by one of phase loss."""
    return {
        "rig": create_unpaced_source(
            (second, generate_currents(2000, second > 0)) for second in range(2)
        )
    }


def test_commands_connect_to_service_despite_invalid_config(tmp_path, motord):
    path = write_config(tmp_path / "motord.toml", create_config_table())
    valid_text = path.read_text()
    with run_service(
        tmp_path, collector := VerdictCollector(), sources=create_phase_loss_sources()
    ) as service:
        collector.wait_for_verdict(lambda verdict: verdict.faults)
        for invalid_text in (
            f"{valid_text}motor = 1",
            f"[[{valid_text}",
            valid_text.replace("state_dir", "stat_dir"),
        ):
            path.write_text(invalid_text)
            service.reload(lambda: load_config(path))
            status = motord("status", "-c", path)
            assert status.exit_code == 1
            assert f"reload refused, so the old config stays: {path}" in status.stdout
            assert motord("alarms", "ack", "pump", "-c", path).exit_code == 0
        assert json.loads(motord("alarms", "--json", "-c", path).stdout)[0]["acknowledged"]
        service.reload(lambda: service.config)
        assert "reload" not in motord("status", "-c", path).stdout
    assert motord("status", "-c", path).exit_code == 2


@pytest.mark.slow
def test_sighup_during_startup_does_not_terminate_service(tmp_path):
    path = write_config(tmp_path / "motord.toml", create_config_table())
    command = [sys.executable, "-X", "importtime", "-m", "motord", "run", "-c", path]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            lines = iter(process.stderr)
            # Only the interpreter and the CLI module load before pydantic.
            assert any("pydantic" in line for line in lines)
            for line in lines:
                process.send_signal(signal.SIGHUP)
                if ": monitoring" in line:
                    break
            assert any("reloaded" in line for line in lines)
        finally:
            process.kill()


@pytest.mark.slow
def test_reload_does_not_block_on_suspended_broker(tmp_path, broker, subscriber, monkeypatch):
    # Any wait for the broker would exceed the timeout of `get_snapshot`.
    for module in connection, publisher:
        monkeypatch.setattr(module, "FLUSH_TIMEOUT_S", 25)
    for module in node, session:
        monkeypatch.setattr(module, "CLOSE_TIMEOUT_S", 25)
    mqtt = {"port": broker.port, "keepalive_s": 60}
    with run_service(tmp_path, collector := VerdictCollector(), mqtt=mqtt, sparkplug={}) as service:
        wait_until(lambda: subscriber.get_messages("spBv1.0/motord/NBIRTH/n"))
        subscriber.wait_for_payload("motord/n/status")
        broker.suspend_process()
        verdict_count = len(collector)
        wait_until(lambda: len(collector) > verdict_count)
        service.reload(lambda: service.config.model_copy(update={"node": "other"}))
        try:
            assert service.view.get_snapshot().node == "other"
        finally:
            broker.resume_process()
        subscriber.wait_for_payload("motord/n/status", lambda status: not status["online"])
        subscriber.wait_for_payload("motord/other/pump/verdict")


def test_ipc_distinguishes_handler_exception_from_unknown_request(tmp_path, caplog):
    with ipc.serve_requests(tmp_path, {"look": lambda key: {}[key]}):
        with pytest.raises(click.ClickException, match=r"failed in the service \(KeyError"):
            ipc.send_request(tmp_path, "look", key="a")
        for request, arguments in ("find", {"key": "a"}), ("look", {"name": "a"}):
            with pytest.raises(InputError, match="another version"):
                ipc.send_request(tmp_path, request, **arguments)
    assert [record.exc_info[0] for record in caplog.records] == [KeyError]


def test_alarm_stays_active_after_checkpoint_loss(tmp_path):
    with run_service(
        tmp_path, collector := VerdictCollector(), sources=create_phase_loss_sources()
    ):
        collector.wait_for_verdict(lambda verdict: verdict.faults)
    (tmp_path / "state/state.spare").unlink()
    with closing(sqlite3.connect(tmp_path / "state/state.db")) as database, database:
        database.execute("DELETE FROM state WHERE kind = 'memory'")
    for _ in range(2):
        healthy = {
            "rig": create_unpaced_source((second, generate_currents(2000)) for second in range(3))
        }
        with run_service(tmp_path, collector := VerdictCollector(), sources=healthy) as service:
            verdict = collector.wait_for_verdict(lambda verdict: verdict.offset_s >= 3)
            assert (verdict.condition, verdict.monitor) == ("unknown", "maintenance_required")
            assert service.view.get_snapshot().motors["pump"].alarms["phase_loss"].active


def test_capture_quota_evicts_only_chattering_motor(tmp_path):
    waveform = SimpleNamespace(
        source="rig",
        rate_hz=1000,
        roles=("ia",),
        is_complete=lambda: True,
        read_waveform=lambda: Block(0, np.ones((1, 2500), np.float32)),
    )
    saver = WaveformSaver(capture_directory := Path(tmp_path, "captures"), 50_000)
    for second, motor in enumerate(["active", "cleared", *["chatter"] * 9]):
        names = saver.request_capture(f"T{second:02}", motor, "bearing", [waveform])
        saver.protect_captures(motor, "bearing", names if motor != "cleared" else ())
    saver.start()
    saver.stop()
    remaining = sorted(
        path.name.removesuffix("-bearing-rig.motord") for path in capture_directory.iterdir()
    )
    assert remaining == ["T00-active", "T01-cleared", "T09-chatter", "T10-chatter"]


def test_active_alarm_capture_stays_protected_after_restart(tmp_path):
    storage = {"captures_mb": 0.07}
    with run_service(
        tmp_path,
        collector := VerdictCollector(),
        sources=create_phase_loss_sources(),
        storage=storage,
    ):
        collector.wait_for_verdict(lambda verdict: verdict.offset_s >= 2)
    (first,) = (tmp_path / "state/captures").iterdir()
    table = create_config_table()["motors"]
    stopped = {"type": "simulator", "rate_hz": 2000, "load": 0, "stops": [[0, 999]]}
    fan = {
        role: channel | {"source": "fan"}
        for role, channel in table["pump"].items()
        if role != "poles"
    }
    sources = {"rig": stopped, "fan": create_phase_loss_sources()["rig"]}
    collector = VerdictCollector()
    with run_service(
        tmp_path, collector, sources=sources, motors=table | {"fan": fan}, storage=storage
    ):
        collector.wait_for_verdict(lambda verdict: verdict.motor == "fan" and verdict.offset_s >= 2)
    assert list((tmp_path / "state/captures").iterdir()) == [first]
