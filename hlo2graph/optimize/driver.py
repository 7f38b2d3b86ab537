"""Passes, the rules that most of them are made of, and what a rule may ask while it runs."""

from __future__ import annotations

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hlo2graph import graph as g
from hlo2graph.graph import Graph, Node, Size, Value, builder
from hlo2graph.graph.contracts import FUSED
from hlo2graph.graph.needs import Need, needs_in
from hlo2graph.hlo.dtypes import BF16, F16, F32, F64

_LOG = logging.getLogger("hlo2graph.optimize")

# A rule sees the nodes that rules make. This stops that from following a chain up the stack.
_DEEPEST = 12
_MOVES = {"Reshape", "Transpose", "Expand", "Cast"}
_ARITHMETIC = {"Add", "Sub", "Mul", "Div", "Neg", "Reciprocal", "Pow", *_MOVES}


@dataclass(frozen=True)
class Settings:
    strict: bool = False  # NaN and the infinities must go exactly where they go in XLA
    keep_weights: bool = False  # named constants will be trained, so they stay as they are
    keep_constants: bool = False  # checkpoints hold the others too, so they must keep their keys
    round_halves: bool = True  # f16 and bf16 must round after each step of the source
    has: Callable[[str], bool] = lambda op: True  # whether the target has a kernel for an op


@dataclass
class Context:
    """What one run of one pass knows."""

    settings: Settings
    name: str
    graph: Graph | None = None  # as the pass found it
    needs: dict[Value, Need] | None = None  # of that graph's values, once a rule has asked
    running: list[g.Rule] = field(default_factory=list)  # the rules under way, the innermost last
    made_reads: Counter[Value] = field(default_factory=Counter)  # by the nodes that rules made
    levels: dict[Node, int] = field(default_factory=dict)  # how many graphs enclose each node
    reached: dict[Node | None, frozenset[str]] = field(default_factory=dict)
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
        token = _CONTEXT.set(Context(settings or Settings(), self.name, graph))
        try:
            return self.run(graph)
        finally:
            _CONTEXT.reset(token)


class Rules:
    """A family of rules, indexed by the op at the root of each one's pattern."""

    def __init__(self, *families: Rules) -> None:
        self.by_op: dict[str, list[g.Rule]] = defaultdict(list)
        self.needs: dict[g.Rule, Collection[str]] = {}
        for family in families:
            self.needs |= family.needs
            for op, rules in family.by_op.items():
                self.by_op[op] += rules

    def on(self, *ops: str, needs: Collection[str] = ()) -> Callable[[g.Rule], g.Rule]:
        """With `needs`, a rule is only offered arithmetic on one of those ops, which saves time."""

        def register(rule: g.Rule) -> g.Rule:
            if needs:
                self.needs[rule] = needs
            for op in ops:
                self.by_op[op].append(rule)
            return rule

        return register

    @property
    def needed(self) -> set[str]:
        """No rule fires in a graph without one of these ops."""
        pairs = ((op, rule) for op, rules in self.by_op.items() for rule in rules)
        return {need for op, rule in pairs for need in self.needs.get(rule, [op])}

    def __call__(self, node: Node) -> Value | Sequence[Value] | None:
        """The first replacement of the right shape: `x * ones` is `x` only if `x` is as large."""
        state = context()
        rules, running = self.by_op.get(node.op, ()), state.running
        if self.needs:
            below = _reached(node, state.reached)
            rules = [x for x in rules if x not in self.needs or not below.isdisjoint(self.needs[x])]
        if rules and len(running) == _DEEPEST:
            rules = gave_up(node, "nested rules", _DEEPEST) or ()
        for rule in rules:
            running.append(rule)
            if (found := rule(node)) is not None:
                fits = _fits(found, node)
                _log("replaced %s by %s" if fits else "kept %s: %s has another shape", node, found)
                found = found if fits else None
            running.pop()
            if found is not None:
                return found
        state.levels[node] = len(builder.current().scopes)
        for x in node.inputs if running else ():
            state.made_reads[x] += 1
        return None


