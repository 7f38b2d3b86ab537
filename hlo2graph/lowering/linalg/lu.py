"""The LU factorisation, with the row swaps that LAPACK makes."""

from __future__ import annotations

from hlo2graph import graph as g
from hlo2graph.graph import Value, sizes
from hlo2graph.graph.sizes import Size
from hlo2graph.hlo.dtypes import S64
from hlo2graph.lowering.linalg import matrices as m
from hlo2graph.lowering.linalg.triangular import solve


def lu(a: Value, halvings: int = m.MAX_HALVINGS) -> tuple[Value, Value, Value]:
    """Both factors in one matrix, then as columns the swaps and the order of rows they lead to."""
    height, width = a.shape[-2:]
    steps = sizes.minimum(height, width)
    if half := m.halfway(steps, halvings):
        return _in_halves(a, half, halvings - 1)

    # The rows stay where they are until the end; only `order` is swapped.
    def step(j: Value, a: Value, order: Value) -> list[Value]:
        x = m.column(a, j)
        order, swap = bring_forward(order, j, m.size_of(x))
        upper = m.take_rows(a, m.row(order, j))
        pivot = m.column(upper, j)
        lower = x / g.Where(g.Equal(pivot, 0), 1, pivot)
        return [a - lower * upper, order, lower, upper, swap]

    _, order, lower, upper, swaps = m.each_step(steps, step, [a, in_order(a, height)])
    lower, upper = m.take_rows(m.from_columns(lower), order), m.from_rows(upper)
    parts = (m.padded(part, height, width) for part in (lower, upper))
    return g.Where(m.row_numbers(a) > m.column_numbers(a), *parts), m.from_rows(swaps), order


def _in_halves(a: Value, half: int, halvings: int) -> tuple[Value, Value, Value]:
    left, swaps, order = lu(m.columns(a, 0, half), halvings)
    right = m.take_rows(m.columns(a, half), order)
    top, below = m.rows(left, 0, half), m.rows(left, half)
    upper = solve(top, m.rows(right, 0, half), unit_diagonal=True)
    corner, later_swaps, later = lu(m.rows(right, half) - below @ upper, halvings)
    return (
        m.above(m.beside(top, upper), m.beside(m.take_rows(below, later), corner)),
        m.above(swaps, later_swaps + half),
        m.above(m.rows(order, 0, half), m.take_rows(m.rows(order, half), later)),
    )


def in_order(like: Value, size: Size) -> Value:
    """The column 0, 1, 2... for each matrix."""
    return g.Expand(m.as_column(g.Range(size=size)), shape=(*like.shape[:-2], size, 1))


def bring_forward(order: Value, j: Value, scores: Value) -> tuple[Value, Value]:
    """Swap place `j` of `order` with the best one from there on, and say which that was."""
    if j.const is not None and isinstance(order.shape[-2], int):
        best = _highest(m.take_rows(scores, m.rows(order, int(j.const)))) + j
    else:
        best = _highest(g.Where(m.row_numbers(order) >= j, m.take_rows(scores, order), -1))
    return _swapped(order, j, best), best


def _highest(scores: Value) -> Value:
    if scores.shape[-2] == 1:
        return g.full(scores.shape, 0, S64)
    if scores.shape[-2] == 2:
        return g.cast(m.rows(scores, 1) > m.rows(scores, 0, 1), S64)
    return m.as_column(g.ArgMax(scores, axis=scores.rank - 2))


def _swapped(order: Value, j: Value, other: Value) -> Value:
    places = m.row_numbers(order)
    return m.take_rows(
        order, g.Where(g.Equal(places, j), other, g.Where(g.Equal(places, other), j, places))
    )


def order_after(swaps: Value, size: Size) -> Value:
    """The order of `size` rows after row j has changed places with row `swaps[j]`, for each j."""

    def step(j: Value, order: Value) -> list[Value]:
        other = m.row(swaps, j)
        return [_swapped(order, j, g.Where((other >= 0) & (other < size), other, j))]

    return g.for_loop(swaps.shape[-2], step, [in_order(swaps, size)])[0]
