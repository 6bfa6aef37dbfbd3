"""The `[defaults]` table, which is merged into each motor's table before validation."""

from itertools import permutations
from typing import Any

from motord.config.error_locations import ConfigKeyError
from motord.config.motors import WIRING_KEYS

# Replaced, never merged: a mix of two bearings' dimensions describes neither.
ATOMIC_TABLES = {"bearing", "drive_end", "other_end"}


def apply_defaults(config: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of `config` with `defaults` removed and merged into every motor's table."""
    config = dict(config)
    defaults = config.pop("defaults", {})
    if not isinstance(defaults, dict):
        raise ConfigKeyError(["defaults"], "must be a table")
    for key in defaults:
        if key in WIRING_KEYS:
            raise ConfigKeyError(["defaults", key], "a channel belongs to one motor: move it there")
    if isinstance(motors := config.get("motors"), dict):
        config["motors"] = {
            name: _merge_tables(defaults, motor_table) for name, motor_table in motors.items()
        }
    return config


def _merge_tables(default: Any, override: Any) -> Any:
    """Deep-merge `override` into `default`. A non-table or a different `type` replaces it."""
    if not (isinstance(default, dict) and isinstance(override, dict)):
        return override
    if "type" in default and override.get("type", default["type"]) != default["type"]:
        return override  # A conveyor does not inherit a pump's blades.
    merged = default | {
        key: value if key in ATOMIC_TABLES else _merge_tables(default.get(key), value)
        for key, value in override.items()
    }
    if "bearing" in override and "bearings" not in override:
        merged.pop("bearings", None)
    for key, alternative_key in permutations(("rated_kw", "rated_hp")):
        if key in override and alternative_key not in override:
            merged.pop(alternative_key, None)
    return merged
