"""Users' models depend on these outputs. A front end with different outputs needs a new name."""

import numpy as np
import pytest

from motord_models.inference.preprocessing import PreprocessingConfig
from tests.released import signals
from tests.released.scenario_0_1_0 import FIXTURE_DIRECTORY

# Another CPU's rounding moves these values, which are of the order of 1, by up to 1e-3.
ENVELOPE_TOLERANCE = 5e-3
RELATIVE_TOLERANCE = 1e-3


@pytest.fixture(scope="module")
def released_inputs():
    with np.load(FIXTURE_DIRECTORY / "inputs.npz") as vectors:
        yield vectors


@pytest.mark.parametrize("case", signals.ENVELOPE_CASES, ids=signals.format_case_name)
def test_envelope_front_end_matches_released_output(released_inputs, case):
    fields, window, rate_hz = signals.create_envelope_case(*case)
    inputs, expected = (
        PreprocessingConfig(**fields).compute_model_input(window, rate_hz),
        released_inputs[signals.format_case_name(case)],
    )
    if expected.size:
        assert inputs is not None
        np.testing.assert_allclose(inputs, expected, rtol=0, atol=ENVELOPE_TOLERANCE, strict=True)
    else:
        assert inputs is None


@pytest.mark.parametrize("case", signals.WINDOW_CASES, ids=signals.format_case_name)
def test_window_front_ends_match_released_output(released_inputs, case):
    fields, window, rate_hz = signals.create_window_case(*case)
    inputs, expected = (
        PreprocessingConfig(**fields).compute_model_input(window, rate_hz),
        released_inputs[signals.format_case_name(case)],
    )
    # Rounding matters most in a spectrogram's lowest-amplitude bins, on its scale of 0 to 255.
    absolute_tolerance = 0.25 if fields["front_end"] == "spectrogram-1" else 1e-4
    np.testing.assert_allclose(
        inputs, expected, rtol=RELATIVE_TOLERANCE, atol=absolute_tolerance, strict=True
    )
