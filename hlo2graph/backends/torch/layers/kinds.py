"""Which of torch's own modules a node is, and its weights in that module's layout."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from hlo2graph.backends.torch import literals
from hlo2graph.backends.torch.layers.declarations import Declaration, Setting, called, dtype_setting
from hlo2graph.backends.torch.python.expressions import code
from hlo2graph.backends.torch.spellings.layers import DEFAULT_EPSILON, per_axis, setting
from hlo2graph.graph import Node, Value
from hlo2graph.hlo import dtypes
from hlo2graph.hlo.dtypes import DType
from hlo2graph.tables import registrar

_VIEWS = ("Transpose", "Reshape", "Flip", "Expand")
_LONGEST_CHAIN = 8  # of views


@dataclass(frozen=True, eq=False)
class Held:
    """The elements of the constant `source`, as a layer holds them."""

    source: Value
    array: np.ndarray
    through: Value | None = None  # the value of the graph that has them

    @property
    def key(self) -> Hashable:
        """Equal for two views only if they have the same elements in the same places."""
        whole = np.asarray(self.source.const)
        is_copy = not np.may_share_memory(self.array, whole)
        return self.source, _layout(self.array), self.through if is_copy else None

    @property
    def is_unmoved(self) -> bool:
        return self.key == Held(self.source, np.asarray(self.source.const)).key

    @property
    def is_filler(self) -> bool:
        """Whether these are nameless zeros or ones, which layers have in common only by chance."""
        return not self.source.name and literals.is_uniform(np.asarray(self.source.const))


class Reading(NamedTuple):
    """A way to read a node as a call of a layer on `x`."""

    kind: str  # "linear", "conv", "norm" or "embedding"
    declaration: Declaration
    x: Value
    tensors: dict[str, Held]
    covers: tuple[Node, ...] = ()  # a node before this one that the layer computes too


Reader: TypeAlias = Callable[[Node], Reading | None]
_READERS: dict[str, Reader] = {}
_reads = registrar(_READERS)


def readings(nodes: Sequence[Node], is_private: Callable[[Value], bool]) -> dict[Node, Reading]:
    found = {}
    for node in nodes:
        reading = _READERS[node.op](node) if node.op in _READERS else None
        if reading and all(is_private(inner.output) for inner in reading.covers):
            found[node] = reading
    return found


def _layout(array: np.ndarray) -> Hashable:
    return array.shape, *(step for step, n in zip(array.strides, array.shape, strict=True) if n > 1)


def _view(x: Value, *, may_cast: bool = False) -> Held | None:
    chain: list[Value] = []
    through = x
    while x.op in (*_VIEWS, *["Cast"] * may_cast) and len(chain) < _LONGEST_CHAIN:
        chain.append(x)
        x = x.inputs[0]
    if x.const is None or not x.const.size or not dtypes.is_float(x.dtype):
        return None
    if sum(y.op == "Cast" for y in chain) > 1 or not all(type(n) is int for n in _sizes(chain)):
        return None
    array = x.const
    for y in reversed(chain):
        if y.op != "Cast" and y.traits.numpy:
            array = y.traits.numpy(array, **y.attrs)
    return Held(x, array, through) if array.size == x.const.size or not x.name else None


def _sizes(values: Sequence[Value]) -> Iterator[object]:
    return (size for x in values for size in x.shape)


def _views(roles: Sequence[str], xs: Sequence[Value]) -> dict[str, Held] | None:
    views = {role: view for role, x in zip(roles, xs, strict=False) if (view := _view(x))}
    return views if len(views) == len(xs) else None


def _common(tensors: dict[str, Held], dtype: DType) -> list[Setting]:
    return [Setting("bias", str("bias" in tensors), "True"), dtype_setting(dtype)]


def _sized(**sizes: object) -> list[Setting]:
    return [Setting(name, str(size), is_keyword=False) for name, size in sizes.items()]


def _dense(x: Value, kernel: Value, *biases: Value, is_turned: bool = False) -> Reading | None:
    views = [view for y in (kernel, *biases) if (view := _view(y, may_cast=True))]
    if kernel.rank != 2 or len(views) <= len(biases) or not dtypes.is_float(x.dtype):
        return None
    dtype = views[0].array.dtype
    if any(view.array.dtype != dtype for view in views):
        return None
    if not is_turned:
        views[0] = replace(views[0], array=views[0].array.T)
    tensors = dict(zip(("weight", "bias"), views, strict=False))
    outputs, inputs = views[0].array.shape
    settings = [*_sized(in_features=inputs, out_features=outputs), *_common(tensors, dtype)]
    module = "nn.Linear" if dtype == x.dtype else "MixedLinear"
    return Reading("linear", called(module, settings), x, tensors)


@_reads("MatMul")
def _product(node: Node) -> Reading | None:
    return _dense(*node.inputs)


@_reads("Gemm")
def _gemm(node: Node) -> Reading | None:
    return _dense(*node.inputs, is_turned=node.attrs["transpose_b"])


@_reads("Add")
def _biased_product(node: Node) -> Reading | None:
    for product, bias in (node.inputs, node.inputs[::-1]):
        fits = product.op == "MatMul" and bias.shape == product.shape[-1:]
        if fits and product.node and (reading := _dense(*product.inputs, bias)):
            return reading._replace(covers=(product.node,))
    return None


@_reads("Conv", "ConvTranspose")
def _convolution(node: Node) -> Reading | None:
    (x, kernel, *_), attrs = node.inputs, node.attrs
    if not (tensors := _views(("weight", "bias"), node.inputs[1:])):
        return None

    def along_axes(name: str, values: Sequence[int], default: str | None = None) -> Setting:
        return Setting(name, code(per_axis(values) or 0).text, default)

    extra = [low - high for low, high in zip(attrs["low"], attrs["high"], strict=True)]
    is_transposed, groups = node.op == "ConvTranspose", attrs["groups"]
    inputs = kernel.shape[0] if is_transposed else kernel.shape[1] * groups
    settings = [
        *_sized(in_channels=inputs, out_channels=node.output.shape[1]),
        along_axes("kernel_size", tensors["weight"].array.shape[2:]),
        along_axes("stride", attrs["strides"], "1"),
        along_axes("padding", attrs["low"], "0"),
        *[along_axes("output_padding", extra, "0")] * is_transposed,
        along_axes("dilation", attrs["dilations"], "1"),
        Setting("groups", str(groups), "1"),
        *_common(tensors, x.dtype),
    ]
    return Reading("conv", called(f"nn.{node.op}{x.rank - 2}d", settings), x, tensors)


@_reads("Gather")
def _embedding(node: Node) -> Reading | None:
    table, indices = node.inputs
    if node.attrs["axis"] or table.rank != 2 or not indices.rank or not (view := _view(table)):
        return None
    sizes = _sized(num_embeddings=table.shape[0], features=table.shape[1])
    declaration = called("nn.Embedding", [*sizes, dtype_setting(table.dtype)])
    return Reading("embedding", declaration, indices, {"weight": view})


@_reads("LayerNormalization", "RMSNormalization")
def _norm(node: Node) -> Reading | None:
    x, scale, *_ = node.inputs
    if not (tensors := _views(("weight", "bias"), node.inputs[1:])):
        return None
    is_layer_norm = node.op == "LayerNormalization"
    settings = [
        *_sized(features=scale.shape if scale.rank > 1 else scale.shape[0]),
        Setting("eps", setting(node, "epsilon"), DEFAULT_EPSILON if is_layer_norm else None),
    ]
    if len(tensors) == 1 and tensors["weight"].is_filler and tensors["weight"].array.flat[0] == 1:
        tensors, settings = {}, [*settings, Setting("elementwise_affine", "False")]
    else:
        settings += _common(tensors, x.dtype)[not is_layer_norm :]
    module = "nn.LayerNorm" if is_layer_norm else "nn.RMSNorm"
    return Reading("norm", called(module, settings), x, tensors)


@_reads("GroupNormalization")
def _group_norm(node: Node) -> Reading | None:
    x, scale, _ = node.inputs
    if not (tensors := _views(("weight", "bias"), node.inputs[1:])):
        return None
    epsilon = Setting("eps", setting(node, "epsilon"), DEFAULT_EPSILON)
    sizes = _sized(groups=node.attrs["groups"], channels=scale.shape[0])
    return Reading(
        "norm", called("nn.GroupNorm", [*sizes, epsilon, dtype_setting(x.dtype)]), x, tensors
    )


@_reads("BatchNormalization")
def _batch_norm(node: Node) -> Reading | None:
    x, *vectors = node.inputs
    tensors = _views(("weight", "bias", "running_mean", "running_var"), vectors)
    if not tensors or x.rank > 5:
        return None
    epsilon = Setting("eps", setting(node, "epsilon"), DEFAULT_EPSILON)
    settings = [*_sized(channels=vectors[0].shape[0]), epsilon, dtype_setting(x.dtype)]
    return Reading("norm", called(f"nn.BatchNorm{max(x.rank - 2, 1)}d", settings), x, tensors)
