"""Sinks each broadcast until an op that broadcasts by itself absorbs it."""

from __future__ import annotations

from hlo2graph import graph as g
from hlo2graph.graph import Node, Value, sizes
from hlo2graph.graph.evaluate import SMALL
from hlo2graph.optimize.driver import Rules
from hlo2graph.optimize.matching import padded, stripped
from hlo2graph.optimize.simplify.constants import without_repeats
from hlo2graph.optimize.simplify.reshapes import carried

rules = Rules()


def unexpanded(x: Value) -> Value:
    """What `x` is a broadcast of. A symbolic size that may have to stretch needs its Expand."""
    if x.op == "Expand":
        pairs = zip(padded(x.inputs[0].shape, x.rank), x.shape, strict=True)
        if all(size in (1, full) for size, full in pairs):
            return x.inputs[0]
    return x


def _source(x: Value) -> Value | None:
    """What `x` is a broadcast of, at the same rank."""
    source = unexpanded(x)
    return None if source is x else g.Reshape(source, shape=padded(source.shape, x.rank))


@rules.on(*sorted(g.ELEMENTWISE))
def through_elementwise(node: Node) -> Value | None:
    """f(Expand(a), b) -> Expand(f(a, b)), and mostly that Expand has nothing left to do."""
    inputs = tuple(map(unexpanded, node.inputs))
    if inputs == node.inputs:
        return None
    return g.Expand(g.apply(node, *inputs)[0], shape=node.output.shape)


@rules.on(*sorted(g.ELEMENTWISE))
def folded_broadcast(node: Node) -> Value | None:
    """The builder folds the broadcast of a small constant. This takes the repeats out again."""
    inputs = list(node.inputs)
    for i, x in enumerate(inputs):
        if x.const is not None and x.rank and 0 < x.const.size <= SMALL and not x.name:
            part = without_repeats(x.const)
            if part.shape == x.shape and x.shape[0] != 1:
                continue
            inputs[i] = g.constant(part.reshape(sizes.static(stripped(part.shape))))
            if g.broadcast_shapes(*(y.shape for y in inputs)) != node.output.shape:
                inputs[i] = x
    return None if tuple(inputs) == node.inputs else g.apply(node, *inputs)[0]


@rules.on(*sorted(g.ELEMENTWISE))
def small_operand_without_leading_ones(node: Node) -> Value | None:
    """f(x, Reshape(b)) -> f(x, b), where the Reshape only adds or drops leading ones."""
    smaller = [x for x in node.inputs if x.op == "Reshape" and x.shape != node.output.shape]
    if not (idle := [x for x in smaller if stripped(x.inputs[0].shape) == stripped(x.shape)]):
        return None
    inputs = tuple(x.inputs[0] if x in idle else x for x in node.inputs)
    if max(x.rank for x in inputs) != node.output.rank:
        return None
    return None if node.op == "Clip" else g.apply(node, *inputs)[0]


@rules.on("Expand")
def merge(node: Node) -> Value | None:
    (x,), shape = node.inputs, node.output.shape
    if padded(x.shape, len(shape)) == shape:
        return g.Reshape(x, shape=shape)
    source = unexpanded(x)
    if source.op == "Reshape" and source.inputs[0].shape == stripped(source.shape):
        source = source.inputs[0]
    return None if source is x else g.Expand(source, shape=shape)


@rules.on("Reshape")
def through_reshape(node: Node) -> Value | None:
    (x,), shape = node.inputs, node.output.shape
    source = unexpanded(x)
    if source is x or (small := carried(source.shape, x.shape, shape)) is None:
        return None
    return g.Expand(g.Reshape(source, shape=small), shape=shape)


@rules.on("Transpose", "Flip", "ReduceMax", "ReduceMin")
def through_axes(node: Node) -> Value | None:
    """These give the same on one copy as on many, so long as there is one."""
    (x,) = node.inputs
    if not node.attrs.get("keepdims", True) or (source := _source(x)) is None:
        return None
    if node.op.startswith("Reduce") and not sizes.is_static(x.shape):
        return None
    return g.Expand(g.apply(node, source)[0], shape=node.output.shape)


@rules.on("Slice")
def through_slice(node: Node) -> Value | None:
    if (source := _source(node.inputs[0])) is None:
        return None
    bounds = {
        name: [whole if n == 1 else b for n, b in zip(source.shape, node.attrs[name], strict=True)]
        for name, whole in (("starts", 0), ("stops", 1), ("steps", 1))
    }
    return g.Expand(g.Slice(source, **bounds), shape=node.output.shape)


@rules.on("Gather")
def through_indices(node: Node) -> Value | None:
    if (indices := _source(node.inputs[1])) is None or not sizes.is_static(node.inputs[0].shape):
        return None
    return g.Expand(g.apply(node, node.inputs[0], indices)[0], shape=node.output.shape)


@rules.on("MatMul")
def through_batch(node: Node) -> Value | None:
    """MatMul broadcasts its batch axes."""
    inputs = tuple(
        source if (source := unexpanded(x)).shape[-2:] == x.shape[-2:] else x for x in node.inputs
    )
    return None if inputs == node.inputs else g.Expand(g.MatMul(*inputs), shape=node.output.shape)
