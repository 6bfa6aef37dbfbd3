"""Removes detail from a message that exceeds the broker's size limit, but never its condition."""

import json
from collections.abc import Iterator
from typing import Any

from motord.messages.payloads import OPTIONAL_CONDITION_KEYS

# (key, empty value) of the fields to clear, in this order, in the message and in its faults.
TRUNCATABLE_FIELDS: tuple[tuple[str, object], ...] = (
    ("indicators", {}),
    ("advice", ""),
    ("evidence", []),
    ("monitor_reasons", []),
)


def truncate_payload(payload: bytes, max_bytes: float) -> bytes:
    """Clear detail fields of the JSON `payload` until it fits in `max_bytes` or none is left.

    The result has `"shortened": true`, and may still exceed `max_bytes`. A payload that is not a
    JSON object is returned unchanged.
    """
    try:
        message = json.loads(payload) | {"shortened": True}
    except ValueError, TypeError:
        return payload
    for _ in _iter_truncation_steps(message):
        truncated = json.dumps(message, separators=(",", ":"), ensure_ascii=False).encode()
        payload = min(payload, truncated, key=len)
        if len(payload) <= max_bytes:
            break
    return payload


def _iter_truncation_steps(message: dict[str, Any]) -> Iterator[None]:
    """Clear fields of `message` in place, least important first, and yield after each step."""
    faults = message.get("faults", [])
    for key, empty_value in TRUNCATABLE_FIELDS:
        for json_object in message, *(faults if isinstance(faults, list) else ()):
            if key in json_object:
                json_object[key] = empty_value
        yield
        if key == "indicators" and "not_assessed_codes" in message:
            # The faults that `healthy` does not cover must stay listed, at least as codes.
            message["not_assessed"] = message["not_assessed_codes"]
            yield
    if faults and "not_assessed" in message:
        # A detected fault has priority over the list of faults that were not assessed.
        message |= {"not_assessed": {}, "not_assessed_codes": {}, "checked_in_part": []}
        yield
    if isinstance(faults, dict):
        for key in OPTIONAL_CONDITION_KEYS:
            message.pop(key, None)
            yield
        message["faults"] = {name: tags for name, tags in faults.items() if tags.get("active")}
        yield
