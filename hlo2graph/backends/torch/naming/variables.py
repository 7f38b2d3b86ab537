"""The name that each value would like: from its use, the source's metadata, or its op."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence

from hlo2graph.backends.torch.naming.parameters import dotted, outermost, scopes, viewed
from hlo2graph.backends.torch.python.expressions import Bulk, Claim, Variable
from hlo2graph.backends.torch.python.names import identifier, snake_case
from hlo2graph.graph import Graph, Node, Value
from hlo2graph.hlo import dtypes

_LARGE = 1 << 20  # bytes
_TYPICAL_SIZE = 16  # of a dynamic dimension
_LAYERS = {
    "Conv": "conv", "ConvTranspose": "conv", "MatMul": "y", "Gemm": "linear", "Resize": "resized",
    "LayerNormalization": "normed", "RMSNormalization": "normed", "Attention": "attention",
}  # fmt: skip
# These would mislead as the names of what is computed from them.
_NOUNS = {
    "ReduceSum": "total", "ReduceMean": "mean", "ReduceMax": "peak", "ReduceMin": "least",
    "ReduceProd": "product", "ArgMax": "best", "ArgMin": "best", "TopK": "order", "Split": "part",
    "Range": "positions", "Softmax": "probabilities", "LogSoftmax": "log_probabilities",
    "RandomUniform": "noise", "RandomNormal": "noise", "Rsqrt": "scale", "Sigmoid": "gate",
    "MaxPool": "pooled", "AveragePool": "pooled",
}  # fmt: skip
_FOLLOWERS = {
    *("Reshape", "Transpose", "Slice", "Pad", "Cast", "DynamicUpdateSlice", "ScatterRows"),
    *("Relu", "Gelu", "Silu", "Tanh", "Clip", "BatchNormalization"),
}
_LONGEST_WAY = 4  # views
_OPERANDS = {
    "Attention": ("query", "key", "value", "mask"),
    "RotaryEmbedding": ("", "cos", "sin"),
    "BatchNormalization": ("", "scale", "bias", "mean", "variance"),
    "LayerNormalization": ("", "scale", "bias"),
    "RMSNormalization": ("", "scale"),
    "Conv": ("", "kernel", "bias"),
    "DynamicUpdateSlice": ("cache", "", "position", "position"),
}
# The result of a module, by the last word of its name.
_RESULTS = {
    "q|wq|q_proj|to_q|query": "query", "k|wk|k_proj|to_k|key": "key",
    "v|wv|v_proj|to_v|value": "value", ".*qkv.*|c_attn": "qkv", "gate(_proj)?": "gate",
    "downsample|.*shortcut.*": "shortcut", ".*head|logits": "logits",
}  # fmt: skip
_SAYS_NOTHING = re.compile(
    r"(out|output|result|Identity)?[\d_]*|layers?|blocks?|stages?|h|params|self"
)
_SHORTER = {"convolution": "conv", "normalization": "norm", "batch_norm": "norm"}


class Wishes:
    def __init__(self, graph: Graph) -> None:
        self._uses = Counter(graph.reads())
        self._model = outermost([scopes(node) for node in graph.walk()])
        self._given: dict[Value, str] = {}
        for node in graph.walk():
            self._note_roles(node)
        for y, name in zip(graph.outputs, map(identifier, graph.output_names), strict=False):
            if not _SAYS_NOTHING.fullmatch(name):
                self._given[y] = identifier(name.removeprefix("result_"), "out")
        self._given |= {x: identifier(x.name, "arg") for x in graph.inputs}

    def variable(self, x: Value, bulk: Bulk, like: Value | None = None) -> Variable:
        """`like` is the layer's own value, if that is written as a part of `x`."""
        source = x if like is None else like
        name, claim = (self._given[x], Claim.FIRM) if x in self._given else self._own(source)
        count = math.prod(size if isinstance(size, int) else _TYPICAL_SIZE for size in x.shape)
        if (
            bulk == Bulk.TRIVIAL
            and x.op in ("Reshape", "Transpose")
            and viewed(x).const is not None
        ):
            bulk = Bulk.CONSTANT
        is_large = count * x.dtype.itemsize >= _LARGE
        return Variable(name, bulk, claim, dtypes.name(x.dtype), x.shape, is_large)

    def _own(self, x: Value) -> tuple[str, Claim]:
        assert x.node is not None
        if x.op == "Each":
            return "x", Claim.NONE
        if x.op == "Call":
            return _called(x.node, x)
        if x.op in ("While", "For", "If"):
            is_carried = x.op != "If" and x.node.outputs.index(x) < len(x.inputs)
            return "state" if is_carried else "result", Claim.NONE
        if x.dtype == dtypes.PRED:
            return "mask" if x.rank else "flag", Claim.LENT
        if x.op == "FFT":
            return ("real", "imag")[x.node.outputs.index(x)], Claim.LENT
        if x.op in _NOUNS:
            return _NOUNS[x.op], Claim.OWN
        name = _last_word(_weight_path(x.node) or scopes(x.node)[self._model :])
        name = name or _LAYERS.get(x.op, "")
        plain = "y" if not dtypes.is_integer(x.dtype) else "index" if x.rank else "n"
        return name or plain, Claim.LENT if name and x.op not in _FOLLOWERS else Claim.NONE

    def _note_roles(self, node: Node) -> None:
        for x, role in zip(node.inputs, node.attrs.get("roles", ()), strict=False):
            if role in ("cos", "sin", "mask", "position"):
                self._given[x] = role
        if node.op == "Each" or (
            node.op == "Call" and node.inputs[:1] and node.inputs[0].op in _NOUNS
        ):
            self._give([x for x in node.inputs[:1] if x.node], "x")
        elif node.op == "Attention":
            self._give(node.inputs, "query", "key", "value", "mask")
        elif node.op == "MatMul" and node.inputs[0].op == "Softmax":
            scores = node.inputs[0].inputs[0]
            while scores.op in ("Add", "Mul", "Div", "Where"):
                self._given[scores] = "scores"
                scores = scores.inputs[scores.op == "Where"]
            if scores.op == "MatMul":
                self._give(
                    [*scores.inputs, node.inputs[1], scores], "query", "key", "value", "scores"
                )
        elif node.op == "Add" and _is_residual(node):
            trunk = [x for x in node.inputs if self._uses[x] > 1 and x.node]
            self._given.update(dict.fromkeys([*trunk, node.output], "x"))

    def _give(self, values: Sequence[Value], *roles: str) -> None:
        for x, role in zip(values, roles, strict=False):
            self._given[x] = role
            while (
                x.op in ("Reshape", "Transpose", "RotaryEmbedding")
                and self._uses[x := x.inputs[0]] == 1
            ):
                self._given[x] = role


