"""A change-point detector on the negative sequence, for the sudden change that a short makes."""

from cmath import phase
from collections import deque
from dataclasses import dataclass, replace
from math import inf

from motord_models.conditioning.sequence_components import SequenceComponents
from motord_models.conditioning.source_processor import SourceProcessor
from motord_models.features.winding.jump import MIN_SHORT_ADDED, MIN_SHORT_RISE, Jump, measure_jump
from motord_models.features.winding.sequence_change import (
    MIN_LOAD,
    MIN_VOLTAGE_CHANGE,
    NOISE_MARGIN,
    SequenceChange,
    compare_components,
    compute_supply_ratio,
    is_comparable,
)
from motord_models.motor import Motor

MIN_STEP = 0.015
"""Of the ratio: a short of 1 to 2 % of a phase's turns. Less is lost in a plant's noise."""
LARGE_STEP = 0.05
"""A step of the ratio that no ordinary change of load makes. Empirical."""
GROSS_UNBALANCE = 0.12
"""A ratio that an ordinary supply does not cause under load. Empirical."""
LOOK_BACK_STEPS = 3
"""A short may begin within a step, so it is compared with one from well before. Empirical."""
SETTLING_STEPS = 5
"""One second: the steps that are averaged, and for which an onset is new. Empirical."""
DIP_STEPS = 3
"""By this many steps after its start, a voltage dip is over. Assumed."""
MAX_SUPPLY_ONSET_STEPS = 3000
"""After ten minutes, a step that was no short is left to the baseline. Empirical."""
MAX_TURN_RAD, MAX_GROWTH_TURN_RAD = 0.2, 0.45
"""How far a short's direction turns from step to step, and as it grows. Empirical."""
GONE_FRACTION = 0.4
"""A change is gone once less than this fraction of its current is left. Empirical."""
MIN_RISE = 0.1
"""Of the positive sequence, over the ratio's change. Real shorts give 0.3 or more."""
QUIET_LOAD, ERRATIC_LOAD = 0.5, 1
"""The load's own jumps, over a step. Under the first they cannot make it look like a short's, and
from the second they often do by chance. Empirical."""
MAX_ADDED = 4
"""Of a jump, which no short exceeds. A change from star to delta adds more. Empirical."""


@dataclass(slots=True)
class Onset:
    """A sudden change, which stands until the motor measures as it did before."""

    reference: SequenceComponents
    """From just before it."""
    change: SequenceChange
    amps: float
    is_short: bool | None = None
    """None until the diagnosis has decided."""
    steps: int = 0
    quiet_steps: int = 0
    """For how long it has been gone."""
    supply_amps: complex = 0j
    """The negative-sequence current that later steps of the supply have added to a short's."""
    jump: Jump | None = None
    first_change: SequenceChange | None = None
    """As it measured in its first step."""
    is_comparable: bool = True
    """The motor runs at the speed, and with the sensors, at which it was measured."""

    @property
    def fits_short(self) -> bool:
        """Whether the current's first cycles are those of a short, whatever the load did."""
        fit = self.jump and not self.change.in_voltages and self.jump.fit
        return bool(fit and fit.is_like_short)

    @property
    def excludes_supply(self) -> bool:
        """Whether the first cycles fit a short so well that no supply step can be the cause."""
        fit = self.jump and self.jump.fit
        return bool(fit and fit.excludes_supply and self.fits_short and not self.change.by_supply)

    @property
    def rise_ratio(self) -> float:
        """The best estimate of the positive sequence's rise, over the change of the ratio."""
        # A drive's current loop leaves no jump in the currents.
        if (jump := self.jump) is None or self.change.in_voltages:
            return self.change.rise_over_move
        return (
            jump.fit.rise if jump.fit and self.fits_short and not jump.is_like_short else jump.rise
        )

    @property
    def is_like_short(self) -> bool:
        """Whether both the first cycles and the whole step add current as a short does.

        A dip's first cycles can be like a short's, but over a whole step it adds less.
        """
        change = self.change
        has_stayed = (
            change.rise_over_move >= MIN_SHORT_RISE and change.added_over_move >= MIN_SHORT_ADDED
        )
        return has_stayed and self.jump is not None and self.jump.is_like_short

    @property
    def has_load_jump(self) -> bool:
        """Whether the load jumped too, so that the jump tells nothing of its cause."""
        if (jump := self.jump) is None or self.change.in_voltages:
            return False
        if self.change.by_supply is not None or jump.background_peak < QUIET_LOAD:
            return jump.added > MAX_ADDED
        return not jump.is_like_short or jump.background_rms >= ERRATIC_LOAD

    @property
    def may_be_short(self) -> bool:
        """The decision `is_short` if made, or else whether the evidence still allows a short.

        It does not where the supply, a load jump, an alias or too small a rise explains the step.
        """
        if self.is_short is not None:
            return self.is_short
        # A drive's alias passes, and so does a shock.
        may_be_alias = self.change.in_voltages and not self.is_clear
        is_other = self.change.by_supply or self.rise_ratio < MIN_RISE or may_be_alias
        return self.fits_short or not (is_other or self.has_load_jump)

    @property
    def is_supply_step(self) -> bool:
        """Whether it is no short and, under a quiet load, added almost no positive sequence."""
        jump = None if self.may_be_short else self.jump
        return jump is not None and max(jump.added, jump.background_peak) < QUIET_LOAD

    @property
    def is_clear(self) -> bool:
        """Whether it is certainly a short, so that the decision need not wait for a dip to pass."""
        change, jump = self.change, self.jump
        if change.by_supply is not None:
            # A drive sets its own voltage, so there a sag is no sign of a dip.
            is_no_event = change.is_steady if change.in_voltages else change.voltage_rise > -0.02
            return not change.by_supply and is_no_event and self.rise_ratio > 0
        is_quiet = jump is not None and jump.background_peak < QUIET_LOAD
        return self.is_like_short and change.is_steady and is_quiet

    @property
    def is_waiting(self) -> bool:
        """Whether it is undecided, not clearly a short, and young enough to be a voltage dip."""
        return self.is_short is None and self.steps < DIP_STEPS and not self.is_clear


