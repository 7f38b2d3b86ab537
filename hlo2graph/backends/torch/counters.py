"""Keeps arithmetic on loop counters and sizes in Python's ints, where it cannot wrap.

So the code has `x[i + 1]`, and not a tensor whose value would have to come back from the device.
"""

from __future__ import annotations

import itertools
import operator
from typing import TypeAlias

from hlo2graph.backends.torch.python.expressions import Expression, binary, call, conditional, unary
from hlo2graph.backends.torch.spellings.elementwise import COMPARISONS, compared
from hlo2graph.backends.torch.writer import Writer
from hlo2graph.graph import Node, Size, Value, sizes
from hlo2graph.graph.evaluate import cannot_wrap
from hlo2graph.hlo import dtypes
from hlo2graph.hlo.dtypes import PRED, S32, S64

Bounds: TypeAlias = tuple[int, int]

# Each of these is at its least and its most at the corners of its operands' bounds.
_OPERATORS = {
    "Add": ("+", operator.add),
    "Sub": ("-", operator.sub),
    "Mul": ("*", operator.mul),
    "Div": ("//", operator.floordiv),
}


def counter_bounds(trips: Size) -> Bounds:
    """No loop over tensors in Python gets to a billion trips."""
    return 0, max(trips - 1, 0) if isinstance(trips, int) else 10**9


def in_python(w: Writer, node: Node) -> tuple[Expression, Bounds] | None:
    """The node as arithmetic on Python's numbers, if it can be that."""
    if len(node.outputs) != 1 or node.output.rank or node.output.dtype not in (S32, S64, PRED):
        return None
    least, most = dtypes.limits(node.output.dtype)
    if node.op == "FromSizes":
        (size,) = node.attrs["values"]
        if node.output.dtype == S32 and not cannot_wrap(size, S32):
            wrapped = binary(binary(w.size(size), "+", "2**31"), "%", "2**32")
            return binary(wrapped, "-", "2**31"), (least, most)
        return w.size(size), (0 if sizes.never_negative(size) else least, most)
    bounds = [found for x in node.inputs if (found := _bounds(w, x))]
    numbers = [number for x in node.inputs if (number := w.number(x)) is not None]
    if not bounds or not len(bounds) == len(numbers) == len(node.inputs):
        return None
    if node.op == "Not" and node.inputs[0].op == "Equal":
        left, right = (w.number(x) or "" for x in node.inputs[0].inputs)
        return compared(left, "!=", right), (0, 1)
    result = _computed(node, numbers, bounds)
    return result if result and least <= result[1][0] and result[1][1] <= most else None


def _bounds(w: Writer, x: Value) -> Bounds | None:
    if x.const is not None and x.rank == 0 and x.dtype in (S32, S64):
        return int(x.const), int(x.const)
    return w.bounds.get(x)


def _computed(
    node: Node, xs: list[Expression], bounds: list[Bounds]
) -> tuple[Expression, Bounds] | None:
    if node.op == "Where":
        return conditional(*xs), (min(bounds[1][0], bounds[2][0]), max(bounds[1][1], bounds[2][1]))
    if node.op == "Not":
        return unary("not", xs[0]), (0, 1)
    if node.op in ("And", "Or"):
        return binary(xs[0], node.op.lower(), xs[1]), (0, 1)
    if PRED in (x.dtype for x in node.inputs):
        return None
    if node.op in COMPARISONS:
        return compared(xs[0], COMPARISONS[node.op], xs[1]), (0, 1)
    if node.op == "Cast" and node.output.dtype != PRED:
        return xs[0], bounds[0]
    if node.op in ("Max", "Min"):
        return _extreme(node.op, xs, bounds)
    if node.op == "Clip":
        raised, within = _extreme("Max", xs[:2], bounds[:2])
        return _extreme("Min", [raised, xs[2]], [within, bounds[2]])
    if node.op in ("Div", "Rem") and (bounds[0][0] < 0 or bounds[1][0] < 1):
        return None  # Python rounds down, not toward zero
    if node.op == "Rem":
        return binary(xs[0], "%", xs[1]), (0, bounds[1][1] - 1)
    if node.op in _OPERATORS:
        symbol, function = _OPERATORS[node.op]
        corners = list(itertools.starmap(function, itertools.product(*bounds)))
        return binary(xs[0], symbol, xs[1]), (min(corners), max(corners))
    return None


def _extreme(op: str, xs: list[Expression], bounds: list[Bounds]) -> tuple[Expression, Bounds]:
    choose = max if op == "Max" else min
    for lower, upper in ((0, 1), (1, 0)):
        if bounds[lower][1] <= bounds[upper][0]:
            winner = upper if op == "Max" else lower
            return xs[winner], bounds[winner]
    least, most = map(choose, *bounds)
    return call(op.lower(), *xs), (least, most)
