"""The activations that are made of pieces: HardSigmoid, HardSwish, LeakyRelu, Elu and Softplus."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from hlo2graph import graph as g
from hlo2graph.graph import Node, Value
from hlo2graph.hlo.dtypes import F64
from hlo2graph.optimize.driver import Rules, may_fuse
from hlo2graph.optimize.matching import either, is_close, is_enclosed, multiples, number
from hlo2graph.optimize.views.arithmetic import product, summed
from hlo2graph.optimize.views.axes import View

rules = Rules()

_ABOVE = {"Greater": True, "GreaterOrEqual": True, "Less": False, "LessOrEqual": False}
# From here on, e^-x is below the rounding of an f32: Softplus is x above it, and e^x below -it.
_FAR = 13.9


def _fused(node: Node, op: str, x: View, *others: View, **attrs: float) -> Value | None:
    """The attributes are f32 in ONNX, which is too coarse for f64."""
    y = node.output
    if y.dtype == F64 or not may_fuse(y, op) or not is_enclosed(node, x, *others):
        return None
    result: Value = g.OPS[op](x.value(), **attrs)
    return result


def _shifted(y: View) -> tuple[float, View, float] | None:
    """`a`, `x` and `b`, if `y` is `a * x + b`."""
    for outer, total in multiples(y):
        for i, sign in enumerate({"Add": (1, 1), "Sub": (1, -1)}.get(total.op, ())):
            if (shift := number(total.inputs[i])) is not None:
                term, own = total.inputs[1 - i], -1 if (total.op, i) == ("Sub", 0) else 1
                inner, x = [*multiples(term)][-1] if term.is_private else (1, term)
                return outer * own * inner, x, outer * sign * shift
    return None


def _ramp(y: View) -> tuple[float, View, float] | None:
    """`slope`, `x` and `height`, if `y` is `height * HardSigmoid(x)`."""
    if y.op == "HardSigmoid":
        return y.source.attrs["alpha"], y.inputs[0], 1
    if y.op != "Clip" or number(y.inputs[1]) != 0 or not (height := number(y.inputs[2])):
        return None
    found = _shifted(y.inputs[0])
    if found is None or not is_close(found[2], height / 2, y.source):
        return None
    return found[0] / height, found[1], height


@rules.on("Mul", "Div", "Clip", needs=["Clip"])
def hard_sigmoid(node: Node) -> Value | None:
    """Clip(x + 3, 0, 6) / 6, or Clip(slope * x + 1/2, 0, 1) -> HardSigmoid(x)."""
    for factor, clip in multiples(View.of(node.output)) if may_fuse(node.output) else ():
        found = _ramp(clip) if clip.op == "Clip" else None
        if found and is_close(factor * found[2], 1, clip.source):
            return _fused(node, "HardSigmoid", found[1], alpha=found[0])
    return None


@rules.on("Mul", needs=["Clip", "HardSigmoid"])
def hard_swish(node: Node) -> Value | None:
    """x * Clip(x + 3, 0, 6) / 6 -> HardSwish(x)."""
    for gate, others in product(View.of(node.output)).each() if may_fuse(node.output) else ():
        if not (found := _ramp(gate)):
            continue
        for scaled, rest in others.each():
            for factor, x in multiples(scaled):
                if x == found[1] and is_close(found[0], 1 / 6, x.source):
                    y = _fused(node, "HardSwish", x, scaled, *rest.views)
                    return None if y is None else rest.times(y, factor * found[2])
    return None


def _choice(y: View) -> tuple[View, float, View, View] | None:
    """`x`, `limit`, and what `y` is where `x` is above that limit and where it is below."""
    if y.op != "Where" or y.inputs[0].op not in _ABOVE:
        return None
    (test, yes, no), (a, b) = y.inputs, y.inputs[0].inputs
    for x, bound, is_above in ((a, b, _ABOVE[test.op]), (b, a, not _ABOVE[test.op])):
        if (limit := number(bound)) is not None:
            return (x, limit, yes, no) if is_above else (x, limit, no, yes)
    return None


def _negative_part(y: View) -> View | None:
    """`x`, if `y` is Min(x, 0)."""
    for x, zero in either(y, "Min"):
        if number(zero) == 0:
            return x
    match _choice(y):
        case x, 0, above, below if number(above) == 0 and below == x:
            return x
    return None


def _multiple(y: View, x: View) -> float | None:
    return next((factor for factor, z in multiples(y) if z == x), None)


def _sides(y: View) -> Iterator[tuple[View, float, float, View, bool]]:
    """Each way to read `y` as `a * x` above 0, and as `b * z` below.

    It gives `x`, `a`, `b`, `z`, and whether `z` counts below 0 alone.
    """
    match _choice(y):
        case x, 0, above, below if slope := _multiple(above, x):
            yield x, slope, 1, below, True
    for x, other in either(y, "Max"):
        if 0 < (_multiple(other, x) or 0) < 1:
            yield x, 1, 1, other, True
    if y.op in ("Add", "Sub"):
        sign = 1 if y.op == "Add" else -1
        for (a, first), (b, z) in ([(1, y.inputs[0]), (sign, y.inputs[1])][::i] for i in (1, -1)):
            for factor, relu in multiples(first):
                if relu.op == "Relu":
                    yield relu.inputs[0], a * factor, b, z, False


def _expm1(y: View) -> tuple[float, View] | None:
    """`alpha` and `x`, if `y` is `alpha * (e^x - 1)`."""
    whole = summed(y)
    if len(whole.terms) != 1 or not (curve := whole.terms[0].lone):
        return None
    alpha = whole.terms[0].number
    is_exact = (curve.op, whole.number) in (("Expm1", 0), ("Exp", -alpha))
    return (alpha, curve.inputs[0]) if is_exact else None


@rules.on("Where", "Max", "Add", "Sub")
def leaky_relu_or_elu(node: Node) -> Value | None:
    """where(x > 0, x, alpha * x) -> LeakyRelu(x), and with alpha * expm1(x) below -> Elu(x)."""
    if node.op in ("Add", "Sub") and not any(map(_has_relu, node.inputs)):
        return None
    for x, above, factor, z, is_chosen in (
        _sides(View.of(node.output)) if may_fuse(node.output) else ()
    ):
        if found := _below_zero(x, z, is_chosen):
            y = _fused(node, found[0], x, alpha=float(np.float32(factor * found[1] / above)))
            return y if y is None or above == 1 else y * above
    return None


def _has_relu(y: Value) -> bool:
    return y.op == "Relu" or any(x.op == "Relu" for x in y.inputs[:2] if y.op != "Add")


def _below_zero(x: View, z: View, is_chosen: bool) -> tuple[str, float] | None:
    """The op that is `z` where `x` is negative, and its alpha."""
    for factor, y in multiples(z):
        if _negative_part(y) == x or (is_chosen and y == x):
            return "LeakyRelu", factor
        if y.op == "Relu" and _multiple(y.inputs[0], x) == -1:
            return "LeakyRelu", -factor
        cut = _negative_part(y)
        alpha, power = _expm1(cut or y) or (0, y)
        if alpha > 0 and (_negative_part(power) == x or (power == x and (is_chosen or cut))):
            return "Elu", factor * alpha
    return None


def _exponent(y: View) -> View | None:
    """`x`, if `y` is log(1 + e^x)."""
    match y:
        case View("Softplus", [x]) | View("Log1p", [View("Exp", [x])]):
            return x
        case View("Log", [View("Add", [View("Exp", [x]), one] | [one, View("Exp", [x])])]):
            return x if number(one) == 1 else None
    return None


def _softened(y: View, depth: int = 3) -> View | None:
    """`x`, if `y` is its Softplus, in any of the forms that keep e^x from overflowing."""
    if y.op != "Where":
        for relu, rest in either(y, "Add"):
            for factor, z in multiples(inner) if (inner := _exponent(rest)) else ():
                if factor == -1 and (relu.op, z.op) == ("Relu", "Abs") and z.inputs == relu.inputs:
                    return z.inputs[0]
        return _exponent(y)
    if depth == 0:
        return None
    match y.inputs, _choice(y):
        case [View("IsNaN", [x]), nan, inner], _ if nan == x or (
            nan.op == "Add" and x in nan.inputs
        ):
            pass
        case _, (x, limit, above, inner) if limit >= _FAR and above == x:
            pass
        case _, (x, limit, inner, View("Exp", [same])) if -math.inf < limit <= -_FAR and same == x:
            pass
        case _:
            return None
    return x if _softened(inner, depth - 1) == x else None


@rules.on("Where", "Add", "Log1p", "Log", needs=["Log1p", "Log", "Softplus"])
def softplus(node: Node) -> Value | None:
    """log(1 + exp(x)) -> Softplus(x). Of -|x|, that is only a step of such a form, or of others."""
    x = _softened(View.of(node.output)) if may_fuse(node.output) else None
    if x is None or any(z.op == "Abs" for _, z in multiples(x) if z is not x):
        return None
    return _fused(node, "Softplus", x)
