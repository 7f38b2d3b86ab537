"""Where XNNPACK, the delegate that LiteRT applies unasked, departs from the builtin kernels."""

from __future__ import annotations

from hlo2graph import graph as g
from hlo2graph.graph import Graph, Node, Value, contracts, sizes
from hlo2graph.graph.contracts import Contract
from hlo2graph.graph.needs import Need

# LiteRT gives no delegate a subgraph whose name starts like this. XNNPACK needs that where an array
# may be empty, and where the model computes a shape as it runs.
UNDELEGATED = "VALIDATION:"


def may_fail_on(graph: Graph) -> bool:
    """It cannot reshape to an empty array."""
    return any(map(may_be_empty, graph.reads()))


def may_be_empty(x: Value) -> bool:
    """Each size of the model's inputs is at least 1."""
    return any(sizes.positive_part(size - 1) != size - 1 for size in x.shape)


def _log_of_one_plus(x: Value, otherwise: Value) -> Value:
    """Near 0, twice the series of atanh(x / (2 + x)), since its Log is right to 1e-7 only."""
    z = x / (2 + x)
    square = z * z
    series = 2 * z * (1 + square * (1 / 3 + square * (1 / 5 + square / 7)))
    return g.Where(g.Abs(x) < 0.2, series, otherwise)


def _log(node: Node, x: Value) -> Value:
    return _log_of_one_plus(x - 1, g.Log(x))


CONTRACTS = [
    Contract("Log", Need.TAILS, _log),
    Contract("Log1p", None, lambda _, x: _log_of_one_plus(x, g.Log(x + 1))),
    Contract("Tanh", Need.RANGE, lambda _, x: g.Clip(g.Tanh(x), -1, 1)),
]


def keep(graph: Graph, strict: bool) -> Graph:
    return contracts.keep(graph, CONTRACTS, strict=strict)