def _reached(node: Node, reached: dict[Node | None, frozenset[str]]) -> frozenset[str]:
    """The ops that `node` reads, directly or through arithmetic and moves."""
    ops = frozenset([node.op]).union(*[reached.get(x.node, (x.op,)) for x in node.inputs])
    if node.op in _ARITHMETIC:
        reached[node] = ops
    return ops


def _log(message: str, *arguments: object) -> None:
    if _LOG.isEnabledFor(logging.DEBUG):
        state = context()
        rules = [f"{r.__module__.rpartition('.')[2]}.{r.__name__}" for r in state.running[-1:]]
        _LOG.debug("%s: " + message, ": ".join([state.name, *rules]), *arguments)


def gave_up(at: Value | Node, what: str, limit: int) -> Any:
    """Say that a search stopped at its cap, and return None for it."""
    _log("gave up at %s: more than %d %s", at, limit, what)


def _fits(found: Value | Sequence[Value], node: Node) -> bool:
    pairs = list(zip([found] if isinstance(found, Value) else found, node.outputs, strict=True))
    assert all(new.dtype == old.dtype for new, old in pairs), (node, found)
    return all(new.shape == old.shape for new, old in pairs)


def sweep(name: str, *families: Rules, needs: Collection[str] = ()) -> Pass:
    """The pass that offers each node to these rules, in order."""
    rules = Rules(*families)
    return Pass(name, lambda graph: g.rewrite(graph, rules), needs or rules.needed)


def unless_trained(inner: Pass) -> Pass:
    """A pass that leaves a trainable model alone: its scans, its code and its tensors' names."""

    def run(graph: Graph) -> Graph:
        return graph if context().settings.keep_weights else inner.run(graph)

    return Pass(inner.name, run, inner.needs)


def is_kept(x: Value) -> bool:
    """Whether `x` is a weight whose value nothing may depend on."""
    return bool(x.name) and context().settings.keep_weights


def may_round(x: Value) -> bool:
    """Whether `x` is a float that may be computed with other rounding."""
    halves = () if context().settings.round_halves else (F16, BF16)
    return x.dtype in (F32, F64, *halves)


def may_fuse(x: Value, op: str = "") -> bool:
    """Whether `x` may come from a kernel that treats NaN and the infinities in its own way.

    With `op`, the target must have that kernel, and the consumers must tolerate its contract.
    """
    settings = context().settings
    if not may_round(x) or settings.strict:
        return False
    return not op or (settings.has(op) and tolerates(x, FUSED.get(op, Need.NONE)))


def tolerates(x: Value, flaws: Need) -> bool:
    """Whether nothing that depends on `x` has one of these needs. Ask once a pattern has matched.

    A value that is not yet in the graph counts as the result of the node that is being rewritten.
    """
    state, tracing = context(), builder.current()
    if not flaws or state.graph is None or tracing.replaying is None:
        return not flaws
    if state.needs is None:
        state.needs = needs_in(state.graph, Need.ALL if state.settings.strict else Need.NONE)
    olds = tracing.replaced.get(x) or tracing.replaying.outputs
    return not any(flaws & state.needs.get(old, Need.ALL) for old in olds)


def named_after(layer: Value) -> None:
    """What the rule makes from here on stands for the instruction of `layer`, not of its bias."""
    builder.current().origin = layer.node.origin if layer.node else None


def is_private(x: Value, reads: int = 1) -> bool:
    """Whether `x` dies with the node that reads it. Work outside a loop is never pulled in.

    The graph that is being rewritten has no count for a value inside a replacement, so there the
    nodes that rules have made count.
    """
    state, level = context(), len(builder.current().scopes)
    readers = g.uses(x) or state.made_reads[x]
    return readers <= reads and (x.node is None or state.levels.get(x.node) == level)
