"""Products with weights of 4 bits, by onnxruntime's own MatMulNBits.

It widens a few rows at a time, where DequantizeLinear writes out the whole weight, one number at
a time. Without an `accuracy_level` it computes in float32.
"""

from __future__ import annotations

import numpy as np

from hlo2graph import graph as g
from hlo2graph.backends.onnx.writer import Writer, X
from hlo2graph.graph import Node, Value, sizes
from hlo2graph.hlo.dtypes import F32, S8, U8
from hlo2graph.optimize.driver import Rules
from hlo2graph.optimize.simplify.constants import stored

rules = Rules()

_BLOCKS = (256, 128, 64, 32, 16)  # the lengths that the kernel takes


@rules.on("Gemm")
def blocked_product(node: Node) -> Value | None:
    """Gemm(x, Dequantize(w).T) -> BlockMatMul(x, w), with each scale repeated for its blocks."""
    x, turned, bias = node.inputs
    wide = turned.inputs[0] if turned.op == "Reshape" else turned
    if wide.op != "Dequantize" or wide.attrs != {"axis": 0, "bits": 4} or wide.rank != 2:
        return None
    if not node.attrs["transpose_b"] or x.dtype != F32 or not sizes.is_static(turned.shape):
        return None
    (columns, depth), length = sizes.static(turned.shape), sizes.static(wide.shape)[1]
    block = next((n for n in _BLOCKS if length % n == 0 and depth % n == 0), None)
    if block is None or wide.inputs[0].const is None or wide.inputs[2].const is None:
        return None
    whole, scales, zeros = wide.inputs

    def for_each_block(y: Value) -> Value:
        repeated = g.Expand(g.unsqueeze(y, 1), shape=(*y.shape, length // block))
        return g.Reshape(repeated, shape=(columns, depth // block))

    blocks = g.Reshape(whole, shape=(columns, depth // block, block))
    parts = (stored(y) for y in (blocks, for_each_block(scales), for_each_block(zeros)))
    return g.BlockMatMul(x, *parts) + bias


def spell(w: Writer, node: Node, x: X, *weights: X) -> X:
    whole, _, zeros = node.inputs[1:]
    columns, count, block = sizes.static(whole.shape)
    attrs = {"K": count * block, "N": columns, "bits": 4, "block_size": block}
    first, last = (w.rearranged(y, "packed", _packed) for y in (whole, zeros))
    return w.op("com.microsoft.MatMulNBits", x, first, weights[1], last, **attrs)


def _packed(array: np.ndarray) -> np.ndarray:
    """Two unsigned numbers in each byte, along the last axis."""
    unsigned = (array + 8 * (array.dtype == S8)).astype(U8)
    even = np.pad(unsigned, [(0, 0)] * (array.ndim - 1) + [(0, array.shape[-1] % 2)])
    return np.asarray(even[..., ::2] | even[..., 1::2] << 4)
