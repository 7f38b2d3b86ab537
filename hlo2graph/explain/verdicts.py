"""Whether a lowered program converts to each target and runtime, without writing anything."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Hashable, Iterator
from typing import Any

from hlo2graph import optimize, pipeline
from hlo2graph.backends.formats import FORMATS, Format
from hlo2graph.errors import ConversionError
from hlo2graph.graph import Graph, Node
from hlo2graph.graph.builder import is_small
from hlo2graph.options import RUNTIMES, Options


def verdicts(graph: Graph | None) -> list[dict[str, Any]]:
    """`graph` is None for a program that cannot be lowered, and so converts to nothing."""
    if graph is None:
        return [_verdict(*place, ConversionError("it has obstacles")) for place in _places()]
    sample = _sample(graph)
    whole = functools.cache(lambda: optimize.optimize(graph, optimize.Settings()))
    # The sample shows every value as an output, so a refusal of it proves nothing.
    return [
        _verdict(*place, _refusal(sample, *place) and _refusal(whole(), *place))
        for place in _places()
    ]


def _places() -> Iterator[tuple[Format, Any]]:
    for each in FORMATS.values():
        yield from ((each, name) for name in (None, *RUNTIMES * ("runtime" in each.options)))


def _verdict(to: Format, runtime: str | None, error: ConversionError | None) -> dict[str, Any]:
    return {
        "target": to.name,
        "runtime": runtime,
        "converts": error is None,
        "reason": error and error.reason,
        "fix": error and error.fix,
    }


def _refusal(graph: Graph, to: Format, runtime: Any) -> ConversionError | None:
    try:
        with warnings.catch_warnings(action="ignore"), pipeline.reporting_faults():
            to.limits().target(graph, Options(runtime=runtime)).legal(graph)
    except ConversionError as error:
        return error
    return None


def _sample(graph: Graph) -> Graph:
    """One node of each kind, so that a network costs no more than one of its layers."""
    first: dict[Hashable, Node] = {}
    for node in graph.nodes:
        first.setdefault(_kind(node), node)
    nodes = list(first.values())
    made = [y for node in nodes for y in node.outputs]
    dropped = {y for node in graph.nodes for y in node.outputs}.difference(made)
    read = [x for x in dict.fromkeys(Graph((), nodes, ()).reads()) if x in dropped]
    outputs = dict.fromkeys(y for y in (*graph.outputs, *made) if y not in dropped)
    names = tuple(map(str, range(len(outputs))))
    return Graph((*graph.inputs, *read), nodes, tuple(outputs), names)


def _kind(node: Node) -> Hashable:
    if not node.traits.pure:
        return node
    operands = [
        x if x.const is not None and is_small(x) and x.dtype.kind != "f" else (x.dtype, x.shape)
        for x in node.inputs
    ]
    return node.op, *operands, *node.attrs.values()
