"""A chain of moves on small arrays -> the one or two moves that give the same elements.

Picking an element, reshaping it and stacking it each cost a kernel, as arithmetic does. So every
element gets a number, the moves are done on those numbers, and the result is fetched directly.
"""

from __future__ import annotations

import bisect
import functools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from hlo2graph import graph as g
from hlo2graph.graph import Graph, Node, Value, sizes
from hlo2graph.graph.builder import current
from hlo2graph.graph.evaluate import SMALL
from hlo2graph.hlo.dtypes import S64
from hlo2graph.optimize.matching import is_light
from hlo2graph.optimize.simplify.indices import on_arrays
from hlo2graph.optimize.simplify.splits import cuts_in

Plan: TypeAlias = tuple[float, Callable[[], Value]]  # a cost, and what traces the value

# A slice is mostly one of several, which become one Split.
_COSTS = {"Slice": 0.7, "Where": 3.0, "Pad": 2.0, "DynamicUpdateSlice": 2.0, "ScatterRows": 3.0}
_LONE_SLICE = 1.5
SHARED = 0.7  # of a flat copy, which other readers of the same array use too


def cost(node: Node) -> float:
    """The time of a node on small arrays in onnxruntime, in that of one addition."""
    if node.op == "Gather" and is_light(node.output):
        pieces = node.output.shape[: node.attrs["axis"]] + node.inputs[1].shape
        return gather_cost(sizes.static(pieces))
    return _COSTS.get(node.op, 1.0)


def gather_cost(pieces: Sequence[int]) -> float:
    return max(1.0, math.prod(pieces) / SMALL)


def is_fixed_move(node: Node) -> bool:
    """Whether each element of a light result is a copy from a place that is known."""
    if len(node.outputs) != 1 or not (node.traits.moves or node.attrs.get("reduction") == "set"):
        return False
    indices = (x for i, x in enumerate(node.inputs) if i in node.traits.indices)
    if not all(x.const is not None for x in indices):
        return False
    if node.has_symbolic_attrs:
        return False
    return all(map(is_light, (*node.inputs, node.output)))


class Elements:
    """Numbers the elements of arrays, and follows those numbers through moves."""

    def __init__(self) -> None:
        self.sources: list[Value] = []
        self.firsts = [0]
        self.own: dict[Value, np.ndarray] = {}
        self.moved: dict[Value, np.ndarray] = {}

    def __getitem__(self, x: Value) -> np.ndarray:
        return self.moved[x] if x in self.moved else self.numbered(x)

    def numbered(self, x: Value) -> np.ndarray:
        """The numbers of `x` as a source."""
        if x not in self.own:
            shape, first = sizes.static(x.shape), self.firsts[-1]
            self.sources.append(x)
            self.firsts.append(first + math.prod(shape))
            self.own[x] = np.arange(first, self.firsts[-1]).reshape(shape)
        return self.own[x]

    def through(self, node: Node, inputs: Sequence[Value]) -> np.ndarray | None:
        """The numbers in the result of a fixed move."""
        indices = node.traits.indices
        arrays = [np.asarray(x.const) if i in indices else self[x] for i, x in enumerate(inputs)]
        return on_arrays(node, arrays)

    def owners(self, numbers: np.ndarray) -> list[Value]:
        """The sources of these elements, in the order that they first occur."""
        found: dict[Value, None] = {}
        low = high = 0
        for number in numbers.ravel().tolist():
            if not low <= number < high:
                place = bisect.bisect(self.firsts, number) - 1
                low, high = self.firsts[place : place + 2]
                found[self.sources[place]] = None
        return list(found)

    def plans(self, numbers: np.ndarray) -> Iterator[Plan]:
        """The ways to fetch these elements from their sources."""
        owners = self.owners(numbers)
        constants = [x for x in owners if x.const is not None and not x.name]
        arrays = {x: self.own[x] for x in owners}
        if constants and not np.array_equal(np.concatenate([*arrays.values()], None), numbers.flat):
            pool = np.concatenate([arrays.pop(x) for x in constants], None)
            values = np.concatenate([np.asarray(x.const) for x in constants], None)
            used = np.isin(pool, numbers)
            arrays[g.constant(values[used])] = pool[used]
        if len(arrays) == 1:
            ((x, own),) = arrays.items()
            yield from _picks(lambda: x, own, numbers)
            return
        for shapes, axis in _joins(list(arrays.values())):
            pairs = list(zip(arrays, shapes, strict=True))
            price = 1 + SHARED * sum(x.shape != shape and x.const is None for x, shape in pairs)
            whole = np.concatenate([arrays[x].reshape(shape) for x, shape in pairs], axis)
            for more, trace in _picks(functools.partial(_joined, pairs, axis), whole, numbers):
                yield price + more, trace


