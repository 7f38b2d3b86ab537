"""Ops that make arrays or move their elements, with static sizes or with sizes as operands."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from hlo2graph import graph as g
from hlo2graph.errors import ConversionError
from hlo2graph.graph import Ints, Size, Value, sizes
from hlo2graph.graph.declared import exact_sizes
from hlo2graph.graph.evaluate import known_sizes
from hlo2graph.hlo import Elided, Instruction, Shape, Symbol, dtypes
from hlo2graph.lowering.ops import bounded
from hlo2graph.lowering.ops.bits import reinterpreted
from hlo2graph.lowering.ops.gather import window_at
from hlo2graph.lowering.registry import Tree, lowers, result_shape, result_sizes


@lowers("constant")
def constant(op: Instruction, *, value: Any) -> Tree:
    if isinstance(value, Elided):
        raise ConversionError("its values were elided when the program was written", value.fix)
    if isinstance(value, tuple):
        return tuple(constant(op, value=element) for element in value)
    if value.size > 1 and not any(value.strides):
        return g.full(value.shape, g.constant(value.flat[0], value.dtype), value.dtype)
    return g.constant(value)


def sizes_from(op: Instruction, *operands: Value) -> list[Size]:
    """The sizes of a result that operands give, as a vector or as scalars."""
    given = [size for x in operands for size in g.to_sizes(x)]
    pairs = zip(result_shape(op).dims, given, strict=True)
    return [size if isinstance(dim, Symbol) else dim for dim, size in pairs]


@lowers("iota", "dynamic-iota")
def iota(op: Instruction, *given: Value, dimension: int) -> Value:
    shape = sizes_from(op, *given) if given else result_sizes(op)
    return g.Expand(g.positions(shape, dimension, result_shape(op).dtype), shape=shape)


@lowers("broadcast", "dynamic-broadcast")
def broadcast(op: Instruction, x: Value, *given: Value, dimensions: Ints) -> Value:
    declared = () if given else exact_sizes(result_shape(op)) or result_sizes(op)
    shape: list[Size] = sizes_from(op, *given) if given else list(declared)
    placed: list[Size] = [1] * len(shape)
    for axis, size, dim in zip(dimensions, x.shape, result_shape(op.operands[0]).dims, strict=True):
        placed[axis] = size
        if not given and (isinstance(dim, Symbol) or dim == shape[axis]):
            shape[axis] = size  # a bounded dimension keeps its true size
        elif size != 0 and shape[axis] == g.sizes.maximum(size, 1):
            shape[axis] = size  # how PyTorch/XLA broadcasts a dynamic dimension against a 1
    x = g.Transpose(x, perm=g.inverse(dimensions))
    return g.Expand(g.Reshape(x, shape=placed[min(dimensions, default=len(shape)) :]), shape=shape)


@lowers("reshape")
def reshape(op: Instruction, x: Value) -> Value:
    named = None if result_shape(op).is_static else exact_sizes(result_shape(op))
    return g.Reshape(x, shape=named or bounded.reshaped(op, x))


@lowers("dynamic-reshape")
def dynamic_reshape(op: Instruction, x: Value, *given: Value) -> Value:
    return g.Reshape(x, shape=sizes_from(op, *given))


@lowers("bitcast")
def bitcast(op: Instruction, x: Value) -> Value:
    """The same bytes in memory, read through another shape and layout."""
    source, target = result_shape(op.operands[0]), result_shape(op)
    if source.rank == target.rank == 0:  # in a combiner, `x` is then a whole array of such scalars
        return reinterpreted(x, target.dtype)
    if source.tiled or target.tiled or not sizes.is_static(x.shape):
        raise ConversionError(
            "its meaning depends on a tiled layout or on padding",
            fix="convert the module as it was before optimization",
        )
    stored = g.Transpose(x, perm=_memory_order(source))
    if dtypes.bits(x.dtype) < dtypes.bits(target.dtype):
        ratio = dtypes.bits(target.dtype) // dtypes.bits(x.dtype)
        stored = g.Reshape(stored, shape=(sizes.product(x.shape) // ratio, ratio))
    order, dims = _memory_order(target), result_sizes(op)
    stored = g.Reshape(reinterpreted(stored, target.dtype), shape=[dims[axis] for axis in order])
    return g.Transpose(stored, perm=g.inverse(order))


def _memory_order(shape: Shape) -> Sequence[int]:
    return shape.minor_to_major[::-1] if shape.minor_to_major else range(shape.rank)


@lowers("transpose")
def transpose(op: Instruction, x: Value, *, dimensions: Ints) -> Value:
    return g.Transpose(x, perm=dimensions)


@lowers("reverse")
def reverse(op: Instruction, x: Value, *, dimensions: Ints) -> Value:
    return g.Flip(x, axes=dimensions)


@lowers("concatenate")
def concatenate(op: Instruction, *xs: Value, dimension: int) -> Value:
    return g.Concat(*xs, axis=dimension)


@lowers("slice")
def slice_(op: Instruction, x: Value, *, starts: Ints, limits: Ints, strides: Ints) -> Value:
    stops = bounded.true_sizes(op, x, limits)
    for axis, bound in enumerate(bounded.bounds(result_shape(op.operands[0]))):
        if (starts[axis], limits[axis]) != (0, bound):  # part of a bounded dimension is static
            x, stops[axis] = bounded.padded(x, axis, bound), limits[axis]
    return g.Slice(x, starts=starts, stops=stops, steps=strides)


@lowers("real-dynamic-slice")
def real_dynamic_slice(op: Instruction, x: Value, *bounds: Value) -> Value:
    """XLA runs this as a dynamic-slice, which moves the window back inside the operand."""
    first, limit, steps = bounds
    if limit.op == "Add" and limit.inputs[0] is first and set(g.to_sizes(steps)) == {1}:
        lengths = known_sizes(limit.inputs[1])  # how JAX writes a dynamic-slice of a dynamic size
        if lengths is not None and lengths.shape == (x.rank,):
            return window_at(x, [_element(first, i) for i in range(x.rank)], tuple(lengths))
    starts, stops = (list(g.to_sizes(bound, signed=True)) for bound in bounds[:2])
    for axis, (start, stop, size) in enumerate(zip(starts, stops, x.shape, strict=True)):
        if start != 0 and stop != size:
            starts[axis] = sizes.maximum(sizes.minimum(start, size - stop + start), 0)
            stops[axis] = starts[axis] + stop - start
    return g.Slice(x, starts=starts, stops=stops, steps=g.to_sizes(bounds[2]))


def _element(vector: Value, i: int, depth: int = 4) -> Value:
    """`vector[i]`, computed from the scalars that the vector was put together from."""
    if (
        depth
        and vector.op in ("Max", "Min")
        and all(x.shape == vector.shape for x in vector.inputs)
    ):
        return g.OPS[vector.op](*(_element(x, i, depth - 1) for x in vector.inputs))
    if vector.op == "Concat" and all(x.shape == (1,) for x in vector.inputs):
        return g.Reshape(vector.inputs[i], shape=())
    return g.pick(vector, 0, i)


@lowers("pad")
def pad(op: Instruction, x: Value, fill: Value, *, low: Ints, high: Ints, interior: Ints) -> Value:
    return g.pad(x, fill, low, high, interior)


@lowers("dynamic-pad")
def dynamic_pad(
    op: Instruction, x: Value, fill: Value, low: Value, high: Value, gaps: Value
) -> Value:
    edges = g.to_sizes(low, signed=True), g.to_sizes(high, signed=True)
    return g.pad(x, fill, *edges, g.to_sizes(gaps))


@lowers("get-dimension-size")
def get_dimension_size(op: Instruction, x: Value, *, dimension: int) -> Value:
    return g.cast(g.from_sizes(x.shape[dimension]), result_shape(op).dtype)
