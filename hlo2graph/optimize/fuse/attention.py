"""Scaled dot-product attention."""

from __future__ import annotations

import math
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from hlo2graph import graph as g
from hlo2graph.graph import Node, Value, sizes
from hlo2graph.graph.sizes import Sizes
from hlo2graph.optimize.driver import Rules, context, gave_up, is_private, may_fuse
from hlo2graph.optimize.matching import either, is_swap, multiples, number, padded, swapped
from hlo2graph.optimize.simplify.constants import known
from hlo2graph.optimize.simplify.reshapes import carried
from hlo2graph.optimize.views.axes import View, unmoved

normal_form = Rules()
rules = Rules()

_DEEPEST_MASK = 4
_MOST_STEPS = 8  # between the product and the softmax
_SWALLOWS_ANY_SCORE = -1e30  # adding a score to this gives it back


@dataclass
class Masking:
    """A step on scores of this shape: it adds `mask`, or keeps them where that holds."""

    shape: Sizes
    mask: Value
    fill: float | None = None  # what a score that is not kept becomes


@rules.on("MatMul")
def attention(node: Node) -> Value | None:
    """Softmax(query @ key.T * scale + mask) @ value -> Attention(query, key, value, mask)."""
    a, b = node.inputs
    if not may_fuse(a, "Attention") or a.shape[:-2] != b.shape[:-2] or a.rank < 3:
        return None
    if (result := _attend(a, b)) is not None:
        return result
    if is_swap(b) or (b.op == "Reshape" and b.shape[-1] == 1):  # (value.T @ weights.T).T
        result = _attend(swapped(b), swapped(a)) if is_private(b) else None
    return None if result is None else swapped(result)


def _attend(weights: Value, value: Value) -> Value | None:
    softmax, blanks = _same_rows(weights), []
    match softmax:  # PyTorch gives zeros to a query that sees no key
        case Value("Where", [rows, zero, inner]) if rows.shape[-1:] == (1,) and number(zero) == 0:
            if is_private(softmax) and inner.shape == softmax.shape:
                softmax, blanks = _same_rows(inner), [Masking(inner.shape, rows)]
    if softmax.op != "Softmax" or softmax.attrs["axis"] != softmax.rank - 1:
        return None
    if not is_private(softmax) or (found := _scores(softmax.inputs[0])) is None:
        return None
    product, scale, steps = found
    query, key = product.inputs
    if product.shape[-2:] == weights.shape[:-3:-1] and weights.shape[-2] == 1:
        query, key = swapped(key), swapped(query)  # with one query, transposing is reshaping
    if query.shape[:-2] != key.shape[:-2] or (query.shape[-2], key.shape[-1]) != weights.shape[-2:]:
        return None
    (first, query), (second, key) = _unscaled(query), _unscaled(key)
    shapes = [*(step.shape for step in steps), product.shape, weights.shape]
    batch = next((shape[:2] for shape in shapes if len(shape) == 4), _two_axes(weights.shape[:-2]))
    full = (*batch, *weights.shape[-2:])
    if sizes.reshape_runs(full, weights.shape) is None:
        return None
    for step in steps + blanks:
        if (small := carried(step.mask.shape, step.shape, full)) is None:
            return None
        step.mask = g.Reshape(step.mask, shape=small)
    query, key, heads = (g.Reshape(x, shape=(*batch, *x.shape[-2:])) for x in (query, key, value))
    result = _fused(query, swapped(key), heads, steps, scale * first * second)
    result = g.Where(blanks[0].mask, 0, result) if blanks else result
    return g.Reshape(result, shape=(*weights.shape[:-1], value.shape[-1]))


def _fused(query: Value, key: Value, value: Value, steps: list[Masking], scale: float) -> Value:
    """Where a row's mask is all -inf or the lowest float, kernels give zeros. XLA does not."""
    if not steps:
        return g.Attention(query, key, value, scale=scale)
    mask = g.constant(-0.0, query.dtype)
    for step in steps:
        mask = mask + step.mask if step.fill is None else g.Where(step.mask, mask, step.fill)
    lowest = ml_dtypes.finfo(mask.dtype).min
    levels, safe = _lowest_levels(mask, lowest), mask
    if None in levels or float(lowest) in levels:
        safe = g.Where(g.Equal(mask, float(lowest)), float(np.nextafter(lowest, -lowest)), mask)
    whole = g.Expand(safe, shape=(*safe.shape[:-2], query.shape[2], key.shape[2]))
    result = g.Attention(query, key, value, whole, scale=scale)
    if None in levels or -math.inf in levels:
        peak = g.ReduceMax(mask, axes=range(mask.rank)[-1:], keepdims=True)
        return result + (peak - peak)  # NaN for a row of -inf
    return result


