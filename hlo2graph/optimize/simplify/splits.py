"""Slices that cut one axis of a value into adjacent pieces -> one Split."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from hlo2graph import graph as g
from hlo2graph.graph import Graph, Node, Value, sizes


@dataclass(eq=False)
class Cut:
    axis: int
    pieces: list[Value]  # in order: the slices, or what each is reshaped to


def merge_heads(graph: Graph) -> Graph:
    """Only pieces that then gain an axis. Each would otherwise be fetched by a move of its own."""
    return merge(graph, lambda cut: cut.pieces[0].rank > cut.pieces[0].inputs[0].rank)


def merge(graph: Graph, wanted: Callable[[Cut], bool] = lambda cut: True) -> Graph:
    cuts = list(filter(wanted, cuts_in(graph)))
    places = {piece.node: (cut, i) for cut in cuts for i, piece in enumerate(cut.pieces)}
    made: dict[Cut, Sequence[Value]] = {}

    def step(node: Node, inputs: tuple[Value, ...]) -> Sequence[Value] | None:
        if node not in places:
            return None
        cut, i = places[node]
        if cut not in made:
            whole = inputs[0].inputs[0] if node.op == "Reshape" else inputs[0]
            lengths = sizes.static(tuple(piece.shape[cut.axis] for piece in cut.pieces))
            whole = g.Reshape(whole, shape=g.replaced(node.output.shape, cut.axis, sum(lengths)))
            made[cut] = g.Split(whole, axis=cut.axis, lengths=lengths)
        return [made[cut][i]]

    return g.rewrite(graph, step=step) if cuts else graph


def cuts_in(graph: Graph) -> list[Cut]:
    reads = Counter(graph.reads())
    return [cut for inner in graph.scopes() for cut in _cuts(inner.nodes, reads)]


def _cuts(nodes: list[Node], reads: Counter[Value]) -> Iterator[Cut]:
    starts: dict[tuple[Value, int], dict[int, list[Value]]] = defaultdict(lambda: defaultdict(list))
    reshaped = {}
    for node in nodes:
        if place := _place(node):
            starts[node.inputs[0], place[0]][place[1]].append(node.output)
        elif node.op == "Reshape" and reads[node.inputs[0]] == 1:
            reshaped[node.inputs[0]] = node.output
    for (x, axis), by_start in starts.items():
        for piece in by_start.pop(0, []):  # a roll each way cuts an axis twice
            pieces, edge = [piece], piece.shape[axis]
            while isinstance(edge, int) and by_start.get(edge):
                pieces.append(by_start[edge].pop())
                edge += pieces[-1].shape[axis]
            if edge == x.shape[axis] and len(pieces) > 1:
                heads = [reshaped[y] for y in pieces if y in reshaped and y.op == "Slice"]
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


def _place(node: Node) -> tuple[int, int] | None:
    """The axis and the start, if the node takes one fixed run of rows."""
    if node.op == "Gather" and (at := node.inputs[1].const) is not None and at.shape == (1,):
        axis, start = node.attrs["axis"], int(at[0])
    elif node.op == "Slice" and set(node.attrs["steps"]) == {1}:
        pairs = enumerate(zip(node.inputs[0].shape, node.output.shape, strict=True))
        if len(cut := [axis for axis, (before, after) in pairs if before != after]) != 1:
            return None
        axis, start = cut[0], node.attrs["starts"][cut[0]]
    else:
        return None
    static = sizes.is_static((node.inputs[0].shape[axis], node.output.shape[axis], start))
    return (axis, start) if static else None
