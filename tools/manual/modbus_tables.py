"""Writes the manual's tables of Modbus registers and bits from the map: `make tables`."""

from motord.outputs.modbus.register_map import FAULT_BITS, REGISTERS, USER_MODEL_BIT
from tools.manual.fault_tables import replace_tables
from tools.manual.pages import DOCS, format_table

PAGE = DOCS / "modbus.md"


def _format_unit(register):
    """Return the unit of one register count, such as `0.1 A`."""
    return register.unit if register.resolution == 1 else f"{register.resolution:g} {register.unit}"


def render_tables():
    """Yield the Markdown tables of Modbus registers and of fault bits."""
    yield format_table(
        ["Address", "Name", "Type", "Unit", "Meaning"],
        [[r.address, f"`{r.name}`", r.type, _format_unit(r), r.description] for r in REGISTERS],
    )
    faults = [[bit, f"`{name}`"] for name, bit in FAULT_BITS.items()]
    yield format_table(
        ["Bit", "Fault"], [*faults, [USER_MODEL_BIT, "Any other class of your own model"]]
    )


if __name__ == "__main__":
    PAGE.write_text(replace_tables(PAGE.read_text(), render_tables))
