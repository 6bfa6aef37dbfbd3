"""Escaping and validation of untrusted text. No heavy imports, since `motord --help` loads it."""

from collections.abc import Callable, Iterable, Iterator

FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "\uff1d", "\uff0b", "\uff0d", "\uff20")


def escape_unprintable(text: str) -> str:
    """Backslash-escape unprintable characters, to prevent line and terminal escape injection."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def format_table(
    rows: Iterable[Iterable[object]], pad: Callable[[str, int], str] = str.ljust
) -> list[str]:
    """Return `rows` as lines of aligned columns. `pad` justifies every column but the first."""
    table = [[escape_unprintable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return [
        "  ".join([first.ljust(widths[0]), *map(pad, rest, widths[1:], strict=True)]).rstrip()
        for first, *rest in table
    ]


def is_valid_topic_level(text: str) -> bool:
    """Return whether `text` is valid as one MQTT topic level: printable, without `/`, `+`, `#`."""
    return text.isprintable() and not set(text) & set("/+#")


def escape_formula_cells(cells: Iterable[object]) -> Iterator[object]:
    """Yield `cells`, prefixing `'` to any that a spreadsheet would evaluate (CSV injection)."""
    for cell in cells:
        is_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(FORMULA_PREFIXES)
        yield f"'{cell}" if is_formula else cell
