import logging
from dataclasses import replace

import pytest

from motord.messages.status import AlarmEvent
from motord.messages.verdict import Verdict
from motord.outputs.sparkplug.tags import MotorTags
from motord.presentation import formatting, log_lines
from motord.presentation.log_lines import describe_state
from motord.presentation.route import IndicatorChange
from motord_drivers.signals import CURRENTS, VOLTAGES
from motord_models.measurements import QUANTITIES, Measurements
from motord_models.results import Evidence, Fault
from tests.daemon.presentation.summary_helpers import format_verdict_summary


def create_running_verdict(**fields):
    defaults = {"motor": "pump", "offset_s": 1, "state": "running", "condition": "healthy"}
    return Verdict(**defaults | fields, model="")


@pytest.mark.parametrize("name", QUANTITIES)
def test_every_measurement_has_page_reading_and_sparkplug_tag(name):
    quantity = QUANTITIES[name]
    measured = Measurements(**{name: (2.0,) if quantity.phases else 2.0})
    assert list(formatting.format_readings(measured)) == [quantity.title]
    tags = MotorTags((), (*CURRENTS, *VOLTAGES))
    metrics = tags.build_metrics(tags.create_sample(create_running_verdict(measurements=measured)))
    expected = "/".join(["measurements", name, *quantity.phases[:1]])
    assert [tag.name for tag, value in metrics if value == 2.0] == [expected]


def test_readings_show_slip_in_percent_and_mark_missing_phase():
    readings = formatting.format_readings(Measurements(slip=0.04, current_a=(1.5, None)))
    assert readings == {"Slip": "4.00 %", "Current": "1.50 / n/a A"}


def test_summary_shows_main_measurements():
    measured = Measurements(50.004, 1436.4, 0.04, (1.591, None), (230.0,), 4.19, 0.7, 0.0)
    assert format_verdict_summary(create_running_verdict(measurements=measured)).splitlines()[
        1
    ] == ("supply 50.00 Hz, speed 1436 rpm, current 1.59 / ? A, torque 4.19 Nm")


def test_unassessed_faults_are_grouped_by_reason():
    reasons = {"rotor_bar": "no poles", "bearing": "no geometry", "eccentricity": "no poles"}
    assert formatting.format_unassessed_faults(reasons) == {
        "no poles": "Broken rotor bars, Air-gap eccentricity",
        "no geometry": "Bearing defect",
    }
    assert "  rotor_bar, eccentricity: no poles\n" in format_verdict_summary(
        create_running_verdict(not_assessed=reasons)
    )


@pytest.mark.parametrize(("code", "listed"), [("needs_time", False), ("unsteady", True)])
def test_summary_lists_temporary_reason_depending_on_reason_code(code, listed):
    early = create_running_verdict(
        not_assessed={"rotor_bar": "why"}, not_assessed_codes={"rotor_bar": code}
    )
    assert ("rotor_bar: why" in format_verdict_summary(early, create_running_verdict())) == listed


@pytest.mark.parametrize("reason", ["no signal: unplugged", "too little current"])
def test_describe_state_mentions_signal_loss_once(reason):
    text = describe_state(
        create_running_verdict(
            state="no_signal", condition="unknown", not_assessed={"bearing": reason}
        )
    )
    assert text.count("no signal") == 1
    assert text.endswith(reason)


def test_log_condition_mentions_stop_once(caplog):
    reason = "the motor is stopped (no line frequency between 14 and 125 Hz)"
    stopped = create_running_verdict(
        state="stopped", condition="unknown", not_assessed={"bearing": reason}
    )
    with caplog.at_level(logging.INFO):
        log_lines.log_condition(stopped)
    assert caplog.messages == [f"pump: unknown, {reason}"]


@pytest.mark.parametrize(
    ("fault_type", "title"), [("rotor_bar", " (broken rotor bars)"), ("Loose_foot", "")]
)
def test_alarm_log_lines_carry_fault_type_and_title(caplog, fault_type, title):
    evidence = Evidence("rotor_line", -30, -42, "dB")
    fault = Fault(fault_type, "alarm", None, None, 2.0, (evidence,), "Inspect it.")
    event = AlarmEvent("then", "pump-7", fault_type, "raised", "alarm", "detail")
    with caplog.at_level(logging.INFO):
        log_lines.log_alarm_event(event, fault)
        log_lines.log_alarm_event(replace(event, change="cleared"))
        log_lines.log_latch_change("pump-7", replace(fault, unmeasured_s=60.0))
    raised, cleared, latched = caplog.messages
    assert raised == f"pump-7: {fault_type} alarm{title}: detail. Inspect it."
    assert cleared == f"pump-7: {fault_type} cleared{title}: detail"
    assert latched.startswith(f"pump-7: {fault_type} alarm{title} is held")


@pytest.mark.parametrize(
    ("name", "value", "limit", "expected_value", "expected_limit"),
    [
        ("current_unbalance", 0.0529, 0.05, "5.3 %", "5.0 %"),
        ("negative_sequence_step", 0.0061, 0.004, "0.61 %", "0.40 %"),
        ("kurtosis", 5.29, 4.25, "5.29", "4.25"),
    ],
)
def test_ratios_except_kurtosis_are_formatted_in_percent(
    name, value, limit, expected_value, expected_limit
):
    evidence = Evidence(name, value, limit, "ratio")
    log_text = log_lines.describe_measurement(evidence)
    assert log_text == f"{name} {expected_value} (limit {expected_limit})"
    caption = formatting.format_evidence(evidence).replace("\N{NO-BREAK SPACE}", " ")
    assert caption.endswith(f": {expected_value}, limit {expected_limit}")
    change = IndicatorChange(name, 0, value, limit, "ratio", has_risen=True)
    assert change.delta_text.replace("\N{NO-BREAK SPACE}", " ") == f"+{expected_value}"


def test_titles_fall_back_to_undeclared_names():
    assert formatting.get_fault_title("loose_foot") == "loose_foot"
    assert formatting.get_indicator_title("class_probability") == "Class probability"
