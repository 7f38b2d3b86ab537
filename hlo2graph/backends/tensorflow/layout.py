"""Moves the channels of images to the last axis, where TensorFlow's CPU kernels need them.

Each layer is put between two transposes. The second then sinks through the ops that follow, until
it meets the first of the next layer and both vanish. This is the last pass: the ops that it makes,
such as `Conv.NHWC`, are outside the closed set, and only the writer knows them.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Sequence
from typing import Any

from hlo2graph import graph as g
from hlo2graph.graph import Graph, Node, Value, sizes, transposes
from hlo2graph.graph.builder import emit
from hlo2graph.graph.expansions import expand

_LAYERS = g.ops_where(lambda op: op.on_images) | {"BatchNormalization"}
_SINKS_THROUGH = transposes.SINKS_THROUGH - {"Softmax", "LogSoftmax"}  # which need the last axis


def channels_last(graph: Graph) -> Graph:
    if _LAYERS.isdisjoint(node.op for node in graph.walk()):
        return graph
    return g.rewrite(graph, functools.partial(_rule, reads=Counter(graph.reads())))


def padding(node: Node) -> str | None:
    """TensorFlow's word for the padding of a window, if it has one."""
    attrs = node.attrs
    if not any(attrs["low"] + attrs["high"]):
        return "VALID"
    kernel = attrs.get("kernel") or node.inputs[1].shape[2:]
    dilations = attrs.get("dilations", [1] * len(kernel))
    for axis, size in enumerate(node.inputs[0].shape[2:]):
        reach = (kernel[axis] - 1) * dilations[axis]
        total = sizes.maximum(reach - (size - 1) % attrs["strides"][axis], 0)
        if (attrs["low"][axis], attrs["high"][axis]) != (total // 2, total - total // 2):
            return None
    return "SAME"


def _rule(node: Node, reads: Counter[Value]) -> Value | Sequence[Value] | None:
    match node.op, node.inputs:
        case op, [x, *others] if op in _LAYERS:
            if op in ("Conv", "ConvTranspose"):
                others[0] = _kernel(others[0], reads)
            layer = _transposed_convolution if op == "ConvTranspose" else _layer
            return g.moveaxis(layer(node, g.moveaxis(x, 1, x.rank - 1), others), x.rank - 1, 1)
        case "Transpose", [Value("Expand", [small]) as x] if small.rank in (0, x.rank):
            turned = g.Transpose(small, perm=node.attrs["perm"][: small.rank])
            return g.Expand(turned, shape=node.output.shape)
        case "Transpose", _:
            return transposes.merged(node)
        case "Reshape", [Value("Reshape", [x])]:
            return g.apply(node, x)
        case "Split", [Value("Transpose") as x] if _leaves_a_layer(x):
            return expand(node)
    return transposes.sunk(node, _leaves_a_layer) if node.op in _SINKS_THROUGH else None


def _leaves_a_layer(x: Value) -> bool:
    return x.rank > 2 and g.inverse(x.attrs["perm"]) == transposes.to_channels_last(x.rank)


def _layer(node: Node, x: Value, others: Sequence[Value]) -> Value:
    attrs = dict(node.attrs)
    if "low" in attrs:
        low, high = attrs.pop("low"), attrs.pop("high")
        word = None if attrs.pop("count_padding", False) else padding(node)
        if word is None:
            fill = g.neutral("Max" if node.op == "MaxPool" else "Add", x.dtype)
            x = g.Pad(x, fill, low=(0, *low, 0), high=(0, *high, 0))
        attrs["padding"] = word or "VALID"
    return _emit(node, [x, *others], node.output.shape[2:], attrs)


def _transposed_convolution(node: Node, x: Value, others: Sequence[Value]) -> Value:
    """The whole result, which is then cropped."""
    low, high = node.attrs["low"], node.attrs["high"]
    stops = [size + edge for size, edge in zip(node.output.shape[2:], low, strict=True)]
    whole = [stop + max(edge, 0) for stop, edge in zip(stops, high, strict=True)]
    y = _emit(node, [x, *others], whole, {"strides": node.attrs["strides"]})
    stops = [y.shape[0], *stops, y.shape[-1]]
    return g.Slice(y, starts=(0, *low, 0), stops=stops, steps=[1] * y.rank)


def _emit(
    node: Node, inputs: Sequence[Value], spatial: Sequence[g.Size], attrs: dict[str, Any]
) -> Value:
    batch, channels = node.output.shape[:2]
    return emit(f"{node.op}.NHWC", inputs, node.output.dtype, (batch, *spatial, channels), **attrs)


def _kernel(kernel: Value, reads: Counter[Value]) -> Value:
    """A weight that serves only as this kernel is stored in TensorFlow's order."""
    moved = g.Transpose(kernel, perm=(*range(2, kernel.rank), 1, 0))
    if moved.op != "Transpose" or (weight := moved.inputs[0]).const is None:
        return moved
    if reads[weight] != 1 or g.uses(kernel) != 1:
        return moved
    return g.constant(weight.const.transpose(moved.attrs["perm"]), name=weight.name)
