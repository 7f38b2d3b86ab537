"""Each op that some target lacks, written in simpler ones."""

from __future__ import annotations

from collections.abc import Sequence

from hlo2graph.graph import Node, Value
from hlo2graph.graph.expansions import (  # noqa: F401
    fma,
    fourier,
    functions,
    indexing,
    integers,
    layers,
    sequences,
)
from hlo2graph.graph.expansions.table import EXPANSIONS


def expand(node: Node) -> Sequence[Value] | None:
    """The node's outputs by simpler ops, or None if there is no such way for its type."""
    result = EXPANSIONS[node.op](*node.inputs, **node.attrs) if node.op in EXPANSIONS else None
    return [result] if isinstance(result, Value) else result
