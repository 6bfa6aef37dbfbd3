"""What a motor normally measures, at each speed and load.

A feature is learned over its first minute at an operating point and then never again, so a fault
cannot creep into it. Each feature is learned by itself, so a fault keeps out only its own.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import sqrt
from typing import NamedTuple

from motord_drivers.signals import Samples
from motord_models.conditioning.sequence_components import SensorSet, SequenceComponents
from motord_models.features.nameplate import compute_load_allowance_db
from motord_models.features.operating_point import OperatingPoint, find_nearest
from motord_models.motor import Motor

USABLE_AFTER_S, LEARNED_AFTER_S = 5, 60
"""The seconds of learning after which a feature is a reference, and is final. Empirical."""
MAX_BINS = 400
"""The most operating points that are learned. Further ones are ignored. Empirical."""
PRIOR_SPREAD_DB = 0.5
"""For a level that an earlier release stored without a spread. Typical of a steady machine."""
MAX_CREEP_DB = 3
"""The most that one second counts for over the mean, while a level is being learned. Empirical."""


class LearnedLevel(NamedTuple):
    """A level that the baseline keeps, so that growth warns before the limit for any motor."""

    key: str
    rise_db: float
    min_warning_db: float
    """However far it has risen, a lower level is harmless."""
    allowance_db: float
    """How much higher a healthy motor may measure at another speed or load."""


class Reference(NamedTuple):
    """What a level is expected to be, at most, at the present operating point."""

    mean: float
    spread: float
    """The standard deviation. For a prediction, it includes what another point may add."""


@dataclass(slots=True)
class BaselineBin:
    """The count, mean and spread of each scalar feature at one operating point, by its key."""

    supply_hz: float
    amps: float | None
    sensors: SensorSet | None = None
    age_s: int = 0
    means: dict[str, float] = field(default_factory=dict)
    seconds: dict[str, int] = field(default_factory=dict)
    spreads: dict[str, float] = field(default_factory=dict)

    def get_reference(self, key: str) -> Reference | None:
        """Return the mean and spread of `key`, or None until it has `USABLE_AFTER_S` of data."""
        if self.seconds.get(key, 0) < USABLE_AFTER_S:
            return None
        return Reference(self.means[key], self.spreads.get(key, PRIOR_SPREAD_DB))

    def is_final(self, key: str) -> bool:
        """Return whether `key` has `LEARNED_AFTER_S` of data, after which it is not updated."""
        return self.seconds.get(key, 0) >= LEARNED_AFTER_S

    def add_value(self, key: str, value: float) -> int:
        """Update the mean and the spread by Welford's method, and return the new count."""
        count, mean = self.seconds.get(key, 0) + 1, self.means.get(key, value)
        self.means[key], self.seconds[key] = mean + (value - mean) / count, count
        deviations = (count - 1) * self.spreads.get(key, 0) ** 2
        deviations += (value - mean) * (value - self.means[key])
        self.spreads[key] = sqrt(max(deviations, 0) / count)
        return count


@dataclass(slots=True)
class Signature:
    """The upper envelope of the driven machine's spectrum, at one speed and load."""

    supply_hz: float
    amps: float | None
    levels_db: list[int]
    components: list[tuple[float, float]]
    """Frequency over the line frequency, and level in dB."""
    broadband_db: float
    window_count: int = 0


@dataclass(slots=True)
class ReferenceSpectrum:
    """The level and the spread of one sensor's wideband spectrum, at one speed and load."""

    supply_hz: float
    amps: float | None
    carrier_db: float
    levels_db: Samples
    spreads_db: Samples
    count: int = 1


@dataclass(slots=True)
class Baseline:
    bins: list[BaselineBin] = field(default_factory=list)
    signatures: list[Signature] = field(default_factory=list)
    spectra: dict[str, list[ReferenceSpectrum]] = field(default_factory=dict)
    """By sensor."""
    is_trusted: bool = False
    """The user says that the motor was healthy, so its steady unbalance is no short."""
    accepted: dict[str, float] = field(default_factory=dict)
    """The levels that the plant has accepted, by `fault.indicator`."""
    accepted_components: list[tuple[float, float]] = field(default_factory=list)
    """Accepted components of the load, each with the level to measure a rise from."""
    accepted_sequence: SequenceComponents | None = None
    """The currents with an accepted change of the negative sequence, which has a direction."""
    revision: int = 0
    """Rises whenever a value becomes usable or final, which is when it is worth saving."""

    def list_bins_with(self, key: str) -> list[BaselineBin]:
        """Return the bins in which `key` is usable, oldest first."""
        return [item for item in self.bins if item.seconds.get(key, 0) >= USABLE_AFTER_S]

    def find_bin(self, point: OperatingPoint) -> BaselineBin | None:
        """Return the nearest bin with the sensors of `point`, within speed and load tolerance."""
        return find_nearest([item for item in self.bins if item.sensors == point.sensors], point, 1)

    def find_neighbours(
        self, key: str, point: OperatingPoint, local: BaselineBin | None
    ) -> list[BaselineBin]:
        """Return the nearest other bin that has `key`, and the oldest.

        Without the oldest, a fault could creep from each new operating point to the next.
        """
        others = [item for item in self.list_bins_with(key) if item is not local]
        return [others[0], nearest] if (nearest := find_nearest(others, point)) else others[:1]

    def get_max_mean(self, key: str) -> float | None:
        """Return the highest usable mean of `key` over all bins, or None."""
        return max((item.means[key] for item in self.list_bins_with(key)), default=None)

    def add_values(
        self, point: OperatingPoint, local: BaselineBin | None, values: Mapping[str, float]
    ) -> None:
        """Add one second of `values` to the bin `local` at `point`, skipping keys that are final.

        If `local` is None, drop the bins of one second and create a new one, up to `MAX_BINS`.
        Increments `revision` when a key becomes usable or final.
        """
        if local is None:
            # A bin that was only passed through is not worth keeping.
            self.bins = [item for item in self.bins if item.age_s > 1]
            if len(self.bins) >= MAX_BINS:
                return
            self.bins.append(local := BaselineBin(*point))
        local.age_s = min(local.age_s + 1, LEARNED_AFTER_S)
        for key, value in values.items():
            if not local.is_final(key):
                self.revision += local.add_value(key, value) in (USABLE_AFTER_S, LEARNED_AFTER_S)

    def mark_trusted(self) -> None:
        """Set `is_trusted`, and make every bin's values final, however briefly measured."""
        self.is_trusted = True
        for item in self.bins:
            item.age_s, item.seconds = LEARNED_AFTER_S, dict.fromkeys(item.seconds, LEARNED_AFTER_S)


def predict_level(
    neighbours: Sequence[BaselineBin],
    key: str,
    allowance_db: float,
    load: tuple[Motor, float | None] | None = None,
) -> Reference | None:
    """Predict the highest healthy level of `key` at a new operating point from its `neighbours`.

    `allowance_db` is what another point may add. With `load`, the motor and its present current, a
    heavier load adds to that.
    """
    predictions = []
    for neighbour in neighbours:
        if reference := neighbour.get_reference(key):
            added_db = allowance_db + (
                compute_load_allowance_db(*load, neighbour.amps) if load else 0
            )
            predictions.append(
                Reference(reference.mean + added_db, reference.spread + added_db / 2)
            )
    return min(predictions, default=None)
