"""The graph in Graphviz's DOT language. Computations and name scopes are clusters."""

from __future__ import annotations

import html
import itertools
from collections.abc import Iterator

from hlo2graph.explain.drawing.labels import COLOURS, Labels, edge_label, shorten
from hlo2graph.explain.drawing.outline import Child, Group, outline
from hlo2graph.hlo import Module

_FONT = 'fontname="Helvetica"'
_START = f"""digraph {{
graph [{_FONT} fontsize=11 labeljust=l ranksep=0.25 style=rounded color="#4a93ab"]
node [{_FONT} fontsize=12 shape=box style="rounded,filled"]
edge [{_FONT} fontsize=9 color="#93a0b1" fontcolor="#566375" arrowsize=0.6]"""


def dot(module: Module) -> str:
    """A node for each instruction, an edge for each operand, and a dashed one for each call."""
    labels = Labels(module)
    ops = list(module.instructions())
    nodes = {op: f"n{number}" for number, op in enumerate(ops)}
    clusters = itertools.count()

    def declare(child: Child) -> Iterator[str]:
        if not isinstance(child, Group):
            title, subtitle, kind = labels[child]
            fill, line = COLOURS[kind]
            label = _quoted(title, subtitle)
            yield f'{nodes[child]} [label={label} fillcolor="{fill}" color="{line}"]'
            return
        inside = (line for inner in child.children for line in declare(inner))
        if child.kind == "part":
            yield from inside
        else:
            start = f"subgraph cluster_{next(clusters)} {{ label={_quoted(shorten(child.name, 60))}"
            yield from [start, *inside, "}"]

    lines = [_START]
    for computation in module.computations:
        lines += declare(outline(computation))
    for op in ops:
        for operand in op.operands:
            label = _quoted(f" {edge_label([operand])}")
            lines.append(f"{nodes[operand]} -> {nodes[op]} [label={label}]")
        lines += [f"{nodes[callee.root]} -> {nodes[op]} [style=dashed]" for callee in op.called]
    return "\n".join([*lines, "}\n"])


def _quoted(*lines: str) -> str:
    """A label. Graphviz reads both backslashes and HTML's entities in one."""
    return '"' + "\\n".join(html.escape(line).replace("\\", "\\\\") for line in lines) + '"'
