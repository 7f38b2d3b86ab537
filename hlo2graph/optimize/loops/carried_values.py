"""A loop stops carrying what never changes, and a counted one gets its count."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

from hlo2graph import graph as g
from hlo2graph.graph import Graph, Node, Size, Value, sizes
from hlo2graph.graph.evaluate import known_sizes
from hlo2graph.hlo import dtypes
from hlo2graph.hlo.dtypes import S32, S64
from hlo2graph.optimize.driver import Rules, context, gave_up, is_kept
from hlo2graph.optimize.matching import number, with_number

invariants = Rules()
counting = Rules()

_DEEPEST_TEST = 3  # of nested conjunctions: a counter beside up to seven other conditions
_MOST_TRIPS = (1 << 63) - 1


@invariants.on("While")
def capture_invariants(node: Node) -> list[Value] | None:
    """A value that the body hands on as it is, such as a weight, is read from outside instead."""
    body = node.graphs[1]
    pairs = enumerate(zip(body.inputs, body.outputs, strict=True))
    moving = [i for i, (x, y) in pairs if y is not x and y is not node.inputs[i]]
    if len(moving) in (0, len(node.inputs)):
        return None

    def filled(values: Sequence[Value]) -> list[Value]:
        given = dict(zip(moving, values, strict=True))
        return [given.get(i, x) for i, x in enumerate(node.inputs)]

    def narrowed(graph: Graph, outputs: Sequence[int]) -> Graph:
        def run(*carried: Value) -> list[Value]:
            results = g.inline(graph, *filled(carried))
            return [results[i] for i in outputs]

        return g.trace(run, [Value(graph.inputs[i].dtype, graph.inputs[i].shape) for i in moving])

    graphs = narrowed(node.graphs[0], [0]), narrowed(body, moving)
    shapes = tuple(node.attrs["shapes"][i] for i in moving)
    return filled(g.apply(node, *(node.inputs[i] for i in moving), graphs=graphs, shapes=shapes))


@counting.on("While")
def count_trips(node: Node) -> list[Value] | None:
    """while i < n: i += 1 -> for. Every counter becomes arithmetic on the trip's number."""
    test, body = (g.prune(graph) for graph in node.graphs)
    if node.attrs["defines"]:
        return None
    steps = {i: step for i, step in enumerate(map(_step, body.inputs, body.outputs)) if step}
    own = test.own_values()
    counters = {test.inputs[i]: (node.inputs[i], step) for i, step in steps.items()}
    parts = list(conjuncts(test.outputs[0]))
    limits = [limit for part in parts if (limit := _trips(part, counters, own)) is not None]
    if len(limits) < len(parts) or any(inner.attrs.get("defines") for inner in test.nodes):
        return None
    trips = functools.reduce(sizes.minimum, limits)
    if trips == 0:
        return list(node.inputs)
    others = [i for i in range(len(node.inputs)) if i not in steps]

    def state(done: Value, carried: Sequence[Value]) -> list[Value]:
        values = dict(zip(others, carried, strict=True))
        for i, step in steps.items():
            values[i] = g.cast(done, node.inputs[i].dtype) * step + node.inputs[i]
        return [values[i] for i in range(len(node.inputs))]

    def trip(index: Value, *carried: Value) -> list[Value]:
        context().ranges[index] = 0, trips - 1
        results = g.inline(body, *state(index, carried))
        return [results[i] for i in others]

    final = g.for_loop(trips, trip, [node.inputs[i] for i in others]) if others else []
    return state(g.from_sizes(trips), final)


def _step(before: Value, after: Value) -> int:
    """What each trip adds to an integer scalar, if that is a constant, or else 0."""
    if before.rank or not dtypes.is_integer(before.dtype) or before.dtype.itemsize < 4:
        return 0
    if (found := with_number(after, "Add")) and found[0] is before:
        return int(found[1]) if abs(found[1]) < 1 << 31 else 0
    if after.op == "Sub" and after.inputs[0] is before and dtypes.is_signed(before.dtype):
        less = number(after.inputs[1]) or 0
        return -int(less) if abs(less) < 1 << 31 else 0
    return 0


def conjuncts(condition: Value, depth: int = _DEEPEST_TEST) -> Iterator[Value]:
    if condition.op == "And" and not depth:
        gave_up(condition, "nested conditions", _DEEPEST_TEST)
    if condition.op == "And" and depth:
        for part in condition.inputs:
            yield from conjuncts(part, depth - 1)
    else:
        yield condition


def _trips(test: Value, counters: dict[Value, tuple[Value, int]], own: set[Value]) -> Size | None:
    """For how many trips a comparison of a counter with a limit holds, unless the counter wraps."""
    if test.op not in ("Less", "LessOrEqual", "Greater", "GreaterOrEqual"):
        return None
    low, high = test.inputs if test.op.startswith("Less") else test.inputs[::-1]
    counter, limit, sign = (low, high, 1) if low in counters else (high, low, -1)
    if counter not in counters or (limit in own and limit.op != "FromSizes"):
        return None
    start, step = counters[counter]
    if step * sign < 0:
        return None
    slack = int(test.op.endswith("OrEqual"))
    first, last = _size(start), _size(limit)
    if isinstance(first, int) and isinstance(last, int):
        trips = max(0, -(-(sign * (last - first) + slack) // abs(step)))
        lowest, highest = dtypes.limits(counter.dtype)
        return trips if lowest <= first + trips * step <= highest and trips <= _MOST_TRIPS else None
    if abs(step) != 1 or slack or counter.dtype not in (S32, S64):
        return None
    if counter.dtype == S64 and (sign < 0 or not isinstance(first, int) or first < 0):
        return None  # the distance might not fit
    first, last = (
        g.bound_sizes(x, signed=True)[0] if size is None else size
        for x, size in ((start, first), (limit, last))
    )
    return sizes.maximum(sign * (last - first), 0)


def _size(x: Value) -> Size | None:
    values = None if is_kept(x) else known_sizes(x)
    return None if values is None else values.item()
