"""The one interface of all backends: a format, with its options settled for one graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from hlo2graph.backends.legalize import Kernels, guard_sizes, legalize
from hlo2graph.graph import Graph, Rule, contracts
from hlo2graph.optimize import Pass

Step: TypeAlias = Callable[[Graph], Graph]


@dataclass(frozen=True)
class Written:
    """What a writer gives: the model itself, or else the number of nodes in its file."""

    model: Any = None
    nodes: int = 0


Write: TypeAlias = Callable[[Graph, Path | None], Written]


def no_writer(graph: Graph, output: Path | None) -> Written:
    """For a target that is only asked whether a graph can be made legal."""
    raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Target:
    name: str  # as a refusal calls it
    details: Sequence[str] = ()  # what was settled, such as "opset 20", for the summary
    keeps_weights: bool = False  # they will be trained, so they stay apart, under their names
    keeps_constants: bool = False  # users store the nameless ones, by their order and their shapes
    skips: Sequence[str] = ()  # the names of passes of the optimizer that it does without
    tuning: Sequence[Pass] = ()  # the optimizer's last passes, for this runtime's speed alone
    before: Sequence[Step] = ()  # the types that it holds, and the guards of ops that it has
    kernels: Kernels
    special: Sequence[Rule] = ()  # for what a table cannot say; these are asked first
    guards: Sequence[Step] = ()  # each wraps a legal op once, in ops that are made legal in turn
    after: Sequence[Step] = ()  # guards and layouts, which make only ops that it has
    write: Write  # a legal graph, to a path or to memory

    def has(self, op: str) -> bool:
        return bool(self.kernels.get(op))

    def legal(self, graph: Graph) -> Graph:
        """The graph in the ops and types that `write` takes."""
        graph = guard_sizes(contracts.keep(graph, contracts.SHARED))
        for step in self.before:
            graph = step(graph)
        # As a pass, so that a rule may ask what the optimizer's rules do, such as an index's range.
        make_legal = Pass("legal", lambda x: legalize(x, self.name, self.kernels, self.special))
        graph = unguarded = make_legal(graph)
        for step in self.guards:
            graph = step(graph)
        graph = graph if graph is unguarded else make_legal(graph)
        for step in self.after:
            graph = step(graph)
        return graph
