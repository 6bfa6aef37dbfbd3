"""`motord fleet`: serve one page for every node on the broker."""

import sys
import time
from pathlib import Path

import click

from motord.cli.commands.recordings.record import collect_stop_signals
from motord.config import config_option
from motord.config.loading import load_fleet_config
from motord.fleet.page import FleetPage
from motord.fleet.state import FleetState
from motord.fleet.subscriber import POLL_INTERVAL_S, FleetSubscriber
from motord.log import configure_logging

# paho releases the GIL several times for each message. At the default of 5 ms, rendering a page
# would almost stop the subscriber.
THREAD_SWITCH_INTERVAL_S = 0.0001


@click.command()
@config_option
def command(config_path: Path) -> None:
    """Serve a live page of every node and motor on the broker, worst first.

    It reads [mqtt], [web] and [log], needs no motors, and stores nothing. SIGTERM or Ctrl-C
    stops it.
    """
    config = load_fleet_config(config_path)
    configure_logging(config.log)
    sys.setswitchinterval(THREAD_SWITCH_INTERVAL_S)
    state = FleetState()
    subscriber, page = FleetSubscriber(config.mqtt, state), FleetPage(config.web, state)
    with collect_stop_signals() as stop_signals:
        subscriber.start()
        page.start()
        while not stop_signals:
            time.sleep(POLL_INTERVAL_S)
    page.stop()
    subscriber.stop()
