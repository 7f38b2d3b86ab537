"""Factorisations by reflections, `I - tau * v @ adjoint(v)`, with LAPACK's signs and packing.

A packed matrix holds the result from its diagonal up, and below that each `v` without its leading
1. The `taus` are a column.
"""

from __future__ import annotations

import math

import numpy as np

from hlo2graph import graph as g
from hlo2graph.graph import Value, sizes
from hlo2graph.graph.sizes import Size
from hlo2graph.hlo import dtypes
from hlo2graph.lowering.linalg import matrices as m
from hlo2graph.lowering.linalg.lu import bring_forward, in_order
from hlo2graph.lowering.linalg.triangular import solve


def _reflection(x: Value, j: Value) -> tuple[Value, Value]:
    """The `v` and `tau` that clear a column below row `j`. If it is clear, `tau` is 0."""
    numbers, part = m.row_numbers(x), dtypes.real_part(x.dtype)
    head, tail = m.row(x, j), m.partwise(g.Mul, x, g.cast(numbers > j, part))
    excess = g.ReduceSum(m.size_of(tail), axes=[x.rank - 2], keepdims=True)
    # Divided by this, the column has squares that neither overflow nor all vanish.
    tiny = float(np.finfo(part).tiny)
    scale = g.Clip(excess + m.size_of(head), tiny, 1 / tiny)
    head, tail = (m.partwise(g.Div, y, scale) for y in (head, tail))
    squares = g.ReduceSum(m.inner(tail, tail), axes=[x.rank - 2], keepdims=True)
    norm = g.Sqrt(g.Max(squares + m.inner(head, head), tiny))
    away = norm * g.Sign(g.Reciprocal(g.Real(head)))  # the sign of -0 counts
    step = head + g.cast(away, x.dtype)
    if dtypes.is_complex(x.dtype):
        excess = excess + g.Abs(g.Imag(head))
    tau = m.partwise(g.Mul, step, g.Sign(excess) / away)
    return tail / step + g.cast(g.cast(g.Equal(numbers, j), part), x.dtype), tau


def _packed(columns: Value, vectors: Value, offset: int = 0) -> Value:
    """From what a loop yielded: each column of the result, and the `v` that goes below it."""
    columns, vectors = m.from_columns(columns), m.from_columns(vectors)
    rows, heads = m.row_numbers(columns), m.column_numbers(columns) + offset
    if dtypes.is_complex(columns.dtype):  # each head is real, but for rounding
        columns = g.Complex(g.Real(columns), g.Where(rows < heads, g.Imag(columns), 0))
    return g.Where(rows > heads, vectors, columns)


def _reflected(a: Value, v: Value, tau: Value) -> Value:
    return a - v * (m.adjoint(v * tau) @ a)


def qr(a: Value, halvings: int = m.MAX_HALVINGS) -> tuple[Value, Value]:
    steps = sizes.minimum(*a.shape[-2:])
    if half := m.halfway(steps, halvings):
        left, first = qr(m.columns(a, 0, half), halvings - 1)
        right = multiply(left, first, m.columns(a, half), adjoint=True)
        corner, second = qr(m.rows(right, half), halvings - 1)
        return m.beside(left, m.above(m.rows(right, 0, half), corner)), m.above(first, second)

    def step(j: Value, a: Value) -> list[Value]:
        v, tau = _reflection(m.column(a, j), j)
        a = _reflected(a, v, tau)
        return [a, m.column(a, j), v, tau]

    a, columns, vectors, taus = g.for_loop(steps, step, [a])
    return m.beside(_packed(columns, vectors), m.columns(a, steps)), m.from_rows(taus)


def multiply(packed: Value, taus: Value, c: Value, *, adjoint: bool = False) -> Value:
    """`Q @ c`, where Q is the product of the reflections, or its adjoint.

    With the vectors side by side in V, `Q = I - V @ T @ adjoint(V)`, and the inverse of T is the
    upper triangle of `adjoint(V) @ V` with `1 / tau` on its diagonal.
    """
    v = m.columns(packed, 0, taus.shape[-2])
    ones = m.identity((), v.shape[-2], v.shape[-1], v.dtype)
    v = g.Where(m.row_numbers(v) > m.column_numbers(v), v, ones)
    weighted = (m.conjugate(taus) if adjoint else taus) * m.adjoint(v)
    return c - v @ solve(weighted @ v, weighted @ c, lower=adjoint, unit_diagonal=True)


def product(packed: Value, taus: Value, width: Size) -> Value:
    """The first columns of Q."""
    *batch, height, _ = packed.shape
    return multiply(packed, taus, m.identity(batch, height, width, packed.dtype))


def pivoted_order(a: Value, leading: Value) -> Value:
    """The order of columns in a pivoted QR: those marked `leading`, then always the longest."""

    def step(j: Value, a: Value, order: Value) -> list[Value]:
        rest = m.transposed(g.Where(m.row_numbers(a) >= j, a, 0))
        lengths = m.row_sums(m.inner(rest, rest))
        order, _ = bring_forward(order, j, g.Where(leading, math.inf, lengths))
        v, tau = _reflection(m.transposed(m.take_rows(rest, m.row(order, j))), j)
        return [_reflected(a, v, tau), order]

    initial = [m.partwise(g.Div, a, m.largest(a)), in_order(a, a.shape[-1])]
    return g.for_loop(sizes.minimum(*a.shape[-2:]), step, initial)[1]


def hessenberg(a: Value) -> tuple[Value, Value]:
    """`adjoint(Q) @ a @ Q` with zeros below its subdiagonal: tridiagonal if `a` is Hermitian."""
    steps = sizes.maximum(m.side(a) - 1, 0)

    def step(j: Value, a: Value) -> list[Value]:
        v, tau = _reflection(m.column(a, j), j + 1)
        a = _reflected(a, v, tau)
        return [a - (a @ (v * tau)) * m.adjoint(v), m.column(a, j), v, tau]

    a, columns, vectors, taus = g.for_loop(steps, step, [a])
    return m.beside(_packed(columns, vectors, 1), m.columns(a, steps)), m.from_rows(taus)
