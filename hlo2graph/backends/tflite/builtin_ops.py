"""TFLite's builtin ops: fewer than TensorFlow's, and some careless with NaN, infinity and zero."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow import Tensor
from tensorflow.compiler.tf2xla.python import xla

from hlo2graph.backends.tensorflow import spellings
from hlo2graph.backends.tensorflow.writer import Spelling, Writer
from hlo2graph.hlo.dtypes import F16, F32, U16, U32


def _keeping_nan(function: Callable[..., Tensor]) -> Spelling:
    def spell(w: Writer, *operands: Tensor) -> Tensor:
        y = function(*operands)
        for value, x in zip(w.node.inputs, operands, strict=True):
            if value.dtype == F32 and (value.const is None or np.isnan(value.const).any()):
                y = tf.where(tf.math.is_nan(x), x, y)
        return y

    return spell


def _in_order(function: Spelling) -> Spelling:
    """The converter turns `c - transpose(x)` into `transpose(x - c)`, and the same for a quotient.

    It does not where the constant has the higher rank.
    """

    def spell(w: Writer, a: Tensor, b: Tensor) -> Tensor:
        first, shape = w.node.inputs[0], w.node.output.shape
        if len(shape) < 2 or (len(w.node.inputs) == 2 and first not in w.fences.foldable):
            return function(w, a, b)
        for _ in range(len(shape) + 1 - a.shape.rank):
            a = tf.expand_dims(a, 0)
        return tf.squeeze(function(w, a, b), [0])

    return spell


def _reciprocal(w: Writer, x: Tensor) -> Tensor:
    return _in_order(spellings.SPELLINGS["Div"])(w, tf.constant(1.0), x)


def _extreme(reduce: Spelling, w: Writer, x: Tensor, **attrs: Any) -> Tensor:
    y = reduce(w, x, **attrs)
    if not x.dtype.is_floating:
        return y
    return tf.where(spellings.reduce_max(w, tf.math.is_nan(x), **attrs), np.nan, y)


def _remainder(w: Writer, a: Tensor, b: Tensor) -> Tensor:
    if a.dtype.is_floating:
        return tf.where(tf.equal(a, 0), a, tf.sign(a)) * (tf.abs(a) % tf.abs(b))
    floored = a % b
    return tf.where(tf.not_equal(floored, 0) & tf.not_equal(a < 0, b < 0), floored - b, floored)


def _bitwise_and(w: Writer, a: Tensor, b: Tensor) -> Tensor:
    carries = a + b - (a ^ b)  # twice the result, which loses its top bit
    top_differs = tf.not_equal(carries < 0, (a < 0) & (b < 0))
    return tf.bitwise.right_shift(carries, 1) ^ tf.where(top_differs, -(2**31), 0)


def _gather(w: Writer, x: Tensor, indices: Tensor, *, axis: int = 0, operand: int = 0) -> Tensor:
    """The converter would gather before a cast, in a type for which there is no kernel."""
    source = w.node.inputs[operand]
    if source.op == "Cast" and source.inputs[0].dtype in (U16, U32, F16) and not x.dtype.is_bool:
        x = tf.where(x > 0, tf.maximum(x, 0), x)
    return tf.gather(x, indices, axis=axis)


def _update(w: Writer, x: Tensor, update: Tensor, *starts: Tensor, axes: tuple[int, ...]) -> Tensor:
    # The converter turns this op into the builtin DYNAMIC_UPDATE_SLICE.
    return xla.dynamic_update_slice(x, update, spellings.corner(w, starts, axes))


def _scatter(
    w: Writer, x: Tensor, rows: Tensor, updates: Tensor, *, reduction: str, **_: Any
) -> Tensor:
    """The converter's own scatter is arithmetic on masks, which makes NaN of an infinity."""
    shape, rows = w.node.output.shape, tf.cast(rows, tf.int32)
    count = w.scalar(shape[0])
    if reduction == "Add":
        return x + tf.scatter_nd(tf.expand_dims(rows, 1), updates, w.vector(shape))
    if reduction == "Mul":
        return x * tf.math.unsorted_segment_prod(updates, rows, count)
    if reduction == "set":
        order = tf.range(w.scalar(w.node.inputs[1].shape[0]))
        last = tf.math.unsorted_segment_max(order, rows, count)
        written = tf.reshape(last >= 0, [-1] + [1] * (len(shape) - 1))
        return tf.where(written, _gather(w, updates, tf.maximum(last, 0), operand=2), x)
    best = getattr(tf.math, f"unsorted_segment_{reduction.lower()}")(updates, rows, count)
    y = tf.where(best > x if reduction == "Max" else best < x, best, x)
    if not x.dtype.is_floating:
        return y

    def anywhere(mask: Tensor) -> Tensor:
        return tf.math.unsorted_segment_sum(tf.cast(mask, tf.int32), rows, count) > 0

    counts = tf.not_equal(updates, -np.inf if reduction == "Max" else np.inf)
    return tf.where(anywhere(tf.math.is_nan(updates)), np.nan, tf.where(anywhere(counts), y, x))


SPELLINGS: dict[str, Spelling] = {
    **spellings.SPELLINGS,
    "Exp": _keeping_nan(tf.exp),
    "Max": _keeping_nan(tf.maximum),
    "Min": _keeping_nan(tf.minimum),
    "ReduceMax": functools.partial(_extreme, spellings.reduce_max),
    "ReduceMin": functools.partial(_extreme, spellings.reduce_min),
    "Log": lambda w, x: tf.where(x < np.inf, tf.math.log(x), x),
    "Rsqrt": lambda w, x: tf.where(tf.equal(x, 0), _reciprocal(w, x), tf.math.rsqrt(x)),
    "Sin": lambda w, x: tf.where(tf.equal(x, 0), x, tf.sin(x)),
    "Sub": _in_order(spellings.SPELLINGS["Sub"]),
    "Div": _in_order(spellings.SPELLINGS["Div"]),
    "Reciprocal": _reciprocal,
    "Neg": lambda w, x: x * -1,
    "Gather": _gather,
    "Rem": _remainder,
    "BitwiseAnd": _bitwise_and,
    "DynamicUpdateSlice": _update,
    "ScatterRows": _scatter,
}
