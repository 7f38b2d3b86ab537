"""The layer, RMS, group and instance norms, which take their statistics from their input."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

import numpy as np

from hlo2graph import graph as g
from hlo2graph.graph import Ints, Node, Size, Value, sizes
from hlo2graph.graph.evaluate import known_sizes
from hlo2graph.optimize.driver import Rules, context, is_private, may_fuse
from hlo2graph.optimize.matching import (
    either,
    is_enclosed,
    is_moderate,
    number,
    padded,
)
from hlo2graph.optimize.views.arithmetic import Product, Sum, product, summed
from hlo2graph.optimize.views.axes import View, as_wide_as

normal_form = Rules()
layers = Rules()

ROOTS = ("Sqrt", "Rsqrt", "Pow")
_NORMS = ("LayerNormalization", "RMSNormalization")
_TOTALS = ("ReduceMean", "ReduceSum")


@layers.on("Mul", "Div", needs=ROOTS)
def layer_norm(node: Node) -> Value | None:
    """(x - mean) / sqrt(variance + epsilon), or x / sqrt(mean(x^2) + epsilon)."""
    root = node.output
    whole = product(View.of(root, through_casts=True)) if may_fuse(root) else Product(1, [])
    for found, top in whole.each(-0.5):
        # The statistics of a group are constant along a part of the channels: that gets an axis.
        shape = [size for digits in found.layout for size, _ in digits or [(1, 0)]]
        if not (bottom := found.reshaped(shape)) or not (axes := bottom.constant_axes):
            continue
        if context().settings.keep_constants and len(shape) != len(found.shape):
            continue  # the scale of a group would get another shape
        variance = summed(bottom)
        for factor, rest in top.each() if is_epsilon(variance.number) else ():
            if context().settings.keep_constants and not _is_plain(variance, rest):
                continue  # the scale would get another name
            if not (y := factor.reshaped(shape)):
                continue
            if (x := _uncentred(y, axes)) and _is_variance(variance.terms, x, y, axes):
                op = "LayerNormalization"
            elif len(variance.terms) == 1 and _is_mean(variance.terms[0], 1, axes, y, y):
                op, x = "RMSNormalization", y
            else:
                continue
            if may_fuse(root, op) and is_enclosed(node, x, *rest.views):
                if (result := _normalized(op, x, axes, variance, root)) is None:
                    return None
                return rest.times(g.cast(g.Reshape(result, shape=root.shape), root.dtype))
    return None


def _is_plain(variance: Sum, scale: Product) -> bool:
    """Whether the squares are summed as they are, and the scale is a number or else an array."""
    return _shrinking(variance.terms) == 1 and (scale.number == 1 or not scale.factors)


def _normalized(op: str, x: View, axes: Ints, variance: Sum, like: Value) -> Value | None:
    """The op needs the last axes, after the moves that lead to `x` or else before them."""
    shrink = _shrinking(variance.terms)
    if not is_epsilon(epsilon := variance.number * shrink**2):
        return None

    def taken(y: Value) -> Value:
        return as_wide_as(y, like) if shrink == 1 else as_wide_as(y, like) * shrink

    def from_axis(y: Value, axis: int) -> Value:
        y = taken(y)
        result: Value = g.OPS[op](y, g.full(y.shape[axis:], 1, y.dtype), axis=axis, epsilon=epsilon)
        return result

    shape, last = x.shape[axes[0] :], x.source.rank - 1
    if len(axes) == sum(size != 1 for size in shape) and sizes.is_static(shape):
        return from_axis(x.whole(), axes[0])
    if [*map(x.source_axis, axes)] == [last] and sizes.is_static(x.source.shape[last:]):
        return g.Expand(x.moved(from_axis(x.source, last)), shape=x.shape)
    has_groups = op == "LayerNormalization" and may_fuse(like, "GroupNormalization")
    return _by_groups(x, axes, epsilon, taken) if has_groups else None


def _shrinking(terms: list[Product]) -> float:
    """For `sum(c * c / n)`: a power of two for `c`, so that a kernel's sum overflows no sooner."""
    shares = [1.0]
    for total in (term.lone for term in terms if term.lone):
        if total.op == "Relu":
            return _shrinking(summed(total.inputs[0]).terms)
        if squares := total.reduced(*_TOTALS):
            shares.append(abs(product(squares).number))
    return 2.0 ** math.floor(math.log2(min(shares)) / 2)


def _by_groups(
    x: View, axes: Ints, epsilon: float, taken: Callable[[Value], Value]
) -> Value | None:
    """Of [batch, group, ...], or of [batch, *spatial, group, the group's channels]."""
    kept = [i for i, size in enumerate(x.shape) if i not in axes and size != 1]
    group = [i for i in kept[-1:] if i > 0]
    before = [i for i in axes if group and i < group[0]]
    channels = [i for i in axes if before and i not in before]
    spatial = [i for i in axes if i not in channels]
    batch = [i for i in range(len(x.shape)) if i not in (*group, *axes)]
    count, each = (sizes.product([x.shape[i] for i in part]) for part in (group, channels))
    if (
        not isinstance(count, int)
        or not isinstance(each, int)
        or any(i > axes[0] for i in kept[:-1])
    ):
        return None
    if axes[0] == 0 or len(x.shape) < 3:  # a batch's statistics
        return None
    turned = taken(x.taken([*batch, *group, *channels, *spatial]).whole())
    shape = (
        sizes.product([x.shape[i] for i in batch]),
        count * each,
        *(x.shape[i] for i in spatial),
    )
    ones, zeros = (g.full(shape[1:2], value, turned.dtype) for value in (1, 0))
    y = g.GroupNormalization(
        g.Reshape(turned, shape=shape), ones, zeros, groups=count, epsilon=epsilon
    )
    return g.moveaxis(y, 1, y.rank - 1) if before else y


