"""The ONNX nodes for each op that legalisation leaves, at every opset."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from hlo2graph import graph as g
from hlo2graph.backends.onnx.writer import SPELLINGS, Writer, X, element_type, spells
from hlo2graph.graph import Ints, Node, Size, sizes
from hlo2graph.graph.builder import is_small
from hlo2graph.hlo import dtypes
from hlo2graph.hlo.dtypes import BF16, F16, S64, DType


@spells("MatMul", "Transpose", "Concat")
@spells("Softmax", "LogSoftmax", "LayerNormalization", "RMSNormalization", "BatchNormalization")
def as_it_is(w: Writer, node: Node, *inputs: X, **attrs: Any) -> X:
    return w.op(node.op, *inputs, **attrs)


@spells("Rem")
def remainder(w: Writer, node: Node, a: X, b: X) -> X:
    return w.op("Mod", a, b, fmod=int(dtypes.is_float(node.output.dtype)))


@spells("ShiftLeft", "ShiftRight")
def shift(w: Writer, node: Node, x: X, amount: X) -> X:
    return w.op("BitShift", x, amount, direction=node.op.removeprefix("Shift").upper())


@spells("Cast", "BitCast")
def cast(w: Writer, node: Node, x: X, *, dtype: DType) -> X:
    (source,) = node.inputs
    if (
        source.const is not None
        and w.options.precision == "float32"
        and source.dtype in (F16, BF16)
    ):
        return w.stored(node.output, source)  # quantizers do not look behind a Cast
    overflow = {"saturate": 0} if dtype in dtypes.TINY_FLOATS.values() else {}
    return w.op(node.op, x, to=element_type(dtype), **overflow)


@spells("Gelu")
def gelu(w: Writer, node: Node, x: X, *, approximate: bool) -> X:
    return w.op("Gelu", x, approximate="tanh" if approximate else "none")


@spells("FromSizes")
def sizes_(w: Writer, node: Node, *, values: sizes.Sizes, shape: Ints, dtype: DType) -> X:
    y = w.vector(values) if shape else w.scalar(values[0])
    y = w.op("Reshape", y, w.constant(shape)) if len(shape) > 1 else y
    return y if dtype == S64 else cast_to(w, y, dtype)


def cast_to(w: Writer, x: X, dtype: DType) -> X:
    return w.op("Cast", x, to=element_type(dtype))


@spells("Bind")
def bind(w: Writer, node: Node, x: X, *, defines: tuple[sizes.Var]) -> list[X]:
    w.values[defines[0]] = w.op("Unsqueeze", x, w.constant([0]))
    return []


@spells("Range")
def range_(w: Writer, node: Node, *, size: Size, dtype: DType) -> X:
    if isinstance(size, int) or dtype == S64:
        stop = w.constant(size, dtype) if isinstance(size, int) else w.scalar(size)
    else:
        stop = cast_to(w, w.scalar(size), dtype)
    return w.op("Range", w.constant(0, dtype), stop, w.constant(1, dtype))


@spells("Reshape")
def reshape(w: Writer, node: Node, x: X, *, shape: sizes.Sizes) -> X:
    source = node.inputs[0].shape
    dynamic = [size for size in shape if not isinstance(size, int)]
    if len(dynamic) <= 1 and 0 not in shape:
        return w.op("Reshape", x, w.constant([n if isinstance(n, int) else -1 for n in shape]))
    # ONNX reads 0 as "as in the input", which spares the arithmetic on the other dynamic sizes.
    kept = [0 if source[i : i + 1] == (size,) else size for i, size in enumerate(shape)]
    if sizes.is_static(tuple(kept)) and 0 not in shape:
        return w.op("Reshape", x, w.constant(kept))
    for op, short, long in (("Unsqueeze", source, shape), ("Squeeze", shape, source)):
        if (axes := g.added_ones(short, long)) is not None:
            return w.op(op, x, w.constant(axes))
    return w.op("Reshape", x, w.vector(shape), **({"allowzero": 1} if w.opset >= 14 else {}))


@spells("Expand")
def expand(w: Writer, node: Node, x: X, *, shape: sizes.Sizes) -> X:
    source = (None,) * (len(shape) - node.inputs[0].rank) + node.inputs[0].shape
    wanted = [1 if old == new else new for old, new in zip(source, shape, strict=True)]
    return w.op("Expand", x, w.vector(shape if sizes.is_static(shape) else wanted))


@spells("Split")
def split(w: Writer, node: Node, x: X, *, axis: int, lengths: Ints) -> Sequence[X]:
    return w.ops("Split", [x, w.constant(lengths)], len(lengths), axis=axis)


@spells("Slice")
def slice_(w: Writer, node: Node, x: X, **bounds: sizes.Sizes) -> X:
    source = node.inputs[0].shape
    axes = [i for i, size in enumerate(node.output.shape) if size != source[i]]
    starts, stops, steps = ([bounds[key][i] for i in axes] for key in ("starts", "stops", "steps"))
    ends = [_from_end(stop, source[axis]) for axis, stop in zip(axes, stops, strict=True)]
    return w.op("Slice", x, w.vector(starts), w.vector(ends), w.vector(axes), w.vector(steps))


def _from_end(stop: Size, size: Size) -> Size:
    """A stop at a fixed distance from a dynamic end needs no arithmetic."""
    gap = stop - size
    return stop if isinstance(stop, int) or not isinstance(gap, int) else gap or (1 << 63) - 1


@spells("Flip")
def flip(w: Writer, node: Node, x: X, *, axes: Ints) -> X:
    back, past_the_start = w.constant([-1] * len(axes)), w.constant([-(1 << 63)] * len(axes))
    return w.op("Slice", x, back, past_the_start, w.constant(axes), back)


@spells("Pad")
def pad(w: Writer, node: Node, x: X, fill: X, *, low: sizes.Sizes, high: sizes.Sizes) -> X:
    # onnxruntime up to 1.31 merges zeros into a pool's own padding, unless the axes are named.
    may_be_an_image = node.output.rank > 2 and dtypes.is_float(node.output.dtype)
    axes = [w.constant(range(len(low)))] if may_be_an_image and w.opset >= 18 else []
    return w.op("Pad", x, w.vector(low + high), fill, *axes)


@spells("DynamicSlice")
def dynamic_slice(w: Writer, node: Node, x: X, *starts: X, axes: Ints, shape: sizes.Sizes) -> X:
    firsts = [w.op("Unsqueeze", start, w.constant([0])) for start in starts]
    first = w.op("Concat", *firsts, axis=0) if len(axes) > 1 else firsts[0]
    if len(axes) == 1 and shape[axes[0]] == 1:
        return w.op("Gather", x, first, axis=axes[0])
    stop = w.op("Add", first, w.vector([shape[axis] for axis in axes]))
    return w.op("Slice", x, first, stop, w.constant(axes))


@spells("DynamicUpdateSlice")
def set_rows(w: Writer, node: Node, x: X, rows: X, start: X, *, axes: Ints) -> X:
    leading = sizes.static(node.inputs[1].shape[: axes[0] + 1])
    if (start, leading) not in w.values:
        shift = w.op("Mul", start, w.constant([0] * axes[0] + [1])) if axes[0] else start
        w.values[start, leading] = w.op(
            "Add", w.constant(np.moveaxis(np.indices(leading), 0, -1)), shift
        )
    return w.op("ScatterND", x, w.values[start, leading], rows)


@spells("ScatterRows")
def scatter(w: Writer, node: Node, x: X, rows: X, new: X, *, reduction: str, unique: bool) -> X:
    combine = {} if reduction == "set" else {"reduction": reduction.lower()}
    shape = node.inputs[2].shape
    if unique:
        return w.op("ScatterND", x, w.op("Unsqueeze", rows, w.constant([1])), new, **combine)
    # onnxruntime's ScatterND gives repeated rows to different threads, which lose updates.
    if len(shape) > 1:
        rows = w.op("Unsqueeze", rows, w.constant(range(1, len(shape))))
        rows = w.op("Expand", rows, w.vector((1, *shape[1:])))
    return w.op("ScatterElements", x, rows, new, **combine)


@spells("ReduceSum", "ReduceProd", "ReduceMax", "ReduceMin", "ReduceMean")
def reduce(w: Writer, node: Node, x: X, *, axes: Ints, keepdims: bool) -> X:
    if node.op == "ReduceSum" or w.opset >= 18:
        return w.op(node.op, x, w.constant(axes), keepdims=int(keepdims))
    return w.op(node.op, x, axes=axes, keepdims=int(keepdims))


@spells("ArgMax", "ArgMin")
def arg_extreme(w: Writer, node: Node, x: X, *, axis: int) -> X:
    return w.op(node.op, x, axis=axis, keepdims=0)


@spells("CumSum")
def cumulative_sum(w: Writer, node: Node, x: X, *, axis: int, reverse: bool) -> X:
    return w.op("CumSum", x, w.constant(axis), reverse=int(reverse))


@spells("TopK")
def top_k(w: Writer, node: Node, x: X, *, axis: int, k: Size, largest: bool) -> X:
    values, indices = w.ops("TopK", [x, w.vector([k])], 2, axis=axis, largest=int(largest))
    w.values[x, indices, axis] = values
    return indices


@spells("Gather")
def gather(w: Writer, node: Node, x: X, indices: X, *, axis: int) -> X:
    """onnxruntime's Gather copies each element as a block, which takes five times as long."""
    of_vectors = all(y.rank == 1 for y in node.inputs) and not is_small(node.output)
    return w.op("GatherElements" if of_vectors else "Gather", x, indices, axis=axis)