def _lowest_levels(mask: Value, lowest: float) -> list[float | None]:
    """The numbers that might fill a whole row of the mask. None stands for any."""
    if (array := known(mask)) is not None and (np.atleast_1d(array) > lowest).any(-1).all():
        return []
    source = mask.inputs[0] if mask.op == "Reshape" else mask
    return [number(x) for x in source.inputs[1:]] if source.op == "Where" else [None]


def _two_axes(batch: Sizes) -> Sizes:
    batch = padded(tuple(size for size in batch if size != 1), 2)
    return batch[0], sizes.product(batch[1:])


def _same_rows(x: Value) -> Value:
    regrouped = x.op == "Reshape" and x.inputs[0].shape[-1:] == x.shape[-1:] and is_private(x)
    return x.inputs[0] if regrouped else x


def _scores(x: Value) -> tuple[Value, float, list[Masking]] | None:
    """The product that `x` comes from, its scale, and the steps that mask the scaled product."""
    scale = 1.0
    steps: list[Masking] = []
    for _ in range(_MOST_STEPS):
        if not is_private(x):
            return None
        if x.op == "MatMul":
            return x, scale, steps
        if is_swap(x) and x.inputs[0].op == "MatMul" and is_private(x.inputs[0]):
            return swapped(x.inputs[0].inputs[1]) @ swapped(x.inputs[0].inputs[0]), scale, steps
        factor, inner = [*multiples(x), (1.0, x)][1]
        if x.op == "Reshape":
            x = x.inputs[0]
        elif inner is not x and inner.shape == x.shape and factor > 0:
            scale, x = scale * factor, inner
        elif masked := _masked(x, scale):
            x = masked[0]
            steps.insert(0, masked[1])
        else:
            return None
    return gave_up(x, "steps on scores", _MOST_STEPS)


def _masked(x: Value, scale: float) -> tuple[Value, Masking] | None:
    """The scores under `x`, and the step from them to it, which is scaled afterwards."""
    for scores, mask in either(x, "Add"):
        if scores.shape == x.shape and _leads_to_product(scores):
            return scores, Masking(x.shape, mask * scale)
    if x.op != "Where":
        return None
    condition, yes, no = x.inputs
    scores, fill = (yes, number(no)) if number(yes) is None else (no, number(yes))
    if fill is None or not fill * scale <= _SWALLOWS_ANY_SCORE or scores.shape != x.shape:
        return None
    kept = condition if scores is yes else ~condition
    if context().settings.keep_weights:  # the gradient of a row that is wholly hidden would differ
        array = known(kept)
        if array is None or not np.atleast_1d(array).any(-1).all():
            return None
    return scores, Masking(x.shape, kept, fill * scale)


def _leads_to_product(x: Value, depth: int = _DEEPEST_MASK) -> bool:
    if (x := unmoved(x)).op not in ("Mul", "Div", "Add", "Where"):
        return x.op == "MatMul"
    if depth == 0:
        return bool(gave_up(x, "steps under a mask", _DEEPEST_MASK))
    return any(_leads_to_product(y, depth - 1) for y in x.inputs)


def _unscaled(x: Value) -> tuple[float, Value]:
    """`x` as a number times a value, looking through the moves that split it into heads."""
    found = 1.0, View.of(x)
    for factor, inner in multiples(found[1]):
        if factor > 0 and not inner.constant_axes:
            found = factor, inner
        if not inner.is_private:
            break
    return found[0], g.Reshape(found[1].value(), shape=x.shape)


@normal_form.on("ReduceMin")
def hidden_rows(node: Node) -> Value | None:
    """all(scores + mask == -inf) -> all(mask == -inf), so that only a softmax reads the scores."""
    for total, limit in either(node.inputs[0], "Equal"):
        if number(limit) != -math.inf or not may_fuse(total):
            continue
        if unmoved(total).op == "MatMul":
            return g.full(node.output.shape, False, node.output.dtype)
        for scores, mask in either(total, "Add"):
            if unmoved(scores).op == "MatMul":
                return g.apply(node, g.Expand(g.Equal(mask, -math.inf), shape=total.shape))[0]
    return None
