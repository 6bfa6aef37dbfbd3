"""Source failures and analysis overload, with the real service and pipeline."""

import logging
import threading
import time
from itertools import count

import numpy as np
import pytest

from motord.acquisition import reader
from motord.pipeline.pipeline import Pipeline
from motord.service import motor_runner, shedding
from motord_drivers.errors import SourceError
from motord_drivers.source import Block
from tests.broker import wait_until
from tests.daemon.daemon_process import create_motor_table
from tests.daemon.in_process_service import (
    ScriptedSource,
    VerdictCollector,
    create_unpaced_source,
    generate_currents,
    run_service,
)

ONE_SECOND_SIGNAL = generate_currents(2000)
YEAR_S = 365 * 86_400


@pytest.fixture
def find_log_lines(caplog):
    """A function that returns the captured log messages that contain a substring."""
    caplog.set_level(logging.INFO, "motord")
    return lambda text: [line for line in caplog.messages if text in line]


def iter_paced_blocks(seconds):
    """Yield one healthy block for each index in `seconds`, at five times real time."""
    for second in seconds:
        yield Block(2000 * second, ONE_SECOND_SIGNAL)
        time.sleep(0.2)


def match_healthy_verdict(name, after_seq=0):
    """Return a predicate for a healthy verdict of motor `name` with a seq above `after_seq`."""
    return lambda v: v.motor == name and v.condition == "healthy" and v.seq > after_seq


@pytest.mark.slow
def test_source_outage_and_recovery_are_logged_once(tmp_path, find_log_lines, caplog):
    def iter_blocks(view):
        yield from [SourceError("no device", "Plug it in.")] * 2
        yield from iter_paced_blocks(range(2))
        yield from [SourceError("unplugged"), OSError("a vendor library's own error")]
        yield from iter_paced_blocks(count())

    with run_service(
        tmp_path,
        collector := VerdictCollector(),
        sources={"rig": ScriptedSource(script=iter_blocks)},
    ) as service:
        first = collector.wait_for_verdict(match_healthy_verdict("pump"))
        lost = collector.wait_for_verdict(lambda v: v.seq > first.seq and v.condition == "unknown")
        collector.wait_for_verdict(match_healthy_verdict("pump", lost.seq))
        assert service.view.get_snapshot().sources["rig"].outages == 1
    assert (lost.state, lost.monitor) == ("no_signal", "failure")
    assert {r.levelname for r in caplog.records if "data resumed" in r.message} == {"WARNING"}
    assert find_log_lines("source rig") == [
        "source rig: no device. Plug it in.",
        "source rig: data resumed",
        "source rig: unplugged",
        "source rig: data resumed",
    ]


@pytest.mark.slow
def test_hung_source_affects_only_its_motor(tmp_path, find_log_lines):
    released = threading.Event()

    def iter_blocks_with_hang(view):
        yield from iter_paced_blocks(range(2))
        released.wait()
        yield from iter_paced_blocks(count(2))

    sources = {
        "a": ScriptedSource(script=iter_blocks_with_hang),
        "b": ScriptedSource(script=lambda _: iter_paced_blocks(count())),
    }
    motors = {"a": create_motor_table("a"), "b": create_motor_table("b")}
    with run_service(tmp_path, collector := VerdictCollector(), sources=sources, motors=motors):
        lost = collector.wait_for_verdict(
            lambda v: v.motor == "a" and "overdue" in str(v.monitor_reasons)
        )
        assert lost.condition == "unknown"
        collector.wait_for_verdict(
            match_healthy_verdict("b", sum(v.motor == "b" for v in collector))
        )
        released.set()
        collector.wait_for_verdict(match_healthy_verdict("a", lost.seq))
    assert find_log_lines("source a") == ["source a: its data is overdue", "source a: data resumed"]


