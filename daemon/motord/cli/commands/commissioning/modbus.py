"""`motord modbus`: the register map, for a PLC's or a SCADA system's tag import."""

import csv
import sys
from collections.abc import Iterator
from pathlib import Path

import click

from motord.config import load_config
from motord.outputs.modbus.register_map import FAULT_BITS, MASK_REGISTERS, REGISTERS, USER_MODEL_BIT
from motord.text import escape_formula_cells
from motord_drivers.errors import InputError

COLUMNS = "name", "address", "bit", "type", "scale", "unit", "meaning"


@click.command()
@click.option(
    "-c",
    "--config",
    "config_path",
    type=click.Path(path_type=Path),
    help="Repeat the map for each motor of this config that has a modbus_unit.",
)
def command(config_path: Path | None) -> None:
    """Print the Modbus register map as CSV. Addresses count from 0."""
    rows: list[tuple[object, ...]] = [COLUMNS, *_iter_register_rows()]
    if config_path:
        config = load_config(config_path)
        if not config.modbus:
            raise InputError(f"{config_path} has no [modbus] table, so it serves no unit")
        rows = [("motor", "modbus_unit", *COLUMNS)] + [
            (name, motor.modbus_unit, *row)
            for name, motor in config.motors.items()
            if motor.modbus_unit
            for row in rows[1:]
        ]
    csv.writer(sys.stdout, lineterminator="\n").writerows(map(escape_formula_cells, rows))


def _iter_register_rows() -> Iterator[tuple[object, ...]]:
    """Yield a row of `COLUMNS` per register, and one per fault bit of each bit mask register."""
    for register in REGISTERS:
        yield (
            register.name,
            register.address,
            "",
            register.type,
            f"{register.resolution:g}",
            register.unit,
            register.description,
        )
        if register in MASK_REGISTERS:
            for fault, bit in (FAULT_BITS | {"own_model": USER_MODEL_BIT}).items():
                # PLC tags address one bit of one 16-bit register.
                address = register.address + 1 - bit // 16
                yield f"{register.name}_{fault}", address, bit % 16, "bit", "", "", ""
