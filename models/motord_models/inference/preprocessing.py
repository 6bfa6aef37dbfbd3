"""Converts raw samples to the input of a user's model, in both training and the service."""

from collections.abc import Callable
from typing import Annotated

import numpy as np
from numpy import fft
from pydantic import BaseModel, Field, PositiveFloat, PositiveInt

from motord_drivers.errors import InputError
from motord_drivers.signals import Role, Samples
from motord_models.dsp.supply_tracker import STEP_S, SupplyTracker, repair_samples
from motord_models.inference.envelope_1 import features
from motord_models.inference.scalar_features import Feature, extract_scalar_features
from motord_models.inference.spectral_features import (
    compute_amplitude_spectrum,
    compute_order_spectrum,
    compute_spectrogram,
    flatten_amplitudes,
)

MIN_WINDOW_SAMPLES, MAX_WINDOW_SAMPLES = 64, 2**19
MIN_RATE_FRACTION = 0.98
MAX_SPEED_RATIO = 3
"""The window length tracks the shaft speed up to this factor above or below the training speed."""

# A change to what one of these computes needs a new name.
FRONT_ENDS: dict[str, Callable[[Samples, PreprocessingConfig], Samples]] = {
    "raw-1": lambda window, _: window,
    "spectrum-1": lambda window, config: flatten_amplitudes(
        compute_amplitude_spectrum(window), config.channels
    ),
    "spectrogram-1": lambda window, config: np.concatenate(
        compute_spectrogram(window, config.channels)
    ),
    "orders-1": lambda window, config: flatten_amplitudes(
        compute_order_spectrum(window), config.channels
    ),
    "traits-1": lambda window, config: np.array(
        [
            feature.value
            for feature in extract_scalar_features(window, config.channels, config.rate_hz)
        ],
        np.float32,
    ),
}


class PreprocessingConfig(BaseModel, frozen=True, defer_build=True):
    """A window is a fixed duration, or `turns` shaft revolutions, resampled to `samples`."""

    front_end: str
    channels: Annotated[tuple[Role, ...], Field(min_length=1)]
    rate_hz: PositiveFloat
    samples: Annotated[int, Field(ge=MIN_WINDOW_SAMPLES, le=MAX_WINDOW_SAMPLES)]
    rate_stated: bool = True
    """If False, `rate_hz` is nominal, and a source's actual rate is ignored."""
    rpm: PositiveFloat | None = None
    """The median speed in training, used when the actual speed is unknown."""
    turns: PositiveInt | None = None

    def resolve_sample_rate(self, rate_hz: float) -> float:
        """Return the rate to assume for a source at `rate_hz`; raise `InputError` if too low."""
        if self.rate_stated and rate_hz < MIN_RATE_FRACTION * self.rate_hz:
            raise InputError(
                f"the model needs {self.rate_hz:g} samples a second or more, "
                f"but the signal has {rate_hz:g}"
            )
        return rate_hz if self.rate_stated else self.rate_hz

    def compute_window_length(self, rate_hz: float, rpm: float | None = None) -> int:
        """Return the window length in samples, for a source at `rate_hz` and a shaft at `rpm`."""
        seconds = self.samples / self.rate_hz
        if self.turns and self.rpm:
            rpm = min(max(rpm or self.rpm, self.rpm / MAX_SPEED_RATIO), self.rpm * MAX_SPEED_RATIO)
            seconds = 60 * self.turns / rpm
        elif self.front_end == features.FRONT_END:
            return (
                max(1, round(seconds / STEP_S)) * SupplyTracker(self.channels, rate_hz).raw_samples
            )
        return round(seconds * rate_hz)

    def compute_model_input(
        self, raw: Samples, rate_hz: float, rpm: float | None = None
    ) -> Samples | None:
        """Return the model input for the window `raw`, or None unless the motor runs steadily."""
        if self.front_end == features.FRONT_END:
            # Without a supply frequency, frequencies are relative to the shaft.
            is_shaft_referenced = self.rpm and self.channels == ("vibration",)
            return features.extract_features(
                raw, self.channels, rate_hz, rpm or self.rpm if is_shaft_referenced else None
            )
        return FRONT_ENDS[self.front_end](resample_window(raw, self.samples), self)

    def compute_scalar_features(self, raw: Samples, rate_hz: float) -> list[Feature]:
        """Return the scalar features of `raw`, resampled from `rate_hz` to the model's rate."""
        samples = round(raw.shape[1] * self.rate_hz / rate_hz)
        return extract_scalar_features(resample_window(raw, samples), self.channels, self.rate_hz)


def resample_window(raw: Samples, sample_count: int) -> Samples:
    """Resample each row of `raw` to `sample_count` samples by FFT, without aliasing."""
    if raw.shape[1] == sample_count:
        return raw
    return np.asarray(fft.irfft(fft.rfft(raw, norm="forward"), sample_count, norm="forward"))


def repair_window(raw: Samples) -> Samples | None:
    """Return `raw` with isolated invalid samples interpolated.

    Return None if a channel has too many invalid samples or is constant.
    """
    repaired, _, _ = repair_samples(raw)
    return repaired if np.ptp(repaired, axis=1).all() else None
