"""`motord reload`: apply the config file to the running service."""

from pathlib import Path

import click

from motord.cli.service_client import find_state_dir
from motord.config import config_option
from motord.service.ipc import send_request


@click.command()
@config_option
def command(config_path: Path) -> None:
    """Make the running service reload its config file and models.

    Exits 2 if the service refuses the config and keeps the old one, and 3 if it is not running.
    """
    send_request(find_state_dir(config_path, warn=False), "reload")
    click.echo("Reloaded.")
