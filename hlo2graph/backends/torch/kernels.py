"""What torch computes as the graph means it. All else is rewritten here, before it is spelled."""

from __future__ import annotations

import math
from collections.abc import Sequence

from hlo2graph import graph as g
from hlo2graph.backends.legalize import table
from hlo2graph.backends.torch.naming.parameters import viewed
from hlo2graph.graph import Node, Size, Value, sizes
from hlo2graph.graph.evaluate import known_sizes
from hlo2graph.graph.expansions import expand
from hlo2graph.hlo import dtypes
from hlo2graph.hlo.dtypes import BF16, F16, F32, F64, PRED, S8, S16, S32, S64, U8, U16, U32, U64

WIDE_FLOATS = {F32, F64}
FLOATS = {F16, BF16, *WIDE_FLOATS}
INTEGERS = {S8, U8, S16, S32, S64}
NUMBERS = FLOATS | INTEGERS
STORED_ONLY = {U16, U32, U64}  # torch holds these, but has almost no arithmetic for them
EVERY_TYPE = {PRED, *NUMBERS, *STORED_ONLY}

KERNELS = table(
    ("Cast BitCast Reshape Transpose Expand Slice Split Concat", EVERY_TYPE),
    ("Where Equal Flip Pad Gather GatherElements", {PRED, *NUMBERS}),
    ("DynamicSlice DynamicUpdateSlice", {PRED, *NUMBERS}),
    ("Max Min ReduceMax ReduceMin ScatterRows", {PRED, *NUMBERS}),
    ("Add Sub Mul Div Neg Abs Sign Clip Relu Less LessOrEqual Greater GreaterOrEqual", NUMBERS),
    ("MatMul ReduceSum ArgMax ArgMin TopK", NUMBERS),
    ("Rem ReduceProd CumSum", WIDE_FLOATS | INTEGERS),
    ("Not And Or Xor", {PRED}),
    ("BitwiseNot BitwiseAnd BitwiseOr BitwiseXor ShiftLeft ShiftRight Range", INTEGERS),
    ("Pow Floor Ceil Round Sqrt Rsqrt Reciprocal Exp Expm1 Log Log1p IsNaN", FLOATS),
    ("Sin Cos Tan Asin Acos Atan Atan2 Tanh Asinh Acosh Atanh Erf Erfc", FLOATS),
    ("Sigmoid Silu Gelu Softmax LogSoftmax ReduceMean Gemm Conv MaxPool Attention", FLOATS),
    ("LayerNormalization RMSNormalization BatchNormalization", FLOATS),
    ("Sinh Cosh ConvTranspose AveragePool Resize FFT RandomUniform RandomNormal", WIDE_FLOATS),
)
# These change which constants there are, and the plain form's `state_dict` must keep its keys.
MORE_LAYERS = table(
    (
        "GroupNormalization RotaryEmbedding HardSwish HardSigmoid LeakyRelu Elu Softplus",
        WIDE_FLOATS,
    ),
    ("RaggedMatMul", FLOATS),
    ("LSTM GRU", {F32}),
)


def special(node: Node, *, has_layers: bool = False) -> Value | Sequence[Value] | None:
    xs, attrs = node.inputs, node.attrs
    match node.op:
        case "Cast":
            return g.merged_casts(node)  # a chain of unsigned arithmetic stays in signed types
        case "ShiftRight" if xs[0].dtype in STORED_ONLY:
            return _logical_shift(*xs)
        case "Pad" if xs[0].dtype not in STORED_ONLY and not _fits_a_double(xs[1]):
            return expand(node)
        case "ScatterRows" if xs[0].dtype == PRED and attrs["reduction"] != "set":
            numbers = g.apply(node, g.cast(xs[0], S32), xs[1], g.cast(xs[2], S32))
            return g.cast(numbers[0], PRED)
        case "Attention" if attrs["cap"]:
            return expand(node)
        case "HardSigmoid" if not math.isclose(attrs["alpha"], 1 / 6, rel_tol=1e-6):
            return expand(node)
        case "GroupNormalization" if sizes.product(xs[0].shape[1:]) == attrs["groups"]:
            return expand(node)  # torch refuses a group of one element
        case "Gather" if not (has_layers and is_table(xs[0])):
            return _as_slice(node)
        case "TotalOrder" if _has_lost_the_sign_of_nan(xs[0]):
            return g.apply(node, g.Where(g.IsNaN(xs[0]), float("nan"), xs[0]))
        case "GRU" if not attrs["late_reset"]:
            return expand(node)
        case "FFT" if 0 in xs[0].shape:
            return xs
        case "Conv" | "ConvTranspose" if not 3 <= xs[0].rank <= 5:
            return expand(node)
        case "Conv" if not _is_even(node):
            return _padded_first(node, 0)
        case "ConvTranspose":
            return _cropped_after(node)
        case "MaxPool" if not _is_even(node):
            return _padded_first(node, float("-inf"))
        case "AveragePool" if not _is_even(node):
            return _padded_first(node, 0) if attrs["count_padding"] else _uneven_average(node)
        case "BatchNormalization" if not all(_is_statistic(x, has_layers) for x in xs[3:]):
            return expand(node)  # F.batch_norm has no gradient for its statistics
    return None


