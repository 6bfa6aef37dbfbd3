import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from motord_drivers.errors import InputError
from motord_drivers.files import open_recording
from motord_drivers.files.timeline import BATCH_ROWS, UnevenTimeError, fit_timeline
from tests.drivers.files.samples import read_recording

ROWS = np.arange(20_000)


def round_to_significant_digits(values, digits):
    return np.array([float(f"{value:.{digits}g}") for value in values])


def generate_jitter(amplitude):
    """Return seeded uniform noise within ±`amplitude`, one value for each of `ROWS`."""
    return np.random.default_rng(0).uniform(-amplitude, amplitude, len(ROWS))


TIMESTAMP_CASES = {
    "exact": (12_800, ROWS / 12_800),
    "since 1970": (10_000, 1.8e9 + ROWS / 10_000),
    "float32": (5000, np.float32(100 + ROWS / 5000)),
    "rounded to a little less than a step": (950, np.round(ROWS / 950, 3)),
    "rounded to most of a step": (1 / 0.0014, np.round(ROWS * 0.0014, 3)),
    "rounded to many steps": (12_000, np.round(ROWS / 12_000, 3)),
    "cut to whole seconds": (1000, np.floor(0.3 + ROWS / 1000)),
    "five digits": (1 / 0.0007, round_to_significant_digits(ROWS * 0.0007, 5)),
    "digits that run out": (10_000, round_to_significant_digits(9 + ROWS / 10_000, 5)),
    "a little jitter": (1000, (ROWS + generate_jitter(0.1)) / 1000),
    "much jitter": (1000, (ROWS + generate_jitter(0.45)) / 1000),
    "some late": (1000, (ROWS + 0.9 * (ROWS % 700 == 350)) / 1000),
}


@pytest.mark.parametrize("case_name", TIMESTAMP_CASES)
def test_fit_timeline_finds_rate_and_no_gaps_in_inexact_timestamps(case_name):
    rate_hz, timestamps = TIMESTAMP_CASES[case_name]
    timeline = fit_timeline([timestamps])
    assert (timeline.rate, timeline.gaps) == (pytest.approx(rate_hz, rel=5e-5), {})


@pytest.mark.parametrize("case_name", TIMESTAMP_CASES)
def test_fit_timeline_finds_gap_in_inexact_timestamps(case_name):
    rate_hz, timestamps = TIMESTAMP_CASES[case_name]
    timeline = fit_timeline([np.delete(timestamps, slice(6700, 9700))])
    assert timeline.rate == pytest.approx(rate_hz, rel=2e-4)
    assert sum(timeline.gaps.values()) == pytest.approx(3000, abs=2)


@given(st.dictionaries(st.integers(1, 999), st.integers(1, 500), max_size=40))
def test_fit_timeline_finds_all_gaps_in_exact_timestamps(gaps):
    steps = np.ones(1000)
    steps[list(gaps)] += list(gaps.values())
    timeline = fit_timeline(np.array_split(steps.cumsum() / 2500, 7))
    assert (timeline.rate, timeline.gaps) == (2500, gaps)


def test_fit_timeline_finds_gaps_at_batch_boundaries():
    gaps = {BATCH_ROWS - 1: 1, BATCH_ROWS: 2, BATCH_ROWS + 1: 3, 3 * BATCH_ROWS - 1: 4}
    steps = np.ones(3 * BATCH_ROWS)
    steps[list(gaps)] += list(gaps.values())
    assert fit_timeline(np.split(steps.cumsum(), 6)).gaps == gaps


def test_fit_timeline_rejects_variable_step():
    with pytest.raises(UnevenTimeError, match="unevenly spaced"):
        fit_timeline([ROWS**1.2])


def test_fit_timeline_distinguishes_dropped_samples_from_rounding():
    steps = 1 + (generate_jitter(1) > 0.9)
    timeline = fit_timeline([steps.cumsum() / 1000])
    assert (timeline.rate, len(timeline.gaps)) == (1000, (steps[1:] == 2).sum())


def _write_csv(tmp_path, timestamps):
    """Write a CSV file with `timestamps` and a constant current, and return its path."""
    (tmp_path / "x.csv").write_text(
        "time,ia\n" + "".join(f"{timestamp},1\n" for timestamp in timestamps)
    )
    return tmp_path / "x.csv"


def test_recording_fills_time_gap_with_nan(tmp_path):
    recording, samples = read_recording(
        _write_csv(tmp_path, [0, 0.1, 0.2, 0.3, 0.6, 0.7, 0.8, 0.9, 1.1, 1.2])
    )
    assert (recording.rate_hz, recording.sample_count) == (10, 13)
    assert np.flatnonzero(np.isnan(samples[0])).tolist() == [4, 5, 10]


def test_recording_unwraps_time_of_day_at_midnight(tmp_path):
    recording = open_recording(
        _write_csv(tmp_path, ["23:59:59.0", "23:59:59.5", "0:00:00.0", "0:00:00.5"])
    )
    assert (recording.rate_hz, recording.sample_count) == (2, 4)


@pytest.mark.parametrize(
    ("timestamps", "message"),
    [
        ([0, 1, 2, 0, 1, 2], "line 5: the time goes backwards"),
        ([0, 1, 2, 3, 1e9, 1e9 + 1], "line 6: the time jumps too far"),
        (np.cumsum(1 + 0.3 * (ROWS[:200] > 99)), "line 101: the time stamps are unevenly spaced"),
    ],
)
@pytest.mark.parametrize("rate_hz", [None, 1000])
def test_invalid_time_column_leaves_rate_unknown_unless_skipped(
    tmp_path, timestamps, message, rate_hz
):
    path = _write_csv(tmp_path, timestamps)
    with pytest.raises(InputError, match=f"x.csv: {message}"):
        _ = open_recording(path, rate_hz=rate_hz).rate_hz
    assert open_recording(path, channels="-,ia", rate_hz=1000).rate_hz == 1000
