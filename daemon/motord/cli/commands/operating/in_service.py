"""`motord in-service`: resume monitoring of a motor."""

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
    """Resume monitoring of a motor that was taken out of service."""
    changes = send_motor_command(config_path, motor, action="in_service", note=note)
    print_outcome(motor, changes, "back in service", as_json)
