"""onnxruntime-web. Its WebAssembly backend is an onnxruntime, and its WebGPU one has fewer ops."""

from __future__ import annotations

from collections.abc import Sequence

from hlo2graph import graph as g
from hlo2graph.backends.legalize import data_type
from hlo2graph.backends.onnx.runtimes import portable
from hlo2graph.backends.onnx.spellings import cast_to
from hlo2graph.backends.onnx.writer import Writer, X
from hlo2graph.graph import Node, Value
from hlo2graph.graph.expansions import expand
from hlo2graph.hlo.dtypes import F16, F32, PRED, S32
from hlo2graph.options import Options

_EXPANDED = [
    "Max",
    "Min",
    "Sign",
    "Softplus",
    "LogSoftmax",
    "RMSNormalization",
    "Attention",
    "RotaryEmbedding",
]
_LOGIC = {"And": g.Mul, "Or": g.Add, "Xor": g.Sub}


def _on_the_gpu(node: Node, options: Options) -> Value | Sequence[Value] | None:
    """An op that WebGPU lacks runs on the CPU, at the cost of a copy each way."""
    if node.op in _LOGIC:
        return g.cast(_LOGIC[node.op](*(g.cast(x, S32) for x in node.inputs)), PRED)
    match node.op:
        case op if op in _EXPANDED:
            return expand(node) if data_type(node) in (F16, F32, S32) else None
        case "Clip" if data_type(node) == S32:
            return expand(node)
    return None


def _copy(w: Writer, x: X, like: Value) -> X:
    """WebGPU has no Identity either."""
    return cast_to(w, x, like.dtype)


RUNTIME = portable.RUNTIME.plus(
    name="onnxruntime-web", newest_opset=26, special=[_on_the_gpu], spellings={"Identity": _copy}
)
