"""Evaluate remaining-useful-life forecasts on real and simulated runs, for docs/accuracy.md."""

import numpy as np

from motord_models.forecast import METHODS
from tests import trends
from tests.recordings import DATA
from tests.scenarios.forecast_lives import (
    BEARING_NAMES,
    GRADUAL_BEARINGS,
    TRENDLESS_BEARINGS,
    count_false_forecasts,
    count_premature_forecasts,
    iter_truncated_forecasts,
    read_run_to_failure,
    score_runs,
    score_simulated_runs,
)
from tools.manual import pages

INTRODUCTION = """## Time to limit

`python -m benchmarks.forecast_lives` writes this section. It evaluates the remaining useful life
forecast. The real run-to-failure records (lives) are from FEMTO-ST PRONOSTIA (Nectoux et al.,
IEEE PHM 2012): the RMS of one vibration snapshot every 10 s. The limit
is twice the median of the first 100 rows, and is crossed when the trailing five-row median reaches
it. Each life is forecast at 60, 61, ... 95 % of its crossing time.
A null forecast counts as a miss.
"""


def format_subsection(title, note, header, rows):
    return f"\n### {title}\n\n{note}\n\n{pages.format_table(header, rows)}\n"


def compute_backtest_medians(lives, name):
    """Return the median MSE, RMSE, R² and Nash-Sutcliffe of method `name` over `lives`, as text."""
    scores = [
        r.methods[name]
        for life in lives
        for r, _ in iter_truncated_forecasts(life)
        if name in r.methods
    ]
    rows = [(s.mse, s.rmse, s.r2, s.nash_sutcliffe) for s in scores]
    return [f"{median:.2g}" for median in np.median(rows, axis=0)]


def iter_subsections():
    """Run each evaluation, and yield its Markdown subsection."""
    lives = {name: read_run_to_failure(DATA, name) for name in BEARING_NAMES}
    gradual = [lives[name] for name in GRADUAL_BEARINGS]
    header = [
        "Trials",
        "Forecasts made",
        "Within a factor of 2",
        "Interval covers the true time",
        "Covers it, with high/low ≤ 7",
    ]
    yield format_subsection(
        "Six real bearings",
        "Only 1_1 and 2_2 rise gradually. The other four fail suddenly, and are not forecast.",
        ["Life", *header],
        [(name, *score_runs([life])["chosen"].to_row()) for name, life in lives.items()],
    )
    scores_by_method = score_runs(gradual)
    yield format_subsection(
        "Each method, on the two gradual lives",
        "The scores are medians of the backtests, in g.",
        ["Method", *header, "MSE", "RMSE", "R²", "Nash-Sutcliffe"],
        [("**chosen**", *scores_by_method["chosen"].to_row(), "", "", "", "")]
        + [
            (f"`{n}`", *scores_by_method[n].to_row(), *compute_backtest_medians(gradual, n))
            for n in METHODS
        ],
    )
    yield format_subsection(
        "Simulated lives",
        "100 to 3,000 rows with noise of 0.5 to 5 % of the rise, "
        "truncated at 60 to 95 % of the life.",
        ["Shape", *header],
        [(shape, *score_simulated_runs(shape, 300).to_row()) for shape in trends.SHAPES],
    )
    yield format_subsection(
        "Forecasts where there should be none",
        "Real lives are tested at every row from row 100 to 80 % of their length. Simulated "
        "flat trends have 30 to 3,000 rows, and their limit is 5 to 50 standard deviations away.",
        ["Trend", "Forecasts", "Trials"],
        [(f"life {name}", *count_premature_forecasts(lives[name])) for name in TRENDLESS_BEARINGS]
        + [
            (f"simulated, {noise}", count_false_forecasts(noise, 2000), 2000)
            for noise in trends.NOISES
        ],
    )


if __name__ == "__main__":
    text = INTRODUCTION + "".join(iter_subsections())
    pages.write_sections("accuracy.md", [text])
    print(text)
