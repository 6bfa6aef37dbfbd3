"""Shared code of the operator commands, which change a motor's state in the running service."""

import getpass
import json
import os
from pathlib import Path

import click
from pydantic import ValidationError

from motord.cli.options import to_option_error
from motord.cli.service_client import find_state_dir
from motord.messages.payloads import MotorCommand
from motord.service.ipc import send_request
from motord.text import escape_unprintable

note_option = click.option(
    "--note", metavar="TEXT", help="The reason, stored with the user and time."
)


def get_command_origin() -> str:
    """Return the invoking user (the original one under sudo) as text for the audit trail."""
    try:
        return f"user {os.environ.get('SUDO_USER') or getpass.getuser()}"
    except KeyError, OSError:
        return "the command line"


def send_motor_command(config_path: Path, motor: str, **fields: object) -> dict[str, str]:
    """Send a `MotorCommand` built from `fields` to the service; return alarm changes by fault."""
    try:
        MotorCommand.model_validate(fields)
    except ValidationError as error:
        raise to_option_error(error) from None
    return dict(
        send_request(
            find_state_dir(config_path),
            "operate",
            motor=motor,
            origin=get_command_origin(),
            **fields,
        )
    )


def print_outcome(motor: str, changes: dict[str, str], outcome: str | None, as_json: bool) -> None:
    """Print a line per alarm change and then `outcome`, or only `changes` if `as_json`."""
    lines = [*(f"{fault} {change}" for fault, change in changes.items()), *filter(None, [outcome])]
    text = "\n".join(escape_unprintable(f"{motor}: {line}") for line in lines)
    click.echo(json.dumps(changes) if as_json else text)
