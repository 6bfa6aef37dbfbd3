"""The nameplate and other configured properties of a motor. Every field is optional."""

from typing import Annotated, Self

from pydantic import Field, PositiveFloat, model_validator

from motord_drivers.machinery import Driven, Supply
from motord_drivers.settings import Settings
from motord_models.bearings import AnyBearing, BearingDefect, Bearings

MAX_RATED_SLIP = 0.15
MAINS_TOLERANCE_HZ = 0.6


class LimitSettings(Settings):
    warning: float | None = None
    alarm: float | None = None


class Motor(Settings):
    description: Annotated[str, Field(max_length=200)] | None = None
    poles: Annotated[int, Field(ge=2, le=24, multiple_of=2)] | None = None
    rated_hz: Annotated[float, Field(ge=10, le=120)] | None = None
    rated_rpm: PositiveFloat | None = None
    rated_amps: PositiveFloat | None = None
    rated_volts: PositiveFloat | None = None
    """Line to line."""
    rated_kw: PositiveFloat | None = None
    service_factor: Annotated[float, Field(ge=1, le=2)] = 1
    supply: Supply | None = None
    """If None, a line frequency other than 50 or 60 Hz implies a VFD of unknown type."""
    rpm: PositiveFloat | None = None
    """The actual shaft speed, where it is fixed and known."""
    rotor_bars: Annotated[int, Field(ge=8, le=200)] | None = None
    bearing: AnyBearing | None = None
    """The default for an end that `bearings` does not specify."""
    bearings: Bearings | None = None
    driven: Driven | None = None
    max_start_s: Annotated[float, Field(ge=1, le=600)] = 20
    min_load: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Torque over rated torque."""
    off: tuple[str, ...] = ()
    """Fault types that the user has disabled."""
    limits: dict[str, LimitSettings] = Field(default_factory=dict)
    """Threshold overrides, by indicator name."""

    @model_validator(mode="after")
    def _validate_rated_speed(self) -> Self:
        """Raise `ValueError` if the nameplate gives a slip outside 0 to `MAX_RATED_SLIP`."""
        slip = self.rated_slip
        if slip is not None and not 0 < slip <= MAX_RATED_SLIP:
            raise ValueError(
                f"rated_rpm {self.rated_rpm:g} is not just below the synchronous speed of "
                f"{2 * (self.pole_pairs or 1)} poles at {self.rated_hz:g} Hz"
            )
        return self

    @property
    def pole_pairs(self) -> int | None:
        """From `poles`, else from `rated_hz` and `rated_rpm`, else None."""
        if self.poles:
            return self.poles // 2
        if self.rated_hz and self.rated_rpm:
            return max(1, int(60 * self.rated_hz / self.rated_rpm))
        return None

    @property
    def rated_slip(self) -> float | None:
        """The nameplate slip as a fraction of synchronous speed, or None if it is not given."""
        if self.rated_hz and self.rated_rpm and (pairs := self.pole_pairs):
            return 1 - self.rated_rpm * pairs / (60 * self.rated_hz)
        return None

    @property
    def rated_slip_hz(self) -> float | None:
        return self.rated_slip * self.rated_hz if self.rated_slip and self.rated_hz else None

    @property
    def defects(self) -> list[BearingDefect]:
        """The distinct defect orders of the configured bearings at both ends."""
        configured = self.bearings or Bearings()
        ends = configured.drive_end or self.bearing, configured.other_end or self.bearing
        return list(dict.fromkeys(defect for end in ends if end for defect in end.defects))

    def is_on_drive(self, supply_hz: float) -> bool:
        """Return whether a VFD feeds the motor: from `supply` if set, or else from `supply_hz`."""
        if self.supply:
            return self.supply != "mains"
        return min(abs(supply_hz - 50), abs(supply_hz - 60)) > MAINS_TOLERANCE_HZ
