"""Ops whose indices are constants -> slices and concatenations, which copy whole blocks."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hlo2graph import graph as g
from hlo2graph.graph import Ints, Node, Value, sizes
from hlo2graph.graph.builder import is_small
from hlo2graph.optimize.driver import Rules, is_private
from hlo2graph.optimize.matching import LIGHT, is_light
from hlo2graph.optimize.simplify.constants import known

rules = Rules()

# A runtime gathers or scatters a row in about the time that it takes to copy this many elements.
_ROW = 16
_MOST_PARTS = 64  # of a concatenation that is looked into: each reader looks again


def _window(x: np.ndarray, starts: Sequence[Any], axes: Ints, shape: Ints) -> tuple[slice, ...]:
    firsts = dict(zip(axes, map(int, starts), strict=True))
    return tuple(slice(firsts.get(i, 0), firsts.get(i, 0) + shape[i]) for i in range(x.ndim))


def _update(x: np.ndarray, update: np.ndarray, *starts: np.ndarray, axes: Ints) -> np.ndarray:
    y = x.copy()
    y[_window(x, starts, axes, update.shape)] = update
    return y


def _scatter(x: Any, rows: Any, updates: Any, *, reduction: str, unique: bool) -> Any:
    y = x.copy()
    if reduction == "set":
        y[rows] = updates
    else:
        {"Add": np.add, "Mul": np.multiply, "Max": np.maximum, "Min": np.minimum}[reduction].at(
            y, rows, updates
        )
    return y


# These are no part of the ops' records, by which every pass folds: the tensors of a module that
# will be trained must stay the ones that its stored state names.
_MEANINGS: dict[str, Callable[..., Any]] = {
    "DynamicSlice": lambda x, *starts, axes, shape: x[_window(x, starts, axes, shape)],
    "DynamicUpdateSlice": _update,
    "GatherElements": lambda x, indices, axis: np.take_along_axis(x, indices, axis),
    "ScatterRows": _scatter,
    "CumSum": lambda x, axis, reverse: np.flip(
        np.cumsum(np.flip(x, (axis,) * reverse), axis), (axis,) * reverse
    ),
}


def on_arrays(node: Node, arrays: Sequence[np.ndarray]) -> np.ndarray | None:
    """What a static node makes of these operands, if NumPy can tell and the indices fit."""
    if (meaning := node.traits.numpy or _MEANINGS.get(node.op)) is None:
        return None
    try:
        with np.errstate(all="ignore"):
            array = np.asarray(meaning(*arrays, **node.attrs))
    except (IndexError, ValueError):  # only in code that never runs
        return None
    return array if array.shape == node.output.shape else None


@rules.on(*_MEANINGS)
def fold_integers(node: Node) -> Value | None:
    y = node.output
    if y.dtype.kind in "iub" and y.dtype.isbuiltin == 1 and is_small(y):
        arrays = [array for x in node.inputs if (array := known(x)) is not None]
        if len(arrays) == len(node.inputs) and (array := on_arrays(node, arrays)) is not None:
            return g.constant(array, y.dtype)
    return None


def _cut(x: Value, starts: dict[int, int], shape: Sequence[g.Size]) -> Value:
    firsts = [starts.get(axis, 0) for axis in range(x.rank)]
    stops = [first + size for first, size in zip(firsts, shape, strict=True)]
    return g.Slice(x, starts=firsts, stops=stops, steps=[1] * x.rank)


def _places(x: Value, starts: Sequence[Value], axes: Ints, shape: Any) -> dict[int, int] | None:
    """The starts of a window by axis, if they are constants that fit."""
    places = {a: int(y.const) for a, y in zip(axes, starts, strict=True) if y.const is not None}
    margins = [edge for a, at in places.items() for edge in (at, x.shape[a] - shape[a] - at)]
    return places if len(places) == len(axes) and all(map(sizes.never_negative, margins)) else None


@rules.on("DynamicSlice")
def fixed_window(node: Node) -> Value | None:
    x, *starts = node.inputs
    places = _places(x, starts, node.attrs["axes"], node.output.shape)
    return None if places is None else _cut(x, places, node.output.shape)


@rules.on("Gather")
def run_of_rows(node: Node) -> Value | None:
    """x[[2, 3, 4]] -> x[2:5]"""
    (x, indices), axis = node.inputs, node.attrs["axis"]
    if (rows := known(indices)) is None or (rows.size == 1 and x.shape[axis] != 1):
        return None
    first = int(rows.flat[0])
    if not np.array_equal(rows.ravel(), first + np.arange(rows.size)) or first < 0:
        return None
    if not sizes.never_negative(x.shape[axis] - first - rows.size):
        return None
    return g.Reshape(g.narrow(x, axis, first, first + rows.size), shape=node.output.shape)


@rules.on("Gather")
def column_of_indices(node: Node) -> Value | None:
    """x[i[:, None]] -> x[i][:, None], since that axis is dropped next."""
    match node.inputs:
        case [x, Value("Reshape", [at])] if x.rank == at.rank == 1 and not is_small(at):
            return g.Reshape(g.Gather(x, at, axis=0), shape=node.output.shape)
    return None


def _written(x: Value, update: Value, starts: dict[int, int]) -> Value:
    """`x` with a window replaced, as a concatenation along each axis in turn."""
    if not starts:
        return update
    (axis, first), *others = starts.items()
    stop = first + update.shape[axis]
    band = _written(g.narrow(x, axis, first, stop), update, dict(others))
    before, after = g.narrow(x, axis, 0, first), g.narrow(x, axis, stop, x.shape[axis])
    return g.Concat(before, band, after, axis=axis)


def _is_being_filled(x: Value) -> bool:
    """Whether the parts of `x` can be had without copying."""
    return x.op == "Expand" or (x.op == "Concat" and len(x.inputs) < _MOST_PARTS and is_private(x))


@rules.on("DynamicUpdateSlice")
def fixed_update(node: Node) -> Value | None:
    (x, update, *starts), axes = node.inputs, node.attrs["axes"]
    if is_small(x) or not sizes.is_static(x.shape + update.shape):
        return None
    rows = sizes.static((sizes.product(update.shape[: max(axes) + 1]),))[0]
    if (places := _places(x, starts, axes, update.shape)) is None:
        return None
    return _written(x, update, places) if _is_being_filled(x) or rows >= LIGHT else None


@rules.on("ScatterRows")
def scattered_window(node: Node) -> Value | None:
    """x.at[1:-1, 1:-1].set(y) lists each element, as a row of its own. This finds the window."""
    table, rows, updates = node.inputs
    if is_light(rows) or not sizes.is_static(table.shape) or (listed := known(rows)) is None:
        return None
    if listed.min() < 0 or listed.max() >= table.shape[0]:
        return None
    for x in (table.inputs[0], table) if table.op == "Reshape" else (table,):
        rank = x.rank - table.rank + 1
        grid = sizes.static(x.shape[:rank]) if sizes.is_static(x.shape) else ()
        if rank < 1 or not grid or x.shape[rank:] != table.shape[1:]:
            continue
        first, last = (np.unravel_index(listed[end], grid) for end in (0, -1))
        spans = [np.arange(a, b + 1) for a, b in zip(first, last, strict=True)]
        shape = (*map(len, spans), *x.shape[rank:])
        if sizes.product(shape[:rank]) != len(listed):
            continue
        if np.array_equal(np.ravel_multi_index(np.ix_(*spans), grid).ravel(), listed):
            starts, new = dict(enumerate(map(int, first))), g.Reshape(updates, shape=shape)
            if (reduction := node.attrs["reduction"]) != "set":
                if x.dtype == bool:
                    return None
                new = g.OPS[reduction](_cut(x, starts, shape), new)
            return g.Reshape(_written(x, new, starts), shape=table.shape)
    return None


@rules.on("Slice")
def whole_parts(node: Node) -> Value | None:
    """Slice(Concat(a, b, c)) -> Concat(b, c), where it cuts none of them, or only broadcasts."""
    (x,) = node.inputs
    if x.op != "Concat" or len(x.inputs) > _MOST_PARTS or not sizes.is_static(x.shape):
        return None
    axis = x.attrs["axis"]
    start, stop = node.attrs["starts"][axis], node.attrs["stops"][axis]
    if node.output.shape != g.replaced(x.shape, axis, stop - start):
        return None
    edges = [0, *itertools.accumulate(part.shape[axis] for part in x.inputs)]
    if not sizes.is_static((start, stop)):
        return None
    cuts = [
        (part, max(start, low) - low, min(stop, high) - low)
        for part, (low, high) in zip(x.inputs, itertools.pairwise(edges), strict=True)
        if max(start, low) < min(stop, high)
    ]
    whole = all(b - a == part.shape[axis] or part.op == "Expand" for part, a, b in cuts)
    if len(cuts) == 1 or (whole and is_private(x)):
        return g.Concat(*(g.narrow(part, axis, a, b) for part, a, b in cuts), axis=axis)
    return None


@rules.on("Concat")
def flat_concatenation(node: Node) -> Value | None:
    axis = node.attrs["axis"]
    nested = [x.op == "Concat" and x.attrs["axis"] == axis and is_private(x) for x in node.inputs]
    pairs = zip(node.inputs, nested, strict=True)
    parts = [part for x, opens in pairs for part in (x.inputs if opens else [x])]
    return g.Concat(*parts, axis=axis) if any(nested) and len(parts) <= _MOST_PARTS else None


@rules.on("Concat")
def rolled_rows(node: Node) -> Value | None:
    """Slices of one array, joined again as in a roll -> one Gather, which copies only once."""
    y, axis = node.output, node.attrs["axis"]
    if not sizes.is_static(y.shape) or not all(x.op == "Slice" for x in node.inputs):
        return None
    source, shape = node.inputs[0].inputs[0], sizes.static(y.shape)
    if shape[axis] > LIGHT or np.prod(shape[axis + 1 :]) < _ROW:
        return None
    if any(x.inputs[0] is not source or not is_private(x) for x in node.inputs):
        return None
    bounds = [[x.attrs[name][axis] for name in ("starts", "stops", "steps")] for x in node.inputs]
    if any(sizes.variables(tuple(map(tuple, bounds)))):
        return None
    if g.replaced(source.shape, axis) != g.replaced(shape, axis):
        return None
    rows = np.concatenate([np.arange(*ends) for ends in bounds])
    return g.Gather(source, g.constant(rows), axis=axis)


@rules.on("Where")
def filled_rows(node: Node) -> Value | None:
    """Where(valid, table[i], fill) -> a table with one more row, which is cheaper to choose."""
    match node.inputs:
        case [valid, Value("Gather", [table, at], {"axis": 0}) as rows, fill] if fill.rank == 0:
            if not sizes.is_static(rows.shape + table.shape) or is_light(rows) or table.rank < 2:
                return None
            per_row = (*at.shape, *[1] * (table.rank - 1))
            if valid.shape != per_row or not is_private(rows) or rows.shape == per_row:
                return None
            if sizes.never_negative(sizes.product(at.shape) - table.shape[0]):
                place = g.Where(g.Reshape(valid, shape=at.shape), at, table.shape[0])
                return g.Gather(g.pad_axis(table, fill, 0, 0, 1), place, axis=0)
    return None
