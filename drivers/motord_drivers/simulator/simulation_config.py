"""The simulation's configuration: nameplate, supply, load, faults and sensors."""

from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, NonNegativeFloat, PositiveFloat, model_validator

from motord_drivers.machinery import Driven, Supply
from motord_drivers.settings import Settings

# The default and maximum severity of each fault type.
SEVERITIES = {
    "stator_turn": (0.1, 0.5),  # fraction of one phase's turns
    "unbalance": (0.05, 0.2),  # negative- over positive-sequence supply voltage
    "phase_loss": (1.0, 1.0),
    "rotor_bar": (2.0, 6.0),  # broken bars
    "eccentricity": (0.4, 0.9),  # fraction of the air gap
    "bearing": (0.7, 1.0),  # 1 is an audible spall
    "load_oscillation": (0.2, 1.0),  # torque amplitude over rated torque
    "overload": (0.3, 0.6),  # torque beyond rated, over rated torque
    "stall": (1.0, 1.0),
    "underload": (0.9, 1.0),  # fraction of the load that is lost
    "supply_voltage": (0.15, 0.3),  # sag, over rated voltage
}
PHASES = ("A", "B", "C")
LOCATIONS = {
    "stator_turn": PHASES,
    "phase_loss": PHASES,
    "bearing": ("outer_race", "inner_race", "ball"),
    "load_oscillation": ("belt", "gear", "driven_shaft", "blades", "flow"),
}


def _validate_time_order(
    points: tuple[tuple[float, float], ...],
) -> tuple[tuple[float, float], ...]:
    if not points or any(current[0] < previous[0] for previous, current in pairwise(points)):
        times_s = [point[0] for point in points]
        raise ValueError(f"expected [time_s, value] points in time order, got times {times_s}")
    return points


Load = Annotated[float, Field(ge=0, le=1.5)]
SupplyHz = Annotated[float, Field(ge=10, le=120)]
SmallFraction = Annotated[float, Field(ge=0, le=0.5)]
Voltage = Annotated[float, Field(ge=0.5, le=1.3)]
TIME_ORDER_VALIDATOR = AfterValidator(_validate_time_order)


class Dip(Settings):
    start_s: NonNegativeFloat
    duration_s: PositiveFloat = 0.2
    depth: Annotated[float, Field(gt=0, lt=1)] = 0.2
    phases: Literal["A", "B", "C", "AB", "BC", "CA", "ABC"] = "A"


class Cycle(Settings):
    """A periodic two-level load, such as a press or a compressor that loads and unloads."""

    period_s: PositiveFloat
    load: Load
    """Torque over rated torque, during `duty` of each period."""
    duty: Annotated[float, Field(gt=0, lt=1)] = 0.5


class SimulatedFault(Settings):
    type: str
    severity: PositiveFloat | None = None
    location: str | None = None
    start_s: NonNegativeFloat = 0
    grow_s: NonNegativeFloat = 0
    """Duration of the linear ramp from zero to full severity."""
    end_s: PositiveFloat | None = None
    frequency_hz: Annotated[float, Field(gt=0, le=25)] | None = None
    """Frequency of a load oscillation. Without it or `location`, it is drawn from the seed."""

    @model_validator(mode="after")
    def _validate_fault(self) -> Self:
        """Reject a `type`, `severity` or `location` that the simulator does not support."""
        if self.type not in SEVERITIES:
            raise ValueError(
                f"unknown fault type {self.type!r}; choose from {', '.join(SEVERITIES)}"
            )
        if self.full_severity > (max_severity := SEVERITIES[self.type][1]):
            raise ValueError(
                f"severity is {self.full_severity:g}, "
                f"but {self.type} allows at most {max_severity:g}"
            )
        allowed_locations = LOCATIONS.get(self.type, ())
        if self.location and self.location not in allowed_locations:
            raise ValueError(
                f"location {self.location!r} is invalid for {self.type}; "
                f"valid locations: {', '.join(allowed_locations) or 'none'}"
            )
        return self

    @property
    def full_severity(self) -> float:
        return self.severity or SEVERITIES[self.type][0]

    @property
    def resolved_location(self) -> str | None:
        """`location`, or else the fault type's default location if it has one."""
        if self.type == "load_oscillation":
            return self.location
        return self.location or LOCATIONS.get(self.type, (None,))[0]


