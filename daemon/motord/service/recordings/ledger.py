"""Stores which recordings were analysed, in the same transaction as their verdicts."""

import json
from dataclasses import dataclass

from motord.messages.encoding import get_type_adapter
from motord.messages.verdict import Verdict
from motord.store.schema import PROCESSED_FILE, RECORDING_RESULT
from motord.store.state import StateTable
from motord_drivers.source import RecordingMetadata


@dataclass(frozen=True, slots=True)
class RecordingResult:
    name: str
    verdict: Verdict


def load_result(state: StateTable, motor: str) -> RecordingResult | None:
    return state.load_value(RECORDING_RESULT, motor, RecordingResult)


def save_result(state: StateTable, motor: str, result: RecordingResult | None) -> None:
    """Store `result` as the last result of `motor`, or delete it if `result` is None."""
    text = get_type_adapter(RecordingResult).dump_json(result).decode() if result else None
    state.put_json(RECORDING_RESULT, motor, text)


class ProcessedFileLedger:
    """One source's processed files. The source's thread only reads `fingerprints`."""

    def __init__(self, state: StateTable, source: str) -> None:
        self._state, self._prefix = state, f"{source}/"
        self.fingerprints = {
            key.removeprefix(self._prefix): state.load_value(PROCESSED_FILE, key, str) or ""
            for key in state.list_names(PROCESSED_FILE)
            if key.startswith(self._prefix)
        }

    def has_recording(self, recording: RecordingMetadata) -> bool:
        return self.fingerprints.get(recording.name) == recording.fingerprint

    def add_recording(self, recording: RecordingMetadata) -> None:
        for name in recording.expired_names:
            self._state.put_json(PROCESSED_FILE, self._prefix + name, None)
            del self.fingerprints[name]
        fingerprint_json = json.dumps(recording.fingerprint)
        self._state.put_json(PROCESSED_FILE, self._prefix + recording.name, fingerprint_json)
        # Last, because it lets the source's thread continue.
        self.fingerprints[recording.name] = recording.fingerprint
