"""`motord check`: validate the config, devices, wiring and broker."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

import click

from motord.acquisition.channel_map import create_sources, map_channels
from motord.cli.commands.commissioning.file_access import probe_file_access
from motord.cli.coverage import probe_coverage
from motord.cli.probes import ProbeResult, probe_broker, probe_signals
from motord.cli.service_client import find_state_dir
from motord.config import Config, config_option, load_config
from motord.service.ipc import is_running
from motord_drivers.errors import InputError
from motord_models.inference.custom_model import CustomModel
from motord_models.inference.onnx_model import load_model

COLOURS = {"ok": "green", "note": "yellow", "FAIL": "red"}


@click.command()
@config_option
@click.option("--config-only", is_flag=True, help="Do not open any device or the broker.")
@click.option("--motor", "motors", multiple=True, help="Check only this motor. May be repeated.")
def command(config_path: Path, config_only: bool, motors: tuple[str, ...]) -> None:
    """Validate a config, list the detectable faults, and probe the devices, wiring and broker.

    Run it with the motors running. A running service is not interrupted. Exits 0 on success, 1 if
    a probe found a problem, and 2 if the config is not valid.
    """
    config = load_config(config_path).select_motors(motors)
    try:
        create_sources(config)
        _check_models(config)
    except InputError as error:
        raise InputError(f"{config_path}: {error}") from None
    _print_result(ProbeResult("ok", "config", f"{config_path} is valid"))
    for result in probe_coverage(config):
        _print_result(result)
    if config_only:
        return
    failure_count, unverified_motors = 0, []
    for result in _run_probes(config_path, config, require_running_motor=not motors):
        _print_result(result)
        failure_count += result.level == "FAIL"
        unverified_motors += [result.unverified_motor] if result.unverified_motor else []
    if failure_count:
        click.echo(f"{failure_count} to fix.")
        raise SystemExit(1)
    caveat = (
        f", but the wiring of {', '.join(unverified_motors)} is unproven"
        if unverified_motors
        else ""
    )
    click.echo(f"Ready to run{caveat}.")


def _run_probes(
    config_path: Path, config: Config, *, require_running_motor: bool
) -> Iterator[ProbeResult]:
    """Yield the results of the file and broker probes, then of the source and wiring probes."""
    yield from probe_file_access(config_path, config)
    directory = find_state_dir(config_path)
    service_directory = directory if is_running(directory) else None
    yield from probe_broker(config, is_service_running=service_directory is not None)
    try:
        yield from probe_signals(
            config, require_running_motor=require_running_motor, service_directory=service_directory
        )
    except InputError as error:
        yield ProbeResult("FAIL", "sources", str(error))


def _check_models(config: Config) -> None:
    """Raise `InputError` if a motor's custom model does not load or does not fit its channels."""
    load_model_cached = cache(load_model)
    for name, channel_maps in map_channels(config).items():
        if path := config.motors[name].model:
            roles = {source: channel_map.roles for source, channel_map in channel_maps.items()}
            try:
                CustomModel(load_model_cached(path), roles)
            except InputError as error:
                raise InputError(f"motors.{name}: {error}") from None


def _print_result(result: ProbeResult) -> None:
    level = click.style(f"{result.level:4}", COLOURS[result.level])
    click.echo(f"{level}  {result.subject}: {result.text}")
