"""A scan over stacked weights -> its layers, one after another.

In a loop, each trip copies its weights out of the stack, and neither a runtime nor a quantizer
sees a constant matrix that it could prepare.
"""

from __future__ import annotations

from collections.abc import Sequence

from hlo2graph import graph as g
from hlo2graph.graph import Graph, Node, Value
from hlo2graph.optimize.driver import context, is_kept
from hlo2graph.optimize.loops import scans, unroll
from hlo2graph.optimize.simplify.constants import NODE_BYTES

_PRODUCTS = g.ops_where(lambda op: op.bilinear and not op.elementwise)


def unstack(graph: Graph) -> Graph:
    if context().settings.keep_weights:  # such a target keeps the scan, or takes it apart itself
        return graph
    layers: dict[tuple[Value, int], dict[int, Value]] = {}  # two scans may share one stack

    def rule(node: Node) -> Value | Sequence[Value] | None:
        if unroll.can_unroll(node) and (stacks := _stacks(node)):
            for key in stacks:
                layers.setdefault(key, {})
            return scans.yield_rows(node) or unroll.unrolled(node)
        if (
            node.op != "Gather"
            or (found := layers.get((node.inputs[0], node.attrs["axis"]))) is None
        ):
            return None
        (stack, at), before = node.inputs, (slice(None),) * node.attrs["axis"]
        if stack.const is None or at.const is None or at.rank:
            return None
        index, name = int(at.const), stack.name and f"{stack.name}.{at.const}"
        return found.setdefault(index, g.constant(stack.const[(*before, index)], name=name))

    return g.rewrite(graph, rule)


def _stacks(node: Node) -> list[tuple[Value, int]]:
    """The constants that a scan of products steps through, and the axis of each.

    They must outweigh the nodes of the body, so that the file and the time to convert it stay in
    proportion to the source. That also tells layers from a filter's steps through small matrices.
    """
    body, trips = g.prune(node.graphs[0]), node.attrs["trips"]
    stacks = {
        (table, inner.attrs["axis"]): inner.output
        for inner in body.nodes
        if inner.op == "Gather" and (table := inner.inputs[0]).const is not None
        if not is_kept(table) and inner.inputs[1].rank == 0
        if scans.visited(inner.inputs[1], body.inputs[0], trips, table.shape[inner.attrs["axis"]])
    }
    fixed = set(stacks.values())
    for inner in body.nodes:  # such as a weight that is cast, scaled or turned
        if all(x in fixed or x.const is not None for x in inner.inputs) and not inner.graphs:
            fixed.update(inner.outputs if inner.op not in _PRODUCTS else ())
    products = (inner.inputs[:2] for inner in body.nodes if inner.op in _PRODUCTS)
    is_layer = any(
        set(pair) & fixed and all(x in fixed or x.const is None for x in pair) for pair in products
    )
    weight = sum(
        table.const.nbytes // table.const.shape[axis]
        for table, axis in stacks
        if table.const is not None
    )
    return [*stacks] if is_layer and weight >= NODE_BYTES * sum(1 for _ in body.walk()) else []
