"""Checks the range of a carried index once, before the loop, if each later one is known to fit.

A decoder's token comes from an argmax on every trip but the first. So the loop carries the checked
token, and the rules of `ranges` drop the checks that have moved to the end of its body.
"""

from __future__ import annotations

from collections import Counter

from hlo2graph import graph as g
from hlo2graph.graph import Graph, Node, Value
from hlo2graph.graph.rewrite import Replayer
from hlo2graph.hlo import dtypes
from hlo2graph.optimize.driver import Rules, context
from hlo2graph.optimize.simplify.ranges import bounds

rules = Rules()

_CHECKS = {
    *("Less", "LessOrEqual", "Greater", "GreaterOrEqual", "And"),
    *("Add", "Where", "Min", "Max", "Clip", "Cast", "Reshape"),
}


@rules.on("For")
def carry_checked(node: Node) -> list[Value] | None:
    body = g.prune(node.graphs[0])
    for i, (x, y) in enumerate(zip(body.inputs[1:], body.outputs, strict=False)):
        if dtypes.is_integer(x.dtype) and bounds(y) != dtypes.limits(x.dtype):
            checks = _checks(body, x)
            if y not in checks.outputs and _count_left(checks, y) < len(checks.nodes):
                return _carrying(node, body, checks, i)
    return None


def _checks(body: Graph, x: Value) -> Graph:
    """The steps on nothing but `x` and numbers. They return what the rest of the body reads."""
    derived, steps = {x}, []
    for node in body.nodes:
        operands = {y for y in node.inputs if y.const is None or y.rank}
        if node.op in _CHECKS and operands and operands <= derived:
            derived.add(node.output)
            steps.append(node)
    outside = Counter(body.reads()) - Counter(y for node in steps for y in node.inputs)
    return Graph((x,), steps, tuple(node.output for node in steps if node.output in outside))


def _count_left(checks: Graph, y: Value) -> int:
    """How many of the steps a value in the range of `y` still needs."""
    like = Value(y.dtype, y.shape)
    context().ranges[like] = bounds(y)
    return len(g.prune(g.trace(lambda x: g.inline(checks, x), [like])).nodes)


def _carrying(node: Node, body: Graph, checks: Graph, i: int) -> list[Value]:
    """The loop that also carries the checks' results, ahead of its own values."""
    count = len(checks.outputs)

    def trip(index: Value, *carried: Value) -> list[Value]:
        given = {y.node: [x] for y, x in zip(checks.outputs, carried, strict=False)}
        replayer = Replayer(lambda inner, _: given.get(inner), Counter(body.reads()))
        results = replayer.run(body, [index, *carried[count:]])
        return [*g.inline(checks, results[i]), *results]

    first = g.inline(checks, node.inputs[i])
    return g.for_loop(node.attrs["trips"], trip, [*first, *node.inputs])[count:]
