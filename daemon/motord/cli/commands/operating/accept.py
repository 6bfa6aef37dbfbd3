"""`motord accept`: declare a fault's current level normal for this machine."""

from pathlib import Path

import click

from motord.cli.operator_commands import note_option, print_outcome, send_motor_command
from motord.cli.options import json_option
from motord.config import config_option


@click.command()
@click.argument("motor")
@click.argument("fault")
@note_option
@config_option
@json_option
def command(motor: str, fault: str, note: str | None, config_path: Path, as_json: bool) -> None:
    """Accept an active fault's level as normal. It is raised again if the level increases.

    No motor can run with phase_loss or stall, so those cannot be accepted.
    """
    changes = send_motor_command(config_path, motor, action="accept", fault=fault, note=note)
    print_outcome(
        motor, changes, "this level is now normal, and is raised again if it grows", as_json
    )
