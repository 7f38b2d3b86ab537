"""Extra nodes where onnxruntime loses -0, or the digits of a tiny value."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from hlo2graph import graph as g
from hlo2graph.graph import Graph, Node, Value
from hlo2graph.graph.expansions.functions import sine_and_cosine
from hlo2graph.graph.expansions.table import EXPANSIONS
from hlo2graph.hlo import dtypes
from hlo2graph.hlo.dtypes import F64
from hlo2graph.options import Options

_KEEP_SMALL = g.MOVES | {
    *("Add", "Sub", "Mul", "Div", "Neg", "Abs", "Cast", "Sqrt", "Max", "Min", "Clip")
}
_MAGNIFY = {"Reciprocal": 0, "Div": 1, "Log": 0, "Pow": 0, "BitCast": 0}  # and which operand


def keep_small_values(graph: Graph, options: Options) -> Graph:
    """In onnxruntime, Where turns -0 into 0, and a small Sigmoid, Sin or Cos has few right digits.

    That matters where a later step magnifies the value. `strict` assumes that one always does.
    """
    magnified: set[Value] = set()
    faulty = set()
    for node in reversed(list(graph.walk())):
        if node.op in _MAGNIFY:
            magnified.add(node.inputs[_MAGNIFY[node.op]])
        matters = options.strict or not magnified.isdisjoint(node.outputs)
        if matters and node.op in _KEEP_SMALL:
            magnified.update(node.inputs)
        if matters and _loses_small_values(node):
            faulty.add(node)

    def step(node: Node, inputs: tuple[Value, ...]) -> Sequence[Value] | None:
        if node not in faulty:
            return None
        if node.op == "Sigmoid":
            return [EXPANSIONS["Sigmoid"](*inputs)]
        if node.op != "Where":
            return [sine_and_cosine(*inputs)[node.op == "Cos"]]
        condition, a, b = inputs  # Xor, because onnxruntime would undo a Not
        return [g.Where(condition ^ True, 1, a) * g.Where(condition, 1, b)]

    return g.rewrite(graph, step=step) if faulty else graph


def _loses_small_values(node: Node) -> bool:
    if node.op != "Where":
        return node.op == "Sigmoid" or (node.op in ("Sin", "Cos") and node.output.dtype == F64)
    x = node.inputs[1]
    if not dtypes.is_float(x.dtype) or x.op == "Abs":
        return False
    return (number := g.scalar(x)) is None or (number == 0 and bool(np.signbit(number)))
