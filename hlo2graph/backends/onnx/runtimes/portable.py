"""The default: right in onnxruntime from 1.19 on and, where that costs nothing, in the others."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from hlo2graph import graph as g
from hlo2graph.backends.legalize import carry, computed_in, data_type, table
from hlo2graph.backends.onnx.runtimes import lost_values
from hlo2graph.backends.onnx.runtimes.onnxruntime import faults
from hlo2graph.graph import Graph, Node, Value
from hlo2graph.graph.expansions import expand
from hlo2graph.hlo import dtypes
from hlo2graph.hlo.dtypes import F32, F64, PRED, S8, S16, S32, S64, U8, U16, U32, U64
from hlo2graph.optimize.matching import is_light, padded
from hlo2graph.options import Options

_LACKS_IN_1_19 = table(
    ("Add Sub Mul Div Equal", {S8, S16, U8, U16, U32, U64}),
    ("Less LessOrEqual Greater GreaterOrEqual", {S8, S16, U8, U16, U32, U64}),
    ("Max Min ArgMin", {S8, U8}),
    ("ArgMax ArgMin", {S64}),
    ("Neg", {S16}),
    ("Cos ReduceProd", {F64}),
    ("Sign", {S64}),  # 1.31 gets it wrong
)


def _without_u32(graph: Graph, options: Options) -> Graph:
    """1.19 cannot add it, and OpenVINO reads it as signed and cuts its constants to 2**31 - 1."""
    return carry(graph, types=[U32], native=["Cast", "Rem"])


def _special(node: Node, options: Options) -> Value | Sequence[Value] | None:
    match node.op:
        case "IsNaN":  # OpenVINO's overwrites its operand, if it fuses the op that made that
            return expand(node)
        case "Where" if node.inputs[0].op == "Not":
            return g.Where(node.inputs[0].inputs[0], node.inputs[2], node.inputs[1])
        case "Pad" if node.inputs[1].const is None:  # OpenVINO would pad with zeros
            return expand(node)
        case "Softmax" if _may_be_fused_attention(node):
            x = g.Reshape(node.inputs[0], shape=padded(node.output.shape, 5))
            return g.Reshape(g.Softmax(x, axis=4), shape=node.output.shape)
        case "ShiftRight" if data_type(node) == S32:
            return shift_right(*node.inputs, divides=is_light(node.output))
        # Left alone, these would bring an 8-bit or unsigned type into a program that has none.
        case "Where" | "ReduceMax" | "ReduceMin" | "ArgMax" | "ArgMin" if data_type(node) == PRED:
            return computed_in(node, S32)
        case "ShiftRight" if data_type(node) in (S8, S16):
            return computed_in(node, S32)
        case "ShiftLeft" if dtypes.is_signed(data_type(node)):
            return expand(node)
    return None


def _may_be_fused_attention(softmax: Node) -> bool:
    """OpenVINO's kernel, for ranks 3 and 4, errs at each later length once it has run at 1."""
    shape = softmax.output.shape
    is_last = softmax.attrs["axis"] == len(shape) - 1
    return is_last and len(shape) in (3, 4) and not isinstance(shape[-1], int)


def shift_right(x: Value, amount: Value, *, divides: bool) -> Value:
    """Of s32, in parts of 24 digits at most, because OpenVINO shifts and divides in f32.

    A division is one node. The way through floats is three, but each is faster on a large array.
    """
    fixed = g.scalar(amount)

    def scaled(part: Value) -> Value:
        if divides and fixed is not None and fixed < 31:
            return part / (1 << amount)
        factor = g.Gather(g.constant(0.5 ** np.arange(32), F32), amount, axis=0)
        return g.cast(g.cast(part, F32) * factor, S32)

    kept = -(1 << amount)
    if fixed is not None and fixed >= 7:
        return scaled(x & kept)
    return scaled(x & (kept & -128)) + scaled(x & (kept & 127))


RUNTIME = faults.RUNTIME.plus(
    name="ONNX",
    before=[_without_u32],
    lacks=[_LACKS_IN_1_19],
    special=[_special],
    guards=[lost_values.keep_initial_values, lost_values.keep_results],
)
