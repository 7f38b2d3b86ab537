"""Gather and the dynamic slices. XLA moves each window back inside the operand."""

from __future__ import annotations

from collections.abc import Sequence

from hlo2graph import graph as g
from hlo2graph.graph import Ints, Size, Value, sizes
from hlo2graph.graph.evaluate import known_sizes
from hlo2graph.hlo import Instruction
from hlo2graph.hlo.dtypes import S32, S64, U64
from hlo2graph.lowering.ops import bounded
from hlo2graph.lowering.registry import lowers


def as_index(x: Value) -> Value:
    return g.cast(g.Min(x, 1 << 62) if x.dtype == U64 else x, S64)


def components(indices: Value, index_vector_dim: int) -> tuple[sizes.Sizes, list[Value]]:
    """The shape of a batch of index vectors, and an array of that shape for each component."""
    if index_vector_dim == indices.rank:
        return indices.shape, [indices]
    (count,) = sizes.static((indices.shape[index_vector_dim],))
    parts = [g.pick(indices, index_vector_dim, i) for i in range(count)]
    return g.replaced(indices.shape, index_vector_dim), parts


def batch_positions(batch: sizes.Sizes, index_vector_dim: int, axes: Ints) -> list[Value]:
    """The start along each batching dimension, which is the index vector's own position."""
    return [g.positions(batch, axis - (axis > index_vector_dim)) for axis in axes]


def linear_index(
    x: Value, starts: dict[int, Value], lengths: dict[int, Size], batch: sizes.Sizes
) -> Value:
    """Where each window's elements are among the axes of `starts`, when those are merged.

    The result has the axes of the batch, then one for each axis that `lengths` gives a length.
    """
    shape = (*batch, *lengths.values())
    index = None
    for axis, start in starts.items():
        at = g.Reshape(start, shape=(*start.shape, *[1] * len(lengths)))
        if axis in lengths:
            at = g.cast(at, S64) + g.positions(shape, len(batch) + list(lengths).index(axis))
        index = at if index is None else g.cast(index, S64) * x.shape[axis] + g.cast(at, S64)
    return g.Expand(g.from_sizes(0) if index is None else index, shape=shape)


@lowers("gather", "dynamic-gather")
def gather(
    op: Instruction,
    x: Value,
    indices: Value,
    *given: Value,
    offset_dims: Ints,
    collapsed_slice_dims: Ints,
    start_index_map: Ints,
    index_vector_dim: int,
    operand_batching_dims: Ints,
    start_indices_batching_dims: Ints,
    slice_sizes: Ints = (),
) -> Value:
    dropped = collapsed_slice_dims + operand_batching_dims
    wanted = g.to_sizes(given[0]) if given else bounded.true_sizes(op, x, slice_sizes)
    window = [1 if axis in dropped else size for axis, size in enumerate(wanted)]
    offsets = [axis for axis in range(x.rank) if axis not in dropped]
    batch, parts = components(indices, index_vector_dim)

    # An axis is named by its number in the operand, or by its place in the batch as a 1-tuple.
    places = iter([(i,) for i in range(len(batch))])
    by_place = dict(zip(offset_dims, offsets, strict=True))
    order = [
        by_place[i] if i in by_place else next(places) for i in range(len(batch + offset_dims))
    ]
    if 0 in x.shape:
        return g.full([window[n] if isinstance(n, int) else batch[n[0]] for n in order], 0, x.dtype)

    starts = {
        axis: g.clamp(
            part if part.dtype == S32 else as_index(part), 0, x.shape[axis] - window[axis]
        )
        for axis, part in zip(start_index_map, parts, strict=True)
        if window[axis] != x.shape[axis]
    }
    own = batch_positions(batch, index_vector_dim, start_indices_batching_dims)
    starts = dict(sorted([*starts.items(), *zip(operand_batching_dims, own, strict=True)]))
    lengths = {axis: window[axis] for axis in starts if axis not in dropped}
    stops = [x.shape[axis] if axis in starts else window[axis] for axis in range(x.rank)]
    x = g.Slice(x, starts=[0] * x.rank, stops=stops, steps=[1] * x.rank)

    # Merge the indexed axes, with the collapsed ones, where the first of them is.
    merged = sorted({*starts, *dropped})
    rest = [axis for axis in range(x.rank) if axis not in merged]
    at = merged[0] if merged else 0
    table = g.grouped(x, *([a] for a in rest[:at]), merged, *([a] for a in rest[at:]))
    y = g.Gather(table, linear_index(x, starts, lengths, batch), axis=at)
    names = [*rest[:at], *((i,) for i in range(len(batch))), *lengths, *rest[at:]]
    return g.Transpose(y, perm=[names.index(name) for name in order])


def _clamped(x: Value, starts: Sequence[Value], window: Sequence[Size]) -> dict[int, Value]:
    """The start along each axis that the window does not fill."""
    if len(starts) == 1 and starts[0].rank == 1:
        starts = components(starts[0], 0)[1]
    triples = enumerate(zip(starts, x.shape, window, strict=True))
    return {i: g.clamp(as_index(at), 0, n - size) for i, (at, n, size) in triples if n != size}


@lowers("dynamic-slice")
def dynamic_slice(op: Instruction, x: Value, *starts: Value, sizes: Ints) -> Value:
    return window_at(x, starts, tuple(bounded.true_sizes(op, x, sizes)))


def window_at(x: Value, starts: Sequence[Value], window: tuple[Size, ...]) -> Value:
    moving = {}
    for axis, start in _clamped(x, starts, window).items():
        if (known := known_sizes(start)) is None:
            moving[axis] = start
        else:
            x = g.narrow(x, axis, known.item(), known.item() + window[axis])
    return g.DynamicSlice(x, *moving.values(), axes=tuple(moving), shape=window)


@lowers("dynamic-update-slice")
def dynamic_update_slice(op: Instruction, x: Value, update: Value, *starts: Value) -> Value:
    moving = _clamped(x, starts, update.shape)
    return g.DynamicUpdateSlice(x, update, *moving.values(), axes=tuple(moving))
