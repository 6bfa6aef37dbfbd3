"""Resolves each step's current phasors, given how the motor last measured."""

from collections.abc import Sequence
from math import hypot, sqrt
from operator import itemgetter

from motord_drivers.signals import CURRENTS, Role
from motord_models.conditioning.sequence_components import NoiseEstimator, SequenceComponents
from motord_models.conditioning.wiring import ThreePhase, resolve_phases
from motord_models.dsp.supply_tracker import SQRT_2, PhasorFrame

STOPPED_LOAD = 0.1
"""Of rated current. No running motor draws less. Assumed."""
MAX_BALANCED_RATIO = 0.25
"""Negative over positive sequence. Hum is seldom better balanced. Empirical."""
NOMINAL_THIRD_HARMONIC = 0.03
"""Over the fundamental. More in a flattened waveform means clipping. Empirical."""
HUM_NOISE_RATIO = 0.05
"""Noise over the fundamental. A noisier signal may be hum from a stopped motor's cable. Empirical.
"""


class CurrentSensors:
    def __init__(self, roles: Sequence[Role], rated_amps: float | None, half_samples: int) -> None:
        self.rows = [row for row, role in enumerate(roles) if role in CURRENTS]
        # A phase with no sensor points at the None that ends a frame's phasors.
        self._phase_rows = [roles.index(role) if role in roles else -1 for role in CURRENTS]
        self._select_phases = itemgetter(*self._phase_rows)
        self._half_samples = half_samples
        self._rated_peak = rated_amps * SQRT_2 if rated_amps else None
        self._noise_estimator = NoiseEstimator()
        self.last_running: ThreePhase | None = None
        """The last reading of the motor running whole."""

    def resolve_halves(
        self, frame: PhasorFrame, was_running: bool
    ) -> tuple[ThreePhase, ThreePhase] | None:
        """Return the step's two halves as three-phase sets, or None if the motor is stopped."""
        previous = self.last_running if was_running else None
        first = resolve_phases(self._select_phases(frame.first_half), previous)
        second = resolve_phases(self._select_phases(frame.second_half), previous)
        return (first, second) if first and second and not self._is_hum(frame, second) else None

    def _is_hum(self, frame: PhasorFrame, currents: ThreePhase) -> bool:
        """Return whether `currents` are only mains hum, which a stopped motor's cable picks up."""
        if self._rated_peak:
            return currents.peak < STOPPED_LOAD * self._rated_peak
        wiring, unbalance = currents.wiring, 1 if currents.ratio is None else abs(currents.ratio)
        if unbalance < MAX_BALANCED_RATIO:
            return False
        noise = min(map(frame.compute_noise_ratio, self.rows))
        if self.last_running:
            return currents.peak < self.last_running.peak * (
                0.2 if noise > HUM_NOISE_RATIO / 2 else 0.04
            )
        if sum(map(abs, wiring.weights)) == 1:
            return False
        # With no size to go by: hum is unbalanced as a lost phase is, but noisy and of any sum.
        return bool(wiring.faults) or (
            unbalance > 2 * MAX_BALANCED_RATIO and noise > HUM_NOISE_RATIO
        )

    def compute_components(
        self, frame: PhasorFrame, first: ThreePhase, second: ThreePhase, angle: float
    ) -> SequenceComponents | None:
        """Return the step's sequence components, or None with one sensor or a lost phase.

        Also adds the step to the running noise estimate.
        """
        if first.ratio is None or second.ratio is None or frame.supply_hz is None:
            return None
        weights, peak, residual = second.wiring.weights, (first.peak + second.peak) / 2, 0.0
        for row, weight in zip(self._phase_rows, weights, strict=False):
            if weight:
                residual += frame.residuals[2 * row] + frame.residuals[2 * row + 1]
        # White noise of this power would move the ratio so far. A phase that is derived from the
        # other two carries their noise again.
        white_noise = sqrt(residual / self._half_samples * (0.75 if 0 in weights else 1 / 6)) / peak
        disagreement = abs(first.ratio - second.ratio)
        transient_error, deviation = (
            disagreement / 4,
            hypot(disagreement, abs(first.zero - second.zero)) / SQRT_2,
        )
        if 0 in weights:
            deviation = disagreement
            # Two sensors have no sum to show that one of them clips. Its third harmonic does.
            pair = [row for row, weight in zip(self._phase_rows, weights, strict=True) if weight]
            third = max(
                frame.compute_third_harmonic_ratio([row]) if frame.has_flattened_peaks(row) else 0
                for row in pair
            )
            transient_error = max(transient_error, (third - NOMINAL_THIRD_HARMONIC) / 2.5)
        return SequenceComponents(
            frame.supply_hz,
            peak / SQRT_2,
            (first.ratio + second.ratio) / 2,
            (first.zero + second.zero) / 2,
            self._noise_estimator.update_estimate(deviation, white_noise),
            transient_error,
            (*weights, second.wiring.backward),
            None,
            angle,
        )

    def compute_phase_deficit(self, frame: PhasorFrame, currents: ThreePhase) -> float:
        """Return how far the lowest phase current falls short of the highest, as a fraction."""
        measured = zip(self._select_phases(frame.second_half), currents.wiring.weights, strict=True)
        phasors = [phasor * weight for phasor, weight in measured if weight]
        amps = [abs(phasor) for phasor in [*phasors, sum(phasors)][:3]]
        return float(1 - min(amps) / max(amps))
