"""For each opcode, the same instruction with one more leading axis on some of its operands.

A lift only says how the attributes change. The new axis is 1 long, and is a lane like any other.
"""

from __future__ import annotations

from collections.abc import Container
from dataclasses import replace
from typing import Any

from hlo2graph.hlo import Instruction, Shape, WindowDim
from hlo2graph.transforms.axis.carrier import Carrier, lifts
from hlo2graph.transforms.axis.lanes import ELEMENTWISE, lanes, last_axes
from hlo2graph.transforms.axis.values import (
    EXTRA,
    Place,
    Value,
    array,
    dims_of,
    flatten,
    mapped,
    unflatten,
)

_ALL = range(1 << 30)


def _lifted(
    c: Carrier, op: Instruction, xs: Any, which: Container[int], at: int = 0, **new: Any
) -> Any:
    """`op` with the axis on the operands `which`, and at `at` in its results."""
    if any(x.place and i not in which for i, x in enumerate(xs)):
        return None

    def longer(shape: Shape, axis: int = 0) -> Shape:
        return Shape(shape.dtype, (*shape.dims[:axis], 1, *shape.dims[axis:]))

    xs = [
        Value(c.at(x, EXTRA).made, longer(x.shape), Place(0)) if i in which else x
        for i, x in enumerate(xs)
    ]
    wider = c.imagined(
        op.opcode, mapped(lambda y: longer(y, at), op.shape), xs, op.attributes | new
    )
    (lane,) = (lane for lane in lanes(wider) if lane.result == at)
    results = c.follow(wider, xs, lane, EXTRA)
    return mapped(lambda y, t: Value(c.draft.moveaxis(y.made, at, 0), t, EXTRA), results, op.shape)


def _later(op: Instruction, *names: str, first: tuple[int, ...] = ()) -> dict[str, Any]:
    """Attributes that name axes, each of which is now one further on."""

    def later(axes: Any) -> Any:
        return axes + 1 if isinstance(axes, int) else (*first, *(axis + 1 for axis in axes))

    return {name: later(op.attributes[name]) for name in names}


def _leading(op: Instruction, **entries: Any) -> dict[str, Any]:
    """Attributes that have an entry for each axis."""
    return {name: (entry, *op.attributes[name]) for name, entry in entries.items()}


@lifts(*ELEMENTWISE)
def elementwise(c: Carrier, op: Instruction, *xs: Value) -> Any:
    if op.opcode in ("select", "clamp"):  # these may take scalars
        dims = dims_of(op)
        xs = tuple(
            x if x.dims == dims else c.do("broadcast", array(x.shape.dtype, dims), x, dimensions=())
            for x in xs
        )
    return _lifted(c, op, xs, _ALL)


@lifts("topk", "cholesky", "triangular-solve", "fft", "custom-call")
def stacked(c: Carrier, op: Instruction, *xs: Value) -> Any:
    return _lifted(c, op, xs, _ALL) if last_axes(op) in (0, 1, 2) or op.opcode == "fft" else None


@lifts("uniform-quantize", "uniform-dequantize")
def quantized(c: Carrier, op: Instruction, x: Value) -> Any:
    return _lifted(c, op, [x], _ALL, **{} if op.attributes["axis"] is None else _later(op, "axis"))


@lifts("broadcast", "transpose")
def rearranged(c: Carrier, op: Instruction, x: Value) -> Any:
    return _lifted(c, op, [x], _ALL, **_later(op, "dimensions", first=(0,)))


@lifts("concatenate", "sort")
def along_one(c: Carrier, op: Instruction, *xs: Value) -> Any:
    return _lifted(c, op, xs, _ALL, **_later(op, "dimension"))