@pytest.mark.slow
def test_reader_reopens_source_after_data_timeout(monkeypatch):
    monkeypatch.setattr(reader, "DATA_TIMEOUT_S", 0.05)
    monkeypatch.setattr(reader, "STALL_GRACE_S", 0.05)
    calls = []
    monkeypatch.setattr(
        ScriptedSource,
        "open",
        lambda self, real=ScriptedSource.open: calls.append("open") or real(self),
    )
    monkeypatch.setattr(ScriptedSource, "close", lambda self: calls.append("close"))
    source_reader = reader.SourceReader(
        "rig", ScriptedSource(script=lambda _: iter(())).create_source([0]), list
    )
    source_reader.start()
    wait_until(lambda: len(calls) > 2)
    source_reader.stop()
    assert calls[:3] == ["open", "close", "open"]
    assert "no samples received" in source_reader.get_problem()


@pytest.mark.slow
def test_stale_flux_is_dropped_and_current_analysis_continues(tmp_path):
    one_capture = [Block(0, np.tile(ONE_SECOND_SIGNAL, 2))]
    sources = {
        "rig": ScriptedSource(script=lambda _: iter_paced_blocks(count())),
        "scope": ScriptedSource(script=lambda _: iter(one_capture), capture_period_s=0.6),
    }
    motors = {"pump": create_motor_table(flux={"source": "scope", "channel": 0})}
    with run_service(tmp_path, collector := VerdictCollector(), sources=sources, motors=motors):
        fresh = collector.wait_for_verdict(lambda v: v.measurements.flux_v)
        stale = collector.wait_for_verdict(
            lambda v: v.seq > fresh.seq and v.measurements.flux_v is None
        )
    assert (stale.condition, stale.monitor) == ("healthy", "off_spec")


def test_one_year_gap_has_exact_lost_sample_count(tmp_path, find_log_lines):
    seconds = [(second, ONE_SECOND_SIGNAL) for second in (0, 1, YEAR_S, YEAR_S + 1, YEAR_S + 2)]
    with run_service(
        tmp_path, collector := VerdictCollector(), sources={"rig": create_unpaced_source(seconds)}
    ) as service:
        collector.wait_for_verdict(lambda v: v.offset_s == YEAR_S + 3 and v.condition == "healthy")
        status = service.view.get_snapshot().sources["rig"]
        wait_until(lambda: find_log_lines("a gap of"))
    assert (status.gaps, status.lost_samples, status.samples) == (1, (YEAR_S - 2) * 2000, 10_000)
    assert find_log_lines("a gap of") == [f"source rig: a gap of {status.lost_samples} samples"]


@pytest.mark.slow
def test_overload_reports_shedding_and_counts_skipped_samples(
    tmp_path, monkeypatch, find_log_lines
):
    def push_slowly(pipeline, source, block, push=Pipeline.push_block):
        time.sleep(0.5 * block.samples.shape[1] / 2000 * overloaded)
        return push(pipeline, source, block)

    overloaded = True
    monkeypatch.setattr(Pipeline, "push_block", push_slowly)
    monkeypatch.setattr(shedding, "OVERLOAD_GRACE_S", 0.3)
    monkeypatch.setattr(shedding, "MIN_SHED_DURATION_S", 0.3)
    source = ScriptedSource(script=lambda _: iter_paced_blocks(count()))
    with run_service(tmp_path, collector := VerdictCollector(), sources={"rig": source}) as service:
        shed = collector.wait_for_verdict(lambda v: "overloaded" in str(v.monitor_reasons))
        assert service.view.get_snapshot().shedding
        wait_until(lambda: service.view.get_snapshot().sources["rig"].gaps)
        overloaded = False
        collector.wait_for_verdict(lambda v: v.seq > shed.seq and v.monitor == "normal")
    assert find_log_lines("load shedding started")
    assert find_log_lines("load shedding ended")


