"""Estimates the internal geometry of a deep-groove ball bearing from its designation.

A designation fixes only the boundary dimensions. docs/bearings.md cites the sources of the table
and of the estimate.
"""

import re
from math import radians, sin

# Bore and outside diameter in millimetres.
DIAMETERS_MM = {
    "6200": (10, 30),
    "6201": (12, 32),
    "6202": (15, 35),
    "6203": (17, 40),
    "6204": (20, 47),
    "6205": (25, 52),
    "6206": (30, 62),
    "6207": (35, 72),
    "6208": (40, 80),
    "6209": (45, 85),
    "6210": (50, 90),
    "6211": (55, 100),
    "6212": (60, 110),
    "6213": (65, 120),
    "6214": (70, 125),
    "6215": (75, 130),
    "6216": (80, 140),
    "6217": (85, 150),
    "6218": (90, 160),
    "6300": (10, 35),
    "6301": (12, 37),
    "6302": (15, 42),
    "6303": (17, 47),
    "6304": (20, 52),
    "6305": (25, 62),
    "6306": (30, 72),
    "6307": (35, 80),
    "6308": (40, 90),
    "6309": (45, 100),
    "6310": (50, 110),
    "6311": (55, 120),
    "6312": (60, 130),
}
BALL_DIAMETER_FRACTIONS = 0.28, 0.325
"""Range of ball diameter / (outside diameter - bore)."""
ASSEMBLY_ANGLES_DEG = 180, 197
"""Conrad assembly inserts the balls between the offset rings, so they fill half the circle."""

# Seals may follow with no space, as in 63092RS. Any other fifth digit is another series.
_NUMBER_PATTERN = re.compile(r"(?<![0-9])([0-9]{4})(?=2[RZ]|[^0-9]|$)", re.IGNORECASE)


def parse_basic_number(marking: str) -> str | None:
    """Return the four-digit number in `marking`, without manufacturer, seal and clearance codes.

    Return None unless `marking` names exactly one bearing, and that is in `DIAMETERS_MM`.
    """
    numbers = _NUMBER_PATTERN.findall(marking)
    # Other groups of four digits are codes, such as a grease's, unless they name a second bearing.
    other_bearings = [number for number in numbers[1:] if number.startswith("6")]
    return numbers[0] if numbers and numbers[0] in DIAMETERS_MM and not other_bearings else None


def estimate_ball_geometries(number: str) -> dict[int, tuple[float, float]]:
    """Map each feasible ball count of bearing `number` to its (min, max) ball / pitch diameter."""
    bore_diameter, outside_diameter = DIAMETERS_MM[number]
    min_size_ratio, max_size_ratio = (
        fraction * (outside_diameter - bore_diameter) / ((outside_diameter + bore_diameter) / 2)
        for fraction in BALL_DIAMETER_FRACTIONS
    )
    geometries = {}
    for ball_count in range(5, 16):
        min_ratio, max_ratio = (
            sin(radians(angle) / (2 * (ball_count - 1))) for angle in ASSEMBLY_ANGLES_DEG
        )
        if min_ratio <= max_size_ratio and max_ratio >= min_size_ratio:
            geometries[ball_count] = min_ratio, max_ratio
    return geometries
