import pytest
from hypothesis import given
from hypothesis import strategies as st

from motord.clock import format_timestamp
from motord.messages.payloads import MotorCommand, build_alarm_topic
from motord.messages.status import AlarmState
from motord.service.alarm_states import AlarmStateTracker
from motord_drivers.errors import InputError
from motord_models.detectors.registry import FAULT_TYPES
from motord_models.results import Evidence, Fault


def create_bearing_faults(level):
    """Return a list with one bearing fault at `level`, or an empty list if `level` is None."""
    return [Fault("bearing", level, None, 1.0, 1.0, (), "")] if level else []


@given(st.lists(st.sampled_from([None, "warning", "alarm", "acknowledge", "shelve", "unshelve"])))
def test_active_acknowledged_and_shelved_are_independent(steps):
    tracker = AlarmStateTracker({}, FAULT_TYPES)
    ranks = [None, "warning", "alarm"]
    for index, step in enumerate(steps):
        previous_states = tracker.states
        states_copy, previous = dict(previous_states), previous_states.get("bearing", AlarmState())
        if step in ranks:
            changes = tracker.apply_faults(create_bearing_faults(step), f"t{index}")
        else:
            changes = tracker.apply_command(MotorCommand(action=step, fault="bearing"))
        current = tracker.states.get("bearing", AlarmState())

        assert previous_states == states_copy
        assert bool(changes) == (current != previous) or step == "shelve"
        if step in ranks:
            is_escalation = ranks.index(step) > ranks.index(previous.level)
            assert (current.active, current.level) == (bool(step), step)
            assert current.acknowledged == (previous.acknowledged and not is_escalation)
            assert current.shelved_until == previous.shelved_until
            assert current.raised_at == (
                f"t{index}" if step and not previous.active else previous.raised_at
            )
        else:
            assert (current.active, current.level) == (previous.active, previous.level)
            if step != "acknowledge":
                assert current.acknowledged == previous.acknowledged
                assert bool(current.shelved_until) == (step == "shelve")


def test_cause_updates_on_level_or_location_change_and_persists_after_clear():
    tracker = AlarmStateTracker({"bearing": AlarmState(True, "warning", "then")}, FAULT_TYPES)

    def apply_and_get_evidence(level, location, value):
        evidence = (Evidence("line", value, 1.0, "dB"),)
        tracker.apply_faults([Fault("bearing", level, location, 1.0, 1.0, evidence, "")], "now")
        return tracker.states["bearing"].cause.evidence[0].value

    assert apply_and_get_evidence("warning", None, 1) == 1, (
        "an alarm stored without a cause gains one"
    )
    assert apply_and_get_evidence("warning", None, 2) == 1
    assert apply_and_get_evidence("warning", "outer_race", 3) == 3
    assert apply_and_get_evidence("alarm", "outer_race", 4) == 4
    tracker.apply_faults([], "now")
    assert tracker.states["bearing"].cause.evidence[0].value == 4
    assert apply_and_get_evidence("alarm", "outer_race", 5) == 5


def test_expire_shelves_unshelves_after_duration():
    tracker = AlarmStateTracker({}, FAULT_TYPES)
    tracker.apply_command(MotorCommand(action="shelve", fault="bearing", duration_s=600))
    assert tracker.expire_shelves(format_timestamp(500)) == []
    assert tracker.expire_shelves(format_timestamp(700)) == [("bearing", "unshelved")]


def test_apply_command_rejects_unknown_fault_type():
    with pytest.raises(InputError, match="did you mean 'bearing'"):
        AlarmStateTracker({}, FAULT_TYPES).apply_command(
            MotorCommand(action="shelve", fault="baering")
        )


def test_alarm_topic_escapes_fault_type_into_one_level():
    assert build_alarm_topic("n", "m", "a/b +#\n%") == "motord/n/m/alarm/a%2Fb %2B%23%0A%25"
