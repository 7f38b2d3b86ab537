"""Which transposes are worth sinking."""

from __future__ import annotations

from hlo2graph import graph as g
from hlo2graph.graph import Node, Value, transposes
from hlo2graph.optimize.driver import Rules, is_private

rules = Rules()


@rules.on(*sorted(transposes.SINKS_THROUGH))
def sink(node: Node) -> Value | None:
    """An image's transpose sinks along all its uses, since the next convolutions cancel them.

    Any other sinks only if it has one use, so that it is never done twice, and it stays before
    a softmax, which runtimes do fastest along the last axis.
    """

    def is_image(x: Value) -> bool:
        last = x.rank > 2 and x.attrs["perm"] == transposes.to_channels_last(x.rank)
        return last and is_private(x, g.uses(x))

    def is_single(x: Value) -> bool:
        return is_private(x, node.inputs.count(x)) and not node.op.endswith("Softmax")

    found = transposes.sunk(node, is_image)
    return transposes.sunk(node, is_single, eager=False) if found is None else found
