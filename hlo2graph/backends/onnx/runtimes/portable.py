"""The default: right in onnxruntime from 1.19 on and, where that costs nothing, in the others."""

from __future__ import annotations

from hlo2graph.backends.legalize import table
from hlo2graph.backends.onnx.runtimes.onnxruntime import faults
from hlo2graph.hlo.dtypes import F64, S8, S16, S64, U8, U16, U32, U64

_LACKS_IN_1_19 = table(
    ("Add Sub Mul Div Equal", {S8, S16, U8, U16, U32, U64}),
    ("Less LessOrEqual Greater GreaterOrEqual", {S8, S16, U8, U16, U32, U64}),
    ("Max Min ArgMin", {S8, U8}),
    ("ArgMax ArgMin", {S64}),
    ("Neg", {S16}),
    ("Cos ReduceProd", {F64}),
)

RUNTIME = faults.RUNTIME.plus(name="ONNX", lacks=[_LACKS_IN_1_19])
