import pytest

from motord_drivers.name_suggestions import find_closest_match, format_suggestion


@pytest.mark.parametrize(
    ("word", "choices", "expected"),
    [
        ("fan", ["STBY", "FAN"], "FAN"),
        ("pmup", ["fan", "pump"], "pump"),
        ("rate", ["range_v", "rate_hz"], "rate_hz"),
        ("rotor_bars", ["torque", "rated_rpm"], None),
        ("fan", ["STBY"], None),
        ("", ["fan"], None),
    ],
)
def test_find_closest_match_returns_only_similar_choice(word, choices, expected):
    assert find_closest_match(word, choices) == expected


def test_format_suggestion_lists_few_choices_when_none_matches():
    assert format_suggestion("mixer", ["fan", "pump"]) == "; choose from fan, pump"
    assert format_suggestion("mixer", map(str, range(50))) == ""
