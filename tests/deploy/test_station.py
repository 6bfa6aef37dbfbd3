"""A few minutes of what `benchmarks.station` runs for a day."""

import pytest

from motord.config import load_config
from tests.scenarios.station import EXAMPLE, FAULTS_BY_MOTOR, is_correct_diagnosis, run_machine


def test_station_example_configures_six_motors_in_under_80_lines():
    assert load_config(EXAMPLE).motors.keys() == FAULTS_BY_MOTOR.keys()
    assert len(FAULTS_BY_MOTOR) == 6 and len(EXAMPLE.read_text().splitlines()) < 80


@pytest.mark.slow
@pytest.mark.parametrize("name", FAULTS_BY_MOTOR)
def test_station_motor_raises_no_false_alarm_and_reports_injected_fault(name):
    fault = FAULTS_BY_MOTOR[name][0]
    healthy, faulty = run_machine(name, 90, faults=[fault], fault_s=30)
    assert not healthy.raised and healthy.healthy_s > 30
    assert is_correct_diagnosis(fault, faulty[fault]), faulty[fault]
