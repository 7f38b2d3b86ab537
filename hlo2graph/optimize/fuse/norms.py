"""LayerNormalization, RMSNormalization and BatchNormalization."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from hlo2graph import graph as g
from hlo2graph.graph import Node, Value, sizes
from hlo2graph.graph.transposes import REDUCTIONS
from hlo2graph.optimize.driver import Rules, is_private, may_fuse
from hlo2graph.optimize.matching import (
    either,
    is_enclosed,
    number,
    padded,
    vector_along,
    with_number,
)
from hlo2graph.optimize.simplify.constants import known

spelling = Rules()
layers = Rules()
batches = Rules()

_NORMS = ("LayerNormalization", "RMSNormalization")
_EPSILON = 2.0**-16  # for statistics that are already folded: 1 - this + this is exactly 1


def _under_root(x: Value, power: float) -> Value | None:
    """`y`, if `x` is `y ** power`, for a power of 0.5 or -0.5."""
    if x.op == ("Sqrt" if power > 0 else "Rsqrt"):
        return x.inputs[0]
    return x.inputs[0] if x.op == "Pow" and number(x.inputs[1]) == power else None


def _quotients(y: Value) -> Iterator[tuple[Value, Value]]:
    """Each way to read `y` as `top / sqrt(bottom)`."""
    if y.op == "Div" and (bottom := _under_root(y.inputs[1], 0.5)) is not None:
        yield y.inputs[0], bottom
    for top, inverse in either(y, "Mul"):
        if (bottom := _under_root(inverse, -0.5)) is not None:
            yield top, bottom


def _normalized(y: Value) -> Iterator[tuple[Value, Value, float, tuple[Value, ...]]]:
    """Each way to read `y` as `x / sqrt(variance + epsilon) * scale`, where scale is optional."""
    readings: list[tuple[Value, Value, tuple[Value, ...]]] = []
    for top, bottom in _quotients(y):
        readings += [(top, bottom, ()), *((x, bottom, (s,)) for x, s in either(top, "Mul"))]
    for x, factor in either(y, "Mul"):
        readings += [(x, bottom, (scale,)) for scale, bottom in _quotients(factor)]
    for x, bottom, scales in readings:
        yield x, *_with_epsilon(bottom), scales


def _with_epsilon(bottom: Value) -> tuple[Value, float]:
    """A variance and the number added to it, which ONNX can hold only as an f32."""
    found = with_number(bottom, "Add")
    return found if found and 0 <= found[1] == float(np.float32(found[1])) else (bottom, 0.0)


def _mean_of(mean: Value, x: Value, *, squared: bool = False) -> tuple[int, ...] | None:
    """The axes, if `mean` is that of `x`, or of its square."""
    match mean:
        case Value("ReduceMean", [terms], {"axes": axes, "keepdims": True}):
            return axes if (_is_square(terms, x) if squared else terms is x) else None
    return None


def _is_square(y: Value, x: Value) -> bool:
    return y.op == "Mul" and y.inputs == (x, x)


def _is_variance(variance: Value, centred: Value, axes: tuple[int, ...]) -> bool:
    """mean((x - mean)^2), or mean(x^2) - mean^2, which may be kept from going negative."""
    match variance.inputs[0] if variance.op == "Relu" else variance:
        case Value("Sub", [squares, Value("Mul", [mean, same])]) if mean is same:
            return any(  # a shift changes no variance
                _mean_of(mean, x) == _mean_of(squares, x, squared=True) == axes
                for x in (centred.inputs[0], centred)
            )
    return _mean_of(variance, centred, squared=True) == axes


@layers.on("Mul", "Div")
def layer_norm(node: Node) -> Value | None:
    """(x - mean) / sqrt(variance + epsilon), or x / sqrt(mean(x^2) + epsilon), on the last axes."""
    if not may_fuse(node.output):
        return None
    for x, variance, epsilon, scales in _normalized(node.output):
        axes = _mean_of(x.inputs[1], x.inputs[0]) if x.op == "Sub" else None
        if axes and _is_variance(variance, x, axes):
            op, x = "LayerNormalization", x.inputs[0]
        elif axes := _mean_of(variance, x, squared=True):
            op = "RMSNormalization"
        else:
            continue
        shape = x.shape[axes[0] :]
        trailing = len(axes) == sum(size != 1 for size in shape) and sizes.is_static(shape)
        if trailing and may_fuse(x, op) and is_enclosed(node, x, *scales):
            result = g.OPS[op](x, g.full(shape, 1, x.dtype), axis=axes[0], epsilon=epsilon)
            return result * scales[0] if scales else result
    return None


@spelling.on("Add")
def distributed(node: Node) -> Value | None:
    """x * k + (bias - mean * k) -> (x - mean) * k + bias, as TensorFlow's norms are written."""
    for product, shift in either(node, "Add"):
        for x, factor in either(product, "Mul"):
            if not (any(_quotients(factor)) or factor.op == "Rsqrt") or not may_fuse(x):
                continue
            for mean, biases in _shifts(shift, factor):
                if is_private(product) and is_private(shift):
                    return sum(biases, (x - mean) * factor)
    return None


