"""Takes the user's word that no float is NaN, and that each input used as an index is in range.

It runs on the graph as it was lowered, where a node still tells which instruction it guards.
"""

from __future__ import annotations

import itertools
from collections import defaultdict

from hlo2graph import graph as g
from hlo2graph.graph import Graph, Node, Size, Value, sizes
from hlo2graph.graph.evaluate import known_sizes
from hlo2graph.hlo import dtypes
from hlo2graph.hlo.dtypes import PRED

_INDEXING = ("gather", "dynamic-gather", "dynamic-slice", "dynamic-update-slice", "scatter")
_GUARDS = ("Max", "Min", "GreaterOrEqual", "LessOrEqual")


def trust_inputs(graph: Graph) -> Graph:
    """Drop XLA's clamps on such indices, the masks that repeat them, and the keys of sorts."""
    given = _given(graph)
    guards = {
        node
        for node in graph.walk()
        if node.op in _GUARDS and _is_ours(node.output) and _unclamped(node.inputs[0]) in given
    }
    lasts: dict[Value, list[Size]] = defaultdict(list)  # the limit of each column of an index
    for node in guards:
        if node.op == "Min" and (known := _known(node.inputs[1])):
            lasts[_whole(_unclamped(node.inputs[0]))] += known
    lasts = {x: limits for x, limits in lasts.items() if x in given}

    def step(node: Node, inputs: tuple[Value, ...]) -> list[Value] | None:
        if node in guards and node.op in ("Max", "Min"):
            return [g.Expand(inputs[0], shape=node.output.shape)]
        if node in guards or _repeats_a_clamp(node, lasts):
            return [g.full(node.output.shape, True, PRED)]
        if node.op == "TopK":
            return [*g.apply(node, _without_nan(inputs[0]))]
        return None

    return g.rewrite(graph, step=step)


def _given(graph: Graph) -> set[Value]:
    """The integer inputs, rearranged, cast, or with negative ones counted from the end.

    An array that also holds other numbers is not among them, but a slice of it may be.
    """
    found = {x for x in graph.inputs if dtypes.is_integer(x.dtype)}
    for node in graph.walk():
        if node.op == "Where":
            match node.inputs:
                case [Value("Less", [i, zero]), Value("Add", [j, _]), k] if i is j is k:
                    if i in found and set(_known(zero)) == {0}:
                        found.add(node.output)
        elif (node.traits.moves or node.op == "Cast") and found.issuperset(_copied_from(node)):
            found.update(y for y in node.outputs if dtypes.is_integer(y.dtype))
    return found


def _copied_from(node: Node) -> list[Value]:
    """Its operands or, for a slice of a concatenation, the parts that the slice reaches."""
    if node.op != "Slice" or (x := node.inputs[0]).op != "Concat":
        return node.data
    axis = x.attrs["axis"]
    start, stop = node.attrs["starts"][axis], node.attrs["stops"][axis]
    edges = (0, *itertools.accumulate(part.shape[axis] for part in x.inputs))
    if not sizes.is_static((start, stop, *edges)) or start >= stop:
        return node.data
    spans = zip(x.inputs, itertools.pairwise(edges), strict=True)
    return [part for part, (low, high) in spans if low < stop and start < high]


def _unclamped(x: Value) -> Value:
    return x.inputs[0] if x.op == "Max" and _is_ours(x) else x


def _whole(x: Value) -> Value:
    """The array of index vectors that `x` is, or is a column of."""
    while x.op in ("Reshape", "Cast") or (x.op == "Slice" and _is_ours(x)):
        x = x.inputs[0]
    return x


def _is_ours(x: Value) -> bool:
    """Whether lowering made it for an instruction that takes indices."""
    return bool(x.node and x.node.origin and x.node.origin.opcode in _INDEXING)


def _known(x: Value) -> list[Size]:
    while x.op in ("Expand", "Reshape"):
        x = x.inputs[0]
    return [] if (known := known_sizes(x)) is None else list(known.flat)


def _repeats_a_clamp(node: Node, lasts: dict[Value, list[Size]]) -> bool:
    """As the mask does with which `jnp.take` fills in for an index that is out of range."""
    if node.op not in ("GreaterOrEqual", "LessOrEqual") or _whole(node.inputs[0]) not in lasts:
        return False
    x, limits = _whole(node.inputs[0]), set(_known(node.inputs[1]))
    return limits == ({0} if node.op == "GreaterOrEqual" else set(lasts[x]))


def _without_nan(key: Value) -> Value:
    """A key without the steps that place NaN and -0."""
    match key:
        case Value("TotalOrder", [x]) | Value("Where", [Value("IsNaN"), _, x]):
            return _without_nan(x)
        case Value("Where", [Value("Equal", [y, a]), b, x]) if x is y:
            return x if g.scalar(a) == 0 == g.scalar(b) else key
    return key
