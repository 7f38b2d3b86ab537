"""OpenVINO compiles elementwise ops into one kernel, and fails if that runs out of registers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from hlo2graph import graph as g
from hlo2graph.graph import Graph, Node, Value
from hlo2graph.hlo.dtypes import F32, PRED
from hlo2graph.options import Options

_ROOM = 13  # AVX2 has 16 vector registers, and an op may take some for itself


class _Held(NamedTuple):
    """What a formula keeps in registers."""

    shared: frozenset[Value] = frozenset()  # the values that are read more than once
    waiting: int = 0  # the other operands that may be ready while one is computed, in any order


def split_formulas(graph: Graph, options: Options) -> Graph:
    held: dict[Value, _Held] = defaultdict(_Held)

    def holding(operands: Sequence[Value]) -> _Held:
        computed = {x for x in operands if x.const is None}
        own = frozenset(x for x in computed if g.uses(x) > 1)
        waiting = max(held[x].waiting for x in operands) + max(len(computed - own) - 1, 0)
        return _Held(own.union(*(held[x].shared for x in operands)), waiting)

    def step(node: Node, inputs: Sequence[Value]) -> Sequence[Value] | None:
        if node.op == "MatMul" and inputs[0].op == "Softmax":
            # An attention is one kernel too. It crashes on some of the ops that it would add to it.
            (y,) = g.apply(node, *inputs)
            held[y] = _Held(waiting=_ROOM + 1)
            return [y]
        if not node.traits.elementwise or not {x.dtype for x in inputs} <= {F32, PRED}:
            return None
        shared, waiting = holding(inputs)
        if len(shared) + waiting > _ROOM:
            inputs = [copied(x) if held[x] != _Held() else x for x in inputs]
        (y,) = g.apply(node, *inputs)
        held[y] = holding(inputs)
        return [y]

    return g.rewrite(graph, step=step)


def copied(x: Value) -> Value:
    """The same value, behind ops that it neither compiles in nor drops."""
    row = g.grouped(x, range(x.rank))
    longer = g.pad_axis(row, g.constant(0, x.dtype), 0, 0, 1)
    return g.Reshape(g.narrow(longer, 0, 0, row.shape[0]), shape=x.shape)
