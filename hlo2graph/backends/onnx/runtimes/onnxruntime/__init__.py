"""Today's onnxruntime on a CPU, with the spellings that it alone runs fastest."""

from __future__ import annotations

from collections.abc import Sequence

from hlo2graph.backends.legalize import table
from hlo2graph.backends.onnx.runtimes.onnxruntime import faults, four_bits, one_row
from hlo2graph.graph import Node, Value
from hlo2graph.graph.expansions import expand
from hlo2graph.hlo.dtypes import F32
from hlo2graph.optimize import Pass
from hlo2graph.optimize.driver import sweep
from hlo2graph.optimize.simplify import algebra
from hlo2graph.options import Options


def _special(node: Node, options: Options) -> Sequence[Value] | None:
    """Its Attention takes a soft cap one number at a time, which is slower than separate steps."""
    return expand(node) if node.op == "Attention" and node.attrs["cap"] else None


RUNTIME = faults.RUNTIME.plus(
    default_opset=23,  # it has kernels for that one's Attention and RotaryEmbedding
    adds=[table(("BlockMatMul", {F32}))],
    spellings={"BlockMatMul": four_bits.spell},
    special=[_special],
    tuning=[
        sweep("4-bit products", four_bits.rules, algebra.rules, needs=["Dequantize"]),
        Pass("one-row products", one_row.unpack, ["MatMul", "Gemm"]),
    ],
)
