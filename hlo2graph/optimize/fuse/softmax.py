"""Softmax and LogSoftmax."""

from __future__ import annotations

import math

from hlo2graph import graph as g
from hlo2graph.graph import Node, Value
from hlo2graph.optimize.driver import Rules, may_fuse
from hlo2graph.optimize.matching import is_enclosed, number
from hlo2graph.optimize.views.arithmetic import product, summed
from hlo2graph.optimize.views.axes import View, as_wide_as

rules = Rules()


@rules.on("Div", "Mul", needs=["Exp"])
def softmax(node: Node) -> Value | None:
    """exp(x - max(x)) / sum(exp(x - max(x))) -> Softmax(x)."""
    y = node.output
    for total, top in product(View.of(y, through_casts=True)).each(-1) if may_fuse(y) else ():
        for terms, rest in top.each():
            if terms.op != "Exp" or not (shifted := _difference(terms.inputs[0])):
                continue
            (x, peak), added = shifted, total.reduced("ReduceSum")
            if not added or terms not in (added, _unmasked(added, x)):
                continue
            if _is_peak(peak, x, total) and is_enclosed(node, x, *x.inputs[:1], *rest.views):
                return rest.times(_along("Softmax", x, total, y))
    return None


@rules.on("Sub", "Add", needs=["Log"])
def log_softmax(node: Node) -> Value | None:
    """x - max(x) - log(sum(exp(x - max(x)))) -> LogSoftmax(x)."""
    y = node.output
    if not may_fuse(y) or (whole := summed(View.of(y, through_casts=True))).number:
        return None
    for logarithm, others in whole.each(-1):
        if logarithm.op != "Log":
            continue
        (total,) = logarithm.inputs
        total = total.inputs[0] if total.op == "Abs" else total
        match total.reduced("ReduceSum"):
            case View("Exp", [shifted]) if found := _difference(shifted):
                x, peak = found
                terms = {(term.number, term.lone) for term in others}
                if len(terms) < len(others) or terms not in ({(1, shifted)}, {(1, x), (-1, peak)}):
                    continue
                if _is_peak(_unguarded(peak), x, total) and is_enclosed(node, x):
                    result = _along("LogSoftmax", x, total, y)
                    return result if _unguarded(peak) is peak else _beside_infinity(result, x, peak)
    return None


def _difference(y: View) -> tuple[View, View] | None:
    whole = summed(y)
    for x, others in whole.each(1):
        if len(others) == 1 and (z := others[0].lone) and others[0].is_of(-1, z):
            return None if whole.number else (x, z)
    return None


def _is_peak(peak: View, x: View, total: View) -> bool:
    """Whether `peak` is the maximum of `x` along the one axis of `total`."""
    one_axis = len(total.constant_axes) == 1 and peak.constant_axes == total.constant_axes
    return one_axis and peak.reduced("ReduceMax") == x


def _unmasked(terms: View, x: View) -> View | None:
    """`softmax(where=)` sums where(mask, terms, 0), and a term is 0 already where `x` is -inf."""
    match terms, x:
        case View("Where", [mask, inner, zero]), View("Where", [same, _, fill]) if mask == same:
            return inner if number(zero) == 0 and number(fill) == -math.inf else None
    return None


def _unguarded(peak: View) -> View:
    """`logsumexp` shifts by 0 where the maximum is not finite."""
    match peak:
        case View("Where", [View("Less", [View("Abs", [same]), limit]), inner, zero]):
            if same == inner and number(limit) == math.inf and number(zero) == 0:
                return inner
    return peak


def _beside_infinity(result: Value, x: View, guarded: View) -> Value:
    """Without the shift, a row that holds +inf is `x - inf`, where the kernel gives only NaN."""
    row, peak = (g.cast(z.value(), result.dtype) for z in (x, _unguarded(guarded)))
    return g.Where(peak >= math.inf, row - peak, result)


def _along(op: str, x: View, total: View, like: Value) -> Value:
    """Runtimes are fastest along the last axis, so the op goes before a transpose that hides it."""
    (axis,) = total.constant_axes
    if x.source_axis(axis) == x.source.rank - 1 and x.is_reordered:
        y = x.moved(g.OPS[op](as_wide_as(x.source, like), axis=x.source.rank - 1))
    else:
        y = g.OPS[op](as_wide_as(x.whole(), like), axis=axis)
    return g.cast(y, like.dtype)
