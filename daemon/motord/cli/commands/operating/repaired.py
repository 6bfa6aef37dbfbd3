"""`motord repaired`: reset the state of a motor that was repaired or replaced."""

from pathlib import Path

import click

from motord.cli.operator_commands import note_option, print_outcome, send_motor_command
from motord.cli.options import json_option
from motord.config import config_option


@click.command()
@click.argument("motor")
@note_option
@config_option
@json_option
def command(motor: str, note: str | None, config_path: Path, as_json: bool) -> None:
    """Clear a motor's alarms, learn a new baseline, and restart its forecasts.

    Use it only after a repair: a fault detectable only against the baseline is learned as normal.
    """
    changes = send_motor_command(config_path, motor, action="repaired", note=note)
    print_outcome(motor, changes, "the baseline is reset and will be relearned", as_json)
