"""Drops the clamps, wrap-arounds and casts on an index that is known to be in range."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from hlo2graph import graph as g
from hlo2graph.graph import Node, Size, Value, sizes
from hlo2graph.graph.evaluate import SMALL, known_sizes
from hlo2graph.hlo import dtypes
from hlo2graph.hlo.dtypes import PRED, S32, S64, DType
from hlo2graph.optimize.driver import Rules, context, gave_up, is_kept
from hlo2graph.optimize.simplify.constants import known

rules = Rules()

_DEEPEST_INDEX = 12  # an index's own arithmetic, and then JAX's wrap-around, casts and clamp


def bounds(x: Value, depth: int = _DEEPEST_INDEX) -> tuple[Size, Size]:
    """A lowest and a highest value that no element of an integer array passes."""
    ranges = context().ranges
    if x not in ranges:
        found = _derived(x, depth - 1) if depth else gave_up(x, "steps", _DEEPEST_INDEX)
        ranges[x] = found if found and _cannot_wrap(found, x.dtype) else dtypes.limits(x.dtype)
    return ranges[x]


def magnitude(x: Value) -> int:
    """A size that no element passes, whatever its sign."""
    ends = bounds(x)
    return max(map(abs, sizes.static(ends) if sizes.is_static(ends) else dtypes.limits(x.dtype)))


def _derived(x: Value, depth: int) -> tuple[Size, Size] | None:
    if not is_kept(x) and (values := known_sizes(x)) is not None and values.size:
        if values.size == 1:
            return values.item(), values.item()
        return (values.min(), values.max()) if x.const is not None else None
    if x.node is None:
        return None
    if x.op == "Range":
        return 0, x.shape[0] - 1
    if x.traits.locates:
        return 0, x.inputs[0].shape[x.attrs["axis"]] - 1
    if x.op == "Cast" and not dtypes.is_integer(x.inputs[0].dtype):
        return (0, 1) if x.inputs[0].dtype == PRED else None
    if x.op == "Cast" or (x.traits.moves and len(x.node.data) == 1):
        return bounds(x.inputs[0], depth)
    if x.op in ("Add", "Sub"):
        (a, b), (c, d) = (bounds(y, depth) for y in x.inputs)
        return (a + c, b + d) if x.op == "Add" else (a - d, b - c)
    if not (x.op in _ENDS or x.traits.moves) or len(x.inputs) > SMALL:
        return None
    ends = [end for y in x.node.data for end in bounds(y, depth)]
    if not sizes.is_static(tuple(ends)):
        return None
    return _ENDS.get(x.op, _hull)(*sizes.static(tuple(ends)))


def _hull(*ends: int) -> tuple[int, int]:
    return min(ends), max(ends)


def _quotient(top: int, bottom: int) -> int:
    return top // bottom if top >= 0 else -(-top // bottom)


# From the ends of the operands, a to b, c to d and e to f, those of the result.
_ENDS: dict[str, Callable[..., tuple[int, int] | None]] = {
    "Neg": lambda a, b: (-b, -a),
    "Mul": lambda a, b, c, d: _hull(a * c, a * d, b * c, b * d),
    "Max": lambda a, b, c, d: (max(a, c), max(b, d)),
    "Min": lambda a, b, c, d: (min(a, c), min(b, d)),
    "Clip": lambda a, b, c, d, e, f: (min(max(a, c), e), min(max(b, d), f)),
    "Div": lambda a, b, c, d: (_quotient(a, c), _quotient(b, c)) if c == d > 0 else None,
    "Rem": lambda a, b, c, d: (max(min(a, 0), 1 - d), min(max(b, 0), d - 1)) if c > 0 else None,
    "BitwiseAnd": lambda a, b, c, d: (0, d) if c >= 0 else (0, b) if a >= 0 else None,
    "ShiftRight": lambda a, b, c, d: (a >> c, b >> c) if 0 <= c == d < 64 else None,
}


def _cannot_wrap(ends: tuple[Size, Size], dtype: DType) -> bool:
    """A dimension of the model's inputs is taken to fit in s32, with room for a small offset."""
    low, high = dtypes.limits(dtype)

    def fits(end: Size) -> bool:
        if isinstance(end, int):
            return bool(low <= end <= high)
        modest = all(abs(factor) <= (1 if atoms else 1 << 20) for atoms, factor in end.terms)
        return modest and dtype in (S32, S64) and all(var.name for var in sizes.variables(end))

    return all(map(fits, ends))


def _at_most(a: Value, b: Value, margin: int = 0) -> bool:
    return sizes.never_negative(bounds(b)[0] - bounds(a)[1] - margin)


