"""stator_turn, unbalance and phase_loss. Each case names the constant that it protects."""

import pytest

from motord_models.baseline.residuals import Rise
from motord_models.features.feature_set import Harmonic
from motord_models.features.winding.supply_unbalance import SupplyUnbalance
from tests.models.detectors.cases import (
    TRUSTED,
    compute_outcome,
    create_motor_fields,
    create_winding_fields,
    detect_fault,
)

VF_DRIVE = create_motor_fields(supply="drive") | {"on_drive": True}
BALANCED_SUPPLY = {"supply_unbalance": SupplyUnbalance(0, 0, 0)}


def create_flux_fields(rise_db):
    rise = None if rise_db is None else Rise(rise_db, 0.2)
    return {"flux_third": Harmonic(-20, 150), "residual_flux_third": rise}


CASES = {
    "stator_turn": {
        "CHANGE: an ordinary drift": (create_winding_fields(change=0.045) | VF_DRIVE, "checked"),
        "CHANGE: a slow short on a drive": (
            create_winding_fields(change=0.06) | VF_DRIVE,
            "warning",
        ),
        "CHANGE: grown": (create_winding_fields(change=0.11) | VF_DRIVE, "alarm"),
        "on the mains it may be the supply": (create_winding_fields(change=0.06), "has_rival"),
        "MIN_SCALING_LOAD: idling magnifies a short": (
            create_winding_fields(change=0.15, load=0.3) | VF_DRIVE,
            "warning",
        ),
        "MIN_SCALING_LOAD: but only twofold": (
            create_winding_fields(change=0.21, load=0.3) | VF_DRIVE,
            "alarm",
        ),
        "SUDDEN: a step too small to trust": (
            create_winding_fields(change=0.01, onset_steps=0),
            "checked",
        ),
        "SUDDEN: a clear short": (create_winding_fields(change=0.06, onset_steps=0), "alarm"),
        "MIN_CERTAIN_STEP: a pulsing load can do this": (
            create_winding_fields(change=0.02, onset_steps=0),
            "has_rival",
        ),
        "MIN_CERTAIN_STEP: a few turns": (
            create_winding_fields(change=0.04, onset_steps=0),
            "warning",
        ),
        "a real short at idle mostly turns the current": (
            create_winding_fields(change=0.1, onset_steps=0, rise=0.28, turn=0.85),
            "alarm",
        ),
        "a dip adds little, and is waited out": (
            create_winding_fields(change=0.4, onset_steps=0, rise=0.5, turn=0.2),
            "needs_time",
        ),
        "QUIET_LOAD: a crusher's shock is waited out": (
            create_winding_fields(change=0.08, onset_steps=1, background_peak=2),
            "needs_time",
        ),
        "a step of the supply while the load swings up": (
            create_winding_fields(change=0.08, onset_steps=3, jump=(0.05, 0.1), has_baseline=False),
            "checked",
        ),
        "MAX_ADDED: from star to delta, on an unbalanced supply": (
            create_winding_fields(
                change=0.09, onset_steps=0, jump=(30, -5), by_supply=False, has_baseline=False
            )
            | BALANCED_SUPPLY,
            "ambiguous",
        ),
        "with voltages, a short's jump need not be typical": (
            create_winding_fields(change=0.09, onset_steps=0, jump=(2.5, 0), by_supply=False)
            | BALANCED_SUPPLY,
            "alarm",
        ),
        "a dip's first cycles": (
            create_winding_fields(change=0.4, onset_steps=0, rise=0.3, turn=0.2, jump=(0.4, 0.9)),
            "needs_time",
        ),
        "MIN_RISE: a step of the supply": (
            create_winding_fields(
                change=0.08, onset_steps=3, rise=0.05, turn=0, has_baseline=False
            ),
            "checked",
        ),
        "MIN_RISE: the same against a baseline, where it is a drift": (
            create_winding_fields(change=0.08, onset_steps=3, rise=0.05, turn=0),
            "ambiguous",
        ),
        "MIN_RISE: either": (
            create_winding_fields(change=0.08, onset_steps=3, rise=0.15, turn=0),
            "has_rival",
        ),
        "GROSS_STEP: too large for the CNN to stop": (
            create_winding_fields(change=0.2, onset_steps=3, background_peak=2),
            "alarm",
        ),
        "a large step of the supply": (
            create_winding_fields(change=0.2, onset_steps=3, rise=0.15, turn=0.6),
            "has_rival",
        ),
        "NOISE_MARGIN: a change within the noise": (
            create_winding_fields(change=0.06, noise=0.02),
            "bad_signal",
        ),
        "COVERAGE_FACTOR: noise that cannot hide a short": (
            create_winding_fields(change=0.005, noise=0.02),
            "checked",
        ),
        "NOISE_MARGIN: noise that hides a short": (
            create_winding_fields(change=0.06, noise=0.03),
            "bad_signal",
        ),
        "a change that the voltages explain": (
            create_winding_fields(change=0.2, by_supply=True) | BALANCED_SUPPLY,
            "checked",
        ),
        "NOTABLE_UNBALANCE: below it": (create_winding_fields(0.035, change=0), "checked"),
        "NOTABLE_UNBALANCE: could be a short": (create_winding_fields(0.05, change=0), "ambiguous"),
        "a trusted baseline rules it out": (
            create_winding_fields(0.05, change=0) | TRUSTED,
            "checked",
        ),
        "VOLTAGE_ERROR: the sensors' own": (
            create_winding_fields(0.04) | BALANCED_SUPPLY,
            "checked",
        ),
        "CURRENT_UNBALANCE: more than the voltages explain": (
            create_winding_fields(0.05) | BALANCED_SUPPLY,
            "warning",
        ),
        "vector control, from currents": (
            create_winding_fields(change=0) | {"on_drive": True},
            "needs_sensor",
        ),
        "vector control, with voltages": (
            create_winding_fields() | {"supply_unbalance": SupplyUnbalance(0, 0.01, 0.06)},
            "warning",
        ),
        "FLUX_THIRD: its drift with load": (create_flux_fields(4), "checked"),
        "FLUX_THIRD: a short": (create_flux_fields(5), "warning"),
        "FLUX_THIRD: a large one": (create_flux_fields(10), "alarm"),
        "flux with no baseline": (create_flux_fields(None), "needs_baseline"),
    },
    "unbalance": {
        "ORDINARY_SUPPLY_UNBALANCE: 1.3 % at full load": (
            create_winding_fields(0.12) | TRUSTED,
            "checked",
        ),
        "ORDINARY_SUPPLY_UNBALANCE: more": (create_winding_fields(0.135), "warning"),
        "MAX_STARTING_CURRENT: 1 % at idle": (
            create_winding_fields(0.25, load=0.3) | TRUSTED,
            "checked",
        ),
        "CURRENT_UNBALANCE: gross": (create_winding_fields(0.31), "alarm"),
        "CHANGE: a step of 1 % in the supply": (
            create_winding_fields(0.075, change=0.075) | TRUSTED,
            "checked",
        ),
        "CHANGE: a drive has no such step": (
            create_winding_fields(0.06, change=0.06) | TRUSTED | VF_DRIVE,
            "warning",
        ),
        "a motor that became better balanced": (create_winding_fields(0.01, change=0.2), "checked"),
        "VOLTAGE: within the standard": (
            {"supply_unbalance": SupplyUnbalance(0.018, 0.03, 0)},
            "checked",
        ),
        "VOLTAGE: past it": ({"supply_unbalance": SupplyUnbalance(0.022, 0.03, 0)}, "warning"),
        "VOLTAGE: twice it": ({"supply_unbalance": SupplyUnbalance(0.041, 0.05, 0)}, "alarm"),
    },
    "phase_loss": {
        "DEFICIT: an unbalanced motor": ({"phase_deficit": 0.7}, "checked"),
        "DEFICIT: a weak phase that is not open": ({"phase_deficit": 0.85}, "ambiguous"),
        "DEFICIT: an open line with some pick-up": (
            {"phase_deficit": 0.9, "lost_phase": 1},
            "alarm",
        ),
    },
}


