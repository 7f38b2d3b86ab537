"""How each legal op is written with TensorFlow's ops."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from hlo2graph.backends.tensorflow.grappler import fence
from hlo2graph.backends.tensorflow.writer import Spelling, Writer
from hlo2graph.graph import Ints, sizes
from hlo2graph.graph.sizes import Size, Sizes
from hlo2graph.hlo.dtypes import DType
from hlo2graph.tables import registrar

_FEW_GROUPS = 64

_AS_THEY_ARE = {
    **{
        name: getattr(tf.math, name.lower())
        for name in (
            *("Add", "Abs", "Pow", "Sign", "Floor", "Ceil", "Round", "Sqrt", "Rsqrt", "Reciprocal"),
            *("Exp", "Expm1", "Log", "Log1p", "Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Atan2"),
            *("Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh", "Erfc", "Sigmoid", "Equal"),
            *("Less", "Greater", "Real", "Imag"),
        )
    },
    "Sub": tf.subtract,
    "Mul": tf.multiply,
    "Neg": tf.negative,
    "Max": tf.maximum,
    "Min": tf.minimum,
    "Relu": tf.nn.relu,
    "LeakyRelu": tf.nn.leaky_relu,
    "Softplus": tf.nn.softplus,
    "Not": tf.logical_not,
    "And": tf.logical_and,
    "Or": tf.logical_or,
    "Xor": tf.not_equal,
    "BitwiseNot": tf.bitwise.invert,
    "BitwiseAnd": tf.bitwise.bitwise_and,
    "BitwiseOr": tf.bitwise.bitwise_or,
    "BitwiseXor": tf.bitwise.bitwise_xor,
    "ShiftLeft": tf.bitwise.left_shift,
    "ShiftRight": tf.bitwise.right_shift,
    "LessOrEqual": tf.less_equal,
    "GreaterOrEqual": tf.greater_equal,
    "IsNaN": tf.math.is_nan,
    "Where": tf.where,
    "Cast": tf.cast,
    "Complex": tf.complex,
    "Gelu": tf.nn.gelu,
    "Transpose": tf.transpose,
    "Gather": tf.gather,
    "ArgMax": tf.argmax,
    "ArgMin": tf.argmin,
    "CumSum": tf.cumsum,
    "MatMul": tf.matmul,
    "Softmax": tf.nn.softmax,
    "LogSoftmax": tf.nn.log_softmax,
}


def _as_it_is(function: Callable[..., Tensor]) -> Spelling:
    return lambda w, *inputs, **attrs: function(*inputs, **attrs)


def _reduction(function: Callable[..., Tensor]) -> Spelling:
    return lambda w, x, axes, keepdims: function(x, axes, keepdims)


def _random(function: Callable[..., Tensor]) -> Spelling:
    return lambda w, shape, dtype: function(w.vector(shape), dtype=dtype)


SPELLINGS: dict[str, Spelling] = {
    **{name: _as_it_is(function) for name, function in _AS_THEY_ARE.items()},
    "Div": lambda w, a, b: tf.realdiv(a, b) if a.dtype.is_floating else tf.truncatediv(a, b),
    "Rem": lambda w, a, b: a % b if a.dtype.is_unsigned else tf.truncatemod(a, b),
    "Elu": lambda w, x, alpha: tf.nn.elu(x),
    "BitCast": lambda w, x, dtype: tf.bitcast(x, dtype),
    "Range": lambda w, size, dtype: tf.range(tf.cast(w.scalar(sizes.maximum(size, 0)), dtype)),
    "Expand": lambda w, x, shape: tf.broadcast_to(x, w.vector(shape)),
    "Concat": lambda w, *xs, axis: tf.concat(xs, axis),
    "Split": lambda w, x, axis, lengths: tf.split(x, list(lengths), axis),
    "Flip": lambda w, x, axes: tf.reverse(x, axes),
    "GatherElements": lambda w, x, indices, axis: tf.gather(x, indices, batch_dims=axis),
    "Gemm": lambda w, a, b, bias, **attrs: tf.nn.bias_add(tf.matmul(a, b, **attrs), bias),
    "ReduceSum": _reduction(tf.reduce_sum),
    "ReduceProd": _reduction(tf.reduce_prod),
    "ReduceMean": _reduction(tf.reduce_mean),
    "RandomUniform": _random(tf.random.uniform),
    "RandomNormal": _random(tf.random.normal),
}
spells = registrar(SPELLINGS)


@spells("RaggedMatMul")
def ragged_product(w: Writer, x: Tensor, experts: Tensor, counts: Tensor) -> Tensor:
    *runs, rest = tf.split(x, counts, num=experts.shape[0] + 1)
    rows = tf.concat(list(map(tf.matmul, runs, tf.unstack(experts))), 0)
    return tf.pad(rows, [[0, tf.shape(rest)[0]], [0, 0]])


@spells("Erf")
def erf(w: Writer, x: Tensor) -> Tensor:
    # The float64 kernel gives NaN where the square of x overflows.
    return tf.math.erf(tf.maximum(tf.minimum(x, 8), -8) if x.dtype == tf.float64 else x)


@spells("Clip")
def clip(w: Writer, x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    if x.dtype.is_floating and (tf.get_static_value(low), tf.get_static_value(high)) == (0, 6):
        return tf.nn.relu6(x)
    return tf.minimum(tf.maximum(x, low), high)


@spells("ReduceMax")
def reduce_max(w: Writer, x: Tensor, *, axes: Ints, keepdims: bool) -> Tensor:
    return (tf.reduce_any if x.dtype.is_bool else tf.reduce_max)(x, axes, keepdims)


@spells("ReduceMin")
def reduce_min(w: Writer, x: Tensor, *, axes: Ints, keepdims: bool) -> Tensor:
    return (tf.reduce_all if x.dtype.is_bool else tf.reduce_min)(x, axes, keepdims)


@spells("FromSizes")
def size_array(w: Writer, *, values: Sizes, shape: Ints, dtype: DType) -> Tensor:
    array = w.vector(values) if shape else w.scalar(values[0])
    return tf.cast(tf.reshape(array, shape) if len(shape) > 1 else array, dtype)


@spells("Reshape")
def reshape(w: Writer, x: Tensor, *, shape: Sizes) -> Tensor:
    pattern = [size if isinstance(size, int) else -1 for size in shape]
    return tf.reshape(x, w.vector(shape if pattern.count(-1) > 1 or 0 in pattern else pattern))


@spells("Slice")
def slice_(w: Writer, x: Tensor, *, starts: Sizes, stops: Sizes, steps: Sizes) -> Tensor:
    whole = [stop == size for stop, size in zip(stops, w.node.inputs[0].shape, strict=True)]
    ends = [0 if to_end else stop for to_end, stop in zip(whole, stops, strict=True)]
    mask = sum(to_end << axis for axis, to_end in enumerate(whole))
    return tf.strided_slice(x, w.vector(starts), w.vector(ends), w.vector(steps), end_mask=mask)


@spells("Pad")
def pad(w: Writer, x: Tensor, fill: Tensor, *, low: Sizes, high: Sizes) -> Tensor:
    if sizes.is_static(low + high):
        edges = tf.constant(list(zip(low, high, strict=True)), w.index_type)
    else:
        edges = tf.stack([w.vector(low), w.vector(high)], 1)
    if (value := w.node.inputs[1].const) is not None and not any(value.tobytes()):
        return tf.raw_ops.Pad(input=x, paddings=edges)
    return tf.raw_ops.PadV2(input=x, paddings=edges, constant_values=fill)


def corner(w: Writer, starts: Sequence[Tensor], axes: Ints) -> Tensor:
    """Where the window of a dynamic slice or update begins."""
    given = {axis: tf.cast(start, w.index_type) for axis, start in zip(axes, starts, strict=True)}
    return tf.stack([given.get(axis, 0) for axis in range(w.node.output.rank)])


@spells("DynamicSlice")
def dynamic_slice(w: Writer, x: Tensor, *starts: Tensor, axes: Ints, shape: Sizes) -> Tensor:
    return tf.slice(x, corner(w, starts, axes), w.vector(shape))


@spells("DynamicUpdateSlice")
def dynamic_update(w: Writer, x: Tensor, update: Tensor, *starts: Tensor, axes: Ints) -> Tensor:
    begin = corner(w, starts, axes)
    end, strides = begin + w.vector(w.node.inputs[1].shape), w.vector([1] * x.shape.rank)
    return tf.raw_ops.TensorStridedSliceUpdate(
        input=x, begin=begin, end=end, strides=strides, value=update
    )


@spells("ScatterRows")
def scatter(
    w: Writer, x: Tensor, rows: Tensor, updates: Tensor, *, reduction: str, **_: Any
) -> Tensor:
    if reduction == "Mul":
        return x * tf.math.unsorted_segment_prod(updates, rows, w.scalar(w.node.output.shape[0]))
    rows = tf.expand_dims(rows, 1)
    y = getattr(tf, f"tensor_scatter_nd_{reduction.lower().replace('set', 'update')}")(
        x, rows, updates
    )
    if reduction in ("set", "Add") or not x.dtype.is_floating:
        return y
    before, added = (tf.cast(tf.math.is_nan(z), tf.int32) for z in (x, updates))  # Max drops NaN
    return tf.where(tf.tensor_scatter_nd_max(before, rows, added) > 0, tf.cast(np.nan, x.dtype), y)


@spells("TopK")
def top_k(w: Writer, x: Tensor, *, k: Size, **_: Any) -> Tensor:
    return tf.cast(tf.math.top_k(x, tf.cast(w.scalar(k), tf.int32)).indices, tf.int64)


@spells("FFT")
def fft(w: Writer, real: Tensor, imag: Tensor, *, axis: int, inverse: bool) -> list[Tensor]:
    y = (tf.signal.ifft if inverse else tf.signal.fft)(tf.complex(real, imag))
    return [tf.math.real(y), tf.math.imag(y)]


# Images are [batch, *spatial, channel] from here on, and kernels [*spatial, input, output].


@spells("Conv.NHWC")
def convolution(
    w: Writer, x: Tensor, kernel: Tensor, *bias: Tensor, groups: int, **window: Any
) -> Tensor:
    strides, dilations, padding = window["strides"], window["dilations"], window["padding"]
    line = len(strides) == 1
    if line:
        x, kernel = tf.expand_dims(x, 1), tf.expand_dims(kernel, 0)
        strides, dilations = strides * 2, (1, *dilations)
    dense = functools.partial(
        tf.nn.convolution, strides=strides, padding=padding, dilations=dilations
    )
    if groups > 1 and kernel.shape[-2] == 1 and len(set(strides)) == 1:
        area = w.node.inputs[1].shape[:-2]
        kernel = tf.reshape(kernel, w.vector([*[1] * line, *area, groups, -1]))
        y = tf.nn.depthwise_conv2d(x, kernel, (1, *strides, 1), padding, dilations=dilations)
    elif groups == 1:
        y = dense(x, kernel)
    elif groups <= _FEW_GROUPS:  # the grouped kernel has no gradient on the CPU
        y = tf.concat(list(map(dense, tf.split(x, groups, 3), tf.split(kernel, groups, 3))), 3)
    else:
        y = fence(dense(x, kernel))  # Grappler would fuse it into a kernel that has no groups
    y = tf.nn.bias_add(y, *bias) if bias else y
    return tf.squeeze(y, [1]) if line else y


@spells("ConvTranspose.NHWC")
def transposed_convolution(
    w: Writer, x: Tensor, kernel: Tensor, *bias: Tensor, strides: Ints
) -> Tensor:
    shape = tf.cast(w.vector(w.node.output.shape), tf.int32)
    y = tf.nn.conv_transpose(x, kernel, shape, list(strides), "VALID")
    return tf.nn.bias_add(y, *bias) if bias else y


@spells("MaxPool.NHWC")
def max_pool(
    w: Writer, x: Tensor, *, kernel: Ints, strides: Ints, padding: str, **_: Any
) -> Tensor:
    return tf.nn.max_pool(x, kernel, strides, padding)


@spells("AveragePool.NHWC")
def average_pool(w: Writer, x: Tensor, *, kernel: Ints, strides: Ints, padding: str) -> Tensor:
    return tf.nn.avg_pool(x, kernel, strides, padding)


@spells("Resize.NHWC")
def resize(w: Writer, x: Tensor, *, shape: Ints, mode: str, align_corners: bool) -> Tensor:
    op = tf.raw_ops.ResizeBilinear if mode == "linear" else tf.raw_ops.ResizeNearestNeighbor
    return op(
        images=x, size=shape, align_corners=align_corners, half_pixel_centers=not align_corners
    )


@spells("BatchNormalization.NHWC")
def batch_norm(w: Writer, x: Tensor, *vectors: Tensor, epsilon: float) -> Tensor:
    named = dict(zip(("scale", "offset", "mean", "variance"), vectors, strict=True))
    return tf.raw_ops.FusedBatchNormV3(x=x, **named, epsilon=epsilon, is_training=False).y
