"""Loops for a runtime that cannot stack what each trip yields."""

from __future__ import annotations

from hlo2graph import graph as g
from hlo2graph.graph import Node, Value


def yields_in_buffers(node: Node) -> list[Value]:
    """A `For` that writes what it yields into arrays that it carries."""
    (body,), count = node.graphs, len(node.inputs)

    def step(i: Value, *carried: Value) -> list[Value]:
        results = g.inline(body, i, *carried[:count])
        pairs = zip(carried[count:], results[count:], strict=True)
        return [
            *results[:count],
            *(g.DynamicUpdateSlice(rows, g.unsqueeze(y, 0), i, axes=(0,)) for rows, y in pairs),
        ]

    buffers = [g.full(y.shape, 0, y.dtype) for y in node.outputs[count:]]
    return g.for_loop(node.attrs["trips"], step, [*node.inputs, *buffers])
