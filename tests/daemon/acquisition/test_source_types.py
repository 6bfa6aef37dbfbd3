"""The original USB-1208FS, `mqtt` and `directory` sources, from the samples to a subscriber."""

import os
import shutil
import subprocess
import sys
import time
from datetime import datetime

import numpy as np
import pytest
from scipy.signal import resample_poly

from motord.acquisition.channel_map import create_sources
from motord.cli.probes import PROBE_TIMEOUT_S
from motord.config import Config
from motord_drivers.errors import InputError
from motord_drivers.files import write_recording
from tests.broker import HOST, wait_until
from tests.daemon.daemon_process import (
    ROOT,
    DaemonProcess,
    create_config_table,
    create_motor_table,
    write_config,
)
from tests.daemon.in_process_service import VerdictCollector, generate_currents, run_service
from tests.emulators.libusb import OriginalDaq, emulate_libusb
from tests.emulators.publisher import TOPIC, encode_message, open_publisher

pytestmark = pytest.mark.slow

SHORT_PATH = "turn-faults/raw/SC_A0_B3_C0_002.csv"
ALARM_TOPIC = "motord/n/pump/alarm/stator_turn"
MOTORS = {"pump": create_motor_table()}
MQTT_SOURCES = {"rig": {"type": "mqtt", "topic": TOPIC}}


@pytest.fixture
def short_currents(data):
    """A real inter-turn short: three currents for 5 s at 1 kHz."""
    return np.loadtxt(data / SHORT_PATH, delimiter=",").T


@pytest.fixture
def records(tmp_path):
    (tmp_path / "records").mkdir()
    return tmp_path / "records"


def create_directory_tables(directory, **settings):
    source = {"type": "directory", "path": directory, "settle_s": 0.1, **settings}
    return {"sources": {"rig": source}, "motors": MOTORS}


def save_seconds(path, *lost_phase_by_second, end_unix_s=None):
    """Save a recording with one second of currents for each item of `lost_phase_by_second`."""
    seconds = [generate_currents(2000, is_lost)[:3] for is_lost in lost_phase_by_second]
    write_recording(
        temporary_path := path.parent.parent / path.name, 2000, ["ia", "ib", "ic"], seconds
    )
    if end_unix_s:
        os.utime(temporary_path, (end_unix_s, end_unix_s))
    temporary_path.rename(path)


def wait_for_recording_verdict(collector, name):
    return collector.wait_for_verdict(lambda verdict: name in "".join(verdict.notes))


def list_sparkplug_lifecycle(subscriber):
    """Return the types of the birth and death messages received so far."""
    message_types = (
        message.topic.split("/")[2] for message in subscriber.get_messages("spBv1.0/#")
    )
    return [message_type for message_type in message_types if message_type != "DDATA"]


def wait_for_subscription(service):
    """Wait until the `mqtt` source reports its silent topic, which implies it is subscribed."""
    wait_until(lambda: "no message" in service.view.get_snapshot().sources["rig"].problem)


def test_real_short_reaches_subscriber_through_original_daq(
    tmp_path, short_currents, broker, subscriber
):
    upsampled = resample_poly(short_currents, 30, 1, axis=1)
    daq = OriginalDaq(
        lambda channel, t: upsampled[channel].take((t * 30_000).astype(int), mode="wrap")
    )
    sources = {"rig": {"type": "usb1208fs"}}
    with (
        emulate_libusb(daq, is_calibrated=True),
        run_service(tmp_path, port=broker.port, sources=sources, motors=MOTORS),
    ):
        assert subscriber.wait_for_payload(ALARM_TOPIC, lambda alarm: alarm["level"] == "alarm")


def test_real_short_reaches_subscriber_through_example_publisher(
    tmp_path, short_currents, broker, subscriber
):
    script = ROOT / "deploy/examples/publish_waveforms.py"
    command = [sys.executable, script, HOST, str(broker.port), TOPIC, "1000", "ia", "ib", "ic"]
    with run_service(tmp_path, port=broker.port, sources=MQTT_SOURCES, motors=MOTORS) as service:
        wait_for_subscription(service)
        subprocess.run(command, input=short_currents.T.astype("<f4").tobytes(), check=True)
        assert subscriber.wait_for_payload(ALARM_TOPIC, lambda alarm: alarm["level"] == "alarm")
        wait_until(lambda: service.view.get_snapshot().sources["rig"].samples == 5000)


def test_transport_faults_raise_no_motor_fault(tmp_path, broker, monkeypatch):
    monkeypatch.setattr("motord.acquisition.reader.BACKOFF_RESET_S", 0)
    currents = np.tile(generate_currents(2000)[:3], 8)

    def encode_slice(number, shift=0):
        return encode_message(number * 190, currents[:, number * 190 + shift :][:, :190], 2000)

    numbers = [*range(20), 21, 20, 21, 5, *range(23, 50)]
    with (
        run_service(
            tmp_path,
            collector := VerdictCollector(),
            port=broker.port,
            sources=MQTT_SOURCES,
            motors=MOTORS,
        ) as service,
        open_publisher(broker.port) as client,
    ):

        def get_source_status():
            return service.view.get_snapshot().sources["rig"]

        wait_until(lambda: client.publish(TOPIC, encode_slice(0)) and get_source_status().samples)
        for number in numbers:
            client.publish(TOPIC, encode_slice(number))
        wait_until(lambda: get_source_status().gaps)
        for payload in encode_slice(22), *(encode_slice(number, 13) for number in range(60)):
            client.publish(TOPIC, payload)
        wait_until(lambda: get_source_status().samples == (49 + 59) * 190)
        wait_until(lambda: get_source_status().backlog_s < 0.2)
        status = get_source_status()
    assert (status.gaps, status.lost_samples, status.outages) == (1, 190, 1)
    assert any(verdict.condition == "healthy" for verdict in collector)
    assert not any(verdict.faults for verdict in collector)