def is_epsilon(added: float) -> bool:
    """ONNX can hold it only as an f32."""
    return 0 <= added < 1e38 and added == float(np.float32(added))


def _is_mean(term: Product, sign: int, axes: tuple[int, ...], *factors: View) -> bool:
    """Whether `term` is `sign` times the mean of a product, wherever it is divided by the count."""
    total, divisor = _over_size(term)
    if not total or total.constant_axes != axes or not (x := total.reduced(*_TOTALS)):
        return False
    summands = sizes.product([x.shape[axis] for axis in axes]) if total.op == "ReduceSum" else 1
    count = sizes.exact_quotient(summands, divisor)
    inside = Product(1, [(x, 1)]) if x in factors else product(x)
    return isinstance(count, int) and inside.is_of(sign / term.number / count, *factors)


def _size(x: View) -> Size | None:
    """The dynamic size that this float is."""
    found = known_sizes(x.inputs[0].source) if x.op == "Cast" else None
    return None if found is None or found.size != 1 else found.item()


def _over_size(term: Product) -> tuple[View | None, Size]:
    """`x` and `n`, if the term is its number times `x / n`. jnp.var gives NaN unless n > 0."""
    match term.lone:
        case View("Where", [View("Greater", [n, zero]), inner, _]) if number(zero) == 0:
            found = _over_size(plain := product(inner))
            return found if plain.number == 1 and found[1] == _size(n) else (None, 1)
        case View("Div", [x, n]) if size := _size(n):
            return x, size
    for n, rest in term.each(-1):
        if size := _size(n):
            return rest.lone, size
    return term.lone, 1


def _uncentred(y: View, axes: tuple[int, ...]) -> View | None:
    """`x`, if `y` is `x - mean(x)`."""
    whole = summed(y)
    for x, others in whole.each(1) if len(whole.terms) == 2 and not whole.number else ():
        if _is_mean(others[0], -1, axes, x):
            return x
    return None


def _is_variance(terms: list[Product], x: View, centred: View, axes: tuple[int, ...]) -> bool:
    """mean(centred^2), or mean(x^2) - mean(x)^2, which may be kept from going negative."""
    if len(terms) == 1 and (y := terms[0].lone) and y.op == "Relu" and terms[0].is_of(1, y):
        inner = summed(y.inputs[0])
        terms = [] if inner.number else inner.terms
    match sorted(terms, key=lambda term: len(term.factors)):
        case [squares]:
            # jnp.var centres a half again, in float32.
            summands = (total := _over_size(squares)[0]) and total.reduced(*_TOTALS)
            others = product(summands).views[:1] if summands else []
            again = [z for z in others if z != centred and _uncentred(z, axes) == x]
            return any(_is_mean(squares, 1, axes, z, z) for z in (centred, *again))
        case [squares, Product(_, [(mean, 1), _]) as square] if square.is_of(-1, mean, mean):
            return any(  # a shift changes no variance
                _is_mean(product(mean), 1, axes, z) and _is_mean(squares, 1, axes, z, z)
                for z in (x, centred)
            )
    return False


@normal_form.on("Add")
def distributed(node: Node) -> Value | None:
    """x * k + (bias - mean * k) -> (x - mean) * k + bias, as TensorFlow's norms are written."""
    for scaled, shift in either(node, "Add") if may_fuse(node.output) else ():
        for x, factor in either(scaled, "Mul"):
            for mean, biases in _shifts(shift, factor):
                has_root = any(product(View.of(factor), open_broadcasts=True).each(-0.5))
                if has_root and is_private(scaled) and is_private(shift):
                    return sum(biases, (x - mean) * factor)
    return None


def _shifts(shift: Value, factor: Value) -> Iterator[tuple[Value, tuple[Value, ...]]]:
    """Each way to read `shift` as `bias - mean * factor`, where the bias is optional."""
    if shift.op == "Sub":
        bias, scaled = shift.inputs
        yield from ((mean, (bias,)) for mean, other in either(scaled, "Mul") if other is factor)
    for scaled, biases in [(shift, ()), *((a, (b,)) for a, b in either(shift, "Add"))]:
        for negated, other in either(scaled, "Mul"):
            if other is factor and negated.op == "Neg":
                yield negated.inputs[0], biases


@layers.on("Mul", "Div", "Add", needs=_NORMS)
def scale_and_bias(node: Node) -> Value | None:
    """A norm takes in the numbers, the scale, and then the bias, that follow it."""
    for norm, other in [node.inputs] if node.op == "Div" else either(node, node.op):
        if norm.op not in _NORMS or len(norm.inputs) > 2 or not is_private(norm):
            continue
        (x, scale), shape = norm.inputs, norm.inputs[1].shape
        takes_numbers = node.op != "Add" and not context().settings.keep_constants
        if takes_numbers and is_moderate(factor := number(other) or 0, x):
            scale = scale * factor if node.op == "Mul" else scale / factor
            return g.OPS[norm.op](x, scale, **norm.attrs)
        if other.rank > x.rank or padded(other.shape, x.rank) != padded(shape, x.rank):
            continue
        other = g.Reshape(other, shape=shape)
        if node.op == "Mul" and (factor := number(scale) or 0) and (takes_numbers or factor == 1):
            return g.OPS[norm.op](x, other if factor == 1 else other * factor, **norm.attrs)
        if node.op == "Add" and norm.op == "LayerNormalization":
            return g.LayerNormalization(x, scale, other, **norm.attrs)
    return None
