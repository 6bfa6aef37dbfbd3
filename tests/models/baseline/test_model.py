import numpy as np
import pytest

from motord.pipeline.checkpoint import StoredBaseline
from motord_models.baseline.model import (
    LEARNED_AFTER_S,
    MAX_BINS,
    USABLE_AFTER_S,
    Baseline,
    Reference,
    predict_level,
)
from motord_models.baseline.residuals import FLUX_ALLOWANCE_DB, FLUX_THIRD_KEY, BaselineComparator
from motord_models.features.feature_set import FeatureSet, Harmonic
from motord_models.features.operating_point import OperatingPoint
from motord_models.motor import Motor

KEY = FLUX_THIRD_KEY
POINT = OperatingPoint(50, 8, (1, 1, 1, False))


def learn_values(baseline, values, point=POINT):
    for value in values:
        baseline.add_values(point, baseline.find_bin(point), {KEY: value})
    return baseline.find_bin(point)


def create_baseline(levels_by_amps):
    baseline = Baseline()
    for amps, level_db in levels_by_amps.items():
        learn_values(baseline, [level_db] * USABLE_AFTER_S, POINT._replace(amps=amps))
    return baseline


def compute_rise(baseline, amps, level_db):
    features = FeatureSet(
        Motor(), point=POINT._replace(amps=amps), flux_third=Harmonic(level_db, 150)
    )
    return BaselineComparator(Motor()).compare_to_baseline(features, baseline).flux_third


def test_mean_and_spread_match_numpy():
    values = np.random.default_rng(0).normal(-40, 2, 30)
    reference = learn_values(Baseline(), values).get_reference(KEY)
    assert reference == pytest.approx((values.mean(), values.std()))


def test_value_is_usable_only_after_usable_after_s():
    baseline = Baseline()
    assert learn_values(baseline, [-40] * (USABLE_AFTER_S - 1)).get_reference(KEY) is None
    assert learn_values(baseline, [-40]).get_reference(KEY) == Reference(-40, 0)


def test_final_value_is_never_updated():
    baseline = Baseline()
    learned = learn_values(baseline, [-40] * LEARNED_AFTER_S + [-20] * 100)
    assert learned.get_reference(KEY) == Reference(-40, 0)
    assert baseline.revision == 2  # Once usable, and once final.


def test_mark_trusted_makes_brief_measurement_final():
    baseline = Baseline()
    learn_values(baseline, [-40])
    baseline.mark_trusted()
    assert learn_values(baseline, [-20]).get_reference(KEY) == Reference(-40, 0)


@pytest.mark.parametrize(
    ("fields", "is_same_bin"),
    [
        ({"amps": 8.7}, True),
        ({"amps": 9}, False),
        ({"supply_hz": 51.4}, True),
        ({"supply_hz": 51.6}, False),
        ({"sensors": (1, 1, 0, False)}, False),
    ],
)
def test_bin_matches_speed_load_and_sensors(fields, is_same_bin):
    assert (create_baseline({8: -40}).find_bin(POINT._replace(**fields)) is not None) == is_same_bin


def test_bin_of_one_second_is_discarded():
    baseline = create_baseline({8: -40})
    for amps in (6, 4):
        learn_values(baseline, [-40], POINT._replace(amps=amps))
    assert [item.amps for item in baseline.bins] == [8, 4]


def test_bin_count_is_limited():
    baseline = create_baseline({8: -40})
    baseline.bins *= MAX_BINS
    assert learn_values(baseline, [-40], POINT._replace(amps=4)) is None


def test_neighbours_are_oldest_and_nearest():
    baseline = create_baseline({4: -40, 6: -40, 8: -40})
    neighbours = baseline.find_neighbours(KEY, POINT._replace(amps=10), None)
    assert [item.amps for item in neighbours] == [4, 8]


def test_prediction_is_lowest_neighbour_plus_allowance():
    assert predict_level(create_baseline({4: -37, 8: -40}).bins, KEY, 4) == Reference(-36, 2)
    assert predict_level(create_baseline({4: -37}).bins, "other_key", 4) is None


def test_prediction_adds_load_allowance_only_at_heavier_load():
    bins = create_baseline({6: -40}).bins
    lighter, heavier = (predict_level(bins, KEY, 4, (Motor(), amps)) for amps in (4, 9))
    assert lighter == Reference(-36, 2)
    assert heavier.mean > lighter.mean
    assert heavier.spread > lighter.spread


def test_residual_uses_local_bin_or_else_prediction():
    baseline = Baseline()
    assert compute_rise(baseline, 8, -30) is None
    learn_values(baseline, [-41, -39] * 5)
    assert compute_rise(baseline, 8, -30) == pytest.approx((10, 2))
    assert compute_rise(baseline, 5, -30) == pytest.approx(
        (10 - FLUX_ALLOWANCE_DB, 2 + FLUX_ALLOWANCE_DB)
    )


def test_stored_baseline_round_trips():
    baseline = create_baseline({4: -37})
    learn_values(baseline, [-41, -39] * 5)
    baseline.mark_trusted()
    baseline.accepted["rotor_bar.rotor_line"], baseline.accepted_components = -44, [(0.14, -40)]
    text = StoredBaseline.from_baseline(baseline).model_dump_json()
    restored = StoredBaseline.model_validate_json(text).to_baseline()
    assert (restored.is_trusted, restored.accepted, restored.accepted_components) == (
        True,
        baseline.accepted,
        [(0.14, -40)],
    )
    for item, expected in zip(restored.bins, baseline.bins, strict=True):
        assert (item.supply_hz, item.amps, item.sensors, item.seconds) == (
            expected.supply_hz,
            expected.amps,
            expected.sensors,
            expected.seconds,
        )
        assert item.get_reference(KEY) == pytest.approx(expected.get_reference(KEY))
