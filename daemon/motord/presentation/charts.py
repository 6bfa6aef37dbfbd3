"""Converts plots to the JSON that static/charts.js draws.

A caption uses the reading that was computed with its plot, never an alarm's stored evidence.
"""

import math
from base64 import b64encode
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from motord.presentation import formatting
from motord_drivers.signals import CURRENTS, VOLTAGES
from motord_models.plots.data import LevelPlot, Marker, Plots, Spectrogram, SpectrumPlot
from motord_models.results import Fault, Level

Chart = dict[str, Any]

WAVEFORM_TITLES = {
    str(role): "Current" if role in CURRENTS else "Voltage" for role in (*CURRENTS, *VOLTAGES)
}
SPECTROGRAM_RANGE_DB = 80
MIN_FUNDAMENTAL_DB = -3
"""Levels are relative to the fundamental, so a spectrum that exceeds this level contains it."""


def to_rounded_list(values: NDArray[np.floating[Any]], digits: int = 4) -> list[float | None]:
    """Round `values` to `digits` significant digits of the largest. Non-finite ones become None."""
    finite = np.isfinite(values)
    max_magnitude = float(np.abs(values[finite]).max(initial=1e-9))
    rounded = values.astype(float).round(digits - math.ceil(math.log10(max_magnitude)))
    numbers: list[float | None] = np.where(finite, rounded.astype(object), np.array(None)).tolist()
    return numbers


def build_signal_charts(plots: Plots, faults: Sequence[Fault]) -> dict[str, list[Chart]]:
    """Return the charts of `plots` by page section: `evidence`, `spectra` and `signals`.

    A plot of any type that shows one of `faults` goes under `evidence`.
    """
    waveforms: dict[str, Chart] = {}
    for role, waveform in plots.waveforms.items():
        title = WAVEFORM_TITLES.get(role, role.capitalize())
        chart: Chart = {
            "kind": "waveform",
            "title": title,
            "unit": waveform.unit,
            "rate_hz": waveform.rate_hz,
        }
        chart = waveforms.setdefault(title, chart | _build_captions(waveform.markers, faults))
        chart.setdefault("lines", {})[role] = to_rounded_list(waveform.values)
    spectrograms = [_build_spectrogram_chart(plots.spectrogram)] if plots.spectrogram else []
    levels = [_build_level_chart(plot, faults) for plot in plots.levels]
    sections = {
        "spectra": [_build_spectrum_chart(spectrum, faults) for spectrum in plots.spectra],
        "signals": [*levels, *waveforms.values(), *filter(None, spectrograms)],
    }
    evidence = [chart for charts in sections.values() for chart in charts if chart.get("captions")]
    return {"evidence": evidence} | {
        name: [chart for chart in charts if not chart.get("captions")]
        for name, charts in sections.items()
    }


def _get_marker_level(marker: Marker, faults: Sequence[Fault]) -> Level | None:
    """Return the marker's level, or None unless its fault is raised and it exceeds its limit."""
    fault = next((candidate for candidate in faults if candidate.type == marker.fault), None)
    if fault is None or marker.reading.value < round(marker.warning, 4):
        return None
    return fault.level if marker.reading.value >= round(marker.alarm, 4) else "warning"


def _build_captions(markers: Sequence[Marker], faults: Sequence[Fault]) -> Chart:
    """Return the `captions` and `how_to_read` chart keys for the markers that exceed a limit."""
    exceeded_markers = [
        (marker, level) for marker in markers if (level := _get_marker_level(marker, faults))
    ]
    sentences = (
        formatting.get_plot_explanation(marker.fault, marker.reading.name)
        for marker, _ in exceeded_markers
    )
    return {
        "captions": [
            {
                "fault": marker.fault,
                "indicator": marker.reading.name,
                "level": level,
                "text": f"{formatting.SYMBOLS[level]} {formatting.get_fault_title(marker.fault)}. "
                + formatting.format_evidence(marker.reading, marker.location),
            }
            for marker, level in exceeded_markers
        ],
        "how_to_read": " ".join(filter(None, dict.fromkeys(sentences))),
    }


def _build_level_chart(plot: LevelPlot, faults: Sequence[Fault]) -> Chart:
    return _build_captions(plot.markers, faults) | {
        "kind": "levels",
        "title": plot.title,
        "unit": plot.unit,
        "step_s": plot.step_s,
        "lines": {name: to_rounded_list(values) for name, values in plot.series.items()},
        "guides": plot.reference_levels,
    }


def _build_spectrum_chart(spectrum: SpectrumPlot, faults: Sequence[Fault]) -> Chart:
    peak_index = int(spectrum.level_db.argmax())
    is_fundamental = (
        spectrum.level_db[peak_index] > MIN_FUNDAMENTAL_DB and peak_index * spectrum.bin_hz > 5
    )
    # Where two indicators measure the same peak, draw the one nearer to its limit.
    markers: list[Chart] = []
    for marker in sorted(
        spectrum.markers, key=lambda candidate: candidate.warning - candidate.reading.value
    ):
        hz = marker.reading.frequency_hz
        if hz and all(abs(hz - other["frequency_hz"]) > 2 * spectrum.bin_hz for other in markers):
            markers.append(_build_marker(marker, faults))
    return _build_captions(spectrum.markers, faults) | {
        "kind": "spectrum",
        "supply_hz": peak_index * spectrum.bin_hz
        if is_fundamental and not spectrum.markers
        else None,
        "title": spectrum.title,
        "age": None if spectrum.age_s is None else formatting.format_duration(spectrum.age_s),
        "start_hz": spectrum.start_hz,
        "bin_hz": spectrum.bin_hz,
        "level_db": to_rounded_list(spectrum.level_db),
        "markers": markers,
    }


def _build_marker(marker: Marker, faults: Sequence[Fault]) -> Chart:
    level = _get_marker_level(marker, faults)
    return {
        "label": f"{formatting.SYMBOLS[level]} {marker.label}" if level else marker.label,
        "frequency_hz": marker.reading.frequency_hz,
        "warning_db": marker.zero_db + marker.warning,
        "alarm_db": marker.zero_db + marker.alarm,
        "level": level,
        "reading": formatting.format_evidence(marker.reading, marker.location),
    }


def _build_spectrogram_chart(spectrogram: Spectrogram) -> Chart | None:
    """Return a chart with the levels as a base64 8-bit image, or None if there are no levels."""
    level_db = np.nan_to_num(spectrogram.level_db, nan=-300, neginf=-300)
    if not level_db.size:
        return None
    shades = np.clip(1 + (level_db - level_db.max()) / SPECTROGRAM_RANGE_DB, 0, 1)
    return {
        "kind": "spectrogram",
        "title": spectrogram.title,
        "bin_hz": spectrogram.bin_hz,
        "hop_s": spectrogram.hop_s,
        "columns": len(level_db),
        "range_db": SPECTROGRAM_RANGE_DB,
        "shades": b64encode((255 * shades).astype(np.uint8).T[::-1].tobytes()).decode(),
    }
