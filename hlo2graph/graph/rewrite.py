"""Passes: each traces a graph again, in one linear sweep, and drops what is then dead."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from hlo2graph.graph import sizes
from hlo2graph.graph.builder import Rule, building, current, trace
from hlo2graph.graph.core import Graph, Node, Value
from hlo2graph.graph.table import OPS

Step: TypeAlias = Callable[[Node, tuple[Value, ...]], Sequence[Value] | None]


def apply(node: Node, *inputs: Value, **changes: Any) -> tuple[Value, ...]:
    """Trace the op of `node` on other inputs, or with some attributes changed."""
    result = OPS[node.op].trace(*inputs, **(node.attrs | changes))
    return (result,) if isinstance(result, Value) else result


def rewrite(
    graph: Graph,
    rule: Rule | None = None,
    *,
    step: Step | None = None,
    leaf: Callable[[Value], Value] | None = None,
) -> Graph:
    """A new graph that computes what `graph` does.

    `rule` sees each node, whose inputs are already rewritten, and returns what replaces its
    outputs, or None. It sees the nodes that it makes too, so rules must not undo each other.

    A pass that changes types gives `step` instead, which sees each old node once, with its new
    inputs, and `leaf`, which replaces each constant and each input of the graph.
    """
    replayer = Replayer(step, Counter(graph.reads()))

    def run(*inputs: Value) -> list[Value]:
        for old in replayer.old_uses:
            if old.const is not None:
                replayer.bind(old, leaf(old) if leaf else old)
        return replayer.run(graph, inputs)

    return rebuild(graph, [leaf(x) if leaf else x for x in graph.inputs], run, rule)


def rebuild(
    graph: Graph,
    inputs: Sequence[Value],
    function: Callable[..., Sequence[Value]],
    rule: Rule | None = None,
) -> Graph:
    """The graph of `function(*inputs)`, under the names of `graph`. It may `inline` that graph."""
    with building(rule):
        traced = trace(function, inputs)
    return prune(dataclasses.replace(traced, output_names=graph.output_names, name=graph.name))


def inline(graph: Graph, *inputs: Value) -> list[Value]:
    """Trace an inner graph's nodes into the graph being built, on inputs of the same shapes."""
    return Replayer(None, Counter(graph.reads())).run(graph, inputs)


@dataclasses.dataclass
class Replayer:
    step: Step | None
    old_uses: Counter[Value]
    values: dict[Value, Value] = dataclasses.field(default_factory=dict)

    def bind(self, old: Value, new: Value) -> None:
        self.values[old] = new
        current().uses[new] += self.old_uses[old]

    def lookup(self, old: Value) -> Value:
        return self.values.get(old, old)

    def run(self, graph: Graph, inputs: Sequence[Value]) -> list[Value]:
        builder = current()
        outer = builder.origin, builder.replaying
        for old, new in zip(graph.inputs, inputs, strict=True):
            self.bind(old, new)
        for node in graph.nodes:
            builder.origin, builder.replaying = node.origin, node
            operands = tuple(map(self.lookup, node.inputs))
            passed_on = set(operands)
            for old, new in zip(node.outputs, self._replay(node, operands), strict=True):
                self.values[old] = new
                builder.replaced[new].append(old)
                builder.uses[new] += self.old_uses[old] - (new in passed_on)
        builder.origin, builder.replaying = outer
        return [self.lookup(y) for y in graph.outputs]

    def _replay(self, node: Node, operands: tuple[Value, ...]) -> Sequence[Value]:
        if node.graphs:
            graphs = tuple(self._inner(graph, operands) for graph in node.graphs)
            return apply(node, *operands, graphs=graphs)
        if self.step and (results := self.step(node, operands)) is not None:
            return results
        return current().record(node) if operands == node.inputs else apply(node, *operands)

    def _inner(self, graph: Graph, operands: tuple[Value, ...]) -> Graph:
        # A loop's last inputs are the carried values, which take the types of its operands.
        inputs = list(graph.inputs)
        for i in range(-min(len(inputs), len(operands)), 0):
            inputs[i] = Value(operands[i].dtype, inputs[i].shape)
        return trace(lambda *xs: self.run(graph, xs), inputs)


def prune(graph: Graph, live: set[Value | sizes.Var] | None = None) -> Graph:
    """The graph without the nodes that no output, and no size of a live node, depends on."""
    live = set() if live is None else live
    live.update(graph.outputs)
    kept = []
    for node in reversed(graph.nodes):
        if live.isdisjoint(node.outputs) and live.isdisjoint(node.attrs.get("defines", ())):
            continue
        live.update(node.inputs)
        if node.attrs:
            live.update(sizes.variables(tuple(node.attrs.values())))
        for inner in node.graphs:
            inner.nodes = prune(inner, live).nodes
        kept.append(node)
    return dataclasses.replace(graph, nodes=kept[::-1])
