"""Idioms on the bits of numbers -> plain arithmetic, which every runtime has and does faster."""

from __future__ import annotations

import numpy as np

from hlo2graph import graph as g
from hlo2graph.graph import Node, Value, sizes
from hlo2graph.hlo import dtypes
from hlo2graph.hlo.dtypes import F32, F64, U32
from hlo2graph.optimize.driver import Rules
from hlo2graph.optimize.matching import either, number, with_number
from hlo2graph.optimize.simplify.ranges import bounds

rules = Rules()


@rules.on("BitwiseOr")
def rotation(node: Node) -> Value | None:
    """x << r | x >> (32 - r) -> x * 2**r + (x >> (32 - r))"""
    for left, right in either(node, "BitwiseOr"):
        match left, right:
            case Value("ShiftLeft", [x, up]), Value("ShiftRight", [y, down]) if x is y:
                r, rest = number(up), number(down)
                if x.dtype == U32 and r and rest and r + rest == 32:
                    return x * (1 << int(r)) + right
    return None


@rules.on("BitwiseAnd")
def all_bits(node: Node) -> Value | None:
    found, dtype = with_number(node.output, "BitwiseAnd"), node.output.dtype
    ones = -1 if dtypes.is_signed(dtype) else dtypes.limits(dtype)[1]
    return found[0] if found and found[1] == ones else None


@rules.on("Div", "Rem")
def by_a_power_of_two(node: Node) -> Value | None:
    x, divisor = node.inputs[0], number(node.inputs[1])
    if x.dtype != U32 or not isinstance(divisor, int) or divisor.bit_count() != 1:
        return None
    return x >> (divisor.bit_length() - 1) if node.op == "Div" else x & (divisor - 1)


@rules.on("Sub")
def uniform_fraction(node: Node) -> Value | None:
    """Random bits as the mantissa of 1, less 1 -> those bits as a scaled number, exactly."""
    match node.inputs:
        case [Value("BitCast", [pattern]) as x, one] if x.dtype in (F32, F64) and number(one) == 1:
            found, digits = with_number(pattern, "BitwiseOr"), np.finfo(x.dtype).nmant
            if not found or found[1] != np.ones((), x.dtype).view(pattern.dtype).item():
                return None
            low, high = bounds(found[0])
            if sizes.never_negative(low) and sizes.never_negative((1 << digits) - 1 - high):
                whole = g.cast(found[0], dtypes.integer(dtypes.bits(x.dtype), signed=True))
                return g.cast(whole, x.dtype) * 2.0**-digits
    return None


@rules.on("Less", "LessOrEqual", "Greater", "GreaterOrEqual")
def order_with_nan_last(node: Node) -> Value | None:
    """`searchsorted` compares bits after it has made all zeros and all NaNs alike."""
    keys = node.inputs if node.op.startswith("Less") else node.inputs[::-1]
    a, b = map(_sorted_by, keys)
    if a is None or b is None:
        return None
    return (a <= b) | g.IsNaN(b) if node.op.endswith("OrEqual") else ~((a >= b) | g.IsNaN(a))


def _sorted_by(key: Value) -> Value | None:
    """`x`, if `key` is the total order of `where(isnan(x), nan, where(x == 0, 0, x))`."""
    match key:
        case Value("TotalOrder", [Value("Where", [Value("IsNaN", [x]), nan, plain])]):
            match plain:
                case Value("Where", [Value("Equal", [y, zero]), same, z]) if x is y is z:
                    last, middle = number(nan), number(same)
                    if last is None or middle is None or np.signbit([last, middle]).any():
                        return None
                    return x if np.isnan(last) and number(zero) == middle == 0 else None
    return None
