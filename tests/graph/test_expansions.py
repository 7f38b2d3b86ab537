"""Each op against its expansion: onnxruntime's own kernel is the judge of the simpler ops."""

import numpy as np
import pytest

from hlo2graph import graph as g
from hlo2graph.graph.expansions import expand
from hlo2graph.parity import runners
from tests.lowering.programs import normal
from tests.support import assert_same, export_graph


def weight(*shape):
    return g.constant(normal(*shape))


SLIDE = {"strides": (2, 1), "low": (1, 0), "high": (1, 1)}
SCALE, ZERO = g.constant(np.float32([0.1, 0.02, 0.5, 0.01])), g.constant(np.int8([3, 0, -5, 100]))
CASES = {
    "Conv": lambda x: g.Conv(x, weight(6, 2, 3, 2), weight(6), **SLIDE, dilations=(1, 2), groups=2),
    "ConvTranspose": lambda x: g.ConvTranspose(
        x, weight(4, 3, 3, 2), weight(6), **SLIDE, dilations=(1, 2), groups=2
    ),
    "MaxPool": lambda x: g.MaxPool(x, kernel=(3, 2), dilations=(1, 1), **SLIDE),
    "AveragePool": lambda x: g.AveragePool(x, kernel=(3, 2), count_padding=False, **SLIDE),
    "Resize": lambda x: g.Resize(x, shape=(9, 3), mode="linear", align_corners=False),
    "Softmax": lambda x: g.Softmax(x, axis=1),
    "LogSoftmax": lambda x: g.LogSoftmax(x, axis=2),
    "LayerNormalization": lambda x: g.LayerNormalization(
        x, weight(8), weight(8), axis=3, epsilon=0.1
    ),
    "RMSNormalization": lambda x: g.RMSNormalization(x, weight(5, 8), axis=2, epsilon=0.1),
    "BatchNormalization": lambda x: g.BatchNormalization(x, *[weight(4)] * 3, SCALE, epsilon=0.1),
    "Attention": lambda x: g.Attention(x, g.Sin(x), g.Cos(x), weight(5, 5), scale=0.3),
    "Gelu": lambda x: g.Gelu(x, approximate=True) + g.Gelu(x, approximate=False),
    "Erf": g.Erf,
    "Atan": g.Atan,
    "FFT": lambda x: g.Add(*g.FFT(x, g.Sin(x), axis=3, inverse=True)),
    "Flip": lambda x: g.Flip(x, axes=[1, 3]),
    "Split": lambda x: g.Split(x, axis=3, lengths=(3, 5))[1],
    "Pad": lambda x: g.Pad(x, weight(), low=(0, 1, 0, 2), high=(1, 0, 0, 3)),
    "CumSum": lambda x: g.CumSum(x, axis=2, reverse=True),
    "ArgMin": lambda x: g.ArgMin(x, axis=2),
    "ReduceMax": lambda x: g.ReduceMax(x, axes=[0, 2], keepdims=True),
    "GatherElements": lambda x: g.GatherElements(x, g.TopK(x, axis=2, k=3, largest=True), axis=2),
    "Quantize": lambda x: g.Quantize(x, SCALE, ZERO, axis=1),
    "Dequantize": lambda x: g.Dequantize(g.cast(x, ZERO.dtype), SCALE, ZERO, axis=1),
}


@pytest.mark.parametrize("name", CASES)
def test_an_expansion_computes_its_op(name):
    x = normal(2, 4, 5, 8)
    inputs = [g.Value(x.dtype, x.shape, name="x")]
    whole = g.rebuild(g.Graph((), [], (), ("y",)), inputs, lambda x: [CASES[name](x)])
    expanded = g.rewrite(whole, lambda node: expand(node) if node.op == name else None)
    assert name not in {node.op for node in expanded.walk()}
    models = [export_graph(graph, "onnx", opset=23) for graph in (expanded, whole)]
    assert_same(*(runners.load(model)([x]) for model in models))