def _called(node: Node, y: Value) -> tuple[str, Claim]:
    """What a module gives is the `x` of the next one, unless its name says more."""
    word = _last_word(list(node.attrs["module"].path))
    name = next((name for form, name in _RESULTS.items() if re.fullmatch(form, word)), "")
    if y is not node.output:
        return "cache" if "cache" in node.attrs.get("roles", ()) else "state", Claim.LENT
    return (name, Claim.LENT) if name else ("x", Claim.NONE)


def operand_role(x: Value, readers: Mapping[Value, Sequence[Node]]) -> str:
    """What a table, or an operand that is passed to a module, is to those that read it."""
    if x.dtype == dtypes.PRED:
        return "mask"
    for _ in range(_LONGEST_WAY):
        for node in readers.get(x, ()):
            if role := dict(zip(node.inputs, _OPERANDS.get(node.op, ()), strict=False)).get(x):
                return role
        if not (views := [node.output for node in readers.get(x, ()) if node.traits.moves]):
            break
        x = views[0]
    return "index" if dtypes.is_integer(x.dtype) else ""


def _is_residual(node: Node) -> bool:
    a, b = node.inputs
    if a.shape != b.shape or any(viewed(x).const is not None for x in (a, b)):
        return False
    return any(map(_ends_a_layer, (a, b)))


def _ends_a_layer(x: Value, reach: int = 6) -> bool:
    if reach and (x.op in _FOLLOWERS or (x.op == "Add" and x.inputs[1].rank == 1 < x.rank)):
        return _ends_a_layer(x.inputs[0], reach - 1)
    return x.op in ("Conv", "ConvTranspose", "MatMul", "Gemm", "Call")


def _weight_path(node: Node) -> list[str]:
    """`block` and `conv1`, for the layer that reads `block.conv1.weight`."""
    weights = [x for x in map(viewed, node.inputs) if x.const is not None and x.name]
    is_layer = node.op in _LAYERS or node.op == "Gather"
    *path, leaf = dotted(weights[0].name if weights and is_layer else "").split(".")
    return path if leaf in ("weight", "kernel", "w", "embedding") or len(path) > 1 else []


def _last_word(path: list[str]) -> str:
    last = next((part for part in reversed(path) if not part.isdigit()), "")
    word = snake_case(last).rstrip("0123456789_")
    return "" if _SAYS_NOTHING.fullmatch(word) else _SHORTER.get(word, word)
