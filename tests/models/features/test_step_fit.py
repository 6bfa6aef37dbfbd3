import numpy as np
import pytest

from motord_models.features.winding.step_fit import fit_step

CYCLE_SAMPLES, STEP_INDEX = 20, 200
OFFSETS = np.arange(400) - STEP_INDEX
CARRIER = np.exp(2j * np.pi * OFFSETS / CYCLE_SAMPLES)
STEP = np.clip((OFFSETS + 1.5) / 2, 0, 1)
SHORT = 0.05 * STEP * (CARRIER + 1 / CARRIER)
SUPPLY_STEP = 0.05 * (OFFSETS > 0) * (1 / CARRIER - np.exp(-OFFSETS / 40))
LOADS = {
    "steady": 1,
    "pulsating": 1 + 0.2 * np.sin(2 * np.pi * OFFSETS / 150),
    "falling": 1 - 0.4 * np.clip(OFFSETS / 100, 0, 1),
}


def synthesize_vector(change, load=1):
    noise = np.random.default_rng(0).normal(0, 0.001, (len(OFFSETS), 2)).dot([1, 1j])
    return (load * CARRIER + 0.02 * CARRIER**-5 + change + noise).astype(np.complex64)


@pytest.mark.parametrize("load", LOADS)
@pytest.mark.parametrize("index_error", [-15, 0, 15])
def test_short_adds_equally_to_both_sequences(load, index_error):
    fit = fit_step(synthesize_vector(SHORT, LOADS[load]), CYCLE_SAMPLES, STEP_INDEX + index_error)
    assert fit.is_like_short
    assert (fit.rise, fit.turn) == pytest.approx((1, 0), abs=0.1)


@pytest.mark.parametrize("load", LOADS)
def test_supply_step_fits_supply_model_better(load):
    fit = fit_step(synthesize_vector(SUPPLY_STEP, LOADS[load]), CYCLE_SAMPLES, STEP_INDEX)
    assert fit.log_ratio < 0
    assert not fit.is_like_short


def test_step_that_removes_current_is_no_short():
    fit = fit_step(synthesize_vector(-SHORT), CYCLE_SAMPLES, STEP_INDEX)
    assert fit.rise == pytest.approx(-1, abs=0.1)
    assert not fit.is_like_short


def test_too_few_samples_after_step_give_no_fit():
    vector = synthesize_vector(SHORT)[: STEP_INDEX + CYCLE_SAMPLES]
    assert fit_step(vector, CYCLE_SAMPLES, STEP_INDEX) is None
