"""The fields of an HloInstructionProto as the attributes that `hlo2graph.hlo.opcodes` declares."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from google.protobuf.unknown_fields import UnknownFieldSet

from hlo2graph.hlo import Computation, Instruction, WindowDim, dtypes, leaves, opcodes
from hlo2graph.hlo.shape_rules import Malformed
from hlo2graph.readers.forms import backend_config
from hlo2graph.readers.forms.devices import notations
from hlo2graph.readers.forms.proto.schema import Proto, enum_name

Attributes = dict[str, Any]
Reader = Callable[[Proto], Attributes]

# Before 2019, each comparison was an opcode.
OLD_COMPARISONS = {
    "equal-to": "EQ",
    "not-equal-to": "NE",
    "less-than": "LT",
    "less-than-or-equal-to": "LE",
    "greater-than": "GT",
    "greater-than-or-equal-to": "GE",
}
# Scheduling hints that old producers wrote, and XLA has dropped since.
RETIRED_FIELDS = {
    46: "all_reduce_barrier",
    64: "outer_dimension_partitions",
    78: "async_group_id",
    83: "operation_queue_id",
    84: "wait_on_operation_queues",
}

_TYPED = ("compare", "sort")  # their attributes depend on the first operand's type
_CONTRACTIONS = ("dot", "ragged-dot", "scaled-dot", "convolution")


def read_attributes(
    proto: Proto, op: Instruction, called: list[Computation], payloads: Sequence[bytes]
) -> Attributes:
    """All but a constant's value. A field that may change a value is kept, known or not."""
    opcode, declared = op.opcode, opcodes.find(op.opcode)
    attributes = _fields(getattr(proto, declared.message)) if declared.message else {}
    if opcode in _BY_OPCODE:
        attributes |= _BY_OPCODE[opcode](proto)
    for name, attribute in declared.attributes.items():
        if name in attributes:
            continue
        if name in _BY_ATTRIBUTE:
            attributes |= _BY_ATTRIBUTE[name](proto)
        elif (field := attribute.proto or name) in proto.DESCRIPTOR.fields_by_name:
            attributes[name] = _field(proto, field)
    if opcode == "custom-call":
        attributes["backend_config"] = backend_config.parse(_config(proto, payloads))
        attributes["computations"] = tuple(called)
    elif opcode == "conditional":
        attributes["branches"] = tuple(called)
    elif roles := declared.callees:
        if len(called) != len(roles):
            raise Malformed(f"it calls {len(called)} computations, and should call {len(roles)}")
        attributes.update(zip(roles, called, strict=True))
    elif called and opcode not in ("async-update", "async-done"):  # these repeat their start's
        attributes["computations"] = tuple(called)

    first = next(leaves(op.operands[0].shape), None) if opcode in _TYPED and op.operands else None
    if first is not None and opcode == "compare":  # integers always have a total order
        attributes["total_order"] &= dtypes.is_float(first.dtype)
    elif first is not None and attributes["dimension"] < 0:
        attributes["dimension"] += first.rank
    if opcode in _CONTRACTIONS:
        attributes |= _present(proto, "sparsity_config", "block_scaling_config")
        if proto.conv_kind > 1:  # a gradient, where the operands have other roles
            attributes["conv_kind"] = enum_name(proto, "conv_kind")
    if opcode == "topk" and proto.comparison_order not in ("", "TOTAL"):
        attributes["comparison_order"] = proto.comparison_order
    if proto.has_dynamic_root:
        attributes["has_dynamic_root"] = True
    if unknown := _unknown(proto):
        attributes |= {name: True for n, name in unknown.items() if n not in RETIRED_FIELDS}
    return attributes


def _unknown(proto: Proto) -> dict[int, str]:
    unknown: Any = UnknownFieldSet(proto)
    numbers = [field.field_number for field in unknown]
    return {number: f"{proto.DESCRIPTOR.name} field {number}" for number in numbers}


def _present(proto: Proto, *names: str) -> Attributes:
    """Message fields that our IR has no form for, where they are not empty."""
    return {name: data for name in names if (data := getattr(proto, name).SerializeToString())}


def _field(proto: Proto, name: str) -> Any:
    if proto.DESCRIPTOR.fields_by_name[name].enum_type:
        return enum_name(proto, name).removeprefix("RNG_")  # no other form has that prefix
    value = getattr(proto, name)
    return value if isinstance(value, int | float | str | bytes) else tuple(value)


def _fields(proto: Proto) -> Attributes:
    """Every field of a message, such as one of dimension numbers, under its own name."""
    known = {name: _field(proto, name) for name in proto.DESCRIPTOR.fields_by_name}
    return dict.fromkeys(_unknown(proto).values(), True) | known


def _columns(rows: Sequence[Proto], **columns: str) -> Attributes:
    """A message for each dimension, as a tuple for each of its fields."""
    unknown = {name: True for row in rows for name in _unknown(row).values()}
    return unknown | {
        name: tuple(getattr(row, field) for row in rows) for name, field in columns.items()
    }


def _dimension(proto: Proto) -> Attributes:
    if len(proto.dimensions) != 1:
        raise Malformed(f"it names {len(proto.dimensions)} dimensions, and should name one")
    return {"dimension": proto.dimensions[0]}


