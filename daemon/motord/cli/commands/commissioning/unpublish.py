"""`motord unpublish`: delete a decommissioned node's retained topics from the broker."""

from pathlib import Path

import click

from motord.cli.service_client import find_state_dir
from motord.config import config_option, load_config
from motord.messages.payloads import build_topic
from motord.outputs.mqtt.client import describe_connection_failure
from motord.outputs.mqtt.retained_topics import delete_retained_topics
from motord.service.ipc import is_running
from motord.store.archive import open_archive
from motord_drivers.errors import InputError


@click.command()
@config_option
def command(config_path: Path) -> None:
    """Delete the status, conditions and alarms that the stopped service left on the broker.

    Exits 1 if the broker does not confirm it. The state directory is not changed.
    """
    config = load_config(config_path)
    if is_running(find_state_dir(config_path)):
        raise InputError("the service is running, and would publish its topics again: stop it")
    topics: set[str] = set()
    if (config.state_dir / "state.db").exists():
        with open_archive(config.state_dir) as archive:
            topics.update(archive.list_retained_topics())
        # A service that was killed may have published these before it stored their names.
        topics.add(build_topic(config.node, "status"))
        topics.update(build_topic(config.node, motor, "condition") for motor in config.motors)
    try:
        if topics:
            delete_retained_topics(config.mqtt, topics)
    except OSError as error:
        cause = describe_connection_failure(error)
        raise click.ClickException("broker {}:{}: {}".format(*config.mqtt.address, cause)) from None
    click.echo(f"Deleted {len(topics)} retained topics.")
