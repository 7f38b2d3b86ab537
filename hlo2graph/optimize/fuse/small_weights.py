"""Weights of 8 bits or fewer stay so in memory.

A runtime folds `Cast(w) * scale` into floats when it loads the model, but not a Dequantize.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hlo2graph import graph as g
from hlo2graph.graph import Node, Value, sizes
from hlo2graph.graph.builder import is_small
from hlo2graph.hlo import dtypes
from hlo2graph.hlo.dtypes import BF16, F16, F32
from hlo2graph.optimize.driver import Rules, context, is_kept
from hlo2graph.optimize.matching import padded, swapped
from hlo2graph.optimize.simplify.constants import known, stored
from hlo2graph.optimize.views.axes import View, common_digits

layers = Rules()
others = Rules()

_DEEPEST_UNPACKING = 8  # of two weights in a byte: shifts, masks, casts, and the moves that join


@dataclass
class Weight:
    """`(whole - zero) * scale`, of constants."""

    whole: View
    scale: View | None = None
    zero: View | None = None

    @property
    def parts(self) -> list[View]:
        return [x for x in (self.whole, self.scale, self.zero) if x]


def _is_fixed(x: Value, depth: int = _DEEPEST_UNPACKING) -> bool:
    if x.node is None:
        return x.const is not None and not is_kept(x)
    is_simple = depth > 0 and bool(x.inputs) and (x.traits.moves or x.traits.elementwise)
    return is_simple and all(_is_fixed(y, depth - 1) for y in x.inputs)


def _is_widened(y: Value) -> bool:
    """Whether it casts a large array of short integers, which no input changes, to floats."""
    if y.op != "Cast" or y.dtype not in (F16, BF16, F32) or is_small(x := y.inputs[0]):
        return False
    is_short = dtypes.is_integer(x.dtype) and dtypes.bits(x.dtype) <= 8
    return is_short and context().settings.has("Dequantize") and _is_fixed(x)


def _weight(y: View) -> Weight | None:
    for scaled, scale in (y.inputs, y.inputs[::-1]) if y.op == "Mul" else [(y, None)]:
        cast, zero = scaled.inputs if scaled.op == "Sub" else (scaled, None)
        if _is_widened(cast.source) and all(_is_fixed(x.source) for x in (scale, zero) if x):
            return Weight(cast.inputs[0], scale, zero)
    return None


def _dequantized(y: View) -> Value | None:
    """One row for each scale, which is the layout that runtimes are fast for, blocks or none."""
    if (weight := _weight(y)) is None or (digits := common_digits(*weight.parts)) is None:
        return None
    splits = [split for x in weight.parts if (split := x.reshaped(digits))]
    varying = [i for i in range(len(digits)) if any(i not in x.constant_axes for x in splits[1:])]
    cut = max(varying, default=-1) + 1
    rows, length = sizes.product(digits[:cut]), sizes.product(digits[cut:])
    if length == 1 or splits[0].constant_axes:
        return None
    byte = dtypes.at_boundary(weight.whole.source.dtype)
    vectors = iter(g.Reshape(x.taken(range(cut)).whole(), shape=[rows]) for x in splits[1:])
    scale = stored(g.cast(next(vectors), F32)) if weight.scale else g.full([rows], 1, F32)
    zero = known(next(vectors)) if weight.zero else np.zeros(sizes.static((rows,)))
    low, high = dtypes.limits(weight.whole.source.dtype)
    if zero is None or not np.array_equal(zero, np.clip(np.rint(zero), low, high)):
        return None
    whole = stored(g.cast(g.Reshape(weight.whole.whole(), shape=(rows, length)), byte))
    bits = dtypes.bits(weight.whole.source.dtype)
    result = g.Dequantize(whole, scale, g.constant(zero, byte), axis=0, bits=bits)
    return g.cast(g.Reshape(result, shape=y.shape), y.source.dtype)


@layers.on("MatMul")
def product(node: Node) -> Value | None:
    """It becomes a Gemm: onnxruntime runs a MatMul after a Dequantize on inputs of 8 bits."""
    x, w = node.inputs
    if (left := _dequantized(View.of(x))) is not None:
        return left @ w
    last = w.rank - 1
    if (turned := _dequantized(View.of(w).taken([*range(last - 1), last, last - 1]))) is None:
        return None
    if w.rank > 2:
        return x @ swapped(turned)
    rows, nothing = (
        g.grouped(x, range(x.rank - 1), [x.rank - 1]),
        g.full(w.shape[1:], -0.0, w.dtype),
    )
    return g.Reshape(g.Gemm(rows, turned, nothing, transpose_b=True), shape=node.output.shape)


@layers.on("Conv", "ConvTranspose")
def convolution(node: Node) -> Value | None:
    x, kernel, *bias = node.inputs
    found = _dequantized(View.of(kernel))
    return None if found is None else g.apply(node, x, found, *bias)[0]


@layers.on("Gather")
def lookup(node: Node) -> Value | None:
    """The rows of an embedding are picked first, and then widened."""
    (table, indices), axis = node.inputs, node.attrs["axis"]
    if (weight := _weight(View.of(table))) is None:
        return None

    def picked(x: View) -> Value:
        y = x.value()
        shape = padded(y.shape, table.rank)
        if axis in x.constant_axes:
            return g.Reshape(y, shape=g.replaced(shape, axis, *[1] * indices.rank))
        return g.Gather(g.Reshape(y, shape=shape), indices, axis=axis)

    y = g.cast(picked(weight.whole), table.dtype)
    y = y - picked(weight.zero) if weight.zero else y
    return y * picked(weight.scale) if weight.scale else y


@others.on("Cast")
def any_other(node: Node) -> Value | None:
    """A weight in any other form is widened at each run too. One row hides it from fusions."""
    (x,), y = node.inputs, node.output
    if not _is_widened(y) or g.unmoved(x).op == "Gather":
        return None
    byte, bits = dtypes.at_boundary(x.dtype), dtypes.bits(x.dtype)
    row = stored(g.cast(g.grouped(x, [], range(x.rank)), byte))
    wide = g.Dequantize(row, g.constant([1], F32), g.constant([0], byte), axis=0, bits=bits)
    return g.cast(g.Reshape(wide, shape=y.shape), y.dtype)
