"""Rotary position embeddings."""

from __future__ import annotations

import itertools

import numpy as np

from hlo2graph import graph as g
from hlo2graph.graph import Node, Value, sizes
from hlo2graph.graph.sizes import Sizes
from hlo2graph.optimize.driver import Rules, gave_up, is_private, may_fuse
from hlo2graph.optimize.matching import either, multiples
from hlo2graph.optimize.simplify.constants import known
from hlo2graph.optimize.views.axes import View

rules = Rules()

_DEEPEST_TABLE = 10  # from the joined angles to a layer: a cosine, a scale, casts, a lookup, moves


@rules.on("Concat")
def by_halves(node: Node) -> Value | None:
    """Concat(a * cos - b * sin, b * cos + a * sin), where x is Concat(a, b)."""
    y = node.output
    if not _joins_halves(y) or not all(map(is_private, node.inputs)):
        return None
    first, second = map(View.of, node.inputs)
    if (first.op, second.op) != ("Sub", "Add"):
        return None
    for (a, cos), (b, sin) in itertools.product(*map(_factors, first.inputs)):
        added = {frozenset(x.inputs) for x in second.inputs if x.op == "Mul"}
        if (
            added == {frozenset([b, cos]), frozenset([a, sin])}
            and (x := _whole(a, b, y)) is not None
        ):
            return _rotated(y, x, cos, sin)
    return None


@rules.on("Add", needs=["Concat"])
def by_rotated_half(node: Node) -> Value | None:
    """x * Concat(cos, cos) + Concat(-b, a) * Concat(sin, sin), where x is Concat(a, b)."""
    y = node.output
    joins = (g.unmoved(z) for x in node.inputs for z in g.unmoved(x).inputs)
    joined = next(filter(_joins_halves, joins), None)
    if joined is None or not (total := View.of(y).reshaped(joined.shape)) or total.op != "Add":
        return None
    minus, a = map(View.of, joined.inputs)
    b = next((x for factor, x in multiples(minus) if factor == -1), None)
    if b is None or (x := _whole(a, b, joined)) is None:
        return None
    for terms in (total.inputs, total.inputs[::-1]):
        for (same, cos), (turned, sin) in itertools.product(*map(_factors, terms)):
            is_match = same == View.of(x) and turned == View.of(joined)
            if is_match and (half := _first_half(cos)) and (other := _first_half(sin)):
                return _rotated(y, x, half, other)
    return None


def _joins_halves(y: Value) -> bool:
    is_pair = y.op == "Concat" and len(y.inputs) == 2 and y.attrs["axis"] == y.rank - 1
    return is_pair and y.inputs[0].shape == y.inputs[1].shape and isinstance(y.shape[-1], int)


def _factors(y: View) -> list[tuple[View, View]]:
    return list(either(y, "Mul")) if y.is_private else []


def _whole(a: View, b: View, like: Value) -> Value | None:
    """The value of which these are the halves, or the even and the odd elements."""
    if (a.op, b.op) != ("Slice", "Slice") or a.source.inputs != b.source.inputs:
        return None
    (x,), half = a.source.inputs, like.shape[-1] // 2
    if any(
        z.is_reordered or z.constant_axes or z.source.shape[:-1] != x.shape[:-1] for z in (a, b)
    ):
        return None
    cuts = [(z.source.attrs["starts"][-1], z.source.attrs["steps"][-1]) for z in (a, b)]
    length = a.source.shape[-1]
    are_halves = cuts == [(0, 1), (half, 1)] and length == half
    alternate = cuts == [(0, 2), (1, 2)] and half == 1
    if not (are_halves or alternate):
        return None
    if x.shape[-1] == 2 * length:
        return g.Reshape(x, shape=like.shape)
    is_front = length == half and sizes.never_negative(x.shape[-1] - 2 * half)
    return g.Reshape(g.narrow(x, x.rank - 1, 0, 2 * half), shape=like.shape) if is_front else None


def _first_half(table: View) -> View | None:
    """That of the last axis, if the second is the same."""
    last, half = len(table.shape) - 1, table.shape[-1] // 2
    if last not in table.constant_axes and not _repeats(table.value(), 0, half):
        return None
    y = table.value()
    y = y if last in table.constant_axes else g.narrow(y, y.rank - 1, 0, half)
    return View.of(g.Expand(y, shape=(*table.shape[:-1], half)))


def _repeats(x: Value, start: g.Size, count: g.Size, depth: int = _DEEPEST_TABLE) -> bool:
    """Whether the `count` columns from `start` on come twice in a row."""
    if x.shape[-1:] in ((), (1,)):
        return True
    if (array := known(x)) is not None:
        first, second = np.split(array[..., start : start + 2 * count], 2, -1)
        return np.array_equal(first, second)
    if depth == 0:
        return bool(gave_up(x, "steps from the angles", _DEEPEST_TABLE))
    last, inputs = x.rank - 1, x.inputs
    match x.op:
        case "Concat" if x.attrs["axis"] == last:
            return (
                start == 0
                and len(inputs) == 2
                and inputs[0] is inputs[1]
                and x.shape[-1] == 2 * count
            )
        case "Slice" if x.attrs["steps"][-1] == 1 and isinstance(x.attrs["starts"][-1], int):
            start += x.attrs["starts"][-1]
        case "Gather" if x.attrs["axis"] < inputs[0].rank - 1:
            inputs = inputs[:1]
        case "DynamicSlice" if last not in x.attrs["axes"]:
            inputs = inputs[:1]
        case "Transpose" if x.attrs["perm"][-1] == last:
            pass
        case "Reshape" | "Expand" if inputs[0].shape[-1:] == x.shape[-1:]:
            pass
        case _ if not x.traits.elementwise:
            return False
    return all(_repeats(y, start, count, depth - 1) for y in inputs)


def _rotated(y: Value, x: Value, cos: View, sin: View) -> Value | None:
    """Any run of axes that share their angles serves as the heads. Pairs of two are interleaved."""
    interleaved = x.shape[-1] == 2 and x.rank > 1
    rank = x.rank - 1 - interleaved
    if (
        0 in x.shape
        or not isinstance(half := cos.shape[rank], int)
        or not may_fuse(y, "RotaryEmbedding")
    ):
        return None
    shared = {i for i in range(rank) if i in cos.constant_axes and i in sin.constant_axes}
    stop = start = max(shared, default=0) + bool(shared)
    while start and (start - 1 in shared or x.shape[start - 1] == 1):
        start -= 1
    parts: Sizes = tuple(
        map(sizes.product, (x.shape[:start], x.shape[start:stop], x.shape[stop:rank]))
    )
    kept = [*range(start), *range(stop, rank + 1)]
    tables = (
        g.Reshape(z.taken(kept).whole(), shape=(parts[0], parts[2], half)) for z in (cos, sin)
    )
    result = g.RotaryEmbedding(
        g.Reshape(x, shape=(*parts, 2 * half)), *tables, interleaved=interleaved
    )
    return g.Reshape(result, shape=y.shape)
