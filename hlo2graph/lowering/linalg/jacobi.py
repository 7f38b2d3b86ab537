"""Hermitian eigenvalues and singular values by Jacobi's method, which rotates all rows at once."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from hlo2graph import graph as g
from hlo2graph.graph import Value, sizes
from hlo2graph.hlo import dtypes
from hlo2graph.hlo.dtypes import F32, S64
from hlo2graph.lowering.linalg import householder
from hlo2graph.lowering.linalg import matrices as m

_MAX_SWEEPS = 60  # convergence is quadratic, and usually takes 5 to 15
_ROOM = 2.0**16  # with a matrix scaled to this, f32 holds the squares of all couplings that count


def eigh(a: Value) -> tuple[Value, Value]:
    """The eigenvectors of a Hermitian matrix, and a column of its eigenvalues in rising order."""
    a, scaled, spoil = _prepared(a)

    def pairs(x: Value, partners: Value) -> tuple[Value, Value]:
        return g.Real(m.diagonal(x)), m.elements(x, g.Range(size=x.shape[-1]), partners)

    basis = _orthonormal(_diagonalize(scaled, pairs, both_sides=True)[1])
    values = m.row_sums(m.inner(basis @ a, basis))  # free of the rounding of each rotation
    order = _order(values, largest=False)
    return spoil(m.adjoint(m.take_rows(basis, order))), spoil(m.take_rows(values, order))


def svd(a: Value, *, full: bool) -> tuple[Value, Value, Value]:
    """U, a column of the singular values in falling order, and the adjoint of V."""
    *batch, height, width = a.shape
    if sizes.never_negative(width - height - 1):
        u, values, vt = svd(m.adjoint(a), full=full)
        return m.adjoint(vt), values, m.adjoint(u)
    count = sizes.minimum(height, width)
    a, scaled, spoil = _prepared(a)
    packed, taus = householder.qr(scaled)

    def pairs(x: Value, partners: Value) -> tuple[Value, Value]:
        coupling = m.row_sums(x * m.conjugate(g.Gather(x, partners, axis=x.rank - 2)))
        return _squared_lengths(x), coupling

    triangle = m.upper_triangle(m.rows(packed, 0, count))
    rows, basis = _diagonalize(triangle, pairs, both_sides=False)
    values = g.Sqrt(_squared_lengths(rows) / _squared_lengths(basis)) * m.largest(a)
    order = _order(values, largest=True)

    shape = (height, height if full else count)
    left = m.padded(m.adjoint(_orthonormal(m.take_rows(basis, order))), *shape)
    left = g.Where(m.row_numbers(left) < count, left, m.identity(batch, *shape, a.dtype))
    u = householder.multiply(packed, taus, left)

    # A QR makes unit vectors of the rows, and finds directions for those that are zero.
    packed, taus = householder.qr(m.adjoint(m.take_rows(rows, order)))
    vt = m.adjoint(householder.product(packed, taus, width if full else count))
    negative = m.padded(g.Real(m.diagonal(packed)), vt.shape[-2], 1) < 0
    return spoil(u), spoil(m.take_rows(values, order)), spoil(g.Where(negative, -vt, vt))


def _prepared(a: Value) -> tuple[Value, Value, Callable[[Value], Value]]:
    """`a`, the same scaled to 1, and what turns a result to NaN where `a` was not finite."""
    finite = g.is_finite(g.Real(a)) & g.is_finite(g.Imag(a))
    faults = g.ReduceSum(g.cast(~finite, F32), axes=[a.rank - 2, a.rank - 1], keepdims=True)
    a = g.Where(finite, a, 0)

    def spoil(x: Value) -> Value:
        return m.partwise(g.Mul, x, g.Where(faults > 0, g.constant(math.nan, g.Real(x).dtype), 1))

    return a, m.partwise(g.Div, a, m.largest(a)), spoil


def _diagonalize(
    a: Value, pairs: Callable[[Value, Value], tuple[Value, Value]], *, both_sides: bool
) -> tuple[Value, Value]:
    """Rotate pairs of rows until none is coupled. Gives the result and the rotations' product.

    `pairs` gives each row's weight, and its coupling with its partner. In round r, the partner of
    row i is r - i modulo their number, so a sweep over all rounds meets each pair once.
    """
    *batch, size, _ = a.shape
    axis, own, part = a.rank - 2, g.Range(size=size), dtypes.real_part(a.dtype)
    epsilon = float(np.finfo(part).eps)
    tolerance, floor = 4 * epsilon, (_ROOM * epsilon**2) ** (1 if both_sides else 2)
    rounds = m.as_column(own)
    all_partners = g.Where(own > rounds, rounds - own + size, rounds - own)
    all_leanings = m.as_column(g.Clip(g.cast(all_partners - own, part), -0.5, 0.5))

    def round_(r: Value, x: Value, basis: Value, moved: Value) -> list[Value]:
        partners, leaning = (g.Gather(table, r, axis=0) for table in (all_partners, all_leanings))
        weight, coupling = pairs(x, partners)
        # Both rows of a pair must see the same coupling, whatever the rounding. This is twice it.
        coupling = coupling + m.conjugate(g.Gather(coupling, partners, axis=axis))
        other = g.Gather(weight, partners, axis=axis)
        gap, product, square = other - weight, other * weight, m.inner(coupling, coupling)
        negligible = g.Max((g.Abs(product) if both_sides else product) * tolerance**2, floor**2)
        # The two rows turn in opposite directions, and one that is its own partner stays.
        turn = g.Sign(g.Sign(gap) + leaning) * g.cast(square > negligible, part)
        divisor = g.Abs(gap) + g.Sqrt(gap * gap + g.Max(square, negligible))
        tangent = m.partwise(g.Mul, coupling, turn / divisor)  # of the smaller angle that uncouples
        squared = m.inner(tangent, tangent)
        secant = g.Sqrt(1 + squared)

        def rotated(x: Value) -> Value:
            return m.partwise(g.Div, x - tangent * g.Gather(x, partners, axis=axis), secant)

        x = rotated(m.adjoint(rotated(x))) if both_sides else rotated(x)
        return [x, rotated(basis), moved + squared]

    def sweep(x: Value, basis: Value, moved: Value, sweeps: Value) -> list[Value]:
        x, basis, moved = g.for_loop(size, round_, [x, basis, g.full([*batch, size, 1], 0, part)])
        return [x, basis, g.ReduceSum(moved, axes=range(a.rank)), sweeps + 1]

    def unfinished(x: Value, basis: Value, moved: Value, sweeps: Value) -> Value:
        return (moved > 0) & (sweeps < _MAX_SWEEPS)

    room, ones = g.constant(_ROOM, part), m.identity(batch, size, size, a.dtype)
    initial = [m.partwise(g.Mul, a, room), ones, g.constant(1, part), g.constant(0, S64)]
    x, basis, *_ = g.while_loop(unfinished, sweep, initial)
    return m.partwise(g.Div, x, room), basis


def _orthonormal(basis: Value) -> Value:
    """One Newton-Schulz step, which takes out the drift of many rounded rotations."""
    size = basis.shape[-1]
    error = basis @ m.adjoint(basis) - m.identity((), size, size, basis.dtype)
    return basis - (error * 0.5) @ basis


def _squared_lengths(x: Value) -> Value:
    return m.row_sums(m.inner(x, x))


def _order(values: Value, *, largest: bool) -> Value:
    return g.TopK(values, axis=values.rank - 2, k=values.shape[-2], largest=largest)
