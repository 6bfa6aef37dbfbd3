"""Angular resampling by slip angle (computed order tracking).

A varying load smears every slip-dependent peak. Slip is proportional to the active current, so
resampling at equal increments of its integral makes those peaks narrow again.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float64]
MIN_ACTIVE_CURRENT = 0.03


def compute_relative_slip(level: FloatArray, magnetising: float) -> FloatArray:
    """Return slip / mean slip at each point, estimated from the active current.

    `level` (total current) and `magnetising` (magnetising current) are relative to the mean
    current.
    """
    active_current = np.sqrt(
        np.maximum(level * level - magnetising * magnetising, MIN_ACTIVE_CURRENT**2)
    )
    return np.asarray(active_current * (len(active_current) / np.add.reduce(active_current)))


def resample_by_slip_angle(rows: NDArray[Any], relative_slip: FloatArray) -> NDArray[Any]:
    """Interpolate `rows` to the same number of points, evenly spaced in slip angle."""
    points = np.arange(len(relative_slip), dtype=np.float64)
    angle = np.add.accumulate(relative_slip) - relative_slip / 2
    position = np.interp(points + 0.5, angle, points)
    left_index = np.minimum(position.astype(np.intp), len(relative_slip) - 2)
    left = rows.take(left_index, axis=-1)
    return np.asarray(left + (rows.take(left_index + 1, axis=-1) - left) * (position - left_index))
