"""The service and its supervisor, on both emulated instruments."""

import itertools
import logging
from contextlib import contextmanager

import numpy as np
import pytest

from motord.acquisition import reader
from motord.acquisition.reader import SourceReader
from motord_drivers.dsox3024a import link
from motord_drivers.dsox3024a import scope as scope_driver
from motord_drivers.dsox3024a.settings import Dsox3024aSettings
from motord_drivers.usb1208fs import scan
from motord_drivers.usb1208fs.settings import Usb1208fsSettings
from tests.broker import wait_until
from tests.emulators.cbw import emulate_cbw
from tests.emulators.daq import Daq
from tests.emulators.libuldaq import emulate_libuldaq
from tests.emulators.rig import SCOPE_ONLY, open_rig, simulate_reference_signals
from tests.emulators.scope import Scope
from tests.emulators.signals import create_three_phase_signal

pytestmark = pytest.mark.slow

VERDICT_TOPIC = "motord/line-3/pump-7/verdict"
RECOVERY_TIMEOUT_S = 10


@pytest.fixture
def rig(tmp_path, broker):
    with open_rig(tmp_path, broker.port) as rig:
        yield rig


@pytest.fixture
def wait_for_next_verdict(subscriber):
    """A function that waits for a new verdict that satisfies a predicate, and returns it."""

    def wait_for_verdict(predicate, timeout_s=30):
        last_seq = max(
            (verdict["seq"] for verdict in subscriber.get_payloads(VERDICT_TOPIC)), default=0
        )
        return subscriber.wait_for_payload(
            VERDICT_TOPIC, lambda v: v["seq"] > last_seq and predicate(v), timeout_s
        )

    return wait_for_verdict


def has_flux(verdict):
    return verdict["measurements"]["flux_v"] is not None


def test_verdict_uses_current_torque_and_flux(rig, wait_for_next_verdict):
    rig.write_config(capture_s=10)
    rig.scope.speed = 30
    rig.daq.clock = itertools.count(0, 0.05).__next__  # five times real time
    with rig.run_service():
        verdict = wait_for_next_verdict(
            lambda v: {"rotor_line", "flux_rotor_line"} <= set(v["indicators"])
        )
    assert (verdict["condition"], verdict["monitor"]) == ("healthy", "normal")
    measured = verdict["measurements"]
    assert measured["current_a"] == pytest.approx(
        [simulate_reference_signals()[role].std() for role in ("ia", "ib", "ic")], rel=0.02
    )
    assert measured["torque_nm"] == pytest.approx(
        simulate_reference_signals()["torque"].mean(), rel=0.02
    )
    assert measured["flux_v"] == pytest.approx(simulate_reference_signals()["flux"].std(), rel=0.05)
    assert measured["supply_hz"] == pytest.approx(50, abs=0.1)


def test_scope_only_service_publishes_one_verdict_per_capture(rig, subscriber):
    rig.write_config(SCOPE_ONLY, capture_s=10)
    rig.scope.speed = 100
    with rig.run_service():
        wait_until(lambda: sum(map(has_flux, subscriber.get_payloads(VERDICT_TOPIC))) >= 2)
    verdicts = list(filter(has_flux, subscriber.get_payloads(VERDICT_TOPIC)))
    assert len(verdicts) <= rig.scope.received.count(":WAVeform:DATA?") // 4
    for verdict in verdicts:
        assert verdict["condition"] == "healthy"
        assert {"rotor_line", "flux_rotor_line"} <= set(verdict["indicators"])


def test_instruments_fail_and_recover_independently(
    rig, wait_for_next_verdict, caplog, monkeypatch
):
    monkeypatch.setattr(link, "TIMEOUT_S", 1.5)
    caplog.set_level(logging.INFO, "motord.service.dispatcher")
    rig.write_config()
    rig.scope.speed = 10
    rig.scope.disconnect_cable()
    with rig.run_service():
        verdict = wait_for_next_verdict(lambda v: v["condition"] == "healthy")
        assert verdict["monitor"] == "off_spec"
        rig.scope.connect_cable()
        wait_for_next_verdict(has_flux, RECOVERY_TIMEOUT_S)

        rig.daq.disconnect_cable()
        verdict = wait_for_next_verdict(lambda v: v["condition"] == "unknown")
        assert verdict["monitor"] == "failure"
        assert "unplugged" in verdict["monitor_reasons"][0]
        rig.daq.connect_cable()
        wait_for_next_verdict(
            lambda v: v["condition"] == "healthy" and has_flux(v), RECOVERY_TIMEOUT_S
        )

        rig.scope.fault = "silent"
        verdict = wait_for_next_verdict(
            lambda v: not has_flux(v) and v["measurements"]["current_a"]
        )
        assert (verdict["condition"], verdict["monitor"]) == ("healthy", "off_spec")
    log_entries = [
        (r.source, r.levelname) for r in caplog.records if r.name == "motord.service.dispatcher"
    ]
    outage_entries = [(name, level) for name in ("scope", "daq") for level in ("ERROR", "WARNING")]
    assert log_entries == [*outage_entries, ("scope", "ERROR")]


