"""The OPC UA output. The service thread only hands over statuses; a thread of its own serves."""

import asyncio
import logging
import math
import socket
import time
from collections import deque
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple
from urllib.parse import quote

from asyncua import Server, ua

from motord.config import Config
from motord.messages.status import AlarmState, MotorStatus, OrphanedAlarms
from motord.outputs.base import Output, OutputContext
from motord.outputs.listener import BIND_RETRY_INTERVAL_S, Listener
from motord.outputs.opcua.address_space import MotorAddressSpace, format_node_id
from motord.outputs.opcua.security import configure_security, validate_security_files
from motord.outputs.opcua.variables import MotorVariable, build_orphan_status, iter_motor_variables
from motord.version import VERSION
from motord_drivers.errors import InputError
from motord_drivers.signals import Role, get_pipeline_roles

UPDATE_INTERVAL_S = 0.1
MAX_CONNECTIONS = 32
MAX_UNSENT_BYTES = 8_000_000
MAX_QUEUED_EVENTS = 10_000
EMPTY_STATUS = MotorStatus(None, None, {})

log = logging.getLogger(__name__)


class _MotorDefinition(NamedTuple):
    identity: list[MotorVariable]
    roles: tuple[Role, ...]


class _TimedStatus(NamedTuple):
    status: MotorStatus
    deadline_s: float
    """`status.valid_until` on the monotonic clock, which a clock step does not affect."""


def create_output(context: OutputContext) -> Output:
    return OpcUaServer(context.config, context.fault_types)


