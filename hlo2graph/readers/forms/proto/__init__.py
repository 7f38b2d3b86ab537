"""Binary HloModuleProto, HloProto and HloSnapshot. Reading them needs no XLA."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from hlo2graph.hlo import Module, Original
from hlo2graph.hlo.shape_rules import Malformed
from hlo2graph.readers.forms import devices
from hlo2graph.readers.forms.devices import Stated
from hlo2graph.readers.forms.proto import wire
from hlo2graph.readers.forms.proto.attributes import replica_groups
from hlo2graph.readers.forms.proto.module import malformed, read_module
from hlo2graph.readers.forms.proto.schema import Proto, message_class
from hlo2graph.readers.forms.proto.values import RAW_FIELDS, LostValues, read_literal

FORMS = ("HloModuleProto", "HloProto", "HloSnapshot")  # each is field 1 of the next

_STARTS = (b"\x0a", b"\x12")  # the tags of fields 1 and 2; no module's name starts with either
_LITERALS = (3, 2, 8)  # computations, instructions, literal
_ARGUMENTS = 2


def looks_like(data: memoryview) -> bool:
    """Text may start with a newline too, but never holds the tag of field 2, as any module does."""
    return _starts_a_message(data) and b"\x12" in bytes(data[:4096])


def _starts_a_message(data: memoryview) -> bool:
    return bytes(data[:1]) in _STARTS


def read(data: bytes | memoryview, form: str | None = None, stated: Stated | None = None) -> Module:
    """Large constants become views of `data`.

    `form` names the container that it came from, and `stated` is what that says of its devices.
    """
    stated = stated or Stated()
    layers = _layers(memoryview(data))
    serialized = layers[-1]
    rest, detached = wire.detach(serialized, _LITERALS, RAW_FIELDS)
    module = read_module(
        _parse("HloModuleProto", rest),
        {place[:2]: payload for place, payload in detached.items()},
        stated,
        original=Original("hlo", serialized.tobytes),
        form=form or FORMS[len(layers) - 1],
    )
    if len(layers) == len(FORMS):
        module.recorded_inputs = _recorded_inputs(layers[0], module)
    module = devices.applied(module, stated)
    if module.devices > 1:
        module.original = Original("hlo", functools.partial(_with_groups_listed, serialized))
    return module


def _with_groups_listed(serialized: memoryview) -> bytes:
    """jaxlib turns groups that are given as axes of a mesh into StableHLO with other groups."""
    module = _parse("HloModuleProto", serialized)
    for op in (op for computation in module.computations for op in computation.instructions):
        if op.HasField("mesh_axes_replica_group_list"):
            groups = replica_groups(op)["replica_groups"]
            op.ClearField("mesh_axes_replica_group_list")
            for group in groups:
                op.collective_device_list.replica_groups.add(replica_ids=group)
    return module.SerializeToString()


def _layers(data: memoryview) -> list[memoryview]:
    """The message, and those that it wraps, down to the module."""
    layers = [data]
    while len(layers) < len(FORMS) and data:
        first = wire.first_field(data)
        if first.number != 1 or not _starts_a_message(data[first.body : first.end]):
            break
        first, *_ = wire.fields(data)  # all of them, to notice a file that is cut off
        data = data[first.body : first.end]
        layers.append(data)
    return layers


def _parse(name: str, data: bytes | memoryview) -> Proto:
    try:
        return message_class(name).FromString(data)
    except DecodeError:
        raise wire.damaged(f"it does not parse as an {name}, or nests too deeply") from None


def _recorded_inputs(snapshot: memoryview, module: Module) -> dict[int, np.ndarray]:
    literals = [
        _parse("LiteralProto", snapshot[field.body : field.end])
        for field in wire.fields(snapshot)
        if field.number == _ARGUMENTS
    ]
    types = tuple(parameter.shape for parameter in module.entry.parameters)
    if len(literals) != len(types):  # XLA also writes a snapshot before it has the arguments
        return {}
    try:
        values = tuple(map(read_literal, literals, types))
    except LostValues:
        return {}
    except Malformed as error:
        raise malformed(f"an argument in the snapshot: {error}") from None
    return dict(enumerate(_arrays(values)))


def _arrays(value: np.ndarray | tuple[Any, ...]) -> Iterator[np.ndarray]:
    if isinstance(value, tuple):
        for element in value:
            yield from _arrays(element)
    else:
        yield value
