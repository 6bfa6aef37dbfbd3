"""Creates the motors' nodes, writes their values and emits their alarm events."""

import asyncio
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from asyncua import Server, ua

from motord.messages.status import AlarmCause, AlarmState
from motord.outputs.opcua.variables import BrowsePath, MotorVariable
from motord.presentation.formatting import format_evidence, get_fault_title

NAMESPACE_URI = "urn:motord"
UNITS_NAMESPACE_URI = "http://www.opcfoundation.org/UA/units/un/cefact"
# The common codes of UNECE Recommendation 20.
UNIT_CODES = {
    "": "C62",
    "%": "P1",
    "A": "AMP",
    "Hz": "HTZ",
    "N·m": "NU",
    "V": "VLT",
    "g": "K40",
    "h": "HUR",
    "kW": "KWT",
    "kWh": "KWH",
    "mm/s": "C16",
    "rpm": "M46",
    "s": "SEC",
}
VARIANT_TYPES = {
    bool: ua.VariantType.Boolean,
    int: ua.VariantType.Int32,
    str: ua.VariantType.String,
}
EVENT_PROPERTIES = {
    "Fault": ua.VariantType.String,
    "Level": ua.VariantType.String,
    "Active": ua.VariantType.Boolean,
    "Acknowledged": ua.VariantType.Boolean,
    "Shelved": ua.VariantType.Boolean,
    "Location": ua.VariantType.String,
    "Advice": ua.VariantType.String,
}
EVENT_SEVERITIES = {"alarm": 900, "warning": 500, None: 100}


def format_node_id(motor: str, path: BrowsePath) -> str:
    """Return the string identifier of `path` below `motor`, such as `fan-2.ConditionCode`."""
    # A model's class name may contain the separator.
    return ".".join((motor, *(name.replace("%", "%25").replace(".", "%2E") for name in path)))


