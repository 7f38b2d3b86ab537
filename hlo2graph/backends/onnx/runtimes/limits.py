"""How OpenVINO and TensorRT refuse what they lack, such as float64."""

from __future__ import annotations

from hlo2graph.backends.legalize import place
from hlo2graph.errors import ConversionError
from hlo2graph.graph import Graph, Node
from hlo2graph.hlo.dtypes import F32, F64

_IN_32_BITS = "export the program with 32-bit types, or use --runtime onnxruntime"


def refusal(runtime: str, node: Node | None, reason: str, fix: str = "") -> ConversionError:
    what = f"{node.op}{place(node)}" if node else "an output"
    return ConversionError(
        f"{runtime} cannot compute {what}: {reason}", fix=fix or "use --runtime onnxruntime"
    )


def without_f64(graph: Graph, runtime: str) -> Graph:
    """It becomes f32 on the way in, which is right only if the program rounds it first of all."""
    reason = "it computes float64 in float32"
    for node in graph.walk():
        is_harmless = node.traits.moves or (node.op == "Cast" and node.output.dtype == F32)
        if not is_harmless and any(x.dtype == F64 for x in (*node.inputs, *node.outputs)):
            raise refusal(runtime, node, reason, _IN_32_BITS)
    for y in graph.outputs:
        if y.dtype == F64:
            raise refusal(runtime, y.node, reason, _IN_32_BITS)
    return graph
