"""Formats a config validation error as one line: its location and its cause."""

from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from motord.config.error_locations import ConfigKeyError, KeyPath, find_line_number, get_match_depth
from motord.config.motors import MotorSettings
from motord.config.schema import Config, resolve_source_class
from motord_drivers.name_suggestions import format_suggestion

# Elements of a pydantic error location that are not config keys.
SCALAR_UNION_TAG = "constrained-float"
NON_KEY_PREFIXES = "[key]", SCALAR_UNION_TAG, "function-after["


def format_config_error(
    error: ValidationError | ConfigKeyError, text: str, table: dict[str, Any]
) -> str:
    """Return `line N: key.path: cause` for `error`. `table` is the parsed form of `text`.

    An invalid value that a motor inherits is attributed to `[defaults]`.
    """
    if isinstance(error, ConfigKeyError):
        keys, cause = error.keys, str(error)
    else:
        keys, cause = find_primary_error(error, Config, table)
    match keys:
        case ["motors", name, *motor_keys]:
            defaults_depth = get_match_depth(table.get("defaults"), motor_keys)
            if defaults_depth > get_match_depth(table["motors"][name], motor_keys):
                keys = ["defaults", *motor_keys]
    line_number = find_line_number(text, keys)
    key_path = ".".join(str(key)[:120] for key in keys)
    return ": ".join(filter(None, (f"line {line_number}" if line_number else "", key_path, cause)))


def find_primary_error(
    error: ValidationError, model: type[BaseModel], table: dict[str, Any]
) -> tuple[KeyPath, str]:
    """Return the key path and message of the root cause in `error`.

    `error` comes from validating `table` as `model`.
    """
    problems = error.errors(include_url=False, include_input=False)
    # A misspelt key also makes the right one go missing; the misspelling is the cause.
    problem = next((p for p in problems if p["type"] == "extra_forbidden"), problems[0])
    if problem["loc"][-1:] == (SCALAR_UNION_TAG,):
        # A union of a number and a list of points: report the branch that validated deepest.
        union_errors = (
            p for p in problems if p["loc"][: len(problem["loc"]) - 1] == problem["loc"][:-1]
        )
        problem = max(union_errors, key=lambda p: (len(p["loc"]), p["type"] == "value_error"))
    keys = [key for key in problem["loc"] if not str(key).startswith(NON_KEY_PREFIXES)]
    cause = problem["msg"].removeprefix("Value error, ").replace("Input should", "must")
    if isinstance(key_error := problem.get("ctx", {}).get("error"), ConfigKeyError):
        keys += key_error.keys
    elif problem["type"] == "extra_forbidden":
        cause = (
            f"unknown key"
            f"{format_suggestion(str(keys[-1]), _list_allowed_keys(keys[:-1], model, table))}"
        )
    elif problem["type"] == "missing":
        cause = "is required"
    elif problem["type"] in ("model_type", "dict_type"):
        cause = "must be a table"
    elif problem["type"] == "tuple_type":
        cause = "must be a list, in [square brackets]"
    elif problem["type"] == "string_type":
        cause = 'must be text, in "quotes"'
    return keys, cause


def _list_allowed_keys(
    key_path: list[str | int], root: type[BaseModel], table: dict[str, Any]
) -> list[str]:
    """Return the keys allowed in the table at `key_path` below the model `root`."""
    models = [root]
    match key_path:
        case [] if root is Config:
            return [*Config.model_fields, "defaults"]
        case ["sources", name, *key_path]:
            models = [resolve_source_class(table["sources"][name])]
        case ["motors", _, *key_path]:
            models = [MotorSettings]
    for key in map(str, key_path):
        fields = [model.model_fields[key] for model in models if key in model.model_fields]
        models = [
            model for field in fields for model in _find_nested_models(field.annotation)
        ] or models
    return [key for model in models for key in model.model_fields]


def _find_nested_models(annotation: object) -> list[type[BaseModel]]:
    """Return the pydantic models in the type `annotation`, searching its arguments recursively."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [
        model
        for type_argument in get_args(annotation)
        for model in _find_nested_models(type_argument)
    ]
