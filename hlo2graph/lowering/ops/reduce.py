"""Reduce: a native op for the common combiners, and a vectorised fold for any other."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from hlo2graph import graph as g
from hlo2graph.graph import Value
from hlo2graph.graph.combiners import fold
from hlo2graph.hlo import Instruction, dtypes
from hlo2graph.lowering import vectorize
from hlo2graph.lowering.ops.elementwise import COMBINERS
from hlo2graph.lowering.registry import Function, Tree, lowers

REDUCERS = {"Add": g.ReduceSum, "Mul": g.ReduceProd, "Max": g.ReduceMax, "Min": g.ReduceMin}
_COMPARING = {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN"}
_CHOOSING = {*_COMPARING, "Not", "And", "Or", "Where", "Max", "Min"}


@lowers("reduce")
def reduce(
    op: Instruction, *operands: Value, to_apply: Function, dimensions: tuple[int, ...]
) -> Tree:
    xs, inits = split_operands(operands, to_apply)
    if all(xs[0].shape[axis] == 1 for axis in dimensions):  # XLA then leaves the initial value out
        kept = [size for axis, size in enumerate(xs[0].shape) if axis not in dimensions]
        return tuple(g.Reshape(x, shape=kept) for x in xs)
    if names := reducible(to_apply):
        totals = [REDUCERS[name](x, axes=dimensions) for name, x in zip(names, xs, strict=True)]
        return tuple(map(with_init, names, inits, totals))
    if len(dimensions) == 1 and (found := _arg_extreme(to_apply, xs, inits, dimensions[0])):
        return found
    combine = functools.partial(vectorize.each, to_apply)
    return tuple(fold(combine, xs, inits, dimensions, vectorize.is_associative(to_apply)))


def split_operands(
    operands: Sequence[Value], combiner: Function
) -> tuple[list[Value], list[Value]]:
    """The arrays and the initial values, in the combiner's types, which may be wider."""
    typed = list(map(g.cast, operands, vectorize.parameter_types(combiner)))
    return typed[: len(typed) // 2], typed[len(typed) // 2 :]


def reducible(combiner: Function) -> list[str] | None:
    names = vectorize.monoids(combiner)
    return names if names and "set" not in names else None


def with_init(name: str, init: Value, total: Value) -> Value:
    is_neutral = g.scalar(init) == g.scalar(g.neutral(name, init.dtype))
    return total if is_neutral else COMBINERS[name](init, total)


def _arg_extreme(
    combiner: Function, xs: list[Value], inits: list[Value], axis: int
) -> tuple[Value, Value] | None:
    """The value and index of the first largest or smallest element, however that is spelled."""
    if len(xs) != 2 or xs[0].shape[axis] == 0 or dtypes.is_complex(xs[0].dtype):
        return None
    if not _counts_along(xs[1], axis) or g.scalar(inits[1]) != 0:
        return None
    for name, position in (("Max", g.ArgMax), ("Min", g.ArgMin)):
        if inits[0] is g.neutral(name, xs[0].dtype) and _picks_first(combiner, name == "Max"):
            index = g.cast(position(xs[0], axis=axis), xs[1].dtype)
            return REDUCERS[name](xs[0], axes=[axis]), index
    return None


def _counts_along(x: Value, axis: int) -> bool:
    """Whether `x` is an iota along `axis` that never wraps."""
    size = x.shape[axis]
    if not dtypes.is_integer(x.dtype):
        return False
    if (size if isinstance(size, int) else 2**31 - 1) > dtypes.limits(x.dtype)[1]:
        return False
    if x.const is not None:
        return bool(np.all(np.moveaxis(x.const, axis, -1) == np.arange(x.const.shape[axis])))
    while x.op == "Expand" and x.rank - axis <= x.inputs[0].rank:
        x, axis = x.inputs[0], axis - x.rank + x.inputs[0].rank
    if x.shape[axis] != size or g.sizes.product(x.shape) != size:
        return False
    while x.op == "Reshape" or (x.op == "Cast" and x.inputs[0].dtype == dtypes.S64):
        x = x.inputs[0]
    return x.op == "Range" or (
        x.const is not None and np.array_equal(x.const.ravel(), range(x.const.size))
    )


def _picks_first(combiner: Function, largest: bool) -> bool:
    """A combiner that only compares and chooses is settled by one case for each ordering."""
    graph = vectorize.traced(combiner)
    nodes, values = graph.nodes, graph.inputs[0].dtype
    if graph.constants() or any(node.op not in _CHOOSING for node in nodes):
        return False
    levels = [0, 1, np.nan] if dtypes.is_float(values) else [0, 1]
    a, b, i = np.array(list(itertools.product(levels, levels, [2, 3]))).T
    j = 5 - i
    ours, swapped = (vectorize.probe(combiner, case) for case in ([a, i, b, j], [b, j, a, i]))
    if ours is None or swapped is None:
        return False
    x, y = (np.nan_to_num(v if largest else -v, nan=9) for v in (a, b))
    first = (x > y) | ((x == y) & (i < j))
    value, index = ours[0].astype(float), ours[1]
    right = np.isclose(value, np.where(first, a, b), equal_nan=True) & (
        index == np.where(first, i, j)
    )
    # Where a NaN's fate depends on the order of the steps, XLA leaves the result open.
    is_open = np.isnan(a + b) & np.any((index != swapped[1]) & (np.isnan(a) != np.isnan(b)))
    is_open |= np.isnan(a) & np.isnan(b) & (i > j)  # XLA passes the earlier element first
    return bool(np.all(right | is_open))
