"""Time-to-limit forecasts. A worker thread fits the trends; verdicts copy its last result."""

import logging
import threading
import time
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from queue import SimpleQueue

import numpy as np

from motord.messages.status import HistoryPoint
from motord.messages.verdict import TimeToLimit, Verdict
from motord_models.detectors.registry import FAULTS
from motord_models.forecast import Forecast, forecast_time_to_limit
from motord_models.forecast.estimate import LIMIT_REACHED_REASON
from motord_models.forecast.rise import MIN_POINTS, NO_TREND_REASON
from motord_models.forecast.series import Array, downsample_by_age
from motord_models.results import Indicator

log = logging.getLogger(__name__)

SAMPLE_INTERVAL_S = 5.0
"""Slow indicators come from 10 s windows, so closer samples would repeat each other."""
MIN_REFIT_INTERVAL_S, MAX_REFIT_INTERVAL_S = 10.0, 120.0
NON_WEAR_FAULTS = {fault for fault, spec in FAULTS.items() if not spec.is_wear}
MIN_RISE_FRACTION = 0.1
"""The fraction of the distance to its limit that an indicator must rise to get a forecast.

A healthy motor's indicators drift as it warms up and its baselines converge.
"""
MAX_CPU_FRACTION = 0.02
"""The maximum fraction of one CPU core that fitting may use."""
INSUFFICIENT_RUNNING_TIME = "too little running time"
HISTORY_NOT_LOADED = "the stored trend has not been read yet"

Samples = defaultdict[str, "array[float]"]
"""By indicator name: interleaved running times in seconds and values."""


def _create_samples() -> Samples:
    return defaultdict(lambda: array("d"))


def _forecast_indicator(time_s: Array, values: Array, indicator: Indicator) -> Forecast:
    """Forecast when `values`, sampled at running times `time_s`, reach `indicator.alarm`."""
    limit = indicator.alarm
    if indicator.unit == "dB":
        # Fit amplitudes: steady growth flattens out in decibels, which no method models.
        values, limit = 10 ** ((values - limit) / 20), 1.0
    minimum = values.min()
    if values[-1] - minimum < MIN_RISE_FRACTION * (limit - minimum):
        return Forecast(reason=NO_TREND_REASON)
    return forecast_time_to_limit(time_s, values, limit)


class IndicatorTrends:
    """One motor's indicators over running time, in bounded memory."""

    def __init__(self) -> None:
        self.series: dict[str, tuple[Array, Array]] = {}

    def add_samples(self, samples: Samples) -> None:
        """Append the finite `samples` to each indicator's series, and downsample the series."""
        for name, pairs in samples.items():
            points = np.asarray(pairs).reshape(-1, 2).T
            points = points[:, np.isfinite(points[1])]
            if points.size:
                time_s, values = np.hstack([self.series.get(name, points[:, :0]), points])
                self.series[name] = downsample_by_age(time_s, values)

    def find_earliest_limit(self, indicators: dict[str, Indicator]) -> TimeToLimit | str:
        """Return the earliest time to an alarm limit among `indicators`, or why there is none."""
        results: dict[str, Forecast] = {
            name: _forecast_indicator(*self.series[name], indicator)
            for name, indicator in indicators.items()
            if indicator.fault not in NON_WEAR_FAULTS
            and len(self.series.get(name, [()])[0]) >= MIN_POINTS
        }
        faults_at_limit = {
            indicators[name].fault
            for name, candidate in results.items()
            if candidate.reason == LIMIT_REACHED_REASON
        }
        times = [
            TimeToLimit(name, interval.low, interval.median, interval.high)
            for name, result in results.items()
            if (interval := result.time_to_limit_s)
            and indicators[name].fault not in faults_at_limit
        ]
        if times:
            return min(times, key=lambda candidate: candidate.median)
        with_reasons = [
            (name, result) for name, result in results.items() if result.reason != NO_TREND_REASON
        ]
        if with_reasons:
            name, result = max(
                with_reasons, key=lambda pair: pair[1].reason == LIMIT_REACHED_REASON
            )
            return f"{name}: {result.reason}"
        return NO_TREND_REASON if results else INSUFFICIENT_RUNNING_TIME


@dataclass(slots=True)
class _MotorForecast:
    name: str
    stream: str
    first_seq: int
    running_s: float = 0.0
    """Running time since the service started; stored history has negative times."""
    last_offset_s: float | None = None
    next_sample_s: float = 0.0
    next_fit_s: float = 0.0
    samples: Samples = field(default_factory=_create_samples)
    fitting: bool = False
    trends: IndicatorTrends | None = None
    result: tuple[float, TimeToLimit | str] = (0.0, HISTORY_NOT_LOADED)
    """The running time of the last fit, and its result."""
    latest_indicators: dict[str, Indicator] = field(default_factory=dict)
    """The last measured indicators, possibly from a previous run of the service."""


