"""Assigns sources to threads: one per instrument, which may hang, and one for all replays."""

import heapq
import threading
import time
from collections.abc import Sequence

from motord.acquisition.reader import SourceReader

MAX_PAUSE_S = 0.1
# A group's sources open at slightly different times. Oversleeping lets one wake-up serve them all.
SLACK_S = 0.002
# Sources that start together produce verdicts together. That improves CPU cache locality
# and saves commits, but each verdict waits for the rest of its group.
GROUP_SIZE = 10
# Golden-ratio offsets spread any number of groups evenly over a second and over each analysis step.
GROUP_OFFSET_S = (5**0.5 - 1) / 2


def set_pauses(readers: Sequence[SourceReader]) -> None:
    """Set each threaded reader's `pause_s`, which increases with the number of threads.

    Each block costs a context switch, so with many threads longer blocks justify the added latency.
    """
    threaded = [reader for reader in readers if not reader.is_paced]
    for reader in threaded:
        reader.pause_s = min(MAX_PAUSE_S, len(threaded) // 10 * 0.01)


def start_readers(readers: Sequence[SourceReader]) -> None:
    """Start a thread for each unpaced reader, and one thread for all paced readers."""
    for reader in readers:
        if not reader.is_paced:
            reader.start()
    if paced := [reader for reader in readers if reader.is_paced]:
        threading.Thread(
            target=_run_cooperative_readers, args=[paced], name="sources", daemon=True
        ).start()


def _run_cooperative_readers(readers: Sequence[SourceReader]) -> None:
    """Run `readers` cooperatively on this thread, earliest deadline first, until all stop."""
    start_s = time.monotonic()
    schedule = sorted(
        (start_s + index // GROUP_SIZE * GROUP_OFFSET_S % 1, index, reader.iter_steps())
        for index, reader in enumerate(readers)
    )
    while schedule:
        due_s, index, steps = schedule[0]
        if (wait_s := due_s - time.monotonic()) > 0:
            time.sleep(wait_s + SLACK_S)
        if (next_s := next(steps, None)) is None:
            heapq.heappop(schedule)
        else:
            heapq.heapreplace(schedule, (next_s, index, steps))
