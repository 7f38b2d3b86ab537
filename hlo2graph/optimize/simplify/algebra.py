"""Identities that hold for every value, NaN and -0 too, and one form for means and roots."""

from __future__ import annotations

import math

from hlo2graph import graph as g
from hlo2graph.graph import Node, Value, sizes
from hlo2graph.graph.needs import Need
from hlo2graph.hlo import dtypes
from hlo2graph.hlo.dtypes import F32, PRED, S32
from hlo2graph.optimize.driver import Rules, is_private, may_fuse, may_round, tolerates
from hlo2graph.optimize.matching import either, is_close, multiples, number

rules = Rules()

# Which zero these give for a sum that cancels is up to the kernel, so adding 0 settles nothing.
_SUMS = ("MatMul", "Conv", "ConvTranspose", "LayerNormalization")


@rules.on("Add", "Mul", "Max", "Min", "And", "Or", "Xor", "BitwiseOr", "BitwiseXor")
def neutral_operand(node: Node) -> Value | None:
    for x, other in either(node, node.op):
        if (value := number(other)) is not None and _changes_nothing(node.op, x, value):
            return g.Expand(x, shape=node.output.shape)
    return None


def _changes_nothing(op: str, x: Value, value: float) -> bool:
    if op in ("Max", "Min"):
        return bool(value == dtypes.limits(x.dtype)[op == "Min"])
    if op == "Add" and value == 0 and dtypes.is_float(x.dtype):  # -0 + 0 is 0
        return math.copysign(1, value) < 0 or (x.op in _SUMS and may_fuse(x))
    return value == (op in ("Mul", "And"))


@rules.on("Sub", "Div", "Pow")
def neutral_right_operand(node: Node) -> Value | None:
    x, other = node.inputs
    value = number(other)
    if value is not None and value == (node.op != "Sub") and math.copysign(1, value) > 0:
        return g.Expand(x, shape=node.output.shape)
    if node.op == "Pow" and value == 2 and may_round(x):
        return x * x
    return None


@rules.on("And", "Or")
def decided(node: Node) -> Value | None:
    for _, other in either(node, node.op):
        if number(other) == (node.op == "Or"):
            return g.Expand(other, shape=node.output.shape)
    return None


@rules.on("Equal")
def pred_against_constant(node: Node) -> Value | None:
    for x, other in either(node, "Equal"):
        if x.dtype == PRED and (value := number(other)) is not None:
            return g.Expand(x if value else ~x, shape=node.output.shape)
    return None


@rules.on("Equal", "Greater")
def counted_pred_against_zero(node: Node) -> Value | None:
    """Cast(p) > 0 -> p, and Cast(p) == 0 -> not p, as masks that pass through numbers have it."""
    match node.inputs:
        case [Value("Cast", [p]) as x, zero] if p.dtype == PRED and number(zero) == 0:
            if x.dtype in (S32, F32):
                return g.Expand(p if node.op == "Greater" else ~p, shape=node.output.shape)
    return None


@rules.on("Not", "Neg", "BitwiseNot")
def twice(node: Node) -> Value | None:
    (x,) = node.inputs
    return x.inputs[0] if x.op == node.op else None


@rules.on("Sub")
def less_a_negative(node: Node) -> Value | None:
    a, b = node.inputs
    return a + b.inputs[0] if b.op == "Neg" else None


@rules.on("ReduceMax")
def any_not(node: Node) -> Value | None:
    (x,) = node.inputs
    return ~g.ReduceMin(x.inputs[0], **node.attrs) if x.op == "Not" else None


@rules.on("Where")
def plain_choice(node: Node) -> Value | None:
    condition, yes, no = node.inputs
    if yes is no:
        return g.Expand(yes, shape=node.output.shape)
    return g.Where(condition.inputs[0], no, yes) if condition.op == "Not" else None


@rules.on("DynamicUpdateSlice")
def written_back(node: Node) -> Value | None:
    """A window that is put back as it was read, as a blocked kernel does with its inputs."""
    x, window, *starts = node.inputs
    same = window.op == "DynamicSlice" and window.inputs == (x, *starts)
    return x if same and window.attrs["axes"] == node.attrs["axes"] else None


rules.on("Cast")(g.merged_casts)


@rules.on("Div", "Mul")
def mean(node: Node) -> Value | None:
    """ReduceSum(x) / count -> ReduceMean(x)."""
    if not may_round(node.output):
        return None
    for factor, total in multiples(node.output):
        if total.op == "ReduceSum" and is_private(total):
            (x,) = total.inputs
            count = sizes.product([x.shape[axis] for axis in total.attrs["axes"]])
            if isinstance(count, int) and is_close(factor, 1 / count, x):
                is_same = node.op == "Div" or tolerates(node.output, Need.SAME)
                return g.ReduceMean(x, **total.attrs) if is_same else None
    return None


@rules.on("Div", "Reciprocal")
def reciprocal_root(node: Node) -> Value | None:
    *top, bottom = node.inputs
    if bottom.op == "Sqrt" and may_round(bottom) and all(number(x) == 1 for x in top):
        return g.Rsqrt(bottom.inputs[0]) if is_private(bottom) else None
    return None