@lifts("reverse", "reduce")
def along_some(c: Carrier, op: Instruction, *xs: Value) -> Any:
    return _lifted(c, op, xs, range((len(xs) + 1) // 2), **_later(op, "dimensions"))


@lifts("reduce-window", "select-and-scatter")
def windows(c: Carrier, op: Instruction, *xs: Value) -> Any:
    return _lifted(c, op, xs, range((len(xs) + 1) // 2), **_leading(op, window=WindowDim(1)))


@lifts("slice")
def slice_(c: Carrier, op: Instruction, x: Value) -> Any:
    return _lifted(c, op, [x], _ALL, **_leading(op, starts=0, limits=1, strides=1))


@lifts("pad")
def pad(c: Carrier, op: Instruction, *xs: Value) -> Any:
    return _lifted(c, op, xs, [0], **_leading(op, low=0, high=0, interior=0))


@lifts("dynamic-slice")
def dynamic_slice(c: Carrier, op: Instruction, x: Value, *starts: Value) -> Any:
    zero = c.constant(0, starts[0].shape.dtype)
    return _lifted(c, op, [x, zero, *starts], [0], **_leading(op, sizes=1))


@lifts("dynamic-update-slice")
def dynamic_update_slice(c: Carrier, op: Instruction, x: Value, new: Value, *starts: Value) -> Any:
    return _lifted(c, op, [x, new, c.constant(0, starts[0].shape.dtype), *starts], [0, 1])


@lifts("dot")
def dot(c: Carrier, op: Instruction, a: Value, b: Value) -> Any:
    given, both = op.attributes, (0,) if a.place and b.place else ()
    sides = {i: side for i, (side, x) in enumerate((("lhs", a), ("rhs", b))) if x.place}
    new: dict[str, Any] = {}
    for side in sides.values():
        new |= _later(op, f"{side}_batch", first=both) | _later(op, f"{side}_contracting")
    at = len(given["lhs_batch"]) if a.place else len(a.dims) - len(given["lhs_contracting"])
    return _lifted(c, op, [a, b], sides, 0 if both else at, **new)


@lifts("convolution")
def convolution(c: Carrier, op: Instruction, x: Value, kernel: Value) -> Any:
    """Rows with kernels of their own become groups of features. Others fold into a lane."""
    given = op.attributes
    if not kernel.place or given["batch_group_count"] > 1 or not isinstance(c.size, int):
        return None

    def folded(shape: Any, axis: int) -> Place:
        return Place(axis, 1, dims_of(shape)[axis])

    x = c.at(x, folded(x.shape, given["input_order"][1]))
    kernel = c.at(kernel, folded(kernel.shape, given["kernel_order"][0]))
    grouped = replace(
        op, attributes=given | {"feature_group_count": given["feature_group_count"] * c.size}
    )
    y = c.emit(grouped, [x.made, kernel.made], folded(op.shape, given["output_order"][1]))
    return c.at(y, EXTRA)


@lifts("gather")
def gather(c: Carrier, op: Instruction, x: Value, indices: Value) -> Any:
    both = (0,) if x.place and indices.place else ()
    new = _later(op, "offset_dims", first=() if indices.place else (0,))
    if x.place:
        new |= _later(op, "collapsed_slice_dims", "start_index_map") | _leading(op, slice_sizes=1)
        new |= _later(op, "operand_batching_dims", first=both)
    if indices.place:
        new |= _later(op, "index_vector_dim", "start_indices_batching_dims", first=both)
    return _lifted(c, op, [x, indices], [i for i, y in enumerate((x, indices)) if y.place], **new)


@lifts("scatter")
def scatter(c: Carrier, op: Instruction, *xs: Value) -> Any:
    own = (0,) if xs[len(xs) // 2].place else ()
    new = _later(op, "inserted_window_dims", "scatter_dims_to_operand_dims")
    new |= _later(op, "update_window_dims", first=() if own else (0,))
    new |= _later(op, "input_batching_dims", first=own)
    if own:
        new |= _later(op, "index_vector_dim", "scatter_indices_batching_dims", first=own)
    return _lifted(c, op, xs, [i for i in range(len(xs)) if own or i != len(xs) // 2], **new)


@lifts("")
def row_by_row(c: Carrier, op: Instruction, *xs: Any) -> Any:
    """What has no lift runs in a loop over the rows, where it is just what was traced."""
    if op.opcode.startswith(("dynamic-", "real-dynamic-")) or not all(
        isinstance(x, Value) for x in xs
    ):
        raise c.unknown(op)
    rows = [i for i, x in enumerate(xs) if x.place]
    shared = [i for i in range(len(xs)) if i not in rows]
    body = c.inner("each_row")
    with c.inside(body, None):
        given = {i: body.parameter(xs[i].shape) for i in rows + shared}
        results = flatten(c.emit(op, [given[i] for i in range(len(xs))], None))
    root = body.pack([*(y.made for y in results), *(given[i] for i in shared)])
    types = (*(c.grown(y.shape, EXTRA) for y in results), *(xs[i].shape for i in shared))
    operands = [*(c.at(xs[i], EXTRA).made for i in rows), *(xs[i].made for i in shared)]
    settings = {"dimension": 0, "num_carries": len(shared), "is_reverse": False}
    loop = c.draft.add("scan", types, *operands, to_apply=body.finish([root]), **settings)
    pairs = zip(c.draft.unpack(loop), results, strict=False)
    return unflatten(op.shape, (Value(made, y.shape, EXTRA) for made, y in pairs))
