"""A short loop with a known count -> its trips, one after another.

That saves the loop's own cost, and lets all that depends only on the trip's number be folded.
"""

from __future__ import annotations

from collections import Counter

from hlo2graph import graph as g
from hlo2graph.graph import Graph, Node, Value
from hlo2graph.graph.rewrite import Replayer
from hlo2graph.optimize.matching import is_light

# What one loop may cost: this many nodes add about 0.1 s to a conversion and 50 kB to a file.
_MOST_NODES = 512
# A longer loop would make the model hard to read, and the cost of entering it no longer shows.
_MOST_TRIPS = 16
_SPARE_NODES = 16 * _MOST_NODES  # what all loops together may add, beyond doubling the graph


def short_loops(graph: Graph) -> Graph:
    """All loops up to one size are unrolled, so that equal loops are treated alike."""
    size, limit = _size(graph, 0), _MOST_NODES
    while _size(graph, limit) > 2 * size + _SPARE_NODES:
        limit //= 2

    def rule(node: Node) -> list[Value] | None:
        if node.op != "For":
            return None
        body = g.prune(node.graphs[0])
        is_short = _is_short(node, _size(body, 0), limit)
        return unrolled(node) if is_short and _gains(node, body) else None

    return g.rewrite(graph, rule)


def can_unroll(node: Node) -> bool:
    """A size that is found in the body would have a new value on each trip, under one name."""
    if node.op != "For" or not isinstance(node.attrs["trips"], int) or node.attrs["trips"] < 1:
        return False
    return not any(inner.attrs.get("defines") for inner in node.graphs[0].walk())


def unrolled(node: Node) -> list[Value]:
    """The outputs of a loop that `can_unroll`, traced trip by trip."""
    body = g.prune(node.graphs[0])
    carried, yielded, reads = list(node.inputs), [], Counter(body.reads())
    for index in range(node.attrs["trips"]):
        # Every node is made anew, so that a random one gives other numbers on each trip.
        replayer = Replayer(lambda inner, operands: g.apply(inner, *operands), reads)
        results = replayer.run(body, [g.from_sizes(index), *carried])
        carried = results[: len(carried)]
        yielded.append(results[len(carried) :])
    return [*carried, *(g.stack(rows, 0) for rows in zip(*yielded, strict=True))]


def _is_short(node: Node, body_size: int, limit: int) -> bool:
    trips = node.attrs.get("trips")
    if not isinstance(trips, int) or trips > _MOST_TRIPS:
        return False
    return (trips == 1 or trips * (body_size + 1) <= limit) and can_unroll(node)


def _gains(node: Node, body: Graph) -> bool:
    """Whether there is a count to fold, or the work is so light that the loop's cost shows."""
    counts = (x.const is not None and not x.rank and x.dtype.kind == "i" for x in node.inputs)
    return body.inputs[0] in body.reads() or any(counts) or all(map(is_light, body.reads()))


def _size(graph: Graph, limit: int) -> int:
    """The number of nodes, at most, once each loop within `limit` is unrolled."""
    total = 0
    for node in graph.nodes:
        inside = sum(_size(inner, limit) for inner in node.graphs)
        total += (inside + 1) * (node.attrs["trips"] if _is_short(node, inside, limit) else 1)
    return total
