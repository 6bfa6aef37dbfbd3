"""The `[modbus]` table. Importing this does not load pymodbus."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import Field

from motord.config.error_locations import ConfigKeyError
from motord.config.host import Host
from motord_drivers.settings import Settings

# 0 is the broadcast address, and those above 247 are reserved.
ModbusUnit = Annotated[int, Field(ge=1, le=247, strict=True)]


class ModbusSettings(Settings):
    host: Host = "127.0.0.1"
    """The address to listen on. Modbus has no authentication: any client can read."""
    port: int = Field(default=5020, ge=1, le=65535)


def check_unit_ids(unit_by_motor: Mapping[str, int | None]) -> None:
    """Raise `ConfigKeyError` if two motors share a Modbus unit ID, or if no motor has one."""
    motor_by_unit: dict[int, str] = {}
    for motor, unit in unit_by_motor.items():
        if unit is not None and motor_by_unit.setdefault(unit, motor) != motor:
            raise ConfigKeyError(
                ["motors", motor, "modbus_unit"], f"{motor_by_unit[unit]} has unit {unit} already"
            )
    if not motor_by_unit:
        raise ConfigKeyError(["modbus"], "no motor has a modbus_unit, so there is nothing to serve")
