"""Undoes those parts of the normal form that only served the patterns."""

from __future__ import annotations

from hlo2graph import graph as g
from hlo2graph.graph import Node, Value, sizes
from hlo2graph.optimize.driver import Rules, is_kept, is_private, may_fuse
from hlo2graph.optimize.matching import number, padded, stripped, with_number

rules = Rules()


@rules.on("Reshape")
def drop_reduced_axes(node: Node) -> Value | None:
    (y,) = node.inputs
    if y.traits.reduces and y.attrs["keepdims"] and is_private(y):
        (x,), axes = y.inputs, y.attrs["axes"]
        if node.output.shape == tuple(n for axis, n in enumerate(x.shape) if axis not in axes):
            return g.OPS[y.op](x, axes=axes, keepdims=False)
    return None


@rules.on(*sorted(g.ELEMENTWISE))
def plain_constants(node: Node) -> Value | None:
    """A bias is a vector and a number a scalar, which is what runtimes' own fusions look for."""
    inputs = tuple(
        g.constant(x.const.reshape(sizes.static(stripped(x.shape))), name=x.name)
        if x.const is not None and x.shape[:1] == (1,) and not is_kept(x) and is_private(x)
        else x
        for x in node.inputs
    )
    return None if inputs == node.inputs else g.apply(node, *inputs)[0]


@rules.on("Fma")
def step_of_a_polynomial(node: Node) -> Value | None:
    """JAX writes Horner's rule with Fma for speed. No target has that op, and it is long to write.

    Any other Fma may be there to find the error of a rounding, and stays.
    """
    a, b, c = node.inputs
    inner = with_number(a, "Add")
    is_step = number(a) is not None or (inner is not None and inner[0].op == "Mul")
    return a * b + c if is_step and number(c) is not None and may_fuse(node.output) else None


@rules.on("Add", "Sub", "Mul", "Div")
def whole_operand_without_leading_ones(node: Node) -> Value | None:
    """x + Reshape(y) -> x + y, where the Reshape only adds leading ones that `x` has too.

    The normal form keeps the Reshape of a whole operand, since that may still sink and cancel.
    """
    for i, y in enumerate(node.inputs):
        idle = y.op == "Reshape" and padded(y.inputs[0].shape, y.rank) == y.shape
        if idle and node.inputs[1 - i].rank == node.output.rank:
            return g.apply(node, *node.inputs[:i], y.inputs[0], *node.inputs[i + 1 :])[0]
    return None
