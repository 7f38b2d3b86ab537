"""Convolution in any dimension order, with groups, dilations and any padding."""

from __future__ import annotations

from collections.abc import Sequence

from hlo2graph import graph as g
from hlo2graph.graph import Ints, Size, Value, sizes
from hlo2graph.hlo import Instruction, WindowDim
from hlo2graph.lowering.ops.dot import product_type
from hlo2graph.lowering.ops.elementwise import converted
from hlo2graph.lowering.registry import lowers, result_shape, result_sizes


@lowers("convolution", "dynamic-convolution")
def convolution(
    op: Instruction,
    x: Value,
    kernel: Value,
    *padding: Value,
    window: tuple[WindowDim, ...],
    input_order: Ints,
    kernel_order: Ints,
    output_order: Ints,
    feature_group_count: int,
    batch_group_count: int,
) -> Value:
    result = result_shape(op)
    if result.is_static and 0 in (*x.shape, *kernel.shape, *result.dims):
        return g.full(result_sizes(op), 0, result.dtype)
    dtype = product_type(result.dtype, x, kernel)
    x = g.Transpose(g.cast(x, dtype), perm=input_order)
    kernel = g.Transpose(g.cast(kernel, dtype), perm=kernel_order)
    kernel = g.Flip(kernel, axes=[2 + i for i, dim in enumerate(window) if dim.reversal])
    if batch_group_count > 1:  # each group of the batch becomes a group of features
        x = _swap_groups(x, batch_group_count)
    groups = feature_group_count * batch_group_count

    edges = [edge for dim in window for edge in (dim.low, dim.high)]
    given = g.to_sizes(padding[0], signed=True) if padding else tuple(edges)
    low, high = given[::2], given[1::2]
    spread = any(dim.base_dilation > 1 for dim in window)
    if not window:
        line = [g.unsqueeze(operand, 2) for operand in (x, kernel)]
        y = g.pick(_direct(line[0], line[1], [WindowDim(1)], [0], [0], groups), 2, 0)
    elif spread and all(d.stride == 1 for d in window) and sizes.is_static(given + kernel.shape):
        y = _transposed(x, kernel, window, sizes.static(low), sizes.static(high), groups)
    else:
        y = _direct(x, kernel, window, low, high, groups)
    return converted(g.Transpose(y, perm=g.inverse(output_order)), result.dtype)


def _swap_groups(x: Value, groups: int) -> Value:
    """[groups * a, b, ...] -> [a, groups * b, ...]"""
    split = g.Reshape(x, shape=(groups, x.shape[0] // groups, *x.shape[1:]))
    return g.grouped(split, [1], [0, 2], *([axis] for axis in range(3, split.rank)))


def _direct(
    x: Value,
    kernel: Value,
    window: Sequence[WindowDim],
    low: Sequence[Size],
    high: Sequence[Size],
    groups: int,
) -> Value:
    zero, none = g.constant(0, x.dtype), (0,) * x.rank
    x = g.pad(x, zero, none, none, [0, 0, *(dim.base_dilation - 1 for dim in window)])
    if not all(isinstance(edge, int) and edge >= 0 for edge in (*low, *high)):
        x, low, high = g.pad(x, zero, [0, 0, *low], [0, 0, *high]), none[2:], none[2:]
    return g.Conv(
        x,
        kernel,
        strides=tuple(dim.stride for dim in window),
        dilations=tuple(dim.window_dilation for dim in window),
        low=sizes.static(tuple(low)),
        high=sizes.static(tuple(high)),
        groups=groups,
    )


def _transposed(
    x: Value, kernel: Value, window: Sequence[WindowDim], low: Ints, high: Ints, groups: int
) -> Value:
    """Spreading the input out and convolving is ConvTranspose with the kernel turned round."""
    spatial = range(2, x.rank)
    strides = tuple(dim.base_dilation for dim in window)
    dilations = tuple(dim.window_dilation for dim in window)
    reach = [(k - 1) * d for k, d in zip(sizes.static(kernel.shape[2:]), dilations, strict=True)]
    crops = [tuple(r - e for r, e in zip(reach, edges, strict=True)) for edges in (low, high)]
    if any(a < 0 or b <= -s for a, b, s in zip(*crops, strides, strict=True)):
        return _direct(x, kernel, window, low, high, groups)
    turned = g.moveaxis(_swap_groups(kernel, groups) if groups > 1 else kernel, 1, 0)
    return g.ConvTranspose(
        x,
        g.Flip(turned, axes=spatial),
        strides=strides,
        dilations=dilations,
        low=crops[0],
        high=crops[1],
        groups=groups,
    )
