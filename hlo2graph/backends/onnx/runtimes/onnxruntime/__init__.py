"""Today's onnxruntime on a CPU, with the spellings that it alone runs fastest."""

from __future__ import annotations

from hlo2graph.backends.legalize import table
from hlo2graph.backends.onnx.runtimes.onnxruntime import faults, four_bits, one_row
from hlo2graph.hlo.dtypes import F32
from hlo2graph.optimize import Pass
from hlo2graph.optimize.driver import sweep
from hlo2graph.optimize.simplify import algebra

RUNTIME = faults.RUNTIME.plus(
    default_opset=23,  # it has kernels for that one's Attention and RotaryEmbedding
    adds=[table(("BlockMatMul", {F32}))],
    spellings={"BlockMatMul": four_bits.spell},
    tuning=[
        sweep("4-bit products", four_bits.rules, algebra.rules, needs=["Dequantize"]),
        Pass("one-row products", one_row.unpack, ["MatMul", "Gemm"]),
    ],
)
