"""Per-phase measurements for outputs that have a fixed register or tag for each phase."""

from collections.abc import Collection

from motord_drivers.signals import Role
from motord_models.measurements import QUANTITIES, Measurements


def get_phase_values(
    measurements: Measurements, name: str, wired_roles: Collection[Role]
) -> dict[Role, float | None]:
    """Return the value of measurement `name` for every phase, with None for unwired phases.

    A verdict lists values only for the phases in `wired_roles`.
    """
    values = iter(getattr(measurements, name) or ())
    return {
        role: next(values, None) if role in wired_roles else None
        for role in QUANTITIES[name].phases
    }
