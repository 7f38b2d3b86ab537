"""The lowered graph as text, one line a node: `%2: f32[batch] = ReduceSum(%x, axes=(1,))`."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from hlo2graph.graph.core import Graph, Value
from hlo2graph.hlo import dtypes


def to_text(graph: Graph) -> str:
    numbers: dict[Value, int] = {}

    def use(x: Value) -> str:
        if x.const is None:
            return f"%{x.name or numbers.setdefault(x, len(numbers))}"
        shown = x.name or (x.const.tolist() if x.const.size <= 8 else "...")
        return f"{_type(x)} {shown}"

    def define(values: tuple[Value, ...]) -> str:
        return ", ".join(f"{use(x)}: {_type(x)}" for x in values)

    def lines(graph: Graph, indent: str) -> Iterator[str]:
        yield f"{indent}{graph.name or 'graph'}({define(graph.inputs)}):"
        for node in graph.nodes:
            arguments = [*map(use, node.inputs)] + [
                f"{key}={dtypes.name(value) if isinstance(value, np.dtype) else value}"
                for key, value in node.attrs.items()
                if key != "graphs"
            ]
            results = f"{define(node.outputs)} = " if node.outputs else ""
            yield f"{indent}  {results}{node.op}({', '.join(arguments)})"
            for inner in node.graphs:
                yield from lines(inner, indent + "    ")
        yield f"{indent}  return {', '.join(map(use, graph.outputs))}"

    return "\n".join(lines(graph, ""))


def _type(x: Value) -> str:
    return f"{dtypes.name(x.dtype)}[{','.join(map(str, x.shape))}]"
