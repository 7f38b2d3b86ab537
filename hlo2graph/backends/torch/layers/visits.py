"""Gathers the steps that each module computes into one call of it, from the innermost modules out.

A module gets the steps that read its weights, and those between them. Then it grows forward and
backward, in step with the modules that are like it, so that equal blocks get equal code.
"""

from __future__ import annotations

import heapq
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from hlo2graph.backends.torch.layers.steps import Datum, Step, Steps, in_order
from hlo2graph.backends.torch.members import Member
from hlo2graph.graph import Graph, Value

_MOST_BETWEEN = 2000  # steps between a module's first weight and its last
_MOST_AROUND = 48  # steps before them, and after them


@dataclass(eq=False)
class _Visit:
    """One call of a module. `keys` name its steps in a way that equal modules share."""

    module: Member
    first: int  # the position of its first step that reads a weight
    keys: dict[Step, int] = field(default_factory=dict)

    @property
    def is_block(self) -> bool:
        return self.module.parent is not None and self.module.parent.is_numbered


def gathered(source: Steps, graph: Graph, steps: list[Step], within: Member) -> list[Step]:
    """The steps of a graph that lies in `within`, with calls of the modules below that."""
    for step in steps:
        if step.node and step.home:
            pairs = zip(step.node.graphs, step.bodies, strict=True)
            step.bodies = [gathered(source, inner, body, step.home) for inner, body in pairs]
    heights: dict[Member, int] = {}
    for home in {step.home for step in steps if step.home}:
        groups = itertools.takewhile(lambda x: x is not within, [home, *home.groups()])
        for height, group in enumerate(x for x in groups if _may_have_code(x)):
            heights[group] = max(height, heights.get(group, 0))
    results = set(source.data(graph.outputs))
    for height in sorted(set(heights.values())):
        modules = {group for group in heights if heights[group] == height}
        steps = _Level(steps, results).gathered(modules)
    return steps


def _may_have_code(group: Member) -> bool:
    return group.parent is not None and not group.is_layer and not group.is_numbered


