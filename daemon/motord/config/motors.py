"""A `[motors.NAME]` table: the motor's description and its wiring."""

import math
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from motord.config.alarms import AlarmTiming, OffDelay, OnDelay
from motord.config.channels import ChannelSettings, PhaseChannels, SensorSettings
from motord.config.error_locations import ConfigKeyError
from motord.config.modbus import ModbusUnit
from motord_drivers.name_suggestions import format_suggestion
from motord_drivers.signals import CURRENTS, LINE_VOLTAGES, VOLTAGES, WIRED_ROLES, WiredRole
from motord_models.motor import Motor

KW_PER_HP = 0.7457
PHASE_GROUPS: dict[str, tuple[WiredRole, ...]] = {
    "currents": CURRENTS,
    "voltages": VOLTAGES,
    "line_voltages": LINE_VOLTAGES,
}
WIRING_KEYS = frozenset((*WIRED_ROLES, *PHASE_GROUPS))


class MotorDescription(Motor):
    """Every key of a motor's table except the wiring."""

    asset_tag: Annotated[str, Field(min_length=1, max_length=100)] | None = None
    """The motor's identifier in the plant's asset register."""
    model: Path | None = None
    """A custom ONNX model, which runs in addition to the built-in one."""
    modbus_unit: ModbusUnit | None = None
    on_delay_s: OnDelay | None = None
    off_delay_s: OffDelay | None = None

    def resolve_alarm_timing(self, default_timing: AlarmTiming) -> AlarmTiming:
        """Return `default_timing` with this motor's alarm delays applied, where it sets them."""
        overrides = self.model_dump(include=set(AlarmTiming.model_fields), exclude_none=True)
        return default_timing.model_copy(update=overrides)

    @model_validator(mode="before")
    @classmethod
    def _convert_horsepower(cls, table: object) -> object:
        """Replace the key `rated_hp` with the equivalent `rated_kw`."""
        if not isinstance(table, dict) or "rated_hp" not in table:
            return table
        table = dict(table)
        horsepower = table.pop("rated_hp")
        if "rated_kw" in table:
            raise ValueError("give either rated_kw or rated_hp, not both")
        if type(horsepower) not in (int, float) or not 0 < horsepower < math.inf:
            raise ValueError(f"rated_hp must be a positive number, not {horsepower!r}")
        return table | {"rated_kw": round(horsepower * KW_PER_HP, 4)}

    @model_validator(mode="after")
    def _validate_off_and_limit_keys(self) -> Self:
        """Reject unknown fault types in `off`, and unknown indicators or bad values in `limits`."""
        if not (self.off or self.limits):
            return self
        # The detectors are slow to import, and a command such as `status` needs none.
        from motord_models.detectors.registry import FAULT_TYPES
        from motord_models.thresholds import resolve_thresholds

        for fault in self.off:
            if fault not in FAULT_TYPES:
                hint = format_suggestion(fault, FAULT_TYPES)
                raise ConfigKeyError(["off"], f"there is no fault {fault!r}{hint}")
        for name, limit in self.limits.items():
            try:
                resolve_thresholds(Motor(limits={name: limit}))
            except ValueError as error:
                raise ConfigKeyError(["limits", name], str(error)) from None
        return self


class MotorSettings(MotorDescription):
    currents: PhaseChannels | None = None
    voltages: PhaseChannels | None = None
    line_voltages: PhaseChannels | None = None
    ia: ChannelSettings | None = None
    ib: ChannelSettings | None = None
    ic: ChannelSettings | None = None
    va: ChannelSettings | None = None
    vb: ChannelSettings | None = None
    vc: ChannelSettings | None = None
    vab: ChannelSettings | None = None
    vbc: ChannelSettings | None = None
    vca: ChannelSettings | None = None
    torque: ChannelSettings | None = None
    flux: ChannelSettings | None = None
    vibration: ChannelSettings | None = None

    @property
    def sensors(self) -> dict[str, SensorSettings]:
        """The configured sensors by config key, with phase groups such as `currents` unexpanded."""
        keys = (*PHASE_GROUPS, *WIRED_ROLES)
        return {key: sensor for key in keys if (sensor := getattr(self, key))}

    @property
    def channels(self) -> dict[WiredRole, ChannelSettings]:
        """The wired channels by role, with phase groups expanded."""
        grouped: dict[WiredRole, ChannelSettings] = {}
        for key, roles in PHASE_GROUPS.items():
            if group := getattr(self, key):
                grouped.update(zip(roles, group.split_phases(), strict=False))
        return {
            role: channel
            for role in WIRED_ROLES
            if (channel := getattr(self, role) or grouped.get(role))
        }

    @model_validator(mode="after")
    def _validate_sensor_roles(self) -> Self:
        """Reject a sensor whose units do not match its role, and a role that is wired twice."""
        for key, roles in PHASE_GROUPS.items():
            if group := getattr(self, key):
                group.check_units(roles[0], key)
                for role in roles[: len(group.channels)]:
                    if getattr(self, role):
                        raise ConfigKeyError([role], f"{key} gives {role} already")
        for role in WIRED_ROLES:
            if channel := getattr(self, role):
                channel.check_units(role, role)
        return self

    @model_validator(mode="after")
    def _validate_wiring(self) -> Self:
        """Require a channel, a usable set of voltages, and distinct same-source phase channels."""
        channels = self.channels
        if not channels:
            raise ValueError(
                'no channel is wired: add one like ia = { source = "daq", channel = 0 }'
            )
        line_voltage_roles = channels.keys() & LINE_VOLTAGES
        if line_voltage_roles and channels.keys() & VOLTAGES:
            raise ValueError("wire either va, vb, vc or vab, vbc, vca, not both kinds")
        if len(line_voltage_roles) == 1:
            raise ValueError("one line-to-line voltage is not enough: wire two of vab, vbc, vca")
        for roles in CURRENTS, VOLTAGES, LINE_VOLTAGES:
            phases = [channels[role] for role in roles if role in channels]
            if len({phase.source for phase in phases}) > 1:
                raise ValueError(f"{', '.join(roles)} must share a source, to be sampled together")
            if len({phase.channel for phase in phases}) < len(phases):
                raise ValueError(f"{', '.join(roles)} must be different channels")
        return self
