"""HLO's bounded dimensions (`<=10`). XLA keeps such an array padded; here it has its true size."""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any

from hlo2graph import graph as g
from hlo2graph.graph import Size, Value, sizes
from hlo2graph.hlo import Instruction, Module, Shape, Symbol, leaves
from hlo2graph.lowering.registry import ELEMENTWISE, lowers, result_shape, result_sizes


def is_bounded(module: Module) -> bool:
    return any(
        op.opcode == "set-dimension-size" or (op.opcode == "parameter" and _has_bound(op))
        for computation in module.computations
        for op in computation.instructions
    ) or any(map(_has_bound, module.entry.instructions))


def _has_bound(op: Instruction) -> bool:
    dims = (dim for shape in leaves(op.shape) for dim in shape.dims)
    return any(isinstance(dim, Symbol) and dim.bound is not None for dim in dims)


def bounds(shape: Shape) -> tuple[int | None, ...]:
    return tuple(dim.bound if isinstance(dim, Symbol) else dim for dim in shape.dims)


def true_sizes(op: Instruction, x: Value, wanted: tuple[int, ...]) -> list[Size]:
    """The sizes of a window of `x`, the first operand. One as long as the bound is the whole."""
    full = zip(wanted, bounds(result_shape(op.operands[0])), x.shape, strict=True)
    return [size if length == bound else length for length, bound, size in full]


def padded(x: Value, axis: int, bound: int | None) -> Value:
    """`x` at its full size along an axis. XLA leaves the values of the padding open."""
    if bound is None:
        return x
    return g.pad_axis(x, g.constant(0, x.dtype), axis, 0, bound - x.shape[axis])


@lowers("set-dimension-size")
def set_dimension_size(op: Instruction, x: Value, size: Value, *, dimension: int) -> Value:
    x = padded(x, dimension, bounds(result_shape(op))[dimension])
    (length,) = g.to_sizes(size)
    return g.narrow(x, dimension, 0, length)


def reshaped(op: Instruction, x: Value) -> list[Size]:
    """The true sizes of a reshape's result: each run of axes keeps its number of elements."""
    declared, target = result_shape(op).dims, result_sizes(op)
    source = bounds(result_shape(op.operands[0]))
    if None in source or source == x.shape:
        return list(target)
    shape: list[Size] = list(target)
    for old, new in _runs([size or 0 for size in source], target):
        count = sizes.product([x.shape[axis] for axis in old])
        if count != math.prod(target[axis] for axis in new):
            dynamic = [axis for axis in new if isinstance(declared[axis], Symbol)]
            (axis,) = dynamic or [axis for axis in new if target[axis] != 1] or new[:1]
            shape[axis] = count // math.prod(target[other] for other in new if other != axis)
    return shape


def _runs(source: list[int], target: tuple[int, ...]) -> list[tuple[range, range]]:
    """The runs of a reshape with the axes of size 1 among them, since a bound may be 1."""
    empty = sizes.fresh()  # a size of 0 would make all the products equal
    runs = sizes.reshape_runs(*(tuple(n or empty for n in shape) for shape in (source, target)))
    cuts = [(old[-1] + 1, new[-1] + 1) for old, new in runs or []][:-1]
    pairs = itertools.pairwise([(0, 0), *cuts, (len(source), len(target))])
    return [(range(a, c), range(b, d)) for (a, b), (c, d) in pairs]


def aligned(op: Instruction, operands: list[Any]) -> list[Any]:
    """Cut axes that must be equally long to their true size: XLA lets `<=10` meet a full 10."""
    operands = list(operands)
    for group in _matching_axes(op, operands):
        lengths = [operands[i].shape[axis] for i, axis in group]
        dynamic = [length for length in lengths if not isinstance(length, int)]
        for i, axis in group:
            shortest = functools.reduce(sizes.minimum, dynamic or lengths)
            operands[i] = g.narrow(operands[i], axis, 0, shortest)
    return operands


def _matching_axes(op: Instruction, xs: list[Any]) -> list[list[tuple[int, int]]]:
    """Groups of (operand, axis)."""
    given = op.attributes
    if op.opcode in (*ELEMENTWISE, "sort", "reduce", "reduce-window", "map", "concatenate"):
        skipped = given["dimension"] if op.opcode == "concatenate" else None
        axes = [axis for axis in range(max(x.rank for x in xs)) if axis != skipped]
        return [[(i, axis) for i, x in enumerate(xs) if x.rank] for axis in axes]
    if op.opcode == "dot":
        left, right = (
            given[f"{side}_batch"] + given[f"{side}_contracting"] for side in ("lhs", "rhs")
        )
        return [[(0, a), (1, b)] for a, b in zip(left, right, strict=True)]
    if op.opcode == "scatter":
        at = len(xs) // 2
        index_axes = [axis for axis in range(xs[at].rank) if axis != given["index_vector_dim"]]
        update_axes = [a for a in range(xs[-1].rank) if a not in given["update_window_dims"]]
        pairs = zip(index_axes, update_axes, strict=True)
        return [[(at, a), *((i, b) for i in range(at + 1, len(xs)))] for a, b in pairs]
    return []
