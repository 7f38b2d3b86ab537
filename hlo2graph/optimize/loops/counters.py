"""The range of a counter in a loop that may also end early, so that its checks can be dropped."""

from __future__ import annotations

from hlo2graph import graph as g
from hlo2graph.graph import Node, Value
from hlo2graph.hlo import dtypes
from hlo2graph.optimize.driver import Rules, context
from hlo2graph.optimize.loops.carried_values import conjuncts
from hlo2graph.optimize.matching import with_number
from hlo2graph.optimize.simplify.ranges import bounds

rules = Rules()


@rules.on("While")
def bounded_counters(node: Node) -> tuple[Value, ...] | None:
    """In `while i < n and ...: i += 1`, the body sees `i` between its start and `n - 1`."""
    test, body = node.graphs[0], g.prune(node.graphs[1])
    state = context()
    # Tracing the body again offers its loops again: once for each level is enough.
    if bounded_counters in state.running[:-1] or node.attrs["defines"]:
        return None
    limits = {y.inputs[0]: y.inputs[1] for y in conjuncts(test.outputs[0]) if y.op == "Less"}
    inputs = [Value(x.dtype, x.shape) for x in body.inputs]
    for start, tested, x, y, new in zip(
        node.inputs, test.inputs, body.inputs, body.outputs, inputs, strict=True
    ):
        counts = dtypes.is_integer(x.dtype) and not x.rank and with_number(y, "Add") == (x, 1)
        if counts and tested in limits:
            low, high = bounds(start)[0], bounds(limits[tested])[1]
            if isinstance(low, int) and isinstance(high, int) and 0 <= low < high:
                state.ranges[new] = low, high - 1
    if not any(x in state.ranges for x in inputs):
        return None
    again = g.trace(lambda *carried: g.inline(body, *carried), inputs)
    return g.apply(node, *node.inputs, graphs=(test, again))
