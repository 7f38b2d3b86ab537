"""Integers that depend only on a few small choices -> rows of a table.

The pivot of a small matrix is one of a few rows. So the order of rows that follows from it, which a
program finds in dozens of steps, can be computed beforehand for each.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hlo2graph import graph as g
from hlo2graph.graph import Graph, Node, Value, sizes
from hlo2graph.graph.builder import is_small
from hlo2graph.hlo.dtypes import PRED, S32, S64
from hlo2graph.optimize.simplify.indices import on_arrays

_MOST_CASES = 24  # each node is computed for every one, which bounds the time; 4! is 24
_TYPES = (PRED, S32, S64)


@dataclass(frozen=True)
class Table:
    choices: tuple[Value, ...]  # each is one integer, from 0 up
    array: np.ndarray  # with an axis for each choice, before those of the value
    steps: int = 0  # the nodes on the longest way from a choice


def tabulate(graph: Graph) -> Graph:
    tables: dict[Value, Table] = {}
    for node in graph.walk():
        fits = len(node.outputs) == 1 and node.output.dtype in _TYPES and is_small(node.output)
        if fits and (table := _derived(node, tables) or _choice(node)):
            tables[node.output] = table
    chosen: dict[Value, Value] = {}

    def step(node: Node, inputs: tuple[Value, ...]) -> Sequence[Value] | None:
        if len(node.outputs) != 1 or (table := tables.get(node.output)) is None:
            return None
        if table.steps == 0:
            (y,) = g.apply(node, *inputs)
            chosen[node.output] = g.Reshape(y, shape=())
            return [y]
        if table.steps <= 2 * len(table.choices) and table.choices:
            return None
        y = g.constant(table.array)
        for choice in table.choices:
            y = g.Gather(y, chosen[choice], axis=0)
        return [y]

    return g.rewrite(graph, step=step) if any(t.steps > 2 for t in tables.values()) else graph


def _choice(node: Node) -> Table | None:
    y = node.output
    if node.op in ("ArgMax", "ArgMin"):
        count = node.inputs[0].shape[node.attrs["axis"]]
    elif node.op == "Cast" and node.inputs[0].dtype == PRED:
        count = 2
    else:
        return None
    if not isinstance(count, int) or count > _MOST_CASES or sizes.product(y.shape) != 1:
        return None
    return Table((y,), np.arange(count, dtype=y.dtype).reshape(count, *sizes.static(y.shape)))


def _derived(node: Node, tables: dict[Value, Table]) -> Table | None:
    if not all(x in tables or (x.const is not None and x.dtype in _TYPES) for x in node.inputs):
        return None
    if node.has_symbolic_attrs:
        return None
    operands = [tables.get(x) or Table((), np.asarray(x.const)) for x in node.inputs]
    counts = {y: n for t in operands for y, n in zip(t.choices, t.array.shape, strict=False)}
    if not any(x in tables for x in node.inputs) or math.prod(counts.values()) > _MOST_CASES:
        return None
    array = np.empty((*counts.values(), *sizes.static(node.output.shape)), node.output.dtype)
    for case in np.ndindex(*counts.values()):
        taken = dict(zip(counts, case, strict=True))
        arrays = [t.array[(*(taken[y] for y in t.choices), ...)] for t in operands]
        if (result := on_arrays(node, arrays)) is None:
            return None
        array[case] = result
    choices = list(counts)
    for axis in reversed(range(len(choices))):
        if np.all(array == array.take([0], axis)):
            array = np.asarray(array.take(0, axis))
            del choices[axis]
    return Table(tuple(choices), array, 1 + max(t.steps for t in operands))