def is_table(x: Value) -> bool:
    """Whether an embedding could hold `x`."""
    return x.const is not None and x.rank == 2 and dtypes.is_float(x.dtype)


def _is_statistic(x: Value, may_be_input: bool) -> bool:
    return viewed(x).const is not None or (may_be_input and bool(viewed(x).name))


def _logical_shift(x: Value, count: Value) -> Value:
    width = dtypes.bits(x.dtype)
    signed = dtypes.integer(width, signed=True)
    count = g.cast(count, signed)
    return g.cast((g.cast(x, signed) >> count) & ~(-2 << (width - 1 - count)), x.dtype)


def _as_slice(node: Node) -> Value | None:
    """JAX writes `x[:, 1:]` as a gather wherever a shape is dynamic."""
    (x, indices), axis = node.inputs, node.attrs["axis"]
    if (start := _first_of_a_run(indices)) is None:
        return None
    stop = start + sizes.product(indices.shape)
    if any(isinstance(gap, int) and gap < 0 for gap in (start, x.shape[axis] - stop)):
        return None  # in a branch that is never taken
    return g.Reshape(g.narrow(x, axis, start, stop), shape=node.output.shape)


def _first_of_a_run(indices: Value) -> Size | None:
    """The first of `indices`, if each of the others is one more than the last."""
    if indices.op == "Range":
        return 0
    if indices.op == "Add":
        for run, offset in (indices.inputs, indices.inputs[::-1]):
            known = None if offset.name else known_sizes(offset)
            if run.op == "Range" and known is not None and known.size == 1:
                return known.item()
    array = known_sizes(indices) if indices.const is None else indices.const
    if array is None or indices.name or not array.size:
        return None
    first = array.ravel()[:1].item()
    return first if all(x == first + i for i, x in enumerate(array.flat)) else None


def _has_lost_the_sign_of_nan(x: Value) -> bool:
    """Each NaN that torch rounds to bf16 turns negative, and so would sort as the least."""
    return x.op == "Cast" and x.inputs[0].dtype == BF16 and viewed(x).node is not None


def _fits_a_double(fill: Value) -> bool:
    """F.pad takes its value as one."""
    number = g.scalar(fill)
    return number is not None and (isinstance(number, float) or float(number) == number)


def _is_even(node: Node) -> bool:
    """Whether `low` on both sides, which is all that torch can pad by, gives the same windows."""
    x, low = node.inputs[0], node.attrs["low"]
    kernel = node.attrs.get("kernel") or node.inputs[1].shape[2:]
    if node.op != "Conv" and any(2 * edge > size for edge, size in zip(low, kernel, strict=True)):
        return False
    padded = [size + 2 * edge for size, edge in zip(x.shape[2:], low, strict=True)]
    dilations = node.attrs.get("dilations", [1] * len(low))
    counts = tuple(map(g.window_count, padded, kernel, node.attrs["strides"], dilations))
    return counts == node.output.shape[2:] and not (0 in x.shape[2:] and any(low))


def _padded_first(node: Node, fill: float) -> Sequence[Value]:
    x, *others = node.inputs
    low, high = ((0, 0, *node.attrs[side]) for side in ("low", "high"))
    padded = g.Pad(x, g.constant(fill, x.dtype), low=low, high=high)
    none = (0,) * (x.rank - 2)
    return g.apply(node, padded, *others, low=none, high=none)


def _uneven_average(node: Node) -> Value:
    (x,) = node.inputs
    ones = g.full((1, 1, *x.shape[2:]), 1, x.dtype)
    (mean,), (share,) = (g.apply(node, y, count_padding=True) for y in (x, ones))
    return mean / share


def _cropped_after(node: Node) -> Value | None:
    """torch crops both sides alike, then gives back less than a stride at the far one."""
    low, high, strides = (node.attrs[name] for name in ("low", "high", "strides"))
    if all(0 <= a - b < stride for a, b, stride in zip(low, high, strides, strict=True)):
        return None
    both = tuple(max(min(a, b), 0) for a, b in zip(low, high, strict=True))
    (y,) = g.apply(node, *node.inputs, low=both, high=tuple(map(min, both, high)))
    starts = [0, 0, *(a - cut for a, cut in zip(low, both, strict=True))]
    stops = [start + size for start, size in zip(starts, node.output.shape, strict=True)]
    return g.Slice(y, starts=starts, stops=stops, steps=[1] * y.rank)
