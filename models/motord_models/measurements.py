"""A motor's operating measurements, which are independent of fault detection.

A new field of `Measurements` appears automatically in verdicts, exports, Sparkplug tags, the status
page and reports.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from typing import Any

from motord_drivers.signals import CURRENTS, VOLTAGES, Role


@dataclass(frozen=True, slots=True)
class Quantity:
    """Display metadata of one measurement."""

    title: str
    unit: str
    format: str = ".3g"
    """Format specification for a recording's summary. Pages use one format for all numbers."""
    scale: float = 1.0
    """Factor that converts the value in a verdict to `unit`."""
    phases: tuple[Role, ...] = ()
    """If not empty, the value is a tuple with one item per wired role among these."""
    short_title: str | None = None
    """Terminal label, where the lowercase `title` is unsuitable."""
    from_sensor: bool = False
    """Whether this is one sensor's level, which `motord check` prints to verify its scale."""
    in_summary: bool = True
    """Whether `motord analyze` prints it."""


def _define_measurement(quantity: Quantity) -> Any:
    """Return a dataclass field that defaults to None and has `quantity` as metadata."""
    return field(default=None, metadata={"quantity": quantity})


@dataclass(slots=True)
class Measurements:
    supply_hz: float | None = _define_measurement(Quantity("Supply", "Hz", ".2f"))
    speed_rpm: float | None = _define_measurement(Quantity("Speed", "rpm", ".0f"))
    slip: float | None = _define_measurement(Quantity("Slip", "%", scale=100, in_summary=False))
    current_a: tuple[float | None, ...] | None = _define_measurement(
        Quantity("Current", "A", phases=CURRENTS, from_sensor=True)
    )
    """RMS of the fundamental, for each wired phase."""
    voltage_v: tuple[float | None, ...] | None = _define_measurement(
        Quantity("Voltage", "V", phases=VOLTAGES, from_sensor=True, in_summary=False)
    )
    torque_nm: float | None = _define_measurement(Quantity("Torque", "N·m", from_sensor=True))
    flux_v: float | None = _define_measurement(
        Quantity("Flux coil", "V", short_title="flux", from_sensor=True, in_summary=False)
    )
    vibration_g: float | None = _define_measurement(Quantity("Vibration", "g", from_sensor=True))
    vibration_mm_s: float | None = _define_measurement(Quantity("Vibration velocity", "mm/s"))
    """RMS from 10 to 1,000 Hz."""
    power_kw: float | None = _define_measurement(Quantity("Power", "kW"))
    power_factor: float | None = _define_measurement(Quantity("Power factor", "", ".2f"))
    """Of the fundamental."""
    voltage_thd: float | None = _define_measurement(
        Quantity("Voltage distortion", "%", scale=100, in_summary=False)
    )
    run_hours: float | None = _define_measurement(Quantity("Running time", "h", in_summary=False))
    starts: int | None = _define_measurement(Quantity("Starts", "", ".0f", in_summary=False))
    energy_kwh: float | None = _define_measurement(Quantity("Energy", "kWh", in_summary=False))
    start_time_s: float | None = _define_measurement(Quantity("Last start", "s", in_summary=False))
    """From switch-on until the motor was up to speed."""

    def iter_scaled_values(self) -> Iterator[tuple[Quantity, list[float | None]]]:
        """Yield each quantity with its values in `Quantity.unit`: one, or one per wired phase."""
        for name, quantity in QUANTITIES.items():
            measured = getattr(self, name)
            values = (measured or ()) if quantity.phases else (measured,)
            yield quantity, [None if value is None else quantity.scale * value for value in values]

    def iter_available_values(self) -> Iterator[tuple[Quantity, list[float | None]]]:
        """Yield the items of `iter_scaled_values` that have at least one value other than None."""
        return (
            item
            for item in self.iter_scaled_values()
            if any(value is not None for value in item[1])
        )


QUANTITIES: dict[str, Quantity] = {
    measurement_field.name: measurement_field.metadata["quantity"]
    for measurement_field in fields(Measurements)
}
