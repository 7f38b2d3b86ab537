"""The pieces that patterns are made of."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator

import ml_dtypes
import numpy as np
from numpy.polynomial import Polynomial

from hlo2graph import graph as g
from hlo2graph.graph import Node, Value
from hlo2graph.graph.evaluate import SMALL
from hlo2graph.graph.sizes import Sizes
from hlo2graph.optimize.driver import is_kept, is_private
from hlo2graph.optimize.simplify.constants import without_repeats

_LARGEST_PATTERN = 200


def number(x: Value) -> float | None:
    """The one number in a constant, which may be broadcast."""
    if x.op == "Expand":
        x = x.inputs[0]
    if x.const is None or is_kept(x) or x.const.size == 0:
        return None
    array = without_repeats(x.const) if 1 < x.const.size <= SMALL else x.const
    return array.item() if array.size == 1 else None


def is_close(found: float | None, wanted: float, like: Value) -> bool:
    """Whether two numbers are the same but for a few roundings in the type of `like`."""
    roundings = 8 if like.dtype.itemsize > 2 else 2
    tolerance = roundings * float(ml_dtypes.finfo(like.dtype).eps)
    return found is not None and math.isclose(found, wanted, rel_tol=tolerance)


def either(x: Value | Node, op: str) -> Iterator[tuple[Value, Value]]:
    """The operands of a commutative op in both orders, if `x` is that op."""
    if x.op == op:
        a, b = x.inputs
        yield from ((a, b), (b, a))


def with_number(x: Value, op: str) -> tuple[Value, float] | None:
    """`y` and `c`, if `x` is the commutative `op(y, c)`."""
    return next(((y, c) for y, other in either(x, op) if (c := number(other)) is not None), None)


def multiples(x: Value) -> Iterator[tuple[float, Value]]:
    """The ways to read `x` as a finite number, not zero, times a value: `(1, x)` first."""
    factor = 1.0
    for _ in range(4):
        if factor == 0 or not math.isfinite(factor):
            return
        yield factor, x
        if found := with_number(x, "Mul"):
            x, factor = found[0], factor * found[1]
        elif x.op == "Div" and (divisor := number(x.inputs[1])):
            x, factor = x.inputs[0], factor / divisor
        elif x.op == "Neg":
            x, factor = x.inputs[0], -factor
        else:
            return


def polynomial(y: Value, x: Value, depth: int = 6) -> Polynomial | None:
    """`y` as a polynomial in `x`, if a few steps of arithmetic with finite numbers make it so."""
    if y is x:
        return Polynomial([0, 1])
    if (constant := number(y)) is not None:
        return Polynomial([constant]) if math.isfinite(constant) else None
    if depth == 0 or y.op not in ("Add", "Sub", "Mul", "Div", "Neg", "Pow"):
        return None
    if (a := polynomial(y.inputs[0], x, depth - 1)) is None or y.op == "Neg":
        return None if a is None else -a
    if y.op in ("Div", "Pow"):
        other = number(y.inputs[1])
        if y.op == "Div":
            return a / other if other else None
        return a ** int(other) if other in (2, 3) and a.degree() == 1 else None
    if (b := polynomial(y.inputs[1], x, depth - 1)) is None:
        return None
    return a + b if y.op == "Add" else a - b if y.op == "Sub" else a * b


def is_polynomial(y: Value, x: Value, *coefficients: float) -> bool:
    """Whether `y` is the polynomial in `x` with these coefficients, the constant first."""
    with np.errstate(all="ignore"):
        found = polynomial(y, x)
    if found is None or len(found.coef) != len(coefficients):
        return False
    return all(
        is_close(a, b, x) for a, b in zip(found.coef.astype(float), coefficients, strict=True)
    )


def cone(node: Node, *leaves: Value) -> Counter[Value] | None:
    """How often a pattern reads each value between its root and its leaves, unless it is huge."""
    reads: Counter[Value] = Counter()
    stack = list(node.inputs)
    while stack and len(reads) < _LARGEST_PATTERN:
        x = stack.pop()
        if x.node is not None and x not in leaves:
            reads[x] += 1
            stack += x.inputs if reads[x] == 1 else ()
    return None if stack else reads


def is_enclosed(node: Node, *leaves: Value) -> bool:
    """Whether nothing else reads a pattern's values, so that a fused op would repeat no work."""
    reads = cone(node, *leaves)
    return reads is not None and all(is_private(x, count) for x, count in reads.items())


def padded(shape: Sizes, rank: int) -> Sizes:
    return (1,) * (rank - len(shape)) + shape


def stripped(shape: Sizes) -> Sizes:
    """The shape without its leading ones, which broadcasts in the same way."""
    return shape[next((i for i, size in enumerate(shape) if size != 1), len(shape)) :]


def vector_along(x: Value, axis: int, like: Value) -> Value | None:
    """`x` as a vector, if it broadcasts against `like` and varies along no other axis."""
    if axis >= like.rank:
        return None
    shape, length = padded(x.shape, like.rank), like.shape[axis]
    if x.rank > like.rank or any(size != 1 for size in g.replaced(shape, axis)):
        return None
    if shape[axis] not in (1, length):
        return None
    return g.Expand(g.Reshape(x, shape=[shape[axis]]), shape=[length])


def swapped(x: Value) -> Value:
    """The transpose of each matrix in a stack."""
    return g.moveaxis(x, x.rank - 1, x.rank - 2)


def is_swap(x: Value) -> bool:
    return x.op == "Transpose" and x.attrs["perm"] == (*range(x.rank - 2), x.rank - 1, x.rank - 2)
