"""Integer and bit operations by plain arithmetic."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from hlo2graph import graph as g
from hlo2graph.graph import Value
from hlo2graph.graph.combiners import fold, prefixes
from hlo2graph.graph.expansions.table import EXPANSIONS, expands
from hlo2graph.hlo import dtypes
from hlo2graph.hlo.dtypes import S64, U32, U64


def _on_integers(function: Callable[..., Value]) -> Callable[..., Value | None]:
    return lambda x, *rest: function(x, *rest) if dtypes.is_integer(x.dtype) else None


EXPANSIONS.update(
    Neg=_on_integers(lambda x: 0 - x),
    Abs=_on_integers(lambda x: g.Where(x < 0, -x, x)),
    Sign=lambda x: g.cast(x > 0, x.dtype) - g.cast(x < 0, x.dtype),
    Max=_on_integers(lambda a, b: g.Where(a < b, b, a)),
    Min=_on_integers(lambda a, b: g.Where(b < a, b, a)),
    Rem=_on_integers(lambda a, b: a - a / b * b),
    Xor=lambda a, b: (a | b) & ~(a & b),
    BitwiseNot=lambda x: -1 - x,
    BitwiseOr=lambda a, b: a + b - (a & b),
    BitwiseXor=lambda a, b: a + b - (a & b) * 2,
    ShiftLeft=lambda x, amount: x * _power_of_two(amount),
)


def _power_of_two(exponent: Value) -> Value:
    powers = 2 ** np.arange(dtypes.bits(exponent.dtype), dtype=np.uint64)
    return g.Gather(g.constant(powers, exponent.dtype), g.cast(exponent, S64), axis=0)


def _unsigned(x: Value) -> Value:
    return g.cast(x, dtypes.integer(dtypes.bits(x.dtype), signed=False))


@expands("ShiftRight")
def shift_right(x: Value, amount: Value) -> Value:
    if dtypes.is_unsigned(x.dtype):
        return x / _power_of_two(amount)
    shifted = g.cast(_unsigned(g.Where(x < 0, -1 - x, x)) >> _unsigned(amount), x.dtype)
    return g.Where(x < 0, -1 - shifted, shifted)


@expands("Div")
def divide_u64(a: Value, b: Value) -> Value | None:
    """Divide half of `a` as a signed number and double that, which is short by one at most."""
    if a.dtype != U64:
        return None
    top, bottom = g.cast(a, S64), g.cast(b, S64)
    half = g.Where(top < 0, (top + -(1 << 63)) / 2 + (1 << 62), top / 2)
    guess = g.cast(g.Where(bottom < 0, 0, half / bottom * 2), U64)
    return guess + g.cast(a - guess * b >= b, U64)


@expands("BitwiseAnd")
def bitwise_and(a: Value, b: Value) -> Value:
    word = U64 if dtypes.bits(a.dtype) == 64 else U32
    for x, mask in ((a, g.scalar(b)), (b, g.scalar(a))):
        if isinstance(mask, int) and 0 < mask < dtypes.limits(word)[1] and mask & (mask + 1) == 0:
            low = g.cast(g.Rem(g.cast(x, word), mask + 1), a.dtype)
            return g.Expand(low, shape=g.broadcast_shapes(a.shape, b.shape))
    powers = g.constant(2 ** np.arange(dtypes.bits(a.dtype), dtype=np.uint64), word)
    left, right = (g.Rem(g.unsqueeze(g.cast(x, word), x.rank) / powers, 2) for x in (a, b))
    both = left * right * powers
    return g.cast(g.ReduceSum(both, axes=[both.rank - 1]), a.dtype)


def _reduced_shape(x: Value, axes: Sequence[int], keepdims: bool) -> list[g.Size]:
    return [1 if i in axes else size for i, size in enumerate(x.shape) if keepdims or i not in axes]


@expands("ReduceSum")
def reduce_sum(x: Value, *, axes: Sequence[int], keepdims: bool) -> Value:
    rows = g.grouped(x, [axis for axis in range(x.rank) if axis not in axes], axes)
    total = rows @ g.full([rows.shape[1], 1], 1, x.dtype)
    return g.Reshape(total, shape=_reduced_shape(x, axes, keepdims))


def _by_folding(name: str) -> Callable[..., Value]:
    def reduce(x: Value, *, axes: Sequence[int], keepdims: bool) -> Value:
        (y,) = fold(lambda a, b: [g.OPS[name](a, b)], [x], [g.neutral(name, x.dtype)], axes, True)
        return g.Reshape(y, shape=_reduced_shape(x, axes, keepdims))

    return reduce


EXPANSIONS.update(
    ReduceProd=_by_folding("Mul"),
    ReduceMax=_by_folding("Max"),
    ReduceMin=_by_folding("Min"),
    CumSum=lambda x, axis, reverse: prefixes(lambda a, b: [a + b], [x], axis, reverse),
)
