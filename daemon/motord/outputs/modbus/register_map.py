"""The register layout of a motor's Modbus unit. PLC programs depend on every address and bit.

Fault bits and measurement addresses follow the order of `FAULT_TYPES` and `QUANTITIES`, so both are
append-only.
"""

import math
import struct
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, get_args

from motord.messages.payloads import CONDITION_CODES, MONITOR_CODES
from motord_models.detectors.registry import FAULT_TYPES
from motord_models.measurements import QUANTITIES, Quantity
from motord_models.results import State

RegisterType = Literal["uint16", "uint32", "int64", "float32"]

STRUCT_FORMATS: dict[RegisterType, str] = {
    "uint16": ">H",
    "uint32": ">I",
    "int64": ">q",
    "float32": ">f",
}
UNKNOWN_VALUES = {
    "uint16": 0xFFFF,
    "uint32": 0xFFFF_FFFF,
    # A PLC without 64-bit integers reads the low 32 bits, which must equal the unknown uint32.
    "int64": -(2**63) + 0xFFFF_FFFF,
    "float32": math.nan,
}
MAX_VALUES = {"uint16": 0xFFFF, "uint32": 0xFFFF_FFFF, "int64": 2**63 - 1, "float32": 3.4e38}

STATE_CODES = {name: code for code, name in enumerate(get_args(State))}
FAULT_BITS = {name: bit for bit, name in enumerate(FAULT_TYPES)}
USER_MODEL_BIT = 31
"""Represents every class that only the user's model defines."""
ALL_FAULTS_MASK = 2 ** len(FAULT_BITS) - 1 | 1 << USER_MODEL_BIT
FIRST_MEASUREMENT_ADDRESS = 32
# Counters are stored as integers, because a float32 cannot represent increments of 1 above 2**24.
COUNTS_PER_UNIT = {"run_hours": 1000, "starts": 1, "energy_kwh": 1000}


@dataclass(frozen=True, slots=True)
class Register:
    """One value, in as many 16-bit registers as its type needs, most significant word first."""

    address: int
    name: str
    type: RegisterType
    description: str
    unit: str = ""
    scale_factor: float = 1
    """Multiplier from the value in a verdict to the number in the register."""
    resolution: float = 1
    """Multiplier from the number in the register to a value in `unit`."""

    @property
    def word_count(self) -> int:
        return struct.calcsize(STRUCT_FORMATS[self.type]) // 2

    def encode_value(self, value: float | None) -> bytes:
        """Return the scaled `value` as big-endian bytes.

        None, NaN and out-of-range values are encoded as the type's entry in `UNKNOWN_VALUES`.
        """
        number = math.nan if value is None else value * self.scale_factor
        if not abs(number) <= MAX_VALUES[self.type]:
            number = UNKNOWN_VALUES[self.type]
        return struct.pack(
            STRUCT_FORMATS[self.type], number if self.type == "float32" else round(number)
        )


def _format_codes(codes: Iterable[tuple[str, int]]) -> str:
    """Format (name, code) pairs as text, such as `0 healthy, 1 unknown`."""
    return ", ".join(f"{code} {name}" for name, code in codes)


STATUS_REGISTERS = (
    Register(0, "condition_code", "uint16", _format_codes(CONDITION_CODES.items())),
    Register(1, "heartbeat", "uint16", "Rises with each verdict, and wraps"),
    Register(2, "valid", "uint16", "1 while the verdict is fresh, otherwise 0"),
    Register(3, "state", "uint16", _format_codes(STATE_CODES.items())),
    Register(4, "monitor", "uint16", _format_codes(MONITOR_CODES.items())),
    Register(5, "age_s", "uint16", "Age of the verdict", "s"),
)
MASK_REGISTERS = (
    Register(6, "warnings", "uint32", "Faults at warning level"),
    Register(8, "alarms", "uint32", "Faults at alarm level"),
    Register(10, "not_assessed", "uint32", "Faults that were not assessed"),
    Register(12, "unacknowledged", "uint32", "Faults raised and not yet acknowledged"),
    Register(14, "shelved", "uint32", "Faults that are shelved"),
    Register(16, "checked_in_part", "uint32", "Those not assessed that were checked in part"),
    Register(18, "accepted", "uint32", "Faults that are present at an accepted level"),
)


def iter_measurement_registers(quantities: Mapping[str, Quantity]) -> Iterator[Register]:
    """Yield a register for each quantity and phase, at consecutive addresses."""
    address = FIRST_MEASUREMENT_ADDRESS
    for name, quantity in quantities.items():
        counts_per_unit = COUNTS_PER_UNIT.get(name)
        for role in quantity.phases or [""]:
            register = Register(
                address,
                name=f"{name}_{role}" if role else name,
                type="int64" if counts_per_unit else "float32",
                description=f"{quantity.title} {role}".rstrip(),
                unit=quantity.unit,
                scale_factor=quantity.scale * (counts_per_unit or 1),
                resolution=1 / counts_per_unit if counts_per_unit else 1,
            )
            address += register.word_count
            yield register


REGISTERS = (*STATUS_REGISTERS, *MASK_REGISTERS, *iter_measurement_registers(QUANTITIES))


def build_fault_mask(fault_types: Iterable[str]) -> int:
    """Return the bit mask of `fault_types`. User-defined classes all set `USER_MODEL_BIT`."""
    return sum({1 << FAULT_BITS.get(fault_type, USER_MODEL_BIT) for fault_type in fault_types})


def pack_registers(values: Mapping[str, float | None]) -> list[int]:
    """Return all 16-bit registers of a unit from `values`, by name. Reserved registers are 0."""
    image = b""
    for register in REGISTERS:
        image = image.ljust(2 * register.address, b"\0") + register.encode_value(
            values[register.name]
        )
    return list(struct.unpack(f">{len(image) // 2}H", image))
