"""Renders the answers of `motord init` as a commented config, and validates it."""

import json
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path

from pydantic import ValidationError

from motord.acquisition.channel_map import create_sources
from motord.cli.setup.questions import Answers
from motord.config import Config
from motord.config.error_locations import ConfigKeyError
from motord.config.validation_errors import format_config_error
from motord_drivers.errors import InputError
from motord_drivers.usb1208fs.settings import MAX_AGGREGATE_HZ

SOURCE_NAMES = {"usb1208fs": "daq", "dsox3024a": "scope", "simulator": "simulator"}
SENSOR_KEYS = "currents", "voltages", "torque", "vibration", "flux"
NAMEPLATE_KEYS = "rated_volts", "rated_amps", "rated_hz", "rated_rpm", "supply"
DEFAULT_RATE_HZ = 10_000


def render_config(source_type: str, device: str | None, answers: Answers) -> str:
    """Return the TOML for one motor on one source. `device` is its serial number or address."""
    source = SOURCE_NAMES[source_type]
    sensors = {key: _build_sensor(key, source, answers) for key in SENSOR_KEYS if key in answers}
    source_keys: dict[str, object] = {
        "type": source_type,
        "address" if source == "scope" else "serial": device,
    }
    if source == "daq":
        rate_hz = min(DEFAULT_RATE_HZ, MAX_AGGREGATE_HZ // max(1, len(_list_channels(answers))))
        source_keys |= {"mode": answers.get("mode"), "rate_hz": rate_hz}
    lines = [
        "# Written by `motord init`. After an edit, run `motord check` and reload the service.",
        "",
        "# Topics start with motord/<node>/. Without this key, the host name is used.",
        *_select_lines(answers, "node"),
        "",
        "# The broker that receives the verdicts. They are stored while it is unreachable.",
        "[mqtt]",
        *_iter_lines(answers.get("broker", {})),
        *_select_lines(answers, "ca_file", "username", "password_file"),
        "",
        "# The status page, on this computer only. `motord passwd USER` enables its actions.",
        "[web]",
        *_iter_lines({"port": answers.get("web_port")}),
        "",
        "# The instrument. Several motors can use its channels.",
        f"[sources.{source}]",
        *_iter_lines(source_keys),
        "",
        f"[motors.{_format_value(answers.get('motor', 'motor'))}]",
        *_select_lines(answers, "description", "asset_tag"),
        "# From the nameplate. Each key is optional, and enables more fault checks.",
        *_iter_lines(dict([answers["power"]] if "power" in answers else [])),
        *_select_lines(answers, *NAMEPLATE_KEYS),
        "# To locate bearing defects and the faults of the driven machine:",
        '#bearings = { drive_end = "6309", other_end = "6209" }',
        '#driven = { type = "pump", blades = 5 }',
        "# The sensors, as on their labels. `scale = -1` corrects a reversed one.",
        *_iter_lines(sensors),
    ]
    return "\n".join(lines) + "\n"


def validate_answers(source_type: str, device: str | None, answers: Answers) -> None:
    """Raise `InputError` if `answers` give an invalid config. No device or file is opened."""
    channels = _list_channels(answers)
    if len(set(channels)) < len(channels):
        raise InputError(f"a channel is assigned to two sensors: {sorted(channels)}")
    # Until the sensors are known, a placeholder makes the rest of the config verifiable.
    text = render_config(source_type, device, answers if channels else {**answers, "flux": 1})
    table = tomllib.loads(text)
    try:
        create_sources(Config.model_validate({"state_dir": Path(), **table}))
    except (ValidationError, ConfigKeyError) as error:
        message = format_config_error(error, text, table)
        # The line number refers to text that is not in a file yet.
        raise InputError(
            message.partition(": ")[2] if message.startswith("line ") else message
        ) from None


def _list_channels(answers: Answers) -> list[int]:
    values = (answers[key] for key in SENSOR_KEYS if key in answers)
    return [item for value in values for item in (value if isinstance(value, list) else [value])]


def _build_sensor(key: str, source: str, answers: Answers) -> dict[str, object]:
    return {
        "source": source,
        "channels" if isinstance(answers[key], list) else "channel": answers[key],
        "ratio": answers.get("ct_ratio") if key == "currents" else None,
        "sensitivity": answers.get(f"{key.removesuffix('s')}_sensitivity"),
    }


def _select_lines(answers: Answers, *keys: str) -> Iterator[str]:
    return _iter_lines({key: answers.get(key) for key in keys})


def _iter_lines(table: Mapping[str, object]) -> Iterator[str]:
    """Yield `key = value` for each item of `table` whose value is not None."""
    return (f"{key} = {_format_value(value)}" for key, value in table.items() if value is not None)


def _format_value(value: object) -> str:
    """Return `value` as TOML. For numbers, lists and printable text, that equals JSON."""
    if isinstance(value, dict):
        return "{ " + ", ".join(_iter_lines(value)) + " }"
    return json.dumps(value, ensure_ascii=False)
