"""Relu, Clip, Sigmoid, SiLU and Gelu."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from hlo2graph import graph as g
from hlo2graph.graph import Node, Value
from hlo2graph.graph.needs import Need
from hlo2graph.hlo import dtypes
from hlo2graph.optimize.driver import Rules, is_private, may_round, tolerates
from hlo2graph.optimize.matching import (
    either,
    is_close,
    is_enclosed,
    multiples,
    number,
    with_number,
)
from hlo2graph.optimize.views.arithmetic import is_polynomial, product, summed
from hlo2graph.optimize.views.axes import View

clips = Rules()
rules = Rules()

_GATED = ("Gelu", "Silu", "HardSwish")
_ROOT_HALF = math.sqrt(0.5)
_TANH_SLOPE = math.sqrt(2 / math.pi)
_GELU = functools.partial(g.Gelu, approximate=False)
_TANH_GELU = functools.partial(g.Gelu, approximate=True)
# `x * (offset + curve(polynomial(x)))` is `height` times an activation.
_GATES: list[tuple[str, int, tuple[float, ...], int, Callable[[Value], Value]]] = [
    # curve, offset, polynomial, height, activation
    ("Sigmoid", 0, (0, 1), 1, g.Silu),
    ("Tanh", 1, (0, 0.5), 2, g.Silu),
    ("Erf", 1, (0, _ROOT_HALF), 2, _GELU),
    ("Erfc", 0, (0, -_ROOT_HALF), 2, _GELU),
    ("Tanh", 1, (0, _TANH_SLOPE, 0, _TANH_SLOPE * 0.044715), 2, _TANH_GELU),
]


@clips.on("Max", "Min")
def clip(node: Node) -> Value | None:
    """Min(Max(x, low), high), in either order -> Clip(x, low, high)."""
    for inner, outer in either(node, node.op):
        first = with_number(inner, "Min" if node.op == "Max" else "Max")
        if inner.op == "Relu" and node.op == "Min":
            first = inner.inputs[0], 0
        if first and (bound := number(outer)) is not None and is_private(inner):
            low, high = (first[1], bound) if node.op == "Min" else (bound, first[1])
            if low <= high and inner.dtype != dtypes.PRED:
                return g.Clip(first[0], low, high)
    return None


@clips.on("Max")
def relu(node: Node) -> Value | None:
    found = with_number(node.output, "Max")
    if found and found[1] == 0 and math.copysign(1, found[1]) > 0:
        return g.Relu(found[0]) if dtypes.is_float(node.output.dtype) else None
    return None


def _line(y: View, op: str, offset: float) -> tuple[float, View] | None:
    """`slope` and `x`, if `y` is `slope * (offset + op(x))`."""
    whole = summed(y)
    if len(whole.terms) != 1 or not (curve := whole.terms[0].lone) or curve.op != op:
        return None
    slope = whole.terms[0].number
    return (slope, curve.inputs[0]) if is_close(whole.number, offset * slope, y.source) else None


@rules.on("Div", "Reciprocal", "Mul", "Pow", needs=["Exp"])
def sigmoid(node: Node) -> Value | None:
    """1 / (1 + exp(-x)) -> Sigmoid(x), and x / (1 + exp(-x)) -> Silu(x)."""
    y = node.output
    for bottom, top in product(View.of(y)).each(-1) if may_round(y) else ():
        if (found := _line(bottom, "Exp", 1)) and is_close(top.number, found[0], y):
            for factor, x in multiples(found[1]):
                if is_close(factor, -1, y) and top.factors in ([], [(x, 1)]):
                    activation = g.Silu if top.factors else g.Sigmoid
                    return activation(x.value()) if is_enclosed(node, x) else None
    return None


@rules.on("Add", "Sub", "Mul", "Div", needs=["Tanh"])
def sigmoid_by_tanh(node: Node) -> Value | None:
    """(1 + tanh(x / 2)) / 2 -> Sigmoid(x), which is how older XLA wrote it."""
    y = node.output
    if may_round(y) and (found := _line(View.of(y), "Tanh", 1)) and is_close(found[0], 0.5, y):
        for factor, x in multiples(found[1]):
            if is_close(factor, 0.5, y) and is_enclosed(node, x):
                return g.Sigmoid(x.value()) if tolerates(y, Need.TAILS) else None
    return None


@rules.on("Mul", needs={gate[0] for gate in _GATES})
def gated(node: Node) -> Value | None:
    """x * sigmoid(x) -> Silu(x), x * (1 + erf(x / sqrt 2)) / 2 -> Gelu(x), and the like."""
    for gate, others in product(View.of(node.output)).each() if may_round(node.output) else ():
        for curve, offset, inside, height, activation in _GATES:
            if gate.op not in (curve, "Add", "Sub") or not (found := _line(gate, curve, offset)):
                continue
            for scaled, rest in others.each():
                for factor, x in multiples(scaled):
                    leaves = (x, scaled, *rest.views)
                    if not (is_polynomial(found[1], x, *inside) and is_enclosed(node, *leaves)):
                        continue
                    if curve == "Sigmoid" or tolerates(gate.source, Need.TAILS):
                        return rest.times(activation(x.value()), factor * found[0] * height)
    return None


@rules.on("Mul", "Div", needs=_GATED)
def halved_last(node: Node) -> Value | None:
    """Gelu(x) * 2 / 2 -> Gelu(x), where `gated` took the product before its last number came."""
    y = node.output
    for factor, x in multiples(View.of(y)) if may_round(y) else ():
        if x.op in _GATED and is_close(factor, 1, y):
            return x.value()
    return None
