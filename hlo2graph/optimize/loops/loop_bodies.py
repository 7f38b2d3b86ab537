"""Work that a loop's body need not do: what is the same on every trip, and what nothing reads.

Both edit lists of nodes directly, and `tidy` traces the result to make it a proper graph again.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from hlo2graph import graph as g
from hlo2graph.graph import Graph, Node, Value, sizes


def tidy(graph: Graph) -> Graph:
    return g.rewrite(hoist_invariants(drop_unread(graph)))


def hoist_invariants(graph: Graph) -> Graph:
    """What is the same on every trip is computed once, before the loop."""
    nodes = []
    for node in graph.nodes:
        graphs = []
        for inner in map(hoist_invariants, node.graphs):
            varying, staying = set(inner.inputs), []
            for step in inner.nodes:
                if node.op != "If" and varying.isdisjoint(step.inputs) and _is_movable(step):
                    nodes.append(step)
                else:
                    varying.update(step.outputs)
                    staying.append(step)
            graphs.append(dataclasses.replace(inner, nodes=staying))
        nodes.append(_edited(node, graphs=tuple(graphs)) if graphs else node)
    return dataclasses.replace(graph, nodes=nodes)


def _is_movable(node: Node) -> bool:
    """It must not be random, nor depend on a size that only the loop knows."""
    if not node.traits.pure:
        return False
    shapes = tuple(x.shape for x in (*node.inputs, *node.outputs))
    return all(var.name for var in sizes.variables((*node.attrs.values(), shapes)))


def _edited(node: Node, kept: Sequence[int] | None = None, **changes: Any) -> Node:
    """A stand-in for a loop or branch, with its own output values, until `g.rewrite` traces it."""
    edited = Node(node.op, node.inputs, node.attrs | changes, [], node.origin)
    edited.outputs = node.outputs
    if kept is not None:
        edited.outputs = tuple(node.outputs[i] for i in kept)
        edited.inputs = tuple(node.inputs[i] for i in kept if i < len(node.inputs))
    return edited


def drop_unread(graph: Graph) -> Graph:
    """A loop stops carrying and yielding values that no live result depends on."""
    live, nodes = set(graph.outputs), []
    for node in reversed(graph.nodes):
        if node.outputs and live.isdisjoint(node.outputs) and not node.attrs.get("defines"):
            continue
        if node.op in ("While", "For") and not node.attrs.get("defines"):
            node = _without_unread(node, live)
        if node.graphs:
            node = _edited(node, graphs=tuple(map(drop_unread, node.graphs)))
        live.update(node.reads())
        nodes.append(node)
    return dataclasses.replace(graph, nodes=nodes[::-1])


def _without_unread(node: Node, live: set[Value]) -> Node:
    *tests, body = node.graphs
    count = len(node.inputs)
    index, carried = (
        body.inputs[: len(body.inputs) - count],
        body.inputs[len(body.inputs) - count :],
    )
    position = {
        x: i for inputs in (carried, *(t.inputs for t in tests)) for i, x in enumerate(inputs)
    }
    makers = {y: inner for graph in node.graphs for inner in graph.nodes for y in inner.outputs}
    kept = {i for i, y in enumerate(node.outputs) if y in live}
    stack = [*(body.outputs[i] for i in kept), *(test.outputs[0] for test in tests)]
    for graph in node.graphs:  # what defines a size is read through attributes
        stack += [x for inner in graph.nodes if inner.attrs.get("defines") for x in inner.reads()]
    seen = set()
    while stack:
        if (x := stack.pop()) in seen:
            continue
        seen.add(x)
        if x in position:
            kept.add(position[x])
            stack.append(body.outputs[position[x]])
        elif x in makers:
            seen.update(makers[x].outputs)
            stack += makers[x].reads()
    order = sorted(kept)
    inputs = [i for i in order if i < count]
    graphs = [dataclasses.replace(t, inputs=tuple(t.inputs[i] for i in inputs)) for t in tests]
    outputs = tuple(body.outputs[i] for i in order)
    graphs += [Graph((*index, *(carried[i] for i in inputs)), body.nodes, outputs)]
    changes = {"shapes": tuple(node.attrs["shapes"][i] for i in order)} if tests else {}
    return _edited(node, order, graphs=tuple(graphs), **changes)
