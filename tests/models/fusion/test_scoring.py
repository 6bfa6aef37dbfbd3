from dataclasses import astuple, replace

import pytest

from motord_models.detectors.registry import FAULTS
from motord_models.fusion.scoring import is_open, score_hypotheses
from motord_models.reasons import Reason
from tests.models.fusion.findings import create_findings, create_result

RIVAL = Reason("ambiguous", "it may have another cause")
SHORT = create_result("stator_turn", "negative_sequence_change", 0.2)
BROKEN_BAR = create_result("rotor_bar", "rotor_line", -40, frequency_hz=3)
LOST_PHASE = create_result("phase_loss", "phase_current_deficit", 1)
STALL = create_result("stall", "stall_current", 6)
OVERLOAD = create_result("overload", "load_current", 1.3)
ANOMALY = create_result("anomaly", "current_spectrum_rise", 20)
UNBALANCE = [
    create_result("unbalance", "negative_sequence_change", 0.2),
    create_result("unbalance", "current_unbalance", 0.2),
]


def score_findings(findings, probabilities=None, active=()):
    open_faults = [fault for fault in findings if any(map(is_open, findings[fault].results))]
    return score_hypotheses(findings, open_faults, probabilities or {}, active)


def list_exceeded(findings):
    return [fault for fault, finding in findings.items() if finding.is_exceeded]


def score_rotor(probability, active=(), **fields):
    findings = create_findings(rotor_bar=[create_result("rotor_bar", "rotor_line", -40, **fields)])
    return score_findings(findings, {"rotor_bar": probability}, active)["rotor_bar"]


def test_normal_findings_are_unchanged_whatever_the_probabilities():
    findings = create_findings()
    assert score_findings(findings, dict.fromkeys(FAULTS, 1)) == findings


def test_classifier_cannot_reject_estimate_without_rival():
    assert score_rotor(0).is_exceeded


def test_classifier_cannot_raise_estimate_that_may_read_high():
    assert not score_rotor(1, may_read_high=RIVAL).is_exceeded


@pytest.mark.parametrize(
    ("probability", "is_exceeded", "is_suspect", "coverage"),
    [
        (0.05, False, False, "not_checked"),
        (0.5, False, False, "not_checked"),
        (0.55, False, True, "not_checked"),
        (0.9, False, True, "not_checked"),
        (0.91, True, True, "checked"),
    ],
)
def test_probability_decides_between_fault_and_rival(
    probability, is_exceeded, is_suspect, coverage
):
    finding = score_rotor(probability, rival=RIVAL)
    assert (finding.is_exceeded, finding.is_suspect, finding.coverage) == (
        is_exceeded,
        is_suspect,
        coverage,
    )


@pytest.mark.parametrize(("probability", "coverage"), [(0.09, "checked"), (0.11, "not_checked")])
def test_rejected_result_lets_another_indicator_rule_fault_out(probability, coverage):
    results = [
        create_result("stator_turn", "negative_sequence_change", 0.06, rival=RIVAL),
        create_result("stator_turn", "current_unbalance", 0.01),
    ]
    scored = score_findings(create_findings(stator_turn=results), {"stator_turn": probability})
    assert (list_exceeded(scored), scored["stator_turn"].coverage) == ([], coverage)


@pytest.mark.parametrize("is_sudden", [False, True])
def test_active_fault_overrides_rival_unless_estimate_is_a_new_step(is_sudden):
    finding = score_rotor(0, ["rotor_bar"], rival=RIVAL, is_sudden=is_sudden)
    assert finding.is_exceeded != is_sudden


@pytest.mark.parametrize(
    ("rival", "probability", "confirm_s"),
    [(None, 0.85, 15), (None, 0.95, 0), (RIVAL, 0.95, 15), (RIVAL, 0.995, 0)],
)
def test_high_probability_skips_confirmation(rival, probability, confirm_s):
    (result,) = score_rotor(probability, rival=rival, confirm_s=15).results
    assert (result.status, result.estimate.confirm_s) == ("exceeded", confirm_s)


@pytest.mark.parametrize(
    ("probability", "status", "warning"),
    [(0.4, "normal", -35), (0.98, "indeterminate", -35), (0.995, "exceeded", -39)],
)
def test_early_limit_applies_only_while_classifier_is_confident(probability, status, warning):
    findings = create_findings(eccentricity=[create_result("eccentricity", "shaft_line", -37)])
    (result,) = score_findings(findings, {"eccentricity": probability})["eccentricity"].results
    assert (result.status, result.threshold.warning) == (status, warning)


@pytest.mark.parametrize(("probability", "expected"), [(0.4, []), (0.6, ["anomaly"])])
def test_sequence_change_is_anomaly_if_short_is_likelier_than_supply(probability, expected):
    change = create_result("anomaly", "unexplained_sequence_change", 0.03, rival=RIVAL)
    scored = score_findings(create_findings(anomaly=[change]), {"stator_turn": probability})
    assert list_exceeded(scored) == expected


def test_phase_loss_masks_every_other_fault():
    findings = create_findings(phase_loss=[LOST_PHASE], stall=[STALL], stator_turn=[SHORT])
    scored = score_findings(findings)
    assert list_exceeded(scored) == ["phase_loss"]
    assert {scored[fault].reason.code for fault in FAULTS if fault != "phase_loss"} == {"masked"}


