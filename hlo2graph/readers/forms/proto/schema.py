"""The message classes of `protos/hlo.proto`, in a descriptor pool of their own."""

from __future__ import annotations

from importlib import resources
from typing import Any, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Proto: TypeAlias = Any  # the classes are made at run time

_pool = descriptor_pool.DescriptorPool()
_compiled = resources.files("hlo2graph.readers.forms.proto").joinpath("hlo.binpb").read_bytes()
_pool.Add(descriptor_pb2.FileDescriptorSet.FromString(_compiled).file[0])


def message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_pool.FindMessageTypeByName(f"hlo2graph.{name}"))


def enum_name(proto: Proto, field: str) -> str:
    """The name of an enum field's value, or its number where a later XLA added it."""
    number = getattr(proto, field)
    value = proto.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number.get(number)
    return str(number) if value is None else value.name
