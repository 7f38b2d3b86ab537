"""Reshapes, and the instructions through which rows pass once they are written another way."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from hlo2graph.errors import ConversionError
from hlo2graph.graph import sizes
from hlo2graph.hlo import Instruction, Shape, dtypes
from hlo2graph.transforms.axis.arrays import combiner
from hlo2graph.transforms.axis.carrier import Carrier, carries
from hlo2graph.transforms.axis.values import (
    EXTRA,
    Place,
    Value,
    array,
    dims_of,
    flatten,
    mapped,
    reshaped,
)


class Regrouped(ConversionError):
    """A reshape spreads the rows over several axes. The first tells `groups` of them apart."""

    groups = 1


@carries("reshape")
def reshape(c: Carrier, op: Instruction, x: Any) -> Any:
    (x,) = flatten(x)
    if x.place is None:
        return c.carry(op, x)
    dims = dims_of(op)
    if place := reshaped(x.place, x.dims, dims, c.traced):
        return c.emit(op, [x.made], place)
    ahead = sizes.product(x.dims[: max(x.place.axis, 0)]) * x.place.outer
    if c.traced == 1:
        made = c.draft.reshape(c.at(x, EXTRA).made, (c.size, *dims))
        return Value(made, op.shape, EXTRA, x.lost if ahead == 1 else c.location())
    error = Regrouped(*c.mixing().args)
    ends = (sizes.exact_quotient(sizes.product(dims[:n]), ahead) for n in range(len(dims)))
    error.groups = next((n for n in ends if isinstance(n, int) and n > 1), 1)
    raise error


@carries("bitcast")
def bitcast(c: Carrier, op: Instruction, x: Any) -> Any:
    """Spell out what it does under its layouts, which the new program does not keep."""
    (x,), source, target = flatten(x), op.operands[0].shape, op.shape
    assert isinstance(source, Shape) and isinstance(target, Shape)
    if source.tiled or target.tiled:
        why = "the meaning of a bitcast depends on a tiled layout"
        raise c.refusal(why, "convert the module as it was before optimization")
    before, after = (
        s.minor_to_major[::-1] if s.minor_to_major else range(s.rank) for s in (source, target)
    )
    x, stored = _transposed(c, x, before), [dims_of(target)[axis] for axis in after]
    if source.dtype != target.dtype:
        counts = sizes.product(x.dims), sizes.product(stored)
        fewest = sizes.minimum(*counts)
        ours, theirs = ([fewest] if n == fewest else [fewest, n // fewest] for n in counts)
        x = c.do("bitcast-convert", array(target.dtype, theirs), _reshaped(c, x, ours))
    return _transposed(c, _reshaped(c, x, stored), sorted(range(len(after)), key=after.__getitem__))


def _transposed(c: Carrier, x: Value, order: Sequence[int]) -> Value:
    shape = array(x.shape.dtype, [x.dims[axis] for axis in order])
    return (
        x if list(order) == sorted(order) else c.do("transpose", shape, x, dimensions=tuple(order))
    )


def _reshaped(c: Carrier, x: Value, dims: Sequence[Any]) -> Value:
    return x if x.dims == tuple(dims) else c.do("reshape", array(x.shape.dtype, tuple(dims)), x)


def _scalars(c: Carrier, starts: Sequence[Value]) -> Sequence[Value]:
    """An old producer gives the starts of a window as one vector."""
    if len(starts) != 1 or not starts[0].dims:
        return starts
    (vector,) = starts
    one, (count,) = Shape(vector.shape.dtype, (1,)), vector.shape.dims
    cuts = (
        c.do("slice", one, vector, starts=(i,), limits=(i + 1,), strides=(1,)) for i in range(count)
    )
    return [_reshaped(c, cut, ()) for cut in cuts]


def _vector(c: Carrier, scalars: Sequence[Value]) -> Value:
    parts = [_reshaped(c, x, (1,)) for x in scalars]
    return c.do("concatenate", Shape(parts[0].shape.dtype, (len(parts),)), *parts, dimension=0)


def _moving(x: Value, window: Sequence[Any]) -> tuple[int, ...]:
    return tuple(axis for axis, size in enumerate(window) if size != x.dims[axis])


@carries("dynamic-slice")
def dynamic_slice(c: Carrier, op: Instruction, *operands: Any) -> Any:
    """With a start for each row, it is a gather."""
    x, *given = flatten(operands)
    if not any(y.place for y in (x, *given)):
        return c.carry(op, *operands)
    starts = _scalars(c, given)
    if not (moving := _moving(x, dims_of(op))):
        return x
    if not any(start.place for start in starts):
        return c.carry(c.imagined(op.opcode, op.shape, [x, *starts], op.attributes), x, *starts)
    return c.do(
        "gather",
        op.shape,
        x,
        _vector(c, [starts[axis] for axis in moving]),
        offset_dims=tuple(range(len(x.dims))),
        start_index_map=moving,
        index_vector_dim=0,
        slice_sizes=op.attributes["sizes"],
        **dict.fromkeys(
            ("collapsed_slice_dims", "operand_batching_dims", "start_indices_batching_dims"), ()
        ),
    )


@carries("dynamic-update-slice")
def dynamic_update_slice(c: Carrier, op: Instruction, *operands: Any) -> Any:
    """With a start for each row, it is a scatter, which would not move the window back inside."""
    x, new, *given = flatten(operands)
    if not any(y.place for y in (x, new, *given)):
        return c.carry(op, *operands)
    starts = _scalars(c, given)
    if not (moving := _moving(x, new.dims)):
        return new
    if not any(start.place for start in starts):
        xs = [x, new, *starts]
        return c.carry(c.imagined(op.opcode, op.shape, xs, op.attributes), *xs)
    indices = _vector(c, [starts[axis] for axis in moving])
    dtype = indices.shape.dtype
    room = [min(x.shape.dims[a] - new.shape.dims[a], dtypes.limits(dtype)[1]) for a in moving]
    return c.do(
        "scatter",
        op.shape,
        x,
        c.do("clamp", indices.shape, c.constant(0, dtype), indices, c.constant(room, dtype)),
        new,
        to_apply=combiner(None, x.shape.dtype),
        update_window_dims=tuple(range(len(x.dims))),
        scatter_dims_to_operand_dims=moving,
        index_vector_dim=0,
        unique_indices=True,
        **dict.fromkeys(
            ("inserted_window_dims", "input_batching_dims", "scatter_indices_batching_dims"), ()
        ),
    )


def _block(c: Carrier, xs: Sequence[Value], axis: int | None = None) -> tuple[int, int] | None:
    """For rows that lie in that axis: the axis, and the length of one pass through them."""
    for x in xs if c.traced > 1 else ():
        if x.place and axis in (None, x.place.axis) and isinstance(x.place.inner, int):
            return x.place.axis, c.traced * x.place.inner
    return None


def _unfolded(dims: Sequence[Any], axis: int, block: int) -> list[Any]:
    return [*dims[:axis], dims[axis] // block, block, *dims[axis + 1 :]]


@carries("concatenate")
def concatenate(c: Carrier, op: Instruction, *operands: Any) -> Any:
    """Whole batches may be joined along their own axis, as for the two halves of a twin network."""
    xs = flatten(operands)
    found = _block(c, xs, op.attributes["dimension"])
    if not found or any(x.dims[found[0]] % found[1] for x in xs):
        return c.carry(op, *xs)
    parts = [_reshaped(c, x, _unfolded(x.dims, *found)) for x in xs]
    shape = array(xs[0].shape.dtype, _unfolded(dims_of(op), *found))
    return _reshaped(
        c, c.carry(c.imagined(op.opcode, shape, parts, op.attributes), *parts), dims_of(op)
    )


@carries("slice")
def slice_(c: Carrier, op: Instruction, x: Any) -> Any:
    """And they may be taken apart again."""
    (x,), given = flatten(x), op.attributes
    if not (found := _block(c, [x])) or x.dims[found[0]] == dims_of(op)[found[0]]:
        return c.carry(op, x)
    axis, block = found
    start, limit, stride = (given[name][axis] for name in ("starts", "limits", "strides"))
    if start % block or limit % block or stride != 1:
        return c.carry(op, x)
    new = {"starts": (start // block, 0), "limits": (limit // block, block), "strides": (1, 1)}
    bounds = {
        name: (*given[name][:axis], *two, *given[name][axis + 1 :]) for name, two in new.items()
    }
    shape = array(x.shape.dtype, _unfolded(dims_of(op), *found))
    y = c.do("slice", shape, _reshaped(c, x, _unfolded(x.dims, *found)), **bounds)
    return _reshaped(c, y, dims_of(op))


@carries("batch-norm-training", "batch-norm-grad")
def batch_norm(c: Carrier, op: Instruction, *operands: Any) -> Any:
    """Each feature has its own statistics. PyTorch/XLA writes a layer norm with rows as those."""
    xs, feature = flatten(operands), op.attributes["feature_index"]
    if not (fold := next((x.place for x in xs if x.place), None)):
        return c.carry(op, *xs)
    fold = fold if c.traced > 1 else Place(0, 1, xs[0].dims[feature])

    def place(shape: Shape) -> Place:
        return replace(fold, axis=feature if shape.rank > 1 else 0)

    made = replace(op, operands=tuple(c.at(x, place(x.shape)).made for x in xs))
    results = c.added(made, mapped(place, op.shape))
    return results if c.traced > 1 else mapped(lambda y: c.at(y, EXTRA), results)


@carries("get-dimension-size")
def traced_size(c: Carrier, op: Instruction, x: Any) -> Any:
    """Each row sees the size that was traced."""
    (x,) = flatten(x)
    return c.constant(x.dims[op.attributes["dimension"]], dtypes.S32) if x.place else c.carry(op, x)


@carries("rng")
def rng(c: Carrier, op: Instruction, *operands: Any) -> Any:
    raise c.refusal(
        "the stateful rng op would draw the same numbers for all rows",
        "export the model in inference mode, or pass the random numbers in",
    )
