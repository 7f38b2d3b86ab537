"""Keeps Grappler, which rewrites every graph that TensorFlow loads, from changing its meaning.

It treats floats as real numbers: `(x + a) - a` becomes `x`, `not x < y` becomes `x >= y`, and
`max(sqrt(x))` becomes `sqrt(max(x))`. A file cannot turn that off. But no rewrite looks through
an Identity that is marked to be kept, so one goes on each edge that such a rewrite would match.
It may match through reshapes, transposes and broadcasts, which it first removes or folds.
"""

from __future__ import annotations

import tensorflow as tf

from hlo2graph import graph as g
from hlo2graph.graph import Graph, Node
from hlo2graph.hlo import dtypes

_SUMS, _PRODUCTS = {"Add", "Sub"}, {"Mul", "Div"}
_EXTREMES = {"ReduceMax", "ReduceMin", "ArgMax", "ArgMin", "MaxPool.NHWC"}

# For an op, the ops on floats that Grappler would merge it with.
_MERGES = {
    "Add": _SUMS,
    "Sub": _SUMS | {"Exp"},
    "Mul": _PRODUCTS,
    "Div": _PRODUCTS | {"Sqrt"},
    "Log": {"Add", "Softmax"},
    "Not": {"Less", "LessOrEqual", "Greater", "GreaterOrEqual"},
    "Reciprocal": {"Reciprocal"},
    # The remapper takes these for a GELU, a leaky ReLU or a norm, if the numbers are roughly right.
    **dict.fromkeys(("Erf", "Erfc", "Tanh", "Max"), _PRODUCTS),
    "Rsqrt": {"Add"},
}


def fence(x: tf.Tensor) -> tf.Tensor:
    y = tf.raw_ops.Identity(input=x, name="fence")
    y.op._set_attr("_grappler_do_not_remove", tf.compat.v1.AttrValue(b=True))
    return y


class Fences:
    def __init__(self, graph: Graph) -> None:
        self.foldable = set(graph.constants())
        for node in graph.walk():
            if self.foldable.issuperset(node.inputs):
                self.foldable.update(node.outputs)

    def guard(self, node: Node, position: int, tensor: tf.Tensor) -> tf.Tensor:
        """`tensor`, which is an input of `node`, with a fence if that edge needs one."""
        return fence(tensor) if self._is_fragile(node, position) else tensor

    def _is_fragile(self, node: Node, position: int) -> bool:
        x = g.unmoved(node.inputs[position])
        if x in self.foldable:
            if node.op in ("Div", "Pow") and position == 1 and dtypes.is_float(x.dtype):
                return True  # x / c would become x * (1 / c), and x ** 0.5 a square root
            may_be_zero = x.const is None or not x.const.any()
            return may_be_zero and node.op in (*_SUMS, *_PRODUCTS, "MatMul", "Gemm")
        if node.op in _EXTREMES:
            harmless = x.op == "Cast" or (x.op == "Relu" and node.op == "MaxPool.NHWC")
            return x.op in g.ELEMENTWISE and len(x.inputs) == 1 and not harmless
        if not x.inputs or not dtypes.is_float(x.inputs[0].dtype):
            return False
        return x.op in _MERGES.get(node.op, ()) or (position == 0 and _has_common_factor(node))


def _has_common_factor(node: Node) -> bool:
    if node.op != "Add":
        return False
    a, b = map(g.unmoved, node.inputs)
    return {a.op, b.op} <= _PRODUCTS and not set(a.inputs).isdisjoint(b.inputs)
