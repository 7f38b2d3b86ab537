"""Ops that make, move or pick elements. Only a fresh copy is written to, so views are safe."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from hlo2graph import graph as g
from hlo2graph.backends.torch import literals
from hlo2graph.backends.torch.python.expressions import (
    Bulk,
    Code,
    Expression,
    attribute,
    binary,
    call,
    joined,
    listed,
    method,
    subscript,
)
from hlo2graph.backends.torch.spellings.registry import dim, dims, spells
from hlo2graph.backends.torch.writer import Writer
from hlo2graph.graph import Node, Size, Value
from hlo2graph.hlo import dtypes

Windows: TypeAlias = dict[int, tuple[Expression, Expression]]

_WHOLE = ":"


@spells("FromSizes")
def _sizes(w: Writer, node: Node) -> Expression:
    values, shape = node.attrs["values"], node.attrs["shape"]
    vector = w.create("tensor", list(w.sizes(values)), dtype=node.output.dtype)
    return vector if len(shape) == 1 else method(vector, "reshape", *w.shape(shape))


@spells("Range")
def _range(w: Writer, node: Node) -> Expression:
    return w.create("arange", w.size(node.attrs["size"]), dtype=node.output.dtype)


@spells("RandomUniform", "RandomNormal", bulk=Bulk.PINNED)
def _random(w: Writer, node: Node) -> Expression:
    function = "rand" if node.op == "RandomUniform" else "randn"
    return w.shaped(function, node.output.shape, node.output.dtype)


@spells("Reshape", bulk=Bulk.TRIVIAL)
def _reshape(w: Writer, node: Node) -> Expression:
    (x,), shape = node.inputs, node.output.shape
    if x.node and x.op in ("Slice", "DynamicSlice"):
        windows = _windows(w, x.node)
        if windows and (indices := _picking(windows, x.shape, shape)):
            return _indexed(w, x.inputs[0], indices)
    if (added := g.added_ones(x.shape, shape)) is not None:
        if len(added) > 1 or len(shape) <= 3:
            entries = ["None" if axis in added else _WHOLE for axis in range(added[-1] + 1)]
            return subscript(w.tensor(x), *_shortened(entries, len(shape)))
        return method(w.tensor(x), "unsqueeze", dim(added[0], len(shape)))
    if (dropped := g.added_ones(shape, x.shape)) is not None and len(dropped) == 1:
        return method(w.tensor(x), "squeeze", dim(dropped[0], x.rank))
    if 0 < len(shape) < x.rank and len(shape) <= 2 and shape[:-1] == x.shape[: len(shape) - 1]:
        return method(w.tensor(x), "flatten", *[1] * (len(shape) - 1))
    return method(w.tensor(x), "reshape", *w.shape(shape))


@spells("Transpose", bulk=Bulk.TRIVIAL)
def _transpose(w: Writer, node: Node) -> Expression:
    x, perm = w.tensor(node.inputs[0]), node.attrs["perm"]
    moved = [axis for axis, source in enumerate(perm) if axis != source]
    if moved == [len(perm) - 2, len(perm) - 1]:
        return attribute(x, "T" if len(perm) == 2 else "mT")
    return method(x, "transpose", *moved) if len(moved) == 2 else method(x, "permute", *perm)


@spells("Expand", bulk=Bulk.TRIVIAL)
def _expand(w: Writer, node: Node) -> Expression:
    (x,), shape = node.inputs, node.output.shape
    if (number := w.number(x)) is not None:
        return w.filled(shape, number, x.dtype)
    return method(w.tensor(x), "expand", *w.shape(shape))


@spells("Concat")
def _concat(w: Writer, node: Node) -> Expression:
    axis, xs, function = node.attrs["axis"], node.inputs, "torch.cat"
    if all(x.op == "Reshape" and x.inputs[0].shape == g.replaced(x.shape, axis) for x in xs):
        xs, function = tuple(x.inputs[0] for x in xs), "torch.stack"
    return call(function, w.tensors(xs), dim=dim(axis, node.output.rank) or None)


@spells("Split", bulk=Bulk.PINNED)
def _split(w: Writer, node: Node) -> Expression:
    (x,), lengths = node.inputs, node.attrs["lengths"]
    axis = dim(node.attrs["axis"], x.rank) or None
    if len(lengths) == 1:
        return w.tensor(x)
    if len(set(lengths)) == 1 and lengths[0]:
        return method(w.tensor(x), "chunk", len(lengths), dim=axis)
    return method(w.tensor(x), "split", list(lengths), dim=axis)


@spells("Flip")
def _flip(w: Writer, node: Node) -> Expression:
    (x,) = node.inputs
    return method(w.tensor(x), "flip", dims(node.attrs["axes"], x.rank))


@spells("Pad", bulk=Bulk.TRIVIAL)
def _pad(w: Writer, node: Node) -> Expression:
    x, fill = node.inputs
    pairs = zip(node.attrs["low"], node.attrs["high"], strict=True)
    needed = list(itertools.dropwhile(lambda pair: pair == (0, 0), pairs))
    edges = w.sizes([edge for pair in reversed(needed) for edge in pair])
    value = literals.number(g.scalar(fill), x.dtype)
    return call("F.pad", w.tensor(x), edges, value=None if value in ("0", "0.0") else value)


@spells("Slice", "DynamicSlice", bulk=Bulk.TRIVIAL)
def _slice(w: Writer, node: Node) -> Expression:
    x, *starts = node.inputs
    if (windows := _windows(w, node)) is not None:
        return _indexed(w, x, {axis: window for axis, (_, window) in windows.items()})
    result = w.tensor(x)
    for axis, start in zip(node.attrs["axes"], starts, strict=True):
        length = w.size(node.output.shape[axis])
        if (number := w.number(start)) is not None:
            result = method(result, "narrow", axis, number, length)
        else:
            result = call("dynamic_slice", result, axis, w.tensor(start), length)
    return result


def _windows(w: Writer, node: Node) -> Windows | None:
    """For each axis that a slice cuts: its first index, and its `start:stop`."""
    windows: Windows = {}
    if node.op == "Slice":
        bounds = (node.attrs[name] for name in ("starts", "stops", "steps"))
        axes = zip(*bounds, node.inputs[0].shape, strict=True)
        for axis, (start, stop, step, size) in enumerate(axes):
            first = "" if start == 0 else w.size(start)
            last = "" if stop == size else w.size(stop)
            stride = () if step == 1 else (":", w.size(step))
            if first != "" or last != "" or stride:
                windows[axis] = w.size(start), joined(first, ":", last, *stride)
        return windows
    if node.op not in ("DynamicSlice", "DynamicUpdateSlice"):
        return None
    window = node.output if node.op == "DynamicSlice" else node.inputs[1]
    for axis, start in zip(
        node.attrs["axes"], node.inputs[-len(node.attrs["axes"]) :], strict=True
    ):
        if (first_index := w.number(start)) is None:
            return None
        if start.const is not None:
            end = w.size(int(start.const) + window.shape[axis])
            windows[axis] = first_index, joined("" if first_index == "0" else first_index, ":", end)
        else:
            end = binary(first_index, "+", w.size(window.shape[axis]))
            windows[axis] = first_index, joined(first_index, " : ", end)
    return windows


def _picking(
    windows: Windows, shape: Sequence[Size], wanted: Sequence[Size]
) -> dict[int, Expression] | None:
    """Indices that drop the axes that are cut to one element, if that leaves the `wanted` shape."""
    picked = [axis for axis in windows if shape[axis] == 1]
    if picked and tuple(wanted) == tuple(n for axis, n in enumerate(shape) if axis not in picked):
        return {axis: windows[axis][axis not in picked] for axis in windows}
    return None


def assignment(w: Writer, node: Node) -> Code | None:
    """`y[i] = update`, for a DynamicUpdateSlice whose output `y` starts as a copy."""
    if (windows := _windows(w, node)) is None:
        return None
    update, indices = node.inputs[1], {axis: window for axis, (_, window) in windows.items()}
    if update.op == "Reshape" and (
        picks := _picking(windows, update.shape, update.inputs[0].shape)
    ):
        update, indices = update.inputs[0], picks
    return joined(_indexed(w, node.output, indices), " = ", w.tensor(update))


def _indexed(w: Writer, x: Value, indices: Mapping[int, Expression]) -> Expression:
    entries = [indices.get(axis, _WHOLE) for axis in range(max(indices, default=0) + 1)]
    return subscript(w.tensor(x), *_shortened(entries, x.rank))


def _shortened(entries: Sequence[Expression], rank: int) -> list[Expression]:
    """`[:, :, i]` is `[..., i]`, where that reaches the last axis."""
    rest = list(itertools.dropwhile(lambda entry: entry == _WHOLE, entries))
    return ["...", *rest] if len(entries) == rank > len(rest) + 1 else list(entries)


@spells("DynamicUpdateSlice")
def _update_slice(w: Writer, node: Node) -> Expression:
    x, update, *starts = node.inputs
    numbers = [w.number(start) for start in starts]
    table = [
        joined(axis, ": ", w.tensor(start) if number is None else number)
        for axis, start, number in zip(node.attrs["axes"], starts, numbers, strict=True)
    ]
    return call("dynamic_update", *w.tensors([x, update]), joined("{", listed(table), "}"))


@spells("Gather")
def _gather(w: Writer, node: Node) -> Expression:
    (x, indices), axis = node.inputs, node.attrs["axis"]
    if indices.rank == 0:
        if (number := w.number(indices)) is not None:
            return _indexed(w, x, {axis: number})
        # As an index, a scalar would be read back from the device.
        picked = method(w.tensor(x), "index_select", axis, w.tensor(indices))
        return method(picked, "squeeze", axis)
    if axis == 0 and x.rank == 2 and x.const is not None and dtypes.is_float(x.dtype):
        return call("F.embedding", *w.tensors([indices, x]))
    return _indexed(w, x, {axis: w.tensor(indices)})


@spells("GatherElements")
def _gather_elements(w: Writer, node: Node) -> Expression:
    x, indices = node.inputs
    axis = dim(node.attrs["axis"], x.rank)
    return method(w.tensor(x), "gather", axis, w.tensor(indices))


@spells("ScatterRows")
def _scatter(w: Writer, node: Node) -> Expression:
    x, rows, updates = w.tensors(node.inputs)
    match node.attrs["reduction"]:
        case "Add":
            return method(x, "index_add", 0, rows, updates)
        case "set" if node.attrs["unique"]:
            return method(x, "index_copy", 0, rows, updates)
        case "set":
            return call("set_rows", x, rows, updates)
    reduction = {"Mul": '"prod"', "Max": '"amax"', "Min": '"amin"'}[node.attrs["reduction"]]
    return call("reduce_rows", x, rows, updates, reduction)
