"""The questions of `motord init`. Each is also an option of the same name."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

Answers = Mapping[str, Any]
"""Parsed answers by question name. A skipped question has no entry."""


class Question(NamedTuple):
    name: str
    prompt: str
    parse: Callable[[str], object] = str
    """Raises `ValueError` for an invalid answer."""
    default: str | None = None
    requires: str | None = None
    """The name of a previous question, without whose answer this one does not apply."""
    is_required: bool = False

    @property
    def option(self) -> str:
        return "--" + self.name.replace("_", "-")


def _parse_number(text: str) -> float:
    if not re.fullmatch(r"\d+\.?\d*|\.\d+", text, re.ASCII) or not 0 < float(text) < math.inf:
        raise ValueError(f"expected a positive number with a decimal point, not {text[:40]!r}")
    return int(number) if (number := float(text)).is_integer() and number < 1e9 else number


def _parse_power(text: str) -> tuple[str, float]:
    """Return the config key and the value of a power such as `22 kW` or `30 hp`."""
    if not (match := re.fullmatch(r"(.+?) *(kw|hp)", text.lower())):
        raise ValueError(
            f"expected a power with its unit, like '22 kW' or '30 hp', not {text[:40]!r}"
        )
    return f"rated_{match[2]}", _parse_number(match[1])


def _parse_channel(text: str) -> int:
    if not re.fullmatch(r"\d{1,4}", text, re.ASCII):
        raise ValueError(f"expected a channel number, not {text[:40]!r}")
    return int(text)


def _parse_channels(text: str) -> list[int]:
    return [_parse_channel(item) for item in text.replace(",", " ").split()]


def _parse_broker(text: str) -> dict[str, object]:
    """Return the `host` and any `port` of `HOST`, `HOST:PORT` or `[IPV6]:PORT`."""
    if match := re.fullmatch(r"(?:\[(.+)\]|([^:]+))(?::(\d{1,5}))?", text, re.ASCII):
        return {"host": match[1] or match[2]} | ({"port": int(match[3])} if match[3] else {})
    raise ValueError(f"expected HOST or HOST:PORT, not {text[:40]!r}")


def _define_sensor(name: str, prompt: str, example: str) -> tuple[Question, Question]:
    """Return the questions for the channels of sensor `name` and for its sensitivity."""
    return (
        Question(name, prompt, _parse_channels if name.endswith("s") else _parse_channel),
        Question(
            f"{name.removesuffix('s')}_sensitivity",
            f"Sensitivity of the {name.removesuffix('s')} sensor, like '{example}'",
            requires=name,
            is_required=True,
        ),
    )


QUESTIONS = (
    Question("node", "Name of this computer in MQTT topics"),
    Question("motor", "Name of the motor", default="motor-1", is_required=True),
    Question("description", "Description of the motor"),
    Question("asset_tag", "Asset tag"),
    Question("power", "Rated power, like '22 kW' or '30 hp'", _parse_power),
    Question("rated_volts", "Rated voltage, line to line, in V", _parse_number),
    Question("rated_amps", "Rated current in A", _parse_number),
    Question("rated_hz", "Rated frequency in Hz", _parse_number),
    Question("rated_rpm", "Rated speed in rpm", _parse_number),
    Question("supply", "Supply: mains, drive (V/f) or vector_drive"),
    Question("mode", "DAQ inputs: differential (channels 0 to 3) or single_ended (0 to 7)"),
    *_define_sensor("currents", "Channels of the current sensors, in phase order", "100 mV/A"),
    Question("ct_ratio", "Ratio of any current transformers, like '100:5'", requires="currents"),
    *_define_sensor("voltages", "Channels of the phase-to-neutral voltage sensors", "10 mV/V"),
    *_define_sensor("torque", "Channel of the torque sensor", "50 mV/Nm"),
    *_define_sensor("vibration", "Channel of the accelerometer", "100 mV/g"),
    Question("flux", "Channel of the flux coil", _parse_channel),
    Question("broker", "MQTT broker, as HOST or HOST:PORT", _parse_broker, default="127.0.0.1"),
    Question("ca_file", "File of the broker's certificate authority, for TLS"),
    Question("username", "User name on the broker"),
    Question("password_file", "File that holds its password", requires="username"),
    Question("web_port", "Port of the status page", _parse_number, default="8787"),
)
