"""`motord rename`: transfer a motor's state to its new name."""

from pathlib import Path

import click

from motord.cli.operator_commands import get_command_origin, print_outcome
from motord.cli.options import json_option
from motord.cli.service_client import find_state_dir
from motord.config import config_option
from motord.service.ipc import send_request


@click.command()
@click.argument("old")
@click.argument("new")
@config_option
@json_option
def command(old: str, new: str, config_path: Path, as_json: bool) -> None:
    """Transfer the alarms, baseline, counters and history of the removed motor OLD to NEW.

    They replace the baseline and history of NEW. A motor that is renamed in the config with no
    change of its wiring needs no command.
    """
    send_request(
        find_state_dir(config_path), "rename", old=old, new=new, origin=get_command_origin()
    )
    print_outcome(new, {}, f"state transferred from {old}", as_json)
