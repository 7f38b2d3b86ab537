"""Relu, Clip, Sigmoid, SiLU and Gelu."""

from __future__ import annotations

import math

from hlo2graph import graph as g
from hlo2graph.graph import Node, Value
from hlo2graph.hlo import dtypes
from hlo2graph.optimize.driver import Rules, is_private, may_round
from hlo2graph.optimize.matching import (
    either,
    is_close,
    is_enclosed,
    is_polynomial,
    multiples,
    number,
    polynomial,
    with_number,
)

clips = Rules()
rules = Rules()

_ROOT_HALF = math.sqrt(0.5)
_TANH_SLOPE = math.sqrt(2 / math.pi)
# Twice the normal distribution function is `offset + op(polynomial(x))`.
_GELU_GATES = {
    "Erf": (1, (0, _ROOT_HALF)),
    "Erfc": (0, (0, -_ROOT_HALF)),
    "Tanh": (1, (0, _TANH_SLOPE, 0, _TANH_SLOPE * 0.044715)),
}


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


@rules.on("Div", "Reciprocal")
def sigmoid(node: Node) -> Value | None:
    """1 / (1 + exp(-x)) -> Sigmoid(x), and x / (1 + exp(-x)) -> Silu(x)."""
    *top, bottom = node.inputs
    match with_number(bottom, "Add"):
        case Value("Exp", [negated]), 1 if may_round(bottom):
            for factor, x in multiples(negated):
                if factor == -1 and is_enclosed(node, x):
                    if all(number(y) == 1 for y in top):
                        return g.Sigmoid(x)
                    return g.Silu(x) if top[0] is x else None
    return None


@rules.on("Add")
def sigmoid_by_tanh(node: Node) -> Value | None:
    """0.5 + 0.5 * tanh(0.5 * x) -> Sigmoid(x), which is how older XLA wrote it."""
    found = with_number(node.output, "Add")
    if found and found[1] == 0.5 and may_round(node.output):
        match with_number(found[0], "Mul"):
            case Value("Tanh", [half]), 0.5:
                inner = with_number(half, "Mul")
                if inner and inner[1] == 0.5 and is_enclosed(node, inner[0]):
                    return g.Sigmoid(inner[0])
    return None


@rules.on("Mul")
def silu(node: Node) -> Value | None:
    for x, gate in either(node, "Mul"):
        if gate.op == "Sigmoid" and gate.inputs[0] is x and may_round(x) and is_private(gate):
            return g.Silu(x)
    return None


@rules.on("Mul")
def gelu(node: Node) -> Value | None:
    """x * (1 + erf(x / sqrt 2)) / 2, with erfc or tanh too, and the half anywhere -> Gelu(x)."""
    if not may_round(node.output):
        return None
    for scaled, gate in either(node, "Mul"):
        if (curve := _curve_of(gate)) is None or (line := polynomial(gate, curve)) is None:
            continue
        offset, inside = _GELU_GATES[curve.op]
        slope = float(line.coef[-1])
        if not is_polynomial(gate, curve, offset * slope, slope):
            continue
        for factor, x in multiples(scaled):
            if is_polynomial(curve.inputs[0], x, *inside) and is_enclosed(node, x):
                return _times(g.Gelu(x, approximate=curve.op == "Tanh"), 2 * slope * factor)
    return None


def _curve_of(gate: Value) -> Value | None:
    for _ in range(4):
        if gate.op in _GELU_GATES:
            return gate
        varying = [x for x in gate.inputs if number(x) is None]
        if gate.op not in ("Add", "Mul", "Div") or len(varying) != 1:
            break
        (gate,) = varying
    return None


def _times(x: Value, factor: float) -> Value:
    return x if is_close(factor, 1, x) else x * factor


@rules.on("Mul", "Div")
def gelu_halved_last(node: Node) -> Value | None:
    found = (x for factor, x in multiples(node.output) if x.op == "Gelu" and factor == 1)
    return next(found, None) if may_round(node.output) else None
