"""Reduce-window (pools, running totals and the general case) and select-and-scatter."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

from hlo2graph import graph as g
from hlo2graph.graph import Value, sizes
from hlo2graph.graph.combiners import Combine, fold, prefixes
from hlo2graph.hlo import Instruction, WindowDim, dtypes
from hlo2graph.lowering import vectorize
from hlo2graph.lowering.ops.elementwise import COMBINERS
from hlo2graph.lowering.ops.reduce import REDUCERS, reducible, split_operands, with_init
from hlo2graph.lowering.ops.scatter import combine_rows
from hlo2graph.lowering.registry import Function, Tree, lowers

Window = Sequence[WindowDim]
_STILL = WindowDim(1)


@lowers("dynamic-reduce-window")
def dynamic_reduce_window(op: Instruction, *operands: Value, to_apply: Function) -> Tree:
    lengths, strides, gaps, dilations = map(g.to_sizes, operands[-5:-1])
    edges = g.to_sizes(operands[-1], signed=True)
    fields: Any = zip(lengths, strides, edges[::2], edges[1::2], gaps, dilations, strict=True)
    window = tuple(WindowDim(*dim) for dim in fields)
    return reduce_window(op, *operands[:-5], to_apply=to_apply, window=window)


@lowers("reduce-window")
def reduce_window(op: Instruction, *operands: Value, to_apply: Function, window: Window) -> Tree:
    """As on XLA's CPU backend, a result takes in the initial value once, and padding never."""
    xs, inits = split_operands(operands, to_apply)
    if names := reducible(to_apply):
        totals = [_monoid_window(name, x, window) for name, x in zip(names, xs, strict=True)]
        return tuple(map(with_init, names, inits, totals))
    combine = functools.partial(vectorize.each, to_apply)
    associative = vectorize.is_associative(to_apply)
    if associative and (running := _running(xs[0], window)):
        return tuple(combine(*inits, *prefixes(combine, xs, *running)))
    tiles = [_tiles(x, init, window) for x, init in zip(xs, inits, strict=True)]
    inside = range(1, tiles[0].rank, 2)
    if all((dim.low, dim.high, dim.base_dilation) == (0, 0, 1) for dim in window):
        return tuple(fold(combine, tiles, inits, inside, associative))
    real = _tiles(g.full(xs[0].shape, True, dtypes.PRED), g.constant(False), window)
    skipping = functools.partial(_skipping, combine)
    return tuple(
        fold(skipping, [*tiles, real], [*inits, g.constant(True)], inside, associative)[:-1]
    )


