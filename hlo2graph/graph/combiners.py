"""Reductions, running totals and scatters with any combiner, on whole arrays at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from hlo2graph import graph as g
from hlo2graph.graph import Size, Value

Combine = Callable[..., list[Value]]  # (*left, *right) -> combined, on arrays


def fold(
    combine: Combine,
    xs: Sequence[Value],
    inits: Sequence[Value],
    axes: Sequence[int],
    associative: bool,
) -> list[Value]:
    """Combine along `axes` in order: neighbours pair off in log n steps, if that is the same."""
    kept = [[axis] for axis in range(xs[0].rank) if axis not in axes]
    rows = [g.grouped(x, sorted(axes), *kept) for x in xs]
    count, shape = rows[0].shape[0], rows[0].shape[1:]
    first = [g.Expand(init, shape=shape) for init in inits]
    if count == 0 or 0 in shape:
        return first
    if not associative:

        def step(i: Value, *totals: Value) -> list[Value]:
            return combine(*totals, *(g.Gather(x, i, axis=0) for x in rows))

        return g.for_loop(count, step, first)

    def halve(*rows: Value) -> list[Value]:
        length = rows[0].shape[0]
        even = length // 2 * 2
        pairs = combine(
            *(g.narrow(x, 0, side, even + side - 1, 2) for side in (0, 1) for x in rows)
        )
        odd = [g.narrow(x, 0, even, length) for x in rows]
        return [g.Concat(y, last, axis=0) for y, last in zip(pairs, odd, strict=True)]

    rows = [g.Concat(g.unsqueeze(a, 0), x, axis=0) for a, x in zip(first, rows, strict=True)]
    if not isinstance(count, int):
        rows = g.while_loop(lambda x, *_: g.from_sizes(x.shape[0]) > 1, halve, rows)
    while isinstance(count, int) and rows[0].shape[0] != 1:
        rows = halve(*rows)
    return [g.Reshape(x, shape=shape) for x in rows]


def prefixes(combine: Combine, xs: Sequence[Value], axis: int, reverse: bool) -> list[Value]:
    """A running total in log n steps: each element takes in the total of the run before it."""
    size = xs[0].shape[axis]

    def extend(span: Size, *xs: Value) -> list[Value]:
        early = [g.narrow(x, axis, 0, size - span) for x in xs]
        joined = combine(*early, *(g.narrow(x, axis, span, size) for x in xs))
        done = [g.narrow(x, axis, *((size - span, size) if reverse else (0, span))) for x in xs]
        pairs = zip(joined, done, strict=True) if reverse else zip(done, joined, strict=True)
        return [g.Concat(*pair, axis=axis) for pair in pairs]

    if not isinstance(size, int):
        return g.while_loop(
            lambda span, *_: span < size,
            lambda span, *xs: [span * 2, *extend(g.to_sizes(span)[0], *xs)],
            [g.from_sizes(1), *xs],
        )[1:]
    for step in range(max(size - 1, 0).bit_length()):
        xs = extend(1 << step, *xs)
    return list(xs)


def scatter_sorted(
    combine: Combine,
    xs: Sequence[Value],
    rows: Value,
    updates: Sequence[Value],
    spare: Size,
    associative: bool,
) -> list[Value]:
    """Scatter with no reduction but "set". What goes to row `spare` is left out.

    Sorting brings each row's updates together. An associative combiner totals them in log n steps;
    for any other, round k applies the k-th update of every row.
    """
    count, size = rows.shape[0], xs[0].shape[0]
    order = g.TopK(rows, axis=0, k=count, largest=False)
    rows, *updates = (g.Gather(x, order, axis=0) for x in (rows, *updates))
    repeats = g.Equal(rows, g.pad_axis(rows, g.from_sizes(-1), 0, 1, -1))
    tables = [g.pad_axis(x, g.constant(0, x.dtype), 0, 0, 1) for x in xs]

    def apply(due: Value, xs: Sequence[Value], updates: Sequence[Value]) -> list[Value]:
        at = g.Where(due, rows, size)
        combined = zip(xs, combine(*(g.Gather(x, at, axis=0) for x in xs), *updates), strict=True)
        return [g.ScatterRows(x, at, new, reduction="set", unique=True) for x, new in combined]

    def within_a_row(*operands: Value) -> list[Value]:
        (early, *left), (late, *right) = operands[: len(xs) + 1], operands[len(xs) + 1 :]
        pairs = zip(combine(*left, *right), left, strict=True)
        return [early, *(g.Where(g.Equal(early, late), both, own) for both, own in pairs)]

    def next_round(due: Value, *xs: Value) -> list[Value]:
        return [g.pad_axis(due, g.constant(False), 0, 1, -1) & repeats, *apply(due, xs, updates)]

    first = ~repeats & (rows < spare)
    if associative:
        _, *totals = prefixes(within_a_row, [g.along(rows, 0, xs[0].rank), *updates], 0, True)
        ys = apply(first, tables, totals)
    else:
        _, *ys = g.while_loop(
            lambda due, *_: g.ReduceMax(due, axes=[0]), next_round, [first, *tables]
        )
    return [g.narrow(y, 0, 0, size) for y in ys]
