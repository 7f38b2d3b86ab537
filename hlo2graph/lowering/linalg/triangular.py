"""Triangular and tridiagonal systems, and the Cholesky factorisation.

The loops update whole matrices. What that does to the rows and columns that are finished does not
matter: each was yielded in its turn, and is never read again.
"""

from __future__ import annotations

from hlo2graph import graph as g
from hlo2graph.graph import Value
from hlo2graph.lowering.linalg import matrices as m


def solve(
    a: Value, b: Value, *, left: bool = True, lower: bool = True, unit_diagonal: bool = False
) -> Value:
    """The x of `a @ x = b`, or of `x @ a = b`. Only one triangle of `a` is read."""
    if 0 in b.shape:
        return b
    if not left:
        a, b = m.transposed(a), m.transposed(b)
        return m.transposed(solve(a, b, lower=not lower, unit_diagonal=unit_diagonal))
    if lower:
        return _substitute(a, b, unit_diagonal)
    upside_down = [b.rank - 2]
    x = _substitute(m.flipped(a), g.Flip(b, axes=upside_down), unit_diagonal)
    return g.Flip(x, axes=upside_down)


def _substitute(a: Value, b: Value, unit_diagonal: bool, halvings: int = m.MAX_HALVINGS) -> Value:
    if half := m.halfway(m.side(a), halvings):
        left, right = m.columns(a, 0, half), m.columns(a, half)
        top = _substitute(m.rows(left, 0, half), m.rows(b, 0, half), unit_diagonal, halvings - 1)
        rest = m.rows(b, half) - m.rows(left, half) @ top
        return m.above(top, _substitute(m.rows(right, half), rest, unit_diagonal, halvings - 1))

    def step(i: Value, b: Value) -> list[Value]:
        factors = m.column(a, i)
        x = m.row(b, i) if unit_diagonal else m.row(b, i) / m.row(factors, i)
        return [b - factors * x, x]

    return m.from_rows(g.for_loop(b.shape[-2], step, [b])[1])


def cholesky(a: Value, halvings: int = m.MAX_HALVINGS) -> tuple[Value, Value]:
    """The lower factor, from the lower triangle, and the pivots: all positive if it is valid."""
    size = m.side(a)
    if half := m.halfway(size, halvings):
        left = m.columns(a, 0, half)
        top, first = cholesky(m.rows(left, 0, half), halvings - 1)
        below = solve(m.adjoint(top), m.rows(left, half), left=False, lower=False)
        rest = m.rows(m.columns(a, half), half) - below @ m.adjoint(below)
        corner, second = cholesky(rest, halvings - 1)
        factor = m.above(m.padded(top, half, size), m.beside(below, corner))
        return factor, m.above(first, second)

    def step(j: Value, a: Value) -> list[Value]:
        pivot = g.Real(m.row(m.column(a, j), j))
        x = m.partwise(g.Div, m.column(a, j), g.Sqrt(pivot))
        return [a - x * m.adjoint(x), x, pivot]

    _, factor, pivots = g.for_loop(size, step, [a])
    pivots, rows, columns = m.from_rows(pivots), m.row_numbers(a), m.column_numbers(a)
    rest = g.Where(g.Equal(rows, columns), g.cast(g.Sqrt(pivots), a.dtype), 0)
    return g.Where(rows > columns, m.from_columns(factor), rest), pivots


def solve_tridiagonal(bands: Value, b: Value) -> tuple[Value, Value]:
    """Elimination with row swaps. Each row of `bands` holds the three coefficients of an equation.

    Gives the solution, and the three bands of the upper factor.
    """
    size = b.shape[-2]
    inside = m.row_numbers(bands) + m.column_numbers(bands) <= size
    equations = m.beside(g.Where(inside, bands, 0), b)
    equations = m.padded(equations, size + 1, equations.shape[-1])

    def shifted(equation: Value) -> Value:
        """The same equation, from its second unknown on."""
        return m.beside(m.padded(m.columns(equation, 1, 3), 1, 3), m.columns(equation, 3))

    def eliminate(i: Value, current: Value) -> list[Value]:
        following = m.row(equations, i + 1)
        swap = m.size_of(m.columns(current, 0, 1)) < m.size_of(m.columns(following, 0, 1))
        pivot, other = g.Where(swap, following, current), g.Where(swap, current, following)
        return [shifted(other - m.columns(other, 0, 1) / m.columns(pivot, 0, 1) * pivot), pivot]

    upper = m.from_rows(g.for_loop(size, eliminate, [shifted(m.rows(equations, 0, 1))])[1])

    def substitute(i: Value, nearest: Value, further: Value) -> list[Value]:
        equation = m.row(upper, size - 1 - i)
        first, second, third = (m.columns(equation, k, k + 1) for k in range(3))
        x = (m.columns(equation, 3) - second * nearest - third * further) / first
        return [x, nearest, x]

    zeros = g.full((*b.shape[:-2], 1, b.shape[-1]), 0, b.dtype)
    backwards = m.from_rows(g.for_loop(size, substitute, [zeros, zeros])[2])
    return g.Flip(backwards, axes=[b.rank - 2]), m.columns(upper, 0, 3)
