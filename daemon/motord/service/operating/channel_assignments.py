"""Identifies motors by their channel assignments, to detect renames and sensor changes."""

import logging
import shlex
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from itertools import count

from motord.acquisition.channel_map import map_channels
from motord.config import Config
from motord.store.schema import CHANNEL_ASSIGNMENT, StoredChannel, StoredChannelAssignment
from motord.store.store import Store
from motord_drivers.signals import CURRENTS

Channels = dict[str, StoredChannel]
LayoutKey = frozenset[object]

log = logging.getLogger(__name__)


class ChannelAssignments:
    """Compares the channel assignments of one config with the stored ones."""

    def __init__(self, store: Store, config: Config) -> None:
        self._store, self._sources = store, config.sources
        checksums = {
            name: zlib.crc32(repr(source).encode()) for name, source in config.sources.items()
        }
        self._configured: dict[str, Channels] = {
            motor: {
                role: StoredChannel(
                    source=source,
                    first_source=source,
                    source_checksum=checksums[source],
                    channel=config.motors[motor].channels[role].channel,
                    scale=f"{scale:.5g}",
                )
                for source, channel_map in channel_maps.items()
                for role, (scale,) in zip(channel_map.wired_roles, channel_map.scales, strict=True)
            }
            for motor, channel_maps in map_channels(config).items()
        }

    def detect_renames(self) -> dict[str, str]:
        """Map each stored name to the name that its state must move to, to follow its channels.

        State that is in the way, and whose channels no motor has, moves to an unused name.
        """
        stored_names = set(self._store.list_motors())
        stored = {name: item for name in stored_names if (item := self._load_assignment(name))}
        matches: dict[str, str] = {}
        for build_key in _build_layout_key, _build_identity_key:
            matches |= self._match_motors(
                {name: item for name, item in stored.items() if name not in matches},
                self._configured.keys() - matches.values(),
                stored_names,
                build_key,
            )
        renames = {old: new for old, new in matches.items() if old != new}
        used_names = stored_names | self._configured.keys()
        for name in sorted((stored_names & set(renames.values())) - renames.keys()):
            candidates = (f"{name} (replaced {number})" for number in count(1))
            renames[name] = next(item for item in candidates if item not in used_names)
        return renames

    def save_assignment(self, motor: str) -> dict[str, str]:
        """Store the channel assignment of `motor`, and return a description of it by role.

        The descriptions do not change when a source is renamed.
        """
        stored, channels = self._load_assignment(motor), self._configured[motor]
        for role, current in channels.items():
            previous = stored.channels.get(role) if stored else None
            if previous and (
                previous.source == current.source or previous.source not in self._sources
            ):
                current.first_source = previous.first_source
        self._write_assignment(motor, channels, is_configured=True)
        return {
            role: (
                f"{assignment.first_source} channel {assignment.channel}, scale {assignment.scale}"
            )
            for role, assignment in channels.items()
        }

    def report_removed_motors(self) -> None:
        """Log each motor that was removed from the config, once per removal."""
        for motor in sorted(set(self._store.list_motors()) - self._configured.keys()):
            stored = self._load_assignment(motor)
            if stored is None or stored.is_configured:
                self._write_assignment(
                    motor, stored.channels if stored else {}, is_configured=False
                )
                states = self._store.load_alarm_states(motor)
                _log_removed_motor(
                    motor, [fault for fault, state in states.items() if state.active]
                )

    def _match_motors(
        self,
        stored: dict[str, StoredChannelAssignment],
        new_names: Collection[str],
        stored_names: Collection[str],
        build_key: Callable[[Channels], LayoutKey],
    ) -> dict[str, str]:
        """Map names in `stored` to the one of `new_names` with the same sources and layout key.

        A name that matches itself is mapped to itself, even if other motors share its channels.
        """
        names_by_key = defaultdict(list)
        for old_name, assignment in stored.items():
            names_by_key[build_key(assignment.channels)].append(old_name)
        pairs = [
            (old_name, new_name)
            for new_name in new_names
            for old_name in names_by_key[build_key(self._configured[new_name])]
            # A motor that was removed earlier does not displace one that moved to its channels.
            if stored[old_name].is_configured
            or new_name == old_name
            or new_name not in stored_names
            if all(
                self._is_same_source(stored[old_name].channels[role], current)
                for role, current in self._configured[new_name].items()
                if role in stored[old_name].channels
            )
        ]
        unchanged = {old_name: new_name for old_name, new_name in pairs if old_name == new_name}
        pairs = [pair for pair in pairs if unchanged.keys().isdisjoint(pair)]
        old_counts, new_counts = (Counter(pair[side] for pair in pairs) for side in (0, 1))
        return unchanged | {
            old_name: new_name
            for old_name, new_name in pairs
            if old_counts[old_name] == new_counts[new_name] == 1
        }

    def _is_same_source(self, previous: StoredChannel, current: StoredChannel) -> bool:
        """Return whether the source name is equal, or was renamed with identical settings."""
        is_removed = previous.source not in self._sources
        return previous.source == current.source or (
            is_removed and previous.source_checksum == current.source_checksum
        )

    def _load_assignment(self, motor: str) -> StoredChannelAssignment | None:
        return self._store.state.load_value(CHANNEL_ASSIGNMENT, motor, StoredChannelAssignment)

    def _write_assignment(self, motor: str, channels: Channels, is_configured: bool) -> None:
        stored = StoredChannelAssignment(channels=channels, is_configured=is_configured)
        self._store.state.put_json(CHANNEL_ASSIGNMENT, motor, stored.model_dump_json())


def _build_layout_key(channels: Channels) -> LayoutKey:
    """Return a hashable key of each role, channel and scale, without the source names."""
    return frozenset(
        (role, assignment.channel, assignment.scale) for role, assignment in channels.items()
    )


def _build_identity_key(channels: Channels) -> LayoutKey:
    """Return a key of the current channels, or of all if there is none, that ignores the scales."""
    roles = [role for role in channels if role in CURRENTS] or channels
    return frozenset((role, channels[role].channel) for role in roles)


def _log_removed_motor(motor: str, active_faults: Collection[str]) -> None:
    log.log(
        logging.WARNING if active_faults else logging.INFO,
        "%s: no longer in the config. Its %sbaseline, counters and history are kept under that "
        "name. If it was renamed, transfer them with: motord rename %s NEW_NAME",
        *(
            motor,
            f"active alarms ({', '.join(active_faults)}), " if active_faults else "",
            shlex.quote(motor),
        ),
        extra={"motor": motor},
    )
