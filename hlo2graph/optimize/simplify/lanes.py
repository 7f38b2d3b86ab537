"""Equal ops on several small arrays -> one op on a vector that holds them all.

The three components of a cross product, or two draws of random bits, take the same steps. Joining
the operands and parting the results costs kernels too, so only what pays for that is merged. The
pass of `moves` then removes the parting and joining between one merged op and the next.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hlo2graph import graph as g
from hlo2graph.graph import Graph, Node, Value, sizes
from hlo2graph.graph.rewrite import Replayer
from hlo2graph.optimize.matching import LIGHT, is_light
from hlo2graph.optimize.simplify import moves

# These round correctly, so an element's result does not depend on its place in the vector.
ROUND_ALIKE = {
    *("Add", "Sub", "Mul", "Div", "Neg", "Abs", "Max", "Min", "Relu", "Floor", "Ceil", "Cast"),
    *("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN", "Where"),
    *("Not", "And", "Or", "Xor", "BitwiseAnd", "BitwiseOr", "BitwiseXor"),
    *("ShiftLeft", "ShiftRight", "BitCast"),
}
_MARGIN = 2  # kernels, by which the estimate for a family may be wrong
_ROUNDS = 3  # of dropping what does not pay; later ones find next to nothing


@dataclass(eq=False)
class Operand:
    """One operand of all the nodes in a group."""

    values: list[Value]
    alone: float  # the cost of joining them, less that of the moves which that replaces
    maker: Group | None = None  # the group that makes them all
    linked: float = 0.0  # the cost if that group is merged too

    @property
    def cost(self) -> float:
        return self.linked if self.maker and self.maker.merged else self.alone


@dataclass(eq=False)
class Group:
    nodes: list[Node]
    operands: list[Operand] = field(default_factory=list)
    readers: list[Operand] = field(default_factory=list)  # of merged groups
    parts: list[Value] = field(default_factory=list)  # the values that are read from its results
    merged: bool = True


def merge(graph: Graph) -> Graph:
    groups: dict[Node, list[Node]] = {}
    ordered = _planned(graph, groups)
    results: dict[Node, Value] = {}

    def step(node: Node, _: tuple[Value, ...]) -> Sequence[Value] | None:
        if node in groups and node not in results:
            nodes = groups[node]
            operands = [[*map(replayer.lookup, member.inputs)] for member in nodes]
            results.update(zip(nodes, _as_one(nodes, operands), strict=True))
        return [results[node]] if node in groups else None

    if not groups:
        return graph
    replayer = Replayer(step, Counter(graph.reads()))
    return g.rebuild(graph, graph.inputs, lambda *inputs: replayer.run(ordered, inputs))


def _as_one(nodes: list[Node], operands: list[list[Value]]) -> Iterator[Value]:
    shapes = [sizes.static(node.output.shape) for node in nodes]

    def joined(*xs: Value) -> Value:
        if _is_one_number(xs):
            return xs[0] if xs[0].rank < 2 else g.Reshape(xs[0], shape=())
        pairs = list(zip(xs, shapes, strict=True))
        if all(x.const is not None and not x.name for x in xs):
            arrays = [np.broadcast_to(np.asarray(x.const), shape) for x, shape in pairs]
            return g.constant(np.concatenate(arrays, None))
        flat = (g.Reshape(g.Expand(x, shape=shape), shape=[math.prod(shape)]) for x, shape in pairs)
        return g.Concat(*flat, axis=0)

    (whole,) = g.apply(nodes[0], *map(joined, *operands))
    edges = [0, *itertools.accumulate(map(math.prod, shapes))]
    whole = g.Expand(whole, shape=edges[-1:])
    for shape, (start, stop) in zip(shapes, itertools.pairwise(edges), strict=True):
        yield g.Reshape(g.narrow(whole, 0, start, stop), shape=shape)


def _is_one_number(xs: Sequence[Value]) -> bool:
    return len(set(xs)) == 1 and sizes.product(xs[0].shape) == 1


def _planned(graph: Graph, groups: dict[Node, list[Node]]) -> Graph:
    """The graph in an order in which each group's operands are ready. Notes the groups."""
    nodes = []
    for node in graph.nodes:
        if node.graphs:
            graphs = tuple(_planned(inner, groups) for inner in node.graphs)
            edited = Node(node.op, node.inputs, node.attrs | {"graphs": graphs}, [], node.origin)
            edited.outputs, node = node.outputs, edited
        nodes.append(node)
    if not any(node.attrs.get("defines") for node in nodes):  # a size is read through attributes
        plan = Plan(nodes, graph.outputs)
        if chosen := plan.chosen():
            groups.update((node, group.nodes) for group in chosen for node in group.nodes)
            nodes.sort(key=plan.levels.__getitem__)
    return dataclasses.replace(graph, nodes=nodes)


