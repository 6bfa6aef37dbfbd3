from cmath import rect

import pytest
from hypothesis import given
from hypothesis import strategies as st

from motord_models.conditioning.wiring import resolve_phases
from motord_models.dsp.sequences import ROTATE_120, subtract_gain_error

phases, angles = st.integers(0, 2), st.floats(0, 6.28)


@st.composite
def draw_currents(draw, max_unbalance=0.1):
    positive = rect(draw(st.floats(0.1, 1000)), draw(angles))
    negative = positive * rect(draw(st.floats(0, max_unbalance)), draw(angles))
    order = draw(st.sampled_from([1, -1]))
    return [
        positive * ROTATE_120 ** (-order * k) + negative * ROTATE_120 ** (order * k)
        for k in range(3)
    ]


@given(draw_currents(max_unbalance=0.8))
def test_no_unbalance_is_attributed_to_a_sensor(currents):
    wiring = resolve_phases(currents, None).wiring
    assert (wiring.faults, wiring.lost_phase) == ((), None)


@given(
    draw_currents(),
    phases,
    st.sampled_from([(0, "dead"), (-1, "reversed"), (0.25, "gain"), (3, "gain"), (20, "gain")]),
)
def test_a_bad_sensor_is_named_and_does_not_change_the_ratio(currents, phase, case):
    gain, fault = case
    expected = resolve_phases(currents, None)
    currents[phase] *= gain
    resolved = resolve_phases(currents, None)
    assert resolved.wiring.faults == ((phase, fault),)
    assert resolved.ratio == pytest.approx(expected.ratio, abs=1e-9)


@given(draw_currents(max_unbalance=0), st.lists(st.floats(0.85, 1.15), min_size=3, max_size=3))
def test_small_gain_errors_are_not_unbalance(currents, gains):
    resolved = resolve_phases(
        [gain * current for gain, current in zip(gains, currents, strict=True)], None
    )
    assert subtract_gain_error(resolved.ratio, resolved.zero) < 0.02


@given(phases, angles, st.sampled_from([None, 0, 1, 2]))
def test_a_lost_phase_is_located_with_three_sensors_or_two(lost, angle, unwired):
    previous = resolve_phases([ROTATE_120**-k for k in range(3)], None)
    currents = [0j] * 3
    currents[lost - 1], currents[lost - 2] = rect(1.7, angle), -rect(1.7, angle)
    if unwired is not None:
        currents[unwired] = None
    assert resolve_phases(currents, previous).wiring.lost_phase == lost


@given(st.lists(st.floats(0.5, 1.5), min_size=3, max_size=3), angles)
def test_hum_on_every_sensor_is_no_rotating_field(sizes, angle):
    assert resolve_phases([rect(size, angle) for size in sizes], None) is None
