"""The matrix products over ragged groups, and of operands that are scaled block by block."""

from __future__ import annotations

from hlo2graph import graph as g
from hlo2graph.graph import Size, Value
from hlo2graph.hlo import Instruction, dtypes
from hlo2graph.hlo.dtypes import BF16, F32, S64
from hlo2graph.lowering.ops.dot import Ints, dot, product_type
from hlo2graph.lowering.ops.elementwise import converted
from hlo2graph.lowering.registry import lowers, result_shape


@lowers("ragged-dot")
def ragged_dot(
    op: Instruction,
    a: Value,
    b: Value,
    group_sizes: Value,
    *,
    lhs_ragged: Ints,
    rhs_group: Ints,
    **axes: Ints,
) -> Value:
    """But for the usual form, one plain product for each group, with all else masked."""
    (ragged,) = lhs_ragged
    batch, contracting = axes["lhs_batch"], axes["lhs_contracting"]
    if ragged in batch:
        return dot(op, a, b, **axes)
    count, last = group_sizes.shape[-1], group_sizes.rank - 1
    group_sizes = g.cast(group_sizes, S64)
    ends = g.CumSum(group_sizes, axis=last)

    def mask(group: Value, shape: tuple[Size, ...], outer: Ints, axis: int) -> Value:
        """The groups lie along `axis`, and their sizes may differ along the `outer` axes."""
        start, end = (_spread(x, group, outer, len(shape)) for x in (ends - group_sizes, ends))
        return (start <= g.positions(shape, axis)) & (g.positions(shape, axis) < end)

    if ragged in contracting:
        place = contracting.index(ragged)

        def product(group: Value) -> list[Value]:
            def masked(x: Value, side: str) -> Value:
                summed = axes[f"{side}_contracting"]
                inside = mask(group, x.shape, axes[f"{side}_batch"] + summed[:place], summed[place])
                return g.Where(inside, x, 0)

            return [dot(op, masked(a, "lhs"), masked(b, "rhs"), **axes)]

        return g.for_loop(count, product, [])[0]

    (group_axis,) = rhs_group
    if (
        (a.rank, b.rank, len(contracting), last) == (2, 3, 1, 0)
        and isinstance(count, int)
        and count
    ):
        dtype, (summed,) = result_shape(op).dtype, axes["rhs_contracting"]
        x, w = (g.cast(z, product_type(dtype, a, b)) for z in (a, b))
        w = g.Transpose(w, perm=(group_axis, summed, 3 - group_axis - summed))
        return converted(g.ragged_product(g.moveaxis(x, ragged, 0), w, group_sizes), dtype)
    for name in ("rhs_batch", "rhs_contracting"):
        axes[name] = tuple(axis - (axis > group_axis) for axis in axes[name])
    rows = [axis for axis in range(a.rank) if axis not in batch + contracting]
    taken = (*axes["rhs_batch"], *axes["rhs_contracting"])
    columns = [n for i, n in enumerate(g.replaced(b.shape, group_axis)) if i not in taken]
    shape = (*(a.shape[axis] for axis in (*batch, *rows)), *columns)
    place = len(batch) + rows.index(ragged)

    def fill(group: Value, result: Value) -> list[Value]:
        whole = dot(op, a, g.Gather(b, group, axis=group_axis), **axes)
        return [g.Where(mask(group, shape, tuple(range(place)), place), whole, result)]

    return g.for_loop(count, fill, [g.full(shape, 0, result_shape(op).dtype)])[0]


def _spread(bounds: Value, group: Value, axes: Ints, rank: int) -> Value:
    """One group's bounds, shaped to broadcast along those axes of an array."""
    x = g.Gather(bounds, group, axis=bounds.rank - 1)
    if x.rank == 0:
        return x
    x = g.Reshape(x, shape=(*x.shape, *[1] * (rank - x.rank)))
    return g.Transpose(x, perm=g.inverse([*axes, *(i for i in range(rank) if i not in axes)]))


@lowers("scaled-dot")
def scaled_dot(
    op: Instruction, a: Value, b: Value, a_scale: Value, b_scale: Value, **axes: Ints
) -> Value:
    return dot(op, _scaled(a, a_scale), _scaled(b, b_scale), **axes)


def _scaled(x: Value, scale: Value) -> Value:
    """Each scale covers a block of `x`. XLA takes a scalar to mean that there is none."""
    if scale.rank == 0:
        return x
    types = {x.dtype, scale.dtype}
    width = max(map(dtypes.bits, types))
    widest = [dtype for dtype in types if dtypes.bits(dtype) == width]
    dtype = BF16 if width < 16 else widest[0] if len(widest) == 1 else F32
    for axis, (size, blocks) in enumerate(zip(x.shape, scale.shape, strict=True)):
        if blocks not in (1, size):
            scale = g.Gather(scale, g.Range(size=size) / (size // blocks), axis=axis)
    return g.cast(x, dtype) * g.cast(scale, dtype)
