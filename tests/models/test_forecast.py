import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import pearsonr
from sklearn.metrics import mean_squared_error, r2_score

from motord_models.forecast import METHODS, forecast_time_to_limit
from motord_models.forecast.estimate import score_predictions
from motord_models.forecast.network import compute_activations, train_networks
from motord_models.forecast.series import downsample_by_age
from tests import trends
from tests.scenarios import forecast_lives

TIME_S = np.arange(300) * 10.0


def generate_noise(sigma, seed=0):
    """Return Gaussian noise of standard deviation `sigma`, one value per element of `TIME_S`."""
    return np.random.default_rng(seed).normal(0, sigma, len(TIME_S))


@pytest.mark.parametrize(
    ("method", "curve"),
    [
        ("linear", lambda age: 1 + age),
        ("exponential", lambda age: 2**age),
        ("offset_exponential", lambda age: 1 + np.expm1(4 * age) / np.expm1(4)),
    ],
)
def test_forecast_selects_true_curve_and_estimates_time_to_limit(method, curve):
    result = forecast_time_to_limit(TIME_S, curve(TIME_S / 4500) + generate_noise(0.001), 2)
    interval = result.time_to_limit_s
    assert method in result.chosen
    assert interval.median == pytest.approx(4500 - TIME_S[-1], rel=0.05)
    assert interval.low < interval.median < interval.high < 2.5 * interval.low


@pytest.mark.slow
@pytest.mark.parametrize("shape", trends.SHAPES)
def test_intervals_cover_true_time_in_simulated_run_to_failure(shape):
    tally = forecast_lives.score_simulated_runs(shape, run_count=30)
    assert tally.within_factor_two >= 21
    assert tally.covered >= 24


@pytest.mark.slow
def test_forecast_false_positive_rate_on_flat_trends_is_below_one_percent():
    false_forecast_counts = [
        forecast_lives.count_false_forecasts(noise_type, count=250) for noise_type in trends.NOISES
    ]
    assert sum(false_forecast_counts) < 0.01 * 250 * len(false_forecast_counts)


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        (np.ones(300), "no trend"),
        (1.5 - TIME_S / 9000, "no trend"),
        (1 + 0.5 * (TIME_S > 2500) + generate_noise(0.01), "no trend"),
        (1 + np.minimum(TIME_S / 3500, 0.6) + generate_noise(0.01), "levelled off"),
        (1 + TIME_S / 3e5 + generate_noise(0.002), "too small"),
        (np.where(TIME_S < 100, 1 + TIME_S / 1000, np.nan), "too little history"),
    ],
)
def test_forecast_reports_reason_when_unavailable(values, reason):
    result = forecast_time_to_limit(TIME_S, values, 2)
    assert result.time_to_limit_s is None
    assert reason in result.reason


def test_time_to_limit_is_zero_when_limit_is_reached():
    assert forecast_time_to_limit(TIME_S, 1 + TIME_S / 2000, 2).time_to_limit_s.high == 0


def test_forecast_is_robust_to_spikes():
    values = 1 + TIME_S / 6000 + generate_noise(0.005)
    values[9::23] += 5
    assert forecast_time_to_limit(TIME_S, values, 2).time_to_limit_s.median == pytest.approx(
        3010, rel=0.1
    )


def test_forecast_uses_only_rise_since_repair():
    values = (
        1 + np.where(TIME_S < 2000, TIME_S / 2100, (TIME_S - 2000) / 2500) + generate_noise(0.005)
    )
    assert forecast_time_to_limit(TIME_S, values, 2).time_to_limit_s.median == pytest.approx(
        1510, rel=0.15
    )


def test_forecast_is_invariant_to_units():
    values = 1 + TIME_S / 6000 + generate_noise(0.02)
    unscaled = forecast_time_to_limit(TIME_S, values, 2).time_to_limit_s
    scaled = forecast_time_to_limit(TIME_S * 60 + 1.8e9, values * 1e-6, 2e-6).time_to_limit_s
    assert scaled.median == pytest.approx(unscaled.median * 60, rel=0.01)


