"""Asks the shipped CNN for each fault's probability, no more often than it matters."""

from collections.abc import Mapping
from math import inf

from motord_drivers.signals import Samples
from motord_models.baseline.residuals import Residuals
from motord_models.features.feature_set import FeatureSet
from motord_models.inference.modulation_features import ModulationFrontEnd
from motord_models.inference.onnx_model import OnnxModel

MAX_AGE_S = 10
"""While nothing is undecided the CNN only gives a confidence, which need not be new each second.
Empirical.
"""


class FaultClassifier:
    def __init__(self, model: OnnxModel | None) -> None:
        """Without a `model`, the inputs are still built, and every rival wins."""
        self.model, self._front_end = model, ModulationFrontEnd()
        self._probabilities: Mapping[str, float] = {}
        self._asked_s = -inf

    def classify_features(
        self, features: FeatureSet, residuals: Residuals, *, is_undecided: bool
    ) -> tuple[Mapping[str, float], Samples | None]:
        """Return the CNN's probabilities by fault, and its inputs if they were built anew.

        Unless a fault `is_undecided`, cached probabilities up to `MAX_AGE_S` old are returned with
        None.
        """
        if not is_undecided and features.time_s - self._asked_s < MAX_AGE_S:
            return self._probabilities, None
        inputs, self._asked_s = self._front_end.build_inputs(features, residuals), features.time_s
        if self.model:
            values = self.model.predict_probabilities(inputs)[0].tolist()
            self._probabilities = dict(zip(self.model.info.classes, values, strict=True))
        return self._probabilities, inputs

    def get_last_probability(self, fault: str) -> float:
        """Return the CNN's cached probability of `fault`, or 1 if it has given none."""
        return self._probabilities.get(fault, 1)
