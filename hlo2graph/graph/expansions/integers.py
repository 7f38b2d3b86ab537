"""Integer and bit operations by plain arithmetic."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from hlo2graph import graph as g
from hlo2graph.graph import Value, floats
from hlo2graph.graph.combiners import fold, prefixes
from hlo2graph.graph.expansions.table import EXPANSIONS, expands
from hlo2graph.hlo import dtypes
from hlo2graph.hlo.dtypes import S32, S64, U64


def _on_integers(function: Callable[..., Value]) -> Callable[..., Value | None]:
    return lambda x, *rest: function(x, *rest) if dtypes.is_integer(x.dtype) else None


EXPANSIONS.update(
    Neg=_on_integers(lambda x: 0 - x),
    Abs=_on_integers(lambda x: g.Where(x < 0, -x, x)),
    Sign=lambda x: g.cast(x > 0, x.dtype) - g.cast(x < 0, x.dtype),
    Max=lambda a, b: _chosen(a < b, a, b),
    Min=lambda a, b: _chosen(b < a, a, b),
    Xor=lambda a, b: (a | b) & ~(a & b),
    BitwiseNot=lambda x: -1 - x,
    BitwiseOr=lambda a, b: a + b - (a & b),
    BitwiseXor=lambda a, b: a + b - (a & b) * 2,
    ShiftLeft=lambda x, amount: x * _power_of_two(amount),
)


def _chosen(is_second: Value, a: Value, b: Value) -> Value:
    """A NaN is chosen too."""
    if dtypes.is_float(b.dtype) and (b.const is None or np.isnan(b.const).any()):
        a = g.Where(g.Equal(b, b), a, b)
    return g.Where(is_second, b, a)


@expands("Rem")
def remainder(a: Value, b: Value) -> Value:
    if dtypes.is_integer(a.dtype):
        return a - a / b * b
    wide = a.dtype if a.dtype == dtypes.F64 else dtypes.F32
    return g.cast(floats.remainder(g.cast(a, wide), g.cast(b, wide)), a.dtype)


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
    return (
        g.cast(unsigned_quotient(g.cast(a, S64), g.cast(b, S64)), U64) if a.dtype == U64 else None
    )


def unsigned_quotient(a: Value, b: Value) -> Value:
    """Of signed values read as unsigned. Twice that of half of `a` is short by one at most."""
    lowest = dtypes.limits(a.dtype)[0]
    half = _low_bits(a) / 2 + g.Where(a < 0, g.constant(-lowest // 2, a.dtype), 0)
    guess = g.Where(b < 0, 0, half / b * 2)
    return guess + g.cast(a - guess * b + lowest >= b + lowest, a.dtype)


def _low_bits(x: Value) -> Value:
    """All but the sign."""
    return g.Where(x < 0, x + dtypes.limits(x.dtype)[0], x)


@expands("BitwiseAnd")
def bitwise_and(a: Value, b: Value) -> Value:
    word, width = S64 if dtypes.bits(a.dtype) == 64 else S32, dtypes.bits(a.dtype)
    lowest, highest = dtypes.limits(word)
    for x, mask in ((a, g.scalar(b)), (b, g.scalar(a))):
        if isinstance(mask, int) and 0 < mask <= highest and mask & (mask + 1) == 0:
            low = _low_bits(g.cast(x, word))
            low = g.cast(low if mask == highest else g.Rem(low, mask + 1), a.dtype)
            return g.Expand(low, shape=g.broadcast_shapes(a.shape, b.shape))
    powers = g.constant(2 ** np.arange(width - (width >= 32), dtype=np.int64), word)
    words = [g.cast(x, word) for x in (a, b)]
    left, right = (g.Rem(g.unsqueeze(_low_bits(x), x.rank) / powers, 2) for x in words)
    both = g.ReduceSum(left * right * powers, axes=[max(a.rank, b.rank)])
    return g.cast(g.Where(g.Max(*words) < 0, both + lowest, both), a.dtype)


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
