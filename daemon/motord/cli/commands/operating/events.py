"""`motord events`: starts, stops, supply dips and operator actions."""

import json
from pathlib import Path

import click

from motord.cli.options import json_option
from motord.cli.service_client import create_state_reader
from motord.cli.terminal import format_local_time, print_table
from motord.config import config_option
from motord.messages.events import PlantEvent
from motord.presentation.log_lines import describe_event


@click.command()
@click.argument("motor", required=False)
@click.option(
    "--last", type=click.IntRange(1, 25_000), default=200, help="Number of events [default: 200]."
)
@config_option
@json_option
def command(motor: str | None, last: int, config_path: Path, as_json: bool) -> None:
    """List starts, stops, supply dips and operator actions."""
    _, query_state = create_state_reader(config_path)
    events = query_state("plant_events", motor=motor, since=None, limit=last)
    events.reverse()
    if as_json or not events:
        click.echo(json.dumps(events) if as_json else "No events.")
        return
    print_table(
        ["TIME", "MOTOR", "EVENT"],
        (
            [format_local_time(event["time"]), event["motor"], describe_event(PlantEvent(**event))]
            for event in events
        ),
    )
