import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from motord.acquisition.buffers import CaptureBuffer, RingBuffer
from motord_drivers.source import Block

ROWS = np.array([2, 0])
YEAR_AT_50_KHZ = 365 * 86_400 * 50_000


def create_block(start, count, clipped_rows=()):
    """Return a three-row block whose values encode their row and sample index."""
    values = np.arange(start, start + count) % 1000 + 1000 * np.arange(3)[:, None]
    return Block(start, values.astype(np.float32), frozenset(clipped_rows))


@pytest.mark.slow
@given(
    capacity=st.integers(1, 30),
    origin=st.sampled_from([0, 2**32 - 20, YEAR_AT_50_KHZ]),
    writes=st.lists(st.tuples(st.sampled_from([0, 0, 1, 7, 50]), st.integers(1, 40)), max_size=12),
    limit=st.integers(1, 40),
)
def test_ring_buffer_returns_newest_samples_and_splits_blocks_at_gaps(
    capacity, origin, writes, limit
):
    ring, written_indices = RingBuffer(3, capacity, origin), []
    for gap, count in writes:
        start = ring.end + gap
        assert ring.write(create_block(start, count)) == gap
        written_indices += range(start, start + count)

        read_indices, position = [], origin
        while actual := ring.read(position, limit, ROWS):
            size = actual.samples.shape[1]
            assert 0 < size <= limit
            assert np.array_equal(actual.samples, create_block(actual.start, size).samples[ROWS])
            read_indices += range(actual.start, position := actual.start + size)
        assert read_indices == [index for index in written_indices if index >= ring.end - capacity]


def test_ring_buffer_rejects_overlapping_block():
    ring = RingBuffer(3, 10)
    ring.write(create_block(0, 5))
    with pytest.raises(ValueError, match="before 5"):
        ring.write(create_block(4, 5))


def test_ring_buffer_reports_clipping_per_row_until_block_end():
    ring = RingBuffer(3, 100)
    ring.write(create_block(0, 10, clipped_rows=[0, 1]))
    ring.write(create_block(10, 10))
    assert ring.read(5, 10, ROWS).clipped_rows == {1}
    assert ring.read(10, 10, ROWS).clipped_rows == set()


def test_capture_buffer_returns_entire_capture_once():
    buffer = CaptureBuffer(capture := create_block(500, 40, clipped_rows=[2]))
    buffer.write(capture)
    actual = buffer.read(0, 1, ROWS)
    assert (actual.start, actual.samples.shape, actual.clipped_rows) == (500, (2, 40), {0})
    assert buffer.read(540, 1, ROWS) is None
