"""Gives a model's NHWC inputs and outputs the layout NCHW."""

from __future__ import annotations

from hlo2graph import graph as g
from hlo2graph.graph import Graph, Value, transposes

_SAME_LAYOUT = transposes.SINKS_THROUGH | {"LayerNormalization", "RMSNormalization", "Expand"}
_COLOURS = (1, 3, 4)


def nhwc_ports(graph: Graph) -> tuple[list[bool], list[bool]]:
    """Which inputs, and which outputs, are images with their channels last.

    Values of rank 4 or 5 that only layout-keeping ops connect have one layout. It is NHWC if a
    transpose leads between them and a convolution or pool. Where none of those is near, an array
    of rank 4 is such an image if it ends in 1, 3 or 4 colours and its second axis is no such size.
    """
    parents: dict[Value, Value] = {}

    def root(x: Value) -> Value:
        while (parent := parents.get(x, x)) is not x:
            parents[x] = x = parents.get(parent, parent)
        return x

    nodes = list(graph.walk())
    for node in nodes:
        if node.op in _SAME_LAYOUT:
            pairs = [(x, node.output) for x in node.inputs if x.const is None]
        else:  # a loop's carried values, wherever they appear
            ends = [node.outputs, *(inner.outputs for inner in node.graphs[-1:])] * bool(
                node.graphs
            )
            ends += [inner.inputs[node.op == "For" :] for inner in node.graphs]
            pairs = [pair for end in ends for pair in zip(node.inputs, end, strict=False)]
        for a, b in pairs:
            if a.rank == b.rank > 3:
                parents[root(a)] = root(b)
    layers = [node for node in nodes if node.traits.on_images]
    first = {root(x) for node in layers for x in (node.inputs[0], node.output)}
    last = set()
    for node in nodes:
        if node.op == "Transpose":
            perm, before, after = node.attrs["perm"], root(node.inputs[0]), root(node.output)
            if perm == transposes.to_channels_last(len(perm)) and before in first:
                last.add(after)
            elif g.inverse(perm) == transposes.to_channels_last(len(perm)) and after in first:
                last.add(before)

    def is_image(x: Value) -> bool:
        if x.rank < 4 or root(x) in first:
            return False
        coloured = x.rank == 4 and x.shape[3] in _COLOURS and x.shape[1] not in _COLOURS
        return root(x) in last or coloured

    return list(map(is_image, graph.inputs)), list(map(is_image, graph.outputs))


def channels_first(graph: Graph) -> Graph:
    """It goes before `optimize`, which then cancels the transposes that it adds."""
    entering, leaving = nhwc_ports(graph)

    def run(*inputs: Value) -> list[Value]:
        pairs = zip(inputs, entering, strict=True)
        results = g.inline(graph, *(g.moveaxis(x, 1, x.rank - 1) if yes else x for x, yes in pairs))
        pairs = zip(results, leaving, strict=True)
        return [g.moveaxis(y, y.rank - 1, 1) if yes else y for y, yes in pairs]

    inputs = [
        Value(x.dtype, (x.shape[0], x.shape[-1], *x.shape[1:-1]), name=x.name) if yes else x
        for x, yes in zip(graph.inputs, entering, strict=True)
    ]
    return g.rebuild(graph, inputs, run)
