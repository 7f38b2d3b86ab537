"""Extra nodes where the ONNX standard does not say what becomes of NaN, and XLA does."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from hlo2graph import graph as g
from hlo2graph.graph import Graph, Node, Value
from hlo2graph.hlo import dtypes
from hlo2graph.hlo.dtypes import F32, F64, S32

_DROP_NAN = {"ReduceMax", "ReduceMin", "ArgMax", "ArgMin", "ScatterRows", "TopK", "MaxPool"}


def keep_nan(graph: Graph, *, strict: bool, has_bitcast: bool) -> Graph:
    def step(node: Node, inputs: tuple[Value, ...]) -> Sequence[Value] | None:
        if node.op == "TopK" and inputs[0].op == "TotalOrder" and not has_bitcast:
            source = inputs[0].inputs[0]
            return g.apply(node, _sort_key(source)) if source.dtype == F32 else None
        if node.op not in _DROP_NAN or not dtypes.is_float(inputs[0].dtype):
            return None
        y = _guarded(node, inputs, strict)
        return None if y is None else [y]

    wanted = any(node.op in _DROP_NAN and (strict or node.op != "MaxPool") for node in graph.walk())
    return g.rewrite(graph, step=step) if wanted else graph


def _guarded(node: Node, inputs: tuple[Value, ...], strict: bool) -> Value | None:
    x = inputs[0]

    def plain(*operands: Value) -> Value:
        return g.apply(node, *operands)[0]

    def nan(x: Value) -> Value:
        return g.cast(g.IsNaN(x), S32)

    match node.op:
        case "ReduceMax" | "ReduceMin":
            return g.Where(g.ReduceMax(nan(x), **node.attrs) > 0, np.nan, plain(x))
        case "ArgMax" | "ArgMin":
            found = g.ReduceMax(nan(x), axes=[node.attrs["axis"]]) > 0
            return g.Where(found, g.ArgMax(nan(x), **node.attrs), plain(x))
        case "MaxPool" if strict:  # it also gives the lowest finite value for -inf
            y = g.Where(plain(g.cast(x > -np.inf, F32)) < 1, -np.inf, plain(x))
            return g.Where(plain(g.cast(g.IsNaN(x), F32)) > 0, np.nan, y)
        case "ScatterRows" if node.attrs["reduction"] in ("Max", "Min"):
            _, rows, updates = inputs
            found = g.apply(node, nan(x), rows, nan(updates), reduction="Max")[0] > 0
            return g.Where(found, np.nan, plain(*inputs))
    return None


def _sort_key(x: Value) -> Value:
    """An f64 in the total order of an f32, with every NaN last. It has room for more places."""
    key = g.Clip(g.cast(x, F64), -1e300, 1e300) + g.cast(g.Sign(g.Reciprocal(x)), F64) * 1e-300
    return g.Where(g.IsNaN(x), np.inf, key)
