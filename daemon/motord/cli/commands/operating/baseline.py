"""`motord baseline`: show or reset each motor's baseline."""

import json
from pathlib import Path
from typing import Any

import click

from motord.cli.operator_commands import note_option, print_outcome, send_motor_command
from motord.cli.options import json_option
from motord.cli.service_client import create_state_reader
from motord.cli.terminal import print_table
from motord.config import config_option
from motord.presentation.formatting import format_identifier
from motord_drivers.errors import InputError
from motord_models.baseline.model import LEARNED_AFTER_S


@click.command()
@click.argument("motor", required=False)
@click.option("--reset", is_flag=True, help="The same as `motord repaired`.")
@click.option("--signature", is_flag=True, help="Only spectral peaks and accepted levels.")
@note_option
@config_option
@json_option
def command(
    motor: str | None,
    reset: bool,
    signature: bool,
    note: str | None,
    config_path: Path,
    as_json: bool,
) -> None:
    """Show a motor's baseline: its operating points and the driven machine's spectral peaks."""
    if note is not None and not reset:
        raise InputError("--note requires --reset")
    if reset:
        if motor is None:
            raise InputError("MOTOR is required: motord baseline MOTOR --reset")
        send_motor_command(config_path, motor, action="repaired", note=note)
        if not as_json:
            print_outcome(motor, {}, "the baseline is reset and will be relearned", False)
            return
    _, query_state = create_state_reader(config_path)
    if as_json:
        click.echo(json.dumps(query_state("signature" if signature else "baseline", motor=motor)))
        return
    if not signature:
        _print_operating_points(query_state("baseline", motor=motor))
    for name, listing in query_state("signature", motor=motor).items():
        if listing["lines"]:
            _print_signature(name, listing)
        elif signature:
            click.echo(f"\n{name}: no spectral peaks of the driven machine are known")
        for acceptance in listing["accepted"]:
            level = f"{acceptance['indicator']} {acceptance['value']:.3g} {acceptance['unit']}"
            click.echo(
                f"\n{name}: {acceptance['fault']} is accepted at {level}".removesuffix(" ratio")
            )


def _format_current(amps: float | None) -> str:
    return f"{amps:.3g} A" if amps else "-"


def _print_operating_points(baselines: dict[str, list[dict[str, Any]]]) -> None:
    """Print a table of each motor's baseline bins, with their learning progress."""
    rows = []
    for name, bins in baselines.items():
        for baseline_bin in sorted(
            bins, key=lambda item: (round(item["supply_hz"]), item["amps"] or 0)
        ):
            progress = f"{baseline_bin['age_s']} of {LEARNED_AFTER_S} s"
            rows.append(
                [
                    name,
                    f"{baseline_bin['supply_hz']:.1f} Hz",
                    _format_current(baseline_bin["amps"]),
                    progress,
                ]
            )
        rows += [] if bins else [[name, "-", "-", "nothing yet"]]
    print_table(["MOTOR", "SUPPLY", "CURRENT", "LEARNED"], rows)


def _print_signature(name: str, listing: dict[str, Any]) -> None:
    """Print a table of the spectral peaks in `listing`, the signature of motor `name`."""
    click.echo(
        f"\n{name}: signature at {listing['supply_hz']:.1f} Hz, {_format_current(listing['amps'])}"
    )
    print_table(
        ["PEAK", "FREQUENCY", "SHAFT ORDER", "LEARNED LEVEL", "ACCEPTED"],
        (
            [
                format_identifier(peak["location"] or "unnamed"),
                f"{peak['frequency_hz']:.2f} Hz",
                f"{peak['shaft_order']:.3f}" if peak["shaft_order"] else "-",
                "-" if peak["level_db"] is None else f"{peak['level_db']:.0f} dB",
                "yes" if peak["accepted"] else "no",
            ]
            for peak in listing["lines"]
        ),
    )
