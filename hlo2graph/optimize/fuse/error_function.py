"""Finds erf and erfc again in the rational approximations that XLA's front ends expand them to.

There are many of those, and they change with the version. So a candidate is judged by what it
computes: on a fine grid, at the extremes, and on both sides of every constant that it holds.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from hlo2graph import graph as g
from hlo2graph.graph import Node, Value
from hlo2graph.graph.evaluate import evaluate
from hlo2graph.hlo.dtypes import F32
from hlo2graph.optimize.driver import Rules
from hlo2graph.optimize.matching import cone, is_enclosed, number

rules = Rules()

# With these alone a function has few pieces, and they meet at constants that can be probed.
_PIECEWISE = {
    *("Add", "Sub", "Mul", "Div", "Reciprocal", "Neg", "Abs", "Exp", "Max", "Min", "Clip"),
    *("Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Where"),
}
_FEWEST_STEPS = 16

# Each step is an op with the positions of its operands, or a number. Step 0 is the argument.
Program = tuple[tuple[str, tuple[int, ...]] | float, ...]


@rules.on("Where", "Div")
def error_function(node: Node) -> Value | None:
    if node.output.dtype != F32 or (x := _argument(node)) is None or x.dtype != F32:
        return None
    inside = cone(node, x)
    if inside is None or len(inside) < _FEWEST_STEPS or not is_enclosed(node, x):
        return None
    program = _program(node.output, x)
    name = program and _recognise(program)
    return g.OPS[name](x) if name else None


def _argument(node: Node) -> Value | None:
    """erfc chooses a form by |x|, and erf is a quotient of polynomials in a clamped x."""
    match node.output:
        case Value("Where", [Value(_, [Value("Abs", [x]), _]), _, _]):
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
        if (constant := number(y)) is not None and y.dtype == F32:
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
def _recognise(program: Program) -> str | None:
    points = _probes([step for step in program if isinstance(step, float)])
    values = [g.constant(points)]
    for step in program:
        if isinstance(step, float):
            values.append(g.constant(step, F32))
            continue
        op, operands = step
        dtype = np.dtype(bool) if op.startswith(("Less", "Greater")) else F32
        node = Node(op, tuple(values[i] for i in operands), {}, [(dtype, points.shape)], None)
        values.append(g.constant(evaluate(node)))
    found = np.asarray(values[-1].const)
    for name, function in (("Erf", math.erf), ("Erfc", math.erfc)):
        wanted = np.array([function(point) for point in points.tolist()])
        # Rounding x * x costs erfc's tail some digits.
        tolerance = 2e-6 * np.abs(wanted) * np.clip(np.abs(points), 1, 10) + 1e-37
        if np.all((np.abs(found - wanted) <= tolerance) | (np.isnan(found) & np.isnan(wanted))):
            return name
    return None


def _probes(constants: list[float]) -> np.ndarray:
    with np.errstate(all="ignore"):
        marks = np.abs(np.array(constants, F32))
        marks = np.concatenate([marks, np.sqrt(marks), 1 / marks])
        sides = [np.nextafter(marks, np.float32(end)) for end in (0, np.inf)]
    grid = [np.linspace(0, 11, 2201), np.geomspace(1e-30, 1e38, 273), [np.inf, np.nan]]
    points = np.concatenate([marks, *sides, *grid]).astype(F32)
    return np.concatenate([points, -points])
