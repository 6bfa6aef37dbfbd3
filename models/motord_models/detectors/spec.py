"""What a detector declares. Payloads, tags, wording, plots and the manual are made from this."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from motord_models.baseline.residuals import Residuals
from motord_models.decision.indicator import IndicatorResult, IndicatorSpec, Thresholds
from motord_models.features.feature_set import FeatureSet
from motord_models.reasons import Reason
from motord_models.results import Level

Results = Iterable[IndicatorResult | Reason]


@dataclass(frozen=True)
class FaultSpec:
    name: str
    title: str
    needs: str
    """The sensors and settings, for the manual."""
    advice: Mapping[Level, str]
    """`{location}` stands for the words that `locations` gives, if the fault has a location."""
    indicators: tuple[IndicatorSpec, ...]
    detect: Callable[[FeatureSet, Residuals, Thresholds], Results]
    """A pure function. It gives a result for each indicator that it can estimate, and a reason
    for whatever keeps the fault from being ruled out."""
    locations: Mapping[str, str] | None = None
    is_wear: bool = True
    """Whether it is a defect of the machine. If not, it follows the process or the grid: its
    trend forecasts nothing, and ruling it out does not make a motor healthy."""
    can_accept: bool = True
    """Whether the plant may accept its present level as normal."""

    def format_advice(self, level: Level, location: str | None) -> str:
        """Return the advice for `level`, with the words for `location` filled in, if it has any."""
        return self.advice[level].format(location=(self.locations or {}).get(location or "", ""))


PHASES = {phase: f" of phase {phase}" for phase in "ABC"}
