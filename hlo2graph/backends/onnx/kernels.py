"""The ops and types that the ONNX standard has at each opset, read from its own schemas."""

from __future__ import annotations

from collections.abc import Sequence

import onnx

from hlo2graph import graph as g
from hlo2graph.backends.legalize import Kernels
from hlo2graph.backends.onnx.writer import SPELLINGS, element_type
from hlo2graph.graph import Node, Value
from hlo2graph.graph.expansions import expand
from hlo2graph.hlo import dtypes
from hlo2graph.hlo.dtypes import (
    BF16,
    F16,
    F32,
    F64,
    PRED,
    S8,
    S16,
    S32,
    S64,
    U8,
    U16,
    U32,
    U64,
    DType,
)
from hlo2graph.options import Options

_TYPES = (PRED, S8, S16, S32, S64, U8, U16, U32, U64, F16, BF16, F32, F64)
# The operator that decides an op's types, where it has another name.
_OPERATORS = {
    **dict.fromkeys(["Flip", "DynamicSlice"], "Slice"),
    **dict.fromkeys(["ShiftLeft", "ShiftRight"], "BitShift"),
    **dict.fromkeys(["ScatterRows", "DynamicUpdateSlice"], "ScatterND"),
    **{"Rem": "Mod", "FFT": "DFT", "Quantize": "QuantizeLinear", "Dequantize": "DequantizeLinear"},
    **{"GroupNormalization": "InstanceNormalization", "RaggedMatMul": "MatMul"},
}
_NAMES = {x: onnx.TensorProto.DataType.Name(element_type(x)).lower() for x in _TYPES}
_SCATTER_SINCE = {"Add": 16, "Mul": 16, "Max": 18, "Min": 18}
_MOST_LISTED_ROWS = 128  # their s64 indices, of up to four axes, then take 4 kB of the file


def standard(opset: int) -> Kernels:
    table = {op: _allowed(_OPERATORS.get(op, op), opset) for op in SPELLINGS}
    table["Cast"].update(dtypes.TINY_FLOATS.values())  # `widen` leaves those that it has
    return table


def _allowed(operator: str, opset: int) -> set[DType]:
    if not onnx.defs.has(operator, opset):
        return set()
    schema = onnx.defs.get_schema(operator, opset)
    allowed = (schema.inputs or schema.outputs)[operator == "Where"].types
    return {x for x, name in _NAMES.items() if f"tensor({name})" in allowed}


def special(node: Node, options: Options) -> Value | Sequence[Value] | None:
    """What depends on more than the op and the type."""
    opset = options.opset or 0
    match node.op:
        case "Rem" if dtypes.is_signed(node.output.dtype):  # Mod's `fmod` is for floats only
            return expand(node)
        case "MaxPool" | "AveragePool" if (
            opset < 18 and (padded := node.inputs[0].node) and padded.op == "Pad"
        ):
            return g.apply(node, *expand(padded) or ())  # see the spelling of Pad
        case "FFT" if (node.output.rank, node.attrs["axis"]) != (2, 1):
            return _fft_of_rows(node)
        case "Cast":
            return g.merged_casts(node)
        case "ScatterRows" if opset < _SCATTER_SINCE.get(node.attrs["reduction"], 0):
            return expand(node)
        case "DynamicUpdateSlice" if not _sets_few_rows(node):
            return expand(node)
        case "Reshape" if node.inputs[0].op == "Reshape":  # as expansions leave them
            return g.apply(node, node.inputs[0].inputs[0])
    return None


def _fft_of_rows(node: Node) -> list[Value]:
    axis, last = node.attrs["axis"], node.output.rank - 1
    moved = [g.moveaxis(x, axis, last) for x in node.inputs]
    parts = g.apply(node, *(g.grouped(x, range(last), [last]) for x in moved), axis=1)
    return [g.moveaxis(g.Reshape(y, shape=moved[0].shape), last, axis) for y in parts]


def _sets_few_rows(node: Node) -> bool:
    """As a step does to its cache. The rows' indices are then a small constant plus the start."""
    axis, *others = node.attrs["axes"]
    count = g.sizes.product(node.inputs[1].shape[: axis + 1])
    return not others and isinstance(count, int) and count <= _MOST_LISTED_ROWS
