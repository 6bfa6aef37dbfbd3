import pytest

from motord_models.baseline.model import Baseline
from motord_models.baseline.residuals import BaselineComparator, Residuals
from motord_models.features.feature_set import FeatureSet
from motord_models.features.operating_point import OperatingPoint
from motord_models.feedback.acceptance import accept_evidence, apply_acceptance
from motord_models.motor import Motor
from motord_models.results import Evidence
from tests.models.detectors.cases import create_load_fields
from tests.models.fusion.findings import create_result


def accept_level(fault, indicator, level):
    baseline, evidence = Baseline(), create_result(fault, indicator, level).to_evidence()
    accept_evidence(fault, evidence, FeatureSet(Motor()), Residuals(baseline))
    return baseline


@pytest.mark.parametrize(
    ("fault", "indicator", "level", "warning"),
    [
        ("rotor_bar", "rotor_line", -44, -39.5),
        ("unbalance", "voltage_unbalance", 0.025, 0.042),
        ("overload", "load_current", 1.15, 1.2),
    ],
    ids=["GROWTH_DB", "GROWTH_DB of a ratio", "accepted_growth"],
)
def test_accepted_level_is_normal_until_it_grows(fault, indicator, level, warning):
    baseline = accept_level(fault, indicator, level)
    unchanged, grown = (
        apply_acceptance(fault, create_result(fault, indicator, value), baseline)
        for value in (level, warning + 0.001)
    )
    assert (unchanged.status, unchanged.is_accepted) == ("normal", True)
    assert unchanged.threshold.warning == pytest.approx(warning, abs=1e-4)
    assert grown.status == "exceeded"


def test_acceptance_increments_revision():
    assert accept_level("rotor_bar", "rotor_line", -44).revision == 1


def test_repaired_fault_is_not_shown_as_accepted():
    baseline = accept_level("rotor_bar", "rotor_line", -44)
    result = apply_acceptance("rotor_bar", create_result("rotor_bar", "rotor_line", -60), baseline)
    assert (result.status, result.is_accepted) == ("normal", False)


@pytest.mark.parametrize(
    ("fault", "indicator"),
    [("stator_turn", "current_unbalance"), ("unbalance", "voltage_unbalance")],
)
def test_acceptance_applies_to_one_indicator_of_one_fault(fault, indicator):
    baseline = accept_level("unbalance", "current_unbalance", 0.2)
    result = apply_acceptance(fault, create_result(fault, indicator, 0.2), baseline)
    assert (result.status, result.is_accepted) == ("exceeded", False)


def test_accepted_scalar_anomaly_moves_reference_at_every_operating_point():
    baseline, point = Baseline(), OperatingPoint(50, 8)
    baseline.add_values(point, None, {"lag_rad": 0.5})
    baseline.mark_trusted()
    baseline.add_values(point._replace(amps=10), None, {"lag_rad": 0.4})
    baseline.mark_trusted()
    features = FeatureSet(Motor(), point=point, lag_rad=1, **create_load_fields(0.8))
    residuals = BaselineComparator(Motor()).compare_to_baseline(features, baseline)
    accept_evidence(
        "anomaly", Evidence("phase_angle_change", 0.5, 0.35, "rad"), features, residuals
    )
    assert [item.means["lag_rad"] for item in baseline.bins] == pytest.approx([1, 0.9])
