"""Why a fault could not be assessed: a code for programs, and a sentence for people."""

from typing import Literal, NamedTuple

ReasonCode = Literal[
    "needs_time",  # It will be assessed once more signal has arrived.
    "needs_sensor",
    "needs_setting",
    "needs_baseline",
    "not_running",
    "no_signal",
    "bad_signal",  # Clipped, noisy, aliased or wrongly scaled.
    "unsteady",  # The load fluctuates too much.
    "masked",  # Another fault or spectral component hides this one.
    "ambiguous",  # Something is measured, but it could have another cause.
    "switched_off",  # By the plant.
    "overloaded",  # The computer is, not the motor.
]


class Reason(NamedTuple):
    code: ReasonCode
    text: str
    in_part: bool = False
    """It concerns some forms of the fault only, and the others can still be checked."""
    is_suspect: bool = False
    """Something abnormal is measured that no fault accounts for, so the motor is not healthy."""
    problem: str | None = None
    """What a technician should check, if the monitor itself may be at fault."""


OVERLOADED = Reason("overloaded", "the computer is overloaded")
NEEDS_CURRENTS = Reason("needs_sensor", "needs two or three good currents")
NEEDS_RATING = Reason("needs_setting", "no rated_amps given")
NEEDS_CURRENT = Reason("needs_sensor", "needs a current")
NOISY_CURRENTS = Reason("bad_signal", "the currents are too noisy or unsteady")
CLIPPED = {
    "current": Reason("bad_signal", "the current is clipped"),
    "flux": Reason("bad_signal", "the flux is clipped"),
}
"""By sensor. What is measured through clipping is real, but what is absent may be hidden."""
