import numpy as np
import pytest

from motord.pipeline.checkpoint import StoredBaseline
from motord_models.baseline.model import Baseline
from motord_models.baseline.spectra import (
    LEARNED_COUNT,
    MIN_REFERENCE_DB,
    accept_spectrum,
    compare_spectrum,
    learn_spectrum,
)
from motord_models.features.operating_point import OperatingPoint
from motord_models.features.wideband import ORDERS, WidebandSpectrum
from motord_models.motor import Motor

FLOOR_DB = -50
TONE_INDEX, OTHER_INDEX = 90, 110


def create_spectrum(levels_by_index=None, amps=8, floor_db=FLOOR_DB):
    levels_db = np.full(len(ORDERS), floor_db, np.float32)
    for index, level_db in (levels_by_index or {}).items():
        levels_db[index] = level_db
    return WidebandSpectrum(OperatingPoint(50, amps), 0, levels_db, levels_db.copy())


def learn_spectra(spectrum, baseline=None, count=LEARNED_COUNT):
    baseline = baseline or Baseline()
    for _ in range(count):
        learn_spectrum("current", spectrum, baseline, Motor())
    return baseline


def compute_rise(spectrum, baseline):
    return compare_spectrum("current", spectrum, baseline, Motor())


def test_one_spectrum_is_no_reference():
    assert compute_rise(create_spectrum(), learn_spectra(create_spectrum(), count=1)) is None


def test_new_tone_has_its_rise_and_frequency():
    rise = compute_rise(create_spectrum({TONE_INDEX: -30}), learn_spectra(create_spectrum()))
    assert (rise.value, rise.frequency_hz) == pytest.approx((20, 50 * ORDERS[TONE_INDEX]), abs=0.05)


def test_rise_is_measured_from_at_least_min_reference_db():
    baseline = learn_spectra(create_spectrum(floor_db=-100))
    rise = compute_rise(create_spectrum({TONE_INDEX: -40}, floor_db=-100), baseline)
    assert rise.value == -40 - MIN_REFERENCE_DB["current"][0]


def test_moved_peak_is_no_rise_but_additional_peak_is():
    baseline = learn_spectra(create_spectrum({TONE_INDEX: -30}))
    assert compute_rise(create_spectrum({OTHER_INDEX: -30}), baseline).value == 0
    assert compute_rise(create_spectrum({TONE_INDEX: -30, OTHER_INDEX: -30}), baseline).value == 20


def test_tone_that_starts_with_load_change_is_not_learned():
    baseline, spectrum = (
        learn_spectra(create_spectrum()),
        create_spectrum({TONE_INDEX: -15}, amps=4),
    )
    learn_spectra(spectrum, baseline)
    assert len(baseline.spectra["current"]) == 2
    assert compute_rise(spectrum, baseline).value > 12


def test_accepted_tone_does_not_hide_another():
    baseline, spectrum = learn_spectra(create_spectrum()), create_spectrum({TONE_INDEX: -30})
    accept_spectrum("current", spectrum, baseline)
    assert compute_rise(spectrum, baseline).value == 0
    assert compute_rise(create_spectrum({TONE_INDEX: -30, OTHER_INDEX: -35}), baseline).value == 15


def test_stored_reference_gives_same_rise():
    text = StoredBaseline.from_baseline(learn_spectra(create_spectrum())).model_dump_json()
    restored = StoredBaseline.model_validate_json(text).to_baseline()
    assert compute_rise(create_spectrum({TONE_INDEX: -30}), restored).value == pytest.approx(20)
