"""Hand-built indicator results and findings, under the default thresholds."""

from motord_models.decision.finding import create_finding
from motord_models.decision.indicator import Estimate, evaluate_indicator
from motord_models.detectors.registry import FAULTS


def create_result(fault, indicator, value, **fields):
    (spec,) = (spec for spec in FAULTS[fault].indicators if spec.name == indicator)
    return evaluate_indicator(spec, Estimate(value, 0, **fields), spec.threshold)


def create_findings(**items_by_fault):
    """Return a finding for every fault: of the given results and reasons, or else a normal one."""
    return {
        fault: create_finding(items_by_fault.get(fault) or [_create_normal_result(spec)])
        for fault, spec in FAULTS.items()
    }


def _create_normal_result(fault_spec):
    spec = next(spec for spec in fault_spec.indicators if spec.role == "primary")
    return evaluate_indicator(spec, Estimate(spec.threshold.warning - 20, 0), spec.threshold)
