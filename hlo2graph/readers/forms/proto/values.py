"""ShapeProto to a type, and LiteralProto to arrays."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from hlo2graph.errors import ConversionError
from hlo2graph.hlo import Shape, Symbol, Token, Type, dtypes, format_type
from hlo2graph.hlo.shape_rules import Malformed
from hlo2graph.readers.forms.proto.schema import Proto, enum_name, message_class
from hlo2graph.readers.input import limits

_FIELDS = message_class("LiteralProto").DESCRIPTOR.fields_by_name
_VARINT_TYPES = ("pred", "s32", "s64", "u32", "u64")

# The fields of a literal whose bytes in the file are the array's bytes in memory.
RAW_FIELDS = frozenset(
    _FIELDS[f"{name}s"].number for name in dtypes.BY_NAME if name not in _VARINT_TYPES
)


class LostValues(Exception):
    """A literal has a shape and no values."""


def read_type(proto: Proto, depth: int = 0) -> Type:
    name = enum_name(proto, "element_type").lower()
    if name == "tuple":
        limits.check_tuple_depth(depth + 1)
        return tuple(read_type(element, depth + 1) for element in proto.tuple_shapes)
    if name == "token":
        return Token()
    if not proto.element_type:
        raise Malformed("it has no type")
    if name not in dtypes.BY_NAME:
        raise ConversionError(
            f"the program uses the element type {name}, which hlo2graph does not support",
            fix="export it with an ordinary numeric type, and before XLA optimizes it",
        )
    layout = proto.layout
    if any(layout.dim_level_types):
        raise ConversionError("the program holds a sparse array", fix="export it with dense arrays")
    sizes, order = proto.dimensions, tuple(layout.minor_to_major)
    if order and sorted(order) != list(range(len(sizes))):
        raise Malformed(f"its layout {list(order)} does not fit an array of rank {len(sizes)}")
    dynamic = proto.is_dynamic_dimension or [False] * len(sizes)
    if len(dynamic) != len(sizes):
        raise Malformed("its shape marks more or fewer dimensions than it has")
    row_major = not order or order == tuple(reversed(range(len(sizes))))
    dims = tuple(map(_dim, sizes, dynamic))
    return Shape(dtypes.BY_NAME[name], dims, None if row_major else order, bool(layout.tiles))


def _dim(size: int, dynamic: bool) -> int | Symbol:
    if dynamic:
        return Symbol(bound=size if size >= 0 else None)
    if size < 0:
        raise Malformed(f"its shape has a dimension of size {size}")
    return size


def read_literal(
    proto: Proto, expected: Type, detached: tuple[int, memoryview] | None = None
) -> Any:
    """An array or nested tuples of them. `detached` is the field that `wire.detach` cut out."""
    if isinstance(expected, Token):
        return ()
    if not proto.HasField("shape"):
        raise LostValues
    if isinstance(expected, tuple):
        if expected and not proto.tuple_literals:
            raise LostValues
        if len(proto.tuple_literals) != len(expected):
            raise Malformed(f"its literal does not have the {len(expected)} elements of its tuple")
        return tuple(map(read_literal, proto.tuple_literals, expected))
    shape = read_type(proto.shape)
    sizes = _padded_sizes(expected)
    if not isinstance(shape, Shape) or (shape.dtype, _padded_sizes(shape)) != (
        expected.dtype,
        sizes,
    ):
        raise Malformed(f"its literal is {format_type(shape)}, and its shape is {expected}")
    limits.check_shape(shape)
    flat = _elements(proto, shape, math.prod(sizes), detached)
    if shape.minor_to_major is None:
        array = flat.reshape(sizes)
    else:
        major_first = shape.minor_to_major[::-1]
        array = flat.reshape([sizes[d] for d in major_first]).transpose(np.argsort(major_first))
    if not proto.dynamic_sizes or shape.is_static:
        return array
    if len(proto.dynamic_sizes) != shape.rank or min(proto.dynamic_sizes) < 0:
        raise Malformed(f"its literal's sizes {list(proto.dynamic_sizes)} do not fit {shape}")
    return array[tuple(map(slice, proto.dynamic_sizes))]


def _padded_sizes(shape: Shape) -> list[int]:
    return [dim if isinstance(dim, int) else dim.bound or 0 for dim in shape.dims]


def _elements(
    proto: Proto, shape: Shape, count: int, detached: tuple[int, memoryview] | None
) -> np.ndarray:
    dtype = shape.dtype
    field = _FIELDS[f"{dtypes.name(dtype)}s"]
    if detached is not None and detached[0] != field.number:
        raise Malformed(f"its literal holds values of another type than {shape}")
    stored: Any = getattr(proto, field.name) if detached is None else detached[1]
    if count and not len(stored):
        raise LostValues
    if not isinstance(stored, bytes | memoryview):
        stored = np.array(stored, dtypes.real_part(dtype))
    data = np.frombuffer(stored, np.uint8)
    width = dtypes.bits(dtype)
    if len(data) == count * dtype.itemsize:
        # Old producers extend a narrow integer's sign through its byte.
        return (data if width >= 8 else data & (1 << width) - 1).view(dtype)
    if width in (2, 4) and len(data) == -(-count * width // 8):
        shifts = np.arange(0, 8, width, dtype=np.uint8)  # packed, the first in the lowest bits
        return (data[:, None] >> shifts & (1 << width) - 1).ravel()[:count].view(dtype)
    raise Malformed(
        f"its literal holds {len(data) / dtype.itemsize:.12g} values, and {shape} needs {count}"
    )
