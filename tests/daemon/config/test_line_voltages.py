import numpy as np
import pytest
from numpy.testing import assert_allclose
from pydantic import ValidationError

from motord.acquisition.buffers import CaptureBuffer
from motord.acquisition.channel_map import map_channels
from motord.config import Config
from motord_drivers.source import Block


def create_config(*roles):
    """Return a config with one motor whose `roles` are on consecutive channels, with scale 2."""
    motor = {role: {"source": "daq", "channel": n, "scale": 2} for n, role in enumerate(roles)}
    return Config.model_validate(
        {"state_dir": "state", "sources": {"daq": {"type": "simulator"}}, "motors": {"m": motor}}
    )


@pytest.mark.parametrize("line_voltage_roles", ["vab vbc", "vbc vca", "vca vab", "vab vbc vca"])
def test_channel_map_converts_line_voltages_to_phase_voltages(line_voltage_roles):
    signal = np.random.default_rng(1).normal(size=(4, 50))
    signal[1:] -= signal[1:].mean(axis=0)
    ia, va, vb, vc = signal
    measured = {"vab": va - vb, "vbc": vb - vc, "vca": vc - va}
    volts = np.array([*map(measured.get, line_voltage_roles.split()), ia], np.float32) / 2
    channel_map = map_channels(create_config(*line_voltage_roles.split(), "ia"))["m"]["daq"]
    capture = CaptureBuffer(Block(0, volts, frozenset({0})))
    block = channel_map.read(capture, 0, 50)
    assert channel_map.roles == ("ia", "va", "vb", "vc")
    assert_allclose(block.samples, signal, atol=1e-6)
    assert block.clipped_rows == {1, 2, 3}


@pytest.mark.parametrize(
    ("roles", "cause"), [("ia vab", "wire two of"), ("va vab vbc", "not both kinds")]
)
def test_config_rejects_single_or_mixed_line_voltages(roles, cause):
    with pytest.raises(ValidationError, match=cause):
        create_config(*roles.split())
