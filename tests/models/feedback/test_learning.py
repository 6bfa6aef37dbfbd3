from dataclasses import replace

import numpy as np
import pytest

from motord_models.baseline.model import MAX_CREEP_DB, USABLE_AFTER_S, Baseline
from motord_models.baseline.residuals import FLUX_ALLOWANCE_DB, FLUX_THIRD_KEY, BaselineComparator
from motord_models.baseline.winding import RATIO_KEY
from motord_models.features.feature_set import FeatureSet, Harmonic
from motord_models.features.operating_point import OperatingPoint
from motord_models.features.wideband import ORDERS, WidebandSpectrum
from motord_models.feedback.learning import BaselineLearner, learn_before_short
from motord_models.reasons import Reason
from tests.models.detectors.cases import MOTOR, SENSORS, create_winding_fields
from tests.models.fusion.findings import create_findings, create_result

POINT = OperatingPoint(50, 10, SENSORS)
FEATURES = FeatureSet(
    MOTOR,
    has_valid_sensors=True,
    point=POINT,
    torque_nm=30,
    winding=create_winding_fields()["winding"],
    flux_third=Harmonic(-40, 150),
    wideband={"current": WidebandSpectrum(POINT, 0, np.full(len(ORDERS), -70, np.float32), None)},
)
SUSPECT = Reason("ambiguous", "the unbalance is unexplained", is_suspect=True)


def learn_features(baseline, features=FEATURES, active=(), seconds=1, **items_by_fault):
    learner, comparator = BaselineLearner(), BaselineComparator(MOTOR)
    for _ in range(seconds):
        residuals = comparator.compare_to_baseline(features, baseline)
        learner.update_baseline(features, residuals, create_findings(**items_by_fault), active)
    return baseline


@pytest.mark.parametrize(
    "items", [None, [Reason("needs_baseline", "")]], ids=["normal", "not checked"]
)
def test_features_are_learned_while_nothing_is_suspect(items):
    baseline = learn_features(Baseline(), stator_turn=items)
    means = baseline.find_bin(POINT).means
    assert (means[RATIO_KEY], means[FLUX_THIRD_KEY], means["torque_nm"]) == (0.01, -40, 30)
    assert list(baseline.spectra) == ["current"]


@pytest.mark.parametrize(
    "fields",
    [
        {"stator_turn": [create_result("stator_turn", "negative_sequence_change", 0.2)]},
        {"stator_turn": [SUSPECT]},
        {"active": ["stator_turn"]},
    ],
    ids=["exceeded", "suspect", "active"],
)
def test_fault_excludes_its_own_features_and_wideband_spectrum(fields):
    baseline = learn_features(Baseline(), **fields)
    assert baseline.find_bin(POINT).means == {"torque_nm": 30}
    assert baseline.spectra == {}


@pytest.mark.parametrize("fields", [{"has_valid_sensors": False}, {"point": None}])
def test_nothing_is_learned_without_valid_sensors_and_operating_point(fields):
    assert learn_features(Baseline(), replace(FEATURES, **fields)) == Baseline()


def test_repeated_spectrum_is_learned_once():
    (reference,) = learn_features(Baseline(), seconds=5).spectra["current"]
    assert reference.count == 1


def test_outlier_is_limited_to_max_creep_db():
    baseline = learn_features(Baseline(), seconds=USABLE_AFTER_S)
    learn_features(baseline, replace(FEATURES, flux_third=Harmonic(-10, 150)))
    expected_db = -40 + MAX_CREEP_DB / (USABLE_AFTER_S + 1)
    assert baseline.find_bin(POINT).means[FLUX_THIRD_KEY] == pytest.approx(expected_db)


def test_level_cannot_creep_across_operating_points():
    baseline = learn_features(Baseline(), seconds=USABLE_AFTER_S)
    for amps in (8, 6, 4):
        features = replace(FEATURES, point=POINT._replace(amps=amps), flux_third=Harmonic(-10, 150))
        learn_features(baseline, features, seconds=USABLE_AFTER_S)
    means_db = [item.means[FLUX_THIRD_KEY] for item in baseline.bins]
    assert means_db == [-40] + [-40 + FLUX_ALLOWANCE_DB] * 3


def test_state_before_short_is_learned_only_into_empty_baseline():
    baseline, components = Baseline(), FEATURES.winding.components
    learn_before_short(components, baseline)
    learn_before_short(replace(components, ratio=0.1 + 0j), baseline)
    assert baseline.find_bin(POINT).get_reference(RATIO_KEY).mean == 0.01
