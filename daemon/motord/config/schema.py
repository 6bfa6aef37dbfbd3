"""Every table and key of the config."""

import socket
from collections.abc import Collection
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, InstanceOf, model_validator

from motord.config.alarms import AlarmTiming
from motord.config.defaults import apply_defaults
from motord.config.error_locations import ConfigKeyError
from motord.config.host import Host, is_loopback_host
from motord.config.modbus import ModbusSettings, check_unit_ids
from motord.config.motors import MotorSettings
from motord.config.opcua import OpcUaSettings
from motord.config.sparkplug import SparkplugSettings
from motord.config.web import WebSettings
from motord.messages.names import ClientId, Name
from motord_drivers.errors import InputError
from motord_drivers.name_suggestions import format_suggestion
from motord_drivers.settings import Settings
from motord_drivers.source import SourceSettings

MAX_MOTORS = 1000
MAX_SOURCES = 1000

# By name, so that a driver which is not configured is never imported.
SOURCE_TYPES = {
    "usb1208fs": "motord_drivers.usb1208fs.settings:Usb1208fsSettings",
    "dsox3024a": "motord_drivers.dsox3024a.settings:Dsox3024aSettings",
    "simulator": "motord_drivers.simulator.settings:SimulatorSettings",
    "replay": "motord_drivers.replay:ReplaySettings",
    "mqtt": "motord_drivers.mqtt.settings:MqttSourceSettings",
    "directory": "motord_drivers.directory.settings:DirectorySettings",
}


def resolve_source_class(table: object) -> type[SourceSettings]:
    """Import and return the settings class for the `type` key of a source's `table`."""
    source_type = table.get("type") if isinstance(table, dict) else None
    if not isinstance(source_type, str) or source_type not in SOURCE_TYPES:
        actual = "" if source_type is None else f", not {source_type!r}"
        raise ValueError(f"type must be one of {', '.join(SOURCE_TYPES)}{actual}")
    settings_class: type[SourceSettings] = resolve_name(SOURCE_TYPES[source_type])
    return settings_class


def _validate_source(table: object) -> SourceSettings:
    return (
        table
        if isinstance(table, SourceSettings)
        else resolve_source_class(table).model_validate(table)
    )


AnySource = Annotated[InstanceOf[SourceSettings], BeforeValidator(_validate_source)]


class MqttSettings(Settings):
    host: Host = "127.0.0.1"
    port: Annotated[int, Field(ge=1, le=65535)] | None = None
    protocol: Annotated[Literal["auto", "5", "3.1.1"], BeforeValidator(str)] = "auto"
    """`auto` is 5, or 3.1.1 if the broker does not support MQTT 5."""
    client_id: ClientId | None = None
    keepalive_s: int = Field(default=10, ge=1, le=3600)
    tls: bool | None = None
    """Unless it is set, a certificate or port 8883 switches TLS on."""
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    username: str | None = None
    password_file: Path | None = None
    allow_plaintext_password: bool = False
    allow_commands: bool = False
    """Whether operator commands are accepted over MQTT."""
    backlog_per_s: int = Field(default=500, ge=1, le=100_000)
    """Backlog messages published per second, in addition to the live verdicts."""

    @property
    def uses_tls(self) -> bool:
        implied = bool(self.ca_file or self.cert_file or self.port == 8883)
        return implied if self.tls is None else self.tls

    @property
    def address(self) -> tuple[str, int]:
        return self.host, self.port or (8883 if self.uses_tls else 1883)

    @property
    def is_loopback(self) -> bool:
        return is_loopback_host(self.host)

    @model_validator(mode="after")
    def _validate_tls_and_credentials(self) -> Self:
        if self.tls is False and (self.ca_file or self.cert_file):
            raise ValueError("ca_file or cert_file is set, but tls is false")
        if self.key_file and not self.cert_file:
            raise ValueError("key_file needs cert_file")
        if self.password_file and not self.username:
            raise ValueError("password_file needs username")
        return self


class StorageSettings(Settings):
    outbox_mb: float = Field(default=512, ge=0.01, le=100_000)
    captures_mb: float = Field(default=256, ge=0, le=100_000)
    """0 saves no waveforms."""


class LogSettings(Settings):
    format: Literal["text", "json"] = "text"
    level: Literal["debug", "info", "warning", "error"] = "info"
    summary_s: float = Field(default=900, ge=1)


class Config(Settings):
    node: Name = Field(default_factory=socket.gethostname, validate_default=True)
    state_dir: Path
    interval_s: int = Field(default=1, ge=1, le=3600)
    """Time between routine verdicts. A change is published immediately."""
    mqtt: MqttSettings = Field(default_factory=MqttSettings)
    alarms: AlarmTiming = Field(default_factory=AlarmTiming)
    storage: StorageSettings = Field(default_factory=StorageSettings)
    log: LogSettings = Field(default_factory=LogSettings)
    web: WebSettings = Field(default_factory=WebSettings)
    sparkplug: SparkplugSettings | None = None
    modbus: ModbusSettings | None = None
    opcua: OpcUaSettings | None = None
    sources: dict[Name, AnySource] = Field(min_length=1, max_length=MAX_SOURCES)
    motors: dict[Name, MotorSettings] = Field(min_length=1, max_length=MAX_MOTORS)

    def select_motors(self, names: Collection[str]) -> Self:
        """Return a copy with only the motors in `names` and their sources; all if it is empty.

        Raises `InputError` for an unknown name.
        """
        if not names:
            return self
        for name in names:
            check_motor_name(name, self.motors)
        motors = {name: self.motors[name] for name in names}
        used_sources = {
            sensor.source for motor in motors.values() for sensor in motor.sensors.values()
        }
        sources = {name: source for name, source in self.sources.items() if name in used_sources}
        return self.model_copy(update={"motors": motors, "sources": sources})

    @model_validator(mode="before")
    @classmethod
    def _apply_motor_defaults(cls, table: object) -> object:
        return apply_defaults(table) if isinstance(table, dict) else table

    @model_validator(mode="after")
    def _validate_client_ids(self) -> Self:
        if self.sparkplug and self.mqtt.client_id == (self.sparkplug.client_id or ""):
            raise ValueError("sparkplug.client_id must differ from mqtt.client_id")
        return self

    @model_validator(mode="after")
    def _validate_source_references(self) -> Self:
        for name, motor in self.motors.items():
            for key, sensor in motor.sensors.items():
                if sensor.source not in self.sources:
                    hint = format_suggestion(sensor.source, self.sources)
                    raise ConfigKeyError(
                        ["motors", name, key], f"there is no source {sensor.source!r}{hint}"
                    )
        return self

    @model_validator(mode="after")
    def _validate_modbus(self) -> Self:
        if self.modbus:
            check_unit_ids({name: motor.modbus_unit for name, motor in self.motors.items()})
            if self.web.enabled and self.web.port == self.modbus.port:
                raise ConfigKeyError(
                    ["modbus", "port"], f"the status page has port {self.web.port}"
                )
        return self

    @model_validator(mode="after")
    def _validate_opcua_port(self) -> Self:
        servers = {"web": self.web.enabled and self.web, "modbus": self.modbus}
        for table, server in servers.items():
            if self.opcua and server and server.port == self.opcua.port:
                raise ConfigKeyError(["opcua", "port"], f"[{table}] has port {server.port}")
        return self


def check_motor_name(name: str, motors: Collection[str]) -> None:
    """Raise `InputError`, with a spelling suggestion, if `name` is not in `motors`."""
    if name not in motors:
        raise InputError(f"there is no motor {name!r}{format_suggestion(name, motors)}")
