"""Infers roles and units from column headings."""

import re
import unicodedata
from collections.abc import Callable, Sequence

from motord_drivers.signals import WIRED_ROLES, WiredRole

SECONDS_PER_UNIT = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("ms", "msec", "millis", "millisecond", "milliseconds"), 1e-3),
    **dict.fromkeys(("us", "μs", "usec", "micros", "microsecond", "microseconds"), 1e-6),
    **dict.fromkeys(("ns", "nanoseconds"), 1e-9),
    **dict.fromkeys(("min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600.0),
    **dict.fromkeys(("day", "days"), 86400.0),
}
_PREFIXES = {"": 1.0, "m": 1e-3, "μ": 1e-6, "u": 1e-6, "k": 1e3}
_BASE_UNITS = {
    **{
        prefix + spelling: (unit, factor)
        for unit, spellings in {
            "A": ("a", "amp", "amps", "ampere", "amperes"),
            "V": ("v", "volt", "volts"),
            "Nm": ("nm", "n.m", "n·m", "n-m"),
        }.items()
        for spelling in spellings
        for prefix, factor in _PREFIXES.items()
    },
    "g": ("g", 1.0),
    "mg": ("g", 1e-3),
    **dict.fromkeys(("m/s2", "m/s^2", "m/s²"), ("g", 1 / 9.80665)),
}
_OTHER_UNITS = {"sequence", "rpm", "hz", "rad", "rad/s", "deg", "°c", "%", "w", "kw", "mm/s", "-"}
_NO_WAVEFORM_UNITS = {"rpm", "hz", "rad", "deg", "°", "°c", "w", "kw", "rms", "mag"}

_PHASE = r"(?:phase|ph|line)?l?(?P<phase>[abc123uvwrst])"
_CURRENT = r"(?:i|current|curr|cur|amps?|strom)"
_VOLTAGE = r"(?:v|u|voltage|volts?|spannung)"
_PHASE_NAMES = [
    ("i", rf"(?:motor|stator|phase|line)?{_CURRENT}(?:s?abc)?{_PHASE}"),
    ("i", r"(?:statorcurrent)?is(?P<phase>[abc])"),
    ("v", rf"(?:motor|stator|phase)?{_VOLTAGE}(?:s?abc)?{_PHASE}n?"),
    ("i", rf"{_PHASE}{_CURRENT}"),
    ("v", rf"{_PHASE}n?(?:voltage|volts?)"),
    ("", r"(?:phase|ph|line|l|phasel)(?P<phase>[abc123uvwrst])"),
]
_PHASES = dict(zip("abc123uvwrst", "abc" * 4, strict=True))
_LINE_PAIRS: dict[WiredRole, str] = {
    "vab": "ab|l?1l?2|uv|rs",
    "vbc": "bc|l?2l?3|vw|st",
    "vca": "ca|l?3l?1|wu|tr",
}
_ROLE_NAME_PATTERNS: dict[WiredRole, str] = {
    "ia": r"i|(?:motor|stator|phase|line)?current",
    "torque": r"(?:shaft|motor|load)?torque|drehmoment",
    "flux": r"(?:axial|stray|leakage|magnetic)?flux(?:coil)?",
    "vibration": r"(?:vib|vibration|acc|accel|acceleration|accelerometer)[xyz1]?|x\d+detime",
}
RATE_KEY_PATTERN = (
    r"(?:\w+\.)*(?:(?:scan|sample|sampling)[ _]?(?:rate|freq(?:uency)?)|rate|fs|sr)(?:_hz)?"
)
INTERVAL_KEY_PATTERN = (
    r"(?:\w+\.)*(?:(?:sample|sampling)[ _]?(?:interval|period)|delta_x|dt|ts|tinterval|hresolution)"
)
"""Patterns for the keys of settings that state the sample rate and the sample interval."""
_TIME_NAME_PATTERN = (
    r"t|x|xaxis|xvalue|zeit|tout|(?:date|elapsed|rel|relative|sample)?time(?:stamp)?|elapsed"
)
_COUNTER_NAME_PATTERN = (
    r"|#|n|no|nr|idx|index|row|unnamed0|sequence|(?:sample|scan)s?(?:no|number|index)?"
)


def _normalize_name(name: str) -> str:
    """Return the case-folded letters and digits of `name`, without a struct or device prefix.

    The replacement character U+FFFD is kept, or the remainder could match a different name.
    """
    return re.sub(r"[^\w\ufffd]|_", "", re.split(r"(?<=[\w)])\.(?=[^\W\d])", name)[-1].casefold())


def is_unit(text: str) -> bool:
    """Return whether `text` is a recognised unit, or any text in brackets."""
    unit = text.casefold()
    bracketed = unit.startswith(("(", "[")) and unit.endswith((")", "]"))
    return bracketed or unit in SECONDS_PER_UNIT or unit in _BASE_UNITS or unit in _OTHER_UNITS


def split_unit(heading: str) -> tuple[str, str]:
    """Split `heading` into (name, unit). The unit is empty if there is none.

    `Ia (mA)`, `Ia [mA]`, `Ia/mA` and `ia_mA` all have a unit. In `I_A`, the A is a phase.
    """
    heading = " ".join(unicodedata.normalize("NFKC", heading).split())
    if match := re.fullmatch(r"([^(\[]+)[(\[]([^()\[\]]*)[)\]]", heading):
        name, unit = match[1].strip(), match[2].strip()
        if not (
            _normalize_name(name) in ("i", "v", "u")
            and unit.casefold() in ("b", "c", "1", "2", "3")
        ):
            return name, unit
    if match := re.fullmatch(r"(?i)(time)(s|ms|us|ns)", heading):
        return match[1], match[2]
    if match := re.fullmatch(r"(.+)[_ /]([^_ /]+)", heading):
        name, unit = match[1].removesuffix(" in").strip(" /"), match[2]
        if is_time_name(name) and (unit.casefold() in SECONDS_PER_UNIT or "\ufffd" in unit):
            return name, unit
        is_phase = len(unit) == 1 and infer_role(heading)
        if unit.casefold() in _BASE_UNITS and infer_role(name) and not is_phase:
            return name, unit
    return heading, ""


def resolve_base_unit(unit: str) -> tuple[str, float]:
    """Return the base unit for `unit` and the conversion factor: `mA` gives (`A`, 0.001)."""
    return _BASE_UNITS.get(unit.casefold().replace(" ", ""), (unit, 1.0))


def is_time_name(name: str) -> bool:
    return bool(
        re.fullmatch(_TIME_NAME_PATTERN, _normalize_name(name))
    ) or name.casefold() in SECONDS_PER_UNIT.keys() - {"s", "us"}


def resolve_seconds_per_unit(name: str, unit: str) -> float | None:
    """Return the factor that converts a time column to seconds, or None for an unknown `unit`.

    Without a unit, the factor is 1 unless `name` is itself a unit, such as `millis`.
    """
    return (
        SECONDS_PER_UNIT.get(unit.casefold())
        if unit
        else SECONDS_PER_UNIT.get(name.casefold(), 1.0)
    )


def is_counter_name(name: str) -> bool:
    """Return whether `name` is empty or denotes a row counter, such as `index` or `#`."""
    return bool(re.fullmatch(_COUNTER_NAME_PATTERN, _normalize_name(name)))


def is_generic_channel_name(name: str) -> bool:
    """Return whether `name` only numbers an input, as `CH1` and `Dev1/ai0` do."""
    pattern = r"(?:c|ch|chan|channel|column|\w*ai|untitled|voltage|data|trace)?\d*[av]?"
    return bool(re.fullmatch(pattern, _normalize_name(name)))


def find_name_indices(requested_name: str, candidates: Sequence[str]) -> list[int]:
    """Return the indices of the `candidates` that match `requested_name`.

    The first comparison with a match is used: exact, case-insensitive, then alphanumeric only.
    """
    normalizers: tuple[Callable[[str], str], ...] = (str, str.casefold, _normalize_name)
    for normalize in normalizers:
        if key := normalize(unicodedata.normalize("NFKC", requested_name)):
            candidate_keys = (normalize(unicodedata.normalize("NFKC", name)) for name in candidates)
            if indices := [
                index for index, candidate_key in enumerate(candidate_keys) if candidate_key == key
            ]:
                return indices
    return []


def is_diagnostic_signal(name: str, unit: str = "") -> bool:
    """Return whether a channel or matrix with this `name` and `unit` could indicate a fault."""
    return resolve_base_unit(unit)[0] == "A" or bool(infer_role(name) or infer_role(f"{name}1"))


def infer_role(name: str, unit: str = "") -> WiredRole | None:
    """Return the role that a column's `name` and `unit` imply, or None."""
    if unit.casefold() in _NO_WAVEFORM_UNITS:
        return None
    key, is_in_volts = _normalize_name(name), resolve_base_unit(unit)[0] == "V"
    for role, pattern in _ROLE_NAME_PATTERNS.items():
        if re.fullmatch(pattern, key):
            return role
    for role, pair in _LINE_PAIRS.items():
        name_match = re.fullmatch(
            rf"(?:line)?{_VOLTAGE}(?:{pair})|(?:{pair})(?:voltage|volts?)", key
        )
        if name_match or (is_in_volts and re.fullmatch(r"l\dl\d", key) and re.fullmatch(pair, key)):
            return role
    for quantity, pattern in _PHASE_NAMES:
        if match := re.fullmatch(pattern, key):
            # A bare `L1` is a current unless its unit is a voltage.
            quantity = quantity or ("v" if is_in_volts else "i")
            return WIRED_ROLES[WIRED_ROLES.index(quantity + _PHASES[match["phase"]])]
    return None
