"""The plain TensorFlow ops that stand around an `XlaCallModule`, in StableHLO."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from hlo2graph.errors import ConversionError
from hlo2graph.graph import pixel_positions
from hlo2graph.hlo import dtypes
from hlo2graph.readers.forms.saved_model.call import call_module
from hlo2graph.readers.forms.saved_model.signature import Node
from hlo2graph.readers.forms.saved_model.writer import Size, Tensor, Writer, array
from hlo2graph.tables import registrar

Rule = Callable[..., Tensor | list[Tensor]]
RULES: dict[str, Rule] = {"XlaCallModule": call_module}
converts = registrar(RULES)

_LARGEST_INLINE = 1024  # elements; a larger constant is a weight

_ELEMENTWISE = {
    "Abs": "abs",
    "Add": "add",
    "AddV2": "add",
    "Ceil": "ceil",
    "Cos": "cosine",
    "Erf": "chlo.erf",
    "Exp": "exponential",
    "Expm1": "exponential_minus_one",
    "Floor": "floor",
    "Log": "log",
    "Log1p": "log_plus_one",
    "LogicalAnd": "and",
    "LogicalNot": "not",
    "LogicalOr": "or",
    "Maximum": "maximum",
    "Minimum": "minimum",
    "Mul": "multiply",
    "Neg": "negate",
    "Pow": "power",
    "RealDiv": "divide",
    "Round": "round_nearest_even",
    "Rsqrt": "rsqrt",
    "SelectV2": "select",
    "Sigmoid": "logistic",
    "Sin": "sine",
    "Sqrt": "sqrt",
    "Sub": "subtract",
    "Tanh": "tanh",
}
_COMPARISONS = {
    "Equal": "EQ",
    "Greater": "GT",
    "GreaterEqual": "GE",
    "Less": "LT",
    "LessEqual": "LE",
    "NotEqual": "NE",
}
_REDUCTIONS = {
    "All": "and",
    "Any": "or",
    "Max": "maximum",
    "Mean": "add",
    "Min": "minimum",
    "Prod": "multiply",
    "Sum": "add",
}


def _only(node: Node, **supported: Any) -> None:
    for name, value in supported.items():
        if node.attributes.get(name, value) != value:
            raise ConversionError(f"its {name} is {node.attributes[name]!r}")


@converts("VarHandleOp")
def variable(w: Writer, node: Node) -> list[Tensor]:
    return [w.weight(node.name, node.attributes["value"])] * 2


@converts("Const")
def constant(w: Writer, node: Node) -> Tensor:
    value = node.attributes["value"]
    return (
        w.weight(node.name, value)
        if value.size > _LARGEST_INLINE
        else w.constant(value, value.dtype)
    )


@converts(*_ELEMENTWISE)
def elementwise(w: Writer, node: Node, *operands: Tensor) -> Tensor:
    return w.map(_ELEMENTWISE[node.op], *operands)


@converts(*_COMPARISONS)
def compare(w: Writer, node: Node, x: Tensor, y: Tensor) -> Tensor:
    _only(node, incompatible_shape_error=True)
    return w.compare(_COMPARISONS[node.op], x, y)


RULES["Square"] = lambda w, _, x: w.map("multiply", x, x)
RULES["Relu"] = lambda w, _, x: w.map("maximum", x, 0)
RULES["Relu6"] = lambda w, _, x: w.map("minimum", w.map("maximum", x, 0), 6)
RULES["ClipByValue"] = lambda w, _, x, low, high: w.map("maximum", w.map("minimum", x, high), low)
RULES["Shape"] = lambda w, node, x: w.cast(w.vector(w.sizes(x)), node.attributes["out_type"])


@converts("BiasAdd")
def bias_add(w: Writer, node: Node, x: Tensor, bias: Tensor) -> Tensor:
    _only(node, data_format=b"NHWC")
    return w.map("add", x, bias)


@converts("Cast")
def cast(w: Writer, node: Node, x: Tensor) -> Tensor:
    _only(node, Truncate=False)
    return w.cast(x, node.shape().dtype)


@converts("Softmax", "LogSoftmax")
def softmax(w: Writer, node: Node, x: Tensor) -> Tensor:
    shifted = w.map("subtract", x, w.reduce("maximum", x, [-1], keep=True))
    terms = w.map("exponential", shifted)
    total = w.reduce("add", terms, [-1], keep=True)
    if node.op == "Softmax":
        return w.map("divide", terms, total)
    return w.map("subtract", shifted, w.map("log", total))


@converts(*_REDUCTIONS)
def reduce(w: Writer, node: Node, x: Tensor, axes: Tensor) -> Tensor:
    wide = dtypes.F32 if x.dtype in (dtypes.F16, dtypes.BF16) else x.dtype
    if node.op == "Mean" and dtypes.is_integer(wide):
        raise ConversionError("it is a mean of integers")
    total = w.reduce(
        _REDUCTIONS[node.op], w.cast(x, wide), axes.ints(), node.attributes["keep_dims"]
    )
    if node.op == "Mean":
        count = w.product([w.size(x, axis) for axis in {a % x.rank for a in axes.ints()}])
        total = w.map("divide", total, w.cast(count, wide))
    return w.cast(total, x.dtype)


@converts("ArgMax", "ArgMin")
def arg_extreme(w: Writer, node: Node, x: Tensor, dimension: Tensor) -> Tensor:
    axis = dimension.ints()[0] % x.rank
    best = w.reduce("maximum" if node.op == "ArgMax" else "minimum", x, [axis], keep=True)
    hits = w.map("or", w.compare("EQ", x, best), w.compare("NE", x, x))
    shape = replace(x.shape, dtype=dtypes.S32)
    sized = ("iota", shape) if shape.is_static else ("dynamic_iota", shape, w.vector(w.sizes(x)))
    positions = w.map("select", hits, w.op(*sized, iota_dimension=axis), w.scalar(2**31 - 1))
    return w.cast(w.reduce("minimum", positions, [axis]), node.attributes["output_type"])


@converts("TopKV2")
def top_k(w: Writer, node: Node, x: Tensor, k: Tensor) -> list[Tensor]:
    shape = replace(x.shape, dims=(*x.dims[:-1], *k.ints()))
    types = [shape, replace(shape, dtype=dtypes.S32)]
    values, indices = w.ops("chlo.top_k", types, [x], f"{{k = {shape.dims[-1]}}}")
    return [values, w.cast(indices, node.attributes["index_type"])]


@converts("MatMul")
def matmul(w: Writer, node: Node, x: Tensor, y: Tensor) -> Tensor:
    left, right = int(not node.attributes["transpose_a"]), int(node.attributes["transpose_b"])
    numbers = f"lhs_contracting_dimensions = [{left}], rhs_contracting_dimensions = [{right}]"
    shape = replace(x.shape, dims=(x.dims[1 - left], y.dims[1 - right]))
    return w.op("dot_general", shape, x, y, dot_dimension_numbers=f"#stablehlo.dot<{numbers}>")


@converts("Reshape")
def reshape(w: Writer, node: Node, x: Tensor, wanted: Tensor) -> Tensor:
    dims = node.shape().dims
    if node.shape().is_static:
        return w.reshape(x, dims, [size for size in dims if isinstance(size, int)])
    parts = [w.slice(w.cast(wanted, dtypes.S32), {0: range(i, i + 1)}) for i in range(len(dims))]
    given = [w.remove_axes(part, [0]) for part in parts]
    # Where one size is -1, their product is minus that of the others.
    others = w.map("maximum", w.map("subtract", w.scalar(0), w.product(given)), 1)
    rest = w.map("divide", w.product(w.sizes(x)), others)
    sizes: list[Size] = [
        d if isinstance(d, int) else w.map("select", w.compare("LT", size, w.scalar(0)), rest, size)
        for d, size in zip(dims, given, strict=True)
    ]
    return w.reshape(x, dims, sizes)


@converts("ExpandDims")
def expand_dims(w: Writer, node: Node, x: Tensor, axis: Tensor) -> Tensor:
    return w.insert_axes(x, [axis.ints()[0] % (x.rank + 1)])


@converts("Squeeze")
def squeeze(w: Writer, node: Node, x: Tensor) -> Tensor:
    axes = [axis % x.rank for axis in node.attributes["squeeze_dims"]]
    if not axes and not x.shape.is_static:
        raise ConversionError("its rank depends on a dynamic size", fix="give tf.squeeze its axes")
    return w.remove_axes(x, axes or [axis for axis, size in enumerate(x.dims) if size == 1])


@converts("Transpose")
def transpose(w: Writer, node: Node, x: Tensor, permutation: Tensor) -> Tensor:
    order = [axis % x.rank for axis in permutation.ints()]
    shape = replace(x.shape, dims=tuple(x.dims[axis] for axis in order))
    return w.op("transpose", shape, x, permutation=array(order))


@converts("ConcatV2", "Pack")
def concatenate(w: Writer, node: Node, *operands: Tensor) -> Tensor:
    if node.op == "Pack":
        axis = node.attributes["axis"] % (operands[0].rank + 1)
        parts = [w.insert_axes(x, [axis]) for x in operands]
    else:
        axis, parts = operands[-1].ints()[0] % operands[0].rank, list(operands[:-1])
    dims = list(parts[0].dims)
    dims[axis] = node.shape().dims[axis]
    return w.op("concatenate", replace(parts[0].shape, dims=tuple(dims)), *parts, dimension=axis)


@converts("Pad", "PadV2")
def pad(w: Writer, node: Node, x: Tensor, widths: Tensor, fill: Tensor | None = None) -> Tensor:
    low, high = widths.ints()[::2], widths.ints()[1::2]
    return w.op(
        "pad",
        node.shape(),
        x,
        fill or w.constant(0, x.dtype),
        edge_padding_low=array(low),
        edge_padding_high=array(high),
        interior_padding=array([0] * x.rank),
    )


@converts("GatherV2", "ResourceGather")
def gather(w: Writer, node: Node, x: Tensor, indices: Tensor, axis: Tensor | None = None) -> Tensor:
    _only(node, batch_dims=0)
    return w.take(x, indices, axis.ints()[0] % x.rank if axis else 0)


@converts("StridedSlice")
def strided_slice(w: Writer, node: Node, x: Tensor, *bounds: Tensor) -> Tensor:
    def marked(mask: str, position: int) -> bool:
        return bool(node.attributes[f"{mask}_mask"] >> position & 1)

    items = list(zip(*(bound.ints() for bound in bounds), strict=True))
    used = sum(not (marked("new_axis", i) or marked("ellipsis", i)) for i in range(len(items)))
    windows: dict[int, range] = {}
    removed: list[int] = []
    added: list[int] = []
    axis, flipped = 0, []
    for i, (start, stop, step) in enumerate(items):
        if marked("ellipsis", i):
            axis += x.rank - used
            continue
        if marked("new_axis", i):
            added.append(axis - len(removed) + len(added))
            continue
        cut = slice(None if marked("begin", i) else start, None if marked("end", i) else stop, step)
        if marked("shrink_axis", i):
            cut = slice(start, start + 1 or None, 1)
            removed.append(axis)
        if isinstance(size := x.dims[axis], int):
            window = range(size)[cut]
            windows[axis] = (window if window.step > 0 else window[::-1]) or range(0)
        elif marked("shrink_axis", i) and start >= 0:
            windows[axis] = range(start, start + 1)
        elif (cut.start, cut.stop, abs(step)) != (None, None, 1):
            raise ConversionError(f"it cuts the dynamic dimension {axis}")
        flipped += [axis] if cut.step < 0 else []
        axis += 1
    x = w.slice(x, windows)
    x = w.op("reverse", x.shape, x, dimensions=array(flipped)) if flipped else x
    return w.insert_axes(w.remove_axes(x, removed), added)


@converts("ResizeBilinear")
def resize_bilinear(w: Writer, node: Node, x: Tensor, size: Tensor) -> Tensor:
    _only(node, align_corners=False)
    x, half_pixel = w.cast(x, dtypes.F32), node.attributes["half_pixel_centers"]
    for axis, new in reversed(list(enumerate(size.ints(), 1))):
        if not isinstance(old := x.dims[axis], int) or new > 2**16:
            raise ConversionError("the size of its image is dynamic, or too large")
        at = pixel_positions(old, new, False, False, half_pixel, dtypes.F32)
        low, high = (w.take(x, w.constant(f(at), dtypes.S32), axis) for f in (np.floor, np.ceil))
        share = w.constant((at - np.floor(at)).reshape(-1, *[1] * (3 - axis)), dtypes.F32)
        x = w.map("add", low, w.map("multiply", w.map("subtract", high, low), share))
    return x