class Plan:
    """The groups in one list of nodes. Those at one distance from the inputs are independent."""

    def __init__(self, nodes: list[Node], outputs: Sequence[Value]) -> None:
        self.elements = moves.Elements()
        self.levels: dict[Node, int] = {}  # odd for a move
        made: dict[Value, int] = {}
        self.shares: dict[Value, float] = defaultdict(float)  # the cost of the moves that make it
        self.loose = Counter(outputs)  # the reads by nodes that are neither merged nor moves
        reads = Counter(itertools.chain(outputs, *map(Node.reads, nodes)))
        alike: dict[Any, list[Node]] = defaultdict(list)
        for node in nodes:
            level = max((made.get(x, 0) for x in node.reads()), default=0) | 1
            moved = self.elements.through(node, node.inputs) if moves.is_fixed_move(node) else None
            self.levels[node] = level + (moved is None)
            made.update(dict.fromkeys(node.outputs, self.levels[node]))
            if moved is not None:
                price = moves.cost(node) + sum(self.shares[x] for x in node.inputs)
                self.elements.moved[node.output] = moved
                self.shares[node.output] = price / max(1, reads[node.output])
                continue
            self.loose.update(node.reads())
            if node.op in ROUND_ALIKE and all(map(is_light, (node.output, *node.inputs))):
                kinds = [(x.dtype, self._first_op(x)) for x in node.inputs]
                alike[level, node.op, node.output.dtype, *kinds].append(node)
        self.groups = [Group(run) for same in alike.values() for run in _runs(same) if run[1:]]
        self.group_of: dict[Node | None, Group] = {
            node: group for group in self.groups for node in group.nodes
        }
        self.makers: dict[Value, set[Group]] = defaultdict(set)

    def _first_op(self, x: Value) -> str:
        first = self.elements.owners(self.elements[x].ravel()[:1])
        return first[0].op if first[0].op in ROUND_ALIKE or first[0].const is not None else ""

    def chosen(self) -> list[Group]:
        """Merge all, drop each group that costs more than it saves, then each such family."""
        for x in self.loose if self.groups else ():
            for owner in self.elements.owners(self.elements[x]) if is_light(x) else ():
                if owner.node in self.group_of:
                    self.makers[x].add(self.group_of[owner.node])
            for group in self.makers[x]:
                group.parts.append(x)
        for group in self.groups:
            columns = zip(*(node.inputs for node in group.nodes), strict=True)
            group.operands = [self._operand(group, list(values)) for values in columns]
            self.loose.subtract(x for node in group.nodes for x in node.inputs)
        for group in [*self.groups, *self.groups[::-1]] * _ROUNDS:
            if group.merged and self._saved(group) + self._saved_around(group) <= 0:
                self._drop(group)
        for family in _families([group for group in self.groups if group.merged]):
            if sum(map(self._saved, family)) <= _MARGIN:
                for group in family:
                    self._drop(group)
        return [group for group in self.groups if group.merged]

    def _operand(self, group: Group, values: list[Value]) -> Operand:
        if _is_one_number(values) or all(x.const is not None for x in values):
            return Operand(values, 0)
        pairs = zip(values, (sizes.static(node.output.shape) for node in group.nodes), strict=True)
        wanted = [np.broadcast_to(self.elements[x], shape) for x, shape in pairs]
        numbers = np.concatenate(wanted, None)
        owners, freed = self.elements.owners(numbers), sum(self.shares[x] for x in values)

        def picking(sources: Sequence[Value]) -> float:
            whole = np.concatenate([self.elements[x] for x in sources], None)
            return 0 if np.array_equal(whole, numbers) else moves.gather_cost(numbers.shape)

        flattening = moves.SHARED * sum(x.rank != 1 and x.const is None for x in owners)
        operand = Operand(values, (len(owners) > 1) + flattening + picking(owners) - freed)
        maker, *others = {self.group_of.get(x.node) for x in owners}
        if maker and not others:
            operand.maker = maker
            operand.linked = picking([node.output for node in maker.nodes]) - freed
            maker.readers.append(operand)
        return operand

    def _parting(self, x: Value) -> float:
        """What it costs to read `x` from a merged result, beyond what it costs now."""
        return (1 - min(self.shares[x], 2)) / len(self.makers[x])

    def _saved(self, group: Group) -> float:
        kernels = (len(group.nodes) - 1) * moves.cost(group.nodes[0])
        parting = sum(self._parting(x) for x in group.parts if self.loose[x] > 0)
        return kernels - parting - sum(operand.cost for operand in group.operands)

    def _saved_around(self, group: Group) -> float:
        """What merging a group saves its merged neighbours."""
        read = {x for operand in group.operands for x in operand.values if self.loose[x] <= 0}
        before = sum(self._parting(x) for x in read for maker in self.makers[x] if maker.merged)
        return before + sum(operand.alone - operand.linked for operand in group.readers)

    def _drop(self, group: Group) -> None:
        group.merged = False
        for operand in group.operands:
            self.loose.update(operand.values)
            operand.linked = operand.alone


def _runs(nodes: list[Node]) -> Iterator[list[Node]]:
    """The nodes in runs whose results together are still light."""
    run: list[Node] = []
    total = 0
    for node in nodes:
        count = math.prod(sizes.static(node.output.shape))
        if total + count > LIGHT:
            yield run
            run, total = [], 0
        run.append(node)
        total += count
    yield run


def _families(groups: list[Group]) -> Iterator[list[Group]]:
    """The sets of groups that hand each other their results."""
    neighbours: dict[Group, list[Group]] = {group: [] for group in groups}
    for group in groups:
        for maker in (operand.maker for operand in group.operands):
            if maker is not None and maker in neighbours:
                neighbours[group].append(maker)
                neighbours[maker].append(group)
    for group in groups:
        family, stack = [], [group]
        while stack:
            if (top := stack.pop()) in neighbours:
                family.append(top)
                stack += neighbours.pop(top)
        if family:
            yield family
