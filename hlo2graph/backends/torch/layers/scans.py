"""A scan over stacked weights becomes its trips, each with weights of its own.

The trips are then blocks like those of a source that never had the scan.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence

import numpy as np

from hlo2graph import graph as g
from hlo2graph.backends.torch.naming.parameters import dotted, viewed
from hlo2graph.graph import Graph, Node, Value
from hlo2graph.optimize.loops.unroll import can_unroll, unrolled

_MOST_NODES = 200_000  # of one unrolled loop
_PRODUCTS = ("MatMul", "Gemm", "Conv", "ConvTranspose")


def unstacked(graph: Graph, keeps_shapes: bool) -> Graph:
    """With `keeps_shapes`, only what the program itself stacks is taken apart."""
    loops = [node for node in graph.walk() if node.op == "For"]
    rows = Counter(row.inputs[0] for loop in loops for row in _rows(loop))
    reads = Counter(graph.reads())
    casts = {x: x.inputs[0] if x.op == "Cast" else x for x in rows if rows[x] == reads[x]}
    stacks = {
        whole
        for x, whole in casts.items()
        if whole.const is not None and not (keeps_shapes and whole.name)
        if whole is x or reads[whole] == 1
    }
    paths = {x: dotted(x.name).split(".") for x in graph.constants() if x.name}
    stems: dict[Value, tuple[int, list[str]]] = {}  # where the number goes in a path, after what
    pieces: dict[tuple[Value, int, int], Value] = {}

    def piece(x: Value, axis: int, i: int) -> Value:
        if (x, axis, i) not in pieces:
            name = ""
            if x.name:
                at, extra = stems[x]
                name = ".".join([*paths[x][:at], *extra, str(i), *paths[x][at:]])
            pieces[x, axis, i] = g.constant(np.moveaxis(np.asarray(x.const), axis, 0)[i], name=name)
        return pieces[x, axis, i]

    def rule(node: Node) -> Value | Sequence[Value] | None:
        if node.op == "For" and _is_over_layers(node, stacks):
            named = [x for row in _rows(node) if (x := _uncast(row.inputs[0])) in stacks and x.name]
            stem = _stem(named, paths)
            stems.update({x: stem for x in named if x not in stems})
            return unrolled(node)
        if node.op != "Gather" or (index := node.inputs[1]).const is None or index.rank:
            return None
        whole, axis, i = _uncast(node.inputs[0]), node.attrs["axis"], int(index.const)
        if whole in stacks and (whole in stems or not whole.name):
            return g.cast(piece(whole, axis, i), node.output.dtype)
        if _is_stacked_here(whole, axis):
            return g.cast(whole.inputs[i].inputs[0], node.output.dtype)
        return None

    return g.rewrite(graph, rule) if rows else graph


def _uncast(x: Value) -> Value:
    return x.inputs[0] if x.op == "Cast" else x


def _rows(loop: Node) -> list[Value]:
    """Each `table[i]` of a loop that goes through the whole table."""
    (body,), trips = loop.graphs, loop.attrs["trips"]
    return [
        node.output
        for node in body.nodes
        if node.op == "Gather" and _uncast(node.inputs[1]) is body.inputs[0]
        if node.inputs[0].shape[node.attrs["axis"]] == trips
    ]


def _is_stacked_here(x: Value, axis: int) -> bool:
    """Whether the program stacks weights that came apart, as PyTorch/XLA's `scan_layers` does."""
    if x.op != "Concat" or x.attrs["axis"] != axis:
        return False
    shape = g.replaced(x.shape, axis)
    parts = (y.inputs[0] if y.op == "Reshape" and y.shape[axis] == 1 else x for y in x.inputs)
    return all(y.const is not None and y.shape == shape for y in parts)


def _is_over_layers(loop: Node, stacks: set[Value]) -> bool:
    (body,), trips = loop.graphs, loop.attrs["trips"]
    if not can_unroll(loop) or trips * sum(1 for _ in body.walk()) > _MOST_NODES:
        return False
    kernels = {viewed(x) for node in body.walk() if node.op in _PRODUCTS for x in node.inputs[:2]}
    wholes = [(_uncast(x.inputs[0]), x) for x in _rows(loop) if x in kernels and x.rank > 1]
    return any(whole in stacks or _is_stacked_here(whole, x.attrs["axis"]) for whole, x in wholes)


def _stem(stacked: Sequence[Value], paths: dict[Value, list[str]]) -> tuple[int, list[str]]:
    """The number follows what the paths share, with `layers` if other weights share that too."""
    columns = zip(*(paths[x][:-1] for x in stacked), strict=False)
    shared = [parts[0] for parts in itertools.takewhile(lambda x: len(set(x)) == 1, columns)]
    others = (path for x, path in paths.items() if x not in stacked)
    is_own = bool(shared) and not any(path[: len(shared)] == shared for path in others)
    return len(shared), [] if is_own and shared[-1] != "params" else ["layers"]