def _skipping(combine: Combine, *operands: Value) -> list[Value]:
    """`combine` on values that come with a flag which is false for padding."""
    (*left, has_left), (*right, has_right) = (
        operands[: len(operands) // 2],
        operands[len(operands) // 2 :],
    )
    triples = zip(left, right, combine(*left, *right), strict=True)
    chosen = [g.Where(has_right, g.Where(has_left, both, b), a) for a, b, both in triples]
    return [*chosen, has_left | has_right]


def _padded(x: Value, fill: Value, window: Window) -> Value:
    low, high = [dim.low for dim in window], [dim.high for dim in window]
    return g.pad(x, fill, low, high, [dim.base_dilation - 1 for dim in window])


def _tiles(x: Value, fill: Value, window: Window) -> Value:
    lengths, strides = [dim.size for dim in window], [dim.stride for dim in window]
    dilations = [dim.window_dilation for dim in window]
    return g.windows(_padded(x, fill, window), lengths, strides, dilations)


def _monoid_window(name: str, x: Value, window: Window) -> Value:
    moving = [axis for axis, dim in enumerate(window) if dim != _STILL]
    if running := _running(x, window):
        if name == "Add":
            return g.CumSum(x, axis=running[0], reverse=running[1])
        return prefixes(lambda a, b: [COMBINERS[name](a, b)], [x], *running)[0]
    if dtypes.is_float(x.dtype) and 0 not in x.shape and _is_pool(name, window, moving):
        return _pool(name, x, window, moving)
    tiles = _tiles(x, g.neutral(name, x.dtype), window)
    return REDUCERS[name](tiles, axes=range(1, tiles.rank, 2))


def _is_pool(name: str, window: Window, moving: list[int]) -> bool:
    if not 1 <= len(moving) <= 3 or not all(
        sizes.is_static(dataclasses.astuple(dim)[:-1]) for dim in window
    ):
        return False
    if name == "Add":
        return all(dim.window_dilation == 1 for dim in window)
    return name != "Mul" and all(map(_pool_can_pad, window))


def _pool_can_pad(dim: WindowDim) -> bool:
    """Whether it only adds edges, and every window still holds a real element."""
    limit = dim.size if dim.window_dilation == 1 else 1
    return dim.base_dilation == 1 and 0 <= dim.low < limit and 0 <= dim.high < limit


def _pool(name: str, x: Value, window: Window, moving: list[int]) -> Value:
    dims = [window[axis] for axis in moving]
    if not all(map(_pool_can_pad, dims)):
        x = _padded(x, g.neutral(name, x.dtype), window)
        dims = [dataclasses.replace(dim, low=0, high=0) for dim in dims]
    still = [axis for axis in range(x.rank) if axis not in moving]
    image = g.grouped(x, still[:-1], still[-1:], *([axis] for axis in moving))
    kernel = tuple(dim.size for dim in dims)
    layout: dict[str, Any] = {
        "kernel": kernel,
        "strides": tuple(dim.stride for dim in dims),
        "low": tuple(dim.low for dim in dims),
        "high": tuple(dim.high for dim in dims),
    }
    if name == "Add":
        wide = image if image.dtype == dtypes.F64 else g.cast(image, dtypes.F32)
        y = g.cast(g.SumPool(wide, **layout), x.dtype)
    else:
        layout["dilations"] = tuple(dim.window_dilation for dim in dims)
        y = g.MaxPool(image, **layout) if name == "Max" else -g.MaxPool(-image, **layout)
    y = g.Reshape(y, shape=(*(x.shape[axis] for axis in still), *y.shape[2:]))
    return g.Transpose(y, perm=g.inverse(still + moving))


def _running(x: Value, window: Window) -> tuple[int, bool] | None:
    """If the windows are all the prefixes or suffixes of one axis: the axis, and which."""
    moving = [(axis, dim) for axis, dim in enumerate(window) if dim != _STILL]
    for axis, dim in moving if len(moving) == 1 else ():
        size: Any = x.shape[axis]
        if dim in (WindowDim(size, low=size - 1), WindowDim(size, high=size - 1)):
            return axis, dim.low == 0
    return None


@lowers("select-and-scatter")
def select_and_scatter(
    op: Instruction,
    x: Value,
    source: Value,
    init: Value,
    *,
    select: Function,
    scatter: Function,
    window: Window,
) -> Value:
    count = sizes.product(x.shape)
    places = g.Reshape(g.Range(size=count), shape=x.shape)
    inside, outside = range(1, 2 * x.rank, 2), range(0, 2 * x.rank, 2)
    values = g.grouped(_tiles(x, g.constant(0, x.dtype), window), inside, outside)
    places = g.grouped(_tiles(places, g.from_sizes(-1), window), inside, outside)

    def challenge(i: Value, best: Value, place: Value) -> list[Value]:
        rival, its_place = (g.Gather(tiles, i + 1, axis=0) for tiles in (values, places))
        stays = (its_place < 0) | ((place >= 0) & vectorize.each(select, best, rival)[0])
        return [g.Where(stays, best, rival), g.Where(stays, place, its_place)]

    first = [g.pick(tiles, 0, 0) for tiles in (values, places)]
    _, chosen = g.for_loop(values.shape[0] - 1, challenge, first)
    (updates,), (init,) = split_operands([g.Reshape(source, shape=chosen.shape), init], scatter)
    start = g.Expand(init, shape=[count])
    (y,) = combine_rows(scatter, [start], chosen, [updates], valid=chosen >= 0, unique=False)
    return g.Reshape(y, shape=x.shape)
