"""Batch norms, and the scale and the bias of a group norm: what has a number for each channel."""

from __future__ import annotations

import numpy as np

from hlo2graph import graph as g
from hlo2graph.graph import Node, Value, sizes
from hlo2graph.optimize.driver import Rules, is_private, may_fuse
from hlo2graph.optimize.fuse.norms import ROOTS, is_epsilon
from hlo2graph.optimize.matching import (
    either,
    number,
    padded,
    vector_along,
)
from hlo2graph.optimize.simplify.constants import known
from hlo2graph.optimize.views.arithmetic import Product, Sum, product, summed
from hlo2graph.optimize.views.axes import View

rules = Rules()

_EPSILON = 2.0**-16  # for statistics that are already folded: 1 - this + this is exactly 1


@rules.on("Mul", "Add")
def channel_scale_and_bias(node: Node) -> Value | None:
    """A group norm takes in the scale, and then the bias, of its channels."""
    for scaled, other in either(node, node.op):
        norm = _as_group_norm(scaled) if scaled.shape == node.output.shape else None
        if norm is None or (vector := vector_along(other, 1, scaled)) is None:
            continue
        if norm is not scaled and sizes.product(other.shape) == 1:  # nothing speaks of channels
            continue
        x, scale, bias = norm.inputs
        if number(bias) == 0 and (node.op == "Add" or number(scale) == 1):
            return g.GroupNormalization(
                x, *[(vector, bias), (scale, vector)][node.op == "Add"], **norm.attrs
            )
    return None


def _as_group_norm(y: Value) -> Value | None:
    """With the channels first, one is a layer norm of [batch, group, the rest] without a scale."""
    norm = y.inputs[0] if y.op == "Reshape" and is_private(y) else y
    if norm.op not in ("GroupNormalization", "LayerNormalization") or not is_private(norm):
        return None
    if norm is y and y.op == "GroupNormalization":
        return y
    if y.rank < 3 or not isinstance(y.shape[1], int) or not may_fuse(y, "GroupNormalization"):
        return None
    x, *weights = norm.inputs
    if any(number(z) != plain for z, plain in zip(weights, (1, 0), strict=False)):
        return None
    count = (
        x.shape[0] * norm.attrs["groups"]
        if "groups" in norm.attrs
        else sizes.product(x.shape[: norm.attrs["axis"]])
    )
    groups = sizes.exact_quotient(count, y.shape[0])
    if not isinstance(groups, int) or not groups or y.shape[1] % groups:
        return None
    ones, zeros = (g.full(y.shape[1:2], value, y.dtype) for value in (1, 0))
    image = g.Reshape(x, shape=y.shape)
    return g.GroupNormalization(image, ones, zeros, groups=groups, epsilon=norm.attrs["epsilon"])


@rules.on("Add", needs=ROOTS)
def batch_norm(node: Node) -> Value | None:
    """(x - mean) / sqrt(variance + epsilon) * scale + bias, with vectors along the channels."""
    y = node.output
    for scaled, bias in either(node, "Add") if y.rank > 1 and may_fuse(y) else ():
        if scaled.op not in ("Mul", "Div") or scaled.shape != y.shape or not is_private(scaled):
            continue
        for bottom, top in product(View.of(scaled), open_broadcasts=True).each(-0.5):
            for centred, rest in top.each():
                if centred.op != "Sub" or not centred.is_private:
                    continue
                (x, mean), (variance, epsilon) = centred.inputs, _with_epsilon(bottom)
                if mean.value().traits.reduces or x.constant_axes:
                    continue
                if mean.source.traits.reduces and mean.source.rank > y.rank:  # of groups
                    continue
                plain = rest.lone if rest.number == 1 else None
                scale = plain.value() if plain else rest.times(g.constant(1, y.dtype))
                parts = (scale, bias, mean.value(), variance.value())
                vectors = [None if z is None else vector_along(z, 1, y) for z in parts]
                if all(z is not None for z in vectors):
                    image = g.Reshape(x.value(), shape=y.shape)
                    return g.OPS["BatchNormalization"](image, *vectors, epsilon=epsilon)
    return None


def _with_epsilon(bottom: View) -> tuple[View, float]:
    match summed(bottom):
        case Sum(epsilon, [Product(1, [(variance, 1)])]) if is_epsilon(epsilon):
            return variance, epsilon
    return bottom, 0.0


@rules.on("Add")
def folded_batch_norm(node: Node) -> Value | None:
    """(x - mean) * scale + bias on an image, where folding has left only these constants."""
    if node.output.rank < 4 or not may_fuse(node.output):
        return None
    for scaled, bias in either(node, "Add"):
        for x, scale in either(scaled, "Mul"):
            if x.shape != node.output.shape or not is_private(scaled):
                continue
            mean, variance = g.constant(0, x.dtype), g.constant(1 - _EPSILON, x.dtype)
            if x.op == "Div" and is_private(x) and (deviation := known(x.inputs[1])) is not None:
                if not np.all((deviation > 0.01) & (deviation < 1e18)):
                    continue
                x, variance = x.inputs[0], g.constant(deviation**2 - _EPSILON, x.dtype)
            if x.op == "Sub" and is_private(x) and known(x.inputs[1]) is not None:
                x, mean = x.inputs
            if known(scale) is None or known(bias) is None or padded(scale.shape, x.rank)[1] == 1:
                continue
            vectors = [vector_along(y, 1, x) for y in (scale, bias, mean, variance)]
            if all(y is not None for y in vectors):
                return g.OPS["BatchNormalization"](x, *vectors, epsilon=_EPSILON)
    return None
