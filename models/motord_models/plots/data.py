"""Data classes of the plots on the status page and in reports."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from motord_models.results import Evidence

Series = NDArray[np.float32]


@dataclass(frozen=True, slots=True)
class Marker:
    """One indicator's reading and thresholds at the time of its plot."""

    fault: str
    label: str
    reading: Evidence
    warning: float
    alarm: float
    location: str | None = None
    zero_db: float = 0.0
    """The spectrum level at which the indicator is 0. For a rise, this is the baseline level."""


@dataclass(frozen=True, slots=True)
class SpectrumPlot:
    title: str
    bin_hz: float
    level_db: Series
    markers: tuple[Marker, ...]
    start_hz: float = 0.0
    age_s: float | None = None
    """None if up to date. A stopped motor retains its last spectra."""


@dataclass(frozen=True, slots=True)
class LevelPlot:
    """Time series of levels, by label, at intervals of `step_s` up to the present."""

    title: str
    unit: str
    step_s: float
    series: dict[str, Series]
    markers: tuple[Marker, ...] = ()
    reference_levels: dict[str, float] = field(default_factory=dict)
    """Reference values, such as the rating, by label."""


@dataclass(frozen=True, slots=True)
class Waveform:
    rate_hz: float
    unit: str
    values: Series
    markers: tuple[Marker, ...] = ()


@dataclass(frozen=True, slots=True)
class Spectrogram:
    title: str
    bin_hz: float
    hop_s: float
    level_db: Series
    """Shaped (time, frequency), oldest first."""


@dataclass(frozen=True, slots=True)
class Plots:
    waveforms: dict[str, Waveform]
    """The last few cycles, by role."""
    spectra: tuple[SpectrumPlot, ...]
    spectrogram: Spectrogram | None
    levels: tuple[LevelPlot, ...] = ()
