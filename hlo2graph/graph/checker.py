"""Checks what every pass must keep true of a graph. The tests call it; a conversion does not."""

from __future__ import annotations

from collections.abc import Iterable

from hlo2graph.graph.builder import building, trace
from hlo2graph.graph.core import Graph, Node, Value
from hlo2graph.graph.rewrite import apply
from hlo2graph.graph.sizes import Var, variables
from hlo2graph.graph.table import OPS


def check(graph: Graph, outer: Iterable[Value | Var] = ()) -> None:
    """Raise AssertionError at the first fault. `outer` is what the enclosing graphs define."""
    known = {*outer, *graph.inputs, *variables(tuple(x.shape for x in graph.inputs))}
    for node in graph.nodes:
        assert node.op in OPS, f"{node} is not a known op"
        _check_defined(node.inputs, known, node)
        for inner in node.graphs:
            check(inner, known)
        assert known.isdisjoint(node.outputs), f"{node} is in the graph twice"
        known.update(node.outputs, node.attrs.get("defines", ()))
        _check_defined(variables(tuple(node.attrs.values())), known, node)
        _check_types(node)
    _check_defined(graph.outputs, known, "an output")


def _check_defined(used: Iterable[Value | Var], known: set[Value | Var], user: object) -> None:
    for x in used:
        is_constant = isinstance(x, Value) and x.const is not None
        assert is_constant or x in known, f"{user} uses {x}, which is not defined there"


def _check_types(node: Node) -> None:
    with building():
        again = trace(lambda *xs: apply(node, *xs), [Value(x.dtype, x.shape) for x in node.inputs])
    found, given = ([(y.dtype, y.shape) for y in ys] for ys in (node.outputs, again.outputs))
    assert found == given, f"{node} has the types {found}, but its op gives {given}"
