"""What TensorFlow's CPU kernels compute as the graph means it, and what is done with the rest."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from hlo2graph import graph as g
from hlo2graph.backends.legalize import table, widen
from hlo2graph.backends.target import Target, Write, no_writer
from hlo2graph.backends.tensorflow.layout import channels_last, padding
from hlo2graph.backends.tensorflow.ranks import lower_rank
from hlo2graph.graph import Graph, Node, Value, sizes
from hlo2graph.graph.expansions import expand
from hlo2graph.hlo import dtypes
from hlo2graph.hlo.dtypes import BF16, F16, F32, F64, PRED, S8, S16, S32, S64, U8, U16, U32, U64
from hlo2graph.options import Options

_SIGNED, _UNSIGNED = {S8, S16, S32, S64}, {U8, U16, U32, U64}
_FLOATS = {F16, BF16, F32, F64}
_NUMBERS = _SIGNED | _UNSIGNED | _FLOATS


# Halves are missing where the kernel would add up in them.
KERNELS = table(
    ("Reshape Transpose Expand Concat Split Slice Flip Pad Where", _NUMBERS | {PRED}),
    ("DynamicSlice DynamicUpdateSlice Gather GatherElements", _NUMBERS | {PRED}),
    ("Cast BitCast Equal ReduceMax ReduceMin ArgMax ArgMin", _NUMBERS | {PRED}),
    ("Add Sub Mul Div Max Min Clip Less LessOrEqual Greater GreaterOrEqual TopK", _NUMBERS),
    ("Neg Abs Sign Relu", _SIGNED | _FLOATS),
    ("Rem", _UNSIGNED | {S32, S64, F32, F64}),
    ("Not And Or Xor", {PRED}),
    ("BitwiseNot BitwiseAnd BitwiseOr BitwiseXor ShiftLeft ShiftRight", _SIGNED | _UNSIGNED),
    ("IsNaN Floor Ceil Round Sqrt Rsqrt Reciprocal Pow Exp Expm1 Log Log1p Erf Erfc", _FLOATS),
    ("Sin Cos Tan Asin Acos Atan Atan2 Sinh Cosh Tanh Asinh Acosh Atanh Sigmoid", _FLOATS),
    ("ReduceSum ReduceProd CumSum ScatterRows", _NUMBERS - {F16, BF16}),
    ("MatMul", {S32, S64, *_FLOATS}),
    ("Gemm Conv MaxPool", _FLOATS),
    ("ReduceMean Softmax LogSoftmax ConvTranspose AveragePool FFT", {F32, F64}),
    ("RandomUniform RandomNormal", {F32, F64}),
    ("BatchNormalization Resize Gelu", {F32}),  # the constants of its Gelu are f32
    ("LeakyRelu Elu Softplus", {F32}),
    ("RaggedMatMul", _FLOATS),
    ("Range", {S32, S64}),
)


def target(graph: Graph, options: Options, write: Write = no_writer) -> Target:
    halves = () if options.precision == "native" else (F16, BF16)
    return Target(
        name="TensorFlow",
        before=[partial(widen, halves=halves, round_halves=options.precision == "source")],
        kernels=KERNELS,
        special=[partial(special, strict=options.strict)],
        after=[channels_last],
        write=write,
    )


def special(node: Node, strict: bool) -> Value | Sequence[Value] | None:
    """Bring an op to the attributes that its kernel takes."""
    if not node.inputs:
        return None
    x, attrs = node.inputs[0], node.attrs
    last = x.rank - 1
    match node.op:
        case "Softmax" | "LogSoftmax" | "TopK" | "FFT" | "GatherElements" if attrs["axis"] != last:
            moved = [g.moveaxis(operand, attrs["axis"], last) for operand in node.inputs]
            return [g.moveaxis(y, last, attrs["axis"]) for y in g.apply(node, *moved, axis=last)]
        case "TopK" if not attrs["largest"]:
            return g.apply(node, -x if dtypes.is_float(x.dtype) else ~x, largest=True)
        case "ArgMax" | "ArgMin" if dtypes.is_float(x.dtype):
            # The kernels pass over NaN, and cannot tell an infinity from the last finite number.
            reduce = g.ReduceMax if node.op == "ArgMax" else g.ReduceMin
            best = g.Equal(x, reduce(x, axes=[attrs["axis"]], keepdims=True))
            return g.ArgMax(best | g.IsNaN(x), **attrs)
        case "Conv" if max(attrs["dilations"], default=1) > 1 and max(attrs["strides"]) > 1:
            (y,) = g.apply(node, *node.inputs, strides=(1,) * (x.rank - 2))
            return g.Slice(y, starts=[0] * y.rank, stops=y.shape, steps=(1, 1, *attrs["strides"]))
    return lower_rank(node) if _has_kernel(node, strict) else expand(node)


def _has_kernel(node: Node, strict: bool) -> bool:
    x, attrs = node.inputs[0], node.attrs
    match node.op:
        case "Conv" | "ConvTranspose":
            fixed = (x.shape[1], *node.inputs[1].shape)
            if not 3 <= x.rank <= 5 or not sizes.is_static(fixed) or 0 in (*fixed, *x.shape):
                return False
            if node.op == "Conv":
                return attrs["groups"] == 1 or x.rank < 5
            return attrs["groups"] == max(attrs["dilations"]) == 1
        case "MaxPool" | "AveragePool" if x.rank == 5 and x.dtype not in (F32, BF16):
            return False
        case "Elu":
            return bool(attrs["alpha"] == 1)
        case "MaxPool":  # the kernel passes over NaN, and starts from the lowest finite number
            return not strict and max(attrs["dilations"]) == 1
        case "AveragePool":
            return attrs["count_padding"] or padding(node) is not None
        case "Resize":
            return attrs["mode"] == "linear" or not attrs["align_corners"]
        case "BatchNormalization":
            return x.rank == 4 and x.dtype == F32
    return True
