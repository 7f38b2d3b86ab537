"""The pieces that patterns are made of."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any, TypeVar, overload

import ml_dtypes
import numpy as np

from hlo2graph import graph as g
from hlo2graph.graph import Node, Value, sizes
from hlo2graph.graph.evaluate import SMALL
from hlo2graph.graph.needs import Need, is_coarse
from hlo2graph.graph.sizes import Sizes
from hlo2graph.hlo.dtypes import F16
from hlo2graph.optimize.driver import context, gave_up, is_kept, is_private, tolerates
from hlo2graph.optimize.simplify.constants import without_repeats
from hlo2graph.optimize.views.axes import View

Seen = TypeVar("Seen", Value, View)

_LARGEST_PATTERN = 200  # twice the largest pattern, XLA's polynomials for erfc
_MOST_MULTIPLES = 6  # a sign, a scale and a half, each on both sides of a function
# Starting a kernel takes a runtime about half a microsecond, in which it adds this many elements.
LIGHT = 1024


def is_light(x: Value) -> bool:
    """Whether an op on `x` costs less than it does to start that op."""
    return isinstance(count := sizes.product(x.shape), int) and count <= LIGHT


def number(x: Value | View) -> float | None:
    """The one number in a constant, which may be broadcast."""
    x = x.source if isinstance(x, View) else x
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


def is_moderate(factor: float, like: Value) -> bool:
    """Whether a factor leaves room in the type of `like`, so that it may be applied elsewhere."""
    limit = 65504 if like.dtype == F16 else 2.0**40
    return 1 / limit <= abs(factor) <= limit


@overload
def either(x: Value | Node, op: str) -> Iterator[tuple[Value, Value]]: ...
@overload
def either(x: View, op: str) -> Iterator[tuple[View, View]]: ...
def either(x: Value | Node | View, op: str) -> Iterator[tuple[Any, Any]]:
    """The operands of a commutative op in both orders, if `x` is that op."""
    if x.op == op:
        a, b = x.inputs
        yield from ((a, b), (b, a))


def with_number(x: Value, op: str) -> tuple[Value, float] | None:
    """`y` and `c`, if `x` is the commutative `op(y, c)`."""
    return next(((y, c) for y, other in either(x, op) if (c := number(other)) is not None), None)


def multiples(x: Seen) -> Iterator[tuple[float, Seen]]:
    """The ways to read `x` as a moderate number times one value: `(1, x)` first."""
    factor, like = 1.0, x.source if isinstance(x, View) else x
    for _ in range(_MOST_MULTIPLES):
        if not is_moderate(factor, like):
            return
        yield factor, x
        match x.op, x.inputs:
            case "Mul", [a, b] if (c := number(b)) is not None:
                x, factor = a, factor * c
            case "Mul", [a, b] if (c := number(a)) is not None:
                x, factor = b, factor * c
            case "Div", [a, b] if c := number(b):
                x, factor = a, factor / c
            case "Neg", [a]:
                x, factor = a, -factor
            case _:
                return
    gave_up(like, "numbers in a row", _MOST_MULTIPLES)


def cone(node: Node, *leaves: Value) -> Counter[Value] | None:
    """How often a pattern reads each value between its root and its leaves, unless it is huge."""
    reads: Counter[Value] = Counter()
    stack = list(node.inputs)
    while stack and len(reads) < _LARGEST_PATTERN:
        x = stack.pop()
        if x.node is not None and x not in leaves and not _is_of_sizes(x):
            reads[x] += 1
            stack += x.inputs if reads[x] == 1 else ()
    return gave_up(node, "values in a pattern", _LARGEST_PATTERN) if stack else reads


def _is_of_sizes(x: Value, depth: int = 2) -> bool:
    """A dynamic size, as a float or compared, costs nothing to keep for its other readers."""
    is_step = depth > 0 and x.rank == 0 and x.op in ("Cast", "Greater")
    return x.op == "FromSizes" or (is_step and _is_of_sizes(x.inputs[0], depth - 1))


def is_enclosed(node: Node, *leaves: Value | View) -> bool:
    """Whether nothing else reads a pattern's values, so that a fused op would repeat no work.

    An equal pattern elsewhere may not be enclosed, so neither counts if the two may be compared.
    """
    sources = [x.source if isinstance(x, View) else x for x in leaves]
    if (reads := cone(node, *sources)) is None:
        return False
    ends = set(map(_uncast, sources))
    alone = all(is_private(x, count) or _uncast(x) in ends for x, count in reads.items())
    return alone and tolerates(node.output, Need.SAME)


def _uncast(x: Value) -> Value:
    return g.unmoved(x.inputs[0]) if (x := g.unmoved(x)).op == "Cast" else x


def may_scale(weights: np.ndarray, y: Value) -> bool:
    """Whether the factor of a layer's result `y` may go into its weights, which rounds them."""
    if context().settings.keep_constants and without_repeats(weights).size > 1:
        return True  # checkpoints hold them with the factor. Equal weights are not stored.
    return tolerates(y, Need.SAME | Need.EXACT if is_coarse(weights) else Need.SAME)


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
