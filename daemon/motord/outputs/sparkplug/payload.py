"""The part of the Sparkplug B wire format that an edge node needs.

The schema is declared at run time, so no generated code ties motord to one protobuf release.
"""

from collections.abc import Iterable
from enum import IntEnum
from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

MetricValue = bool | int | float | str | None


class DataType(IntEnum):
    INT32 = 3
    INT64 = 4
    FLOAT = 9
    DOUBLE = 10
    BOOLEAN = 11
    STRING = 12


class Tag(NamedTuple):
    name: str
    datatype: DataType


Metric = tuple[Tag, MetricValue]

BD_SEQ = Tag("bdSeq", DataType.INT64)
REBIRTH = Tag("Node Control/Rebirth", DataType.BOOLEAN)

_VALUE_FIELDS = {
    DataType.INT32: "int_value",
    DataType.INT64: "long_value",
    DataType.FLOAT: "float_value",
    DataType.DOUBLE: "double_value",
    DataType.BOOLEAN: "boolean_value",
    DataType.STRING: "string_value",
}


def _build_payload_class() -> Any:
    """Declare the Sparkplug B protobuf schema, and return its `Payload` message class."""
    field = descriptor_pb2.FieldDescriptorProto
    schema = descriptor_pb2.FileDescriptorProto(name="sparkplug_b.proto", syntax="proto2")
    metric = schema.message_type.add(name="Metric").field
    metric.add(name="name", number=1, type=field.TYPE_STRING)
    metric.add(name="timestamp", number=3, type=field.TYPE_UINT64)
    metric.add(name="datatype", number=4, type=field.TYPE_UINT32)
    metric.add(name="is_historical", number=5, type=field.TYPE_BOOL)
    metric.add(name="is_null", number=7, type=field.TYPE_BOOL)
    metric.add(name="int_value", number=10, type=field.TYPE_UINT32)
    metric.add(name="long_value", number=11, type=field.TYPE_UINT64)
    metric.add(name="float_value", number=12, type=field.TYPE_FLOAT)
    metric.add(name="double_value", number=13, type=field.TYPE_DOUBLE)
    metric.add(name="boolean_value", number=14, type=field.TYPE_BOOL)
    metric.add(name="string_value", number=15, type=field.TYPE_STRING)
    payload = schema.message_type.add(name="Payload").field
    payload.add(name="timestamp", number=1, type=field.TYPE_UINT64)
    payload.add(name="metrics", number=2, type_name=".Metric", label=field.LABEL_REPEATED)
    payload.add(name="seq", number=3, type=field.TYPE_UINT64)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(schema)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Payload"))


_Payload = _build_payload_class()


def encode_payload(
    metrics: Iterable[Metric],
    *,
    seq: int | None,
    sent_ms: int,
    measured_ms: int,
    is_historical: bool = False,
) -> bytes:
    """Serialize `metrics` as a Sparkplug B payload. Both timestamps are Unix milliseconds.

    Every metric has its name and datatype, so a message can be decoded without the birth
    certificate.
    """
    payload = _Payload(timestamp=sent_ms, seq=seq)
    for (name, datatype), value in metrics:
        metric = payload.metrics.add(name=name, timestamp=measured_ms, datatype=datatype)
        if value is None:
            metric.is_null = True
        else:
            setattr(metric, _VALUE_FIELDS[datatype], value)
        if is_historical:
            metric.is_historical = True
    return bytes(payload.SerializeToString())


def is_rebirth_command(command: bytes) -> bool:
    """Return whether the NCMD payload `command` sets `Node Control/Rebirth` to true."""
    try:
        metrics = _Payload.FromString(command).metrics
    except DecodeError:
        return False
    return any(metric.name == REBIRTH.name and metric.boolean_value for metric in metrics)
