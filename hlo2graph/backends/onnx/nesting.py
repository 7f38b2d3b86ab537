"""Keeps loops and branches within the depth to which protobuf parses a message."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from hlo2graph import graph as g
from hlo2graph.backends.legalize import place
from hlo2graph.errors import ConversionError
from hlo2graph.graph import Graph, Node, Value

DEEPEST = 31  # each takes 3 of protobuf's 100 levels, and the model and a value's type take 6


def flatten(graph: Graph) -> Graph:
    """A branch that is too deep computes both of its sides, and selects."""
    deep = list(_too_deep(graph, DEEPEST))
    for node in deep:
        if node.op != "If" or node.attrs["defines"] or not all(map(_is_harmless, node.graphs)):
            raise ConversionError(
                f"an ONNX file holds loops and branches at most {DEEPEST} deep, "
                f"and one is deeper{place(node)}",
                fix="export the program with fewer levels of nesting, or choose another target",
            )
    origins = {node.origin for node in deep}

    def select(node: Node) -> Sequence[Value] | None:
        if node.op != "If" or node.origin not in origins or not all(map(_is_harmless, node.graphs)):
            return None
        sides = zip(*map(g.inline, node.graphs), strict=True)
        return None if node.attrs["defines"] else [g.Where(*node.inputs, *pair) for pair in sides]

    return g.rewrite(graph, select) if deep else graph


def _too_deep(graph: Graph, room: int) -> Iterator[Node]:
    for node in graph.nodes:
        if node.graphs and room <= 0:
            yield node
        for inner in node.graphs:
            yield from _too_deep(inner, room - 1)


def _is_harmless(graph: Graph) -> bool:
    """Whether it may run when it was not asked for."""
    return all(node.traits.pure or node.op == "If" for node in graph.walk())
