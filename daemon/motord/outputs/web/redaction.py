"""Removes operators' notes and user names from events, for a client that is not logged in."""

import re
from dataclasses import replace

from motord.messages.events import PlantEvent
from motord.messages.status import AlarmEvent
from motord.presentation.formatting import TIMESTAMP_PATTERN

# Both are allow-lists, so the text of a new event type is hidden by default.
EVENT_TYPES_WITH_GENERATED_NOTE = "renamed", "baseline_set_aside"
CHANGES_WITH_GENERATED_DETAIL = "raised", "escalated", "eased"
GENERATED_DETAIL_PREFIX = re.compile(
    rf"now [a-z]+\Z|the shelve period expired\Z|until {TIMESTAMP_PATTERN.pattern}"
)


def redact_plant_event(event: PlantEvent) -> PlantEvent:
    """Return `event` without `by`, and without `note` unless the service generated it."""
    note = event.note if event.type in EVENT_TYPES_WITH_GENERATED_NOTE else None
    return replace(event, by=None, note=note)


def redact_alarm_event(event: AlarmEvent) -> AlarmEvent:
    """Return `event` with only the part of `detail` that the service generated."""
    if event.change in CHANGES_WITH_GENERATED_DETAIL:
        return event
    prefix = GENERATED_DETAIL_PREFIX.match(event.detail)
    return replace(event, detail=prefix[0] if prefix else "")
