"""Runs a user's model beside the built-in detectors. It can add a warning but not suppress one."""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from math import ceil

import numpy as np

from motord_drivers.errors import InputError
from motord_drivers.signals import Role, Samples
from motord_models.decision.finding import Diagnosis, create_finding
from motord_models.decision.indicator import (
    Estimate,
    IndicatorResult,
    IndicatorSpec,
    Threshold,
    evaluate_indicator,
)
from motord_models.dsp.supply_tracker import STEP_S
from motord_models.inference.onnx_model import OnnxModel
from motord_models.inference.preprocessing import MAX_SPEED_RATIO, repair_window
from motord_models.inference.scalar_features import Feature
from motord_models.inference.training_domain import TrainingDomain
from motord_models.reasons import OVERLOADED, Reason

MAX_WARNING_THRESHOLD, MAX_REPORTED_PROBABILITY = 0.5, 0.999
"""A class identifies a fault but not its severity, so its probability stays below the alarm limit.
"""
MIN_HEALTHY_PROBABILITY_RATIO = 1.5
MAX_WINDOW_COUNT = 5
PROBABILITY = IndicatorSpec(
    "model_probability",
    "Model probability",
    "ratio",
    Threshold(MAX_WARNING_THRESHOLD, 1),
    "The probability that a user's model gives one of its classes",
    # The model reports only within its training domain, so any speed and load will do.
    is_load_independent=True,
)


NOT_STEADY = Reason("not_running", "the motor is not running steadily")
FAILED_SENSOR = Reason("no_signal", "a current sensor has failed")
FLAT_SIGNAL = Reason("no_signal", "a signal that the model needs is flat or unreadable")


