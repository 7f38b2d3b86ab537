"""The ops of neural networks, by products, windows and reductions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from hlo2graph import graph as g
from hlo2graph.graph import Ints, Value, sizes
from hlo2graph.graph.expansions.table import expands
from hlo2graph.hlo import dtypes
from hlo2graph.hlo.dtypes import F32, DType


def _biased(y: Value, bias: Sequence[Value], axis: int) -> Value:
    return y + g.along(bias[0], axis, y.rank) if bias else y


@expands("ReduceMean")
def reduce_mean(x: Value, *, axes: Ints, keepdims: bool) -> Value:
    return g.ReduceSum(x, axes=axes, keepdims=keepdims) / sizes.product([x.shape[i] for i in axes])


expands("HardSigmoid")(lambda x, alpha: g.Clip(x * alpha + 0.5, 0, 1))
expands("HardSwish")(lambda x: x * g.HardSigmoid(x, alpha=1 / 6))
expands("LeakyRelu")(lambda x, alpha: g.Where(x > 0, x, x * alpha))
expands("Elu")(lambda x, alpha: g.Where(x > 0, x, g.Expm1(g.Min(x, 0)) * alpha))
expands("Softplus")(lambda x: g.Relu(x) + g.Log1p(g.Exp(-g.Abs(x))))


@expands("Softmax")
def softmax(x: Value, *, axis: int) -> Value:
    terms = g.Exp(x - g.ReduceMax(x, axes=[axis], keepdims=True))
    return terms / g.ReduceSum(terms, axes=[axis], keepdims=True)


@expands("LogSoftmax")
def log_softmax(x: Value, *, axis: int) -> Value:
    shifted = x - g.ReduceMax(x, axes=[axis], keepdims=True)
    return shifted - g.Log(g.ReduceSum(g.Exp(shifted), axes=[axis], keepdims=True))


@expands("RMSNormalization")
def rms_norm(x: Value, scale: Value, *, axis: int, epsilon: float) -> Value:
    power = g.ReduceMean(x * x, axes=range(axis, x.rank), keepdims=True)
    return x / g.Sqrt(power + epsilon) * scale


@expands("LayerNormalization")
def layer_norm(x: Value, scale: Value, *bias: Value, axis: int, epsilon: float) -> Value:
    centred = x - g.ReduceMean(x, axes=range(axis, x.rank), keepdims=True)
    return sum(bias, start=rms_norm(centred, scale, axis=axis, epsilon=epsilon))


@expands("BatchNormalization")
def batch_norm(x: Value, *vectors: Value, epsilon: float) -> Value:
    scale, bias, mean, variance = (g.along(vector, 1, x.rank) for vector in vectors)
    return (x if g.scalar(mean) == 0 else x - mean) * (scale * g.Rsqrt(variance + epsilon)) + bias


@expands("Gemm")
def gemm(a: Value, b: Value, bias: Value, *, transpose_b: bool) -> Value:
    return a @ (g.moveaxis(b, 0, 1) if transpose_b else b) + bias


@expands("GroupNormalization")
def group_norm(x: Value, scale: Value, bias: Value, *, groups: int, epsilon: float) -> Value:
    rows = g.Reshape(x, shape=(x.shape[0], groups, sizes.product(x.shape[1:]) // groups))
    y = g.Reshape(layer_norm(rows, g.constant(1, x.dtype), axis=2, epsilon=epsilon), shape=x.shape)
    return y * g.along(scale, 1, x.rank) + g.along(bias, 1, x.rank)


def _centred(*operands: Value, zeros: Ints) -> list[Value]:
    return [g.cast(x, dtypes.S32) - zero for x, zero in zip(operands, zeros, strict=True)]


@expands("MatMulInteger")
def integer_product(a: Value, b: Value, *, zeros: Ints) -> Value:
    return g.MatMul(*_centred(a, b, zeros=zeros))


@expands("BlockMatMul")
def block_product(x: Value, whole: Value, scales: Value, zeros: Value) -> Value:
    step, offset = (g.unsqueeze(g.cast(y, x.dtype), 2) for y in (scales, zeros))
    return x @ g.grouped((g.cast(whole, x.dtype) - offset) * step, [1, 2], [0])


@expands("ConvInteger")
def integer_conv(x: Value, kernel: Value, *, zeros: Ints, **layout: Any) -> Value:
    return g.Conv(*_centred(x, kernel, zeros=zeros), **layout)


def _patches(
    x: Value,
    fill: Value,
    kernel: sizes.Sizes,
    strides: Ints,
    dilations: Ints,
    low: Ints,
    high: Ints,
) -> Value:
    """[batch, 1, channel, 1, count, kernel, count, kernel, ...]"""
    padded = g.Pad(x, fill, low=(0, 0, *low), high=(0, 0, *high))
    return g.windows(padded, (1, 1, *kernel), (1, 1, *strides), (1, 1, *dilations))


@expands("Conv")
def conv(x: Value, kernel: Value, *bias: Value, groups: int, **layout: Ints) -> Value:
    patches = _patches(x, g.constant(0, x.dtype), kernel.shape[2:], **layout)
    batch, places = x.shape[0], patches.shape[4::2]
    by_group = g.Reshape(patches, shape=(batch, 1, groups, kernel.shape[1], *patches.shape[4:]))
    columns = g.grouped(by_group, [0, 1], [2], range(3, patches.rank, 2), range(4, patches.rank, 2))
    filters = g.Reshape(kernel, shape=(groups, kernel.shape[0] // groups, columns.shape[2]))
    return _biased(g.Reshape(filters @ columns, shape=(batch, kernel.shape[0], *places)), bias, 1)


@expands("ConvTranspose")
def conv_transpose(
    x: Value,
    kernel: Value,
    *bias: Value,
    strides: Ints,
    dilations: Ints,
    low: Ints,
    high: Ints,
    groups: int,
) -> Value:
    spatial = range(2, x.rank)
    reach = [(k - 1) * d for k, d in zip(kernel.shape[2:], dilations, strict=True)]
    edges = [[0, 0, *(r - crop for r, crop in zip(reach, c, strict=True))] for c in (low, high)]
    spread = g.pad(x, g.constant(0, x.dtype), edges[0], edges[1], [0, 0, *(s - 1 for s in strides)])
    by_group = g.Reshape(kernel, shape=(groups, kernel.shape[0] // groups, *kernel.shape[1:]))
    turned = g.Flip(g.grouped(by_group, [0, 2], [1], *([a + 1] for a in spatial)), axes=spatial)
    none, ones = (0,) * len(low), (1,) * len(low)
    return g.Conv(
        spread, turned, *bias, strides=ones, dilations=dilations, low=none, high=none, groups=groups
    )


@expands("MaxPool")
def max_pool(x: Value, **layout: Any) -> Value:
    patches = _patches(x, g.neutral("Max", x.dtype), **layout)
    return g.ReduceMax(patches, axes=range(1, patches.rank, 2))


@expands("AveragePool")
def average_pool(x: Value, *, count_padding: bool, **layout: Any) -> Value:
    def total(x: Value) -> Value:
        patches = _patches(x, g.constant(0, x.dtype), dilations=(1,) * (x.rank - 2), **layout)
        return g.ReduceSum(patches, axes=range(1, patches.rank, 2))

    if count_padding:
        return total(x) / math.prod(layout["kernel"])
    return total(x) / total(g.full((1, 1, *x.shape[2:]), 1, x.dtype))


@expands("SumPool")
def sum_pool(x: Value, *, kernel: Ints, **layout: Ints) -> Value:
    planes = g.unsqueeze(g.grouped(x, [0, 1], *([axis] for axis in range(2, x.rank))), 1)
    ones = g.full((1, 1, *kernel), 1, x.dtype)
    y = g.Conv(planes, ones, dilations=(1,) * len(kernel), groups=1, **layout)
    return g.Reshape(y, shape=(*x.shape[:2], *y.shape[2:]))


@expands("Resize")
def resize(x: Value, *, shape: Ints, mode: str, align_corners: bool) -> Value:
    for axis, (old, new) in enumerate(zip(sizes.static(x.shape[2:]), shape, strict=True), 2):
        at = g.pixel_positions(old, new, mode == "nearest", align_corners, not align_corners)
        if mode == "nearest":
            x = g.Gather(x, g.constant(at, dtypes.S64), axis=axis)
            continue
        a, b = (g.Gather(x, g.constant(f(at), dtypes.S64), axis=axis) for f in (np.floor, np.ceil))
        share = g.along(g.constant(at % 1, x.dtype), axis, x.rank)
        x = a * (1 - share) + b * share
    return x


def _per_axis(x: Value, axis: int | None, *parameters: Value) -> list[Value]:
    return [g.cast(p if axis is None else g.along(p, axis, x.rank), F32) for p in parameters]


@expands("Quantize")
def quantize(x: Value, scale: Value, zero: Value, *, axis: int | None) -> Value:
    step, offset = _per_axis(x, axis, scale, zero)
    return g.cast(g.clamp(g.Round(x / step) + offset, *dtypes.limits(zero.dtype)), zero.dtype)


@expands("Dequantize")
def dequantize(x: Value, scale: Value, zero: Value, *, axis: int | None, bits: int) -> Value:
    step, offset = _per_axis(x, axis, scale, zero)
    return (g.cast(x, F32) - offset) * step


@expands("RandomNormal")
def random_normal(*, shape: sizes.Sizes, dtype: DType) -> Value:
    """The Box-Muller transform."""
    u, v = (g.RandomUniform(shape=shape, dtype=dtype) for _ in range(2))
    return g.Sqrt(-2 * g.Log(1 - u)) * g.Cos(v * math.tau)
