"""Locates an error in a config: its key path and its line number."""

import tomllib
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

KeyPath = Sequence[str | int]
MAX_VALUE_LINES = 40


class ConfigKeyError(ValueError):
    """Raised by a table's validator to attribute an error to `keys`, relative to that table."""

    def __init__(self, keys: KeyPath, cause: str) -> None:
        super().__init__(cause)
        self.keys = keys


def get_match_depth(table: Any, keys: KeyPath) -> int:
    """Return the length of the longest prefix of `keys` that exists in the nested `table`."""
    for depth, key in enumerate(keys):
        if not isinstance(table, dict) or key not in table:
            return depth
        table = table[key]
    return len(keys)


def find_line_number(text: str, keys: KeyPath) -> int | None:
    """Return the 1-based line of the TOML `text` that defines the key path `keys`.

    For a missing key, it is the line of the deepest enclosing table, or None if there is none.
    """
    lines = text.split("\n")

    # tomllib records no positions, so bisect for the shortest prefix that defines the keys.
    def parse_prefix(max_line_count: int) -> tuple[int, dict[str, Any]]:
        for line_count in range(max_line_count, max(max_line_count - MAX_VALUE_LINES, 0), -1):
            with suppress(ValueError):
                return line_count, tomllib.loads("\n".join(lines[:line_count]) + "\n")
        return 0, {}

    if not (depth := get_match_depth(parse_prefix(len(lines))[1], keys)):
        return None
    end = bisect_left(
        range(len(lines)), depth, key=lambda n: get_match_depth(parse_prefix(n)[1], keys)
    )
    return (parse_prefix(end - 1)[0] or end - 1) + 1
