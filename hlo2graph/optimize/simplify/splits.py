"""Slices that cut one axis of a value into adjacent pieces -> one Split."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from hlo2graph import graph as g
from hlo2graph.graph import Graph, Node, Value, sizes


@dataclass(eq=False)
class Cut:
    axis: int
    pieces: list[Value]  # in order: the slices, or what each is reshaped to


def merge(graph: Graph) -> Graph:
    reads = Counter(graph.reads())
    graphs = [graph, *(inner for node in graph.walk() for inner in node.graphs)]
    cuts = [cut for inner in graphs for cut in _cuts(inner.nodes, reads)]
    places = {piece.node: (cut, i) for cut in cuts for i, piece in enumerate(cut.pieces)}
    made: dict[Cut, Sequence[Value]] = {}

    def step(node: Node, inputs: tuple[Value, ...]) -> Sequence[Value] | None:
        if node not in places:
            return None
        cut, i = places[node]
        if cut not in made:
            whole = inputs[0] if node.op == "Slice" else inputs[0].inputs[0]
            lengths = sizes.static(tuple(piece.shape[cut.axis] for piece in cut.pieces))
            whole = g.Reshape(whole, shape=g.replaced(node.output.shape, cut.axis, sum(lengths)))
            made[cut] = g.Split(whole, axis=cut.axis, lengths=lengths)
        return [made[cut][i]]

    return g.rewrite(graph, step=step) if cuts else graph


def _cuts(nodes: list[Node], reads: Counter[Value]) -> Iterator[Cut]:
    slices, reshaped = defaultdict(list), {}
    for node in nodes:
        if node.op == "Slice" and (axis := _cut_axis(node)) is not None:
            slices[node.inputs[0], axis].append(node.output)
        elif node.op == "Reshape" and reads[node.inputs[0]] == 1:
            reshaped[node.inputs[0]] = node.output
    for (x, axis), pieces in slices.items():
        pieces.sort(key=lambda piece: piece.attrs["starts"][axis])
        edges = [*(piece.attrs["starts"][axis] for piece in pieces), x.shape[axis]]
        if edges == [0, *itertools.accumulate(piece.shape[axis] for piece in pieces)]:
            heads = [reshaped[piece] for piece in pieces if piece in reshaped]
            early = _after_one_reshape(heads, x, axis) if len(heads) == len(pieces) else None
            yield early or Cut(axis, pieces)


def _after_one_reshape(heads: list[Value], x: Value, axis: int) -> Cut | None:
    """The cut that gives the reshaped pieces, such as the heads of a query, a key and a value."""
    if len({y.rank for y in heads}) > 1:
        return None
    first, rows = heads[0].shape, sizes.product(x.shape[:axis])
    for place in range(len(first)):
        alike = len({g.replaced(y.shape, place) for y in heads}) == 1
        static = all(isinstance(y.shape[place], int) for y in heads)
        if alike and static and sizes.product(first[:place]) == rows:
            return Cut(place, heads)
    return None


def _cut_axis(node: Node) -> int | None:
    before, after = node.inputs[0].shape, node.output.shape
    cut = [axis for axis, size in enumerate(before) if after[axis] != size]
    if len(cut) != 1 or set(node.attrs["steps"]) != {1}:
        return None
    (axis,) = cut
    return (
        axis if sizes.is_static((before[axis], after[axis], node.attrs["starts"][axis])) else None
    )