@spells("GatherElements")
def gather_elements(w: Writer, node: Node, x: X, indices: X, *, axis: int) -> X:
    if (x, indices, axis) in w.values:  # a TopK has given them
        return w.values[x, indices, axis]
    return w.op("GatherElements", x, indices, axis=axis)


@spells("FFT")
def fft(w: Writer, node: Node, real: X, imag: X, *, axis: int, inverse: bool) -> list[X]:
    """Of rows, along the default axis: OpenVINO ignores the input that names another."""
    ends = w.constant([-1])
    z = w.op("Concat", *(w.op("Unsqueeze", part, ends) for part in (real, imag)), axis=-1)
    y = w.op("DFT", z, inverse=int(inverse))
    return [w.op("Gather", y, w.constant(i), axis=-1) for i in range(2)]


@spells("Gemm")
def gemm(w: Writer, node: Node, *inputs: X, transpose_b: bool) -> X:
    return w.op("Gemm", *inputs, transB=int(transpose_b))


@spells("Conv", "ConvTranspose")
def conv(w: Writer, node: Node, *inputs: X, low: Ints, high: Ints, groups: int, **steps: Any) -> X:
    if sizes.is_static(kernel := node.inputs[1].shape[2:]):
        steps["kernel_shape"] = kernel
    if min(high) < 0:
        steps["output_padding"] = [max(-edge, 0) for edge in high]
    return w.op(node.op, *inputs, pads=[max(edge, 0) for edge in low + high], group=groups, **steps)


