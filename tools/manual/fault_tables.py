"""Writes the manual's tables of faults and limits from the specs: `make tables`."""

import re
from math import inf

from motord_models.detectors.registry import FAULTS
from tools.manual.pages import DOCS, format_table

PAGE = DOCS / "verdicts.md"


def _format_threshold(value, unit):
    if value == inf:
        return "none"
    return f"{value:g}" + ("" if unit in ("ratio", "Nm") else f" {unit}")


def _format_advice(spec, level):
    return spec.format_advice(level, None) if level in spec.advice else "Never raised"


def render_tables():
    """Yield the Markdown tables of fault types and of indicators."""
    yield format_table(
        ["Fault", "Needs", "On a warning", "On an alarm"],
        [
            [
                f"`{name}`",
                spec.needs,
                _format_advice(spec, "warning"),
                _format_advice(spec, "alarm"),
            ]
            for name, spec in FAULTS.items()
        ],
    )
    yield format_table(
        ["Indicator", "Standard term", "Fault", "Role", "What it is", "Warning", "Alarm"],
        [
            [
                f"`{indicator.name}`",
                indicator.title,
                f"`{name}`",
                indicator.role,
                indicator.meaning,
                _format_threshold(indicator.threshold.warning, indicator.unit),
                _format_threshold(indicator.threshold.alarm, indicator.unit),
            ]
            for name, spec in FAULTS.items()
            for indicator in spec.indicators
        ],
    )


def replace_tables(text, render=render_tables):
    """Return `text` with each table from `render` replacing the table that has the same header."""
    for new_table in render():
        header = re.escape(new_table.partition("\n")[0])
        text, count = re.subn(
            rf"(?m)^{header}(\n\|.*)*", lambda _, new_table=new_table: new_table, text
        )
        assert count == 1, f"the page needs one table that starts {header}"
    return text


if __name__ == "__main__":
    PAGE.write_text(replace_tables(PAGE.read_text()))
