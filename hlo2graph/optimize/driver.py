"""Passes, the rules that most of them are made of, and what a rule may ask while it runs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field

import numpy as np

from hlo2graph import graph as g
from hlo2graph.graph import Graph, Node, Size, Value, builder
from hlo2graph.hlo.dtypes import BF16, F16, F32, F64

# A rule sees the nodes that rules make. This stops that from following a chain up the stack.
_DEEPEST = 12


@dataclass(frozen=True)
class Settings:
    strict: bool = False  # NaN and the infinities must go exactly where they go in XLA
    keep_weights: bool = False  # named constants will be trained, so they stay as they are
    round_halves: bool = True  # f16 and bf16 must round after each step of the source
    has: Callable[[str], bool] = lambda op: True  # whether the target has a kernel for an op


@dataclass
class Context:
    """What one run of one pass knows."""

    settings: Settings
    nesting: int = 0
    levels: dict[Node, int] = field(default_factory=dict)  # how many graphs enclose each node
    arrays: dict[Value, np.ndarray | None] = field(default_factory=dict)
    array_bytes: int = 0
    ranges: dict[Value, tuple[Size, Size]] = field(default_factory=dict)


_CONTEXT: ContextVar[Context] = ContextVar("optimizer")
context = _CONTEXT.get


@dataclass(frozen=True)
class Pass:
    """One step from a graph to an equal one. It is skipped unless the graph has an op it needs."""

    name: str
    run: Callable[[Graph], Graph]
    needs: Collection[str] = ()

    @property
    def __name__(self) -> str:
        return self.name

    def __call__(self, graph: Graph, settings: Settings | None = None) -> Graph:
        if self.needs and not any(node.op in self.needs for node in graph.walk()):
            return graph
        token = _CONTEXT.set(Context(settings or Settings()))
        try:
            return self.run(graph)
        finally:
            _CONTEXT.reset(token)


class Rules:
    """A family of rules, indexed by the op at the root of each one's pattern."""

    def __init__(self, *families: Rules) -> None:
        self.by_op: dict[str, list[g.Rule]] = defaultdict(list)
        for family in families:
            for op, rules in family.by_op.items():
                self.by_op[op] += rules

    def on(self, *ops: str) -> Callable[[g.Rule], g.Rule]:
        def register(rule: g.Rule) -> g.Rule:
            for op in ops:
                self.by_op[op].append(rule)
            return rule

        return register

    def __call__(self, node: Node) -> Value | Sequence[Value] | None:
        """The first replacement of the right shape: `x * ones` is `x` only if `x` is as large."""
        state = context()
        if state.nesting < _DEEPEST:
            for rule in self.by_op.get(node.op, ()):
                state.nesting += 1
                found = rule(node)
                state.nesting -= 1
                if found is not None and _fits(found, node):
                    return found
        state.levels[node] = len(builder.current().scopes)
        return None


def _fits(found: Value | Sequence[Value], node: Node) -> bool:
    pairs = list(zip([found] if isinstance(found, Value) else found, node.outputs, strict=True))
    assert all(new.dtype == old.dtype for new, old in pairs), (node, found)
    return all(new.shape == old.shape for new, old in pairs)


def sweep(name: str, *families: Rules, needs: Collection[str] = ()) -> Pass:
    """The pass that offers each node to these rules, in order."""
    rules = Rules(*families)
    return Pass(name, lambda graph: g.rewrite(graph, rules), needs or set(rules.by_op))


def is_kept(x: Value) -> bool:
    """Whether `x` is a weight whose value nothing may depend on."""
    return bool(x.name) and context().settings.keep_weights


def may_round(x: Value) -> bool:
    """Whether `x` is a float that may be computed with other rounding."""
    halves = () if context().settings.round_halves else (F16, BF16)
    return x.dtype in (F32, F64, *halves)


def may_fuse(x: Value, op: str = "") -> bool:
    """Whether `x` may come from a kernel that treats NaN and the infinities in its own way."""
    settings = context().settings
    return may_round(x) and not settings.strict and (not op or settings.has(op))


def named_after(layer: Value) -> None:
    """What the rule makes from here on stands for the instruction of `layer`, not of its bias."""
    builder.current().origin = layer.node.origin if layer.node else None


def is_private(x: Value, reads: int = 1) -> bool:
    """Whether `x` dies with the node that reads it. Work outside a loop is never pulled in."""
    level = len(builder.current().scopes)
    return g.uses(x) <= reads and (x.node is None or context().levels.get(x.node) == level)
