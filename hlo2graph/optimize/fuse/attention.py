"""Scaled dot-product attention, in whatever order its axes are written.

The products, and the steps between them, are viewed along the axes of the attention weights. What
varies along an axis then tells whether it counts heads, or queries that share a head's keys.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from hlo2graph import graph as g
from hlo2graph.graph import Node, Size, Value, sizes
from hlo2graph.graph.sizes import Sizes
from hlo2graph.hlo import dtypes
from hlo2graph.optimize.driver import Rules, context, may_fuse, may_round
from hlo2graph.optimize.fuse import masks
from hlo2graph.optimize.fuse.masks import Masking, leads_to
from hlo2graph.optimize.matching import multiples, number, swapped
from hlo2graph.optimize.views.axes import View, common_digits

rules = Rules()


@dataclass
class Step:
    """An elementwise op or the softmax. Its operand `scores` comes from the first product."""

    view: View
    operands: tuple[View, ...]
    scores: View


@dataclass
class Heads:
    """How the axes of the weights, but for the keys, become [batch, head, group, position]."""

    digits: Sizes
    order: list[int]
    shape: Sizes

    def arranged(self, x: View, lead: Sequence[Size], rank: int) -> View | None:
        """`x` with these leading axes in place of its first `rank`."""
        rest, count = x.shape[rank:], len(self.digits)
        split = x.reshaped((*self.digits, *rest))
        turned = split and split.taken([*self.order, *range(count, count + len(rest))])
        return turned and turned.reshaped((*lead, *rest))


@rules.on("MatMul")
def attention(node: Node) -> Value | None:
    """Softmax(query @ key.T * scale + mask) @ value -> Attention(query, key, value, mask).

    Where that op will not do, the same steps are put in an order that never moves the scores.
    """
    y, rank = node.output, node.output.rank
    side = next((i for i, x in enumerate(node.inputs) if leads_to(x, "Softmax")), None)
    if side is None or not _has_heads(y) or not (factors := View.of(y).factors()):
        return None
    rows = [*range(rank - 2), rank - 2 + side]
    weights = factors[side].taken([*rows, rank])
    value = factors[1 - side].taken([*rows, rank, rank - 1 - side])
    if not (steps := _steps(weights)) or not (found := _query_and_key(steps[-1].scores)):
        return None
    scale, query, key = found
    if (heads := _heads(steps, query, key, value)) is None:
        return None
    result = _fused(heads, steps, scale, query, key, value) if may_fuse(y, "Attention") else None
    if result is None and _is_roundabout(node, side, steps, key, value):
        result = _in_order(heads, steps, scale, query, key, value)
    if result is None:
        return None
    perm, batch = list(g.inverse(heads.order)), sizes.product(y.shape[:-2])
    first_row = next(i for i in range(len(perm) + 1) if sizes.product(heads.digits[:i]) == batch)
    perm.insert(first_row if side else len(perm), len(perm))
    split = g.Reshape(result, shape=(*(heads.digits[i] for i in heads.order), result.shape[-1]))
    return g.Reshape(g.Transpose(g.cast(split, y.dtype), perm=perm), shape=y.shape)


def _has_heads(product: Value) -> bool:
    """Otherwise it is a dense layer."""
    stacks = all(x.rank > 2 and 0 not in x.shape for x in product.inputs)
    return stacks and dtypes.is_float(product.dtype)


def _steps(weights: View) -> list[Step] | None:
    """From the weights down to the first product, through a softmax over the last axis."""
    steps: list[Step] = []
    x, goal = weights, "Softmax"
    while x.is_private and sizes.product(x.source.shape) == sizes.product(x.shape):
        if x.op == goal == "MatMul":
            return steps
        operands = x.inputs
        if x.op == goal and x.source_axis(len(x.shape) - 1) == x.source.attrs["axis"]:
            operands, goal = x.operands(), "MatMul"
        whole = (z for z in operands if not z.constant_axes and leads_to(z.source, goal))
        if (scores := next(whole, None)) is None:
            return None
        steps.append(Step(x, operands, scores))
        x = scores
    return None


def _query_and_key(scores: View) -> tuple[float, View, View] | None:
    """The numbers that scale them, and both along the axes of the scores and their features."""
    keys = len(scores.shape) - 1
    factors = sorted(scores.factors(), key=lambda x: keys not in x.constant_axes)
    if not factors or not _has_heads(scores.source) or keys not in factors[0].constant_axes:
        return None
    (first, query), (second, key) = (_unscaled(x, scores.source) for x in factors)
    return first * second, query.taken([*range(keys), keys + 1]), key


def _unscaled(x: View, product: Value) -> tuple[float, View]:
    found, readings = (1.0, x), list(multiples(x)) if may_round(x.source) else []
    if context().settings.keep_constants:  # checkpoints hold the other numbers in the weights
        is_whole = sizes.product(x.source.shape) in [sizes.product(z.shape) for z in product.inputs]
        del readings[1 + is_whole :]
    for factor, inner in readings:
        if factor > 0:
            found = factor, inner
        if not inner.is_private:
            break
    return found


def _heads(steps: list[Step], query: View, key: View, value: View) -> Heads | None:
    rank = len(query.shape) - 1
    others = [x for step in steps for x in step.operands if x is not step.scores]
    views = [x.taken(range(rank)) for x in (query, key, value, *others)]
    if (digits := common_digits(*views)) is None:
        return None
    still = [set(split.constant_axes) for x in views if (split := x.reshaped(digits))]
    shared = sorted(still[1] & still[2])
    own = [i for i in range(len(digits)) if i not in shared]

    def as_positions(i: int) -> tuple[bool, float, int]:
        """Any choice is right. The one with masks of its own, or the longest, is the fastest."""
        size = digits[i]
        return any(i not in axes for axes in still[3:]), size if isinstance(size, int) else 1e18, i

    positions = sorted(shared, key=as_positions)[-1:]
    if context().settings.keep_constants and query.shape[-2] == 1:
        positions = []  # a stored mask has one row
    group = [i for i in shared if i not in positions]
    count, *lengths = (sizes.product([digits[i] for i in part]) for part in (own, group, positions))
    written = next((step.view.source.shape for step in steps if step.view.source.rank > 3), (1,))
    batch = digits[own[0]] if len(own) > 1 else written[0]
    each = sizes.exact_quotient(count, batch)
    shape = (1, count, *lengths) if each is None else (batch, each, *lengths)
    return Heads(digits, own + group + positions, shape)


def _for_each_head(heads: Heads, x: View) -> Value | None:
    """Keys or values, as [batch, head, position, feature]."""
    found = heads.arranged(x, heads.shape, len(x.shape) - 2)
    return found.taken([0, 1, 4, 5]).whole() if found else None


def _fused(heads: Heads, steps: list[Step], scale: float, *factors: View) -> Value | None:
    (batch, count, group, length), rank = heads.shape, len(factors[0].shape) - 1
    lead = batch, count * group, length
    if not isinstance(group, int) or (read := _read(steps)) is None:
        return None
    outer, cap, maskings, blanks = read
    is_grouped = group != 1 and any(
        step.view.source.rank > 4 or step.view.is_reordered for step in steps
    )
    if context().settings.keep_constants and (cap or is_grouped or _is_turned(steps)):
        return None  # the mask would get another shape, or the weights would lose the scale
    views = [factors[0], *(step.mask for step in maskings), *blanks]
    found = [y for x in views if (y := heads.arranged(x, lead, rank))]
    key, value = (_for_each_head(heads, x) for x in factors[1:])
    if len(found) < len(views) or key is None or value is None:
        return None
    query, *arranged = found
    types = {key.dtype, value.dtype, *(step.view.source.dtype for step in steps)}
    dtype = key.dtype if len(types) == 1 else dtypes.F32
    maskings = [dataclasses.replace(m, mask=x) for m, x in zip(maskings, arranged, strict=False)]
    asked, key, value = (g.cast(x, dtype) for x in (query.whole(), key, value))
    result = masks.attend(asked, key, value, maskings, scale=scale * outer, cap=cap)
    return g.Where(arranged[-1].value(), 0, result) if blanks and result is not None else result


def _is_turned(steps: list[Step]) -> bool:
    """Whether the scores are transposed on their way, by more than a swap of the two factors."""
    scores = steps[-1].scores
    *stack, rows, keys = range(len(scores.shape))
    is_moved = scores.is_reordered and scores.taken([*stack, keys, rows]).is_reordered
    return is_moved or any(step.view.is_reordered for step in steps)


def _read(steps: list[Step]) -> tuple[float, float, list[Masking], list[View]] | None:
    """The scale of the product, its soft cap or 0, its masks, and the rows that give zeros."""
    scale, cap, is_score = 1.0, 0.0, False
    maskings: list[Masking] = []
    blanks: list[View] = []
    for step in steps:
        x, (factor, inner) = step.view, [*multiples(step.view), (1.0, None)][1]
        if x.op == "Softmax":
            is_score = True
        elif x.op == "Cast":
            if not all(
                may_round(z.source) and z.source.dtype.itemsize < 8 for z in (x, step.scores)
            ):
                return None
        elif not is_score:  # PyTorch gives zeros to a query that sees no key
            rows, zero = (*step.operands, x)[:2]
            is_blank = x.op == "Where" and number(zero) == 0 and not blanks
            if not is_blank or len(x.shape) - 1 not in rows.constant_axes:
                return None
            blanks.append(rows)
        elif inner == step.scores and factor > 0:
            scale *= factor
        elif x.op == "Tanh" and not cap:
            cap = scale  # and it stays in the scale, since the op divides by it
        elif not cap and (masking := masks.masking(x, step.scores, scale)):
            maskings.insert(0, masking)
        else:
            return None
    return scale, cap, maskings, blanks


def _is_roundabout(node: Node, side: int, steps: list[Step], key: View, value: View) -> bool:
    """Whether the scores are transposed on their way, or keys and values copied for each group."""
    if context().settings.keep_weights:  # what is stored must keep its shape
        return False
    read = (*steps[-1].scores.source.inputs, node.inputs[1 - side])
    copied = [x.source.shape for x in (key, value)]
    is_copied = any(sizes.product(s) not in [sizes.product(x.shape) for x in read] for s in copied)
    return bool(side) or is_copied or any(z.is_reordered for s in steps for z in (s.view, s.scores))


def _in_order(heads: Heads, steps: list[Step], scale: float, *factors: View) -> Value | None:
    """The group of queries is an axis of the stacks, along which keys and values broadcast."""
    rank, is_grouped = len(factors[0].shape) - 1, heads.shape[2] != 1
    lead = heads.shape if is_grouped else g.replaced(heads.shape, 2)
    query = heads.arranged(factors[0], lead, rank)
    key, value = (_for_each_head(heads, x) for x in factors[1:])
    if query is None or key is None or value is None:
        return None
    key, value = (g.unsqueeze(x, 2) if is_grouped else x for x in (key, value))
    if scale != 1 and key.dtype.itemsize > 2:  # runtimes take that into the product
        y = query.whole() @ swapped(key) * scale
    else:  # in halves, it keeps the product from overflowing
        y = (query.whole() if scale == 1 else query.whole() * scale) @ swapped(key)
    for step in reversed(steps):
        operands = []
        for x in step.operands:
            if (other := heads.arranged(x, lead, rank)) is None:
                return None
            operands.append(y if x is step.scores else other.value())
        source = step.view.source
        axis = {"axis": y.rank - 1} if source.op == "Softmax" else {}
        y = g.OPS[source.op](*operands, **source.attrs | axis)
    return y @ value