class MotorAddressSpace:
    """Call `create_base_nodes` first. Nodes are created when they are first written."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._node_ids: dict[tuple[str, BrowsePath], ua.NodeId] = {}
        self._written: dict[tuple[str, BrowsePath], tuple[object, int]] = {}

    async def create_base_nodes(self) -> None:
        server = self._server
        self._namespace = await server.register_namespace(NAMESPACE_URI)
        self._motors_folder = await server.nodes.objects.add_folder(self._namespace, "Motors")
        event_type = await server.create_custom_event_type(
            self._namespace, "MotorAlarmEventType", properties=[*EVENT_PROPERTIES.items()]
        )
        self._event_generator = await server.get_event_generator(event_type.nodeid)

    async def write_variables(
        self,
        motor: str,
        variables: Iterable[MotorVariable],
        status_code: int = ua.StatusCodes.Good,
        timestamp: datetime | None = None,
    ) -> None:
        """Write those of `variables` that changed. An unknown number gets `BadNoData`."""
        now = datetime.now(UTC)
        for variable in variables:
            is_unknown = variable.value is None and status_code == ua.StatusCodes.Good
            code = ua.StatusCodes.BadNoData if is_unknown else status_code
            key = motor, variable.path
            if self._written.get(key) == (variable.value, code):
                continue
            self._written[key] = variable.value, code
            variant = ua.Variant(
                0.0 if variable.value is None else variable.value,
                VARIANT_TYPES.get(type(variable.value), ua.VariantType.Double),
            )
            if key not in self._node_ids:
                await self._add_variable(motor, variable, variant)
            data_value: Any = ua.DataValue
            await self._server.write_attribute_value(
                self._node_ids[key], data_value(variant, ua.StatusCode(code), timestamp or now, now)
            )
        # None of those calls suspends, so clients would otherwise wait for every motor.
        await asyncio.sleep(0)

    async def emit_alarm_event(self, motor: str, fault_type: str, alarm: AlarmState) -> None:
        """Emit the new state `alarm` from the Server object and from the object of `motor`."""
        cause, event = alarm.cause or AlarmCause(), self._event_generator.event
        event.SourceNode, event.SourceName = await self._ensure_object(motor, ()), motor
        event.Severity = EVENT_SEVERITIES[alarm.level]
        event.Fault, event.Level, event.Active = fault_type, alarm.level or "", alarm.active
        event.Acknowledged, event.Shelved = alarm.acknowledged, bool(alarm.shelved_until)
        event.Location, event.Advice = cause.location or "", cause.advice or ""
        message = f"{motor}: {get_fault_title(fault_type)} {alarm.level or 'inactive'}"
        if alarm.active and cause.evidence:
            message += f". {format_evidence(cause.evidence[0], cause.location)}"
        event.emitting_node = ua.NodeIds.Server
        await self._event_generator.trigger(message=message)
        # asyncua does not propagate an event along notifier references.
        event.emitting_node = event.SourceNode
        await self._server.iserver.subscription_service.trigger_event(event)

    async def _ensure_object(self, motor: str, path: BrowsePath) -> ua.NodeId:
        """Return the id of the object at `path` below `motor`, creating it and its parents."""
        if (motor, path) not in self._node_ids:
            parent_id = (
                await self._ensure_object(motor, path[:-1]) if path else self._motors_folder.nodeid
            )
            attributes = ua.ObjectAttributes(EventNotifier=ua.Byte(0 if path else 1))
            reference = ua.NodeIds.HasComponent if path else ua.NodeIds.Organizes
            await self._add_node(
                motor, path, parent_id, reference, ua.NodeIds.BaseObjectType, attributes
            )
        return self._node_ids[motor, path]

    async def _add_variable(self, motor: str, variable: MotorVariable, variant: ua.Variant) -> None:
        path, unit = variable.path, variable.unit
        parent_id = await self._ensure_object(motor, path[:-1])
        type_id = ua.NodeIds.BaseDataVariableType if unit is None else ua.NodeIds.AnalogUnitType
        attributes = _build_attributes(variant, ua.NodeId(ua.Int32(variant.VariantType.value)))
        await self._add_node(motor, path, parent_id, ua.NodeIds.HasComponent, type_id, attributes)
        if unit is not None:
            code = UNIT_CODES.get(unit)
            information = ua.EUInformation(
                NamespaceUri=ua.String(UNITS_NAMESPACE_URI),
                UnitId=ua.Int32(int.from_bytes(code.encode()) if code else -1),
                DisplayName=ua.LocalizedText(unit),
            )
            await self._add_node(
                *(motor, (*path, "EngineeringUnits"), self._node_ids[motor, path]),
                *(ua.NodeIds.HasProperty, ua.NodeIds.PropertyType),
                _build_attributes(
                    ua.Variant(information, ua.VariantType.ExtensionObject),
                    ua.NodeIds.EUInformation,
                ),
            )

    async def _add_node(
        self,
        motor: str,
        path: BrowsePath,
        parent_id: ua.NodeId,
        reference_id: ua.NodeId,
        type_id: ua.NodeId,
        attributes: Any,
    ) -> None:
        """Add the node at `path` below `motor`. A property has a standard browse name."""
        name = path[-1] if path else motor
        node_id = ua.NodeId(ua.String(format_node_id(motor, path)), ua.Int16(self._namespace))
        attributes.DisplayName = ua.LocalizedText(name)
        item: Any = ua.AddNodesItem()
        item.RequestedNewNodeId, item.ParentNodeId = node_id, parent_id
        item.ReferenceTypeId, item.TypeDefinition = reference_id, type_id
        is_property = reference_id == ua.NodeIds.HasProperty
        item.BrowseName = ua.QualifiedName(name, 0 if is_property else self._namespace)
        is_object = isinstance(attributes, ua.ObjectAttributes)
        item.NodeClass = ua.NodeClass.Object if is_object else ua.NodeClass.Variable
        item.NodeAttributes = attributes
        (result,) = await self._server.iserver.isession.add_nodes([item])
        result.StatusCode.check()
        self._node_ids[motor, path] = node_id


def _build_attributes(value: ua.Variant, data_type: ua.NodeId) -> ua.VariableAttributes:
    """Return the attributes of a read-only scalar variable."""
    read_only = ua.Byte(ua.AccessLevel.CurrentRead.mask)
    return ua.VariableAttributes(
        Value=value,
        DataType=data_type,
        ValueRank=ua.Int32(ua.ValueRank.Scalar),
        AccessLevel=read_only,
        UserAccessLevel=read_only,
    )