@pytest.mark.slow
def test_motor_without_time_slice_is_assessed_before_backlog_skip(tmp_path, monkeypatch):
    def push_slowly(pipeline, source, block, push=Pipeline.push_block):
        time.sleep(0.4 * block.samples.shape[1] / 2000)
        return push(pipeline, source, block)

    monkeypatch.setattr(Pipeline, "push_block", push_slowly)
    monkeypatch.setattr(shedding, "OVERLOAD_GRACE_S", 0.3)
    monkeypatch.setattr(shedding.LoadShedder, "is_in_time_slice", lambda *_: False)
    source = ScriptedSource(script=lambda _: iter_paced_blocks(count()))
    with run_service(tmp_path, collector := VerdictCollector(), sources={"rig": source}):
        shed = collector.wait_for_verdict(
            lambda v: v.not_assessed_codes.get("rotor_bar") == "overloaded"
        )
        assessed = collector.wait_for_verdict(
            lambda v: (
                v.seq > shed.seq
                and v.measurements.supply_hz
                and v.not_assessed_codes.get("rotor_bar") not in ("overloaded", "not_running")
            )
        )
    assert "overloaded" in str(assessed.monitor_reasons)


@pytest.mark.parametrize(("overload_s", "slice_s"), [(4, 24), (7, 12), (30, 6)])
def test_time_slice_shrinks_with_overload_duration(overload_s, slice_s):
    shedder = shedding.LoadShedder()
    for second in range(overload_s):
        shedder.update_backlog(3.0 * (second > 0), second)
    schedule = [
        [shedder.is_in_time_slice(motor / 16, now) for motor in range(16)] for now in range(48)
    ]
    assert {sum(motor_slices) for motor_slices in zip(*schedule, strict=True)} == {slice_s}
    assert {sum(concurrent) for concurrent in schedule} == {16 * slice_s // 48}


def test_verdict_rate_drops_at_last_level_and_immediately_on_recurrence():
    shedder, is_rate_reduced = shedding.LoadShedder(), []
    for second in range(45):
        shedder.update_backlog(3.0 * (0 < second < 20 or second > 40), second)
        is_rate_reduced.append(shedder.shedding and shedder.reduces_verdict_rate)
    assert [is_rate_reduced[second] for second in (11, 12, 35, 43)] == [False, True, False, True]


def test_shedder_ignores_transient_backlog_and_backs_off_on_recurrence():
    shedder, shed_s = shedding.LoadShedder(), []
    for second in range(200):
        overloaded = second in (10, 11) or (second > 20 and not shedder.shedding)
        was_shedding = shedder.shedding
        shedder.update_backlog(3.0 * overloaded, second)
        assert second > 20 or not shedder.shedding
        if shedder.shedding:
            shed_s += [] if was_shedding else [0]
            shed_s[-1] += 1
    assert shed_s[:4] == [6, 11, 21, 41]


@pytest.mark.slow
def test_pipeline_exception_is_isolated_to_its_motor(tmp_path, monkeypatch, find_log_lines):
    def push(pipeline, source, block, push=Pipeline.push_block):
        if pipeline._name == "a" and block.start == 4000:
            raise FloatingPointError
        return push(pipeline, source, block)

    monkeypatch.setattr(Pipeline, "push_block", push)
    monkeypatch.setattr(motor_runner, "RESTART_DELAY_S", 1.2)
    sources = {"rig": ScriptedSource(script=lambda _: iter_paced_blocks(count()))}
    with run_service(
        tmp_path,
        collector := VerdictCollector(),
        sources=sources,
        motors={"a": create_motor_table(), "b": create_motor_table()},
    ):
        failed = collector.wait_for_verdict(
            lambda v: "the analysis failed" in str(v.monitor_reasons)
        )
        collector.wait_for_verdict(match_healthy_verdict("a", failed.seq))
    assert (failed.motor, failed.condition) == ("a", "unknown")
    assert all(v.condition == "healthy" for v in collector if v.motor == "b" and v.offset_s > 1)
    assert len(find_log_lines("a: the analysis failed")) == 1


@pytest.mark.slow
def test_unsupported_sample_rate_is_reported_in_monitor_reasons(tmp_path):
    source = ScriptedSource(script=lambda _: iter_paced_blocks(count()), rate_hz=300)
    with run_service(tmp_path, collector := VerdictCollector(), sources={"rig": source}):
        assert (
            collector.wait_for_verdict(lambda v: "300 Hz" in str(v.monitor_reasons)).condition
            == "unknown"
        )
