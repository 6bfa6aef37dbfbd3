"""The `motord` command. A subcommand's module loads on use, so that `--help` is instant."""

import signal
import sys
from importlib import import_module

import click

from motord.text import escape_unprintable
from motord_drivers.errors import InputError

# Command summaries, by the subpackage of `commands` that contains their modules.
GROUPS = {
    "operating": {
        "run": "Monitor the configured motors.",
        "status": "Show the running service's motors and health.",
        "reload": "Apply the config file to the running service.",
        "alarms": "List, acknowledge and shelve alarms.",
        "accept": "Accept a fault's current level as normal for this machine.",
        "repaired": "Clear a motor's alarms and relearn its baseline.",
        "out-of-service": "Suspend monitoring of a motor during maintenance.",
        "in-service": "Resume monitoring of a motor.",
        "rename": "Transfer a motor's state to its new name.",
        "baseline": "Show or reset a motor's baseline.",
        "events": "List starts, stops, dips and operators' actions.",
        "history": "Show or export past verdicts.",
        "report": "Report on all motors over a period.",
        "fleet": "Serve one page for every node on the broker.",
    },
    "commissioning": {
        "init": "Write a first config, from questions or options.",
        "check": "Validate a config, then probe the devices, wiring and broker.",
        "modbus": "Print the Modbus register map.",
        "unpublish": "Delete a stopped node's retained topics from the broker.",
        "passwd": "Set a login for actions on the status page.",
    },
    "recordings": {
        "analyze": "Diagnose a recording, or a directory of recordings.",
        "info": "Show a recording's format, channels and statistics.",
        "record": "Save the configured sources to a recording.",
        "capture": "Save a motor's signals from the running service.",
        "simulate": "Write a recording of a simulated motor.",
        "forecast": "Estimate the time until a trend reaches its limit.",
    },
    "training": {
        "train": "Train or adapt a model on labelled recordings.",
        "evaluate": "Score a model on labelled recordings.",
        "compare": "Cross-validate every suitable model.",
    },
}
COMMANDS = {
    name: f"motord.cli.commands.{group}.{name.replace('-', '_')}"
    for group, names in GROUPS.items()
    for name in names
}
BAD_INPUT_EXIT = 2


class LazyGroup(click.Group):
    """A command group that imports subcommands on demand and prints errors as one line."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        if cmd_name == "run" and sys.platform != "win32":
            # SIGHUP would kill the process during the import. There is no config to reload yet.
            signal.signal(signal.SIGHUP, lambda *_: None)
        command: click.Command = import_module(COMMANDS[cmd_name]).command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for group, summaries in GROUPS.items():
            with formatter.section(group.capitalize()):
                formatter.write_dl(list(summaries.items()))

    def invoke(self, ctx: click.Context) -> None:
        try:
            super().invoke(ctx)
        except InputError as error:
            _exit_with_error(str(error), BAD_INPUT_EXIT)
        except click.ClickException as error:
            _exit_with_error(error.format_message(), error.exit_code)


def _exit_with_error(message: str, exit_code: int) -> None:
    click.echo(f"motord: {escape_unprintable(message)}", err=True)
    sys.exit(exit_code)


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="motord")
def main() -> None:
    """Find faults in induction motors before they fail."""
