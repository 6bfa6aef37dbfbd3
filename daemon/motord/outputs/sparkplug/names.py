"""Converts names to those that Ignition accepts in a tag path. Sparkplug itself allows more."""

import re
import zlib
from collections import Counter
from collections.abc import Collection

# Valid are word characters and, except in the first position, spaces and the characters '():-
INVALID_CHARACTER_PATTERN = re.compile(r"^\W|[^\w '():-]")


def sanitize_tag_name(name: str) -> str:
    """Return `name` with every character that Ignition rejects replaced by an underscore."""
    return INVALID_CHARACTER_PATTERN.sub("_", name)


def build_unique_tag_names(names: Collection[str]) -> dict[str, str]:
    """Map each name to its sanitized form. On a collision, a changed name gets a CRC-32 suffix."""
    sanitized = {name: sanitize_tag_name(name) for name in names}
    counts = Counter(sanitized.values())
    return {
        name: f"{tag}_{zlib.crc32(name.encode()):08x}" if counts[tag] > 1 and tag != name else tag
        for name, tag in sanitized.items()
    }
