import threading
import time
from dataclasses import replace

import pytest

from motord.messages.status import HistoryPoint
from motord.messages.verdict import Verdict
from motord.service.forecaster import HISTORY_NOT_LOADED, INSUFFICIENT_RUNNING_TIME, Forecaster
from motord_models.results import Indicator


@pytest.fixture(autouse=True)
def no_cpu_limit(monkeypatch):
    monkeypatch.setattr("motord.service.forecaster.MAX_CPU_FRACTION", 1)


def create_verdict(seq, offset_s, state="running", **levels_db):
    """Return a healthy verdict with one `rotor_bar` indicator per keyword in `levels_db`."""
    indicators = {
        name: Indicator("rotor_bar", db, -48, -40, "dB") for name, db in levels_db.items()
    }
    return Verdict(
        motor="pump",
        seq=seq,
        offset_s=offset_s,
        state=state,
        condition="healthy",
        indicators=indicators,
        model="test",
    )


def compute_wear_levels(running_s):
    """Return levels in dB at `running_s`: two reach -40 at 2,000 and 4,000 s, one is constant."""
    return {"slow": -50 + running_s / 400, "fast": -50 + running_s / 200, "steady": -55}


def annotate_verdicts(forecaster, verdicts):
    """Annotate `verdicts` in order, waiting for each fit to finish, and return the last one."""
    for verdict in verdicts:
        forecaster.annotate_verdict(verdict)
        deadline = time.monotonic() + 30
        while forecaster._motors["pump"].fitting:
            assert time.monotonic() < deadline
            time.sleep(0.001)
    return verdict


@pytest.mark.slow
def test_earliest_time_to_limit_decreases_only_while_running():
    forecaster = Forecaster()
    assert (
        annotate_verdicts(
            forecaster, [create_verdict(0, 0, **compute_wear_levels(0))] * 2
        ).no_forecast_reason
        == INSUFFICIENT_RUNNING_TIME
    )
    before_stop = annotate_verdicts(
        forecaster, (create_verdict(s, s, **compute_wear_levels(s)) for s in range(1, 700))
    )
    stopped = annotate_verdicts(
        forecaster, (create_verdict(s, s, "stopped") for s in range(700, 5500))
    )
    assert stopped.time_to_limit_s.median == pytest.approx(
        before_stop.time_to_limit_s.median, abs=20
    )
    after_restart = annotate_verdicts(
        forecaster,
        (create_verdict(s + 4800, s + 4800, **compute_wear_levels(s)) for s in range(700, 800)),
    )
    assert (after_restart.time_to_limit_s.indicator, after_restart.no_forecast_reason) == (
        "fast",
        None,
    )
    assert after_restart.time_to_limit_s.median == pytest.approx(1200, rel=0.05)


@pytest.mark.parametrize(("stream", "first_seq"), [("", 1000), ("new", 1)])
def test_forecast_uses_stored_history_after_restart(stream, first_seq):
    stored = [
        HistoryPoint(s, create_verdict(s, s, **compute_wear_levels(s))) for s in range(0, 1000, 20)
    ]
    live = [
        replace(create_verdict(first_seq + s, s, **compute_wear_levels(1000 + s)), stream=stream)
        for s in range(2)
    ]
    last = annotate_verdicts(Forecaster(lambda motor: [*stored, HistoryPoint(1000, live[0])]), live)
    assert last.time_to_limit_s.median == pytest.approx(1000, rel=0.1)


@pytest.mark.parametrize(
    ("level_db", "reason"),
    [(-55, "no trend towards the limit"), (-35, "line: the limit has been reached")],
)
def test_missing_forecast_has_reason(level_db, reason):
    last = annotate_verdicts(
        Forecaster(), (create_verdict(s, s, line=level_db) for s in range(100))
    )
    assert (last.time_to_limit_s, last.no_forecast_reason) == (None, reason)


@pytest.mark.slow
def test_fault_with_indicator_at_limit_has_no_forecast():
    last = annotate_verdicts(
        Forecaster(), (create_verdict(s, s, past=-35, **compute_wear_levels(s)) for s in range(700))
    )
    assert last.no_forecast_reason == "past: the limit has been reached"


@pytest.mark.parametrize("fault", ["overload", "stall", "underload", "supply_voltage"])
def test_non_wear_fault_has_no_forecast(fault):
    loads = [create_verdict(s, s) for s in range(200)]
    for verdict in loads:
        verdict.indicators["load"] = Indicator(
            fault, 0.3 + verdict.offset_s / 400, 1.1, 1.25, "ratio"
        )
    assert annotate_verdicts(Forecaster(), loads).time_to_limit_s is None


def test_rise_below_min_fraction_is_no_trend():
    last = annotate_verdicts(
        Forecaster(), (create_verdict(s, s, line=-70 + s / 50) for s in range(200))
    )
    assert last.no_forecast_reason == "no trend towards the limit"


def test_blocked_fit_does_not_block_annotate_verdict():
    release = threading.Event()
    forecaster = Forecaster(lambda motor: release.wait(30) and ())
    for s in range(100):
        forecaster.annotate_verdict(create_verdict(s, s, **compute_wear_levels(s)))
    assert forecaster._motors["pump"].fitting
    release.set()


@pytest.mark.slow
def test_history_read_error_is_logged_and_forecasts_continue(caplog):
    def read_history(motor):
        raise OSError("disk")

    last = annotate_verdicts(
        Forecaster(read_history),
        (create_verdict(s, s, **compute_wear_levels(s)) for s in range(700)),
    )
    assert last.time_to_limit_s
    assert caplog.text.count("pump: the forecast failed") == 1


def test_stopped_motor_keeps_forecast_after_restart():
    stored = [
        HistoryPoint(s, create_verdict(s, s, **compute_wear_levels(s))) for s in range(0, 700, 10)
    ]
    stopped = [create_verdict(700 + s, s, "stopped") for s in range(2)]
    last = annotate_verdicts(Forecaster(lambda motor: stored), stopped)
    assert stopped[0].no_forecast_reason in (HISTORY_NOT_LOADED, None)
    assert last.time_to_limit_s.indicator == "fast"
    assert last.time_to_limit_s.median == pytest.approx(1300, rel=0.2)
