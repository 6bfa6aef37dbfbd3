"""Helpers that write benchmark results into the manual."""

import platform
import re
import sys
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def format_table(header, rows):
    """Return a Markdown table of `header` and `rows`."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def get_cpu_model():
    cpuinfo = Path("/proc/cpuinfo")
    match = cpuinfo.exists() and re.search(r"model name\s*: (.*)", cpuinfo.read_text())
    return match[1] if match else platform.processor()


def write_sections(page, sections, introduction=None):
    """Replace or append `sections` in the manual's `page`, matched by heading.

    Other sections are kept. `introduction`, if set, replaces the text before the first section.
    """
    old_introduction, *old_sections = re.split(r"^(?=## )", (DOCS / page).read_text(), flags=re.M)
    by_heading = {text.partition("\n")[0]: text for text in (*old_sections, *sections)}
    parts = introduction or old_introduction, *by_heading.values()
    (DOCS / page).write_text("\n\n".join(part.strip() for part in parts) + "\n")


def run_benchmarks(page, introduction, sections, argument):
    """Run the `sections` named on the command line, or all, and write each result to `page`.

    `sections` maps a name to a function that takes `argument` and returns Markdown.
    """
    requested_names = sys.argv[1:]
    if unknown := set(requested_names) - sections.keys():
        sys.exit(f"no section {', '.join(unknown)}; choose from {', '.join(sections)}")
    for name in requested_names or sections:
        section_text = sections[name](argument)
        print(section_text, flush=True)
        write_sections(page, [section_text], introduction)
