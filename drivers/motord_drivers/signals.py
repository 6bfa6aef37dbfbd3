"""Channel roles, their units, and the array type for samples."""

from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

Role = Literal["ia", "ib", "ic", "va", "vb", "vc", "torque", "flux", "vibration"]
ROLES: tuple[Role, ...] = get_args(Role)
CURRENTS: tuple[Role, ...] = ("ia", "ib", "ic")
VOLTAGES: tuple[Role, ...] = ("va", "vb", "vc")

LineVoltage = Literal["vab", "vbc", "vca"]
LINE_VOLTAGES: tuple[LineVoltage, ...] = get_args(LineVoltage)
WiredRole = Role | LineVoltage
"""The role of a sensor or file column. Line voltages are converted before the pipeline."""
WIRED_ROLES: tuple[WiredRole, ...] = (*ROLES, *LINE_VOLTAGES)

UNITS: dict[WiredRole, str] = {
    **dict.fromkeys(CURRENTS, "A"),
    **dict.fromkeys((*VOLTAGES, *LINE_VOLTAGES), "V"),
    "torque": "Nm",
    "flux": "V",
    "vibration": "g",
}

Samples = NDArray[np.float32]
"""Shaped (channels, samples). A sample that is missing or unreadable is NaN."""


def get_pipeline_roles(wired_roles: Sequence[WiredRole]) -> tuple[Role, ...]:
    """Return the role of each row that `convert_to_phase_voltages` returns for `wired_roles`."""
    direct_roles = tuple(role for wired_role in wired_roles for role in ROLES if role == wired_role)
    return direct_roles if len(direct_roles) == len(wired_roles) else (*direct_roles, *VOLTAGES)


def convert_to_phase_voltages(wired_roles: Sequence[WiredRole], samples: Samples) -> Samples:
    """Replace two or three line-to-line voltages by va, vb and vc, as the last rows.

    The reference is the centroid of the voltage triangle. That loses only the zero sequence, which
    drives no current in a three-wire motor.
    """
    line_voltages = {
        role: samples[row] for row, role in enumerate(wired_roles) if role in LINE_VOLTAGES
    }
    if not line_voltages:
        return samples
    derived_line_voltage = -sum(line_voltages.values())
    vab, vbc, vca = (line_voltages.get(role, derived_line_voltage) for role in LINE_VOLTAGES)
    # The three should sum to zero. The residual is kept as zero sequence to expose a faulty sensor.
    phase_voltages = (np.array([vab - vca, vbc - vab, vca - vbc]) + (vab + vbc + vca) / 3**0.5) / 3
    other_rows = samples[[row for row, role in enumerate(wired_roles) if role not in line_voltages]]
    return np.vstack((other_rows, phase_voltages), dtype=np.float32)
