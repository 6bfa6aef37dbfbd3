"""Bearing configuration, and the defect frequencies that follow from it as shaft orders."""

from typing import Annotated, NamedTuple, Self

from pydantic import BeforeValidator, Field, PositiveFloat, model_validator

from motord_drivers.machinery import compute_defect_orders
from motord_drivers.settings import Settings
from motord_models.bearing_numbers import DIAMETERS_MM, estimate_ball_geometries, parse_basic_number

BALL_SLIP_TOLERANCE = 0.015
"""Relative tolerance of a defect order. Balls slip, so a peak deviates from its kinematic
frequency.
"""
BALL_COUNT_TOLERANCE = 0.25
"""Maximum difference between bpfo + bpfi, as published, and the integer ball count."""


class BearingDefect(NamedTuple):
    location: str
    order: float
    """Impacts per shaft revolution."""
    tolerance: float = BALL_SLIP_TOLERANCE

    def overlaps(self, other: BearingDefect) -> bool:
        """Return whether the tolerance bands of this defect's order and of `other`'s overlap."""
        combined_tolerance = self.order * self.tolerance + other.order * other.tolerance
        return abs(self.order - other.order) < combined_tolerance


class Bearing(Settings):
    """Rolling-element geometry. The two diameters share any one unit."""

    balls: Annotated[int, Field(ge=3, le=100)]
    ball_dia: PositiveFloat
    pitch_dia: PositiveFloat

    @model_validator(mode="after")
    def _validate_diameters(self) -> Self:
        if self.ball_dia >= self.pitch_dia:
            raise ValueError(
                f"ball_dia must be smaller than pitch_dia: got {self.ball_dia:g} "
                f"and {self.pitch_dia:g}"
            )
        return self

    @property
    def defects(self) -> list[BearingDefect]:
        """The outer-race, inner-race and ball defect orders that follow from the geometry."""
        orders = compute_defect_orders(self.balls, self.ball_dia / self.pitch_dia)
        return [BearingDefect(location, order) for location, order in orders.items()]


class BearingOrders(Settings):
    """Defect frequencies from the manufacturer's data, as multiples of the running speed."""

    bpfo: PositiveFloat
    bpfi: PositiveFloat
    bsf: PositiveFloat | None = None
    """Ball spin frequency. A ball defect makes two impacts per spin, one on each race."""

    @model_validator(mode="after")
    def _validate_orders(self) -> Self:
        """Raise `ValueError` unless `bpfo`, `bpfi` and `bsf` are consistent with one geometry."""
        if self.bpfo >= self.bpfi:
            raise ValueError(
                f"bpfo = {self.bpfo:g} must be less than bpfi = {self.bpfi:g}: are they swapped?"
            )
        ball_count = self.bpfo + self.bpfi
        if not 3 <= ball_count <= 100 or abs(ball_count - round(ball_count)) > BALL_COUNT_TOLERANCE:
            raise ValueError(
                f"bpfo and bpfi must add up to the number of balls, not {ball_count:g}: "
                "specify multiples of the running speed, not Hz"
            )
        ball_defect_order = compute_defect_orders(
            round(ball_count), (self.bpfi - self.bpfo) / ball_count
        )["ball"]
        if self.bsf and self.bsf > 2 / 3 * ball_defect_order:
            raise ValueError(
                f"bsf = {self.bsf:g} is too high: the ball spin order is about "
                f"{ball_defect_order / 2:.1f} here. "
                "Halve a value that counts the impacts on both races"
            )
        return self

    @property
    def defects(self) -> list[BearingDefect]:
        """The two race orders and, if `bsf` is given, the ball defect order: twice `bsf`."""
        races = [BearingDefect("outer_race", self.bpfo), BearingDefect("inner_race", self.bpfi)]
        return [*races, BearingDefect("ball", 2 * self.bsf)] if self.bsf else races


class BearingNumber(Settings):
    number: str
    """The designation as marked on the bearing, such as `6309-2RS C3`."""

    @model_validator(mode="after")
    def _validate_number(self) -> Self:
        """Raise `ValueError` unless `number` names one bearing in `DIAMETERS_MM`."""
        if not parse_basic_number(self.number):
            series = [
                [number for number in DIAMETERS_MM if number.startswith(prefix)]
                for prefix in ("62", "63")
            ]
            supported_ranges = " and ".join(f"{numbers[0]} to {numbers[-1]}" for numbers in series)
            raise ValueError(
                f"{self.number[:40]!r} is not one of the bearings {supported_ranges}: specify the "
                "manufacturer's { bpfo, bpfi } or { balls, ball_dia, pitch_dia }"
            )
        return self

    @property
    def defects(self) -> list[BearingDefect]:
        """The defect orders of every feasible geometry, with tolerances that cover its range."""
        defects = []
        for ball_count, ratios in estimate_ball_geometries(
            parse_basic_number(self.number) or ""
        ).items():
            min_ratio_orders, max_ratio_orders = (
                compute_defect_orders(ball_count, ratio) for ratio in ratios
            )
            for location in min_ratio_orders:
                order = (min_ratio_orders[location] + max_ratio_orders[location]) / 2
                defects.append(
                    BearingDefect(
                        location,
                        order,
                        BALL_SLIP_TOLERANCE + abs(min_ratio_orders[location] / order - 1),
                    )
                )
        # One geometry's ball order may overlap another's race order. Races fail far more often.
        races = [defect for defect in defects if defect.location != "ball"]
        return races + [
            candidate
            for candidate in defects
            if not any(candidate.overlaps(race) for race in races)
        ]


def _parse_bearing(value: object) -> object:
    """Validate `value` as a bearing number, a table of orders or a table of geometry.

    The model class is selected here, so that errors refer only to the form that was intended.
    """
    if isinstance(value, Bearing | BearingOrders | BearingNumber):
        return value
    if isinstance(value, str | int):
        return BearingNumber(number=str(value))
    if not isinstance(value, dict):
        raise ValueError(
            'expected a bearing number such as "6309", or a table of orders or geometry, '
            f"not {value!r:.40}"
        )
    for model_class in BearingOrders, BearingNumber:
        if {str(key).lower() for key in value} & model_class.model_fields.keys():
            if value.keys() & Bearing.model_fields.keys():
                raise ValueError(
                    "specify only one of number, { bpfo, bpfi } and { balls, ball_dia, pitch_dia }"
                )
            return model_class.model_validate(value)
    return Bearing.model_validate(value)


AnyBearing = Annotated[Bearing | BearingOrders | BearingNumber, BeforeValidator(_parse_bearing)]


class Bearings(Settings):
    drive_end: AnyBearing | None = None
    other_end: AnyBearing | None = None
