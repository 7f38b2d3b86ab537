"""Merges chains of ops that only move elements, and sinks reshapes so that they meet."""

from __future__ import annotations

import operator

from hlo2graph import graph as g
from hlo2graph.graph import Node, Value, sizes, transposes
from hlo2graph.graph.sizes import Size, Sizes
from hlo2graph.hlo.dtypes import PRED
from hlo2graph.optimize.driver import Rules, is_kept, is_private
from hlo2graph.optimize.matching import padded, stripped

merging = Rules()
sinking = Rules()


def carried(small: Sizes, before: Sizes, after: Sizes) -> Sizes | None:
    """The shape that broadcasts to `after` as `small` does to `before`, across that reshape."""
    if not stripped(small):
        return ()
    if (runs := sizes.reshape_runs(before, after)) is None:
        return None
    small = padded(small, len(before))
    result: list[Size] = [1] * len(after)
    for old, new in runs:
        if all(small[i] == before[i] for i in old):
            for i in new:
                result[i] = after[i]
        elif any(small[i] != 1 for i in old):
            return None
    return tuple(result)


@merging.on("Reshape")
def reshape_of_reshape(node: Node) -> Value | None:
    (x,) = node.inputs
    return g.apply(node, x.inputs[0])[0] if x.op == "Reshape" else None


merging.on("Transpose")(transposes.merged)


@merging.on("Transpose")
def transpose_of_split_transpose(node: Node) -> Value | None:
    """Transpose(Reshape(Transpose(x))) -> Transpose(Reshape(x))."""
    (x,) = node.inputs
    found = _split_first(x) if is_private(x) else None
    return None if found is None else g.apply(node, found)[0]


@merging.on("Reshape")
def split_of_transposed_reshape(node: Node) -> Value | None:
    """Reshape(Transpose(x)) -> Transpose(Reshape(x)), if reshapes then merge or axes go sooner."""
    match node.inputs:
        case [Value("Transpose", [source]) as x] if is_private(x):
            if source.op == "Reshape" or node.output.rank < x.rank:
                return _split_first(node.output)
    return None


def _split_first(split: Value) -> Value | None:
    """Reshape(Transpose(x)) as Transpose(Reshape(x)), which it is if it merges no axes."""
    match split:
        case Value("Reshape", [Value("Transpose", [x], {"perm": perm}) as turned]):
            runs = sizes.reshape_runs(turned.shape, split.shape)
            if runs is None or any(len(old) > 1 for old, _ in runs):
                return None
            order = [axis for _, new in sorted(runs, key=lambda r: perm[r[0][0]]) for axis in new]
            for axis in sorted(set(range(split.rank)) - set(order)):
                order.insert(axis, axis)
            early = g.Reshape(x, shape=[split.shape[axis] for axis in order])
            return g.Transpose(early, perm=g.inverse(order))
    return None


@merging.on("Slice")
def slice_of_slice(node: Node) -> Value | None:
    (x,) = node.inputs
    if x.op != "Slice":
        return None
    starts, stops, steps = [], [], []
    for axis, (offset, stride) in enumerate(zip(x.attrs["starts"], x.attrs["steps"], strict=True)):
        if stride != 1:
            return None
        starts.append(offset + node.attrs["starts"][axis])
        stops.append(offset + node.attrs["stops"][axis])
        steps.append(node.attrs["steps"][axis])
    return g.Slice(x.inputs[0], starts=starts, stops=stops, steps=steps)


@merging.on("Flip")
def flip_of_flip(node: Node) -> Value | None:
    (x,) = node.inputs
    if x.op != "Flip":
        return None
    return g.Flip(x.inputs[0], axes=[*{*x.attrs["axes"]} ^ {*node.attrs["axes"]}])


@merging.on("Pad")
def pad_of_pad(node: Node) -> Value | None:
    x, fill = node.inputs
    if x.op != "Pad" or x.inputs[1] is not fill:
        return None
    low, high = (list(map(operator.add, x.attrs[end], node.attrs[end])) for end in ("low", "high"))
    return g.Pad(x.inputs[0], fill, low=low, high=high)


@merging.on("DynamicSlice")
def single_row_as_gather(node: Node) -> Value | None:
    """x[i : i + 1] -> x[i][None], since the axis is nearly always dropped next."""
    (x, *starts), (axis, *others) = node.inputs, node.attrs["axes"]
    if others or node.output.shape != g.replaced(x.shape, axis, 1):
        return None
    return g.unsqueeze(g.Gather(x, starts[0], axis=axis), axis)


@merging.on(*sorted(g.REDUCTIONS))
def keep_dimensions(node: Node) -> Value | None:
    """Patterns see one form: a reduction keeps its axes, and names none of size 1."""
    (x,) = node.inputs
    axes = tuple(axis for axis in node.attrs["axes"] if x.shape[axis] != 1)
    if node.attrs["keepdims"] and axes == node.attrs["axes"]:
        return None
    return g.Reshape(g.apply(node, x, axes=axes, keepdims=True)[0], shape=node.output.shape)


@sinking.on(*sorted(g.ELEMENTWISE))
def through_elementwise(node: Node) -> Value | None:
    """f(Reshape(a), b) -> Reshape(f(a, b)), if `b` needs no Reshape of its own for that."""
    shape = node.output.shape
    for x in node.inputs:
        if x.op != "Reshape" or x.shape != shape:
            continue
        source = x.inputs[0]
        # JAX checks indices as a column, whose last axis it then reduces away.
        checks_a_column = node.output.dtype == PRED and shape == (*source.shape, 1)
        if source.traits.reduces or checks_a_column or is_private(x, node.inputs.count(x)):
            inputs = [z for y in node.inputs if (z := _across(y, shape, source.shape)) is not None]
            if len(inputs) == len(node.inputs):
                return g.Reshape(g.apply(node, *inputs)[0], shape=shape)
    return None


def _across(x: Value, before: Sizes, after: Sizes) -> Value | None:
    """The operand `x` on the other side of a reshape, if it takes no new node to get there."""
    if (shape := carried(x.shape, before, after)) is None:
        return None
    for form in (*(x.inputs if x.op == "Reshape" else ()), x):
        if stripped(form.shape) == stripped(shape) and form.rank <= len(after):
            return form
    if x.const is not None and not is_kept(x) and is_private(x):
        return g.Reshape(x, shape=stripped(shape))
    return None
