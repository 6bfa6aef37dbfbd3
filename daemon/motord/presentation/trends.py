"""Time series of indicators, each point with the limits that applied at that time."""

import math
from array import array
from collections.abc import Collection
from dataclasses import asdict

import numpy as np
from numpy.typing import NDArray

from motord.messages.verdict import TimeToLimit, Verdict
from motord.presentation import formatting
from motord.presentation.charts import Chart, to_rounded_list
from motord_models.results import Indicator

MAX_TREND_POINTS = 400


class TrendTable:
    def __init__(self) -> None:
        self.times_s = array("d")
        self.repairs_s: list[float] = []
        self.latest: dict[str, Indicator] = {}
        self._columns: dict[str, array[float]] = {}

    def add_verdict(self, time_s: float, verdict: Verdict) -> None:
        self.latest |= verdict.indicators
        for name, indicator in verdict.indicators.items():
            column = self._columns.setdefault(name, array("d"))
            column.extend((len(self.times_s), indicator.value, indicator.warning, indicator.alarm))
        self.times_s.append(time_s)

    def get_series(self, name: str) -> NDArray[np.float64]:
        """Return rows of value, warning and alarm limit for `name`, NaN where unmeasured."""
        rows, *columns = np.array(self._columns[name]).reshape(-1, 4).T
        series = np.full((3, len(self.times_s)), np.nan)
        series[:, rows.astype(int)] = columns
        return series

    def compute_settled_indicators(self) -> dict[str, Indicator]:
        """Return each indicator's median over the second half of its series.

        The first half is excluded because the first analysis windows are short and noisy.
        """
        medians = {}
        for name, last in self.latest.items():
            points = np.array(self._columns[name]).reshape(-1, 4)[:, 1:]
            value, warning, alarm = np.median(points[len(points) // 2 :], axis=0).round(4).tolist()
            medians[name] = Indicator(last.fault, value, warning, alarm, last.unit)
        return medians

    def build_charts(
        self, active: Collection[str], forecast: TimeToLimit | None, *, from_now: bool
    ) -> list[Chart]:
        """Return one trend chart per indicator: the forecast one first, then those in `active`.

        With `from_now`, times are relative to the latest point.
        """
        if not self.latest:
            return []
        origin_s = self.times_s[-1] if from_now else 0
        axis_s = np.array(self.times_s) - origin_s
        bucket_size = math.ceil(len(axis_s) / MAX_TREND_POINTS)
        charts: list[Chart] = []
        for name, last in self.latest.items():
            values, warning, alarm = buckets = _downsample_by_max_severity(
                self.get_series(name), bucket_size
            )
            worst = _downsample_by_max_severity(buckets, buckets.shape[1])[:, 0].tolist()
            is_forecast = forecast is not None and forecast.indicator == name
            exceeds_warning = worst[0] >= worst[1]
            labelled_limits = (
                worst[1:] if exceeds_warning and not is_forecast else [last.warning, last.alarm]
            )
            charts.append(
                {
                    "kind": "trend",
                    "name": name,
                    "title": formatting.get_indicator_title(name),
                    "unit": last.unit,
                    "is_percentage": formatting.is_percentage(name, last.unit),
                    "axis": "running time from now" if from_now else "time in the recording",
                    "span_s": axis_s[[0, -1]].tolist(),
                    "time_s": axis_s[::bucket_size].round(2).tolist(),
                    "values": to_rounded_list(values),
                    "warning": to_rounded_list(warning),
                    "alarm": to_rounded_list(alarm),
                    # Limits vary with load and cause. Label the ones that were exceeded.
                    "limits": dict(zip(("warning", "alarm"), labelled_limits, strict=True)),
                    "has_passed": exceeds_warning,
                    "active": name in active,
                    "repairs_s": [time_s - origin_s for time_s in self.repairs_s],
                    "forecast": asdict(forecast) if forecast and is_forecast else None,
                }
            )
        return sorted(charts, key=lambda chart: (not chart["forecast"], not chart["active"]))


def _downsample_by_max_severity(
    series: NDArray[np.float64], bucket_size: int
) -> NDArray[np.float64]:
    """Return the most severe point of every `bucket_size` points of `series`.

    This keeps a brief alarm visible, together with the limits that raised it.
    """
    values, warning, alarm = series
    with np.errstate(all="ignore"):
        severity = np.nan_to_num((values - warning) / (alarm - warning), nan=-np.inf)
    buckets = np.pad(severity, (0, -len(severity) % bucket_size), constant_values=-np.inf).reshape(
        -1, bucket_size
    )
    return series[:, buckets.argmax(axis=1) + np.arange(0, len(severity), bucket_size)]
