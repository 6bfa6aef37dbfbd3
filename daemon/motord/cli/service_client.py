"""Locates the service and queries its state: over IPC if it runs, otherwise from its database."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click
from pydantic import ValidationError
from pydantic_core import to_json

from motord.config.loading import list_candidate_state_dirs, load_config
from motord.config.schema import Config, check_motor_name
from motord.service.ipc import get_runtime_dir, is_running, send_request
from motord.text import escape_unprintable
from motord_drivers.errors import InputError

StateQuery = Callable[..., Any]


def find_state_dir(config_path: Path, *, warn: bool = True) -> Path:
    """Return the directory with the running service's socket, or else the config's `state_dir`.

    An invalid config or an edited `state_dir` does not lock operators out. `warn` prints the
    error of an invalid config.
    """
    config_error = None
    try:
        directories = [load_config(config_path).state_dir]
    except InputError as error:
        config_error, directories = error, list_candidate_state_dirs(config_path)
    candidates = filter(None, [*directories, get_runtime_dir(config_path)])
    directory = next(filter(is_running, candidates), None)
    if config_error and not directory:
        raise config_error
    if config_error and warn:
        message = escape_unprintable(str(config_error))
        click.echo(f"motord: {message}; the service keeps its old config", err=True)
    return directory or directories[0]


def create_state_reader(config_path: Path) -> tuple[Path, StateQuery]:
    """Return the state directory and a function that executes read-only requests on the state."""
    state_directory = find_state_dir(config_path)
    if is_running(state_directory):
        query_service = partial(send_request, state_directory)
        if state_directory == get_runtime_dir(config_path):
            state_directory = Path(query_service("state_dir"))
        return state_directory, query_service
    config = load_config(config_path)

    def query_database(request: str, motor: str | None, **arguments: Any) -> Any:
        if motor is not None:
            check_motor_name(motor, config.motors)
        response = _query_archive(config, request, motor, arguments)
        return json.loads(to_json(response, inf_nan_mode="null"))

    return state_directory, query_database


def _query_archive(
    config: Config, request: str, motor: str | None, arguments: dict[str, Any]
) -> object:
    """Execute a read-only IPC `request` directly on the database, for `motor` or all motors."""
    # Imported lazily: these imports take longer than an IPC request to the service.
    from motord.pipeline.checkpoint import Checkpoint
    from motord.service.operating.signature_list import build_signature_list
    from motord.store.archive import open_archive

    names = [motor] if motor else list(config.motors)
    with open_archive(config.state_dir) as archive:

        def load_checkpoint(name: str) -> Checkpoint:
            try:
                return Checkpoint.model_validate_json(archive.read_checkpoint_json(name) or "{}")
            except ValidationError:
                raise InputError(f"the stored baseline of {name} cannot be read") from None

        handlers: dict[str, Callable[[], object]] = {
            "motors": lambda: names,
            "history": lambda: list(archive.read_history(names[0], arguments["since"] or "")),
            "events": lambda: archive.read_alarm_events(motor, arguments["limit"]),
            "plant_events": lambda: archive.read_plant_events(
                motor, arguments["since"] or "", arguments["limit"]
            ),
            "baseline": lambda: {name: load_checkpoint(name).baseline.cells for name in names},
            "signature": lambda: {
                name: build_signature_list(
                    config.motors[name], load_checkpoint(name).baseline.to_baseline(), None
                )
                for name in names
            },
        }
        return handlers[request]()
