"""`motord simulate`: write a recording of a simulated motor."""

import tomllib
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click
from pydantic import ValidationError

from motord.cli.options import to_option_error
from motord.config.validation_errors import find_primary_error
from motord_drivers.errors import InputError
from motord_drivers.files import write_recording
from motord_drivers.signals import ROLES, Role, Samples
from motord_drivers.simulator.simulation_config import SEVERITIES, SimulatedFault, SimulationConfig
from motord_drivers.simulator.waveforms import simulate_signals

MAX_DURATION_S = 86_400
MIN_COMPILED_DURATION_S = 120
"""A shorter signal is generated in less time than numba takes to load and compile."""


@click.command()
@click.argument("file", type=click.Path(path_type=Path), required=False)
@click.option("-o", "--out", type=click.Path(path_type=Path), help="The same as FILE.")
@click.option(
    "--seconds", type=click.FloatRange(0.01, MAX_DURATION_S), default=10, show_default=True
)
@click.option("--channels", default="ia,ib,ic,torque,flux", show_default=True)
@click.option(
    "--fault",
    "faults",
    multiple=True,
    metavar="TYPE[,KEY=VALUE...]",
    help=f"TYPE: {', '.join(SEVERITIES)}. KEY: severity, location, start_s, grow_s, end_s.",
)
@click.option("--rate", "--rate-hz", "rate_hz", type=float, help="Sample rate in Hz [10000].")
@click.option("--seed", type=int, help="Random seed: another motor with the same nameplate.")
@click.option("--poles", type=int, help="[4]")
@click.option("--rated-hz", type=float, help="[50]")
@click.option("--rated-slip", type=float, help="[0.06]")
@click.option("--rated-amps", type=float, help="[1.9]")
@click.option("--load", type=float, help="Torque over rated torque [0.75].")
@click.option("--supply-hz", type=float, help="Run from a VFD at this frequency.")
@click.option("--noise", type=float, help="RMS over the rated peak [0.002].")
@click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="KEY=TOML_VALUE",
    help="Any setting of the simulator, such as supply=drive or 'stops=[[5,8]]'. May be repeated.",
)
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
def command(
    file: Path | None,
    out: Path | None,
    seconds: float,
    channels: str,
    faults: tuple[str, ...],
    assignments: tuple[str, ...],
    force: bool,
    **settings: float | None,
) -> None:
    """Write a recording of a simulated motor. The suffix of FILE picks the format."""
    if (out := out or file) is None:
        raise InputError("FILE is required, such as motor.csv")
    options = {name: value for name, value in settings.items() if value is not None}
    simulation_config = _build_simulation_config(
        options, _parse_assignments(assignments), list(map(_parse_fault, faults))
    )
    names = channels.replace(",", " ").split()
    roles = [role for name in dict.fromkeys(names) for role in ROLES if role == name]
    if not names or len(roles) != len(names):
        raise InputError(f"--channels {channels!r} must be distinct roles from {', '.join(ROLES)}")
    if not force and out.is_file() and out.stat().st_size:
        raise InputError(f"{out} exists: choose another name, or give --force to replace it")
    label = "+".join(fault.type for fault in simulation_config.faults) or "healthy"
    write_recording(
        out,
        simulation_config.rate_hz,
        roles,
        _iter_simulated_blocks(seconds, simulation_config, roles),
        label=label,
    )
    click.echo(
        f"Wrote {seconds:g} s of a simulated motor ({label}). "
        f"Its nameplate: --poles {simulation_config.poles} "
        f"--rated-hz {simulation_config.rated_hz:g} --rated-rpm {simulation_config.rated_rpm:.0f} "
        f"--rated-amps {simulation_config.rated_amps:g}"
    )


def _build_simulation_config(
    options: dict[str, float], assigned_values: dict[str, Any], faults: list[SimulatedFault]
) -> SimulationConfig:
    """Merge the options, `--set` values and faults. Raises `InputError` for an invalid key."""
    option_values: dict[str, Any] = {**options, **({"faults": faults} if faults else {})}
    for key in option_values.keys() & assigned_values.keys():
        raise InputError(f"--set {key}: already set by its dedicated option")
    try:
        return SimulationConfig.model_validate(option_values | assigned_values)
    except ValidationError as error:
        keys, cause = find_primary_error(error, SimulationConfig, assigned_values)
        if keys and keys[0] in assigned_values:
            raise InputError(f"--set {'.'.join(map(str, keys))}: {cause}") from error
        raise to_option_error(error) from error


def _parse_assignments(assignments: tuple[str, ...]) -> dict[str, Any]:
    """Parse `KEY=VALUE` strings as one TOML table, so that dotted keys share their subtable."""
    lines, table = [], {}
    for assignment in assignments:
        key, equals, value = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise InputError(f"--set {assignment}: write KEY=VALUE, such as inertia_s=2")
        # The shell strips quotes, so a bare identifier is a string.
        is_bare_string = value.isidentifier() and value not in ("true", "false")
        lines.append(f'{key} = "{value}"' if is_bare_string else f"{key} = {value}")
        try:
            table = tomllib.loads("\n".join(lines))
        except (ValueError, RecursionError) as error:
            cause = str(error).partition(" (at ")[0]
            raise InputError(f"--set {assignment[:80]!r}: not valid TOML: {cause}") from None
    return table


def _parse_fault(text: str) -> SimulatedFault:
    """Parse a `--fault` value of the form `TYPE[,KEY=VALUE...]`."""
    fault_type, *pairs = text.split(",")
    try:
        return SimulatedFault.model_validate(
            {
                "type": fault_type,
                **{key: value for key, _, value in (p.partition("=") for p in pairs)},
            }
        )
    except ValidationError as error:
        raise InputError(
            f"--fault {text}: {to_option_error(error)}".replace(": --", ": ")
        ) from error


def _iter_simulated_blocks(
    duration_s: float, simulation_config: SimulationConfig, roles: list[Role]
) -> Iterator[Samples]:
    """Yield the first `duration_s` of the simulated signal, in blocks with a row per role."""
    compiled = duration_s >= MIN_COMPILED_DURATION_S and find_spec("numba") is not None
    remaining_samples, blocks = (
        round(duration_s * simulation_config.rate_hz),
        simulate_signals(simulation_config, roles, compiled=compiled),
    )
    while remaining_samples > 0:
        block = next(blocks)[:, :remaining_samples]
        remaining_samples -= block.shape[1]
        yield block
