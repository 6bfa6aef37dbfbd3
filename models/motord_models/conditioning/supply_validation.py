"""Why currents that show no usable supply may still not mean a stopped motor."""

import numpy as np

from motord_drivers.signals import Samples
from motord_models.conditioning.current_sensors import STOPPED_LOAD
from motord_models.conditioning.wiring import resolve_phases
from motord_models.dsp.phasors import MAX_SUPPLY_HZ, MIN_SUPPLY_HZ, get_hann_window

MIN_PURE_FRACTION, MIN_PERIODIC_FRACTION = 0.8, 0.85
"""Of the power: in the highest peak, and in the highest tenth of the bins. Empirical."""


def diagnose_missing_supply(
    currents: Samples, phases: list[int], rate_hz: float, rated_amps: float | None, fitted: bool
) -> str | None:
    """Return a message on why a second of `currents` has no usable supply, or None if stopped.

    The causes are a wrong scale, a frequency out of range and a waveform that is no sine. `phases`
    gives each row's phase. `fitted` says that a sine was found, and was taken for hum.
    """
    currents = currents - currents.mean(axis=1, keepdims=True)
    load = float(currents.std()) / rated_amps if rated_amps else None
    bins = np.fft.rfft(currents * get_hann_window(currents.shape[1]), norm="forward")
    power = np.sum(np.abs(bins) ** 2, axis=0, dtype=float) + 1e-30
    peak = int(power.argmax())
    is_pure = power[max(peak - 2, 0) : peak + 3].sum() > MIN_PURE_FRACTION * power.sum()
    tone_hz = peak * rate_hz / currents.shape[1]
    is_balanced = _is_balanced(dict(zip(phases, bins[:, peak].tolist(), strict=True)))
    if fitted:
        text = (
            f"the currents are a clean three-phase set at only {load or 0:.0%} of rated_amps: "
            "check the transformer ratio and the scale"
        )
        return text if is_balanced and is_pure and rated_amps else None
    if is_pure and tone_hz > 1 and not MIN_SUPPLY_HZ + 1 <= tone_hz < MAX_SUPPLY_HZ:
        usable = f"{MIN_SUPPLY_HZ:g} to {MAX_SUPPLY_HZ:g} Hz"
        text = f"the supply is at {tone_hz:.0f} Hz, outside the {usable} that can be analysed"
        is_like_motor = is_balanced or len(phases) == 1
    else:
        text = "the current is not a sine: check the sensors' range and the sample format"
        is_like_motor = tone_hz > 5 and _is_periodic(power)
    return text if (is_like_motor if load is None else load > STOPPED_LOAD) else None


def _is_balanced(phasors: dict[int, complex]) -> bool:
    """Return whether `phasors` have negative and zero sequence under 10 %, and no sensor fault.

    Hum is one signal on every sensor, or of any phase. A motor's currents are a balanced set.
    """
    phases = resolve_phases([phasors.get(phase) for phase in range(3)], None)
    if phases is None or phases.wiring.faults:
        return False
    return abs(phases.ratio or 1) < 0.1 and abs(phases.zero) < 0.1


def _is_periodic(power: np.ndarray[tuple[int], np.dtype[np.float64]]) -> bool:
    """Return whether the highest tenth of the bins holds over 85 % of `power`."""
    return bool(np.sort(power)[-len(power) // 10 :].sum() > MIN_PERIODIC_FRACTION * power.sum())
