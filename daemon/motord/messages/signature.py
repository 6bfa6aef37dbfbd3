"""The learned spectral signature of a driven machine, and the levels that operators accepted."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class SignaturePeak:
    location: str | None
    frequency_hz: float
    shaft_order: float | None
    level_db: float | None
    """The learned level. None for a peak that appeared after learning and was accepted."""
    accepted: bool


@dataclass(frozen=True, slots=True)
class AcceptedLevel:
    fault: str
    indicator: str
    value: float
    unit: str


@dataclass(frozen=True, slots=True)
class SignatureList:
    supply_hz: float | None
    amps: float | None
    lines: list[SignaturePeak]
    accepted: list[AcceptedLevel]