@dataclass(slots=True)
class WindingFeatures:
    components: SequenceComponents
    """The mean over the last second."""
    last_second: tuple[SequenceComponents, ...]
    """Each of its steps, oldest first. There are fewer just after a start or a gap."""
    onset: Onset | None = None
    supply_step: tuple[SequenceComponents, SequenceComponents] | None = None
    """Before and after the last step that was plainly the supply's, until it is undone."""

    def compare_last_second(self, motor: Motor) -> SequenceChange | None:
        """Return the change from the last second's first step to its last, if comparable."""
        first, last = self.last_second[0], self.last_second[-1]
        is_valid = first is not last and is_comparable(last, first)
        return compare_components(last, first, motor) if is_valid else None


class ChangePointDetector:
    def __init__(self, motor: Motor, onset: Onset | None = None) -> None:
        self.onset, self._motor = onset, motor
        self.recent: deque[SequenceComponents] = deque(maxlen=SETTLING_STEPS)
        self._supply_step: tuple[SequenceComponents, SequenceComponents] | None = None
        self._later_step: Onset | None = None
        """A further step while a short stands. Until it is classified, the short does not grow."""
        self._gross_steps = self._last_gross_steps = 0

    def process_step(self, now: SequenceComponents, source: SourceProcessor) -> bool:
        """Record the step `now`, and start, update or clear `onset`.

        Return whether an onset is ready to be decided, or has just become a large one.
        """
        was_large = bool(self.onset and self.onset.change.size >= LARGE_STEP)
        if self.onset:
            self._track_onset(self.onset, now, source)
        # A short may still begin during an unbalance of the supply.
        onset = self.onset
        if not (onset and onset.is_short is not False and onset.is_comparable):
            self._detect_onset(now, source)
        self.recent.append(now)
        self._update_supply_step_and_gross_count(now)
        if not (onset := self.onset) or onset.is_waiting:
            return False
        return onset.is_short is None or (onset.change.size >= LARGE_STEP and not was_large)

    def record_decision(self, *, is_short: bool) -> None:
        """Set `is_short` on the onset, if there is one and it is undecided.

        The first decision stands: later on, the load may have moved as well.
        """
        if self.onset and self.onset.is_short is None:
            self.onset.is_short = is_short

    def discard_undecided(self) -> None:
        """Clear `onset` unless it was decided to be a short."""
        if self.onset and not self.onset.is_short:
            self.onset = None

    def discard_changes(self) -> None:
        """Clear the onset, even a short's, and the recorded supply step and later step."""
        self.onset = self._supply_step = self._later_step = None

    def extract_features(self) -> WindingFeatures | None:
        """Return the last second's sequence components, their mean, the onset and any supply step.

        None unless the latest step had sequence components.
        """
        if not self.recent:
            return None
        steps = tuple(self.recent)
        return WindingFeatures(_average_steps(steps), steps, self.onset, self._supply_step)

    def _compare(
        self, now: SequenceComponents, reference: SequenceComponents, angle_error: float = inf
    ) -> SequenceChange | None:
        """Return the change from `reference` to `now`, or None if they are not comparable."""
        if not is_comparable(now, reference):
            return None
        return compare_components(now, reference, self._motor, angle_error)

    def _update_supply_step_and_gross_count(self, now: SequenceComponents) -> None:
        """Clear a recorded supply step that has reverted, and count steps of gross unbalance.

        The count is of consecutive steps at or over `GROSS_UNBALANCE`. The last nonzero count is
        kept.
        """
        remaining = self._supply_step and self._compare(now, self._supply_step[0])
        if remaining and abs(remaining.move) < MIN_STEP:
            self._supply_step = None
        self._gross_steps = self._gross_steps + 1 if abs(now.ratio) >= GROSS_UNBALANCE else 0
        self._last_gross_steps = self._gross_steps or self._last_gross_steps

    def _find_step(self, now: SequenceComponents, source: SourceProcessor) -> Onset | None:
        """Return the change since `LOOK_BACK_STEPS` ago, if it is significant."""
        if not self.recent:
            return None
        oldest, reference = self.recent[0], self.recent[-min(LOOK_BACK_STEPS, len(self.recent))]
        voltage_move = (now.voltage_ratio or 0) - (reference.voltage_ratio or 0)
        if abs(now.ratio - reference.ratio) < MIN_STEP and abs(voltage_move) <= MIN_VOLTAGE_CHANGE:
            return None
        # The current's angle shows how far the load moved, unless either was moving already.
        angle_error = 2 * abs(reference.angle - oldest.angle) + 10 * abs(
            reference.amps / oldest.amps - 1
        )
        change = self._compare(now, reference, angle_error)
        if change is None or change.size < max(MIN_STEP, NOISE_MARGIN * change.noise):
            return None
        jump = measure_jump(source, reference.supply_hz, LOOK_BACK_STEPS)
        return Onset(reference, change, now.amps, jump=jump, first_change=change)

    def _detect_onset(self, now: SequenceComponents, source: SourceProcessor) -> None:
        """Set `onset` if `now` shows a plausible new step, or the end of a clear earlier short."""
        # The end of one change is not the start of another.
        if self.onset and (self.onset.steps < SETTLING_STEPS or self.onset.quiet_steps):
            return
        if not (step := self._find_step(now, source)):
            return
        if self._is_plausible(step, now):
            self.onset = step
        elif not self.onset and self._last_gross_steps > 2 * DIP_STEPS:
            # A short that was there from the first sample shows itself when it opens.
            before, reverse = step.reference, self._compare(step.reference, now)
            if reverse and min(reverse.size, abs(before.ratio)) >= GROSS_UNBALANCE:
                jump = step.jump and step.jump.reverse_time()
                opened = Onset(now, reverse, before.amps, jump=jump)
                self.onset = opened if opened.is_clear else None

    def _is_plausible(self, step: Onset, now: SequenceComponents) -> bool:
        """Return whether `step` may be the start of a lasting change."""
        change, before, is_settled = step.change, step.reference, len(self.recent) == SETTLING_STEPS
        if change.size < LARGE_STEP:
            # A small step counts only if it looks just like a short's: both sequences rise alike.
            min_rise = 0.5 if change.by_supply is None else 0.3
            is_distinct = is_settled and change.size > abs(before.ratio) / 5
            return is_distinct and (step.fits_short or min_rise < step.rise_ratio < 1.8)
        # The end of a dip brings a rise too, but from an unbalance that had not stood.
        had_stood = is_settled and abs(self.recent[0].ratio - before.ratio) < MIN_STEP
        return (step.rise_ratio > MIN_RISE and had_stood) or abs(now.ratio) > abs(before.ratio)

    def _track_onset(self, onset: Onset, now: SequenceComponents, source: SourceProcessor) -> None:
        """Age and re-measure `onset`; clear it if it was a dip, is gone or has expired."""
        was_waiting = onset.is_waiting
        onset.steps += 1
        change = self._measure_onset(onset, now)
        onset.is_comparable = change is not None
        if change:
            # The allowance for load could explain a small short away, so that is kept without it.
            remaining = change.size if onset.change.size >= LARGE_STEP else abs(change.move)
            is_gone = remaining * now.amps < GONE_FRACTION * onset.change.size * onset.amps
            onset.quiet_steps = onset.quiet_steps + 1 if is_gone else 0
            if was_waiting and is_gone:
                # It was a dip. The steps that it disturbed are nothing to compare with.
                self.onset = None
                self.recent.clear()
            elif was_waiting:
                steps = LOOK_BACK_STEPS + onset.steps
                onset.jump = measure_jump(source, onset.reference.supply_hz, steps)
                onset.change, onset.amps = change, now.amps
            else:
                self._update_size(onset, change, now, source)
        # A short does not heal. Other unbalance is left to the baseline and the absolute limit.
        has_expired = not onset.is_short and (
            change is None or onset.steps > MAX_SUPPLY_ONSET_STEPS
        )
        if onset.quiet_steps >= SETTLING_STEPS or has_expired:
            self.onset = self._later_step = None

    def _measure_onset(self, onset: Onset, now: SequenceComponents) -> SequenceChange | None:
        """Return the change since before `onset`, without what the supply has added since."""
        change = self._compare(now, onset.reference)
        if change and onset.supply_amps:
            corrected = replace(now, ratio=now.ratio - onset.supply_amps / now.amps)
            remainder = compare_components(corrected, onset.reference, self._motor)
            change = min(change, remainder, key=lambda candidate: candidate.size)
        if change and change.in_voltages:
            # An alias of the drive's switching turns, however slowly, and a short does not.
            change.is_steady = (
                _compute_turn_rad(change, onset.change) < MAX_TURN_RAD
                and _compute_turn_rad(change, onset.first_change or change) < MAX_GROWTH_TURN_RAD
            )
        return change

    def _update_size(
        self, onset: Onset, change: SequenceChange, now: SequenceComponents, source: SourceProcessor
    ) -> None:
        """Let the size of `onset` rise to that of `change`, unless the supply may be the cause.

        Also records a settled supply step, and classifies a further step while a short stands.
        """
        is_fresh = onset.steps < SETTLING_STEPS
        if onset.steps == SETTLING_STEPS and onset.is_supply_step:
            self._supply_step = onset.reference, now
        size = change.size
        if onset.is_short and not is_fresh and not self._motor.is_on_drive(now.supply_hz):
            if self._classify_later_step(onset, now, source):
                return
            if _compute_turn_rad(change, onset.change) > MAX_GROWTH_TURN_RAD:
                rated_amps = self._motor.rated_amps
                size -= compute_supply_ratio(now.amps / rated_amps if rated_amps else MIN_LOAD)
        if size > max(onset.change.size, NOISE_MARGIN * change.noise):
            # Later on, the load may have moved too, which would spoil the direction and the rise.
            onset.change = change if is_fresh else replace(onset.change, size=size)
            onset.amps = now.amps

    def _classify_later_step(
        self, short: Onset, now: SequenceComponents, source: SourceProcessor
    ) -> bool:
        """Track a further step while `short` stands; return whether the short's size must not grow.

        Once classified, the step is added to the short's `change` if it is a short's, or else to
        its `supply_amps`, and `recent` is cleared.
        """
        if short.quiet_steps or not (step := self._later_step or self._find_step(now, source)):
            self._later_step = None
            return False
        step.steps += 1
        step.change = self._compare(now, step.reference) or step.change
        if step.steps > 1:
            step.jump = measure_jump(source, now.supply_hz, LOOK_BACK_STEPS + step.steps - 1)
        self._later_step = step if step.steps <= DIP_STEPS and not step.is_clear else None
        if self._later_step is None:
            self.recent.clear()
            if step.is_clear or (step.fits_short and step.change.size >= MIN_STEP):
                short.change = replace(short.change, move=short.change.move + step.change.move)
                return False
            short.supply_amps += step.change.move * now.amps
        return True


def _compute_turn_rad(change: SequenceChange, other: SequenceChange) -> float:
    """Return the unsigned angle between the directions in which two changes moved the ratio."""
    return abs(phase(change.move * other.move.conjugate()))


def _average_steps(steps: tuple[SequenceComponents, ...]) -> SequenceComponents:
    """Return the mean of `steps`, or the last one if the ratio or the sensors changed in them."""
    now, count = steps[-1], len(steps)
    ratio = zero = 0j
    amps = error = 0.0
    for step in steps:
        if step.sensors != now.sensors or abs(step.ratio - now.ratio) > LARGE_STEP:
            return now
        ratio, zero, amps = ratio + step.ratio, zero + step.zero, amps + step.amps
        error += step.transient_error
    return SequenceComponents(
        now.supply_hz,
        amps / count,
        ratio / count,
        zero / count,
        now.noise / count**0.5,
        error / count,
        now.sensors,
        now.voltage_ratio,
        now.angle,
        now.voltage_zero,
        now.volts,
        now.voltage_noise,
    )