class SimulationConfig(Settings):
    rate_hz: Annotated[float, Field(ge=200, le=200_000)] = 10_000
    seed: Annotated[int, Field(ge=0)] = 0
    """Seeds the noise and the manufacturing variation between motors with the same nameplate."""

    poles: Annotated[int, Field(ge=2, le=24, multiple_of=2)] = 4
    rated_hz: SupplyHz = 50
    rated_slip: Annotated[float, Field(ge=0.004, le=0.1)] = 0.06
    rated_amps: PositiveFloat = 1.9
    rated_volts: PositiveFloat = 415
    inertia_s: Annotated[float, Field(ge=0.03, le=1000)] | None = None
    """Kinetic energy of motor and load over rated power. A direct start takes about twice this."""
    rotor_bars: Annotated[int, Field(ge=8, le=200)] = 28
    bearing_balls: Annotated[int, Field(ge=3, le=100)] = 9
    bearing_ball_over_pitch: Annotated[float, Field(gt=0, lt=1)] = 0.2034

    load: Load | Annotated[tuple[tuple[float, Load], ...], TIME_ORDER_VALIDATOR] = 0.75
    """Torque over rated torque: a number, or linearly interpolated [time_s, value] points."""
    load_swing: SmallFraction = 0
    """RMS of slow random load variation, over rated torque."""
    shocks: Annotated[float, Field(ge=0, le=1)] = 0
    """Typical amplitude of load shocks, as in a crusher, over rated torque."""
    cycle: Cycle | None = None
    driven: Driven | None = None
    """Adds the driven machine's inherent torque pulsations and turbulence."""

    supply: Supply | None = None
    """Defaults to a V/f drive if `supply_hz` is set, and otherwise to the mains."""
    supply_hz: (
        SupplyHz | Annotated[tuple[tuple[float, SupplyHz], ...], TIME_ORDER_VALIDATOR] | None
    ) = None
    """The VFD's frequency set point, in the same format as `load`."""
    hunting_hz: Annotated[float, Field(ge=0, le=5)] = 0
    """RMS variation of the set point, caused by a hunting process controller."""
    stops: tuple[tuple[NonNegativeFloat, NonNegativeFloat], ...] = ()
    """[stop_s, start_s] pairs."""
    start: Literal["direct", "star_delta", "soft"] = "direct"
    wander_hz: SmallFraction = 0.02
    voltage: Voltage | Annotated[tuple[tuple[float, Voltage], ...], TIME_ORDER_VALIDATOR] = 1
    """Mains voltage over rated voltage, in the same format as `load`."""
    supply_unbalance: (
        SmallFraction | Annotated[tuple[tuple[float, SmallFraction], ...], TIME_ORDER_VALIDATOR]
    ) = 0.003
    dips: tuple[Dip, ...] = ()
    flicker: SmallFraction = 0.0002
    """RMS of fast voltage fluctuations, over rated voltage."""
    ripple_control: SmallFraction = 0
    """The utility's signalling tone, which comes in bursts, over rated voltage."""
    harmonics: SmallFraction = 0.02
    """The fifth harmonic over rated current. The seventh and eleventh are proportional to it."""
    reversed_order: bool = False
    faults: tuple[SimulatedFault, ...] = ()

    anti_alias: bool = True
    """If false, VFD switching and rotor slot harmonics alias into the sampled band."""
    gain_error: SmallFraction = 0.005
    offset: SmallFraction = 0.003
    noise: Annotated[float, Field(ge=0, le=10)] = 0.002
    """RMS, like `offset` and `full_scale` a multiple of the signal's rated peak."""
    full_scale: PositiveFloat = 8
    adc_bits: Annotated[int, Field(ge=2, le=24)] = 16

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        """Reject `supply_hz` on the mains, and a fault at a component missing from `driven`."""
        if self.supply == "mains" and self.supply_hz:
            raise ValueError('supply_hz is a VFD set point; with supply = "mains", set rated_hz')
        allowed_locations = {"flow", None, *(self.driven or Driven()).orders}
        for fault in self.faults:
            if fault.type == "load_oscillation" and fault.location not in allowed_locations:
                raise ValueError(
                    f"fault location {fault.location!r} requires that component in `driven`"
                )
        return self

    @property
    def supply_type(self) -> Supply:
        return self.supply or ("drive" if self.supply_hz else "mains")

    @property
    def rated_rpm(self) -> float:
        return 120 * self.rated_hz / self.poles * (1 - self.rated_slip)
