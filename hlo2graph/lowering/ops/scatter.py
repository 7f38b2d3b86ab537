"""Scatter, with any combiner. XLA drops a whole window if any of it is out of range."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from hlo2graph import graph as g
from hlo2graph.errors import ConversionError
from hlo2graph.graph import Ints, Value, sizes
from hlo2graph.graph.combiners import scatter_sorted
from hlo2graph.hlo import Instruction
from hlo2graph.lowering import vectorize
from hlo2graph.lowering.ops.gather import as_index, batch_positions, components, linear_index
from hlo2graph.lowering.ops.reduce import split_operands
from hlo2graph.lowering.registry import Function, Tree, lowers


@lowers("scatter")
def scatter(
    op: Instruction,
    *operands: Value,
    to_apply: Function,
    update_window_dims: Ints,
    inserted_window_dims: Ints,
    scatter_dims_to_operand_dims: Ints,
    index_vector_dim: int,
    input_batching_dims: Ints,
    scatter_indices_batching_dims: Ints,
    unique_indices: bool,
) -> Tree:
    count = len(operands) // 2
    xs, updates = split_operands(operands[:count] + operands[count + 1 :], to_apply)
    x, update = xs[0], updates[0]
    if 0 in x.shape + update.shape:
        return tuple(xs)
    dropped = inserted_window_dims + input_batching_dims
    offsets = [axis for axis in range(x.rank) if axis not in dropped]
    update_axis = dict(zip(offsets, update_window_dims, strict=True))
    window = [update.shape[update_axis[axis]] if axis in offsets else 1 for axis in range(x.rank)]
    batch, parts = components(as_index(operands[count]), index_vector_dim)

    given = dict(zip(scatter_dims_to_operand_dims, parts, strict=True))
    apart = sizes.product([x.shape[axis] for axis in input_batching_dims])
    if not parts and sizes.product(batch) != apart:
        raise ConversionError(
            "its index vectors are empty, and XLA then departs from its specification",
            fix="give each update an index, such as 0",
        )
    checks = [(at >= 0) & (at <= x.shape[axis] - window[axis]) for axis, at in given.items()]
    valid = functools.reduce(g.And, checks) if checks else g.constant(True)
    own = batch_positions(batch, index_vector_dim, scatter_indices_batching_dims)
    given.update(zip(input_batching_dims, own, strict=True))

    # The axes that every window fills make up a row; the others merge into the row's number.
    whole = [axis for axis in offsets if window[axis] == x.shape[axis]]
    starts = {a: given.get(a, g.from_sizes(0)) for a in range(x.rank) if a not in whole}
    lengths = {axis: window[axis] for axis in starts if axis in offsets}
    rows = linear_index(x, starts, lengths, batch)
    valid = g.Expand(g.Reshape(valid, shape=(*valid.shape, *[1] * len(lengths))), shape=rows.shape)
    rows, valid = (g.grouped(v, range(v.rank)) for v in (rows, valid))

    leading = [axis for axis in range(update.rank) if axis not in update_window_dims]
    leading += [update_axis[axis] for axis in lengths]
    results = combine_rows(
        to_apply,
        [g.grouped(x, list(starts), *([axis] for axis in whole)) for x in xs],
        rows,
        [g.grouped(u, leading, *([update_axis[axis]] for axis in whole)) for u in updates],
        valid=valid,
        unique=unique_indices or sizes.product(batch) == 1,
    )
    order = [*starts, *whole]
    unmerged = (g.Reshape(y, shape=[x.shape[axis] for axis in order]) for y in results)
    return tuple(g.Transpose(y, perm=g.inverse(order)) for y in unmerged)


def combine_rows(
    combiner: Function,
    xs: Sequence[Value],
    rows: Value,
    updates: Sequence[Value],
    *,
    valid: Value,
    unique: bool,
) -> list[Value]:
    """Combine each valid `update[i]` into `x[rows[i]]`. The others go to a spare last row."""
    size = xs[0].shape[0]
    spare = 0 if valid.const is not None and valid.const.all() else 1
    rows = g.Where(valid, rows, size) if spare else rows
    xs = [g.pad_axis(x, g.constant(0, x.dtype), 0, 0, spare) for x in xs]
    if names := vectorize.monoids(combiner):
        triples = zip(xs, updates, names, strict=True)
        ys = [g.ScatterRows(x, rows, u, reduction=name, unique=unique) for x, u, name in triples]
    else:
        combine = functools.partial(vectorize.each, combiner)
        ys = scatter_sorted(combine, xs, rows, updates, size, vectorize.is_associative(combiner))
    return [g.narrow(y, 0, 0, size) for y in ys]
