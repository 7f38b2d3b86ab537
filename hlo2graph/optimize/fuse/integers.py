"""Products and convolutions of 8-bit integers."""

from __future__ import annotations

from hlo2graph import graph as g
from hlo2graph.graph import Node, Value
from hlo2graph.hlo import dtypes
from hlo2graph.hlo.dtypes import F32, S32, U8
from hlo2graph.optimize.driver import Rules, context, is_kept
from hlo2graph.optimize.fuse.quantizers import quantized
from hlo2graph.optimize.matching import number
from hlo2graph.optimize.simplify.constants import stored
from hlo2graph.optimize.views.axes import View

rules = Rules()


@rules.on("MatMul", "Conv")
def integer_product(node: Node) -> Value | None:
    """Cast(a) @ Cast(b) -> MatMulInteger(a, b), and likewise ConvInteger.

    Both operands become unsigned. On x86 without VNNI, onnxruntime's kernel for signed weights
    saturates its sums at 16 bits.
    """
    dtype, op = node.output.dtype, f"{node.op}Integer"
    if not dtypes.is_integer(dtype) or dtypes.bits(dtype) > 32 or not context().settings.has(op):
        return None
    views = [View.of(x) for x in node.inputs]
    found = [byte for view in views if (byte := _unsigned(view))]
    if len(found) != 2 or len(views) != 2:
        return None
    operands = (g.Expand(x, shape=view.shape) for (x, _), view in zip(found, views, strict=True))
    return g.cast(g.OPS[op](*operands, zeros=tuple(zero for _, zero in found), **node.attrs), dtype)


def _unsigned(y: View) -> tuple[Value, int] | None:
    """A u8 value, and the number to take from it to get `y`."""
    if y.op in ("Sub", "Add") and (shift := number(y.inputs[1])) is not None:
        found = _unsigned(y.inputs[0]) if y.inputs[0].op == "Cast" else None
        zero = found[1] + int(shift if y.op == "Sub" else -shift) if found else -1
        return (found[0], zero) if found and 0 <= zero <= 255 else None
    if y.op == "Cast" and g.holds(y.source.dtype, y.inputs[0].source.dtype):
        y = y.inputs[0]
    x = y.source
    low, high = dtypes.limits(x.dtype)
    if x.const is not None and x.const.size and not is_kept(x) and dtypes.bits(x.dtype) > 8:
        low, high = int(x.const.min()), int(x.const.max())
    if 0 <= low <= high <= 255:
        return y.moved(_shifted(x, 0)), 0
    return (y.moved(_shifted(x, 128)), 128) if -128 <= low <= high <= 127 else None


def _shifted(x: Value, zero: int) -> Value:
    if x.dtype == U8:
        return x
    if x.const is not None and not is_kept(x):
        return stored(g.cast(x, U8) ^ zero)
    if (fused := quantized(x)) is not None:
        return fused
    if x.op == "Cast" and x.inputs[0].dtype == F32 and _is_whole(x.inputs[0]):
        return g.cast(x.inputs[0] + zero, U8)
    return g.cast(g.cast(x, S32) + zero, U8)


def _is_whole(x: Value, depth: int = 4) -> bool:
    """As it is after rounding, clipping, and the choice of 0 for NaN."""
    if x.node is not None and x.op in ("Where", "Clip", "Max", "Min"):
        return depth > 0 and all(_is_whole(y, depth - 1) for y in x.node.data)
    return x.op in ("Round", "Floor", "Ceil") or ((n := number(x)) is not None and n % 1 == 0)
