"""`motord passwd`: set or delete a login for the status page."""

import sys
from pathlib import Path

import click

from motord.cli.service_client import find_state_dir
from motord.config import config_option
from motord.outputs.web import logins


@click.command()
@click.argument("user")
@click.option("--delete", is_flag=True, help="Delete the login, and end its sessions.")
@config_option
def command(user: str, delete: bool, config_path: Path) -> None:
    """Set the password with which USER logs in to the status page. It applies immediately.

    If standard input is not a terminal, its first line is the password.
    """
    state_directory = find_state_dir(config_path)
    logins.validate_user_name(user)
    if delete:
        logins.delete_login(state_directory, user)
        click.echo(f"{user}: login deleted")
        return
    if sys.stdin.isatty():
        password = click.prompt("Password", hide_input=True, confirmation_prompt=True)
    else:
        password = sys.stdin.readline(2 * logins.MAX_PASSWORD_CHARS).rstrip("\r\n")
    logins.set_password(state_directory, user, password)
    click.echo(f"{user}: password set")
