"""A use of each op on the array `X`. An elementwise op of one float needs no entry."""

import numpy as np

from hlo2graph import graph as g
from hlo2graph.hlo.dtypes import F32, S32, S64, U8, U64
from tests.lowering.programs import normal

X = normal(2, 4, 5, 8)


def whole(x, dtype=S32):
    return g.cast(x * 50, dtype)


def byte(x):
    return whole(g.Abs(x), U8)


def start(x):
    return g.cast(g.ReduceSum(x, axes=range(4)) < 1000, S64)


def each(names, function):
    return {name: lambda x, op=g.OPS[name]: function(op, x) for name in names.split()}


def sample(name):
    return _SAMPLES.get(name, g.OPS[name])


def weight(*shape):
    return g.constant(normal(*shape))


SLIDE = {"strides": (2, 1), "low": (1, 0), "high": (1, 1)}
SCALE, ZERO = g.constant(np.float32([0.1, 0.02, 0.5, 0.01])), g.constant(np.int8([3, 0, -5, 100]))
_SAMPLES = {
    "Conv": lambda x: g.Conv(x, weight(6, 2, 3, 2), weight(6), **SLIDE, dilations=(1, 2), groups=2),
    "ConvTranspose": lambda x: g.ConvTranspose(
        x, weight(4, 3, 3, 2), weight(6), **SLIDE, dilations=(1, 2), groups=2
    ),
    "MaxPool": lambda x: g.MaxPool(x, kernel=(3, 2), dilations=(1, 1), **SLIDE),
    "AveragePool": lambda x: g.AveragePool(x, kernel=(3, 2), count_padding=False, **SLIDE),
    "SumPool": lambda x: g.SumPool(x, kernel=(3, 2), **SLIDE),
    "Resize": lambda x: g.Resize(x, shape=(9, 3), mode="linear", align_corners=False),
    "Softmax": lambda x: g.Softmax(x, axis=1),
    "LogSoftmax": lambda x: g.LogSoftmax(x, axis=2),
    "LayerNormalization": lambda x: g.LayerNormalization(
        x, weight(8), weight(8), axis=3, epsilon=0.1
    ),
    "RMSNormalization": lambda x: g.RMSNormalization(x, weight(5, 8), axis=2, epsilon=0.1),
    "BatchNormalization": lambda x: g.BatchNormalization(x, *[weight(4)] * 3, SCALE, epsilon=0.1),
    "Attention": lambda x: [
        g.Attention(x, g.Sin(x), g.Cos(x), weight(5, 5), scale=0.3),
        g.Attention(x, *[g.narrow(g.Sin(x), 1, 0, 2)] * 2, weight(5, 5), scale=0.3, cap=0.7),
    ],
    "Gelu": lambda x: g.Gelu(x, approximate=True) + g.Gelu(x, approximate=False),
    "FFT": lambda x: g.Add(*g.FFT(x, g.Sin(x), axis=3, inverse=True)),
    "Flip": lambda x: g.Flip(x, axes=[1, 3]),
    "Split": lambda x: g.Split(x, axis=3, lengths=(3, 5))[1],
    "Pad": lambda x: g.Pad(x, weight(), low=(0, 1, 0, 2), high=(1, 0, 0, 3)),
    "CumSum": lambda x: g.CumSum(x, axis=2, reverse=True),
    "GatherElements": lambda x: g.GatherElements(x, g.TopK(x, axis=2, k=3, largest=True), axis=2),
    "Quantize": lambda x: g.Quantize(x, SCALE, ZERO, axis=1),
    "Dequantize": lambda x: g.Dequantize(g.cast(x, ZERO.dtype), SCALE, ZERO, axis=1),
    "Reshape": lambda x: g.Reshape(x, shape=(8, 40)),
    "Transpose": lambda x: g.Transpose(x, perm=(2, 0, 3, 1)),
    "Expand": lambda x: g.Expand(x, shape=(3, *x.shape)),
    "Concat": lambda x: g.Concat(x, -x, axis=2),
    "Slice": lambda x: g.narrow(x, 3, 1, 8, 3),
    "Gather": lambda x: g.Gather(x, g.constant([[3, 0], [1, 1]]), axis=1),
    "DynamicSlice": lambda x: g.DynamicSlice(x, start(x), axes=(2,), shape=(2, 4, 3, 8)),
    "DynamicUpdateSlice": lambda x: g.DynamicUpdateSlice(
        x, weight(2, 2, 5, 8), start(x), axes=(1,)
    ),
    "ScatterRows": lambda x: g.ScatterRows(
        x, g.constant([1, 0, 1]), weight(3, 4, 5, 8), reduction="Add", unique=False
    ),
    "Range": lambda x: g.Range(size=100),
    "TopK": lambda x: g.TopK(x, axis=1, k=2, largest=False),
    "MatMul": lambda x: x @ weight(4, 8, 3),
    "Gemm": lambda x: g.Gemm(
        g.Reshape(x, shape=(40, 8)), weight(3, 8), weight(3), transpose_b=True
    ),
    "LSTM": lambda x: g.LSTM(
        g.Reshape(x, shape=(8, 5, 8)),
        *(weight(2, *shape) for shape in [(12, 8), (12, 3), (24,), (5, 3), (5, 3)]),
        direction="bidirectional",
    ),
    "GRU": lambda x: [
        g.GRU(
            g.Reshape(x, shape=(8, 5, 8)),
            *(weight(1, *shape) for shape in [(9, 8), (9, 3), (18,), (5, 3)]),
            direction=direction,
            late_reset=late_reset,
        )[0]
        for direction, late_reset in [("forward", False), ("reverse", True)]
    ],
    "RotaryEmbedding": lambda x: [
        g.RotaryEmbedding(x, weight(2, 5, 4), -weight(2, 5, 4), interleaved=interleaved)
        for interleaved in (False, True)
    ],
    "RaggedMatMul": lambda x: g.ragged_product(
        g.Reshape(x, shape=(40, 8)), weight(3, 8, 2), g.constant([9, 0, 20])
    ),
    "GroupNormalization": lambda x: [
        g.GroupNormalization(x, weight(4), SCALE, groups=groups, epsilon=0.1) for groups in (2, 4)
    ],
    "BlockMatMul": lambda x: g.BlockMatMul(
        g.Reshape(x, shape=(10, 32)),
        byte(weight(3, 2, 16) / 20),
        weight(3, 2),
        byte(weight(3, 2) / 20),
    ),
    "MatMulInteger": lambda x: g.MatMulInteger(byte(x), byte(weight(8, 3)), zeros=(128, 7)),
    "ConvInteger": lambda x: g.ConvInteger(
        byte(x), byte(weight(6, 2, 3, 2)), zeros=(128, 7), **SLIDE, dilations=(1, 2), groups=2
    ),
    **each("HardSigmoid LeakyRelu Elu", lambda op, x: op(x, alpha=0.3)),
    "Where": lambda x: g.Where(x > 0, x, 2),
    "Clip": lambda x: g.Clip(x, -0.5, 1),
    "Fma": lambda x: g.Fma(x, weight(8), g.Sin(x)),
    "Trap": lambda x: g.Trap(start(x) < 0),
    "IsNaN": lambda x: g.IsNaN(g.Sqrt(x)),
    "Cast": whole,
    "BitCast": lambda x: g.BitCast(x, dtype=S32),
    "Div": lambda x: [x / weight(8), whole(x) / 7, g.cast(whole(g.Abs(x), U64) / 7, S32)],
    **each("Neg Abs Sign", lambda op, x: [op(x), op(whole(x))]),
    **each("Add Sub Mul Rem Max Min", lambda op, x: [op(x, weight(8)), op(whole(x), -7)]),
    **each("Pow Atan2", lambda op, x: op(x, weight(8))),
    **each("Equal Less LessOrEqual Greater GreaterOrEqual", lambda op, x: op(g.Round(x), 1)),
    "Not": lambda x: ~(x > 0),
    **each("And Or Xor", lambda op, x: op(x > 0, g.Abs(x) > 1)),
    "BitwiseNot": lambda x: ~whole(x),
    **each("BitwiseAnd BitwiseOr BitwiseXor ShiftLeft ShiftRight", lambda op, x: op(whole(x), 5)),
    **each(" ".join(g.REDUCTIONS), lambda op, x: op(x, axes=[0, 2], keepdims=True)),
    **each("ArgMax ArgMin", lambda op, x: op(x, axis=2)),
    **each("RandomUniform RandomNormal", lambda op, x: op(shape=(3,), dtype=F32)),
}