class _Level:
    def __init__(self, steps: list[Step], results: set[Datum]) -> None:
        self._steps, self._results = steps, results
        self._position = {step: i for i, step in enumerate(steps)}
        self._maker = {x: step for step in steps for x in step.makes}
        self._readers: dict[Datum, list[Step]] = defaultdict(list)
        for step in steps:
            for x in step.reads:
                self._readers[x].append(step)
        self._taken: dict[Step, _Visit] = {}
        self._keys: dict[Hashable, int] = {}

    def gathered(self, modules: set[Member]) -> list[Step]:
        alike: dict[Hashable, list[_Visit]] = defaultdict(list)
        for module, anchors in self._anchors(modules):
            if visit := self._between(module, anchors):
                alike[visit.is_block, frozenset(map(visit.keys.get, anchors))].append(visit)
        for visits in alike.values():
            self._grow(visits, self._after, self._results_of, _ends_a_block)
        for visits in alike.values():
            self._grow(visits, self._before, self._operands_of, _starts_a_module)
        calls = {visit: self._call(visit) for visits in alike.values() for visit in visits}
        while True:
            instead = {step: call for call in calls.values() for step in call.steps}
            steps = [instead.get(step, step) for step in self._steps]
            steps = list(dict.fromkeys(reversed(steps)))[::-1]
            if len(ordered := in_order(steps)) == len(steps):
                return ordered
            done = set(ordered)  # the others wait for each other, so they stay with their caller
            calls = {visit: call for visit, call in calls.items() if call in done}

    def _anchors(self, modules: set[Member]) -> Iterable[tuple[Member, list[Step]]]:
        """The steps that read each module's weights. Its first layer starts each call of it."""
        found: dict[Member, list[list[Step]]] = defaultdict(list)
        for step in self._steps:
            groups = [step.home, *step.home.groups()] if step.home else []
            if module := next((group for group in groups if group in modules), None):
                runs = found[module]
                if not runs or (step.is_call and step.home is runs[-1][0].home):
                    runs.append([])
                runs[-1].append(step)
        return ((module, anchors) for module, runs in found.items() for anchors in runs)

    def _between(self, module: Member, anchors: list[Step]) -> _Visit | None:
        """None, if a way from one of the anchors to another leads through some other module."""
        first = self._position[anchors[0]]
        earlier, stack = set(anchors), list(anchors)
        while stack:
            if len(earlier) > len(anchors) + _MOST_BETWEEN:
                return None
            for maker in (self._maker[x] for x in stack.pop().reads if x in self._maker):
                if maker not in earlier and self._position[maker] > first:
                    earlier.add(maker)
                    stack.append(maker)
        visit, own, seen = _Visit(module, first), set(anchors), Counter[Hashable]()
        for step in sorted(earlier, key=self._position.__getitem__):
            if step in own and step.home:
                key: Hashable = step.kind, step.home.path[len(module.path) :]
            elif any(self._maker.get(x) in visit.keys for x in step.reads):
                is_shared = step.home is not None and module.is_within(step.home)
                if step.home and (step.bodies or not is_shared):
                    return None
                key = self._forward_key(step, visit.keys)
            else:
                continue
            if step in self._taken or step.defines_sizes:
                return None
            visit.keys[step] = self._key(key, seen)
        self._taken.update(dict.fromkeys(visit.keys, visit))
        return visit

    def _key(self, key: Hashable, seen: Counter[Hashable]) -> int:
        seen[key] += 1
        return self._keys.setdefault((key, seen[key]), len(self._keys))

    def _forward_key(self, step: Step, keys: dict[Step, int]) -> Hashable:
        return step.kind, frozenset(keys.get(self._maker.get(x, step)) for x in step.reads)

    def _is_free(self, step: Step) -> bool:
        return not (step.home or step.bodies or step.defines_sizes or step in self._taken)

    def _after(self, visit: _Visit) -> dict[int, Step]:
        """The steps that need only the module's values, and those that came before it."""
        keys, found, seen = dict(visit.keys), dict[int, Step](), Counter[Hashable]()
        pending = sorted({self._position[r] for step in keys for r in self._readers_of(step)})
        while pending and len(found) < _MOST_AROUND:
            step = self._steps[heapq.heappop(pending)]
            makers = [self._maker[x] for x in step.reads if x in self._maker]
            is_ready = all(x in keys or self._position[x] < visit.first for x in makers)
            if step not in keys and self._is_free(step) and is_ready:
                keys[step] = self._key(("after", self._forward_key(step, keys)), seen)
                found[keys[step]] = step
                for reader in self._readers_of(step):
                    heapq.heappush(pending, self._position[reader])
        return found

    def _before(self, visit: _Visit) -> dict[int, Step]:
        """The steps whose values only the module needs."""
        keys, found, seen = dict(visit.keys), dict[int, Step](), Counter[Hashable]()
        makers = {self._maker[x] for step in keys for x in step.reads if x in self._maker}
        pending = sorted(-self._position[step] for step in makers)
        while pending and len(found) < _MOST_AROUND:
            step = self._steps[-heapq.heappop(pending)]
            if step in keys or not self._is_free(step) or self._is_needed_outside(step.makes, keys):
                continue
            places = ((keys[r], r.reads.index(x)) for x in step.makes for r in self._readers[x])
            keys[step] = self._key(("before", step.kind, frozenset(places)), seen)
            found[keys[step]] = step
            for maker in (self._maker[x] for x in step.reads if x in self._maker):
                heapq.heappush(pending, -self._position[maker])
        return found

    def _grow(
        self,
        visits: list[_Visit],
        around: Callable[[_Visit], dict[int, Step]],
        boundary: Callable[[dict[Step, int]], Sequence[Datum]],
        is_wanted: Callable[[Step, Sequence[_Visit]], bool],
    ) -> None:
        """Add those of the steps around them that all have, as far as leaves the least boundary."""
        options = [around(visit) for visit in visits]
        counts = Counter(step for found in options for step in found.values())
        common = []
        for key in options[0]:
            if all(key in found for found in options):
                if any(counts[found[key]] > 1 for found in options):
                    break  # it joins two of the modules
                common.append(key)
        grown = [dict(visit.keys) for visit in visits]
        least, best = sum(len(boundary(keys)) for keys in grown), 0
        for count, key in enumerate(common, 1):
            for keys, found in zip(grown, options, strict=True):
                keys[found[key]] = key
            size = sum(len(boundary(keys)) for keys in grown)
            if size < least or (size == least and is_wanted(options[0][key], visits)):
                least, best = size, count
        for visit, found in zip(visits, options, strict=True):
            visit.keys |= {found[key]: key for key in common[:best]}
            self._taken.update(dict.fromkeys(visit.keys, visit))

    def _readers_of(self, step: Step) -> Iterable[Step]:
        return (reader for x in step.makes for reader in self._readers[x])

    def _is_needed_outside(self, xs: Sequence[Datum], inside: dict[Step, int]) -> bool:
        return any(x in self._results or any(r not in inside for r in self._readers[x]) for x in xs)

    def _results_of(self, inside: dict[Step, int]) -> list[Datum]:
        return [x for step in inside for x in step.makes if self._is_needed_outside([x], inside)]

    def _operands_of(self, inside: dict[Step, int]) -> list[Datum]:
        reads = (x for step in inside for x in step.reads if isinstance(x, Value))
        return [x for x in dict.fromkeys(reads) if self._maker.get(x) not in inside]

    def _call(self, visit: _Visit) -> Step:
        """The module's last value is its first result."""
        inside = dict(sorted(visit.keys.items(), key=lambda item: self._position[item[0]]))
        reads = dict.fromkeys(x for step in inside for x in step.reads)
        operands = [x for x in reads if self._maker.get(x) not in inside]
        results = self._results_of(inside)
        return Step("call", operands, results[-1:] + results[:-1], visit.module, steps=list(inside))


def _ends_a_block(step: Step, visits: Sequence[_Visit]) -> bool:
    is_elementwise = step.node is not None and step.node.traits.elementwise
    return visits[0].is_block and (len(visits) > 1 or is_elementwise)


def _starts_a_module(step: Step, visits: Sequence[_Visit]) -> bool:
    op = step.node.op if step.node else ""
    return (visits[0].is_block and len(visits) > 1) or op == "Cast" or op.endswith("Normalization")
