"""Test signals for the emulators, and helpers that read from a source."""

import os
import time
from contextlib import closing, contextmanager

import numpy as np
import pytest

SUPPLY_HZ = 50.0
READ_TIMEOUT_S = 30.0


def create_three_phase_signal(peak_v=1.0, first_channel=0, hz=SUPPLY_HZ):
    """Return a function of (channel, times_s) that gives balanced three-phase volts."""
    return lambda channel, t: peak_v * np.cos(2 * np.pi * (hz * t - (channel - first_channel) / 3))


def compute_phasors(samples, rate_hz, hz=SUPPLY_HZ):
    """Return each row's complex amplitude at frequency `hz`."""
    window = np.blackman(samples.shape[-1])
    kernel = np.exp(-2j * np.pi * hz * np.arange(len(window)) / rate_hz)
    return 2 * samples @ (window * kernel) / window.sum()


def require_hardware(variable):
    """Return the environment `variable` that identifies real hardware, or skip the test."""
    return os.environ.get(variable) or pytest.skip(f"needs a real instrument: set {variable}")


@contextmanager
def open_source(settings, channels, *context):
    """Create and open a source, yield (source, stream), and close it on exit."""
    with closing(settings.create_source(channels, *context)) as source:
        yield source, source.open()


def read_blocks(source, min_samples=1):
    """Read and return blocks until they total at least `min_samples` samples per channel."""
    blocks, deadline = [], time.monotonic() + READ_TIMEOUT_S
    while min_samples > 0:
        assert time.monotonic() < deadline, f"read timed out with {min_samples} samples outstanding"
        if block := source.read():
            blocks.append(block)
            min_samples -= block.samples.shape[1]
    return blocks


def concatenate_blocks(blocks):
    return np.hstack([block.samples for block in blocks])
