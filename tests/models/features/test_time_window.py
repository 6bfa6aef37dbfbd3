import pytest

from motord_models.features.time_window import TimeWindow


def create_window(times_s):
    window = TimeWindow(10)
    for time_s in times_s:
        window.append_value(time_s, time_s)
    return window


@pytest.mark.parametrize(("period_s", "value_count"), [(0.2, 50), (1, 10), (3, 4), (30, 1)])
def test_window_spans_its_duration_at_any_rate(period_s, value_count):
    times_s = [index * period_s for index in range(200)]
    assert list(create_window(times_s).values) == times_s[-value_count:]


def test_value_is_dropped_in_spite_of_rounding_of_its_time():
    assert list(create_window([0, 1, 9.999]).values) == [1, 9.999]


def test_clear_values_discards_times_too():
    window = create_window([0, 1])
    window.clear_values()
    window.append_value(10, "new")
    assert list(window.values) == ["new"]
