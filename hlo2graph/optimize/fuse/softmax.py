"""Softmax and LogSoftmax."""

from __future__ import annotations

from hlo2graph import graph as g
from hlo2graph.graph import Node, Value
from hlo2graph.optimize.driver import Rules, may_fuse
from hlo2graph.optimize.matching import either, is_enclosed, number

rules = Rules()


def _shifted(total: Value) -> tuple[Value, Value, int] | None:
    """`x - max(x)`, `x` and the axis, if `total` is sum(exp(x - max(x))) along one axis."""
    match total:
        case Value("ReduceSum", [Value("Exp", [shifted])], {"axes": [axis], "keepdims": True}):
            match shifted:
                case Value("Sub", [x, Value("ReduceMax", [source], attrs)]):
                    if source is x and attrs == total.attrs and may_fuse(x):
                        return shifted, x, axis
                case Value("Sub", [x, Value("Reshape", [peak]) as peaks]) if may_fuse(x):
                    if axis == x.rank - 1 and peaks.shape == total.shape and _of_rows(peak, x):
                        return shifted, x, axis
    return None


def _of_rows(peak: Value, x: Value) -> bool:
    """Whether `peak` is the maximum of each row of `x`, with the rows grouped in another way."""
    match peak:
        case Value("ReduceMax", [source], {"axes": [axis]}) if axis == source.rank - 1:
            return _unreshaped(source) is _unreshaped(x) and source.shape[-1] == x.shape[-1]
    return False


def _unreshaped(x: Value) -> Value:
    return x.inputs[0] if x.op == "Reshape" else x


def _is_enclosed(node: Node, x: Value) -> bool:
    return is_enclosed(node, x, _unreshaped(x))


@rules.on("Div", "Mul")
def softmax(node: Node) -> Value | None:
    """exp(x - max(x)) / sum(exp(x - max(x))) -> Softmax(x)."""
    quotients = [node.inputs] if node.op == "Div" else []
    for terms, inverse in either(node, "Mul"):
        if inverse.op == "Reciprocal" or (inverse.op == "Div" and number(inverse.inputs[0]) == 1):
            quotients.append((terms, inverse.inputs[-1]))
    for terms, total in quotients:
        if (found := _shifted(total)) and total.inputs[0] is terms and _is_enclosed(node, found[1]):
            return g.Softmax(found[1], axis=found[2])
    return None


@rules.on("Sub")
def log_softmax(node: Node) -> Value | None:
    """x - max(x) - log(sum(exp(x - max(x)))) -> LogSoftmax(x)."""
    match node.inputs:
        case [shifted, Value("Log", [total])] if found := _shifted(total):
            if found[0] is shifted and _is_enclosed(node, found[1]):
                return g.LogSoftmax(found[1], axis=found[2])
    return None
