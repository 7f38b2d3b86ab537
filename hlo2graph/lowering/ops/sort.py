"""Sort and top-k: by keys where the comparator compares keys, else by a sorting network."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from hlo2graph import graph as g
from hlo2graph.graph import Graph, Size, Value
from hlo2graph.hlo import Instruction, dtypes
from hlo2graph.lowering import vectorize
from hlo2graph.lowering.ops.elementwise import total_order_key
from hlo2graph.lowering.registry import Function, Tree, lowers, result_shape

_DESCENDS = {"Less": False, "LessOrEqual": False, "Greater": True, "GreaterOrEqual": True}


@lowers("topk")
def topk(op: Instruction, x: Value, *, k: int, largest: bool) -> Tree:
    values, indices = top_k(x, x.rank - 1, k, largest)
    return values, g.cast(indices, result_shape(op, 1).dtype)


@lowers("dynamic-topk")
def dynamic_topk(op: Instruction, x: Value, k: Value) -> Tree:
    values, indices = top_k(x, x.rank - 1, g.to_sizes(k)[0], largest=True)
    return values, g.cast(indices, result_shape(op, 1).dtype)


def top_k(x: Value, axis: int, k: Size, largest: bool) -> tuple[Value, Value]:
    key = total_order_key(x) if dtypes.is_float(x.dtype) else x
    indices = g.TopK(key, axis=axis, k=k, largest=largest)
    return g.GatherElements(x, indices, axis=axis), indices


@lowers("sort")
def sort_(op: Instruction, *operands: Value, to_apply: Function, dimension: int) -> Tree:
    return tuple(sort(operands, dimension, to_apply))


def sort(operands: Sequence[Value], axis: int, comparator: Function) -> list[Value]:
    shape = operands[0].shape
    if 0 in shape or shape[axis] == 1:
        return list(operands)
    graph = vectorize.traced(comparator)
    keys = None
    if all(node.op in g.ELEMENTWISE for node in graph.nodes):
        keys = _keys(graph, graph.outputs[0])
    order = _network(comparator, operands, axis) if keys is None else None
    for key, descends in reversed(keys or []):
        selector = g.prune(Graph(graph.inputs[::2], graph.nodes, (key,)))
        column = g.Expand(g.inline(selector, *operands)[0], shape=shape)
        if dtypes.is_float(column.dtype):  # XLA leaves open where a plain comparison puts NaN
            column = g.Where(g.IsNaN(column), np.inf, column)
        if order is not None:
            column = g.GatherElements(column, order, axis=axis)
        step = g.TopK(column, axis=axis, k=shape[axis], largest=descends)
        order = step if order is None else g.GatherElements(order, step, axis=axis)
    assert order is not None
    return [g.GatherElements(x, order, axis=axis) for x in operands]


def _keys(graph: Graph, less: Value) -> list[tuple[Value, bool]] | None:
    """If `less` compares keys lexicographically: each key of the left side, and if it descends."""
    match less:
        case Value(name, [a, b]) if name in _DESCENDS:
            for left, right, swapped in ((a, b, False), (b, a, True)):
                if _mirrors(graph, left, right):
                    return [(left, _DESCENDS[name] != swapped)]
        case Value(
            "Or", [Value("Less" | "Greater") as first, Value("And", [Value("Equal") as tie, rest])]
        ) | Value("Where", [Value("Equal") as tie, rest, first]):
            head, tail = _keys(graph, first), _keys(graph, rest)
            if head and tail and set(tie.inputs) == set(first.inputs):
                return head + tail
    return None


def _mirrors(graph: Graph, left: Value, right: Value) -> bool:
    """Whether `left` is to the left element what `right` is to the right one."""
    twins = dict(zip(graph.inputs[::2], graph.inputs[1::2], strict=True))

    @functools.cache
    def same(a: Value, b: Value) -> bool:
        if a.node is None:
            return twins.get(a) is b or (a is b and a.const is not None)
        return (a.op, a.attrs) == (b.op, b.attrs) and all(map(same, a.inputs, b.inputs))

    return same(left, right)


def _network(comparator: Function, xs: Sequence[Value], axis: int) -> Value:
    """The stable order, by a bitonic network: log² n rounds that each compare all pairs at once.

    Every comparison puts the lesser element first, so places past the end can just be left out.
    """
    shape, size = xs[0].shape, xs[0].shape[axis]
    place = g.Range(size=size)

    def less(a: Value, b: Value) -> Value:
        sides = (g.GatherElements(x, side, axis=axis) for x in xs for side in (a, b))
        return vectorize.each(comparator, *sides)[0]

    def exchange(block: Value, span: Value, order: Value) -> list[Value]:
        within = g.Rem(place, span)
        across = g.Where(g.Equal(span, block), span - 1 - within, g.Rem(within + span / 2, span))
        partner = place - within + across
        partner = g.Where(partner < size, partner, place)
        a, b = (g.Gather(order, end(place, partner), axis=axis) for end in (g.Min, g.Max))
        forward, backward = less(a, b), less(b, a)
        swap = g.Where(forward ^ backward, backward, b < a)
        order = g.Where(swap, g.Gather(order, partner, axis=axis), order)
        merged = g.Equal(span, 2)
        return [g.Where(merged, block * 2, block), g.Where(merged, block * 2, span / 2), order]

    start = [g.from_sizes(2), g.from_sizes(2), g.Expand(g.positions(shape, axis), shape=shape)]
    return g.while_loop(lambda block, *_: block < 2 * size, exchange, start)[2]