@pytest.mark.parametrize(
    ("fault", "case"), [(fault, case) for fault in CASES for case in CASES[fault]]
)
def test_detector_outcome(fault, case):
    fields, expected = CASES[fault][case]
    assert compute_outcome(fault, **fields) == expected


@pytest.mark.parametrize(
    ("deficit", "steps", "is_sudden"), [(0.97, 2, False), (0.99, 1, True), (0.92, 3, True)]
)
def test_phase_loss_under_open_deficit_is_sudden_only_after_dip_steps(deficit, steps, is_sudden):
    finding = detect_fault("phase_loss", phase_deficit=deficit, lost_phase=0, lost_steps=steps)
    assert finding.results[0].estimate.is_sudden == is_sudden


@pytest.mark.parametrize(
    ("ratio", "load", "is_suspect"),
    [(0.1, 0.6, False), (0.15, 0.6, True), (0.13, 0.28, False)],
    ids=["small", "GROSS_UNBALANCE", "DAILY_NEGATIVE_SEQUENCE: idle"],
)
def test_unexplained_gross_unbalance_is_suspect(ratio, load, is_suspect):
    finding = detect_fault("unbalance", **create_winding_fields(ratio, load=load))
    assert (finding.reason.code, finding.is_exceeded) == ("ambiguous", False)
    assert finding.is_suspect == is_suspect


def test_typical_rise_locates_a_short_that_was_always_there():
    finding = detect_fault("stator_turn", **create_winding_fields(0.1 + 0.1j) | BALANCED_SUPPLY)
    assert finding.results[-1].estimate.location == "A"
