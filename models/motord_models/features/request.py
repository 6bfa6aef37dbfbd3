"""The only way in which a diagnosis acts on the features that follow it."""

from collections.abc import Sequence
from typing import NamedTuple


class AnalysisRequest(NamedTuple):
    is_quiet: bool = False
    """No indicator is on its way to being raised, so windows need not overlap."""
    needs_long_window: bool = False
    """The rotor is undecided, and more averaging may decide it."""
    needs_short_window: bool = False
    """A new component has appeared, which a long window would show late."""
    is_signature_settled: bool = False
    """The signature at this operating point is learned, and nothing is rising over it."""
    onset_is_short: bool | None = None
    """The decision on a step of the negative sequence, once there is one."""
    has_trusted_baseline: bool = False
    """A short that is present from the first sample can then be decided at once."""
    learned_amps: Sequence[float] = ()
    """The currents at which the motor is known to run, which tell it from mains hum."""
