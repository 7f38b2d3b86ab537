"""Applies a computation of scalars to whole arrays, and finds out what such a computation does."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from hlo2graph import graph as g
from hlo2graph.graph import Graph, Value
from hlo2graph.hlo import Computation, Instruction, dtypes, leaves, markers
from hlo2graph.hlo.dtypes import DType
from hlo2graph.lowering import associativity
from hlo2graph.lowering.registry import ELEMENTWISE, Function, flatten, result_shape

KEEP_A_SCALAR = {"reshape", "broadcast", "transpose"}
_WIRING = {
    "parameter",
    "constant",
    "tuple",
    "get-tuple-element",
    "call",
    "fusion",
    "copy",
    "bitcast",
}
_TRUTH_TABLES = {(0, 0, 0, 1): "Min", (0, 1, 1, 1): "Max"}
_MONOIDS = {"Add": "Add", "Mul": "Mul", "Max": "Max", "Min": "Min", "Or": "Max", "And": "Min"}


def each(function: Function, *arrays: Value) -> list[Value]:
    """The results of `function` on each element of arrays that broadcast."""
    shape = g.broadcast_shapes(*(x.shape for x in arrays))
    if is_elementwise(function.computation):
        return [g.Expand(y, shape=shape) for y in flatten(function.on_arrays(*arrays))]
    # It loops or branches in its own way for each element, so there is no vectorised form.
    count = g.sizes.product(shape)
    flat = [g.Reshape(g.Expand(x, shape=shape), shape=[count]) for x in arrays]

    def one(i: Value) -> list[Value]:
        return flatten(function(*(g.Gather(x, i, axis=0) for x in flat)))

    return [g.Reshape(y, shape=shape) for y in g.for_loop(count, one, [])]


def is_elementwise(computation: Computation) -> bool:
    return all(
        (op.opcode in ELEMENTWISE or op.opcode in KEEP_A_SCALAR or _only_wires(op))
        and all(shape.rank == 0 for shape in leaves(op.shape))
        and all(map(is_elementwise, op.called))
        for op in computation.instructions
    )


def _only_wires(op: Instruction) -> bool:
    return op.opcode in _WIRING or op.attributes.get("target") in markers.ANNOTATIONS


def parameter_types(function: Function) -> list[DType]:
    return [result_shape(parameter).dtype for parameter in function.computation.parameters]


def traced(function: Function) -> Graph:
    """The graph of a computation on scalars, which is not added to the graph being built."""
    inputs = [Value(dtype, ()) for dtype in parameter_types(function)]
    return g.prune(g.trace(lambda *xs: flatten(function(*xs)), inputs))


def monoids(combiner: Function) -> list[str] | None:
    """For a combiner that is just Add, Mul, Max, Min or "set" on each operand: those names."""
    if parameter_types(combiner) == [dtypes.PRED] * 2:  # PyTorch/XLA spells these at length
        table = probe(combiner, [np.array([0, 0, 1, 1]), np.array([0, 1, 0, 1])])
        if table and (name := _TRUTH_TABLES.get(tuple(table[0].tolist()))):
            return [name]
    graph = traced(combiner)
    count = len(graph.outputs)
    found = list(map(_monoid, graph.outputs, graph.inputs[:count], graph.inputs[count:]))
    return None if "" in found else found


def _monoid(y: Value, old: Value, new: Value) -> str:
    if dtypes.is_complex(y.dtype) and y.op == "Complex":
        parts = [{x.inputs for x in part.inputs} for part in y.inputs if part.op == "Add"]
        named = [{x.op for x in part.inputs} for part in y.inputs]
        adds = parts == [{(old,), (new,)}] * 2 and named == [{"Real"}, {"Imag"}]
        return "Add" if adds else ""
    operands = set(y.inputs)
    if y.op == "Cast" and y.inputs[0].dtype == dtypes.F32 and dtypes.is_float(y.dtype):
        y = y.inputs[0]  # how XLA's CPU backend writes a step in a narrow float
        operands = {x.inputs[0] if x.op == "Cast" else x for x in y.inputs}
    return "set" if y is new else _MONOIDS.get(y.op, "") if operands == {old, new} else ""


def probe(function: Function, arrays: Sequence[np.ndarray]) -> list[np.ndarray] | None:
    """The results of a computation on a few elements, if constant folding can tell them."""
    pairs = zip(arrays, parameter_types(function), strict=True)
    graph = g.trace(lambda: each(function, *(g.constant(x, dtype) for x, dtype in pairs)), [])
    results = [y.const for y in graph.outputs if y.const is not None]
    return results if len(results) == len(graph.outputs) else None


def is_associative(combiner: Function) -> bool:
    return associativity.is_associative(traced(combiner))