class CustomModel:
    def __init__(self, model: OnnxModel, roles: Mapping[str, Sequence[Role]]) -> None:
        """Raise `InputError` unless one source in `roles` has every channel that `model` needs."""
        self._model, self._training_domain = model, TrainingDomain.from_model(model)
        self._preprocessing = self._training_domain.recipe
        self.fault_classes = model.fault_classes
        required_roles, wired_roles = (
            self._preprocessing.channels,
            [role for group in roles.values() for role in group],
        )
        sources = [source for source, group in roles.items() if set(required_roles) <= set(group)]
        if not sources:
            missing = ", ".join(role for role in required_roles if role not in wired_roles)
            cause = f"there is no {missing}" if missing else "they come from different sources"
            raise InputError(
                f"model {model.info.name} needs the channels {', '.join(required_roles)}, "
                f"but {cause}; this motor has {', '.join(wired_roles)}"
            )
        self._source, self._reported_class = sources[0], self.fault_classes[0]
        self._rows = [roles[self._source].index(role) for role in required_roles]
        self._rate_hz = self._preprocessing.rate_hz
        self._steps: deque[Samples] = deque()

    def connect_source(self, source: str, rate_hz: float) -> None:
        """Size the buffer if `source` feeds the model. Too low a `rate_hz` raises `InputError`."""
        if source == self._source:
            self._rate_hz = self._preprocessing.resolve_sample_rate(rate_hz)
            window_s = self._preprocessing.compute_window_length(self._rate_hz) / rate_hz
            max_window_s = max(window_s * (MAX_SPEED_RATIO if self._preprocessing.turns else 1), 1)
            self._steps = deque(maxlen=ceil(max_window_s / STEP_S) + 1)

    def clear_buffer(self, source: str) -> None:
        """Discard the buffered steps if `source` feeds the model."""
        if source == self._source:
            self._steps.clear()

    def buffer_step(self, source: str, raw: Samples) -> None:
        """Buffer the model's channels of `raw` if `source` feeds the model."""
        if source == self._source:
            self._steps.append(raw[self._rows])

    def extend_diagnosis(self, diagnosis: Diagnosis, *, shed: bool = False) -> Diagnosis:
        """Return `diagnosis` with the model's findings, or the reason that it has none.

        `shed` skips inference, for load shedding.
        """
        outcome = self._classify_buffer(diagnosis, shed=shed)
        findings = dict(diagnosis.findings)
        if isinstance(outcome, Reason):
            unassessed = dict.fromkeys(self.fault_classes, create_finding([outcome]))
            is_healthy = diagnosis.is_healthy and not outcome.is_suspect
            return replace(diagnosis, findings=unassessed | findings, is_healthy=is_healthy)
        for name in self.fault_classes:
            built_in = findings.get(name) or create_finding([])
            finding = create_finding([*built_in.results, *built_in.reasons, *outcome.get(name, [])])
            # What the built-in detector lacks does not keep the model from ruling its class out.
            findings[name] = (
                replace(finding, coverage="checked", reason=None)
                if not finding.is_suspect
                else finding
            )
        raised = {
            name: results[-1].estimate.value
            for name, results in outcome.items()
            if len(results) > 1
        }
        # The classes exclude each other, so a new class's alarm replaces the last one's.
        for cause, name in product(raised, outcome.keys() - raised.keys()):
            reassigned = {**findings[name].reassigned, PROBABILITY.name: cause}
            findings[name] = replace(findings[name], reassigned=reassigned)
        return replace(
            diagnosis,
            state="running",
            findings=findings,
            is_healthy=not any(finding.is_suspect for finding in findings.values()),
            probabilities={**diagnosis.probabilities, **raised},
        )

    def _classify_buffer(
        self, diagnosis: Diagnosis, *, shed: bool
    ) -> dict[str, list[IndicatorResult]] | Reason:
        """Classify the buffered windows. Return the results by class, or why there are none."""
        if diagnosis.state in ("stopped", "transient") or diagnosis.has_failed_current:
            self._steps.clear()
            return FAILED_SENSOR if diagnosis.state not in ("stopped", "transient") else NOT_STEADY
        if shed:
            return OVERLOADED
        rpm = diagnosis.measurements.speed_rpm
        length = self._preprocessing.compute_window_length(self._rate_hz, rpm)
        buffered_count = sum(step.shape[1] for step in self._steps)
        if buffered_count < length:
            text = f"the model needs {length / self._rate_hz:.2g} s of steady running"
            return Reason("needs_time", text)
        window_count = max(
            1, min(MAX_WINDOW_COUNT, min(buffered_count, round(self._rate_hz)) // length)
        )
        signal = repair_window(np.hstack(self._steps)[:, -window_count * length :])
        outcome = (
            FLAT_SIGNAL
            if signal is None
            else self._classify_windows(np.split(signal, window_count, axis=1), diagnosis)
        )
        # A motor that the model cannot classify is not reported as healthy.
        return outcome._replace(is_suspect=True) if isinstance(outcome, Reason) else outcome

    def _classify_windows(
        self, windows: list[Samples], diagnosis: Diagnosis
    ) -> dict[str, list[IndicatorResult]] | Reason:
        preprocessing, rate_hz, rpm = (
            self._preprocessing,
            self._rate_hz,
            diagnosis.measurements.speed_rpm,
        )
        window_features = [
            preprocessing.compute_scalar_features(window, rate_hz) for window in windows
        ]
        features = [
            sorted(series, key=_get_feature_value)[len(windows) // 2]
            for series in zip(*window_features, strict=True)
        ]
        if domain_mismatch := self._training_domain.describe_out_of_distribution(features):
            return Reason("ambiguous", domain_mismatch)
        rows = [preprocessing.compute_model_input(window, rate_hz, rpm) for window in windows]
        if not (inputs := [row for row in rows if row is not None]):
            return Reason("not_running", "the model's channels do not show steady running")
        probabilities = self._model.predict_probabilities(np.stack(inputs)).mean(axis=0).tolist()
        by_class = dict(zip(self._model.info.classes, probabilities, strict=True))
        return self._evaluate_probabilities(by_class, features, diagnosis)

    def _evaluate_probabilities(
        self, probabilities: dict[str, float], features: list[Feature], diagnosis: Diagnosis
    ) -> dict[str, list[IndicatorResult]] | Reason:
        """Return the results by class, with `features` as evidence, or why they are ambiguous."""
        healthy = sum(probabilities[name] for name in self._training_domain.healthy)
        threshold = Threshold(min(max(healthy, 1 / len(probabilities)), MAX_WARNING_THRESHOLD), 1)
        top_class = max(self.fault_classes, key=probabilities.__getitem__)
        # Hysteresis: two alternating classes would never outlast the on-delay.
        if probabilities[self._reported_class] < max(
            threshold.warning, probabilities[top_class] / 2
        ):
            self._reported_class = top_class
        name, supporting = self._reported_class, []
        probability = min(probabilities[name], MAX_REPORTED_PROBABILITY)
        if name in diagnosis.findings and diagnosis.findings[name].is_exceeded:
            probability = (
                0  # A built-in detector reports this fault type; its alarm stays as it is.
            )
        elif probability >= threshold.warning:
            if not (evidence := self._training_domain.select_evidence(name, features)):
                return Reason(
                    "ambiguous", f"the model predicts {name}, but no measurement supports it"
                )
            supporting = [_create_supporting_result(feature, limit) for feature, limit in evidence]
        elif healthy < min(
            MAX_WARNING_THRESHOLD, MIN_HEALTHY_PROBABILITY_RATIO * probabilities[top_class]
        ):
            return Reason("ambiguous", "the model cannot choose between its classes")
        # Only a normal result clears an alarm, so each unlikely class gets one too.
        values = {
            other: value
            for other in self.fault_classes
            if (value := probabilities[other]) < threshold.warning
        }
        results = {
            other: [evaluate_indicator(PROBABILITY, Estimate(value, 0), threshold)]
            for other, value in (values | {name: probability}).items()
        }
        return results | {name: supporting + results[name]}


def _create_supporting_result(feature: Feature, limit: float) -> IndicatorResult:
    spec = IndicatorSpec(
        feature.name, feature.name, feature.unit, Threshold(limit), "", role="supporting"
    )
    return evaluate_indicator(
        spec, Estimate(feature.value, 0, feature.frequency_hz), spec.threshold
    )


def _get_feature_value(feature: Feature) -> float:
    return feature.value
