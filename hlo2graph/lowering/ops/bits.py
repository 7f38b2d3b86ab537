"""Ops on the bits of a value."""

from __future__ import annotations

import operator

import numpy as np

from hlo2graph import graph as g
from hlo2graph.graph import Value
from hlo2graph.hlo import Instruction, dtypes
from hlo2graph.hlo.dtypes import PRED, S64, U8, U32, U64, DType
from hlo2graph.lowering.ops.elementwise import one_to_one
from hlo2graph.lowering.registry import lowers_elementwise, result_shape

one_to_one({"and": operator.and_, "or": operator.or_, "xor": operator.xor, "not": operator.invert})


def _as(x: Value, *, signed: bool) -> Value:
    return g.cast(x, dtypes.integer(dtypes.bits(x.dtype), signed=signed))


def _shifted(x: Value, amount: Value, *, left: bool) -> Value:
    """XLA reads the amount as unsigned, and past the width shifts every bit out."""
    last = dtypes.bits(x.dtype) - 1
    shift = g.ShiftLeft if left else g.ShiftRight
    if isinstance(fixed := g.scalar(amount), int) and 0 <= fixed <= last:
        return shift(x, fixed)
    amount = _as(amount, signed=False)
    result = shift(x, g.cast(g.Min(amount, last), x.dtype))
    return result if dtypes.is_signed(x.dtype) and not left else g.Where(amount > last, 0, result)


@lowers_elementwise("shift-left")
def shift_left(op: Instruction, x: Value, amount: Value) -> Value:
    return _shifted(x, amount, left=True)


@lowers_elementwise("shift-right-logical", "shift-right-arithmetic")
def shift_right(op: Instruction, x: Value, amount: Value) -> Value:
    read = _as(x, signed=op.opcode.endswith("arithmetic"))
    return g.cast(_shifted(read, amount, left=False), x.dtype)


def _word(x: Value) -> Value:
    return g.cast(_as(x, signed=False), U64 if dtypes.bits(x.dtype) == 64 else U32)


def _count_ones(x: Value) -> Value:
    """Adds the bits up in fields of 2, 4 and 8, and then the bytes."""
    ones = dtypes.limits(x.dtype)[1]
    x = x - ((x >> 1) & ones // 3)
    x = (x & ones // 5) + ((x >> 2) & ones // 5)
    x = (x + (x >> 4)) & ones // 17
    return (x * (ones // 255)) >> (dtypes.bits(x.dtype) - 8)


@lowers_elementwise("popcnt")
def population_count(op: Instruction, x: Value) -> Value:
    return g.cast(_count_ones(_word(x)), x.dtype)


@lowers_elementwise("count-leading-zeros")
def count_leading_zeros(op: Instruction, x: Value) -> Value:
    width, smeared = dtypes.bits(x.dtype), _word(x)
    for step in range(width.bit_length() - 1):
        smeared = smeared | (smeared >> (1 << step))
    return g.cast(width - _count_ones(smeared), x.dtype)


@lowers_elementwise("mulhi")
def multiply_high(op: Instruction, a: Value, b: Value) -> Value:
    width, signed = dtypes.bits(a.dtype), dtypes.is_signed(a.dtype)
    if width < 64:
        wide = S64 if signed else U64
        return g.cast((g.cast(a, wide) * g.cast(b, wide)) >> width, a.dtype)
    x, y, low = g.cast(a, U64), g.cast(b, U64), (1 << 32) - 1
    middle = (x >> 32) * (y & low) + (((x & low) * (y & low)) >> 32)
    carry = ((x & low) * (y >> 32) + (middle & low)) >> 32
    high = g.cast((x >> 32) * (y >> 32) + (middle >> 32) + carry, a.dtype)
    return high - g.Where(a < 0, b, 0) - g.Where(b < 0, a, 0) if signed else high


@lowers_elementwise("bitcast-convert")
def bitcast_convert(op: Instruction, x: Value) -> Value:
    return reinterpreted(x, result_shape(op).dtype)


def reinterpreted(x: Value, dtype: DType) -> Value:
    """Between widths, the narrower type has one more axis, with the low bits first."""
    if x.dtype == dtype:
        return x
    if x.dtype == PRED:
        return reinterpreted(g.cast(x, U8), dtype)
    if dtype == PRED:
        return g.cast(reinterpreted(x, U8), PRED)
    old, new = dtypes.bits(x.dtype), dtypes.bits(dtype)
    if dtypes.is_complex(x.dtype):
        y = reinterpreted(g.stack([g.Real(x), g.Imag(x)], x.rank), dtype)
        return g.Reshape(y, shape=(*x.shape, old // new)) if old > new else y
    if dtypes.is_complex(dtype):
        part = dtypes.real_part(dtype)
        if 4 * old <= new:
            x = g.Reshape(x, shape=(*x.shape[:-1], 2, new // old // 2))
        pairs = reinterpreted(x, part)
        return g.Complex(*(g.pick(pairs, pairs.rank - 1, i) for i in range(2)))
    if old == new:
        return g.BitCast(x, dtype=dtype)
    narrow, wide = (dtypes.integer(width, signed=False) for width in sorted((old, new)))
    places = g.constant(np.arange(0, max(old, new), min(old, new)), wide)
    if old > new:
        pieces = g.unsqueeze(g.BitCast(x, dtype=wide), x.rank) >> places
        return g.BitCast(g.cast(pieces, narrow), dtype=dtype)
    pieces = g.cast(g.BitCast(x, dtype=narrow), wide) << places
    return g.BitCast(g.ReduceSum(pieces, axes=[x.rank - 1]), dtype=dtype)
