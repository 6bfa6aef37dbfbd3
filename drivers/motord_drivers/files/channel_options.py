"""Parses the `--channels` and `--scale` options."""

import math
import re
from collections.abc import Sequence

from motord_drivers.errors import InputError
from motord_drivers.files import names
from motord_drivers.files.contents import Column
from motord_drivers.signals import CURRENTS, WIRED_ROLES, WiredRole

TIME = "time"
SKIP = "-"
CHANNELS_BY_NAME_EXAMPLE = "--channels ia=NAME,ib=NAME,ic=NAME"
_DASHES = str.maketrans("\N{EN DASH}\N{EM DASH}\N{MINUS SIGN}", "---")
_MAX_SCALE_FACTOR = 1e9


def format_list(items: Sequence[str]) -> str:
    """Join up to 12 `items` with commas for a message, each truncated to 40 characters."""
    return ", ".join(item[:40] for item in items[:12]) + (", ..." if len(items) > 12 else "")


def parse_channels_option(
    columns: Sequence[Column], option: Sequence[str] | str, time_index: int | None
) -> list[str]:
    """Return a role, `time` or `-` (skip) for each of `columns`.

    `option` is a list of those values in column order, or `ROLE=NAME` pairs. With pairs, the column
    at `time_index` remains the time column unless a pair overrides it.
    """
    text = option if isinstance(option, str) else ",".join(option)
    if "=" in text:
        return _parse_role_name_pairs(columns, text, time_index)
    assignments = _validate_assignments(re.findall(r"[^,;\s]+", text))
    if len(assignments) == len(columns):
        return assignments
    nonblank_columns = [column for column in columns if not (column.is_blank or column.is_computed)]
    if len(assignments) == len(nonblank_columns):
        return [
            SKIP if c.is_blank else TIME if c.is_computed else assignments.pop(0) for c in columns
        ]
    headings = [column.name for column in nonblank_columns if column.name]
    raise InputError(
        f"{len(assignments)} roles were given for {len(nonblank_columns)} columns"
        f"{f' ({format_list(headings)})' if headings else ''}; give one for each, or - to skip it, "
        f"or name them with {CHANNELS_BY_NAME_EXAMPLE}"
    )


def parse_scale_option(
    text: str, roles: Sequence[WiredRole | None]
) -> dict[WiredRole | None, float]:
    """Return the scale factor for each role that `text` covers.

    `text` is one factor for all currents (`100`), `ROLE=FACTOR` pairs, or both. `roles` are the
    roles in the file.
    """
    factors: dict[str, float] = {}
    for entry in re.findall(r"[^,;\s]+", re.sub(r"\s*=\s*", "=", text.translate(_DASHES))):
        key, _, number = entry.lower().rpartition("=")
        try:
            factor = float(number)
        except ValueError:
            factor = math.nan
        # A factor without a role must come first, or the 5 of `ia=2,5` would parse as one.
        is_misplaced = key in factors or (factors and not key)
        if is_misplaced or not 1 / _MAX_SCALE_FACTOR <= abs(factor) <= _MAX_SCALE_FACTOR:
            raise InputError(
                "--scale takes one factor for the currents, or one for each role, with a decimal "
                f"point and not 0: 100, or ia=100,ib=-100,va=0.5; not {text[:80]!r}"
            )
        if not set(roles) & ({key} if key else set(CURRENTS)):
            raise InputError(f"--scale: no column has the role {key[:40] or 'of a current'}")
        factors[key] = factor
    if "" in factors:
        factors = {**dict.fromkeys(CURRENTS, factors[""]), **factors}
    return {role: factors[role] for role in WIRED_ROLES if role in factors}


def _validate_assignments(tokens: Sequence[str]) -> list[str]:
    """Return `tokens` normalised. Raise `InputError` on an unknown or duplicate role."""
    assignments = [assignment.strip().lower().translate(_DASHES) for assignment in tokens]
    for assignment in assignments:
        if assignment not in (*WIRED_ROLES, TIME, SKIP):
            choices = ", ".join((TIME, *WIRED_ROLES))
            raise InputError(f"{assignment[:40]!r} is not a role; choose from {choices} and -")
        if assignment != SKIP and assignments.count(assignment) > 1:
            raise InputError(f"the role {assignment} is given to more than one column")
    return assignments


def _parse_role_name_pairs(
    columns: Sequence[Column], text: str, time_index: int | None
) -> list[str]:
    """Return a role, `time` or `-` for each column, from the `ROLE=NAME` pairs in `text`."""
    # A name may contain spaces and commas, so only the next `ROLE=` terminates it.
    prefix, *parts = re.split(r"(?:^|[,;\s])(\w+) ?=", text.strip(",; "))
    if prefix:
        raise InputError(
            f"give either a role for each column or only pairs, as in {CHANNELS_BY_NAME_EXAMPLE}"
        )
    roles = _validate_assignments(parts[::2])
    assignments = [SKIP] * len(columns)
    for role, raw_name in zip(roles, parts[1::2], strict=True):
        if (name := raw_name.strip(",; \"'")) != SKIP:
            index = _find_column_index(columns, name)
            if assignments[index] != SKIP:
                raise InputError(
                    f"the column {name!r} is given as both {assignments[index]} and {role}"
                )
            assignments[index] = role
    if TIME not in roles and time_index is not None and assignments[time_index] == SKIP:
        assignments[time_index] = TIME
    return assignments


def _find_column_index(columns: Sequence[Column], name: str) -> int:
    """Return the index of the one column whose heading or zero-based number is `name`."""
    column_names = [column.name or f"column {index}" for index, column in enumerate(columns)]
    indices = names.find_name_indices(name, column_names) or names.find_name_indices(
        names.split_unit(name)[0], column_names
    )
    indices = indices or [index for index in range(len(columns)) if str(index) == name]
    if len(indices) > 1:
        index_list = format_list([str(match_index) for match_index in indices])
        raise InputError(f"{name[:40]!r} names the columns {index_list}; give one of those numbers")
    if not indices:
        available_names = [
            column_name
            for column_name, column in zip(column_names, columns, strict=True)
            if not column.is_blank
        ]
        raise InputError(
            f"no column is named {name[:40]!r}; the file has {format_list(available_names)}"
        )
    return indices[0]