@contextmanager
def run_source_reader(settings, channels):
    """Start a `SourceReader`, yield it after its first block, and stop it on exit."""
    source_reader = SourceReader("instrument", settings.create_source(channels), lambda: None)
    source_reader.start()
    try:
        wait_until(lambda: source_reader.session, "the first block")
        yield source_reader
    finally:
        source_reader.stop()
        source_reader.join(30)


def assert_reported_then_recovered(source_reader, cause, clear_fault):
    """Wait for a failure containing `cause`, call `clear_fault`, and assert that data resumes."""
    wait_until(lambda: cause in (source_reader.failure or ""), cause)
    clear_fault()
    source_reader.failure = None
    session = wait_until(lambda: source_reader.session, "recovery", RECOVERY_TIMEOUT_S)
    assert abs(session.buffer.read(0, 400, np.array([0])).samples).max() == pytest.approx(1, 0.2)


@pytest.mark.parametrize("emulate", [emulate_libuldaq, emulate_cbw])
def test_reader_recovers_from_every_daq_fault(emulate, monkeypatch):
    monkeypatch.setattr(scan, "STALL_TIMEOUT_S", 0.2)
    daq = Daq(create_three_phase_signal())
    with (
        emulate(daq) as library,
        run_source_reader(Usb1208fsSettings(), [0, 1, 2, 3]) as source_reader,
    ):
        daq.advance_time(60)
        assert wait_until(lambda: source_reader.get_status().lost_samples) > 500_000
        for fault, cause in {
            "overrun": "overran",
            "unplugged": "unplugged",
            "stalled": "stopped",
        }.items():
            daq.fault = fault
            assert_reported_then_recovered(source_reader, cause, daq.connect_cable)
        assert source_reader.get_status().outages == 3
    assert not library.leaks


def test_slow_capture_transfer_extends_data_timeout(monkeypatch):
    """The transfer takes 2.5 s, where the nominal period would allow 2.2 s."""
    monkeypatch.setattr(scope_driver, "TRANSFER_S_PER_CHANNEL", 0.1)
    monkeypatch.setattr(reader, "STALL_GRACE_S", 0)
    with Scope(create_three_phase_signal(), speed=20) as scope:
        scope.bytes_per_s = 160_000
        settings = Dsox3024aSettings(address=scope.address, capture_s=1, range_v=2)
        with run_source_reader(settings, [1]) as source_reader:
            problems = set()
            wait_until(
                lambda: (
                    problems.add(source_reader.get_problem())
                    or source_reader.get_status().samples > 10_000
                )
            )
            assert (problems, scope.received.count("*IDN?")) == ({None}, 1)
            assert reader.compute_data_timeout_s(source_reader.session.stream) > 2 * 2.5


@pytest.mark.parametrize(
    ("fault", "cause"), [("truncated", "did not finish"), ("silent", "timed out"), (None, "scope")]
)
def test_reader_recovers_from_every_scope_fault(fault, cause, monkeypatch):
    monkeypatch.setattr(link, "TIMEOUT_S", 1.0)
    with Scope(create_three_phase_signal(), speed=20) as scope:
        settings = Dsox3024aSettings(address=scope.address, capture_s=1, range_v=2)
        with run_source_reader(settings, [1]) as source_reader:
            if fault:
                scope.fault = fault
                assert_reported_then_recovered(
                    source_reader, cause, lambda: setattr(scope, "fault", None)
                )
            else:
                scope.disconnect_cable()
                assert_reported_then_recovered(source_reader, cause, scope.connect_cable)
            wait_until(lambda: len(scope.connections) == 1, "the old connection to close")
