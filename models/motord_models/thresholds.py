"""Resolves each indicator's threshold from its default and the plant's config."""

from motord_drivers.name_suggestions import format_suggestion
from motord_models.decision.indicator import IndicatorSpec, Threshold
from motord_models.detectors.registry import FAULTS, INDICATORS
from motord_models.motor import LimitSettings, Motor


def resolve_thresholds(motor: Motor) -> dict[str, dict[str, Threshold]]:
    """Return the thresholds by fault type and indicator name.

    Raises `ValueError` for an unknown indicator or an impossible pair of limits.
    """
    for name in motor.limits.keys() - INDICATORS.keys():
        raise ValueError(f"no indicator {name!r}{_suggest_indicator(name)}")
    return {
        fault_type: {
            spec.name: resolve_threshold(spec, motor.limits.get(spec.name))
            for spec in fault.indicators
        }
        for fault_type, fault in FAULTS.items()
    }


def resolve_threshold(spec: IndicatorSpec, configured: LimitSettings | None) -> Threshold:
    """Return the default threshold of `spec`, overridden by any `configured` limits.

    A configured threshold has no early limit. Raises `ValueError` for an invalid alarm limit.
    """
    if configured is None:
        return spec.threshold
    warning = spec.threshold.warning if configured.warning is None else configured.warning
    alarm = spec.threshold.alarm if configured.alarm is None else configured.alarm
    if spec.threshold.alarm == float("inf") and configured.alarm is not None:
        raise ValueError(f"alarm = {alarm:g} is invalid: {spec.name} accepts only warning")
    if warning >= alarm:
        raise ValueError(f"warning {warning:g} must be under alarm {alarm:g}")
    return Threshold(warning, alarm, origin="config")


def _suggest_indicator(name: str) -> str:
    """Return an error suffix: the indicators of `name` if it is a fault, else a similar name."""
    if name in FAULTS:
        names = ", ".join(spec.name for spec in FAULTS[name].indicators)
        return f"; those of that fault are {names}"
    return format_suggestion(name, INDICATORS)
