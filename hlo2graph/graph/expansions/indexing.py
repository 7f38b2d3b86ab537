"""Slices, pads, scatters and arg-reductions by gathers, concatenations and plain reductions."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from hlo2graph import graph as g
from hlo2graph.graph import Size, Value, sizes
from hlo2graph.graph.combiners import scatter_sorted
from hlo2graph.graph.expansions.table import EXPANSIONS, expands
from hlo2graph.hlo import dtypes


@expands("Split")
def split(x: Value, *, axis: int, lengths: Sequence[int]) -> list[Value]:
    cuts = itertools.pairwise([0, *itertools.accumulate(lengths)])
    return [g.narrow(x, axis, start, stop) for start, stop in cuts]


@expands("Flip")
def flip(x: Value, *, axes: Sequence[int]) -> Value:
    for axis in axes:
        x = g.Gather(x, g.Sub(x.shape[axis] - 1, g.Range(size=x.shape[axis])), axis=axis)
    return x


@expands("Pad")
def pad(x: Value, fill: Value, *, low: Sequence[Size], high: Sequence[Size]) -> Value:
    for axis, edges in enumerate(zip(low, high, strict=True)):
        before, after = (g.Expand(fill, shape=g.replaced(x.shape, axis, edge)) for edge in edges)
        x = g.Concat(before, x, after, axis=axis)
    return x


@expands("DynamicSlice")
def dynamic_slice(x: Value, *starts: Value, axes: Sequence[int], shape: sizes.Sizes) -> Value:
    for axis, start in zip(axes, starts, strict=True):
        x = g.Gather(x, g.Range(size=shape[axis]) + start, axis=axis)
    return x


def _row_numbers(x: Value, coordinates: Sequence[Value]) -> Value:
    rows = coordinates[0]
    for size, coordinate in zip(x.shape[1:], coordinates[1:], strict=False):
        rows = rows * size + coordinate
    return rows


@expands("DynamicUpdateSlice")
def dynamic_update_slice(x: Value, update: Value, *starts: Value, axes: Sequence[int]) -> Value:
    leading, rest = range(max(axes) + 1), [[axis] for axis in range(max(axes) + 1, x.rank)]
    rows = _row_numbers(x, [g.positions(update.shape[: len(leading)], axis) for axis in leading])
    rows = g.Reshape(rows, shape=[sizes.product(update.shape[: len(leading)])])
    for axis, start in zip(axes, starts, strict=True):
        stride = sizes.product(x.shape[axis + 1 : len(leading)])
        rows = rows + (start if stride == 1 else start * stride)
    table, new = g.grouped(x, leading, *rest), g.grouped(update, leading, *rest)
    return g.Reshape(g.ScatterRows(table, rows, new, reduction="set", unique=True), shape=x.shape)


@expands("GatherElements")
def gather_elements(x: Value, indices: Value, *, axis: int) -> Value:
    at = [indices if i == axis else g.positions(indices.shape, i) for i in range(x.rank)]
    return g.Gather(g.grouped(x, range(x.rank)), _row_numbers(x, at), axis=0)


@expands("ScatterRows")
def scatter_rows(
    x: Value, rows: Value, updates: Value, *, reduction: str, unique: bool
) -> Value | None:
    if reduction == "set":
        return None
    if x.dtype == dtypes.PRED:
        reduction = "Or" if reduction == "Max" else "And"
    combine = g.OPS[reduction]
    if unique:
        new = combine(g.Gather(x, rows, axis=0), updates)
        return g.ScatterRows(x, rows, new, reduction="set", unique=True)
    return scatter_sorted(lambda a, b: [combine(a, b)], [x], rows, [updates], x.shape[0], True)[0]


def _first_at(extreme: Callable[..., Value]) -> Callable[..., Value]:
    def index(x: Value, *, axis: int) -> Value:
        wins = g.Equal(x, extreme(x, axes=[axis], keepdims=True))
        if dtypes.is_float(x.dtype):
            wins = wins | g.IsNaN(x)
        return g.ReduceMin(g.Where(wins, g.positions(x.shape, axis), x.shape[axis]), axes=[axis])

    return index


EXPANSIONS.update(ArgMax=_first_at(g.ReduceMax), ArgMin=_first_at(g.ReduceMin))


@expands("Trap")
def trap(taken: Value) -> Value:
    """No runtime makes a scalar of an empty array, whereas some accept an index out of range."""
    (start,) = g.to_sizes(g.cast(taken, dtypes.S64))
    flags = g.Reshape(g.cast(taken, dtypes.S32), shape=(1,))
    return g.Reshape(g.narrow(flags, 0, start, 1), shape=()) > 0
