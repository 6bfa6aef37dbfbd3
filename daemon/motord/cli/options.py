"""Options shared by several commands, and the formatting of option errors."""

from collections.abc import Callable
from typing import Any

import click
from pydantic import ValidationError

from motord_drivers.errors import InputError

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def add_recording_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add `--channels`, `--rate` and `--scale`, which supply metadata that a recording lacks."""
    options = {
        "--channels": ("ROLES", str, "By name, ia=IL1,ib=IL2,ic=IL3; or in order, time,ia,ib,ic,-"),
        "--rate": ("HZ", float, "Sample rate, if the file does not state it."),
        "--scale": ("FACTORS", str, "Clamp scale in A/V: 100; or by role, ia=100,va=200"),
    }
    for name, (metavar, value_type, help_text) in reversed(options.items()):
        command = click.option(name, metavar=metavar, type=value_type, help=help_text)(command)
    return command


def to_option_error(error: ValidationError) -> InputError:
    """Convert the first error in `error` to an `InputError` that names the `--option`."""
    first_error = error.errors()[0]
    cause = first_error["msg"].removeprefix("Value error, ")
    if not first_error["loc"]:
        return InputError(cause)
    return InputError(f"--{str(first_error['loc'][0]).replace('_', '-')}: {cause}")
