"""Guards the ops whose kernels fail or err on sizes that turn out to be degenerate at run time."""

from __future__ import annotations

from collections.abc import Sequence

from hlo2graph import graph as g
from hlo2graph.graph import Graph, Node, Value, sizes
from hlo2graph.graph.sizes import Size, Sizes

_WINDOWS = ("Conv", "MaxPool", "AveragePool", "SumPool")
_EXTREMES = ("ReduceMax", "ReduceMin", "ArgMax", "ArgMin")


def guard_sizes(graph: Graph) -> Graph:
    """Each such op gets padding where its operand would be too short, and none otherwise."""
    missing = {node: lack for node in graph.walk() if any(lack := _missing(node))}

    def step(node: Node, inputs: tuple[Value, ...]) -> Sequence[Value] | None:
        if node not in missing:
            return None
        x, *others = inputs
        fill = g.neutral(next((end for end in ("Max", "Min") if end in node.op), "Add"), x.dtype)
        (y,) = g.apply(node, g.Pad(x, fill, low=[0] * x.rank, high=missing[node]), *others)
        return [g.Slice(y, starts=[0] * y.rank, stops=node.output.shape, steps=[1] * y.rank)]

    return g.rewrite(graph, step=step) if missing else graph


def _missing(node: Node) -> Sizes:
    """How much each axis of the first operand lacks: of one element, or of one whole window."""
    least: list[Size]
    if node.op in _EXTREMES:
        shape, reduced = node.inputs[0].shape, node.attrs.get("axes") or [node.attrs["axis"]]
        least = [int(axis in reduced) for axis in range(len(shape))]
    elif node.op in _WINDOWS:
        shape, attrs = node.inputs[0].shape, node.attrs
        kernel = attrs.get("kernel") or node.inputs[1].shape[2:]
        axes = zip(kernel, attrs.get("dilations", [1] * len(kernel)), strict=True)
        edges = zip(axes, attrs["low"], attrs["high"], strict=True)
        least = [0, 0, *(sizes.maximum((k - 1) * d + 1 - a - b, 1) for (k, d), a, b in edges)]
    else:
        return ()
    if sizes.is_static(shape):
        return ()
    return tuple(
        0 if want == 0 or isinstance(size, int) else sizes.positive_part(want - size)
        for size, want in zip(shape, least, strict=True)
    )
