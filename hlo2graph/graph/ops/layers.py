"""The ops of neural networks. Images are [batch, channel, *spatial], and operands share a type."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from hlo2graph.graph import sizes
from hlo2graph.graph.builder import constant, emit
from hlo2graph.graph.core import Value
from hlo2graph.graph.ops.shapes import Expand, broadcast_shapes
from hlo2graph.graph.sizes import Ints, Size, Sizes
from hlo2graph.graph.table import op
from hlo2graph.hlo.dtypes import F32, F64, S32, DType


def window_count(padded: Size, kernel: Size, stride: Size, dilation: Size) -> Size:
    """How many windows fit along an axis."""
    count = (padded - (kernel - 1) * dilation - 1) // stride + 1
    return sizes.positive_part(count)


def _slid(
    x: Value, kernel: Sequence[Size], strides: Ints, dilations: Ints, low: Ints, high: Ints
) -> Sizes:
    padded = [a + size + b for a, size, b in zip(low, x.shape[2:], high, strict=True)]
    return tuple(map(window_count, padded, kernel, strides, dilations))


@op(modular=True, bilinear=True, numpy=np.matmul)
def MatMul(a: Value, b: Value) -> Value:
    """Of matrices, or of stacks of them that broadcast. Narrow floats add up in float32."""
    shape = (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    inner = (a.shape[-1], b.shape[-2])
    if a.dtype != b.dtype or (sizes.is_static(inner) and inner[0] != inner[1]):
        raise ValueError(f"{a} and {b} cannot be multiplied")
    if 0 in inner:
        return Expand(constant(0, a.dtype), shape=shape)
    return emit("MatMul", [a, b], a.dtype, shape)


@op()
def Gemm(a: Value, b: Value, bias: Value, *, transpose_b: bool) -> Value:
    """`a @ b + bias`, of two float matrices and a vector. Only ONNX takes a column too."""
    shape = (a.shape[0], b.shape[0 if transpose_b else 1])
    return emit("Gemm", [a, b, bias], a.dtype, shape, transpose_b=transpose_b)


@op(on_images=True, bilinear=True)
def Conv(
    x: Value,
    kernel: Value,
    *bias: Value,
    strides: Ints,
    dilations: Ints,
    low: Ints,
    high: Ints,
    groups: int,
) -> Value:
    """The kernel is [output, input / groups, *spatial]. Padding is not negative."""
    shape = (
        x.shape[0],
        kernel.shape[0],
        *_slid(x, kernel.shape[2:], strides, dilations, low, high),
    )
    attrs = {"strides": strides, "dilations": dilations, "low": low, "high": high, "groups": groups}
    return emit("Conv", [x, kernel, *bias], x.dtype, shape, **attrs)


@op(on_images=True, bilinear=True)
def ConvTranspose(
    x: Value,
    kernel: Value,
    *bias: Value,
    strides: Ints,
    dilations: Ints,
    low: Ints,
    high: Ints,
    groups: int,
) -> Value:
    """The kernel is [input, output / groups, *spatial]. `low` and `high` crop the full result.

    `low` is not negative. A negative `high`, above minus the stride, is ONNX's `output_padding`.
    """
    axes = zip(x.shape[2:], kernel.shape[2:], strides, dilations, low, high, strict=True)
    spatial = [(n - 1) * s + (k - 1) * d + 1 - a - b for n, k, s, d, a, b in axes]
    shape = (x.shape[0], kernel.shape[1] * groups, *spatial)
    attrs = {"strides": strides, "dilations": dilations, "low": low, "high": high, "groups": groups}
    return emit("ConvTranspose", [x, kernel, *bias], x.dtype, shape, **attrs)


@op(on_images=True, exact=True)
def MaxPool(
    x: Value, *, kernel: Ints, strides: Ints, dilations: Ints, low: Ints, high: Ints
) -> Value:
    """Of floats, over 1 to 3 axes. Padding never wins, and is less than the kernel's size."""
    shape = (*x.shape[:2], *_slid(x, kernel, strides, dilations, low, high))
    attrs = {"kernel": kernel, "strides": strides, "dilations": dilations, "low": low, "high": high}
    return emit("MaxPool", [x], x.dtype, shape, **attrs)


def _sum_pool(x: np.ndarray, *, kernel: Ints, strides: Ints, low: Ints, high: Ints) -> np.ndarray:
    x = np.pad(x, np.transpose([(0, 0, *low), (0, 0, *high)]))
    for axis, (size, stride) in enumerate(zip(kernel, strides, strict=True), 2):
        windows = np.lib.stride_tricks.sliding_window_view(x, size, axis)
        x = windows[(slice(None),) * axis + (slice(None, None, stride),)].sum(-1)
    return x


def _average_pool(x: np.ndarray, *, count_padding: bool, **layout: Ints) -> Any:
    count = np.prod(layout["kernel"]) if count_padding else _sum_pool(np.ones_like(x), **layout)
    return _sum_pool(x, **layout) / count


@op(on_images=True, numpy=_average_pool)
def AveragePool(
    x: Value, *, kernel: Ints, strides: Ints, low: Ints, high: Ints, count_padding: bool
) -> Value:
    """With the same limits. `count_padding` averages the zeros of the padding in."""
    shape = (*x.shape[:2], *_slid(x, kernel, strides, (1,) * len(kernel), low, high))
    attrs = {"kernel": kernel, "strides": strides, "low": low, "high": high}
    return emit("AveragePool", [x], x.dtype, shape, **attrs, count_padding=count_padding)


