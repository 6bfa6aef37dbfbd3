"""Compresses each routine message with an earlier one of its topic as the preset dictionary.

The payload is opaque here. The zlib header has the Adler-32 of the dictionary, and the trailer that
of the message (RFC 1950), so a row identifies its dictionary and reveals corruption.
"""

import zlib
from dataclasses import dataclass
from typing import NamedTuple

from motord.store.schema import DICTIONARY
from motord.store.state import StateTable

# Small tables make a compressor fast to initialise. The window must span one message.
WINDOW_BITS, MEMORY_LEVEL = 13, 5
FDICT_FLAG = 0x20
# A dictionary is replaced when the compression ratio falls below this, with exponential backoff.
MIN_COMPRESSION_RATIO = 16
INITIAL_DICTIONARY_USES, MAX_DICTIONARY_USES = 8, 1024


class CompressedPayload(NamedTuple):
    data: bytes
    dictionary: bytes


def compress_payload(payload: bytes, dictionary: bytes) -> bytes:
    compressor = zlib.compressobj(wbits=WINDOW_BITS, memLevel=MEMORY_LEVEL, zdict=dictionary)
    return compressor.compress(payload) + compressor.flush()


def decompress_payload(data: bytes, dictionary: bytes) -> bytes:
    """Return `data` decompressed with `dictionary`. Raises `zlib.error` if it is corrupt."""
    decompressor = zlib.decompressobj(zdict=dictionary)
    payload = decompressor.decompress(data)
    if not decompressor.eof:
        raise zlib.error(f"zlib stream of {len(data)} bytes is truncated")
    return payload


@dataclass(slots=True)
class _Dictionary:
    name: str
    content: bytes
    remaining_uses: int
    """The number of messages to compress before it may be replaced."""
    min_uses: int


class MessageCompressor:
    """Manages one outbox's dictionaries, which stay in the state table while a row needs them."""

    def __init__(self, state: StateTable, outbox: str) -> None:
        self._state, self._prefix = state, f"{outbox}/"
        self._current: dict[str, _Dictionary] = {}
        self.retired: dict[str, int] = {}
        """For each dictionary no longer used to compress, the highest row id that may need it."""

    def compress_message(
        self, topic: str, payload: bytes, routine: bool, row_id: int
    ) -> CompressedPayload:
        """Compress `payload`, with the topic's current dictionary if `routine`.

        Replaces that dictionary if the compression ratio has become too low.
        """
        if not routine:
            # It must not depend on other rows. The topic is the dictionary, so it is checksummed.
            return CompressedPayload(compress_payload(payload, topic.encode()), topic.encode())
        current = self._current.get(topic) or self._replace_dictionary(
            topic, payload, INITIAL_DICTIONARY_USES
        )
        data = compress_payload(payload, current.content)
        current.remaining_uses -= 1
        if current.remaining_uses < 0 and len(data) * MIN_COMPRESSION_RATIO > len(payload):
            self.retired[current.name] = row_id
            self._replace_dictionary(topic, payload, min(2 * current.min_uses, MAX_DICTIONARY_USES))
        return CompressedPayload(data, current.content)

    def decompress_message(self, topic: str, data: bytes, routine: bool) -> bytes:
        """Return the payload of a row. Raises `zlib.error` if it is corrupt."""
        if not routine or len(data) < 2 or not data[1] & FDICT_FLAG:
            return decompress_payload(data, topic.encode())
        text = self._state.get_json(
            DICTIONARY, self._build_dictionary_name(topic, int.from_bytes(data[2:6]))
        )
        return decompress_payload(data, (text or "").encode("latin-1"))

    def retire_stored_dictionaries(self, newest_id: int) -> None:
        """Retire the dictionaries of previous runs, which rows up to `newest_id` may need."""
        names = {
            name for name in self._state.list_names(DICTIONARY) if name.startswith(self._prefix)
        }
        names -= {dictionary.name for dictionary in self._current.values()}
        self.retired |= dict.fromkeys(names, newest_id)

    def prune_dictionaries(self, oldest_routine_id: int) -> None:
        """Delete the retired dictionaries that no row from `oldest_routine_id` onward needs."""
        for name in [name for name, last_id in self.retired.items() if last_id < oldest_routine_id]:
            del self.retired[name]
            self._state.put_json(DICTIONARY, name, None)

    def _replace_dictionary(self, topic: str, payload: bytes, min_uses: int) -> _Dictionary:
        """Set and return `payload` as the dictionary of `topic`, for `min_uses` rows or more."""
        name = self._build_dictionary_name(topic, zlib.adler32(payload))
        # Adler-32 collides easily. On a collision, the existing dictionary must not change.
        text = self._state.get_json(DICTIONARY, name) or payload.decode("latin-1")
        self._state.put_json(DICTIONARY, name, text)
        self.retired.pop(name, None)
        self._current[topic] = _Dictionary(name, text.encode("latin-1"), min_uses, min_uses)
        return self._current[topic]

    def _build_dictionary_name(self, topic: str, adler32: int) -> str:
        return f"{self._prefix}{adler32:08x}/{topic}"
