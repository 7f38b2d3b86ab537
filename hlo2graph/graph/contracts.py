"""What each fast form does not promise. It is used only where no consumer needs that."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from hlo2graph import graph as g
from hlo2graph.graph import Graph, Node, Value
from hlo2graph.graph.needs import Need, needs_in

# The fused ops that may lose, in any runtime, what the program's own steps had.
FUSED = {
    "Gelu": Need.TAILS,  # 1 + erf(x) has no digits left below -5, where erfc has
    "LSTM": Need.TAILS | Need.RANGE,
}


@dataclass(frozen=True)
class Contract:
    """A flaw of one runtime's kernel, and a slower form without it, in ops that the runtime has."""

    op: str
    flaws: Need
    careful: Callable[..., Value]  # it takes the node's inputs and attributes
    applies: Callable[[Node], bool] = lambda node: True


def keep(graph: Graph, contracts: Sequence[Contract], *, strict: bool) -> Graph:
    """Use the careful form wherever a flaw would show. With `strict`, it shows in an output too."""
    by_op = {c.op: [other for other in contracts if other.op == c.op] for c in contracts}
    suspects = [(n, c) for n in graph.walk() for c in by_op.get(n.op, ()) if c.applies(n)]
    needs = needs_in(graph, Need.ALL if strict else Need.NONE) if suspects else {}
    broken = {node: c for node, c in reversed(suspects) if c.flaws & needs[node.output]}

    def step(node: Node, inputs: tuple[Value, ...]) -> Sequence[Value] | None:
        return [broken[node].careful(*inputs, **node.attrs)] if node in broken else None

    return g.rewrite(graph, step=step) if broken else graph
