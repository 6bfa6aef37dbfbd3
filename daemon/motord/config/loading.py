"""Reads a config file."""

import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import click
from pydantic import BaseModel, Field, ValidationError

from motord.config.alarms import AlarmTiming
from motord.config.defaults import apply_defaults
from motord.config.error_locations import ConfigKeyError
from motord.config.motors import WIRING_KEYS, MotorDescription
from motord.config.schema import MAX_MOTORS, Config, LogSettings, MqttSettings
from motord.config.validation_errors import format_config_error
from motord.config.web import WebSettings
from motord.messages.names import Name
from motord_drivers.errors import InputError
from motord_drivers.name_suggestions import find_closest_match
from motord_drivers.settings import Settings

DEFAULT_PATH = Path("/etc/motord/motord.toml")
SYSTEM_STATE_DIR = "/var/lib/motord"
MAX_CONFIG_BYTES = 1_000_000


config_option = click.option(
    "-c",
    "--config",
    "config_path",
    type=click.Path(path_type=Path),
    default=DEFAULT_PATH,
    envvar="MOTORD_CONFIG",
    show_default=True,
    help="The config file.",
)


class MotorDescriptionsConfig(Settings):
    """The subset of a config that describes the motors, without sources or wiring."""

    alarms: AlarmTiming = Field(default_factory=AlarmTiming)
    motors: dict[Name, MotorDescription] = Field(min_length=1, max_length=MAX_MOTORS)


class FleetConfig(Settings):
    """The subset of a config that `motord fleet` reads."""

    mqtt: MqttSettings = Field(default_factory=MqttSettings)
    web: WebSettings = Field(default_factory=WebSettings)
    log: LogSettings = Field(default_factory=LogSettings)


def load_fleet_config(path: Path) -> FleetConfig:
    """Read `[mqtt]`, `[web]` and `[log]` from the config at `path`. Raises `InputError`."""
    text = read_config_text(path)
    table = _parse_toml(path, text)
    ignored_keys = {*Config.model_fields, "defaults"} - FleetConfig.model_fields.keys()
    with _translate_errors(path, text, table):
        config = FleetConfig.model_validate(
            {k: v for k, v in table.items() if k not in ignored_keys}
        )
        if "motors" in table:
            # The daemon uses this client id, and would be disconnected by a second session.
            mqtt = config.mqtt.model_copy(update={"client_id": None})
            config = config.model_copy(update={"mqtt": mqtt})
        return _resolve_paths(config, path.absolute().parent)


def load_config(path: Path) -> Config:
    """Read and validate the config at `path`. Raises `InputError`.

    It opens no other file, so operators need no access to the secrets.
    """
    return parse_config(path, read_config_text(path))


def parse_config(path: Path, text: str) -> Config:
    """Validate `text` as if it were the content of the config at `path`. Raises `InputError`."""
    table = _parse_toml(path, text)
    with _translate_errors(path, text, table):
        config = Config.model_validate({"state_dir": _get_default_state_dir(path), **table})
        return _resolve_paths(config, path.absolute().parent)


def load_descriptions(path: Path) -> dict[str, MotorDescription]:
    """Return the motor descriptions in `path` by name, ignoring sources and wiring.

    Unset alarm delays default to those of `[alarms]`. Raises `InputError`.
    """
    text = read_config_text(path)
    table = _parse_toml(path, text)
    with _translate_errors(path, text, table):
        ignored_keys = Config.model_fields.keys() - MotorDescriptionsConfig.model_fields.keys()
        relevant_table = {
            key: value for key, value in apply_defaults(table).items() if key not in ignored_keys
        }
        if isinstance(motors := relevant_table.get("motors"), dict):
            relevant_table["motors"] = {
                motor_name: _strip_wiring_keys(motor) for motor_name, motor in motors.items()
            }
        descriptions = _resolve_paths(
            MotorDescriptionsConfig.model_validate(relevant_table), path.absolute().parent
        )
    return {
        name: motor.model_copy(update=motor.resolve_alarm_timing(descriptions.alarms).model_dump())
        for name, motor in descriptions.motors.items()
    }


def _strip_wiring_keys(motor: object) -> object:
    if not isinstance(motor, dict):
        return motor
    return {key: value for key, value in motor.items() if key not in WIRING_KEYS}


@contextmanager
def _translate_errors(path: Path, text: str, table: dict[str, Any]) -> Iterator[None]:
    """Re-raise config errors as an `InputError` that names `path`, the line and the key."""
    try:
        yield
    except (ValidationError, ConfigKeyError) as error:
        raise InputError(f"{path}: {format_config_error(error, text, table)}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def list_candidate_state_dirs(path: Path) -> list[Path]:
    """Return the candidate state directories of the invalid config at `path`, likeliest first."""
    names = []
    with suppress(OSError), path.open("rb") as file:
        for line in file.read(MAX_CONFIG_BYTES).decode("utf-8-sig", "replace").splitlines():
            # Parse line by line, since the error may be in the syntax or in this key's name.
            match = re.match(r"""\s*["']?([\w-]+)["']?\s*=?\s*(".*?"|'.*?')""", line)
            if match and find_closest_match(match[1], ["state_dir"]):
                with suppress(ValueError):
                    names.append(tomllib.loads(f"key = {match[2]}")["key"])
    names = [name for name in names if name.isprintable()]
    return [path.absolute().parent / name for name in (*names, _get_default_state_dir(path))]


def is_system_config(path: Path) -> bool:
    """Return whether `path` is in /etc/motord, and so belongs to the systemd service."""
    return path.absolute().parent == DEFAULT_PATH.parent


def _get_default_state_dir(path: Path) -> str:
    """Return `SYSTEM_STATE_DIR` for a config in /etc/motord, otherwise `<stem>.state`."""
    return SYSTEM_STATE_DIR if is_system_config(path) else f"{path.stem}.state"


def read_config_text(path: Path) -> str:
    """Return the text of the config file at `path`. Raises `InputError`."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_CONFIG_BYTES + 1)
        if len(content) > MAX_CONFIG_BYTES:
            raise InputError(f"{path}: a config may hold at most {MAX_CONFIG_BYTES:,} bytes")
        return content.decode("utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}: line {line} is not UTF-8: save the file as UTF-8") from None


def _parse_toml(path: Path, text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid TOML: {error}") from None


def _resolve_paths[T](value: T, base_directory: Path, key_path: str = "") -> T:
    """Return `value` with every nested path resolved against `base_directory`.

    This makes the config independent of the working directory. `key_path` is for error messages.
    """
    resolved: Any = value
    if isinstance(value, Path):
        # In double quotes, TOML reads the \t of C:\temp as a tab.
        if any(char < " " for char in str(value)):
            raise InputError(
                f"{key_path[1:]}: {str(value)!r} has a control character; use 'single quotes'"
            )
        resolved = base_directory / value
    elif isinstance(value, dict):
        resolved = {
            key: _resolve_paths(item, base_directory, f"{key_path}.{key}")
            for key, item in value.items()
        }
    elif isinstance(value, BaseModel):
        explicit_fields = {key: getattr(value, key) for key in value.model_fields_set}
        resolved = value.model_copy(
            update=_resolve_paths(explicit_fields, base_directory, key_path)
        )
    result: T = resolved
    return result
