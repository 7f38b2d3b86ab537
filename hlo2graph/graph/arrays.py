"""Everyday array operations, written with the ops."""

from __future__ import annotations

import operator
from collections.abc import Sequence

import numpy as np

from hlo2graph.graph import sizes
from hlo2graph.graph.builder import constant, current, from_sizes
from hlo2graph.graph.core import Node, Operand, Value
from hlo2graph.graph.evaluate import known_sizes
from hlo2graph.graph.ops import elementwise as e
from hlo2graph.graph.ops.layers import window_count
from hlo2graph.graph.ops.reductions import CumSum
from hlo2graph.graph.ops.sequences import RaggedMatMul
from hlo2graph.graph.ops.shapes import (
    Bind,
    Concat,
    Expand,
    Gather,
    Pad,
    Range,
    Reshape,
    Slice,
    Transpose,
    replaced,
)
from hlo2graph.graph.sizes import Size, Sizes
from hlo2graph.hlo import dtypes
from hlo2graph.hlo.dtypes import BF16, F16, F32, F64, PRED, S32, S64, DType

_STEPS = 200  # in the arithmetic on one shape


def cast(x: Value, dtype: DType) -> Value:
    return e.Cast(x, dtype=dtype)


def merged_casts(node: Node, *, fits: bool = False) -> Value | None:
    """Cast(Cast(x)) -> Cast(x), if the first loses nothing that the second keeps.

    `fits` says that the elements of `x` are known to fit the type between.
    """
    (between,), dtype = node.inputs, node.output.dtype
    if between.op != "Cast":
        return None
    (x,) = between.inputs
    integers = all(map(dtypes.is_integer, (x.dtype, between.dtype, dtype)))
    cut_anyway = integers and dtypes.bits(between.dtype) >= dtypes.bits(dtype)
    return cast(x, dtype) if fits or cut_anyway or holds(between.dtype, x.dtype) else None


def holds(wide: DType, narrow: DType) -> bool:
    """Whether a cast to another type, `wide`, is known to keep every value of `narrow`."""
    if dtypes.is_integer(wide) and not dtypes.is_float(narrow):
        (low, high), (least, most) = dtypes.limits(wide), dtypes.limits(narrow)
        return bool(low <= least and most <= high)
    return wide in (F32, F64) and narrow in (PRED, F16, BF16, F32)


def full(shape: Sequence[Size], value: Operand, dtype: DType) -> Value:
    return Expand(e.as_value(value, dtype), shape=shape)


def along(x: Value, axis: int, rank: int) -> Value:
    """A vector, shaped to broadcast along one axis of an array of that rank."""
    return Reshape(x, shape=(*x.shape, *[1] * (rank - axis - 1)))


def positions(shape: Sequence[Size], axis: int, dtype: DType = S64) -> Value:
    """Each element's index along `axis`, shaped to broadcast against `shape`."""
    indices = Range(size=shape[axis], dtype=S32 if dtype == S32 else S64)
    return along(cast(indices, dtype), axis, len(shape))


def unsqueeze(x: Value, axis: int) -> Value:
    return Reshape(x, shape=(*x.shape[:axis], 1, *x.shape[axis:]))


def added_ones(short: Sequence[Size], long: Sequence[Size]) -> list[int] | None:
    """The axes of size 1 that turn one shape into the other, if that is all that differs."""
    rest, axes = list(short), []
    for axis, size in enumerate(long):
        if rest[:1] == [size]:
            rest.pop(0)
        else:
            axes.append(axis)
    return axes if not rest and all(long[axis] == 1 for axis in axes) else None


def stack(xs: Sequence[Value], axis: int) -> Value:
    return Concat(*(unsqueeze(x, axis) for x in xs), axis=axis)


def inverse(perm: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))


def moveaxis(x: Value, source: int, target: int) -> Value:
    perm = [axis for axis in range(x.rank) if axis != source]
    perm.insert(target, source)
    return Transpose(x, perm=perm)


def grouped(x: Value, *groups: Sequence[int]) -> Value:
    """`x` with one axis for each group of its axes, which are merged in the order given."""
    shape = [sizes.product([x.shape[axis] for axis in group]) for group in groups]
    return Reshape(Transpose(x, perm=[axis for group in groups for axis in group]), shape=shape)


def narrow(x: Value, axis: int, start: Size, stop: Size, step: Size = 1) -> Value:
    """`x[start:stop:step]` along one axis."""
    return Slice(
        x,
        starts=replaced([0] * x.rank, axis, start),
        stops=replaced(x.shape, axis, stop),
        steps=replaced([1] * x.rank, axis, step),
    )


def pick(x: Value, axis: int, index: Size) -> Value:
    """`x[index]` along one axis, which is dropped."""
    return Reshape(narrow(x, axis, index, index + 1), shape=replaced(x.shape, axis))


