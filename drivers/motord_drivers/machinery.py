"""Kinematics of bearings and driven machines, as orders: events per motor shaft revolution."""

from math import pi
from typing import Annotated, Literal

from pydantic import Field, PositiveFloat

from motord_drivers.settings import Settings

Supply = Literal["mains", "drive", "vector_drive"]


def compute_defect_orders(ball_count: int, ball_over_pitch: float) -> dict[str, float]:
    """Return BPFO, BPFI and twice the BSF as shaft orders, by defect location.

    `ball_over_pitch` is ball diameter over pitch diameter. The inner race rotates.
    """
    return {
        "outer_race": ball_count / 2 * (1 - ball_over_pitch),
        "inner_race": ball_count / 2 * (1 + ball_over_pitch),
        "ball": (1 - ball_over_pitch**2) / ball_over_pitch,
    }


class Belt(Settings):
    motor_pulley_mm: PositiveFloat
    driven_pulley_mm: PositiveFloat
    length_mm: PositiveFloat | None = None


class Gear(Settings):
    ratio: PositiveFloat
    """Input speed over output speed."""
    teeth: Annotated[int, Field(ge=1, le=1000)] | None = None
    """Tooth count of the input pinion."""


class Driven(Settings):
    """The driven machine. If both `belt` and `gear` are set, the belt drives the gearbox."""

    type: Literal["pump", "fan", "piston", "conveyor", "other"] = "other"
    blades: Annotated[int, Field(ge=1, le=200)] | None = None
    belt: Belt | None = None
    gear: Gear | None = None

    @property
    def orders(self) -> dict[str, float]:
        """Shaft order of each component, keyed by the fault location that a verdict reports."""
        orders, shaft_order = {}, 1.0
        if belt := self.belt:
            shaft_order = belt.motor_pulley_mm / belt.driven_pulley_mm
            if belt.length_mm:
                orders["belt"] = pi * belt.motor_pulley_mm / belt.length_mm
        if gear := self.gear:
            if gear.teeth:
                orders["gear"] = shaft_order * gear.teeth
            shaft_order /= gear.ratio
        orders["driven_shaft"] = shaft_order
        if self.blades:
            orders["blades"] = shaft_order * self.blades
        return orders