def test_stall_masks_all_but_supply_faults():
    scored = score_findings(create_findings(stall=[STALL], overload=[OVERLOAD]))
    checked = {fault for fault in FAULTS if scored[fault].coverage == "checked"}
    assert checked == {"stall", "phase_loss", "supply_voltage"}


def test_short_takes_over_current_indicators_of_unbalance():
    scored = score_findings(create_findings(stator_turn=[SHORT], unbalance=UNBALANCE))
    assert list_exceeded(scored) == ["stator_turn"]
    assert scored["unbalance"].reassigned == {
        "negative_sequence_change": "stator_turn",
        "current_unbalance": "stator_turn",
    }


def test_short_does_not_explain_voltage_unbalance():
    voltage = create_result("unbalance", "voltage_unbalance", 0.03)
    scored = score_findings(create_findings(stator_turn=[SHORT], unbalance=[voltage]))
    assert list_exceeded(scored) == ["stator_turn", "unbalance"]


def test_accepted_short_explains_steady_unbalance_but_not_its_change():
    accepted = replace(
        create_result("stator_turn", "negative_sequence_change", 0), is_accepted=True
    )
    finding = score_findings(create_findings(stator_turn=[accepted], unbalance=UNBALANCE))[
        "unbalance"
    ]
    assert finding.is_exceeded
    assert finding.reassigned == {"current_unbalance": "stator_turn"}


def test_short_masks_overload_only_if_current_is_high():
    high = score_findings(create_findings(stator_turn=[SHORT], overload=[OVERLOAD]))["overload"]
    low = score_findings(create_findings(stator_turn=[SHORT]))["overload"]
    assert (high.is_exceeded, high.reason.code) == (False, "masked")
    assert low.coverage == "checked"


@pytest.mark.parametrize(
    ("frequency_hz", "rival", "is_exceeded"),
    [
        (6.1, RIVAL, False),
        (9, RIVAL, False),
        (6.3, RIVAL, True),
        (12, RIVAL, True),
        (6, None, True),
    ],
)
def test_rotor_claims_ambiguous_load_component_at_its_harmonics(frequency_hz, rival, is_exceeded):
    rise = create_result(
        "load_oscillation", "line_rise", 15, frequency_hz=frequency_hz, rival=rival
    )
    findings = create_findings(rotor_bar=[BROKEN_BAR], load_oscillation=[rise])
    scored = score_findings(findings, {"load_oscillation": 1})
    assert scored["load_oscillation"].is_exceeded == is_exceeded


@pytest.mark.parametrize(
    ("fields", "active", "is_exceeded"),
    [
        ({}, [], True),
        ({"overload": [OVERLOAD]}, [], False),
        ({}, ["overload"], False),
        ({"overload": [OVERLOAD]}, ["anomaly"], True),
    ],
    ids=["alone", "other fault exceeded", "other fault active", "already active"],
)
def test_new_anomaly_is_raised_only_without_another_fault(fields, active, is_exceeded):
    scored = score_findings(create_findings(anomaly=[ANOMALY], **fields), active=active)
    assert scored["anomaly"].is_exceeded == is_exceeded


INTERFERENCE_CASES = {
    "no cause": ({}, [], -32, "exceeded", -35),
    "broken bars": ({"rotor_bar": [BROKEN_BAR]}, [], -32, "normal", -29),
    "a short": ({"stator_turn": [SHORT]}, [], -32, "normal", -29),
    "latched broken bars": ({}, ["rotor_bar"], -32, "normal", -29),
    "over the raised limit": ({"rotor_bar": [BROKEN_BAR]}, [], -28, "exceeded", -29),
    "undecided rotor": ({"rotor_bar": [RIVAL]}, [], -32, "indeterminate", -29),
    "undecided short": ({"stator_turn": [RIVAL]}, [], -32, "exceeded", -35),
    "unmeasurable rotor": ({"rotor_bar": [Reason("needs_sensor", "")]}, [], -32, "exceeded", -35),
}


@pytest.mark.parametrize("case", INTERFERENCE_CASES)
def test_interference_raises_eccentricity_limits(case):
    fields, active, level_db, status, warning = INTERFERENCE_CASES[case]
    shaft = create_result("eccentricity", "shaft_line", level_db)
    scored = score_findings(create_findings(eccentricity=[shaft], **fields), active=active)
    (result,) = scored["eccentricity"].results
    assert (result.status, result.threshold.warning) == (status, warning)


@pytest.mark.parametrize("probability", [0, 0.7, 1])
def test_input_is_not_mutated(probability):
    findings = create_findings(
        stator_turn=[SHORT],
        unbalance=UNBALANCE,
        rotor_bar=[create_result("rotor_bar", "rotor_line", -40, frequency_hz=3, confirm_s=15)],
        eccentricity=[create_result("eccentricity", "shaft_line", -32)],
        bearing=[create_result("bearing", "envelope_line", -18)],
        load_oscillation=[
            create_result("load_oscillation", "line_rise", 15, frequency_hz=6, rival=RIVAL)
        ],
        overload=[OVERLOAD],
        anomaly=[ANOMALY],
    )
    expected = {fault: astuple(finding) for fault, finding in findings.items()}  # A deep copy.
    assert score_findings(findings, dict.fromkeys(FAULTS, probability)) != findings
    assert {fault: astuple(finding) for fault, finding in findings.items()} == expected