@op(on_images=True, numpy=_sum_pool)
def SumPool(x: Value, *, kernel: Ints, strides: Ints, low: Ints, high: Ints) -> Value:
    """With the same limits. Unlike an average times the count, it is exact on whole numbers."""
    shape = (*x.shape[:2], *_slid(x, kernel, strides, (1,) * len(kernel), low, high))
    return emit("SumPool", [x], x.dtype, shape, kernel=kernel, strides=strides, low=low, high=high)


@op(on_images=True)
def Resize(
    x: Value, *, shape: Ints, mode: Literal["nearest", "linear"], align_corners: bool
) -> Value:
    """Give the two last axes of a float image of rank 4, which are static, the sizes `shape`.

    Output pixel i of m lies at (i + 0.5) * n / m - 0.5 among the input's n, or with
    `align_corners` at i * (n - 1) / (m - 1). "nearest" only enlarges, by whole factors.
    """
    attrs = {"shape": shape, "mode": mode, "align_corners": align_corners}
    return emit("Resize", [x], x.dtype, (*x.shape[:2], *shape), **attrs)


def pixel_positions(
    old: int, new: int, nearest: bool, align_corners: bool, half_pixel: bool, dtype: DType = F64
) -> np.ndarray:
    """Where each of `new` pixels lies among `old`, computed in `dtype` as TensorFlow does it."""
    ends, shift = int(align_corners and new > 1), 0.5 * half_pixel
    at = (np.arange(new, dtype=dtype) + shift) * (dtype.type(old - ends) / dtype.type(new - ends))
    at = np.floor(at.astype(F64) + 0.5 * align_corners) if nearest else at - shift
    return np.clip(at, 0, old - 1)


@op(any_layout=True)
def Softmax(x: Value, *, axis: int) -> Value:
    return emit("Softmax", [x], x.dtype, x.shape, axis=axis)


@op(any_layout=True)
def LogSoftmax(x: Value, *, axis: int) -> Value:
    return emit("LogSoftmax", [x], x.dtype, x.shape, axis=axis)


@op()
def LayerNormalization(x: Value, scale: Value, *bias: Value, axis: int, epsilon: float) -> Value:
    """Over the axes from `axis` on. `scale` and `bias` have the shape of those axes."""
    inputs = [x, scale, *bias]
    return emit("LayerNormalization", inputs, x.dtype, x.shape, axis=axis, epsilon=epsilon)


@op()
def RMSNormalization(x: Value, scale: Value, *, axis: int, epsilon: float) -> Value:
    return emit("RMSNormalization", [x, scale], x.dtype, x.shape, axis=axis, epsilon=epsilon)


@op()
def BatchNormalization(
    x: Value, scale: Value, bias: Value, mean: Value, variance: Value, *, epsilon: float
) -> Value:
    """With given statistics, which are vectors along axis 1."""
    inputs = [x, scale, bias, mean, variance]
    return emit("BatchNormalization", inputs, x.dtype, x.shape, epsilon=epsilon)


@op()
def GroupNormalization(
    x: Value, scale: Value, bias: Value, *, groups: int, epsilon: float
) -> Value:
    """Over each run of channels of an image, with a scale and a bias for each channel."""
    attrs = {"groups": groups, "epsilon": epsilon}
    return emit("GroupNormalization", [x, scale, bias], x.dtype, x.shape, **attrs)


@op()
def MatMulInteger(a: Value, b: Value, *, zeros: Ints) -> Value:
    """`(a - zeros[0]) @ (b - zeros[1])` in s32, from u8."""
    shape = (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    return emit("MatMulInteger", [a, b], S32, shape, zeros=zeros)


@op()
def ConvInteger(x: Value, kernel: Value, *, zeros: Ints, groups: int, **window: Ints) -> Value:
    """The same for a Conv."""
    shape = (x.shape[0], kernel.shape[0], *_slid(x, kernel.shape[2:], **window))
    return emit("ConvInteger", [x, kernel], S32, shape, zeros=zeros, groups=groups, **window)


@op()
def BlockMatMul(x: Value, whole: Value, scales: Value, zeros: Value) -> Value:
    """A matrix times `((whole - zeros) * scales).T`, of constants. Their numbers fit in 4 bits.

    `whole` is [column, block, place in the block], and the others have a number for each block.
    """
    return emit("BlockMatMul", [x, whole, scales, zeros], x.dtype, (x.shape[0], whole.shape[0]))


@op()
def Quantize(x: Value, scale: Value, zero: Value, *, axis: int | None) -> Value:
    """`Round(x / scale) + zero` of float32, saturated to the type of `zero`: s8 or u8.

    `scale` and `zero` are scalars, or with an `axis` vectors along it.
    """
    return emit("Quantize", [x, scale, zero], zero.dtype, x.shape, axis=axis)


@op()
def Dequantize(x: Value, scale: Value, zero: Value, *, axis: int | None, bits: int = 8) -> Value:
    """`(x - zero) * scale` in float32, from s8 or u8 whose numbers fit in so many `bits`."""
    return emit("Dequantize", [x, scale, zero], F32, x.shape, axis=axis, bits=bits)


@op(pure=False)
def RandomUniform(*, shape: Sizes, dtype: DType) -> Value:
    """In [0, 1), as f32 or f64, and new at each run."""
    return emit("RandomUniform", [], dtype, shape, shape=shape, dtype=dtype)


@op(pure=False)
def RandomNormal(*, shape: Sizes, dtype: DType) -> Value:
    return emit("RandomNormal", [], dtype, shape, shape=shape, dtype=dtype)
