"""Computes only the part of a value that is read, by moving a slice up past the ops before it.

A classifier that reads one token then runs its last layer on that token alone, and a mask that is
cut from a large one is made at its own size.
"""

from __future__ import annotations

from collections.abc import Sequence

from hlo2graph import graph as g
from hlo2graph.graph import Graph, Node, Value, sizes

Window = dict[int, tuple[int, int]]  # the start and the stop along each axis that is cut


def slice_early(graph: Graph) -> Graph:
    """Going backward finds the values that all their readers cut alike; going forward cuts them."""
    wanted: dict[Value, Window] = {y: {} for y in graph.outputs}
    plans: dict[Node, tuple[Window, list[Window]]] = {}
    for node in reversed(graph.nodes):
        window = wanted.get(node.output, {}) if len(node.outputs) == 1 else {}
        needs = _needs(node, window) if window else None
        if needs is not None:
            plans[node] = window, needs
        elif node.op == "Slice":
            needs = [_window_of(node)]
        for x, need in zip(node.inputs, needs or [{}] * len(node.inputs), strict=True):
            wanted[x] = need if wanted.get(x, need) == need else {}
        wanted.update((x, {}) for inner in node.graphs for x in inner.reads())
    narrowed = {node.output for node in plans}

    def step(node: Node, inputs: tuple[Value, ...]) -> Sequence[Value] | None:
        if node not in plans:
            return inputs if node.op == "Slice" and node.inputs[0] in narrowed else None
        window, needs = plans[node]
        triples = zip(node.inputs, inputs, needs, strict=True)
        operands = [x if old in narrowed else _cut(x, need) for old, x, need in triples]
        lengths = {axis: stop - start for axis, (start, stop) in window.items()}
        shape = [lengths.get(axis, size) for axis, size in enumerate(node.output.shape)]
        return g.apply(node, *operands, **{"shape": shape} if "shape" in node.attrs else {})

    return g.rewrite(graph, step=step) if plans else graph


def _window_of(node: Node) -> Window:
    starts, stops, steps = (node.attrs[name] for name in ("starts", "stops", "steps"))
    cut = [
        axis for axis, size in enumerate(node.inputs[0].shape) if node.output.shape[axis] != size
    ]
    static = all(sizes.is_static((starts[axis], stops[axis])) for axis in cut)
    static = static and 0 not in node.output.shape
    return (
        {axis: (starts[axis], stops[axis]) for axis in cut} if static and set(steps) == {1} else {}
    )


def _cut(x: Value, window: Window) -> Value:
    starts = [window.get(axis, (0, 0))[0] for axis in range(x.rank)]
    stops = [window.get(axis, (0, size))[1] for axis, size in enumerate(x.shape)]
    return g.Slice(x, starts=starts, stops=stops, steps=[1] * x.rank)


def _needs(node: Node, window: Window) -> list[Window] | None:
    """The window of each operand that gives this window of the result, if the op allows it."""
    y = node.output

    def broadcast(x: Value, axes: Sequence[int]) -> Window:
        shift = y.rank - x.rank
        return {a - shift: window[a] for a in axes if a >= shift and x.shape[a - shift] != 1}

    if node.op in g.ELEMENTWISE:
        return [broadcast(x, list(window)) for x in node.inputs]
    if node.op == "MatMul" and y.rank - 1 not in window:  # cutting columns would copy a weight
        a, b = node.inputs
        return [broadcast(a, list(window)), broadcast(b, [k for k in window if k < y.rank - 2])]
    if node.op.endswith("Softmax") and node.attrs["axis"] not in window:
        return [window]
    if node.op in ("LayerNormalization", "RMSNormalization") and max(window) < node.attrs["axis"]:
        return [window, *({} for _ in node.inputs[1:])]
    if node.op == "Transpose":
        return [{node.attrs["perm"][axis]: span for axis, span in window.items()}]
    if node.op == "Reshape":
        runs = sizes.reshape_runs(node.inputs[0].shape, y.shape) or []
        same = {new[0]: old[0] for old, new in runs if len(old) == len(new) == 1}
        if window.keys() <= same.keys():
            return [{same[axis]: span for axis, span in window.items()}]
    return None
