"""`motord run`: the service."""

import faulthandler
import os
import signal
import sys
from pathlib import Path

import click

from motord.config import Config, config_option
from motord.log import configure_logging
from motord.service.operating.config_source import ConfigSource
from motord_drivers.errors import InputError

STDERR_DESCRIPTOR = 2


@click.command()
@config_option
def command(config_path: Path) -> None:
    """Monitor the configured motors.

    SIGTERM or Ctrl-C stops it cleanly, and SIGHUP reloads the config. If the config is invalid,
    it starts with the last one that ran.
    """
    # The systemd watchdog sends SIGABRT, on which this prints the stack of every thread.
    faulthandler.enable(STDERR_DESCRIPTOR)
    early_reloads: list[object] = []
    if sys.platform != "win32":
        signal.signal(signal.SIGHUP, lambda number, _: early_reloads.append(number))
    source = ConfigSource(config_path)
    try:
        config = source.load_config()
    except InputError as error:
        startup_error: InputError | None = error
    else:
        startup_error = _run_service(config, source, early_reloads)
    if startup_error:
        fallback_config = source.load_fallback_config()
        if not fallback_config or _run_service(
            fallback_config, source, early_reloads, startup_error
        ):
            raise startup_error


def _run_service(
    config: Config,
    source: ConfigSource,
    early_reloads: list[object],
    startup_error: InputError | None = None,
) -> InputError | None:
    """Run the service until it is stopped. Return the error if it cannot start with `config`."""
    configure_logging(config.log)
    os.umask(0o027)
    from motord.service.main import Service

    service = Service(config, source=source, startup_error=startup_error)
    signal.signal(signal.SIGTERM, lambda *_: service.stop())
    signal.signal(signal.SIGINT, lambda *_: service.stop())
    if sys.platform == "win32":
        signal.signal(signal.SIGBREAK, lambda *_: service.stop())
    else:
        signal.signal(signal.SIGHUP, lambda *_: service.reload(source.load_config))
        if early_reloads:
            service.reload(source.load_config)
    try:
        service.run()
    except InputError as error:
        if service.has_started:
            raise
        return InputError(f"{source.path}: {error}")
    return None
