"""Tests that require real instruments. docs/instruments.md describes the wiring and commands."""

import itertools
import time

import numpy as np
import pytest

from motord.acquisition.reader import compute_data_timeout_s
from motord_drivers.dsox3024a.settings import Dsox3024aSettings
from motord_drivers.usb1208fs.settings import Usb1208fsSettings
from tests.emulators.signals import (
    compute_phasors,
    concatenate_blocks,
    open_source,
    read_blocks,
    require_hardware,
)


@pytest.fixture(params=["MOTORD_TEST_DAQ", "MOTORD_TEST_ORIGINAL_DAQ"])
def daq(request):
    return Usb1208fsSettings(serial=require_hardware(request.param), rate_hz=12_500)


@pytest.fixture
def scope():
    return Dsox3024aSettings(address=require_hardware("MOTORD_TEST_SCOPE"))


@pytest.fixture
def tone_hz():
    """A sine of about 1 V, wired to all four inputs at once."""
    return float(require_hardware("MOTORD_TEST_TONE_HZ"))


def test_daq_streams_at_reported_rate_without_gaps(daq):
    blocks, arrivals_s = [], []
    with open_source(daq, range(4)) as (source, stream):
        while not blocks or blocks[-1].start < 60 * stream.rate_hz:
            blocks += read_blocks(source)
            arrivals_s.append(time.monotonic())
    ends = [block.start + block.samples.shape[1] for block in blocks]
    assert [block.start for block in blocks[1:]] == ends[:-1]
    # The rate that uldaq reports has a relative error of 6e-4.
    assert np.polyfit(arrivals_s, ends, 1)[0] == pytest.approx(stream.rate_hz, rel=2e-4)


def test_daq_channel_skew_is_corrected(daq, tone_hz):
    with open_source(daq, range(4)) as (source, stream):
        amplitudes = compute_phasors(
            concatenate_blocks(read_blocks(source, stream.rate_hz)), stream.rate_hz, tone_hz
        )
    assert abs(amplitudes).min() > 0.1
    skew_s = np.angle(amplitudes / amplitudes[0]) / (2 * np.pi * tone_hz)
    assert abs(skew_s).max() < 4e-6  # uncorrected, the last channel is 60e-6 late


def test_scope_repeats_full_captures_within_data_timeout(scope):
    with open_source(scope, [1, 2, 3, 4]) as (source, stream):
        blocks = [read_blocks(source)[0] for _ in range(3)]
    for previous, current in itertools.pairwise(blocks):
        assert (current.start - previous.start) / stream.rate_hz < compute_data_timeout_s(stream)
        assert np.isfinite(current.samples).sum(axis=1) == pytest.approx([100_000] * 4, rel=0.02)


@pytest.mark.parametrize(("range_v", "clipped_rows"), [(4, set()), (0.2, {0, 1, 2, 3})])
def test_scope_measures_tone_and_reports_clipping(scope, tone_hz, range_v, clipped_rows):
    settings = scope.model_copy(update={"range_v": range_v, "capture_s": 1})
    with open_source(settings, [1, 2, 3, 4]) as (source, stream):
        [block] = read_blocks(source)
    assert abs(compute_phasors(np.nan_to_num(block.samples), stream.rate_hz, tone_hz)).min() > 0.1
    assert block.clipped_rows == clipped_rows
