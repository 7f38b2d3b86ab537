"""The ONNX nodes for the layers of sequence models, group norms, and products of integers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from hlo2graph.backends.onnx.writer import Writer, X, spells
from hlo2graph.graph import Ints, Node, sizes
from hlo2graph.hlo import dtypes
from hlo2graph.hlo.dtypes import U8

INT4_OPSET = 21


@spells("Attention")
def attention(w: Writer, node: Node, *inputs: X, scale: float, cap: float) -> X:
    return w.op("Attention", *inputs, scale=float(scale), softcap=float(cap) or None)


@spells("RotaryEmbedding")
def rotary_embedding(w: Writer, node: Node, *inputs: X, interleaved: bool) -> X:
    return w.op("RotaryEmbedding", *inputs, interleaved=int(interleaved))


@spells("LSTM", "GRU")
def recurrent(w: Writer, node: Node, *inputs: X, **attrs: Any) -> Sequence[X]:
    if node.op == "GRU":
        attrs["linear_before_reset"] = int(attrs.pop("late_reset"))
    operands, width = [*inputs[:4], None, *inputs[4:]], node.inputs[2].shape[2]
    return w.ops(node.op, operands, len(node.outputs), hidden_size=width, **attrs)


@spells("RaggedMatMul")
def ragged_product(w: Writer, node: Node, x: X, stack: X, counts: X) -> X:
    """A constant is stored as its matrices, which a runtime can then prepare."""
    source = node.inputs[1]
    (count,) = sizes.static(source.shape[:1])

    def matrix(i: int) -> X:
        if source.const is None:
            return w.op("Gather", stack, w.constant(i))
        return w.rearranged(source, str(i), lambda array: array[i])

    runs = w.ops("Split", [x, counts], count + 1, axis=0)
    rows = w.op("Concat", *(w.op("MatMul", runs[i], matrix(i)) for i in range(count)), axis=0)
    left = w.op("Mul", w.op("Gather", counts, w.constant([count])), w.constant([0, 0, 1, 0]))
    return w.op("Pad", rows, left)


@spells("GroupNormalization")
def group_norm(w: Writer, node: Node, x: X, *vectors: X, groups: int, epsilon: float) -> X:
    """Runtimes run ONNX's own operator as two dozen small ones, and this in half the time."""
    y = node.output
    if groups == y.shape[1]:
        return w.op("InstanceNormalization", x, *vectors, epsilon=epsilon)
    plain = (w.constant([value] * groups, y.dtype) for value in (1, 0))
    rows = w.op("Reshape", x, w.vector((0, groups, sizes.product(y.shape[1:]) // groups)))
    normal = w.op("InstanceNormalization", rows, *plain, epsilon=epsilon)
    scale, bias = (w.op("Unsqueeze", z, w.constant(range(1, y.rank - 1))) for z in vectors)
    return w.op("Add", w.op("Mul", w.op("Reshape", normal, w.vector(y.shape)), scale), bias)


@spells("MatMulInteger", "ConvInteger")
def integer_product(w: Writer, node: Node, a: X, b: X, *, zeros: Ints, **attrs: Any) -> X:
    if node.op == "ConvInteger":
        attrs |= {"pads": attrs.pop("low") + attrs.pop("high"), "group": attrs.pop("groups")}
    return w.op(node.op, a, b, *(w.constant(zero, U8) for zero in zeros), **attrs)


@spells("Dequantize")
def dequantize(w: Writer, node: Node, x: X, scale: X, zero: X, *, axis: int | None, bits: int) -> X:
    whole, _, offset = node.inputs
    if bits <= 4 and w.opset >= INT4_OPSET and whole.const is not None and offset.const is not None:
        nibble = dtypes.BY_NAME["u4" if whole.dtype == U8 else "s4"]
        x, zero = (
            w.rearranged(y, "int4", lambda array: array.astype(nibble)) for y in (whole, offset)
        )
    return w.op("DequantizeLinear", x, scale, zero, axis=axis)
