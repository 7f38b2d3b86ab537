"""The masks of attention, which kernels add to the scores and programs often choose by."""

from __future__ import annotations

import math
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from hlo2graph import graph as g
from hlo2graph.graph import Node, Value, sizes
from hlo2graph.hlo import dtypes
from hlo2graph.optimize.driver import Rules, context, gave_up, is_private, may_fuse
from hlo2graph.optimize.matching import either, number
from hlo2graph.optimize.simplify.constants import known
from hlo2graph.optimize.simplify.ranges import bounds
from hlo2graph.optimize.views.axes import View

normal_form = Rules()
rules = Rules()

_MOST_STEPS = 8  # two masks, a bias, a soft cap of three steps, a scale and a cast
_SWALLOWS_ANY_SCORE = -1e30  # adding a score to this gives it back


@dataclass
class Masking:
    """A step on scores: it adds `factor * mask`, or fills those where the mask is `hides`."""

    mask: View
    factor: float = 1
    fill: float | None = None
    hides: bool = False

    def after(self, total: Value) -> Value:
        """What to add to the scores, if `total` stands for the steps before this one."""
        mask = self.mask.value()
        if self.fill is None:
            return total + g.cast(mask, total.dtype) * self.factor
        return g.Where(mask, self.fill, total) if self.hides else g.Where(mask, total, self.fill)


def leads_to(x: Value, op: str, depth: int = _MOST_STEPS) -> bool:
    """Whether `x` comes from that op through elementwise steps which nothing else reads."""
    x = g.unmoved(x)
    if x.op not in g.ELEMENTWISE or not is_private(x):
        return x.op == op
    if depth == 0:
        return bool(gave_up(x, "steps on scores", _MOST_STEPS))
    return any(leads_to(y, op, depth - 1) for y in x.inputs)


def masking(x: View, scores: View, scale: float) -> Masking | None:
    """The step from `scores` to `x`, which is scaled afterwards."""
    others = [z for z in x.inputs if z is not scores]
    if x.op == "Add":
        return Masking(others[0], scale)
    if x.op != "Where" or x.inputs[0] is scores or (fill := number(others[1])) is None:
        return None
    if not fill * scale <= _SWALLOWS_ANY_SCORE:
        return None
    return Masking(others[0], fill=fill * scale, hides=x.inputs[2] is scores)


def attend(
    query: Value, key: Value, value: Value, steps: list[Masking], **attrs: float
) -> Value | None:
    """Where a row's mask is all -inf or the lowest float, kernels give zeros. XLA does not."""
    if not steps:
        return g.Attention(query, key, value, **attrs)
    if context().settings.keep_weights and any(map(_may_hide_a_row, steps)):
        return None  # its gradient would differ
    mask = g.constant(-0.0, query.dtype)
    for step in steps:
        mask = step.after(mask)
    lowest = ml_dtypes.finfo(mask.dtype).min
    levels, safe = _lowest_levels(mask, lowest), mask
    if None in levels or float(lowest) in levels:
        safe = g.Where(g.Equal(mask, float(lowest)), float(np.nextafter(lowest, -lowest)), mask)
    whole = g.Expand(safe, shape=(*safe.shape[:-2], query.shape[2], key.shape[2]))
    result = g.Attention(query, key, value, whole, **attrs)
    if None in levels or -math.inf in levels:
        peak = g.ReduceMax(mask, axes=range(mask.rank)[-1:], keepdims=True)
        return result + (peak - peak)  # NaN for a row of -inf
    return result


def _may_hide_a_row(step: Masking) -> bool:
    if step.fill is None:
        return False
    array = known(step.mask.value())
    return array is None or bool(np.atleast_1d(array == step.hides).all(-1).any())


def _lowest_levels(mask: Value, lowest: float) -> list[float | None]:
    """The numbers that might fill a whole row of the mask. None stands for any."""
    if (array := known(mask)) is not None and (np.atleast_1d(array) > lowest).any(-1).all():
        return []
    match View.of(mask):
        case View("Where", [seen, kept, _]) if number(kept) == 0 and _holds_at_first(seen):
            return []
    source = g.unmoved(mask)
    return [number(x) for x in source.inputs[1:]] if source.op == "Where" else [None]


def _holds_at_first(test: View) -> bool:
    """Whether it is `key <= position`, as a causal mask is, and no position is negative."""
    if test.op not in ("LessOrEqual", "GreaterOrEqual"):
        return False
    keys, positions = test.inputs[:: 1 if test.op == "LessOrEqual" else -1]
    last = len(test.shape) - 1
    if keys.layout[last] != ((sizes.product(keys.source.shape), 1),):
        return False
    array = known(keys.source)
    starts_at_zero = keys.op == "Range" or (
        array is not None and array.size > 0 and array.flat[0] == 0
    )
    is_whole = dtypes.is_integer(positions.source.dtype)
    return starts_at_zero and is_whole and sizes.never_negative(bounds(positions.source)[0])


@rules.on("Softmax")
def added(node: Node) -> Value | None:
    """Softmax(where(mask, scores, -inf)) -> Softmax(scores + where(mask, 0, -inf)).

    Runtimes add several times faster than they choose, and all heads and layers share the mask.
    """
    x = View.of(node.inputs[0])
    if x.op != "Where" or not x.is_private or context().settings.keep_weights:
        return None
    for scores in x.inputs[1:] if may_fuse(x.source) else ():
        step = masking(x, scores, 1) if leads_to(scores.source, "MatMul") else None
        if step and sizes.product(step.mask.source.shape) != sizes.product(x.shape):
            return g.apply(node, scores.whole() + step.after(g.constant(-0.0, x.source.dtype)))[0]
    return None


@normal_form.on("ReduceMin")
def hidden_rows(node: Node) -> Value | None:
    """all(scores + mask == -inf) -> all(mask == -inf), so that only a softmax reads the scores."""
    for total, limit in either(node.inputs[0], "Equal"):
        if number(limit) != -math.inf or not may_fuse(total):
            continue
        if g.unmoved(total).op == "MatMul":
            return g.full(node.output.shape, False, node.output.dtype)
        for scores, mask in either(total, "Add"):
            if g.unmoved(scores).op == "MatMul":
                return g.apply(node, g.Expand(g.Equal(mask, -math.inf), shape=total.shape))[0]
    return None
