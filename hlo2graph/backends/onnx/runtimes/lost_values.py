"""The results of loops and branches that OpenVINO loses. The default file guards them too."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from hlo2graph import graph as g
from hlo2graph.graph import Graph, Node, Value, sizes
from hlo2graph.hlo.dtypes import S64
from hlo2graph.options import Options


def keep_initial_values(graph: Graph, options: Options) -> Graph:
    """After no trips, it gives garbage for a carried value that the body does not read."""

    def or_initial(loop: Node, results: Sequence[Value]) -> list[Value]:
        if loop.op == "While":
            (runs,) = g.inline(loop.graphs[0], *loop.inputs)
        else:
            runs = g.as_value(loop.attrs["trips"], S64) > 0
        unread, pairs = _unread(loop), enumerate(results)
        return [g.Where(runs, y, loop.inputs[i]) if i in unread else y for i, y in pairs]

    return _wrapped(graph, _unread, or_initial)


def keep_results(graph: Graph, options: Options) -> Graph:
    """On its first run at a size, it frees a branch's dynamic result to make room for later values.

    It makes such room only as far as the next op whose shape depends on a value, as this copy's
    does. It may take a static shape for dynamic, but only its own file pays for that.
    """

    def at_risk(y: Value) -> bool:
        return y.rank > 0 if options.runtime == "openvino" else not sizes.is_static(y.shape)

    def copied(branch: Node, results: Sequence[Value]) -> list[Value]:
        (one,) = g.bound_sizes(g.Max(g.cast(branch.inputs[0], S64), 1))
        return [
            g.Reshape(g.Expand(y, shape=(one, *y.shape)), shape=y.shape) if at_risk(y) else y
            for y in results
        ]

    return _wrapped(graph, lambda node: node.op == "If" and any(map(at_risk, node.outputs)), copied)


def _wrapped(
    graph: Graph,
    applies: Callable[[Node], object],
    wrap: Callable[[Node, Sequence[Value]], list[Value]],
) -> Graph:
    done: set[Graph] = set()

    def rule(node: Node) -> list[Value] | None:
        if not applies(node) or node.graphs[-1] in done:
            return None
        done.add(node.graphs[-1])
        return wrap(node, g.apply(node, *node.inputs))

    return g.rewrite(graph, rule) if any(map(applies, graph.walk())) else graph


def _unread(node: Node) -> list[int]:
    """The places of the carried values that a loop's body ignores, if it may make no trip."""
    if node.op not in ("While", "For") or node.attrs.get("defines"):
        return []
    if isinstance(trips := node.attrs.get("trips"), int) and trips > 0:
        return []
    body = node.graphs[-1]
    read = set(body.reads())
    return [i for i, x in enumerate(body.inputs[node.op == "For" :]) if x not in read]
