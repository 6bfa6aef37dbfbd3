"""Every architecture that `motord train` offers. PyTorch and scikit-learn load only on use."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from statistics import median
from typing import TYPE_CHECKING

from motord_drivers.errors import InputError
from motord_drivers.signals import Role
from motord_models.inference.envelope_1 import features
from motord_models.inference.preprocessing import (
    MAX_WINDOW_SAMPLES,
    MIN_WINDOW_SAMPLES,
    PreprocessingConfig,
)
from motord_models.training.datasets import scaling
from motord_models.training.datasets.examples import Examples
from motord_models.training.datasets.manifest import Clip

if TYPE_CHECKING:
    from motord_models.training.learners.learner import FittedModel, Learner, TrainingOptions

MAX_RATE_HZ, MAX_VIBRATION_RATE_HZ, MAX_CNN_RATE_HZ = 10_000, 25_600, 1000
WINDOWS_S = 4, 1, 0.8, 0.4, 0.2
"""4 s resolves a rotor's sidebands."""
MAX_WINDOW_FRACTION = 0.81
"""Fraction of the shortest recording, which leaves room for windows at several offsets."""
MAX_VIBRATION_SAMPLES = 2048
"""Finer spectra than this would change with every small change of speed."""


@dataclass(frozen=True)
class Architecture:
    name: str
    front_end: str
    fit_scaling: Callable[[Examples], scaling.Scaling]
    fit_model: Learner
    is_convolutional: bool = False
    supports_fine_tuning: bool = True

    def configure_for_table(self, scaling_method: str) -> Architecture:
        """Return this architecture with the table scaling `scaling_method`, if it scales at all."""
        if self.fit_scaling is scaling.fit_identity_scaling:
            return self
        return replace(self, fit_scaling=scaling.TABLE_SCALINGS[scaling_method])

    def choose_preprocessing(
        self, clips: Sequence[Clip], channels: tuple[Role, ...], samples: int | None = None
    ) -> PreprocessingConfig:
        """Return the sample rate and window for training on the `channels` of `clips`.

        `samples` is the window length at the lowest clip rate; if None, it is derived from the
        clips' durations.
        """
        is_cnn, has_vibration = self.front_end == features.FRONT_END, "vibration" in channels
        max_rate_hz = (
            MAX_VIBRATION_RATE_HZ if has_vibration else MAX_CNN_RATE_HZ if is_cnn else MAX_RATE_HZ
        )
        min_clip_rate_hz = min(clip.rate_hz for clip in clips)
        rate_hz = min(min_clip_rate_hz, max_rate_hz)
        min_duration_clip = min(clips, key=lambda clip: clip.duration_s)
        if samples:
            samples = round(samples * rate_hz / min_clip_rate_hz)
        else:
            max_window_s = MAX_WINDOW_FRACTION * min_duration_clip.duration_s
            if has_vibration:
                # The shipped front end takes vibration a whole second at a time.
                max_window_s = max(max_window_s, 1) if is_cnn else max_window_s
            max_window_s = min(max_window_s, 1) if channels == ("vibration",) else max_window_s
            samples = round(
                rate_hz * next((s for s in WINDOWS_S if s <= max_window_s), max_window_s)
            )
            if channels == ("vibration",) and not is_cnn and self.front_end != "traits-1":
                samples = min(samples, MAX_VIBRATION_SAMPLES)
        if not MIN_WINDOW_SAMPLES <= samples <= MAX_WINDOW_SAMPLES:
            raise InputError(
                f"a window takes {MIN_WINDOW_SAMPLES} to {MAX_WINDOW_SAMPLES} samples, "
                f"not {samples}; the shortest recording is {min_duration_clip.location}"
            )
        speeds = [clip.rpm for clip in clips if clip.rpm]
        rpm = median(speeds) if len(speeds) == len(clips) else None
        return PreprocessingConfig(
            front_end=self.front_end,
            channels=channels,
            rate_hz=rate_hz,
            samples=samples,
            rate_stated=any(clip.recording.rate_hz_or_none for clip in clips),
            rpm=rpm,
            turns=max(1, round(samples / rate_hz * rpm / 60))
            if rpm and self.name == "dbn"
            else None,
        )


def _create_lazy_learner(module_name: str, function_name: str, *arguments: str) -> Learner:
    """Return a learner that imports `learners.<module_name>` only when it is called.

    It passes `arguments`, the examples and the options to that module's `function_name`.
    """

    def fit_model(examples: Examples, options: TrainingOptions) -> FittedModel:
        learner = getattr(import_module(f"{__package__}.learners.{module_name}"), function_name)
        fitted_model: FittedModel = learner(*arguments, examples, options)
        return fitted_model

    return fit_model


def _define_network(name: str, front_end: str) -> Architecture:
    """Return the `Architecture` of the PyTorch network `name`."""
    scaling_by_front_end = {
        "raw-1": scaling.fit_standard_scaling,
        "spectrum-1": scaling.fit_spectrum_scaling,
        features.FRONT_END: scaling.fit_envelope_scaling,
    }
    fit_scaling = scaling_by_front_end.get(front_end, scaling.fit_relevance_scaling)
    learner = _create_lazy_learner("networks", "fit_network", name)
    return Architecture(
        name, front_end, fit_scaling, learner, is_convolutional=name.endswith("cnn")
    )


def _define_estimator(name: str, front_end: str) -> Architecture:
    """Return the `Architecture` of the scikit-learn estimator `name`."""
    fit_scaling = scaling.fit_relevance_scaling if name == "svm" else scaling.fit_identity_scaling
    learner = _create_lazy_learner("estimators", f"fit_{name.replace('-', '_')}")
    return Architecture(name, front_end, fit_scaling, learner, supports_fine_tuning=False)


ARCHITECTURES = {
    architecture.name: architecture
    for architecture in (
        _define_network("cnn", features.FRONT_END),
        _define_network("spectrogram-cnn", "spectrogram-1"),
        _define_network("raw-cnn", "raw-1"),
        _define_network("mlp", "spectrum-1"),
        _define_estimator("tree", "spectrum-1"),
        _define_estimator("forest", "spectrum-1"),
        _define_network("small-mlp", "traits-1"),
        _define_estimator("boosted-tree", "traits-1"),
        _define_estimator("svm", "traits-1"),
        Architecture(
            "dbn", "orders-1", scaling.fit_spectrum_scaling, _create_lazy_learner("dbn", "fit_dbn")
        ),
    )
}
