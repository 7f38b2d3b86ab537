"""Keeps onnxruntime's optimizer, which rewrites each graph that it loads, from changing a result.

A file cannot turn it off. But none of its patterns looks through `Max(x, x)`, so that goes on each
edge where a pattern would match wrongly, or would round otherwise than the consumers tolerate.
A pattern may match through reshapes, transposes and broadcasts, which it first moves or removes.
"""

from __future__ import annotations

import numpy as np

from hlo2graph import graph as g
from hlo2graph.graph import Node, Value
from hlo2graph.graph.contracts import Contract
from hlo2graph.graph.needs import Need, is_coarse
from hlo2graph.hlo import dtypes
from hlo2graph.hlo.dtypes import F64

_ROUNDING = Need.EXACT | Need.SAME
_MODERATE = 2.0**40


def _fenced(node: Node, *inputs: Value) -> Value:
    return g.apply(node, *(x if x.const is not None else g.Max(x, x) for x in inputs))[0]


def _reads(node: Node, *ops: str) -> bool:
    is_float = dtypes.is_float(node.output.dtype)
    return is_float and any(g.unmoved(x).op in ops for x in node.inputs)


def _factor(x: Value) -> float | None:
    """The number that scales another value into `x`."""
    operands = x.inputs[x.op == "Div" :] if x.op in ("Mul", "Div") else ()
    arrays = [y.const for y in map(g.unmoved, operands) if y.const is not None]
    return next((float(array.item()) for array in arrays if array.size == 1), None)


def _scales(node: Node) -> list[float]:
    """The numbers that it would take into a product as one factor, with another kernel."""
    if not dtypes.is_float(node.output.dtype):
        return []
    scaled = node.inputs if node.op == "MatMul" else node.outputs * _reads(node, "MatMul")
    return [factor for x in scaled if (factor := _factor(g.unmoved(x))) is not None]


def _has_extreme_scale(node: Node) -> bool:
    return any(not 1 / _MODERATE < abs(factor) < _MODERATE for factor in _scales(node))


def _scales_a_box_filter(node: Node) -> bool:
    kernels = [g.unmoved(x.inputs[1]).const for x in map(g.unmoved, node.inputs) if x.op == "Conv"]
    return any(kernel is not None and is_coarse(kernel) for kernel in kernels)


def _is_other_moment(node: Node) -> bool:
    """Its norms take any power for a square."""
    x = g.unmoved(node.inputs[0])
    return x.op == "Pow" and g.scalar(x.inputs[1]) != 2


def _quantizes_again(node: Node) -> bool:
    """It merges two round trips into one, whose steps are neither's."""
    x = node.inputs[0]
    while x.node is not None and x.traits.exact and len(x.node.data) == 1:
        x = x.inputs[0]
    return x.op == "Dequantize"


def _is_nearly_idle(node: Node) -> bool:
    """It reads an f64 number as an f32 to see if that is 0 or 1, and then drops the node."""
    idle = float(node.op in ("Mul", "Div"))
    arrays = [x.const for x in node.inputs if x.dtype == F64 and x.const is not None]
    with np.errstate(over="ignore"):
        return any(
            a.size == 1 and a.item() != idle and np.float32(a.item()) == idle for a in arrays
        )


def _with_hidden_number(node: Node, *inputs: Value) -> Value:
    """It folds constants and tries again, so the number must depend on the other operand."""
    (x,) = (y for y in inputs if y.const is None)
    hidden = [y if y is x else g.Where(g.IsNaN(x), x, y) for y in inputs]
    return g.apply(node, *hidden)[0]


def _adds_zero(node: Node) -> bool:
    """It drops these too, though -0 + 0 is 0."""
    is_float = dtypes.is_float(node.output.dtype)
    return is_float and sorted(str(g.scalar(x)) for x in node.inputs) == ["0.0", "None"]


CONTRACTS = [
    Contract("MatMul Mul Div", _ROUNDING, _fenced, lambda node: bool(_scales(node))),
    Contract("MatMul Mul Div", None, _fenced, _has_extreme_scale),
    Contract("Add", Need.SAME, _fenced, lambda node: _reads(node, "MatMul")),  # to a Gemm
    Contract("Mul", Need.EXACT, _fenced, _scales_a_box_filter),  # into the kernel
    Contract("ReduceMean", None, _fenced, _is_other_moment),
    Contract("Quantize", None, _fenced, _quantizes_again),
    # It cannot load a Clip of a Relu in f64.
    Contract("Clip", None, _fenced, lambda node: node.output.dtype == F64 and _reads(node, "Relu")),
    # 1 / a * b would become b / a.
    Contract(
        "Div",
        _ROUNDING,
        lambda node, one, x: g.Expand(g.Reciprocal(x), shape=node.output.shape),
        lambda node: dtypes.is_float(node.output.dtype) and g.scalar(node.inputs[0]) == 1,
    ),
    Contract("Add Sub Mul Div", None, _with_hidden_number, _is_nearly_idle),
    Contract("Add", Need.SIGN, _with_hidden_number, _adds_zero),
]
