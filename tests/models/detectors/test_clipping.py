"""The diagnoser applies clipping to every indicator of a sensor, so no detector case covers it."""

import pytest

from motord_models.baseline.model import Baseline
from motord_models.diagnoser import Diagnoser
from tests.models.detectors.cases import (
    MOTOR,
    create_inputs,
    create_modulation_fields,
    create_pole_pass,
    create_winding_fields,
)
from tests.signals import THREE_CURRENTS


def diagnose_fault(fault, **fields):
    features, _ = create_inputs(**fields)
    diagnoser = Diagnoser(MOTOR, {"source": THREE_CURRENTS}, None, Baseline())
    diagnoser.extractor.extract_features = lambda shed: features
    diagnoser.classifier.classify_features = lambda *_, is_undecided: ({}, None)
    return diagnoser.diagnose_motor(learn=False).findings[fault]


@pytest.mark.parametrize(
    ("fault", "fields"),
    [
        ("rotor_bar", create_modulation_fields(create_pole_pass(-60))),
        ("stator_turn", create_winding_fields()),
    ],
    ids=["rotor_bar", "stator_turn"],
)
def test_low_value_of_clipped_sensor_rules_nothing_out(fault, fields):
    assert diagnose_fault(fault, clipped=("flux",), **fields).coverage == "checked"
    finding = diagnose_fault(fault, clipped=("current",), **fields)
    assert (finding.coverage, finding.reason.code) == ("not_checked", "bad_signal")


def test_high_value_of_clipped_sensor_is_exceeded():
    fields = create_modulation_fields(create_pole_pass(-36))
    assert diagnose_fault("rotor_bar", clipped=("current",), **fields).is_exceeded
