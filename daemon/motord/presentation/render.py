"""Loads and renders the templates and static files of the status page and the reports.

`{{x}}` in a template escapes HTML, so user-supplied text cannot inject markup.
"""

from collections.abc import Mapping
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from urllib.parse import quote

from bottle import SimpleTemplate
from pydantic_core import to_json

from motord.clock import format_timestamp
from motord.messages.verdict import is_latched
from motord.presentation import formatting
from motord.version import VERSION
from motord_models.detectors.registry import FAULTS

PACKAGE_DIRECTORY = Path(__file__).parent
# uplot-python is needed only for uPlot's files. Locating them imports none of its Python.
UPLOT_FILES = {"uplot.js": "uplot/static/uPlot.iife.js", "uplot.css": "uplot/static/uPlot.min.css"}
STATIC_FILES = (*UPLOT_FILES, "style.css", "charts.js", "live.js", "icon.svg")


@cache
def read_static_file(name: str) -> str:
    """Return the text of the static file `name`, one of `STATIC_FILES`."""
    path = PACKAGE_DIRECTORY / "static" / name
    if name in UPLOT_FILES:
        path = Path(str(distribution("uplot-python").locate_file(UPLOT_FILES[name])))
    return path.read_text(encoding="utf-8")


@cache
def _load_template(name: str) -> SimpleTemplate:
    return SimpleTemplate(name=name, lookup=[PACKAGE_DIRECTORY / "templates"])


def _can_accept_fault(fault_type: str) -> bool:
    """Return whether an operator may accept `fault_type`, which may be a custom model's class."""
    return fault_type not in FAULTS or FAULTS[fault_type].can_accept


def render_template(template: str, **values: object) -> str:
    """Return the HTML of `template`, with `values` and the formatting helpers as its variables."""
    return str(
        _load_template(template).render(
            values,
            formatting=formatting,
            quote=quote,
            is_latched=is_latched,
            can_accept_fault=_can_accept_fault,
        )
    )


def render_standalone_report(
    template: str, sections: Mapping[str, object], **values: object
) -> str:
    """Return an HTML report with its styles, scripts and chart data inlined.

    `sections` maps the id of each container element to its charts.
    """
    charts_json = to_json(sections, inf_nan_mode="null").decode().replace("<", "\\u003c")
    return render_template(
        template,
        sections=sections,
        charts=charts_json if sections else None,
        read_static_file=read_static_file,
        generated_at=format_timestamp(),
        version=VERSION,
        **values,
    )
