"""What goes into the gates of a recurrent cell: products with weights that stay, and a bias."""

from __future__ import annotations

from dataclasses import dataclass

from hlo2graph import graph as g
from hlo2graph.graph import Value, sizes
from hlo2graph.optimize.driver import gave_up
from hlo2graph.optimize.views.axes import View

_DEEPEST = 8  # two products and three biases, before and after a slice


@dataclass
class Affine:
    """`sum(x @ matrix.T for x, matrix in terms.items()) + bias`. Each `x` is [batch, feature]."""

    terms: dict[View, Value]
    bias: Value

    def plus(self, other: Affine | None) -> Affine | None:
        if other is None or not self.terms.keys().isdisjoint(other.terms):
            return None
        return Affine(self.terms | other.terms, self.bias + other.bias)

    def __neg__(self) -> Affine:
        return Affine({x: -matrix for x, matrix in self.terms.items()}, -self.bias)


def as_rows(y: Value, axis: int = -1) -> View | None:
    """As [batch, feature], with the features from this axis."""
    axis %= max(y.rank, 1)
    if y.rank == 0 or not isinstance(y.shape[axis], int) or 0 in y.shape:
        return None
    turned = View.of(y).taken([*(i for i in range(y.rank) if i != axis), axis])
    return turned.reshaped((sizes.product(turned.shape[:-1]), y.shape[axis]))


def affine(y: View, own: set[Value], depth: int = _DEEPEST) -> Affine | None:
    """`own` are the values of the loop's body, which change from trip to trip."""
    batch, width = y.shape
    if y.source not in own:
        is_shared = batch == 1 or 0 in y.constant_axes
        return Affine({}, y.taken([1]).whole()) if is_shared else None
    if depth == 0:
        return gave_up(y.source, "steps into a gate", _DEEPEST)
    if y.op == "Add":
        first = affine(y.inputs[0], own, depth - 1)
        return first and first.plus(affine(y.inputs[1], own, depth - 1))
    if y.op == "Slice" and (axis := _feature_axis(y)) is not None:
        (x,), bounds = y.source.inputs, y.source.attrs
        cut = [bounds[name][axis] for name in ("starts", "stops", "steps")]
        if g.replaced(x.shape, axis, width) != y.source.shape or not (rows := as_rows(x, axis)):
            return None
        if (whole := affine(rows, own, depth - 1)) is None:
            return None
        terms = {z: g.narrow(matrix, 0, *cut) for z, matrix in whole.terms.items()}
        return Affine(terms, g.narrow(whole.bias, 0, *cut))
    factors = y.factors()
    for given, weight in (factors, factors[::-1]) if factors else ():
        is_shared = weight.source not in own and (batch == 1 or 0 in weight.constant_axes)
        if is_shared and (width == 1 or 1 in given.constant_axes):
            return _product(given.taken([0, 2]), weight.taken([1, 2]).whole())
    return None


def _product(x: View, matrix: Value) -> Affine | None:
    """A product with joined inputs is one product for each."""
    axis = _feature_axis(x) if x.op == "Concat" else None
    is_joined = axis is not None and axis == x.source.attrs["axis"]
    parts = [as_rows(y, x.source.attrs["axis"]) for y in x.source.inputs] if is_joined else [x]
    terms: dict[View, Value] = {}
    start: g.Size = 0
    for part in filter(None, parts):
        terms[part] = g.narrow(matrix, 1, start, start := start + part.shape[1])
    bias = g.full(matrix.shape[:1], 0, matrix.dtype)
    return Affine(terms, bias) if len(terms) == len(parts) else None


def _feature_axis(y: View) -> int | None:
    """That of its source, if the other axes are the batch in its order."""
    return next((i for i in reversed(range(y.source.rank)) if as_rows(y.source, i) == y), None)
