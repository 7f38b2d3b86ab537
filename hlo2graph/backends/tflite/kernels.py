"""The ops and types that TFLite has. This file does not import TensorFlow."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

from hlo2graph import graph as g
from hlo2graph.backends.legalize import table, widen
from hlo2graph.backends.legalize.loops import yields_in_buffers
from hlo2graph.backends.legalize.products import term_by_term
from hlo2graph.backends.target import Target, Write, no_writer
from hlo2graph.backends.tensorflow import kernels, ranks
from hlo2graph.backends.tensorflow.layout import channels_last
from hlo2graph.backends.tflite import xnnpack
from hlo2graph.errors import ConversionError
from hlo2graph.graph import Graph, Node, Value, sizes
from hlo2graph.graph.expansions import expand
from hlo2graph.hlo import dtypes
from hlo2graph.hlo.dtypes import BF16, F16, F32, F64, PRED, S8, S16, S32, S64, U8, U16, U32, U64
from hlo2graph.options import Options

OTHER_TARGET = "use --to saved-model, or export the program with other types or ops"

_NUMBERS = {F32, S32, S64}
KERNELS = table(
    ("Reshape Transpose Expand Concat Slice Flip Pad Where Equal", _NUMBERS | {PRED}),
    ("DynamicSlice DynamicUpdateSlice Gather GatherElements", _NUMBERS | {PRED}),
    ("ReduceMax ReduceMin", _NUMBERS | {PRED}),
    ("Cast", _NUMBERS | {PRED, S8, S16, U8, U16, U32, U64, F16, BF16, F64}),
    ("Add Sub Mul Div Rem Neg Max Min Less LessOrEqual Greater GreaterOrEqual", _NUMBERS),
    ("Split ReduceSum ReduceProd CumSum TopK ScatterRows", _NUMBERS),
    ("Abs Sign", {F32, S32}),
    ("ArgMax ArgMin", {S32, PRED}),
    ("BitCast", {F32, S32, U32}),
    ("BitwiseXor ShiftRight", {S32, U32}),
    ("BitwiseAnd", {S32}),
    ("Not And Or Xor", {PRED}),
    ("IsNaN Floor Ceil Round Sqrt Rsqrt Reciprocal Pow Exp Log Sin Cos Atan2 Tanh", {F32}),
    ("Sigmoid Relu Clip Gelu Softmax LogSoftmax ReduceMean MatMul Gemm", {F32}),
    ("Conv ConvTranspose MaxPool AveragePool Resize BatchNormalization", {F32}),
    ("LeakyRelu Elu", {F32}),
    ("Range", {S32, S64}),
)


def target(graph: Graph, options: Options, write: Write = no_writer) -> Target:
    if not graph.outputs:
        raise ConversionError("a TFLite model needs an output, and this has none", OTHER_TARGET)
    rounds = options.precision != "float32"
    return Target(
        name="TFLite",
        before=[
            _complex_outputs_as_pairs,
            partial(widen, halves=(F16, BF16), round_halves=rounds, boundary=(F16,)),
            partial(xnnpack.keep, strict=options.strict),
        ],
        kernels=KERNELS,
        special=[partial(special, strict=options.strict)],
        after=[without_u64, channels_last],
        write=write,
    )


def special(node: Node, strict: bool) -> Value | Sequence[Value] | None:
    if node.op == "For" and len(node.outputs) > len(node.inputs):
        # TensorFlow would stack a scan's rows in a list, which the converter takes only if static.
        return yields_in_buffers(node)
    if node.op in ("Relu", "Clip") and _is_product_of_activations(x := node.inputs[0]):
        low, *high = node.inputs[1:] or [0]  # the converter would fuse the clamp, and then lose it
        y = g.Where(x >= low, x, g.Where(g.IsNaN(x), x, low))
        return g.Where(y > high[0], high[0], y) if high else y
    if node.op == "Mul" and not sizes.is_static(node.output.shape):
        for zero, x in (node.inputs, node.inputs[::-1]):
            if g.scalar(zero) == 0:  # the converter would fold it, to a constant with no rows
                y = g.Where(g.is_finite(x), zero, math.nan) if dtypes.is_float(x.dtype) else zero
                return g.Expand(y, shape=node.output.shape)
    if node.op == "Atan2" and node.inputs[0].shape != node.inputs[1].shape:  # it does not broadcast
        return g.apply(node, *(g.Expand(x, shape=node.output.shape) for x in node.inputs))
    if node.op == "Div" and node.output.dtype == S64:
        return _long_quotient(*node.inputs)
    if node.attrs.get("reduction") in ("Mul", "Max", "Min") and node.output.dtype == S64:
        return expand(node)
    if node.op == "MatMul" and dtypes.is_integer(node.output.dtype):
        return term_by_term(*node.inputs)
    is_dilated = max(node.attrs.get("dilations", [1]), default=1) > 1
    if (node.op.endswith("Pool") or is_dilated) and node.output.rank == 5:
        return expand(node)
    found = kernels.special(node, strict)
    return ranks.lower_rank_for_tflite(node) if found is None else found


def _is_product_of_activations(x: Value) -> bool:
    while x.traits.view:
        x = x.inputs[0]
    return x.op in ("MatMul", "Gemm") and x.inputs[1].const is None


def _complex_outputs_as_pairs(graph: Graph) -> Graph:
    """TFLite can take a complex number apart, but has no op that makes one."""

    def run(*inputs: Value) -> list[Value]:
        results = g.inline(graph, *inputs)
        return [g.stack(y.inputs, y.rank) if y.op == "Complex" else y for y in results]

    is_needed = any(y.op == "Complex" for y in graph.outputs)
    return g.rebuild(graph, graph.inputs, run) if is_needed else graph


def without_u64(graph: Graph) -> Graph:
    """A legal graph holds a u64 only between casts, and an s64 has the same bits."""
    if U64 in {x.dtype for x in (*graph.inputs, *graph.outputs)}:
        raise ConversionError("TFLite cannot take or give u64", fix="export it with s64 or u32")

    def leaf(x: Value) -> Value:
        return g.constant(x.const, S64, x.name) if x.dtype == U64 else x

    def step(node: Node, inputs: tuple[Value, ...]) -> list[Value] | None:
        if node.op != "Cast":
            return None
        (x,), source, target = inputs, node.inputs[0].dtype, node.output.dtype
        if source == U64 and dtypes.is_float(target):
            return [g.cast(x, target) + g.cast(x < 0, target) * 2.0**64]
        if target == U64 and dtypes.is_float(source):
            x = x - g.cast(x >= 2.0**63, source) * 2.0**64
        return [g.cast(x, S64 if target == U64 else target)]

    return g.rewrite(graph, step=step, leaf=leaf)


def _long_quotient(a: Value, b: Value) -> Value:
    """Each estimate in float32 gives 20 more bits of a division that leaves no remainder."""
    rest, quotient, most = a - g.Rem(a, b), g.constant(0, S64), 2.0**63 - 2.0**39
    for _ in range(4):
        step = g.cast(g.clamp(g.Round(g.cast(rest, F32) / g.cast(b, F32)), -most, most), S64)
        rest, quotient = rest - step * b, quotient + step
    return quotient