@rules.on("Max", "Min")
def idle_clamp(node: Node) -> Value | None:
    if dtypes.is_integer(node.output.dtype):
        for low, high in (node.inputs, node.inputs[::-1]):
            if _at_most(low, high):
                return g.Expand(high if node.op == "Max" else low, shape=node.output.shape)
    return None


@rules.on("Clip")
def idle_clip(node: Node) -> Value | None:
    x, low, high = node.inputs
    return x if dtypes.is_integer(x.dtype) and _at_most(low, x) and _at_most(x, high) else None


@rules.on("Less", "LessOrEqual", "Greater", "GreaterOrEqual")
def settled_comparison(node: Node) -> Value | None:
    a, b = node.inputs if node.op.startswith("Less") else node.inputs[::-1]
    if not dtypes.is_integer(a.dtype):
        return None
    strictly = int(not node.op.endswith("OrEqual"))
    if _at_most(a, b, strictly):
        return g.full(node.output.shape, True, PRED)
    return g.full(node.output.shape, False, PRED) if _at_most(b, a, 1 - strictly) else None


@rules.on("Equal")
def never_equal(node: Node) -> Value | None:
    a, b = node.inputs
    if dtypes.is_integer(a.dtype) and (_at_most(a, b, 1) or _at_most(b, a, 1)):
        return g.full(node.output.shape, False, PRED)
    return None


@rules.on("Div", "Rem")
def settled_quotient(node: Node) -> Value | None:
    """Such as the quotient and the remainder of what is below the divisor."""
    (x, divisor), y = node.inputs, node.output
    if not dtypes.is_integer(y.dtype):
        return None
    if node.op == "Rem" and sizes.never_negative(bounds(x)[0]) and _at_most(x, divisor, 1):
        return g.Expand(x, shape=y.shape)
    low, high = bounds(y)
    return g.full(y.shape, low, y.dtype) if low == high else None


@rules.on("ShiftRight")
def shifted_to_nothing(node: Node) -> Value | None:
    """As the high half of the 64-bit counters of random bits is."""
    x, amount = node.inputs[0], g.scalar(node.inputs[1])
    source = x.inputs[0] if x.op == "Cast" and x.inputs[0].dtype == S64 else x
    low, high = bounds(source)
    fits = (
        high >> amount == 0 if isinstance(high, int) and isinstance(amount, int) else amount == 32
    )
    return g.full(node.output.shape, 0, x.dtype) if fits and sizes.never_negative(low) else None


@rules.on("Cast")
def cast_that_lost_nothing(node: Node) -> Value | None:
    (x,) = node.inputs
    if x.op == "Cast" and all(dtypes.is_integer(y.dtype) for y in (x, x.inputs[0])):
        return g.merged_casts(node, fits=_cannot_wrap(bounds(x.inputs[0]), x.dtype))
    return None


@rules.on("Gather")
def row_of_a_range(node: Node) -> Value | None:
    """arange(n)[i] -> i, as in a scan over the positions."""
    table, index = node.inputs
    if table.rank != 1 or not dtypes.is_integer(table.dtype):
        return None
    array = known(table)
    counts = array is not None and np.array_equal(array, np.arange(len(array)))
    return g.cast(index, table.dtype) if counts or table.op == "Range" else None


@rules.on("Slice")
def no_spare_row(node: Node) -> Value | None:
    """A scatter sends dropped updates to a spare row, which is then cut off.

    It needs none if it drops nothing, or if it sets a single row, which it can set to what it was.
    """
    match node.inputs:
        case [Value("ScatterRows", [Value("Pad", [x, _], edges), rows, updates], attrs)]:
            if any(edges["low"] + edges["high"][1:] + node.attrs["starts"]):
                return None
            if node.attrs["stops"] != x.shape:
                return None
            last = x.shape[0] - 1
            if sizes.never_negative(last - bounds(rows)[1]):
                return g.ScatterRows(x, rows, updates, **attrs)
            if rows.shape == (1,) and attrs["reduction"] == "set" and sizes.never_negative(last):
                row = g.Reshape(rows, shape=())
                at = g.Min(row, last)
                new = g.Where(row <= last, updates, g.unsqueeze(g.Gather(x, at, axis=0), 0))
                return g.DynamicUpdateSlice(x, new, at, axes=(0,))
    return None


@rules.on("ScatterRows")
def single_row_as_update(node: Node) -> Value | None:
    x, rows, updates = node.inputs
    if rows.shape == (1,) and node.attrs["reduction"] == "set" and x.op != "Pad":
        return g.DynamicUpdateSlice(x, updates, g.Reshape(rows, shape=()), axes=(0,))
    return None
