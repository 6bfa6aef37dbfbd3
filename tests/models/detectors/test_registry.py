from typing import get_args

import pytest

from motord_drivers.simulator.simulation_config import SEVERITIES
from motord_models.detectors.registry import FAULTS
from motord_models.reasons import ReasonCode
from tests.models.detectors.cases import detect_fault
from tools.manual import fault_tables


@pytest.mark.parametrize("fault", FAULTS)
def test_with_nothing_measured_a_detector_rules_nothing_out_and_says_why(fault):
    finding = detect_fault(fault)
    assert finding.coverage == "not_checked"
    assert finding.reason.code in get_args(ReasonCode)


def test_every_fault_but_anomaly_can_be_simulated():
    assert FAULTS.keys() - SEVERITIES == {"anomaly"}


def test_the_manual_has_the_limits_of_the_specs():
    text = fault_tables.PAGE.read_text()
    assert text == fault_tables.replace_tables(text), "run `make tables`"


@pytest.mark.parametrize("code", get_args(ReasonCode))
def test_the_manual_explains_every_reason(code):
    assert f"| `{code}` |" in fault_tables.PAGE.read_text()