class Forecaster:
    """Forecasts for any number of motors.

    `read_history` returns a motor's stored points, oldest first. It is called on the forecast
    thread after the motor's first verdict, so that it does not delay startup.
    """

    def __init__(
        self, read_history: Callable[[str], Iterable[HistoryPoint]] = lambda _: ()
    ) -> None:
        self._read_history = read_history
        self._motors: dict[str, _MotorForecast] = {}
        self._jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        threading.Thread(target=self._run_worker, name="forecast", daemon=True).start()

    def annotate_verdict(self, verdict: Verdict) -> None:
        """Sample the indicators of `verdict`, and set its time to limit or `no_forecast_reason`.

        `verdict.seq` must be set. Never blocks.
        """
        motor = self._motors.get(verdict.motor)
        if motor is None:
            motor = self._motors[verdict.motor] = _MotorForecast(
                verdict.motor, verdict.stream, verdict.seq
            )
            # A motor that stays stopped still has the trend of its earlier runs.
            motor.fitting = True
            self._jobs.put(partial(self._fit_trends, motor, _create_samples(), {}, 0.0))
        if verdict.state == "running":
            self._record_sample(motor, verdict)
        else:
            motor.last_offset_s = None
        fitted_s, result = motor.result
        if isinstance(result, str):
            verdict.no_forecast_reason = result
        else:
            elapsed_s = motor.running_s - fitted_s
            remaining_s = (
                round(max(bound_s - elapsed_s, 0), 1)
                for bound_s in (result.low, result.median, result.high)
            )
            verdict.time_to_limit_s = TimeToLimit(result.indicator, *remaining_s)

    def reset_motor(self, motor: str) -> None:
        """Discard the trends of `motor`. Its next verdict reloads them with `read_history`."""
        self._motors.pop(motor, None)

    def _record_sample(self, motor: _MotorForecast, verdict: Verdict) -> None:
        """Add to the running time, and sample the indicators and queue a fit if each is due."""
        if motor.last_offset_s is not None:
            motor.running_s += max(verdict.offset_s - motor.last_offset_s, 0)
        motor.last_offset_s = verdict.offset_s
        now_s = motor.running_s
        if now_s < motor.next_sample_s or not verdict.indicators:
            return
        motor.next_sample_s = now_s + SAMPLE_INTERVAL_S
        for name, indicator in verdict.indicators.items():
            motor.samples[name].extend((now_s, indicator.value))
        if now_s >= motor.next_fit_s and not motor.fitting:
            motor.next_fit_s = now_s + min(
                max(now_s / 50, MIN_REFIT_INTERVAL_S), MAX_REFIT_INTERVAL_S
            )
            motor.fitting = True
            self._jobs.put(
                partial(self._fit_trends, motor, motor.samples, verdict.indicators, now_s)
            )
            motor.samples = _create_samples()

    def _run_worker(self) -> None:
        """Run queued fits forever, sleeping after each to stay within `MAX_CPU_FRACTION`."""
        while True:
            job = self._jobs.get()
            start_cpu_s = time.thread_time()
            job()
            time.sleep((time.thread_time() - start_cpu_s) * (1 / MAX_CPU_FRACTION - 1))

    def _fit_trends(
        self,
        motor: _MotorForecast,
        samples: Samples,
        indicators: dict[str, Indicator],
        now_s: float,
    ) -> None:
        """Add `samples` to the trends, and set `motor.result` as of running time `now_s`."""
        try:
            if motor.trends is None:
                motor.trends = IndicatorTrends()
                motor.trends.add_samples(self._load_stored_samples(motor))
            motor.trends.add_samples(samples)
            motor.latest_indicators = indicators or motor.latest_indicators
            motor.result = (now_s, motor.trends.find_earliest_limit(motor.latest_indicators))
        except Exception:
            log.exception("%s: the forecast failed", motor.name)
            motor.result = (now_s, "the forecast failed; see the log")
        finally:
            motor.fitting = False

    def _load_stored_samples(self, motor: _MotorForecast) -> Samples:
        """Return indicator samples from previous service runs, with times shifted to before 0."""
        samples, last_s = _create_samples(), -np.inf
        for point in self._read_history(motor.name):
            verdict = point.verdict
            is_previous_run = verdict.stream != motor.stream or verdict.seq < motor.first_seq
            if (
                is_previous_run
                and verdict.state == "running"
                and point.running_s >= last_s + SAMPLE_INTERVAL_S
            ):
                last_s, motor.latest_indicators = (
                    point.running_s,
                    verdict.indicators or motor.latest_indicators,
                )
                for name, indicator in verdict.indicators.items():
                    samples[name].extend((last_s, indicator.value))
        for pairs in samples.values():
            np.asarray(pairs)[::2] -= last_s + SAMPLE_INTERVAL_S
        return samples
