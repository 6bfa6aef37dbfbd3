"""Resamples non-uniformly sampled or skewed channels to one uniform sample rate."""

import math
from collections.abc import Iterable, Iterator
from itertools import chain, permutations

import numpy as np

from motord_drivers.files.contents import Rows, iter_chunk_slices

_NODE_COUNT = 4
"""Cubic interpolation: within 0.03 % at 20 samples per cycle, and a NaN spreads only 4 samples."""
_MIN_WEIGHT = 1e-6


def resample_chunks(
    chunks: Iterable[Rows], rate_hz: float, skews_s: Rows, max_step_s: float
) -> Iterator[Rows]:
    """Yield the rows of `chunks` resampled to `rate_hz`.

    Column 0 is increasing time in seconds. Each other column was sampled its entry in `skews_s`
    after that time. The output is NaN where input samples are more than `max_step_s` apart.
    """
    buffer = np.empty((0, 1 + len(skews_s)))
    start_s, output_count = math.nan, 0
    max_skew_s = float(abs(skews_s).max())
    groups = [(skew_s, 1 + np.flatnonzero(skews_s == skew_s)) for skew_s in np.unique(skews_s)]
    for chunk in chain(chunks, [None]):
        buffer = buffer if chunk is None else np.vstack((buffer, chunk))
        if len(buffer) < (1 if chunk is None else _NODE_COUNT):
            continue
        times_s = buffer[:, 0]
        start_s = times_s[0] if math.isnan(start_s) else start_s
        # Before the last chunk, defer output times whose later nodes are not yet buffered.
        end_s = times_s[-1] + 0.5 / rate_hz if chunk is None else times_s[-3] - max_skew_s
        count = max(math.floor((end_s - start_s) * rate_hz) + 1 - output_count, 0)
        for span in iter_chunk_slices(count, buffer.shape[1]):
            rows = np.empty((span.stop - span.start, buffer.shape[1]))
            rows[:, 0] = (
                start_s + np.arange(output_count + span.start, output_count + span.stop) / rate_hz
            )
            for skew_s, columns in groups:
                with np.errstate(all="ignore"):
                    query_times_s = rows[:, 0] - skew_s
                    rows[:, columns] = _interpolate_lagrange(
                        buffer, columns, query_times_s, max_step_s
                    )
            yield rows
        output_count += count
        buffer = buffer[
            max(
                times_s.searchsorted(start_s + output_count / rate_hz - max_skew_s) - _NODE_COUNT, 0
            ) :
        ]


def _interpolate_lagrange(
    buffer: Rows, columns: Rows, query_times_s: Rows, max_step_s: float
) -> Rows:
    """Return `columns` of `buffer` at `query_times_s`, by Lagrange interpolation.

    The nodes are the nearest samples. The result is NaN across a step above `max_step_s`.
    """
    node_count = min(_NODE_COUNT, len(buffer))
    first_indices = np.clip(
        buffer[:, 0].searchsorted(query_times_s) - node_count // 2, 0, len(buffer) - node_count
    )
    node_indices = first_indices + np.arange(node_count)[:, None]
    nodes_s = buffer[node_indices, 0]
    weights = np.ones(node_indices.shape)
    for node, other_node in permutations(range(node_count), 2):
        weights[node] *= (query_times_s - nodes_s[other_node]) / (
            nodes_s[node] - nodes_s[other_node]
        )
    terms = buffer[node_indices[..., None], columns] * weights[..., None]
    terms[abs(weights) < _MIN_WEIGHT] = 0  # a NaN with negligible weight must not propagate
    values = terms.sum(axis=0)
    step_s = np.diff(nodes_s, axis=0).max(axis=0, initial=0)
    extrapolation_s = np.maximum(nodes_s[0] - query_times_s, query_times_s - nodes_s[-1])
    values[(step_s > max_step_s) | (extrapolation_s > step_s)] = np.nan
    return np.asarray(values)
