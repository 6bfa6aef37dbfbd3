"""A sensor's input channel and scaling: transformer ratio and sensitivity, as on their labels."""

import re
from typing import Annotated, NamedTuple, Self

from pydantic import AfterValidator, Field, model_validator

from motord.config.error_locations import ConfigKeyError
from motord_drivers.settings import Settings
from motord_drivers.signals import UNITS, WiredRole

MAX_CHANNEL = 4095
MAX_FACTOR = 1e9
MAX_TRIM_FACTOR = 2
STANDARD_GRAVITY = 9.80665

# By unit on a label: the pipeline's unit, and the conversion factor to it.
LABEL_UNITS = {
    "V": ("V", 1.0),
    "kV": ("V", 1e3),
    "mV": ("V", 1e-3),
    "uV": ("V", 1e-6),
    "A": ("A", 1.0),
    "kA": ("A", 1e3),
    "mA": ("A", 1e-3),
    "Nm": ("Nm", 1.0),
    "kNm": ("Nm", 1e3),
    "g": ("g", 1.0),
    "m/s2": ("g", 1 / STANDARD_GRAVITY),
}
SENSITIVITY_EXAMPLES = {"A": "100 mV/A", "V": "10 mV/V", "Nm": "50 mV/Nm", "g": "100 mV/g"}
_QUANTITY_PATTERN = rf"(\d+\.?\d*|\.\d+)?({'|'.join(LABEL_UNITS)})?"
_QUANTITY_PAIR = re.compile(f"{_QUANTITY_PATTERN}[:/]{_QUANTITY_PATTERN}", re.IGNORECASE | re.ASCII)
_UNIT_NORMALIZATION = str.maketrans("\N{MICRO SIGN}\N{GREEK SMALL LETTER MU}²", "uu2", "()^·")

Channel = Annotated[int, Field(ge=0, le=MAX_CHANNEL, strict=True)]


class LabelQuantity(NamedTuple):
    size: float
    unit: str | None


def _parse_quantity_pair(text: str, example: str) -> tuple[LabelQuantity, LabelQuantity]:
    """Parse `text` such as `100:5` or `100 mV/A` into two quantities in the pipeline's units.

    `example` is quoted in the `ValueError` for invalid text.
    """
    match = _QUANTITY_PAIR.fullmatch("".join(text.translate(_UNIT_NORMALIZATION).split()))
    if not match or not (match[1] or match[2]) or not (match[3] or match[4]):
        hint = ", with a decimal point and no comma" if "," in text else ""
        raise ValueError(f"cannot read {text[:40]!r}: write it like {example!r}{hint}")
    units = {name.lower(): unit for name, unit in LABEL_UNITS.items()}
    quantities = []
    for number, name in match.group(1, 2), match.group(3, 4):
        unit, size = units[name.lower()] if name else (None, 1.0)
        quantities.append(LabelQuantity(float(number or 1) * size, unit))
    if not all(1 / MAX_FACTOR < quantity.size < MAX_FACTOR for quantity in quantities):
        raise ValueError(f"{text[:40]!r} has a number that is 0 or out of range")
    return quantities[0], quantities[1]


def _parse_ratio(text: str) -> LabelQuantity:
    """Parse a transformer ratio such as `100:5` into primary divided by secondary."""
    primary, secondary = _parse_quantity_pair(text, "100:5")
    if primary.unit and secondary.unit and primary.unit != secondary.unit:
        raise ValueError(f"{text!r} is a sensor's sensitivity: give it as sensitivity")
    return LabelQuantity(primary.size / secondary.size, primary.unit or secondary.unit)


def _parse_sensitivity(text: str) -> LabelQuantity:
    """Parse a sensitivity such as `100 mV/A` into measured units per volt of sensor output."""
    output, measured = _parse_quantity_pair(text, "100 mV/A")
    if output.unit != "V":
        output, measured = measured, output
    if output.unit != "V" or not measured.unit:
        raise ValueError(f"{text!r} must give volts for what is measured, like '100 mV/A'")
    return LabelQuantity(measured.size / output.size, measured.unit)


def _validate_ratio(text: str) -> str:
    """Return `text` if it is a valid ratio of at least 1; otherwise raise `ValueError`."""
    if _parse_ratio(text).size < 1:
        raise ValueError(f"{text!r} is a step-up ratio: give the primary first, like '100:5'")
    return text


def _validate_sensitivity(text: str) -> str:
    _parse_sensitivity(text)
    return text


class SensorSettings(Settings):
    source: str
    scale: float = Field(default=1.0, ge=-MAX_FACTOR, le=MAX_FACTOR)
    """Engineering units per volt. A negative value corrects a reversed clamp."""
    ratio: Annotated[str, AfterValidator(_validate_ratio)] | None = None
    """The ratio of a current or voltage transformer upstream of the sensor."""
    sensitivity: Annotated[str, AfterValidator(_validate_sensitivity)] | None = None

    @property
    def units_per_volt(self) -> float:
        ratio = _parse_ratio(self.ratio).size if self.ratio else 1
        return (
            self.scale
            * ratio
            * (_parse_sensitivity(self.sensitivity).size if self.sensitivity else 1)
        )

    @model_validator(mode="after")
    def _validate_scale(self) -> Self:
        if self.scale == 0:
            raise ValueError("scale must not be 0")
        if self.sensitivity and not 1 / MAX_TRIM_FACTOR <= abs(self.scale) <= MAX_TRIM_FACTOR:
            raise ValueError(
                "scale and sensitivity would both convert the volts: remove one. With a "
                f"sensitivity, scale only reverses or trims: its magnitude {abs(self.scale):g} "
                f"must be from {1 / MAX_TRIM_FACTOR} to {MAX_TRIM_FACTOR}"
            )
        if abs(self.units_per_volt) > MAX_FACTOR:
            raise ValueError(
                f"scale, ratio and sensitivity multiply to {self.units_per_volt:g} units per volt; "
                f"the maximum is {MAX_FACTOR:g}"
            )
        return self

    def check_units(self, role: WiredRole, key: str) -> None:
        """Raise `ConfigKeyError` for the motor's `key` if a unit is incompatible with `role`."""
        unit = None if role == "flux" else UNITS[role]
        if self.ratio and unit not in ("A", "V"):
            raise ConfigKeyError([key, "ratio"], f"{role} has no transformer: give scale")
        if self.ratio and _parse_ratio(self.ratio).unit not in (None, unit):
            raise ConfigKeyError(
                [key, "ratio"], f"{self.ratio!r} does not fit {role}, which is in {unit}"
            )
        if self.sensitivity and _parse_sensitivity(self.sensitivity).unit != unit:
            remedy = f"write it like {SENSITIVITY_EXAMPLES[unit]!r}" if unit else "give scale"
            raise ConfigKeyError(
                [key, "sensitivity"], f"{self.sensitivity!r} does not fit {role}: {remedy}"
            )


class ChannelSettings(SensorSettings):
    channel: Channel


class PhaseChannels(SensorSettings):
    """Identical sensors on up to three phases, in the order a, b, c."""

    channels: tuple[Channel, ...]

    @model_validator(mode="after")
    def _validate_channel_count(self) -> Self:
        if not 1 <= len(self.channels) <= 3:
            raise ConfigKeyError(
                ["channels"], f"must list 1 to 3 channels, like [0, 1, 2], not {len(self.channels)}"
            )
        return self

    def split_phases(self) -> list[ChannelSettings]:
        """Return one `ChannelSettings` per phase, all with this group's source and scaling."""
        shared = self.model_dump(exclude={"channels"})
        return [ChannelSettings(channel=channel, **shared) for channel in self.channels]
