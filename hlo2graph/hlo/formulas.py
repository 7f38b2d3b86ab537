"""The formulas by which JAX names a dimension, such as `2*b + floordiv(n^2, 3)`."""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable, Mapping

_VARIABLE = re.compile(r"\b[^\W\d]\w*+(?!\s*\()")
_OPERATIONS: dict[object, Callable[..., int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.USub: operator.neg,
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "max": max,
    "min": min,
}


def variables(formula: str | None) -> list[str]:
    return _VARIABLE.findall(formula or "")


def substituted(formula: str | None, sizes: Mapping[str, int | str]) -> str:
    return _VARIABLE.sub(lambda name: str(sizes.get(name[0], name[0])), formula or "")


def value(formula: str) -> int | None:
    """What a formula comes to; None if it has a variable left, or is no formula."""
    try:
        return _evaluate(ast.parse(formula.replace("^", "**").strip(), mode="eval").body)
    except (ArithmeticError, KeyError, RecursionError, SyntaxError, TypeError, ValueError):
        return None


def _evaluate(node: ast.expr) -> int:
    match node:
        case ast.Constant(value=int(number)):
            return number
        case ast.BinOp(left=ast.Constant(value=int(base)), op=ast.Pow(), right=power):
            return base ** min(max(_evaluate(power), 0), 64)
        case ast.BinOp(left=left, op=op, right=right):
            return _OPERATIONS[type(op)](_evaluate(left), _evaluate(right))
        case ast.UnaryOp(op=op, operand=operand):
            return _OPERATIONS[type(op)](_evaluate(operand))
        case ast.Call(func=ast.Name(id=name), args=args):
            return _OPERATIONS[name](*map(_evaluate, args))
    raise TypeError(node)
