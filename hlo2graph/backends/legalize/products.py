"""Exact products of integer matrices, for a runtime that multiplies only floats."""

from __future__ import annotations

import functools

from hlo2graph import graph as g
from hlo2graph.graph import Value
from hlo2graph.hlo.dtypes import F32
from hlo2graph.optimize.simplify.ranges import magnitude

WHOLE_IN_F32 = 1 << 24  # f32 holds every integer up to this
_MOST_PARTS = 64


def integer_product(a: Value, b: Value) -> Value:
    """In f32, by parts whose sums it holds, as for 8-bit weights; or else term by term."""
    terms, step = a.shape[-1], WHOLE_IN_F32 // max(magnitude(a) * magnitude(b), 1)
    if not isinstance(terms, int) or terms > step * _MOST_PARTS:
        return term_by_term(a, b)

    def part(start: int) -> Value:
        stop = min(start + step, terms)
        left, right = g.cast(a, F32), g.cast(b, F32)
        y = g.narrow(left, a.rank - 1, start, stop) @ g.narrow(right, b.rank - 2, start, stop)
        return g.cast(y, a.dtype)

    return functools.reduce(g.Add, map(part, range(0, terms, step)))


def term_by_term(a: Value, b: Value) -> Value:
    """`a @ b` as the sum of an array that holds every product."""
    products = g.unsqueeze(a, a.rank) * g.unsqueeze(b, b.rank - 2)
    return g.ReduceSum(products, axes=[products.rank - 2])
