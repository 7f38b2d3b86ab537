"""A graph as steps, where a step may be one node or a whole call of a module."""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from hlo2graph.backends.torch.layers.model import Model
from hlo2graph.backends.torch.members import Member
from hlo2graph.graph import Graph, Node, Value, sizes

Datum: TypeAlias = Value | sizes.Var


@dataclass(eq=False)
class Step:
    kind: Hashable  # what it does, whatever the sizes
    reads: list[Datum]
    makes: list[Datum]
    home: Member | None = None  # the module that it calls, or whose weights it reads
    node: Node | None = None  # without one, it is a call of `home`, which runs `steps`
    steps: list[Step] = field(default_factory=list)
    bodies: list[list[Step]] = field(default_factory=list)  # one for each of the node's graphs

    @property
    def is_call(self) -> bool:
        return self.home is not None and (self.node is None or self.home.is_layer)

    @property
    def defines_sizes(self) -> bool:
        return not all(isinstance(x, Value) for x in self.makes)


class Steps:
    """Arithmetic on weights alone is no step: whoever reads its result repeats it."""

    def __init__(self, model: Model) -> None:
        self._model, self._uses = model, model.uses
        weights = {*model.homes, *(x for use in self._uses.all for x in use.sources)}
        self.derived = {
            x
            for x, leaves in self._uses.leaves.items()
            if not x.node or not leaves or not weights.isdisjoint(leaves)
        }

    def of(self, graph: Graph) -> list[Step]:
        nodes = [node for node in graph.nodes if node not in self._uses.covered]
        nodes = [node for node in nodes if not (node.outputs and node.output in self.derived)]
        plain = (node for node in nodes if node not in self._uses.calls)
        readers = Counter(x for node in plain for x in self._uses.leaves_of(node))
        return [self._step(node, readers) for node in nodes]

    def data(self, xs: Iterable[Value]) -> list[Datum]:
        """What must have been computed before `xs` can be read."""
        found: dict[Datum, None] = {}
        for x in xs:
            if x not in self.derived:
                found[x] = None
            elif x.node:
                found |= dict.fromkeys([*self.data(dict.fromkeys(x.inputs)), *_variables(x.node)])
        return list(found)

    def _step(self, node: Node, readers: Counter[Value]) -> Step:
        if node in self._uses.calls:
            use, x = self._uses.calls[node]
            return Step(use.kind, self.data([x]), [node.output], self._model.modules[use], node)
        bodies = [self.of(graph) for graph in node.graphs]
        inner = [step for body in bodies for step in body]
        own: set[Datum] = {x for step in inner for x in step.makes}
        own.update(x for graph in node.graphs for x in graph.inputs)
        defines = node.attrs.get("defines", ())
        reads = self.data([*node.inputs, *(y for graph in node.graphs for y in graph.outputs)])
        reads += [*(x for step in inner for x in step.reads), *_variables(node)]
        reads = [x for x in dict.fromkeys(reads) if x not in own and x not in defines]
        # A weight that many steps read, such as a rotary table, draws none of them to its module.
        weights = [x for x in self._uses.leaves_of(node) if readers[x] == 1]
        homes = [*map(self._model.homes.get, weights), *(step.home for step in inner)]
        home = around([home for home in homes if home])
        return Step(_kind(node), reads, [*node.outputs, *defines], home, node, bodies=bodies)


def _kind(node: Node) -> Hashable:
    """Reading another row of an array is another kind of step: that stays with the caller."""
    index = node.inputs[1].const if node.op == "Gather" else None
    row = None if index is None or index.ndim else int(index)
    return node.op, node.attrs.get("starts"), row


def _variables(node: Node) -> Iterator[sizes.Var]:
    return sizes.variables((*node.attrs.values(), *(y.shape for y in node.outputs)))


def around(members: Sequence[Member]) -> Member | None:
    """The innermost module that holds all of `members`, and may have code of its own."""
    group = members[0] if members else None
    while group and group.parent:
        if not (group.is_layer or group.is_numbered) and all(x.is_within(group) for x in members):
            break
        group = group.parent
    return group


def in_order(steps: Sequence[Step]) -> list[Step]:
    """Each step after those that it reads, and else as given. Those in a circle are left out."""
    made = {x: i for i, step in enumerate(steps) for x in step.makes}
    waits, waiting = [0] * len(steps), defaultdict(list)
    for i, step in enumerate(steps):
        for j in {made[x] for x in step.reads if x in made}:
            waits[i] += 1
            waiting[j].append(i)
    ready, result = [i for i, count in enumerate(waits) if not count], []
    while ready:
        result.append(steps[i := heapq.heappop(ready)])
        for j in waiting[i]:
            waits[j] -= 1
            if not waits[j]:
                heapq.heappush(ready, j)
    return result
