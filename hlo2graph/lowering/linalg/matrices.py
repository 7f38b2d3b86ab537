"""Operations on the last two axes. A vector is a matrix of one row or one column."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from hlo2graph import graph as g
from hlo2graph.graph import Value, sizes
from hlo2graph.graph.sizes import Size
from hlo2graph.hlo import dtypes
from hlo2graph.hlo.dtypes import S32, DType

_BLOCK = 48  # up to this size, a loop is faster than halving the problem
_TINY = 4  # up to this size, the last two steps, which have short forms, are half of them
MAX_HALVINGS = 5  # bounds the size of the graph


def halfway(size: Size, halvings: int) -> int | None:
    """Where to split a large problem, so that matrix products do most of the work."""
    return size // 2 if isinstance(size, int) and size > _BLOCK and halvings else None


def each_step(
    count: Size, step: Callable[..., Sequence[Value]], initial: Sequence[Value]
) -> list[Value]:
    """As `g.for_loop`, but a tiny problem's steps get their numbers as constants."""
    if not isinstance(count, int) or not 0 < count <= _TINY:
        return g.for_loop(count, step, initial)
    carried, yielded = list(initial), []
    for index in range(count):
        results = step(g.from_sizes(index), *carried)
        carried = list(results[: len(initial)])
        yielded.append(results[len(initial) :])
    return [*carried, *(g.stack(parts, 0) for parts in zip(*yielded, strict=True))]


def side(x: Value) -> Size:
    """The size of a matrix that must be square."""
    height, width = x.shape[-2:]
    if sizes.is_static((height, width)) and height != width:
        raise ValueError(f"a matrix of {height} by {width} is not square")
    return width


def row_numbers(x: Value) -> Value:
    return g.positions(x.shape, x.rank - 2)


def column_numbers(x: Value) -> Value:
    return g.positions(x.shape, x.rank - 1)


def row(x: Value, index: Value) -> Value:
    return g.Gather(x, g.Reshape(index, shape=[1]), axis=x.rank - 2)


def column(x: Value, index: Value) -> Value:
    return g.Gather(x, g.Reshape(index, shape=[1]), axis=x.rank - 1)


def rows(x: Value, start: Size, stop: Size | None = None) -> Value:
    return g.narrow(x, x.rank - 2, start, x.shape[-2] if stop is None else stop)


def columns(x: Value, start: Size, stop: Size | None = None) -> Value:
    return g.narrow(x, x.rank - 1, start, x.shape[-1] if stop is None else stop)


def take_rows(x: Value, order: Value) -> Value:
    """The rows that a column of indices names, which may differ from matrix to matrix."""
    if x.rank == 2:
        return g.Gather(x, as_vector(order), axis=0)
    indices = g.Expand(order, shape=(*order.shape[:-1], x.shape[-1]))
    return g.GatherElements(x, indices, axis=x.rank - 2)


def above(*blocks: Value) -> Value:
    return g.Concat(*blocks, axis=blocks[0].rank - 2)


def beside(*blocks: Value) -> Value:
    return g.Concat(*blocks, axis=blocks[0].rank - 1)


def padded(x: Value, height: Size, width: Size) -> Value:
    """`x` in the top left corner of a matrix of zeros."""
    none = [0] * x.rank
    high = [*none[2:], height - x.shape[-2], width - x.shape[-1]]
    return g.Pad(x, g.constant(0, x.dtype), low=none, high=high)


def as_column(vector: Value) -> Value:
    return g.unsqueeze(vector, vector.rank)


def as_vector(column: Value) -> Value:
    return g.Reshape(column, shape=column.shape[:-1])


def transposed(x: Value) -> Value:
    return g.moveaxis(x, x.rank - 1, x.rank - 2)


def flipped(x: Value) -> Value:
    return g.Flip(x, axes=[x.rank - 2, x.rank - 1])


def conjugate(x: Value) -> Value:
    return g.Complex(g.Real(x), -g.Imag(x)) if dtypes.is_complex(x.dtype) else x


def adjoint(x: Value) -> Value:
    return conjugate(transposed(x))


def partwise(function: Callable[[Value, Value], Value], x: Value, real: Value) -> Value:
    """Multiply or divide by a real number."""
    if dtypes.is_complex(x.dtype):
        return g.Complex(function(g.Real(x), real), function(g.Imag(x), real))
    return function(x, real)


def inner(a: Value, b: Value) -> Value:
    """The real part of `a * conjugate(b)`."""
    return g.Real(a) * g.Real(b) + g.Imag(a) * g.Imag(b) if dtypes.is_complex(a.dtype) else a * b


def size_of(x: Value) -> Value:
    """`|re| + |im|`, by which LAPACK compares pivots."""
    return g.Abs(g.Real(x)) + g.Abs(g.Imag(x)) if dtypes.is_complex(x.dtype) else g.Abs(x)


def row_sums(x: Value) -> Value:
    return g.ReduceSum(x, axes=[x.rank - 1], keepdims=True)


def largest(x: Value) -> Value:
    """The size of each matrix's largest element, to scale it by; 1 for a matrix of zeros."""
    peak = g.ReduceMax(size_of(x), axes=[x.rank - 2, x.rank - 1], keepdims=True)
    return g.Where(peak > 0, peak, 1)


def identity(batch: Sequence[Size], height: Size, width: Size, dtype: DType) -> Value:
    ones = g.Equal(g.positions((height, width), 0), g.positions((height, width), 1))
    return g.Expand(g.Where(ones, g.constant(1, dtype), 0), shape=(*batch, height, width))


def elements(x: Value, row_indices: Value, column_indices: Value) -> Value:
    """The elements at a vector of positions, as a column."""
    flat = g.Reshape(x, shape=(*x.shape[:-2], x.shape[-2] * x.shape[-1]))
    return g.Gather(flat, as_column(row_indices * x.shape[-1] + column_indices), axis=x.rank - 2)


def diagonal(x: Value) -> Value:
    places = g.Range(size=sizes.minimum(*x.shape[-2:]))
    return elements(x, places, places)


def upper_triangle(x: Value) -> Value:
    return g.Where(row_numbers(x) <= column_numbers(x), x, 0)


def hermitian(x: Value, *, lower: bool) -> Value:
    """The Hermitian matrix that one triangle of `x` stands for."""
    side(x)
    x = x if lower else adjoint(x)
    full = g.Where(row_numbers(x) > column_numbers(x), x, adjoint(x))
    if not dtypes.is_complex(x.dtype):
        return full
    return g.Complex(
        g.Real(full), g.Where(g.Equal(row_numbers(x), column_numbers(x)), 0, g.Imag(full))
    )


def from_rows(yielded: Value) -> Value:
    """The matrix whose rows are the vectors that a loop yielded."""
    steps, *batch, height, width = yielded.shape
    return g.moveaxis(g.Reshape(yielded, shape=(steps, *batch, height * width)), 0, len(batch))


def from_columns(yielded: Value) -> Value:
    return transposed(from_rows(yielded))


def first_failure(failed: Value) -> Value:
    """LAPACK's `info`: the first row of a column that is true, counted from 1, or else 0."""
    flags = g.cast(as_vector(failed), S32)
    axis = flags.rank - 1
    return g.cast(g.ArgMax(g.pad_axis(flags, g.constant(0, S32), axis, 1, 0), axis=axis), S32)
