"""Where every onnxruntime departs from the standard, on a CPU."""

from __future__ import annotations

from collections.abc import Sequence

from hlo2graph import graph as g
from hlo2graph.backends.legalize import computed_in, data_type, table
from hlo2graph.backends.onnx.runtimes import Runtime
from hlo2graph.backends.onnx.runtimes.onnxruntime import contracts
from hlo2graph.graph import Node, Value
from hlo2graph.graph.expansions import expand
from hlo2graph.hlo.dtypes import BF16, F16, F32, F64, PRED, S8, S16, S32, S64, U8, U16, U32, U64
from hlo2graph.options import Options

# Halves are not listed: they reach a kernel only with `--precision native`, which is for GPUs.
_LACKS = table(
    ("Pad Max Min Clip ArgMax ArgMin", {S16, U16}),
    ("Where", {PRED, S8, S16, U16, U32, U64}),
    ("ShiftLeft ShiftRight", {S8, S16, S32, S64, U16}),
    ("CumSum TopK ReduceMax ReduceMin ArgMax ArgMin", {U32, U64}),
    ("TopK", {S8, S16, U8, U16}),
    ("ReduceMax ReduceMin BitCast", {PRED}),
    ("ReduceSum ReduceProd", {S32, S64, U32, U64}),  # these saturate
    ("Relu Gemm Pow", {S8, S16, S32, S64, U32, U64}),
    ("Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh Erf Sigmoid Gelu", {F64}),
    ("Conv ConvTranspose MaxPool AveragePool Resize LSTM Attention", {F64}),
    ("GRU GroupNormalization RotaryEmbedding HardSigmoid HardSwish LeakyRelu Elu Softplus", {F64}),
    ("RandomUniform RandomNormal", {F16, BF16}),
)


def _special(node: Node, options: Options) -> Value | Sequence[Value] | None:
    dtype, opset = data_type(node), options.opset or 0
    match node.op:
        case "ScatterRows" if node.attrs["reduction"] != "set" and dtype == PRED:
            return expand(node)
        case "ScatterRows" if node.attrs["reduction"] != "set" and dtype in (F16, BF16):
            return computed_in(node, F32)
        case "Quantize" | "Dequantize" if opset >= 28:  # it has no kernels for that version
            return expand(node)
        case "RotaryEmbedding" if opset < 23:
            return expand(node)
        case "RMSNormalization" if opset < 23 and dtype == F32:  # in the form that it fuses
            (x, scale), axis = node.inputs, node.attrs["axis"]
            x = g.Max(x, x) if x.op == "Sub" else x  # it would take any for x - mean(x)
            power = g.ReduceMean(g.Pow(x, 2), axes=range(axis, x.rank), keepdims=True)
            return x / g.Sqrt(power + node.attrs["epsilon"]) * scale
        case "FFT" if opset >= 17:  # its DFT loses three digits unless the length is a power of two
            if isinstance(node.output.shape[node.attrs["axis"]], int):  # and even then it is slower
                return expand(node)
            return None if dtype == F64 else computed_in(node, F64)
    return None


RUNTIME = Runtime(
    name="onnxruntime",
    lacks=[_LACKS],
    adds=[table(("RMSNormalization RotaryEmbedding", {F32}))],  # `_special` writes them out
    special=[_special],
    guards=[contracts.keep],
)
