"""Proves that a combiner is associative, so that a tree may stand for XLA's left-to-right order.

Each of its operands must be used in one way only. One that is only compared is settled by a case
for each ordering, flags and bits by a truth table, and sums and products as polynomials.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from hlo2graph import graph as g
from hlo2graph.graph import Graph, Value, sizes
from hlo2graph.hlo import dtypes
from hlo2graph.hlo.dtypes import PRED, DType

_MOST_CASES = 20_000
_NUMBER = -1  # stands for a constant among the operands that a value is made of


def _extreme(choose: Callable[..., float]) -> Callable[..., float]:
    return lambda a, b: math.nan if math.isnan(a + b) else choose(a, b)


_USES: dict[str, dict[str, Callable[..., Any]]] = {
    "order": {
        "Less": operator.lt,
        "LessOrEqual": operator.le,
        "Equal": operator.eq,
        "Greater": operator.gt,
        "GreaterOrEqual": operator.ge,
        "IsNaN": math.isnan,
        "Max": _extreme(max),
        "Min": _extreme(min),
    },
    "ring": {
        "Add": operator.add,
        "Sub": operator.sub,
        "Mul": operator.mul,
        "Neg": operator.neg,
        "Real": operator.itemgetter(0),
        "Imag": operator.itemgetter(1),
        "Complex": lambda *z: z,
    },
    "bits": {
        "BitwiseAnd": operator.and_,
        "BitwiseOr": operator.or_,
        "BitwiseXor": operator.xor,
        "BitwiseNot": operator.not_,
    },
    "any": {
        "And": operator.and_,
        "Or": operator.or_,
        "Xor": operator.xor,
        "Not": operator.not_,
        "Where": lambda flag, a, b: a if flag else b,
        "Cast": lambda x: x,
    },
}
_STEPS = {op: (use, step) for use, steps in _USES.items() for op, step in steps.items()}


def is_associative(combiner: Graph) -> bool:
    """`combiner` is `(*left, *right) -> combined` on scalars. False means only: not proved."""
    if _is_log_add_exp(combiner):
        return True
    if (uses := _uses(combiner)) is None:
        return False
    columns = list(enumerate(zip(uses, combiner.outputs, strict=True)))
    choices = [[_cases(use, y.dtype, f"{side}{i}") for i, (use, y) in columns] for side in "abc"]
    if math.prod(map(len, choices[0])) ** 3 > _MOST_CASES:
        return False
    combine = functools.cache(lambda left, right: _run(combiner, left + right))
    triples = itertools.product(*(itertools.product(*cases) for cases in choices))
    # Tuples take the one `math.nan` for equal to itself.
    return all(combine(combine(a, b), c) == combine(a, combine(b, c)) for a, b, c in triples)


def _uses(combiner: Graph) -> list[str] | None:
    """The one way in which each operand is used, if there is one."""
    count = len(combiner.outputs)
    made_of = {x: {i % count} for i, x in enumerate(combiner.inputs)}
    for x in combiner.constants():
        if not isinstance(number := g.scalar(x), int | float) or number % 1 != 0:
            return None
        made_of[x] = {_NUMBER}
    groups = []
    for node in combiner.nodes:
        if node.op not in _STEPS or (
            node.op == "Cast" and not _keeps_values(node.output, combiner)
        ):
            return None
        operands = set().union(*(made_of[x] for x in node.inputs if x.dtype != PRED))
        made_of[node.output] = operands or {_NUMBER}
        groups.append((_STEPS[node.op][0], operands))
    uses = {i: use for use, operands in groups if use != "any" for i in operands}
    uses = {i: uses.get(i, "ring") for i in range(count)} | {_NUMBER: "ring"}
    groups += [
        (uses[i], {i, *made_of[y]}) for i, y in enumerate(combiner.outputs) if y.dtype != PRED
    ]
    for use, operands in groups:
        if use != "any" and any(uses[i] != use for i in operands):
            return None
        if use == "order" and len(operands) > 1:
            return None
    return [uses[i] for i in range(count)]


def _keeps_values(cast: Value, combiner: Graph) -> bool:
    """A flag may become a number, and narrow floats may take a step in a wider type."""
    (x,), narrowest = cast.inputs, {y.dtype for y in combiner.outputs}
    floats = dtypes.is_float(x.dtype) and dtypes.is_float(cast.dtype)
    return x.dtype == PRED or g.holds(cast.dtype, x.dtype) or (floats and narrowest == {cast.dtype})


def _cases(use: str, dtype: DType, name: str) -> Sequence[Any]:
    if dtype == PRED or use == "bits":
        return False, True
    if use == "order":
        return (0, 1, 2, math.nan) if dtypes.is_float(dtype) else (0, 1, 2)
    unknown = sizes.named(name)
    return [(unknown, sizes.named(f"{name}j")) if dtypes.is_complex(dtype) else unknown]


def _run(combiner: Graph, operands: tuple[Any, ...]) -> tuple[Any, ...]:
    values = {x: int(g.scalar(x) or 0) for x in combiner.constants()}
    values |= dict(zip(combiner.inputs, operands, strict=True))
    for node in combiner.nodes:
        values[node.output] = _STEPS[node.op][1](*(values[x] for x in node.inputs))
    return tuple(values[y] for y in combiner.outputs)


def _is_log_add_exp(combiner: Graph) -> bool:
    """As `lax.cumlogsumexp` has it."""
    if len(combiner.outputs) != 1:
        return False
    match combiner.outputs[0]:
        case Value("Where", [Value("IsNaN", [gap]), total, Value("Add", [peak, rest])]):
            for op in ("Log1p", "Exp", "Neg", "Abs"):
                if rest.op != op:
                    return False
                (rest,) = rest.inputs
            steps = [(x.op, x.inputs) for x in (gap, total, peak)]
            return rest is gap and steps == [(op, combiner.inputs) for op in ("Sub", "Add", "Max")]
    return False
