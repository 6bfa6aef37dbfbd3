"""The counters of all motors: written to the watermark at each commit, and less often to SQLite."""

from collections.abc import Iterable

from pydantic_core import to_json

from motord.store import mapping
from motord.store.counters import MotorCounters
from motord.store.outbox import VERDICT_SUFFIX
from motord.store.schema import COUNTERS, StoredCounters, StoredWatermark
from motord.store.state import StateTable


class CounterRegistry:
    def __init__(self, state: StateTable, watermark: StoredWatermark | None) -> None:
        """Load each motor's counters from `state` or `watermark`, whichever is more advanced."""
        self._state = state
        self._stored: dict[str, StoredCounters] = {}
        self._json_members: dict[str, str] = {}
        self._dirty_motors: set[str] = set()
        loaded_counters = {
            name: state.load_value(COUNTERS, name, StoredCounters)
            for name in state.list_names(COUNTERS)
        }
        for name, watermark_counters in watermark.counters.items() if watermark else ():
            stored = loaded_counters.get(name)
            # The database is ahead if the service exited between a commit and its watermark.
            if not stored or _get_progress_key(stored) <= _get_progress_key(watermark_counters):
                loaded_counters[name] = watermark_counters
        for name, stored in loaded_counters.items():
            if stored:
                self.put_counters(name, mapping.decode_counters(stored))

    @property
    def is_dirty(self) -> bool:
        return bool(self._dirty_motors)

    def get_counters(self, motor: str) -> MotorCounters | None:
        stored = self._stored.get(motor)
        return mapping.decode_counters(stored) if stored else None

    def put_counters(self, motor: str, counters: MotorCounters) -> None:
        previous = self._stored.get(motor)
        stored = self._stored[motor] = mapping.to_stored(StoredCounters, counters)
        self._json_members[motor] = to_json({motor: stored})[1:-1].decode()
        if not previous or _get_flush_key(previous) != _get_flush_key(stored):
            self._dirty_motors.add(motor)

    def list_motors(self) -> list[str]:
        return list(self._stored)

    def rename_motor(self, old_name: str, new_name: str) -> None:
        """Move the counters to `new_name`. That is a new topic, so a new stream starts."""
        if counters := self.get_counters(old_name):
            self.put_counters(new_name, counters.copy_with_new_stream())
            del self._stored[old_name], self._json_members[old_name]
            self._state.put_json(COUNTERS, old_name, None)

    def mark_dirty(self, motor: str) -> None:
        """Store the counters of `motor` in the next commit.

        They accompany every history row, so that a stored ordinal is never reused.
        """
        self._dirty_motors.add(motor)

    def advance_counters(self, topics: Iterable[str], watermark: StoredWatermark) -> None:
        """Advance `seq` and `verdicts` for the `topics` of rows committed after `watermark`."""
        for motor in (topic.removesuffix(VERDICT_SUFFIX) for topic in topics):
            watermark_counters, counters = watermark.counters.get(motor), self.get_counters(motor)
            if watermark_counters and counters:
                watermark_counters.seq, watermark_counters.verdicts = (
                    watermark_counters.seq + 1,
                    watermark_counters.verdicts + 1,
                )
                counters.seq = max(counters.seq, watermark_counters.seq)
                counters.verdicts = max(counters.verdicts, watermark_counters.verdicts)
                self.put_counters(motor, counters)

    def start_new_streams(self) -> None:
        for motor, stored in list(self._stored.items()):
            self.put_counters(motor, mapping.decode_counters(stored).copy_with_new_stream())

    def flush_to_state(self, include_all: bool) -> None:
        """Copy the dirty counters, or all if `include_all`, to the state table."""
        for motor in (
            self._stored.keys() if include_all else self._dirty_motors & self._stored.keys()
        ):
            self._state.put_json(COUNTERS, motor, self._stored[motor].model_dump_json())
        self._dirty_motors.clear()

    def get_json_members(self) -> Iterable[str]:
        """Return each motor's counters as an encoded JSON object member, `"motor":{...}`."""
        return self._json_members.values()


def _get_progress_key(counters: StoredCounters) -> tuple[int, int, float]:
    """Return a key that orders two copies of one motor's counters by recency."""
    return counters.verdicts, counters.starts, counters.powered_s or 0


def _get_flush_key(counters: StoredCounters) -> object:
    """Return the values whose change must be committed before the next history row.

    The watermark is not enough for these, because a power failure can lose it.
    """
    minutes = (counters.powered_s or 0) // 60
    return counters.stream, counters.starts, counters.trend_from, minutes