@spells("MaxPool", "AveragePool")
def pool(w: Writer, node: Node, x: X, *, kernel: Ints, low: Ints, high: Ints, **rest: Any) -> X:
    if node.op == "AveragePool":
        rest["count_include_pad"] = int(rest.pop("count_padding"))
    return w.op(node.op, x, kernel_shape=kernel, pads=low + high, **rest)


@spells("Resize")
def resize(w: Writer, node: Node, x: X, *, shape: Ints, mode: str, align_corners: bool) -> X:
    pixels = "align_corners" if align_corners else "half_pixel"
    inputs = x, None, None, w.vector(node.output.shape)
    rounding = {"nearest_mode": "round_prefer_ceil"} if mode == "nearest" else {}
    return w.op("Resize", *inputs, mode=mode, coordinate_transformation_mode=pixels, **rounding)


@spells("Quantize")
def quantize(w: Writer, node: Node, *inputs: X, axis: int | None) -> X:
    return w.op("QuantizeLinear", *inputs, axis=axis)


@spells("RandomUniform", "RandomNormal")
def random(w: Writer, node: Node, *, shape: sizes.Sizes, dtype: DType) -> X:
    if sizes.is_static(shape):
        y = w.op(node.op, shape=shape or (1,), dtype=element_type(dtype))
        return y if shape else w.op("Reshape", y, w.vector(()))  # OpenVINO makes no scalar
    return w.op(f"{node.op}Like", w.op("Expand", w.constant(0, dtype), w.vector(shape)))


spells(*g.ELEMENTWISE - SPELLINGS.keys())(as_it_is)  # the others have the names of ONNX's own
