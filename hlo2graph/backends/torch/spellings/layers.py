"""The layers of neural networks, as `torch.nn.functional` has them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from hlo2graph import graph as g
from hlo2graph.backends.torch import literals
from hlo2graph.backends.torch.python.expressions import (
    Bulk,
    Expression,
    attribute,
    binary,
    call,
)
from hlo2graph.backends.torch.spellings.registry import dim, spells
from hlo2graph.backends.torch.writer import Writer
from hlo2graph.graph import Node, Value
from hlo2graph.hlo.dtypes import F32, F64

DEFAULT_EPSILON = "1e-5"


def per_axis(values: Sequence[int], default: int | None = None) -> Expression | None:
    if len(set(values)) > 1:
        return tuple(values)
    return None if values[0] == default else values[0]


def setting(node: Node, name: str) -> str:
    return literals.number(node.attrs[name], F64 if node.output.dtype == F64 else F32)


def _is_one(x: Value) -> bool:
    return g.scalar(x) == 1 or (x.const is not None and not x.name and bool((x.const == 1).all()))


def biased_product(node: Node) -> tuple[Value, Value] | None:
    """The two terms of `x @ weight + bias`. Halves round between the steps, so those stay apart."""
    if node.op == "Add" and node.output.dtype in (F32, F64):
        for product, bias in (node.inputs, node.inputs[::-1]):
            is_vector = bias.const is not None and bias.shape == product.shape[-1:]
            if is_vector and product.op == "MatMul" and product.inputs[1].rank == 2:
                return product, bias
    return None


def linear(w: Writer, x: Value, weight: Value, *bias: Value) -> Expression:
    """`x @ weight + bias`."""
    if weight.op == "Transpose":
        transposed = w.tensor(weight.inputs[0])
    else:
        transposed = attribute(w.tensor(weight), "T")
    return call("F.linear", w.tensor(x), transposed, *w.tensors(bias))


@spells("MatMul", bulk=Bulk.LAYER)
def _matmul(w: Writer, node: Node) -> Expression:
    a, b = node.inputs
    if b.rank == 2 and b.op == "Transpose" and b.inputs[0].const is not None:
        return linear(w, a, b)
    return binary(w.tensor(a), "@", w.tensor(b))


@spells("Gemm", bulk=Bulk.LAYER)
def _gemm(w: Writer, node: Node) -> Expression:
    if node.attrs["transpose_b"]:
        return call("F.linear", *w.tensors(node.inputs))
    return linear(w, *node.inputs)


@spells("Conv", "ConvTranspose", bulk=Bulk.LAYER)
def _convolution(w: Writer, node: Node) -> Expression:
    attrs, is_transposed = node.attrs, node.op == "ConvTranspose"
    extra = [low - high for low, high in zip(attrs["low"], attrs["high"], strict=True)]
    return call(
        f"F.conv{'_transpose' * is_transposed}{node.output.rank - 2}d",
        *w.tensors(node.inputs),
        stride=per_axis(attrs["strides"], 1),
        padding=per_axis(attrs["low"], 0),
        output_padding=per_axis(extra, 0) if is_transposed else None,
        dilation=per_axis(attrs["dilations"], 1),
        groups=per_axis([attrs["groups"]], 1),
    )


@spells("MaxPool", "AveragePool", bulk=Bulk.LAYER)
def _pool(w: Writer, node: Node) -> Expression:
    attrs = node.attrs
    skips_padding = any(attrs["low"]) and not attrs.get("count_padding", True)
    return call(
        f"F.{'max' if node.op == 'MaxPool' else 'avg'}_pool{node.output.rank - 2}d",
        w.tensor(node.inputs[0]),
        kernel_size=per_axis(attrs["kernel"]),
        stride=None if attrs["strides"] == attrs["kernel"] else per_axis(attrs["strides"]),
        padding=per_axis(attrs["low"], 0),
        dilation=per_axis(attrs.get("dilations", [1]), 1),
        count_include_pad=False if skips_padding else None,
    )


@spells("Resize", bulk=Bulk.LAYER)
def _resize(w: Writer, node: Node) -> Expression:
    is_linear = node.attrs["mode"] == "linear"
    return call(
        "F.interpolate",
        w.tensor(node.inputs[0]),
        size=node.attrs["shape"],
        mode='"bilinear"' if is_linear else '"nearest-exact"',
        align_corners=(is_linear and node.attrs["align_corners"]) or None,
    )


@spells("Softmax", "LogSoftmax")
def _softmax(w: Writer, node: Node) -> Expression:
    (x,), function = node.inputs, "F.softmax" if node.op == "Softmax" else "F.log_softmax"
    return call(function, w.tensor(x), dim=dim(node.attrs["axis"], x.rank))


@spells("LayerNormalization", "RMSNormalization", bulk=Bulk.LAYER)
def _normalization(w: Writer, node: Node) -> Expression:
    x, *weights = w.tensors(node.inputs)
    if len(weights) == 1 and _is_one(node.inputs[1]):
        weights = []
    shape, epsilon = w.sizes(node.output.shape[node.attrs["axis"] :]), setting(node, "epsilon")
    if node.op == "RMSNormalization":
        return call("F.rms_norm", x, shape, *weights, eps=epsilon)
    eps = None if epsilon == DEFAULT_EPSILON else epsilon
    return call("F.layer_norm", x, shape, *weights, eps=eps)


@spells("GroupNormalization", bulk=Bulk.LAYER)
def _group_norm(w: Writer, node: Node) -> Expression:
    (x, *weights), epsilon = w.tensors(node.inputs), setting(node, "epsilon")
    if _is_one(node.inputs[1]) and g.scalar(node.inputs[2]) == 0:
        weights = []
    eps = None if epsilon == DEFAULT_EPSILON else epsilon
    return call("F.group_norm", x, node.attrs["groups"], *weights, eps=eps)


@spells("BatchNormalization", bulk=Bulk.LAYER)
def _batch_norm(w: Writer, node: Node) -> Expression:
    x, scale, bias, mean, variance = w.tensors(node.inputs)
    epsilon = setting(node, "epsilon")
    eps = None if epsilon == DEFAULT_EPSILON else epsilon
    if (group := w.place.batch_norm(node.inputs[1:])) is not None:
        return call("batch_norm", x, group, eps=eps)
    return call("F.batch_norm", x, mean, variance, scale, bias, eps=eps)


@spells("Attention", bulk=Bulk.LAYER)
def _attention(w: Writer, node: Node) -> Expression:
    features, scale = node.inputs[0].shape[-1], setting(node, "scale")
    rounding = 2 * np.finfo(F64 if node.output.dtype == F64 else F32).eps
    is_usual = (
        isinstance(features, int) and abs(node.attrs["scale"] * features**0.5 - 1) <= rounding
    )
    xs = w.tensors(node.inputs)
    return call(
        "F.scaled_dot_product_attention",
        *xs,
        scale=None if is_usual else scale,
        enable_gqa=node.inputs[0].shape[1] != node.inputs[1].shape[1] or None,
    )


@spells("RotaryEmbedding")
def _rotary(w: Writer, node: Node) -> Expression:
    function = "rotate_pairs" if node.attrs["interleaved"] else "rotate_halves"
    return call(function, *w.tensors(node.inputs))