def _joined(parts: list[tuple[Value, tuple[int, ...]]], axis: int) -> Value:
    return g.Concat(*(g.Reshape(x, shape=shape) for x, shape in parts), axis=axis)


def _joins(parts: list[np.ndarray]) -> Iterator[tuple[list[tuple[int, ...]], int]]:
    """Shapes in which arrays can be concatenated, and the axis: flat, or as they are."""
    yield [(part.size,) for part in parts], 0
    if len({part.ndim for part in parts}) == 1 and parts[0].ndim > 1:
        for axis in range(parts[0].ndim):
            if len({g.replaced(part.shape, axis) for part in parts}) == 1:
                yield [part.shape for part in parts], axis


def _picks(source: Callable[[], Value], own: np.ndarray, wanted: np.ndarray) -> Iterator[Plan]:
    """The ways to get elements from one array, whose numbers are `own`."""
    if np.array_equal(own.ravel(), wanted.ravel()):
        yield float(own.shape != wanted.shape), lambda: g.Reshape(source(), shape=wanted.shape)
        return
    order = np.argsort(own, None)
    places = np.asarray(order[np.searchsorted(own.ravel(), wanted, sorter=order)])

    def gather(shape: Sequence[int], at: np.ndarray, axis: int) -> Value:
        return g.Gather(g.Reshape(source(), shape=shape), g.constant(at, S64), axis=axis)

    first, stop = int(places.flat[0]), int(places.flat[0]) + places.size
    if own.ndim == 1 and places.size > 1 and np.array_equal(places, np.arange(first, stop)):
        yield _COSTS["Slice"], lambda: g.narrow(source(), 0, first, stop)
    for axis in range(own.ndim if own.ndim > 1 else 0):
        after = own.ndim - axis - 1
        if (rank := wanted.ndim - axis - after) < 0:
            break
        along = np.asarray(np.unravel_index(places, own.shape)[axis])
        at = along[(0,) * axis + (...,) + (0,) * after]
        if at.ndim == rank and at.size <= SMALL and np.array_equal(own.take(at, axis), wanted):
            price = gather_cost(wanted.shape[: axis + rank])
            yield price, functools.partial(gather, own.shape, at, axis)
    if wanted.size <= SMALL:  # more would take longer, and more room, than moving blocks does
        yield 1 + SHARED * (own.ndim != 1), functools.partial(gather, [own.size], places, 0)


def shorten(graph: Graph) -> Graph:
    fixed = {node for node in graph.walk() if is_fixed_move(node)}
    reads = Counter(graph.reads())
    wanted = reads - Counter(x for node in fixed for x in node.data)  # by what is no such move
    split = {piece for cut in cuts_in(graph) for piece in cut.pieces}  # one kernel gives them all
    # What a value's moves cost, shared among its readers: about what bypassing them saves.
    shares: dict[Value, float] = {}

    def step(node: Node, inputs: tuple[Value, ...]) -> Sequence[Value] | None:
        if node not in fixed:
            return None
        # A loop's body numbers afresh, so that no work from outside is pulled in. `deep` looks
        # through all moves; `near` stops at a concatenation, and at what is needed anyway.
        seen = current().scopes[-1].seen
        deep, near = seen.get("elements") or seen.setdefault("elements", (Elements(), Elements()))
        own = 0 if node.output in split else cost(node)
        if node.op == "Slice" and sizes.product(node.output.shape) == 1:
            own = _LONE_SLICE  # one element is best gathered in the shape that its reader wants
        price = own + sum(shares.get(x, 0) for x in inputs if x in deep.moved)
        best: Plan = price, lambda: g.apply(node, *inputs)[0]
        found = [view.through(node, inputs) for view in (deep, near)]
        may_gain = node.output in wanted and (price > min(own, 1) or len(node.data) > 1)
        for view, numbers in zip((deep, near), found, strict=True):
            if may_gain and numbers is not None:
                below = sum(shares.get(x, 0) for x in view.owners(numbers)) if view is near else 0
                plans = ((price + below, trace) for price, trace in view.plans(numbers))
                best = min([best, *plans], key=lambda plan: plan[0])
        y = best[1]()
        if y.const is None and y not in deep.own and found[0] is not None and found[1] is not None:
            deep.moved[y] = found[0]
            shares[y] = 0 if node.output in wanted else best[0] / reads[node.output]
            if len(node.data) == 1 and y not in near.own and node.output not in wanted:
                near.moved[y] = found[1]
        return [y]

    chained = any(x.node in fixed for node in fixed for x in node.inputs)
    return g.rewrite(graph, step=step) if chained else graph
