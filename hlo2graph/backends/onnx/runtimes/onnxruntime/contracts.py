"""What onnxruntime's kernels do not promise, and the form that is used where that would show."""

from __future__ import annotations

import numpy as np

from hlo2graph import graph as g
from hlo2graph.backends.onnx.runtimes.onnxruntime import fusions
from hlo2graph.graph import Graph, Node, Value, contracts
from hlo2graph.graph.contracts import Contract
from hlo2graph.graph.expansions.functions import sine_and_cosine
from hlo2graph.graph.needs import Need
from hlo2graph.hlo import dtypes
from hlo2graph.hlo.dtypes import F64
from hlo2graph.options import Options


def _is_f64(node: Node) -> bool:
    return node.output.dtype == F64


def _may_choose_minus_zero(node: Node) -> bool:
    x = node.inputs[1]
    if not dtypes.is_float(x.dtype) or x.op == "Abs":
        return False
    return (number := g.scalar(x)) is None or (number == 0 and bool(np.signbit(number)))


def _signed_choice(node: Node, condition: Value, a: Value, b: Value) -> Value:
    return g.Where(condition ^ True, 1, a) * g.Where(condition, 1, b)  # it would undo a Not


CONTRACTS = [
    # It is right to 1e-7, is 0 below -18, and reaches 1 + 1e-7.
    Contract("Sigmoid", Need.TAILS | Need.RANGE, contracts.expanded),
    Contract("Tanh", Need.RANGE, lambda _, x: g.Clip(g.Tanh(x), -1, 1), lambda n: not _is_f64(n)),
    # Near their zeros they are right to 1e-16.
    Contract("Sin Cos", Need.TAILS, lambda n, x: sine_and_cosine(x)[n.op == "Cos"], _is_f64),
    Contract("Where", Need.SIGN, _signed_choice, _may_choose_minus_zero),
]


def keep(graph: Graph, options: Options) -> Graph:
    return contracts.keep(graph, [*CONTRACTS, *fusions.CONTRACTS], strict=options.strict)