class OpcUaServer(Listener):
    def __init__(self, config: Config, fault_types: Mapping[str, Sequence[str]]) -> None:
        """Raises `InputError` for an unusable certificate, or for motors whose node ids collide."""
        assert config.opcua
        super().__init__("OPC UA server", config.opcua.host, config.opcua.port)
        validate_security_files(config.opcua)
        self._settings, self._node = config.opcua, config.node
        self._pki_directory = config.state_dir / "opcua"
        self._fault_types = fault_types
        self._motors = _define_motors(config)
        _check_node_id_collisions(self._motors)
        self._statuses: dict[str, _TimedStatus] = {}
        self._orphans: dict[str, _MotorDefinition] = {}
        """The removed motors that have nodes. Copy-on-write, like `_motors`."""
        self._events: deque[tuple[str, str, AlarmState]] = deque(maxlen=MAX_QUEUED_EVENTS)
        self._failure: str | None = None

    @property
    def notices(self) -> list[str]:
        return [*super().notices, *filter(None, [self._failure])]

    def update_status(self, motor: str, status: MotorStatus) -> None:
        previous = self._statuses.get(motor)
        deadline_s = previous.deadline_s if previous else 0.0
        if status.valid_until and not (previous and _has_same_validity(previous.status, status)):
            remaining_s = datetime.fromisoformat(status.valid_until).timestamp() - time.time()
            deadline_s = time.monotonic() + remaining_s
        self._store_status(motor, status, deadline_s)

    def update_orphaned_alarms(self, alarms: OrphanedAlarms) -> None:
        """Serve each removed motor. After `motord rename`, its alarms become inactive."""
        for motor in sorted((alarms.keys() | self._orphans.keys()) - self._motors.keys()):
            orphans = self._orphans | {motor: _MotorDefinition([], ())}
            try:
                _check_node_id_collisions(self._motors | orphans)
            except InputError as error:
                log.warning("%s, so its alarms are not served", error)
                continue
            previous = self._statuses.get(motor)
            states = dict.fromkeys(previous.status.alarms if previous else (), AlarmState())
            states |= alarms.get(motor, {})
            self._store_status(motor, build_orphan_status(motor, states), math.inf)
            self._orphans = orphans

    def reload(self, config: Config) -> bool:
        """Keep clients connected, unless the settings, the node or the set of motors changed."""
        is_same_server = (config.opcua, config.node) == (self._settings, self._node)
        if not is_same_server or config.motors.keys() != self._motors.keys():
            return False
        self._motors = _define_motors(config)
        return True

    def _store_status(self, motor: str, status: MotorStatus, deadline_s: float) -> None:
        """Replace the status of `motor`, and queue an event for each alarm that changed."""
        previous = self._statuses.get(motor)
        self._statuses[motor] = _TimedStatus(status, deadline_s)
        if previous and previous.status.alarms is not status.alarms:
            for fault_type, alarm in status.alarms.items():
                if alarm != previous.status.alarms.get(fault_type):
                    self._events.append((motor, fault_type, alarm))

    def _run_server(self) -> None:
        """Serve until a stop request, and start again after a failure."""
        while True:
            try:
                return super()._run_server()
            except Exception as error:  # If the thread ended, the output would stay offline.
                failure = f"OPC UA server failed: {error}; monitoring continues"
                if failure != self._failure:
                    is_unexpected = not isinstance(error, OSError | InputError)
                    log.error("%s", failure, exc_info=is_unexpected)
                self._failure = failure
            if self._stop_event.wait(BIND_RETRY_INTERVAL_S):
                return None

    def _serve_connections(self, listener: socket.socket) -> None:
        # asyncua cannot take a bound socket. `listener` has shown that the port is free.
        address = listener.getsockname()[:2]
        listener.close()
        # It logs each refused request as an error, and also what the client gets as a status code.
        logging.getLogger("asyncua").setLevel(logging.CRITICAL)
        asyncio.run(self._serve_clients(address))

    async def _serve_clients(self, address: tuple[str, int]) -> None:
        server = await self._create_server(address)
        address_space = MotorAddressSpace(server)
        await address_space.create_base_nodes()
        written_keys: dict[str, object] = {}
        await self._write_changes(address_space, written_keys)
        if self._stop_event.is_set():
            return
        async with server:
            self._failure = None
            log.info("OPC UA server at %s", server.endpoint.geturl())
            transports = server.iserver.asyncio_transports
            try:
                while not self._stop_event.is_set():
                    await self._write_changes(address_space, written_keys)
                    while self._events:
                        await address_space.emit_alarm_event(*self._events.popleft())
                    # asyncua buffers without limit for a client that does not read.
                    for transport in transports:
                        if transport.get_write_buffer_size() > MAX_UNSENT_BYTES:
                            transport.abort()
                    await asyncio.sleep(UPDATE_INTERVAL_S)
            finally:
                for transport in transports:
                    transport.abort()

    async def _create_server(self, address: tuple[str, int]) -> Server:
        server = Server()
        await server.init()
        host = f"[{self._host}]" if ":" in self._host else self._host
        server.set_endpoint(f"opc.tcp://{host}:{self._port}")
        server.socket_address = address
        server.set_server_name(f"motord {self._node}")
        server.product_uri, server.application_type = "urn:motord", ua.ApplicationType.Server
        await server.set_build_info("urn:motord", "", "motord", VERSION, "", datetime.now(UTC))
        server.iserver.max_connections = MAX_CONNECTIONS
        application_uri = f"urn:motord:{quote(self._node)}"
        await configure_security(server, self._settings, self._pki_directory, application_uri)
        return server

    async def _write_changes(
        self, address_space: MotorAddressSpace, written_keys: dict[str, object]
    ) -> None:
        """Write each motor whose status or staleness differs from its entry in `written_keys`."""
        for name, motor in (self._motors | self._orphans).items():
            if self._stop_event.is_set():
                return
            status, deadline_s = self._statuses.get(name) or (EMPTY_STATUS, 0.0)
            is_stale = deadline_s < time.monotonic()
            if written_keys.get(name) == (key := (deadline_s, is_stale, motor, status)):
                continue
            written_keys[name] = key
            status_code, timestamp = ua.StatusCodes.BadWaitingForInitialData, None
            if status.verdict and is_stale:
                status_code = ua.StatusCodes.BadNoCommunication
            elif verdict := status.verdict:
                status_code = ua.StatusCodes.Good
                timestamp = datetime.fromisoformat(verdict.time) if verdict.time else None
            variables = iter_motor_variables(status, self._fault_types.get(name, ()), motor.roles)
            await address_space.write_variables(name, motor.identity)
            await address_space.write_variables(name, variables, status_code, timestamp)


def _has_same_validity(previous: MotorStatus, status: MotorStatus) -> bool:
    """Return False for a new verdict, and for a recording's verdict whose validity was renewed."""
    return previous.verdict is status.verdict and previous.valid_until == status.valid_until


def _define_motors(config: Config) -> dict[str, _MotorDefinition]:
    return {
        name: _MotorDefinition(
            [
                MotorVariable(("Description",), motor.description or ""),
                MotorVariable(("AssetTag",), motor.asset_tag or ""),
            ],
            get_pipeline_roles([*motor.channels]),
        )
        for name, motor in config.motors.items()
    }


def _check_node_id_collisions(motors: Mapping[str, _MotorDefinition]) -> None:
    """Raise `InputError` if a motor's name is a node id below another motor, like `a.State`."""
    variables = [
        *next(iter(motors.values())).identity,
        *iter_motor_variables(EMPTY_STATUS, [""], ()),
    ]
    reserved_names = {variable.path[0] for variable in variables}
    for name in motors:
        parts = name.split(".")
        for index, part in enumerate(parts[1:], 1):
            if part in reserved_names and (parent := ".".join(parts[:index])) in motors:
                node_id = format_node_id(parent, (part,))
                raise InputError(f"opcua: the motor {name!r} collides with the node id {node_id!r}")
