"""What each fast form does not promise. It is used only where no consumer needs that."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from hlo2graph import graph as g
from hlo2graph.graph import Graph, Node, Value
from hlo2graph.graph.expansions import EXPANSIONS
from hlo2graph.graph.needs import PRODUCTS, Need, is_coarse, needs_in

_MOST_DEVIATIONS = 100  # of a mean from zero, at which five digits of a normalised value are left
_PASS_ERRORS_ON = ("Add", "Cast", "Relu", "Gelu", "Silu", "MaxPool", "AveragePool")
_STEPS = 8

# The fused ops that may lose, in any runtime, what the program's own steps had.
FUSED = {
    "Gelu": Need.TAILS,  # 1 + erf(x) has no digits left below -5, where erfc has
    "LSTM": Need.TAILS | Need.RANGE,
    "GRU": Need.TAILS | Need.RANGE,
    "Elu": Need.TAILS | Need.SIGN,  # kernels take exp(x) - 1
    "Softplus": Need.TAILS,  # and some log(1 + exp(x))
    "LeakyRelu": Need.SIGN,
    "HardSigmoid": Need.TAILS | Need.EXACT,  # x / 6 rounds before the shift, and x + 3 does not
    "HardSwish": Need.TAILS | Need.EXACT,
}


@dataclass(frozen=True)
class Contract:
    """A flaw of a kernel, and a slower form without it. For a node, the first that bears counts."""

    ops: str  # their names, with spaces between
    flaws: Need | None  # None for one that every consumer would see
    careful: Callable[..., Value]  # it takes the node and its new inputs
    applies: Callable[[Node], bool] = lambda node: True


def keep(graph: Graph, contracts: Sequence[Contract], *, strict: bool = False) -> Graph:
    """Use the careful form wherever a flaw would show. With `strict`, it shows in an output too."""
    by_op = defaultdict(list)
    for contract in contracts:
        for op in contract.ops.split():
            by_op[op].append(contract)
    suspects = [(n, c) for n in graph.walk() for c in by_op.get(n.op, ()) if c.applies(n)]
    of_outputs = Need.ALL if strict else Need.NONE
    needs = needs_in(graph, of_outputs) if any(c.flaws for _, c in suspects) else {}
    broken = {n: c for n, c in reversed(suspects) if c.flaws is None or c.flaws & needs[n.output]}

    def step(node: Node, inputs: tuple[Value, ...]) -> Sequence[Value] | None:
        return [broken[node].careful(node, *inputs)] if node in broken else None

    return g.rewrite(graph, step=step) if broken else graph


def expanded(node: Node, *inputs: Value) -> Value:
    """The careful form that is the op's own expansion."""
    return EXPANSIONS[node.op](*inputs, **node.attrs)


def _may_cancel(norm: Node) -> bool:
    """Kernels scale `x` and the mean before they subtract, which loses what the two share.

    That is harmless if the mean is known to be moderate, or if `x` has such errors from a sum.
    """
    x, _, _, mean, variance = norm.inputs
    if mean.const is not None and variance.const is not None:
        spread = variance.const.astype(float) + norm.attrs["epsilon"]
        if np.all(mean.const.astype(float) ** 2 <= _MOST_DEVIATIONS**2 * spread):
            return False
    for _ in range(_STEPS):
        if x.node is not None and (x.traits.moves or x.op in _PASS_ERRORS_ON):
            x = x.node.data[-1 if x.op == "Concat" or x.inputs[-1].op in PRODUCTS else 0]
    return x.op not in PRODUCTS or (x.inputs[1].const is not None and is_coarse(x.inputs[1].const))


def _centred_first(norm: Node, x: Value, *vectors: Value) -> Value:
    scale, bias, mean, variance = vectors
    centred, zeros = x - g.along(mean, 1, x.rank), g.full(mean.shape, 0, x.dtype)
    return g.apply(norm, centred, scale, bias, zeros, variance)[0]


# These hold in every runtime.
SHARED = [Contract("BatchNormalization", None, _centred_first, _may_cancel)]
