"""A product and a sum with one rounding, from steps whose rounding errors can be computed."""

from __future__ import annotations

import math

import numpy as np

from hlo2graph import graph as g
from hlo2graph.graph import Value
from hlo2graph.graph.expansions.table import expands
from hlo2graph.hlo.dtypes import F32, F64


@expands("Fma")
def fma(a: Value, b: Value, c: Value) -> Value:
    """Dekker's exact product, then Knuth's exact sum. It needs no wider type, which few have."""
    if a.dtype not in (F32, F64):  # f32 holds the product exactly
        return g.cast(g.cast(a, F32) * g.cast(b, F32) + g.cast(c, F32), a.dtype)
    product = a * b
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    lost = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    total = product + c
    of_c = total - product
    lost = lost + ((product - (total - of_c)) + (c - of_c))
    size = g.Abs(lost)  # it is not finite where a step overflows
    return g.Where((size > 0) & (size < math.inf), total + lost, total)


def _halves(x: Value) -> tuple[Value, Value]:
    """Two numbers whose sum is `x`, each with at most half of its digits."""
    scaled = x * (2.0 ** (np.finfo(x.dtype).nmant // 2 + 1) + 1)
    high = scaled - (scaled - x)
    return high, x - high