def test_real_short_in_directory_is_published_once_and_shown_after_sigkill(
    tmp_path, data, records, broker, subscriber, motord
):
    table = create_config_table(broker.port, **create_directory_tables(records, rate_hz=1000))
    table["sparkplug"] = {}
    shutil.copy(data / SHORT_PATH, records / "short.csv")
    os.utime(records / "short.csv", (time.time() - 7500,) * 2)
    (records / "event.cev").write_text('"FID","0143"\n')
    with DaemonProcess(tmp_path, table) as daemon:
        alarm = subscriber.wait_for_payload(ALARM_TOPIC, lambda alarm: alarm["level"] == "alarm")
        assert time.time() - datetime.fromisoformat(alarm["raised_at"]).timestamp() > 7499
    with DaemonProcess(tmp_path, table) as daemon:
        daemon.wait_for_line("event.cev")
        wait_until(
            lambda: "event.cev: this is an SEL" in motord("status", "-c", daemon.config).output
        )
        output = motord("status", "-c", daemon.config).output
        wait_until(lambda: len(subscriber.get_messages("spBv1.0/+/NBIRTH/n")) == 2)
        wait_until(lambda: list_sparkplug_lifecycle(subscriber)[-1] == "DBIRTH")
        condition = subscriber.get_payloads("motord/n/pump/condition")[-1]
    assert condition["faults"]["stator_turn"]["active"]
    assert "pump: short.csv, recorded" in output and "2.1 h ago" in output
    assert "alarm stator_turn" in output
    verdicts = subscriber.get_payloads("motord/n/pump/verdict")
    assert len({verdict["seq"] for verdict in verdicts if verdict["notes"]}) == 1


def test_result_stays_valid_between_recordings_but_not_during_outage(tmp_path, records):
    save_seconds(records / "a.motord", *[False] * 4, end_unix_s=1.7e9)
    tables = create_directory_tables(records)
    with run_service(tmp_path, collector := VerdictCollector(), **tables) as service:

        def get_motor_status():
            return service.view.get_snapshot().motors["pump"]

        verdict = wait_for_recording_verdict(collector, "a.motord")
        assert (verdict.condition, verdict.time) == ("healthy", "2023-11-14T22:13:20.000Z")
        valid_until = get_motor_status().valid_until
        wait_until(lambda: get_motor_status().valid_until > valid_until)
        assert get_motor_status().verdict is collector[-1] is verdict
        records.rename(tmp_path / "unmounted")
        wait_until(lambda: collector[-1].condition == "unknown")
        assert "No such file" in collector[-1].monitor_reasons[0]
        (tmp_path / "unmounted").rename(records)
        wait_until(lambda: collector[-1].condition == "healthy")
        assert collector[-1].time == verdict.time


def test_alarm_that_clears_within_one_recording_is_published(tmp_path, records):
    save_seconds(records / "a.motord", False, False, True, True, *[False] * 16)
    with run_service(tmp_path, collector := VerdictCollector(), **create_directory_tables(records)):
        collector.wait_for_verdict(lambda verdict: verdict.notes and not verdict.faults)
    first_verdict, last_verdict = (verdict for verdict in collector if verdict.notes)
    assert [fault.type for fault in first_verdict.faults] == ["phase_loss"]
    elapsed = datetime.fromisoformat(last_verdict.time) - datetime.fromisoformat(first_verdict.time)
    assert 17 < elapsed.total_seconds() < 18


def test_short_healthy_recordings_clear_alarm(tmp_path, records):
    for index, is_lost in enumerate([True, False, False]):
        save_seconds(
            records / f"{index}.motord", False, is_lost, is_lost, end_unix_s=1e9 + 99 * index
        )
    with run_service(tmp_path, collector := VerdictCollector(), **create_directory_tables(records)):
        wait_for_recording_verdict(collector, "2.motord")
    verdicts = [verdict for verdict in collector if verdict.notes]
    assert [bool(verdict.faults) for verdict in verdicts] == [True, True, False]
    assert {verdict.monitor for verdict in verdicts} == {"normal"}


def test_older_recording_that_arrives_late_does_not_clear_alarm(tmp_path, records, caplog):
    save_seconds(records / "new.motord", False, True, True, end_unix_s=2e8)
    with run_service(tmp_path, collector := VerdictCollector(), **create_directory_tables(records)):
        wait_for_recording_verdict(collector, "new.motord")
        save_seconds(records / "old.motord", *[False] * 16, end_unix_s=1e8)
        wait_until(lambda: "'old.motord' predates" in caplog.text)
    assert collector[-1].condition == "alarm"


def test_check_probes_newest_recording_and_record_refuses_directory(
    tmp_path, records, broker, motord
):
    save_seconds(records / "a.motord", *[False] * 4)
    table = create_config_table(broker.port, **create_directory_tables(records))
    path = write_config(tmp_path / "motord.toml", table)
    started_s = time.monotonic()
    assert "source rig: captures at 2000 Hz" in motord("check", "-c", path).output
    assert time.monotonic() - started_s < PROBE_TIMEOUT_S
    assert "already files" in motord("record", "-c", path, tmp_path / "out.motord").output


def test_directory_must_be_only_source_of_motor(tmp_path):
    table = create_config_table(state_dir=tmp_path, **create_directory_tables(tmp_path))
    table["sources"]["coil"] = {"type": "mqtt", "topic": TOPIC}
    table["motors"] = {"pump": create_motor_table(flux={"source": "coil", "channel": 0})}
    with pytest.raises(InputError, match=r"motors\.pump: it uses coil and rig"):
        create_sources(Config.model_validate(table))