def pad(
    x: Value, fill: Value, low: Sequence[Size], high: Sequence[Size], interior: Sequence[Size] = ()
) -> Value:
    """XLA's pad: `interior` elements go between neighbours, and a negative edge cuts."""
    for axis, gap in enumerate(interior):
        if gap != 0:
            size, none = x.shape[axis], [0] * (x.rank + 1)
            spread = Pad(unsqueeze(x, axis + 1), fill, low=none, high=replaced(none, axis + 1, gap))
            x = Reshape(spread, shape=replaced(x.shape, axis, size * (gap + 1)))
            x = narrow(x, axis, 0, sizes.maximum(x.shape[axis] - gap, 0))
    before, after = ([sizes.maximum(edge, 0) for edge in edges] for edges in (low, high))
    x = Pad(x, fill, low=before, high=after)
    starts = [added - edge for added, edge in zip(before, low, strict=True)]
    stops = [size - added + edge for size, added, edge in zip(x.shape, after, high, strict=True)]
    return Slice(x, starts=starts, stops=stops, steps=[1] * x.rank)


def pad_axis(x: Value, fill: Value, axis: int, low: Size, high: Size) -> Value:
    none = [0] * x.rank
    return pad(x, fill, replaced(none, axis, low), replaced(none, axis, high))


def windows(
    x: Value, kernel: Sequence[Size], strides: Sequence[Size], dilations: Sequence[Size]
) -> Value:
    """The sliding windows of `x`, with the axes (count 0, kernel 0, count 1, kernel 1, ...)."""
    for axis in reversed(range(x.rank)):
        size, stride, dilation = kernel[axis], strides[axis], dilations[axis]
        count = window_count(x.shape[axis], size, stride, dilation)
        if count == 0:
            x = full(replaced(x.shape, axis, 0, size), 0, x.dtype)
        elif size == 1:
            x = unsqueeze(narrow(x, axis, 0, x.shape[axis], stride), axis + 1)
        else:
            starts = unsqueeze(Range(size=sizes.maximum(count, 0)) * stride, 1)
            x = Gather(x, starts + Range(size=size) * dilation, axis=axis)
    return x


def clamp(x: Value, low: Operand, high: Operand) -> Value:
    return e.Min(e.Max(x, low), high)


def ragged_product(x: Value, w: Value, group_sizes: Value) -> Value:
    """A group that would pass the last row ends there, and one of a negative size is empty."""
    ends = e.Min(CumSum(e.Max(cast(group_sizes, S64), 0), axis=0), x.shape[0])
    first, last = (from_sizes([edge]) for edge in (0, x.shape[0]))
    return RaggedMatMul(x, w, Concat(ends, last, axis=0) - Concat(first, ends, axis=0))


def is_finite(x: Value) -> Value:
    if dtypes.limits(x.dtype)[1] == np.inf:
        return e.Abs(x) < np.inf
    return ~e.IsNaN(x)


def is_negative(x: Value) -> Value:
    """Whether a float's sign is set, which it is for -0. False for NaN."""
    return x + e.Reciprocal(x) < 0


def with_sign(magnitude: Value, negative: Value) -> Value:
    return magnitude * e.Where(negative, constant(-1, magnitude.dtype), 1)


def unmoved(x: Value) -> Value:
    """What `x` is a reshape, a transpose or a broadcast of."""
    while x.op in ("Reshape", "Transpose", "Expand"):
        x = x.inputs[0]
    return x


def scalar(x: Value) -> bool | int | float | None:
    """The number that fills `x`, if it is a constant scalar or one broadcast."""
    while x.op in ("Expand", "Reshape"):
        x = x.inputs[0]
    return x.const.item() if x.const is not None and x.const.size == 1 and not x.name else None


def to_sizes(x: Value, *, signed: bool = False) -> Sizes:
    """The elements of a small integer array as sizes, with a variable for each one not known."""
    if (known := known_sizes(_as_shape(x))) is not None:
        return tuple(known.flat)
    if x.op == "Reshape" or (x.op == "Cast" and x.inputs[0].dtype == S32 and x.dtype == S64):
        return to_sizes(x.inputs[0], signed=signed)
    if x.op == "Concat" and x.attrs["axis"] == 0:
        return tuple(size for part in x.inputs for size in to_sizes(part, signed=signed))
    if x.op == "Add" and x.rank == 1 and all(part.shape == x.shape for part in x.inputs):
        return tuple(map(operator.add, *(to_sizes(part, signed=True) for part in x.inputs)))
    return bound_sizes(x, signed=signed)


def _as_shape(x: Value) -> Value:
    """`x` traced again as arithmetic that does not wrap, if it is made of sizes alone."""
    order, stack = {}, [x]
    while stack:
        y = stack.pop()
        if known_sizes(y) is not None:
            order[y] = y
        elif not (y.traits.on_sizes or y.traits.elementwise) or len(order) + len(stack) > _STEPS:
            return x
        elif pending := [z for z in y.inputs if z not in order]:
            stack += [y, pending[0]]
        else:
            current().in_shape = True
            order[y] = y.traits(*(order[z] for z in y.inputs), **y.attrs)
            current().in_shape = False
    return order[x]


def bound_sizes(x: Value, *, signed: bool = False) -> Sizes:
    """A variable for each element. This suits any integer, where `to_sizes` is for a shape."""
    if (found := current().recall(("sizes", x, signed))) is None:
        (count,) = sizes.static((sizes.product(x.shape),))
        found = tuple(sizes.fresh(signed=signed) for _ in range(count))
        for i, size in enumerate(found):
            element = x if x.rank == 0 else pick(Reshape(x, shape=(count,)), 0, i)
            assert size.var
            Bind(cast(element, S64), defines=(size.var,))
        current().scopes[-1].seen["sizes", x, signed] = found
    return found
