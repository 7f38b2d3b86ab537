"""Ops that make, move or pick elements. Axes are never negative, and indices always in range."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hlo2graph.graph import sizes
from hlo2graph.graph.builder import emit, emit_many
from hlo2graph.graph.core import Node, Value
from hlo2graph.graph.sizes import Ints, Size, Sizes
from hlo2graph.graph.table import OPS, Function, Op, op
from hlo2graph.hlo.dtypes import S64, DType

_MANY = 1 << 16  # more operands than any window has axes


def replaced(shape: Sequence[Size], axis: int, *new: Size) -> Sizes:
    return (*shape[:axis], *new, *shape[axis + 1 :])


@functools.lru_cache(maxsize=4096)  # a model has few shapes, and many nodes
def broadcast_shapes(*shapes: Sizes) -> Sizes:
    columns = itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1)
    return tuple(map(_broadcast_size, columns))[::-1]


def _broadcast_size(column: Sizes) -> Size:
    fixed = {size for size in column if isinstance(size, int) and size != 1}
    if len(fixed) > 1:
        raise ValueError(f"sizes {sorted(fixed)} do not match")
    return next(itertools.chain(fixed, (size for size in column if size != 1)), 1)


def _rearranges(numpy: Callable[..., Any], **traits: Any) -> Callable[[Function], Function]:
    """An op that moves elements by its attributes alone, and so moves sizes as it does numbers."""
    return op(moves=True, numpy=numpy, on_sizes=numpy, **traits)


def _slice(x: np.ndarray, starts: Ints, stops: Ints, steps: Ints) -> np.ndarray:
    return x[tuple(map(slice, starts, stops, steps))]


def _pad(x: np.ndarray, fill: np.ndarray, low: Ints, high: Ints) -> np.ndarray:
    return np.pad(x, np.transpose([low, high]), constant_values=fill)


def _take(x: np.ndarray, indices: np.ndarray, axis: int) -> np.ndarray:
    return np.take(x, indices, axis, mode="clip")


@op(structural=True, pure=False)
def Bind(x: Value, *, defines: tuple[sizes.Var]) -> tuple[Value, ...]:
    """Let a variable stand for an s64 scalar from here on. The node has no outputs."""
    return emit_many("Bind", [x], [], defines=defines)


@op(numpy=lambda size, dtype: np.arange(size))
def Range(*, size: Size, dtype: DType = S64) -> Value:
    """0 to size - 1, as s32 or s64."""
    return emit("Range", [], dtype, (size,), size=size, dtype=dtype)


@_rearranges(lambda x, shape: x.reshape(shape), view=True)
def Reshape(x: Value, *, shape: Sequence[Size]) -> Value:
    shape = tuple(shape)
    if shape == x.shape:
        return x
    if sizes.is_static(shape + x.shape) and sizes.product(shape) != sizes.product(x.shape):
        raise ValueError(f"{list(x.shape)} cannot be reshaped to {list(shape)}")
    return emit("Reshape", [x], x.dtype, shape, shape=shape)


@_rearranges(lambda x, perm: x.transpose(perm), view=True)
def Transpose(x: Value, *, perm: Sequence[int]) -> Value:
    perm, same = tuple(perm), tuple(range(x.rank))
    if perm == same:
        return x
    if tuple(sorted(perm)) != same:
        raise ValueError(f"{list(perm)} is not an order of {x.rank} dimensions")
    return emit("Transpose", [x], x.dtype, tuple(x.shape[i] for i in perm), perm=perm)


@_rearranges(np.broadcast_to, view=True)
def Expand(x: Value, *, shape: Sequence[Size]) -> Value:
    """Broadcast to `shape`. Here alone, a symbolic size stretches too if it turns out to be 1."""
    shape = tuple(shape)
    if shape == x.shape:
        return x
    broadcast_shapes(x.shape, shape)
    return emit("Expand", [x], x.dtype, shape, shape=shape)


@_rearranges(lambda *xs, axis: np.concatenate(xs, axis), any_layout=True)
def Concat(*xs: Value, axis: int) -> Value:
    xs = tuple(x for x in xs if x.shape[axis] != 0) or xs[:1]
    if len(xs) == 1:
        return xs[0]
    others = broadcast_shapes(*(replaced(x.shape, axis, 1) for x in xs))
    shape = replaced(others, axis, sizes.sum_of(x.shape[axis] for x in xs))
    return emit("Concat", xs, xs[0].dtype, shape, axis=axis)


@op(moves=True, view=True)
def Split(x: Value, *, axis: int, lengths: Ints) -> tuple[Value, ...]:
    types = [(x.dtype, replaced(x.shape, axis, length)) for length in lengths]
    return emit_many("Split", [x], types, axis=axis, lengths=lengths)


@_rearranges(_slice, view=True, per_axis=("starts", "stops", "steps"))
def Slice(
    x: Value, *, starts: Sequence[Size], stops: Sequence[Size], steps: Sequence[Size]
) -> Value:
    """`x[start:stop:step]` on every axis, with 0 <= start <= stop <= size and step > 0."""
    starts, stops, steps = tuple(starts), tuple(stops), tuple(steps)
    shape = tuple((b - a + k - 1) // k for a, b, k in zip(starts, stops, steps, strict=True))
    if shape == x.shape:
        return x
    for start, stop, size in zip(starts, stops, x.shape, strict=True):
        if any(isinstance(gap, int) and gap < 0 for gap in (start, stop - start, size - stop)):
            raise ValueError(f"the slice {start}:{stop} is outside a dimension of size {size}")
    return emit("Slice", [x], x.dtype, shape, starts=starts, stops=stops, steps=steps)


@_rearranges(lambda x, axes: np.flip(x, axes), any_layout=True)
def Flip(x: Value, *, axes: Sequence[int]) -> Value:
    axes = tuple(axis for axis in sorted(axes) if x.shape[axis] != 1)
    return emit("Flip", [x], x.dtype, x.shape, axes=axes) if axes else x


@op(moves=True, per_axis=("low", "high"), numpy=_pad)
def Pad(x: Value, fill: Value, *, low: Sequence[Size], high: Sequence[Size]) -> Value:
    """Add `low` and `high` copies of the scalar `fill` to each axis. Neither is negative."""
    shape = tuple(a + size + b for a, size, b in zip(low, x.shape, high, strict=True))
    if shape == x.shape:
        return x
    if 0 in x.shape:
        return Expand(fill, shape=shape)
    return emit("Pad", [x, fill], x.dtype, shape, low=tuple(low), high=tuple(high))


@op(moves=True, view=True, indices=range(1, _MANY))
def DynamicSlice(x: Value, *starts: Value, axes: Ints, shape: Sizes) -> Value:
    """The window of `shape` at `starts`, an s64 scalar for each of `axes`. Other axes are whole."""
    return emit("DynamicSlice", [x, *starts], x.dtype, shape, axes=axes, shape=shape) if axes else x


@op(moves=True, any_layout=True, indices=range(2, _MANY))
def DynamicUpdateSlice(x: Value, update: Value, *starts: Value, axes: Ints) -> Value:
    """`x` with `update` written into such a window."""
    if 0 in update.shape:
        return x
    inputs = [x, update, *starts]
    return emit("DynamicUpdateSlice", inputs, x.dtype, x.shape, axes=axes) if axes else update


@op(moves=True, any_layout=True, indices=[1], numpy=_take)
def Gather(x: Value, indices: Value, *, axis: int) -> Value:
    """NumPy's `take`, with s32 or s64 indices."""
    return emit("Gather", [x, indices], x.dtype, replaced(x.shape, axis, *indices.shape), axis=axis)


@op(moves=True, indices=[1])
def GatherElements(x: Value, indices: Value, *, axis: int) -> Value:
    """NumPy's `take_along_axis`, with s64 indices whose other axes are as long as those of `x`."""
    return emit("GatherElements", [x, indices], x.dtype, indices.shape, axis=axis)


@op(indices=[1], linear=True)
def ScatterRows(
    x: Value,
    rows: Value,
    updates: Value,
    *,
    reduction: str,
    unique: bool,
) -> Value:
    """`x` with each `updates[i]` combined into `x[rows[i]]`. `rows` is an s64 vector.

    `reduction` is Add, Mul, Max, Min, or "set", which keeps the last update of a row that repeats.
    `unique` says that no row that matters does.
    """
    if 0 in updates.shape:
        return x
    inputs = [x, rows, updates]
    return emit("ScatterRows", inputs, x.dtype, x.shape, reduction=reduction, unique=unique)


def arithmetic(node: Node) -> Op:
    """The op that says how a node treats elements: its own, or the one that a scatter applies."""
    name = node.attrs.get("reduction", node.op)
    return OPS["DynamicUpdateSlice" if name == "set" else name]
