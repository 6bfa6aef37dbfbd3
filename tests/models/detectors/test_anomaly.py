"""Changes that no fault explains. Each case names the constant that it protects."""

import pytest

from motord_models.baseline.residuals import Rise
from motord_models.baseline.spectra import SpectrumRise
from motord_models.features.operating_point import OperatingPoint
from motord_models.features.wideband import SENSORS
from motord_models.results import Evidence
from tests.models.detectors.cases import compute_outcome, create_winding_fields, detect_fault


def create_rise_fields(rise_db=0, uncertainty_db=1, sensor="current", has_lasted=False):
    return {"residual_spectra": {sensor: SpectrumRise(rise_db, uncertainty_db, 190, has_lasted)}}


def create_scalar_fields(key, change):
    return create_rise_fields() | {"residual_scalars": {key: Rise(change, 0.01)}}


CASES = {
    "SPECTRA: under the limit": (create_rise_fields(10), "checked"),
    "SPECTRA: the spread spans the limit": (create_rise_fields(10, 3), "ambiguous"),
    "SPECTRA: at the limit": (create_rise_fields(12), "warning"),
    "SPECTRA: there is no alarm limit": (create_rise_fields(80), "warning"),
    "SCALARS: the flux's scatter": (create_scalar_fields("flux_db", 4.5), "checked"),
    "SCALARS: the flux has risen": (create_scalar_fields("flux_db", 5.5), "warning"),
    "SCALARS: the flux has fallen": (create_scalar_fields("flux_db", -5.5), "warning"),
    "SCALARS: the torque's scatter": (create_scalar_fields("torque_db", -3.5), "checked"),
    "SCALARS: the torque has fallen": (create_scalar_fields("torque_db", -4.5), "warning"),
    "SCALARS: the lag's scatter": (create_scalar_fields("lag_rad", 0.3), "checked"),
    "SCALARS: the lag has risen": (create_scalar_fields("lag_rad", 0.4), "warning"),
    "SEQUENCE: an ordinary drift": (
        create_rise_fields() | create_winding_fields(change=0.02),
        "checked",
    ),
    "SEQUENCE: a short or the supply": (
        create_rise_fields() | create_winding_fields(change=0.03),
        "has_rival",
    ),
    "a step that may be a short is left to stator_turn": (
        create_rise_fields() | create_winding_fields(change=0.06, onset_steps=0),
        "checked",
    ),
    "no reference spectrum": ({"point": OperatingPoint(50, 8)}, "needs_baseline"),
    "no operating point": ({}, "needs_setting"),
    "shedding": (create_rise_fields() | {"is_shed": True}, "overloaded"),
}


@pytest.mark.parametrize("case", CASES)
def test_detector_outcome(case):
    fields, expected = CASES[case]
    assert compute_outcome("anomaly", **fields) == expected


@pytest.mark.parametrize("sensor", SENSORS)
def test_evidence_has_sensor_rise_and_frequency(sensor):
    (result,) = detect_fault("anomaly", **create_rise_fields(18, sensor=sensor)).results
    assert result.to_evidence() == Evidence(f"{sensor}_spectrum_rise", 18, 12, "dB", 190)


@pytest.mark.parametrize("has_lasted", [False, True])
def test_only_a_change_between_recordings_skips_the_delay(has_lasted):
    (result,) = detect_fault("anomaly", **create_rise_fields(18, has_lasted=has_lasted)).results
    assert result.estimate.is_sudden == has_lasted
