"""`motord out-of-service`: suspend monitoring of a motor during maintenance."""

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
    """Suspend alarm changes and baseline learning for a motor, until `motord in-service`."""
    changes = send_motor_command(config_path, motor, action="out_of_service", note=note)
    print_outcome(
        motor, changes, "out of service, and not monitored until `motord in-service`", as_json
    )
