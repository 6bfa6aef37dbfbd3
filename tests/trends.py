"""Simulated health indicators that start near 1 and have their limit at 2."""

import numpy as np

LIMIT = 2.0
SAMPLE_INTERVAL_S = 10.0


def _generate_variable_rate_wear(age, rng):
    """Return a wear curve over `age` with a late onset, acceleration and 1.6x rate variation."""

    def draw_drift(knots, sigma):
        return np.interp(age, np.linspace(0, 1, knots), rng.normal(0, sigma, knots))

    wear_rate = np.exp(draw_drift(rng.integers(4, 10), 0.5) + rng.uniform(0, 1.5) * age)
    wear_rate *= age > rng.uniform(0, 0.55)
    offset = draw_drift(25, 0.015)
    return 1 + np.cumsum(wear_rate) / wear_rate.sum() + offset - offset[-1]


SHAPES = {
    "linear": lambda age, _: 1 + age,
    "exponential": lambda age, _: 2**age,
    "exponential out of a healthy level": lambda age, _: 1 + np.expm1(4 * age) / np.expm1(4),
    "flat, then linear": lambda age, _: 1 + np.maximum(0, age - 0.4) / 0.6,
    "wandering pace": _generate_variable_rate_wear,
}


def generate_rising_trend(shape, rng):
    """Return times, values and the true remaining seconds of a trend cut at 60 to 95 % of life."""
    row_count = int(rng.choice([100, 300, 1000, 3000]))
    values = SHAPES[shape](np.linspace(0, 1, row_count), rng)
    values += rng.normal(0, rng.choice([0.005, 0.02, 0.05]), row_count)
    observed_count = int(row_count * rng.uniform(0.6, 0.95))
    return (
        np.arange(observed_count) * SAMPLE_INTERVAL_S,
        values[:observed_count],
        (row_count - observed_count) * SAMPLE_INTERVAL_S,
    )


def _generate_correlated_noise(row_count, rng):
    """Return `row_count` samples of unit-variance AR(1) noise with coefficient 0.9."""
    noise = rng.normal(size=row_count + 100)
    return np.convolve(noise, 0.9 ** np.arange(101), "valid") * np.sqrt(1 - 0.9**2)


NOISES = {
    "white": lambda row_count, rng: rng.normal(size=row_count),
    "spiky": lambda row_count, rng: rng.standard_t(2, row_count) / 2,
    "correlated (0.9 from row to row)": _generate_correlated_noise,
    "one step": lambda row_count, rng: (
        rng.normal(size=row_count) / 4 + 2 * (np.arange(row_count) > rng.integers(row_count))
    ),
}


def generate_flat_trend(noise, rng):
    """Return times and values with no trend, 5 to 50 standard deviations below the limit."""
    row_count = int(rng.choice([30, 100, 300, 1000, 3000]))
    noise_std = rng.choice([0.02, 0.05, 0.1, 0.2])
    return np.arange(row_count) * SAMPLE_INTERVAL_S, 1 + noise_std * NOISES[noise](row_count, rng)
