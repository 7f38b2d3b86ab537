"""A recurrent layer runs backward by itself, and both ways at once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from hlo2graph import graph as g
from hlo2graph.graph import Graph, Node, Value
from hlo2graph.optimize.driver import Rules
from hlo2graph.optimize.simplify.constants import stored
from hlo2graph.optimize.views.axes import View

rules = Rules()

LAYERS = ("LSTM", "GRU")


def _unflipped(y: Value, axis: int) -> Value | None:
    """`x`, if `y` is that with this axis reversed, before or after any moves."""
    view = View.of(y)
    if view.op != "Flip" or view.source.attrs["axes"] != (view.source_axis(axis),):
        return None
    return g.Expand(view.moved(view.source.inputs[0]), shape=y.shape)


@rules.on(*LAYERS)
def backward(node: Node) -> Sequence[Value] | None:
    """LSTM(Flip(x)) -> Flip(LSTM(x, direction="reverse"))."""
    if node.attrs["direction"] != "forward" or (xs := _unflipped(node.inputs[0], 0)) is None:
        return None
    steps, *states = g.apply(node, xs, *node.inputs[1:], direction="reverse")
    return [g.Flip(steps, axes=[0]), *states]


@rules.on("Flip")
def flipped_back(node: Node) -> Value | None:
    axis, *others = node.attrs["axes"]
    return None if others else _unflipped(node.inputs[0], axis)


def pair(graph: Graph) -> Graph:
    """Two layers that read one sequence in opposite directions -> a bidirectional one."""
    partners: dict[Node, Node] = {}
    for inner in graph.scopes():
        waiting: dict[Any, Node] = {}
        for node in (node for node in inner.nodes if node.op in LAYERS):
            key = node.op, node.inputs[0], node.inputs[2].shape, node.attrs.get("late_reset")
            first = waiting.setdefault(key, node)
            opposed = {first.attrs["direction"], node.attrs["direction"]} == {"forward", "reverse"}
            if opposed and all(x.node is None or x in first.inputs for x in node.inputs):
                partners[waiting.pop(key)] = node
    made: dict[Node, Sequence[Value]] = {}

    def step(node: Node, inputs: tuple[Value, ...]) -> Sequence[Value] | None:
        if (other := partners.get(node)) is not None:
            new = dict(zip(node.inputs, inputs, strict=True))
            both = sorted([node, other], key=lambda one: one.attrs["direction"])
            columns = zip(*([new.get(x, x) for x in one.inputs[1:]] for one in both), strict=True)
            joined = (stored(g.Concat(*column, axis=0)) for column in columns)
            ys = g.apply(node, inputs[0], *joined, direction="bidirectional")
            for i, one in enumerate(both):
                made[one] = [g.narrow(y, y.rank - 3, i, i + 1) for y in ys]
        return made.get(node)

    return g.rewrite(graph, step=step) if partners else graph
