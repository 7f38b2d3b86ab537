"""Finds erf and erfc again in the rational approximations that XLA's front ends expand them to.

There are many of those, and they change with the version. So a candidate is judged by what it
computes: on a fine grid, at the extremes, and on both sides of every constant that it holds.
"""

from __future__ import annotations

import functools
import math

import ml_dtypes
import numpy as np

from hlo2graph import graph as g
from hlo2graph.graph import Node, Value
from hlo2graph.hlo.dtypes import BF16, F16, F32, F64, DType
from hlo2graph.optimize.driver import Rules
from hlo2graph.optimize.matching import cone, is_enclosed, number

rules = Rules()

# With these alone a function has few pieces, and they meet at constants that can be probed.
_PIECEWISE = {
    *("Add", "Sub", "Mul", "Div", "Reciprocal", "Neg", "Abs", "Exp", "Max", "Min", "Clip"),
    *("Fma", "Pow"),
    *("Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Where"),
}
_FEWEST_STEPS = 12  # no polynomial with fewer reaches the precision of an f32

# Each step is an op with the positions of its operands, or a number. Step 0 is the argument.
Program = tuple[tuple[str, tuple[int, ...]] | float, ...]


@rules.on("Where", "Div")
def error_function(node: Node) -> Value | None:
    x = _argument(node.output)
    if x is None or x.dtype != node.output.dtype or x.dtype not in (F32, F64):
        return None
    return _replaced(node, node.output, x, x)


@rules.on("Cast")
def error_function_of_halves(node: Node) -> Value | None:
    """For these, JAX computes in f32 with just the digits that the result keeps."""
    (y,), dtype = node.inputs, node.output.dtype
    if dtype not in (F16, BF16) or y.dtype != F32 or (x := _argument(y)) is None:
        return None
    is_widened = x.op == "Cast" and (x.dtype, x.inputs[0].dtype) == (F32, dtype)
    return _replaced(node, y, x, x.inputs[0]) if is_widened else None


def _replaced(node: Node, y: Value, x: Value, source: Value) -> Value | None:
    """`y` is computed from `x`, which holds the values of `source`."""
    inside = cone(node, x)
    if inside is None or len(inside) < _FEWEST_STEPS or not is_enclosed(node, x):
        return None
    program = _program(y, x)
    name = program and _recognise(program, x.dtype, source.dtype)
    return g.OPS[name](source) if name else None


def _argument(y: Value) -> Value | None:
    """erfc goes by |x| or by its sign, and erf is a quotient of polynomials in a clamped x."""
    match y:
        case Value("Where", [Value(_, [Value("Abs", [x]), _]), _, _]):
            return x
        case Value("Where", [Value("Less", [x, _]), Value("Sub", [_, tail]), same]) if same is tail:
            return x
        case Value("Div", [Value("Mul", factors), Value("Add")]):
            return next((y.inputs[0] for y in factors if y.op == "Clip"), None)
    return None


def _program(root: Value, x: Value) -> Program | None:
    positions: dict[Value, int] = {x: 0}
    steps: list[tuple[str, tuple[int, ...]] | float] = []
    stack = [root]
    while stack:
        y = stack.pop()
        if y in positions:
            continue
        if (constant := number(y)) is not None and y.dtype == x.dtype:
            steps.append(constant)
        elif y.op not in _PIECEWISE:
            return None
        elif pending := [z for z in y.inputs if z not in positions]:
            stack += [y, *pending]
            continue
        else:
            steps.append((y.op, tuple(positions[z] for z in y.inputs)))
        positions[y] = len(steps)
    return tuple(steps)


@functools.lru_cache(maxsize=64)
def _recognise(program: Program, dtype: DType, result: DType) -> str | None:
    """The function that the program gives, to the precision of `result`, if it runs in `dtype`."""
    info = ml_dtypes.finfo(result)
    with np.errstate(all="ignore"):
        if result == dtype:
            points = _probes([step for step in program if isinstance(step, float)], dtype)
            # Rounding x * x costs erfc's tail some digits.
            roundings, floor = 17 * np.clip(np.abs(points), 1, 10), 9 * float(info.tiny)
        else:
            points = np.arange(1 << 16, dtype=np.uint16).view(result).astype(dtype)
            roundings, floor = 1, max(float(info.smallest_subnormal), 1e-37)
        found = _run(program, points)
        for name, function in (("Erf", math.erf), ("Erfc", math.erfc)):
            wanted = np.array([function(point) for point in points.tolist()])
            tolerance = roundings * float(info.eps) * np.abs(wanted) + floor
            if np.all((np.abs(found - wanted) <= tolerance) | (np.isnan(found) & np.isnan(wanted))):
                return name
    return None


def _run(program: Program, points: np.ndarray) -> np.ndarray:
    values = [points]
    for step in program:
        if isinstance(step, float):
            values.append(np.array(step, points.dtype))
        else:
            function = g.OPS[step[0]].numpy or (lambda a, b, c: a * b + c)  # Fma has none
            values.append(function(*(values[i] for i in step[1])))
    return values[-1]


def _probes(constants: list[float], dtype: DType) -> np.ndarray:
    marks = np.abs(np.array(constants, dtype))
    marks = np.concatenate([marks, np.sqrt(marks), 1 / marks])
    sides = [np.nextafter(marks, dtype.type(end)) for end in (0, np.inf)]
    grid = [np.linspace(0, 28, 5601), np.geomspace(1e-30, 1e38, 273), [np.inf, np.nan]]
    points = np.concatenate([marks, *sides, *grid]).astype(dtype)
    return np.concatenate([points, -points])