def _shifts(shift: Value, factor: Value) -> Iterator[tuple[Value, tuple[Value, ...]]]:
    """Each way to read `shift` as `bias - mean * factor`, where the bias is optional."""
    if shift.op == "Sub":
        bias, product = shift.inputs
        yield from ((mean, (bias,)) for mean, other in either(product, "Mul") if other is factor)
    for product, biases in [(shift, ()), *((a, (b,)) for a, b in either(shift, "Add"))]:
        for negated, other in either(product, "Mul"):
            if other is factor and negated.op == "Neg":
                yield negated.inputs[0], biases


@layers.on("Mul", "Add")
def scale_and_bias(node: Node) -> Value | None:
    """A norm takes in the scale, and then the bias, that follow it."""
    for norm, other in either(node, node.op):
        if norm.op not in _NORMS or len(norm.inputs) > 2 or not is_private(norm):
            continue
        (x, scale), axis = norm.inputs, norm.attrs["axis"]
        shape = padded(other.shape, x.rank)
        if other.rank > x.rank or shape != padded(x.shape[axis:], x.rank):
            continue
        other = g.Reshape(other, shape=x.shape[axis:])
        if node.op == "Mul" and number(scale) == 1:
            return g.OPS[norm.op](x, other, **norm.attrs)
        if node.op == "Add" and norm.op == "LayerNormalization":
            return g.LayerNormalization(x, scale, other, **norm.attrs)
    return None


@batches.on("Add")
def batch_norm(node: Node) -> Value | None:
    """(x - mean) / sqrt(variance + epsilon) * scale + bias, with vectors along the channels."""
    if node.output.rank < 2 or not may_fuse(node.output):
        return None
    for product, bias in either(node, "Add"):
        centred, factors = _channel_factors(product)
        if centred.op != "Sub" or not is_private(centred) or centred.inputs[1].op in REDUCTIONS:
            continue
        x, mean = centred.inputs
        for bottom, scale in _root_and_scale(factors):
            variance, epsilon = _with_epsilon(bottom)
            offsets = [y for z in (bias, mean) if (y := vector_along(z, 1, x)) is not None]
            if x.shape == product.shape and len(offsets) == 2:
                vectors = [g.Expand(y, shape=x.shape[1:2]) for y in (scale, *offsets, variance)]
                return g.BatchNormalization(x, *vectors, epsilon=epsilon)
    return None


def _channel_factors(y: Value) -> tuple[Value, list[tuple[Value, float]]]:
    """`y` as a value times one or two vectors along the channels, each to the power of 1 or -1."""
    factors: list[tuple[Value, float]] = []
    while len(factors) < 2 and y.op in ("Mul", "Div") and is_private(y):
        pairs = either(y, "Mul") if y.op == "Mul" else [y.inputs]
        found = [(x, v) for x, other in pairs if (v := vector_along(other, 1, y)) is not None]
        if not found:
            break
        factors.append((found[0][1], 1.0 if y.op == "Mul" else -1.0))
        y = found[0][0]
    return y, factors


def _root_and_scale(factors: list[tuple[Value, float]]) -> Iterator[tuple[Value, Value]]:
    """Each way to read these factors as `scale / sqrt(bottom)`."""
    for i, (factor, power) in enumerate(factors):
        others = factors[:i] + factors[i + 1 :]
        if (bottom := _under_root(factor, -0.5 * power)) is not None:
            if all(other_power == 1 for _, other_power in others):
                yield bottom, others[0][0] if others else g.constant(1, factor.dtype)
        elif power == 1 and not others:
            yield from ((bottom, scale) for scale, bottom in _quotients(factor))


@batches.on("Add")
def folded_batch_norm(node: Node) -> Value | None:
    """(x - mean) * scale + bias on an image, where folding has left only these constants."""
    if node.output.rank < 4 or not may_fuse(node.output):
        return None
    for product, bias in either(node, "Add"):
        for x, scale in either(product, "Mul"):
            if x.shape != node.output.shape or not is_private(product):
                continue
            mean, variance = g.constant(0, x.dtype), g.constant(1 - _EPSILON, x.dtype)
            if x.op == "Div" and is_private(x) and (deviation := known(x.inputs[1])) is not None:
                if not np.all((deviation > 0.01) & (deviation < 1e18)):
                    continue
                x, variance = x.inputs[0], g.constant(deviation**2 - _EPSILON, x.dtype)
            if x.op == "Sub" and is_private(x) and known(x.inputs[1]) is not None:
                x, mean = x.inputs
            if known(scale) is None or known(bias) is None or padded(scale.shape, x.rank)[1] == 1:
                continue
            vectors = [vector_along(y, 1, x) for y in (scale, bias, mean, variance)]
            if all(y is not None for y in vectors):
                return g.OPS["BatchNormalization"](x, *vectors, epsilon=_EPSILON)
    return None