def test_forecast_supports_negative_decibel_values():
    interval = forecast_time_to_limit(
        TIME_S, -60 + TIME_S / 300 + generate_noise(0.2), -42
    ).time_to_limit_s
    assert interval.median == pytest.approx(2410, rel=0.15)


@pytest.mark.parametrize("name", METHODS)
def test_method_ignores_points_from_origin_onward(name):
    series = 1 + np.arange(32) / 32 + generate_noise(0.02)[:32]
    altered = np.where(np.arange(32) < 24, series, 9.0)
    paths = [METHODS[name](values, np.array([24, 32]), 40)[0, 24:] for values in (series, altered)]
    np.testing.assert_allclose(*paths, rtol=1e-9)


@pytest.mark.parametrize("hidden_widths", [(12,), (15, 15)])
def test_train_networks_fits_nonlinear_function(hidden_widths):
    inputs = np.random.default_rng(0).normal(size=(1, 200, 4))
    targets = 3 * np.tanh(2 * inputs[..., :1]) - inputs[..., 3:]
    layers = train_networks(inputs, targets, np.ones_like(targets, bool), hidden_widths)
    assert [layer.shape[-1] for layer in layers] == [*hidden_widths, 1]
    assert r2_score(targets[0], compute_activations(layers, inputs)[-1][0]) > 0.9


def test_forecast_selects_time_delay_network_for_periodic_trend():
    steps = np.arange(32.0)
    result = forecast_time_to_limit(steps, 1 + 0.02 * steps + 0.03 * np.sin(steps * np.pi / 2), 2)
    assert result.chosen[0].startswith("time_delay")


def test_score_predictions_matches_scipy_and_sklearn():
    actual = TIME_S / 3000
    predicted = 0.8 * actual + generate_noise(0.1)
    assert score_predictions(predicted, actual) == pytest.approx(
        (
            mean_squared_error(actual, predicted),
            pearsonr(actual, predicted).statistic ** 2,
            r2_score(actual, predicted),  # which is the Nash-Sutcliffe efficiency
        )
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@given(
    st.lists(st.tuples(st.floats(0.01, 1e4), st.floats(-1, 1)), min_size=12, max_size=80),
    st.floats(0, 5),
    st.floats(0.01, 3),
)
def test_forecast_returns_ordered_interval_or_reason(rows, slope, headroom_ratio):
    steps_s, fluctuations = np.array(rows).T
    time_s = np.cumsum(steps_s)
    values = fluctuations + 20 * slope * time_s / time_s[-1]
    result = forecast_time_to_limit(time_s, values, values.max() + headroom_ratio * np.ptp(values))
    if interval := result.time_to_limit_s:
        assert 0 <= interval.low <= interval.median <= interval.high < np.inf
    else:
        assert result.reason


@pytest.mark.slow
def test_downsample_by_age_bounds_size_and_preserves_forecast():
    time_s, values, rng = np.empty(0), np.empty(0), np.random.default_rng(0)
    for day in range(365):
        today_s = 86_400 * (day + np.arange(200) / 200)
        today = 1 + today_s / (500 * 86_400) + rng.normal(0, 0.05, 200)
        time_s, values = downsample_by_age(np.append(time_s, today_s), np.append(values, today))
    assert len(time_s) < 400
    assert forecast_time_to_limit(
        time_s, values, 2
    ).time_to_limit_s.median / 86_400 == pytest.approx(135, rel=0.2)


@pytest.mark.slow
def test_forecast_accuracy_on_gradual_bearing_degradation(data):
    lives = [
        forecast_lives.read_run_to_failure(data, name) for name in forecast_lives.GRADUAL_BEARINGS
    ]
    tally = forecast_lives.score_runs(lives)["chosen"]
    assert tally.count == 72
    assert tally.within_factor_two >= 54
    assert tally.covered_narrowly >= 58


@pytest.mark.slow
@pytest.mark.parametrize("name", forecast_lives.TRENDLESS_BEARINGS)
def test_no_false_forecast_before_bearing_degradation(data, name):
    assert (
        forecast_lives.count_premature_forecasts(forecast_lives.read_run_to_failure(data, name))[0]
        == 0
    )
