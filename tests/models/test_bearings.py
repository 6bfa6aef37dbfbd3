from itertools import combinations

import pytest
from pydantic import ValidationError

from motord_models.bearing_numbers import DIAMETERS_MM
from motord_models.motor import Motor
from tests.signals import compute_verdicts, create_simulation_config


def find_defect_locations(bearing, order):
    """Return the defect locations of `bearing` whose tolerance band contains `order`."""
    defects = Motor(bearing=bearing).defects
    return {
        defect.location for defect in defects if abs(order / defect.order - 1) <= defect.tolerance
    }


@pytest.mark.parametrize(
    "marking", [6309, "6309-2RS C3", "6309ZZ", "63092RS", "SKF 6309-2Z/C3", " 6309.2zr "]
)
def test_bearing_number_ignores_manufacturer_and_suffixes(marking):
    assert Motor(bearing=marking).defects == Motor(bearing="6309").defects != []


@pytest.mark.parametrize(
    ("number", "order", "location"),
    [
        ("6205", 3.585, "outer_race"),  # Case Western Reserve's drive end
        ("6205", 5.415, "inner_race"),
        ("6308", 4.078, "ball"),  # SKF's, as docs/bearings.md cites
        ("6309", 3.04, "outer_race"),
        ("6309", 4.96, "inner_race"),
    ],
)
def test_bearing_number_tolerance_covers_published_order(number, order, location):
    assert find_defect_locations(number, order) == {location}


@pytest.mark.parametrize("number", DIAMETERS_MM)
def test_bearing_number_defect_locations_do_not_overlap(number):
    defects = Motor(bearing=number).defects
    assert {"outer_race", "inner_race"} <= {defect.location for defect in defects}
    for lower, upper in combinations(sorted(defects, key=lambda defect: defect.order), 2):
        if lower.location != upper.location:
            assert lower.order * (1 + lower.tolerance) < upper.order * (1 - upper.tolerance)


def test_ball_defect_order_is_twice_bsf():
    orders = {"bpfo": 3.585, "bpfi": 5.415}
    assert find_defect_locations(orders, 4.714) == set()
    assert find_defect_locations(orders | {"bsf": 2.357}, 4.714) == {"ball"}


def test_bearing_is_default_for_unspecified_ends():
    both = {"drive_end": "6309", "other_end": "6209"}
    expected = Motor(bearings=both).defects
    assert Motor(bearing="6209", bearings={"drive_end": "6309"}).defects == expected
    assert Motor(bearing="6201", bearings=both).defects == expected


@pytest.mark.parametrize(
    ("bearing", "message"),
    [
        *(
            (text, "specify the manufacturer's")
            for text in ("NU 309", "62205", "6005", "6309/6209", "")
        ),
        ({"bpfo": 4.96, "bpfi": 3.04}, "swapped"),
        ({"bpfo": 74.5, "bpfi": 121.5}, "not Hz"),
        ({"bpfo": 3.585, "bpfi": 5.415, "bsf": 4.714}, "about 2.4 here"),
        ({"bpfo": 3.04, "balls": 8}, "only one"),
        (6309.5, "expected a bearing number"),
    ],
)
def test_invalid_bearing_is_rejected(bearing, message):
    with pytest.raises(ValidationError, match=message):
        Motor(bearing=bearing)


@pytest.mark.parametrize(
    ("balls", "ratio", "location"), [(8, 0.226, "inner_race"), (9, 0.2034, "outer_race")]
)
def test_bearing_number_locates_defect_for_different_ball_geometries(balls, ratio, location):
    fault = {"type": "bearing", "location": location}
    simulation_config = create_simulation_config(
        fault, rate_hz=10_000, bearing_balls=balls, bearing_ball_over_pitch=ratio
    )
    motor = Motor(rated_hz=50, rated_rpm=1410, rated_amps=1.9, bearing="6205-2RS")
    last_verdict = compute_verdicts(simulation_config, 6, ("ia", "ib", "ic", "vibration"), motor)[
        -1
    ]
    assert [(fault_result.type, fault_result.location) for fault_result in last_verdict.faults] == [
        ("bearing", location)
    ]
