"""Extra nodes where ONNX does not say what becomes of NaN, and fewer where inputs are trusted."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from hlo2graph import graph as g
from hlo2graph.graph import Graph, Node, Value
from hlo2graph.graph.evaluate import known_sizes
from hlo2graph.hlo import dtypes
from hlo2graph.hlo.dtypes import F32, S32
from hlo2graph.options import Options

_DROP_NAN = {"ReduceMax", "ReduceMin", "ArgMax", "ArgMin", "ScatterRows", "TopK", "MaxPool"}


def keep_nan(graph: Graph, *, options: Options, has_bitcast: bool) -> Graph:
    strict = options.strict

    def step(node: Node, inputs: tuple[Value, ...]) -> Sequence[Value] | None:
        if node.op == "TopK" and inputs[0].op == "TotalOrder" and not has_bitcast:
            source = inputs[0].inputs[0]
            return g.apply(node, _sort_key(source)) if source.dtype == F32 else None
        if node.op not in _DROP_NAN or not dtypes.is_float(inputs[0].dtype):
            return None
        y = _guarded(node, inputs, strict)
        return None if y is None else [y]

    wanted = any(node.op in _DROP_NAN and (strict or node.op != "MaxPool") for node in graph.walk())
    return g.rewrite(graph, step=step) if wanted and not options.trust_inputs else graph


def _guarded(node: Node, inputs: tuple[Value, ...], strict: bool) -> Value | None:
    x = inputs[0]

    def plain(*operands: Value) -> Value:
        return g.apply(node, *operands)[0]

    def is_number(x: Value) -> Value:
        return g.cast(g.Equal(x, x), S32)

    match node.op:
        case "ReduceMax" if x.op == "Abs":  # the sum is no less, and has the NaN
            return g.Min(plain(x), g.ReduceSum(x, **node.attrs))
        case "ReduceMax" | "ReduceMin":  # this sum is NaN only if an element is
            total = g.ReduceSum(g.Abs(x), **node.attrs)
            return g.Where(g.Equal(total, total), plain(x), total)
        case "ArgMax" | "ArgMin":
            total = g.ReduceSum(g.Abs(x), axes=[node.attrs["axis"]])
            return g.Where(g.Equal(total, total), plain(x), g.ArgMin(is_number(x), **node.attrs))
        case "MaxPool" if strict:  # it also gives the lowest finite value for -inf
            y = g.Where(plain(g.cast(x > -np.inf, F32)) < 1, -np.inf, plain(x))
            return g.Where(plain(g.cast(g.IsNaN(x), F32)) > 0, np.nan, y)
        case "ScatterRows" if node.attrs["reduction"] in ("Max", "Min"):
            _, rows, updates = inputs
            found = g.apply(node, is_number(x), rows, is_number(updates), reduction="Min")[0] < 1
            return g.Where(found, np.nan, plain(*inputs))
    return None


def _sort_key(x: Value) -> Value:
    """An f32 in the total order of an f32, with every NaN last.

    Each value moves one step toward zero, which makes room for NaN above infinity. Only below
    1.2e-38 may two values then tie.
    """
    x, info = x.inputs[2] if has_one_nan(x) else x, np.finfo(F32)
    has_one_zero = _has_one_zero(x)
    x = x.inputs[2] if has_one_zero else x
    key = g.Min(x * (1 - 2.0**-24), float(info.max))
    if not has_one_zero:
        key = g.Where(g.Equal(g.Reciprocal(x), -np.inf), -float(info.tiny) / 2, key)
    return g.Where(g.Equal(x, x), key, np.inf)


def has_one_nan(x: Value) -> bool:
    """Whether the program has made each NaN the usual one, as JAX does before it sorts."""
    match x:
        case Value("Where", [Value("IsNaN", [y]), nan, z]) if y is z or (
            _has_one_zero(z) and y is z.inputs[2]
        ):
            number = g.scalar(nan)
            return number is not None and bool(np.isnan(number) and not np.signbit(number))
    return False


def _has_one_zero(x: Value) -> bool:
    match x:
        case Value("Where", [Value("Equal", [y, zero]), same, z]) if y is z:
            return g.scalar(zero) == 0 == g.scalar(same)
    return False


def without_wrap_arounds(graph: Graph) -> Graph:
    """ONNX's gathers count a negative index from the end themselves."""

    def unwrapped(index: Value, size: g.Size) -> Value:
        match index:
            case Value("Reshape" | "Cast", [x]) if index.node and dtypes.is_signed(x.dtype):
                return g.apply(index.node, unwrapped(x, size))[0]
            case Value("Where", [Value("Less", [i, zero]), Value("Add", [j, count]), k]):
                known = known_sizes(count)
                is_size = known is not None and known.size == 1 and known.item() == size
                return i if i is j is k and g.scalar(zero) == 0 and is_size else index
        return index

    def step(node: Node, inputs: tuple[Value, ...]) -> Sequence[Value] | None:
        if node.op not in ("Gather", "GatherElements"):
            return None
        x, index = inputs
        return g.apply(node, x, unwrapped(index, x.shape[node.attrs["axis"]]))

    return g.rewrite(graph, step=step)
