"""A convolution takes in its padding, bias and batch norm, and a pool its padding and count."""

from __future__ import annotations

import math
import operator

import numpy as np

from hlo2graph import graph as g
from hlo2graph.graph import Node, Value, sizes
from hlo2graph.graph.evaluate import evaluate
from hlo2graph.graph.needs import Need
from hlo2graph.optimize.driver import (
    Rules,
    is_kept,
    is_private,
    may_fuse,
    may_round,
    named_after,
    tolerates,
)
from hlo2graph.optimize.matching import either, is_close, may_scale, multiples, number, vector_along
from hlo2graph.optimize.simplify.constants import known

sums = Rules()
rules = Rules()

_CONVOLUTIONS = ("Conv", "ConvTranspose")


@sums.on("SumPool")
def sum_as_average(node: Node) -> Value | None:
    """Runtimes have a kernel for the average, but 27 / 49 * 49 is not 27."""
    count = math.prod(node.attrs["kernel"])
    if count.bit_count() == 1 or tolerates(node.output, Need.EXACT):
        return g.AveragePool(*node.inputs, **node.attrs, count_padding=True) * count
    return None


@rules.on("Conv", "MaxPool", "AveragePool")
def padding(node: Node) -> Value | None:
    """An explicit pad with the op's own padding value becomes its attribute."""
    x, *others = node.inputs
    perm = x.attrs.get("perm", range(x.rank))
    x = x.inputs[0] if x.op == "Transpose" else x
    if x.op != "Pad" or number(x.inputs[1]) != (-math.inf if node.op == "MaxPool" else 0):
        return None
    extra = [tuple(x.attrs[end][axis] for axis in perm) for end in ("low", "high")]
    if any(edges[:2] != (0, 0) or not sizes.is_static(edges) for edges in extra):
        return None
    low, high = (
        tuple(map(operator.add, edges[2:], node.attrs[end]))
        for edges, end in zip(extra, ("low", "high"), strict=True)
    )
    if node.op != "Conv":
        fits = all(map(operator.lt, low + high, 2 * node.attrs["kernel"]))
        plain = node.attrs.get("count_padding", True) and max(node.attrs.get("dilations", [1])) == 1
        if not (fits and plain):
            return None
    return g.apply(node, g.Transpose(x.inputs[0], perm=perm), *others, low=low, high=high)[0]


@rules.on("Mul", "Div")
def average(node: Node) -> Value | None:
    """A window's sum, which is an average times a count, over that count or over the true one."""
    for factor, pool in multiples(node.output):
        if pool.op == "AveragePool" and is_close(factor, 1, pool):
            return pool
    if node.op != "Div" or (counts := known(node.inputs[1])) is None:
        return None
    for factor, pool in multiples(node.inputs[0]):
        if pool.op != "AveragePool" or not pool.attrs["count_padding"] or counts.ndim > pool.rank:
            continue
        if sizes.is_static(image := (1, 1, *pool.inputs[0].shape[2:])):
            ones = g.constant(np.ones(sizes.static(image), pool.dtype))
            types = [(pool.dtype, (1, 1, *pool.shape[2:]))]
            share = np.asarray(evaluate(Node(pool.op, (ones,), pool.attrs, types, None)))
            if pool.shape == node.output.shape and np.allclose(share * factor, counts, 1e-6, 0):
                return g.OPS[pool.op](*pool.inputs, **pool.attrs | {"count_padding": False})
    return None


@rules.on("Add", "Sub")
def bias(node: Node) -> Value | None:
    """Conv(x, w) + b -> Conv(x, w, b)."""
    for conv, other in either(node, "Add") if node.op == "Add" else [node.inputs]:
        if not _is_open(conv) or (vector := vector_along(other, 1, conv)) is None:
            continue
        x, kernel, *before = conv.inputs
        if (before or node.op == "Sub") and any(known(y) is None for y in (vector, *before)):
            continue
        named_after(conv)
        total = sum(before, vector if node.op == "Add" else -vector)
        return g.OPS[conv.op](x, kernel, total, **conv.attrs)
    return None


@rules.on("Mul", "Div")
def scale(node: Node) -> Value | None:
    """Conv(x, w, b) * s -> Conv(x, w * s, b * s), with constants."""
    for conv, other in either(node, "Mul") if node.op == "Mul" else [node.inputs]:
        vector = vector_along(other, 1, conv) if _is_open(conv) else None
        if vector is not None and (factors := known(vector)) is not None:
            with np.errstate(all="ignore"):
                return _scaled(conv, factors if node.op == "Mul" else 1 / factors)
    return None


@rules.on("BatchNormalization")
def batch_norm(node: Node) -> Value | None:
    conv, *vectors = node.inputs
    arrays = [array for x in vectors if (array := known(x)) is not None]
    if not _is_open(conv) or len(arrays) < len(vectors):
        return None
    gain, offset, mean, variance = arrays
    with np.errstate(all="ignore"):
        factors = gain / np.sqrt(variance + node.attrs["epsilon"])
        return _scaled(conv, factors, offset - mean * factors)


def _is_open(conv: Value) -> bool:
    return conv.op in _CONVOLUTIONS and may_round(conv) and is_private(conv)


def _scaled(conv: Value, factors: np.ndarray, shift: np.ndarray | None = None) -> Value | None:
    """A kernel that something else reads is left alone: scaling it would store it twice."""
    x, kernel, *biases = conv.inputs
    arrays = [array for y in biases if (array := known(y)) is not None]
    if kernel.const is None or is_kept(kernel) or not is_private(kernel) or not may_fuse(conv):
        return None
    if len(arrays) < len(biases) or not np.isfinite(factors).all():
        return None
    if not may_scale(kernel.const, conv):
        return None
    spatial = (1,) * (kernel.rank - 2)
    if conv.op == "Conv":
        along = factors.reshape(-1, 1, *spatial)
    else:  # the kernel's first axis runs through the groups' inputs
        groups = conv.attrs["groups"]
        along = factors.reshape(groups, -1, *spatial).repeat(len(kernel.const) // groups, 0)
    weights = np.multiply(kernel.const, along, order="C")
    if not np.isfinite(weights).all():
        return None
    named_after(conv)
    terms = [array * factors for array in arrays] + ([] if shift is None else [shift])
    name = biases[0].name if biases else ""
    biases = [g.constant(sum(terms), conv.dtype, name)] if terms else []
    return g.OPS[conv.op](x, g.constant(weights, conv.dtype, kernel.name), *biases, **conv.attrs)