def _compare(proto: Proto) -> Attributes:
    kind, order = proto.comparison_type, proto.comparison_order
    if kind not in ("", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED"):
        raise Malformed(f"its comparison type is {kind!r}")
    return {
        "direction": OLD_COMPARISONS.get(proto.opcode, proto.comparison_direction),
        "total_order": kind == "TOTALORDER" or order == "TOTAL",
        **({} if order in ("", "TOTAL", "PARTIAL") else {"comparison_order": order}),
    }


def _window(proto: Proto) -> Attributes:
    rows = proto.window.dimensions
    window = tuple(
        WindowDim(
            row.size,
            row.stride,
            row.padding_low,
            row.padding_high,
            row.base_dilation,
            row.window_dilation,
            row.window_reversal,
        )
        for row in rows
    )
    return {"window": window, **_columns(rows)}


def _convolution(proto: Proto) -> Attributes:
    numbers = _fields(proto.convolution_dimension_numbers)

    def order(array: str, first: str, second: str) -> tuple[int, ...]:
        outer = (numbers.pop(f"{array}_{role}_dimension") for role in (first, second))
        return (*outer, *numbers.pop(f"{array}_spatial_dimensions"))

    return {
        **_window(proto),
        "input_order": order("input", "batch", "feature"),
        "kernel_order": order("kernel", "output_feature", "input_feature"),
        "output_order": order("output", "batch", "feature"),
        "feature_group_count": proto.feature_group_count or 1,  # old producers leave these out
        "batch_group_count": proto.batch_group_count or 1,
        **numbers,
    }


def _custom_call_extras(proto: Proto) -> Attributes:
    """A GPU library's convolution has the attributes of HLO's own."""
    if _present(proto, "convolution_dimension_numbers"):
        return _present(proto, "literal") | _convolution(proto)
    return _present(proto, "literal") | (_window(proto) if proto.window.dimensions else {})


def _dot_numbers(numbers: Proto) -> Attributes:
    return {name.removesuffix("_dimensions"): dims for name, dims in _fields(numbers).items()}


def _ragged_dot(proto: Proto) -> Attributes:
    numbers = proto.ragged_dot_dimension_numbers
    return {
        **_dot_numbers(numbers.dot_dimension_numbers),
        "lhs_ragged": tuple(numbers.lhs_ragged_dimensions),
        "rhs_group": tuple(numbers.rhs_group_dimensions),
    }


def _config(proto: Proto, payloads: Sequence[bytes]) -> bytes:
    payload = proto.backend_config_payload
    if not payload.HasField("id"):
        return payload.value or proto.backend_config
    if not 0 <= payload.id < len(payloads):
        raise Malformed(f"its backend_config is payload {payload.id}, which the module lacks")
    return payloads[payload.id]


def replica_groups(proto: Proto) -> Attributes:
    try:
        if proto.HasField("iota_collective_device_list"):
            short = proto.iota_collective_device_list
            devices = notations.iota(short.iota_reshape_dims, short.iota_transpose_perm)
            return _rows(devices, short.num_replica_groups, short.num_devices_per_group)
        if proto.HasField("mesh_axes_replica_group_list"):
            grid = notations.proto_grid(proto.mesh_axes_replica_group_list.mesh)
            parts = notations.proto_parts(grid, proto.mesh_axes_replica_group_list.axes)
            return _rows(grid.arranged((), parts), -1, notations.parts_size(parts))
    except (LookupError, ValueError, ZeroDivisionError):
        raise Malformed("the sizes of its replica groups do not agree") from None
    groups = proto.collective_device_list.replica_groups or proto.replica_groups
    return {
        "replica_groups": tuple(tuple(group.replica_ids) for group in groups),
        **dict.fromkeys(_unknown(proto.collective_device_list).values(), True),
    }


def _rows(devices: Sequence[int], *sizes: int) -> Attributes:
    return {"replica_groups": tuple(map(tuple, np.reshape(devices, sizes).tolist()))}


def _pairs(proto: Proto) -> Attributes:
    pairs = tuple((pair.source, pair.target) for pair in proto.source_target_pairs)
    return {"source_target_pairs": pairs}


# An attribute is one field, unless these say more. A reader may give several attributes at once.
_BY_ATTRIBUTE: dict[str, Reader] = {
    "dimension": _dimension,
    "window": _window,
    "lhs_batch": lambda p: _dot_numbers(p.dot_dimension_numbers),
    "replica_groups": replica_groups,
    "source_target_pairs": _pairs,
    "concat_dimensions": lambda p: {"concat_dimensions": ()},
}
_BY_OPCODE: dict[str, Reader] = {
    "compare": _compare,
    "slice": lambda p: _columns(
        p.slice_dimensions, starts="start", limits="limit", strides="stride"
    ),
    "pad": lambda p: _columns(
        p.padding_config.dimensions,
        low="edge_padding_low",
        high="edge_padding_high",
        interior="interior_padding",
    ),
    "ragged-dot": _ragged_dot,
    "convolution": _convolution,
    "custom-call": _custom_call_extras,
}
