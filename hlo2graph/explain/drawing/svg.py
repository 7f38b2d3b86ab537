"""The picture: every group unfolded, and each computation once, to the right of its callers."""

from __future__ import annotations

from html import escape
from typing import NamedTuple

from hlo2graph.explain.drawing.diagram import Diagrams, Node
from hlo2graph.explain.drawing.labels import COLOURS, Label, shorten, sole_opcode
from hlo2graph.explain.drawing.layout import Route, Size
from hlo2graph.explain.drawing.outline import Group
from hlo2graph.hlo import Module

_PADDING, _HEADER = 16, 34
_START = """<svg xmlns="http://www.w3.org/2000/svg" width="{0}" height="{1}" viewBox="0 0 {0} {1}">
<style>
text {{ fill: #566375; font-family: Menlo, Consolas, monospace; font-size: 10px; }}
.title {{ fill: #1c2733; font-family: Helvetica, sans-serif; font-size: 13px; font-weight: bold; }}
.edge {{ fill: none; stroke: #93a0b1; stroke-width: 1.2; marker-end: url(#arrow); }}
</style>
<marker id="arrow" refX="8" refY="4" markerWidth="8" markerHeight="8" orient="auto"
 markerUnits="userSpaceOnUse"><path d="M0,0.5 L8,4 L0,7.5 z" fill="#93a0b1"/></marker>
<rect width="{0}" height="{1}" fill="white"/>
"""


class _Figure(NamedTuple):
    markup: str
    size: Size

    def at(self, left: float, top: float) -> str:
        return f'<g transform="translate({left:.0f},{top:.0f})">{self.markup}</g>\n'


def picture(module: Module) -> str:
    diagrams = Diagrams(module)
    calls = (op for op in module.instructions() if op.opcode == "call")
    functions = {module.entry, *(callee for op in calls for callee in op.called)}
    parts, width, height = [], _PADDING, 0
    for computation, group in diagrams.outlines.items():
        if computation in functions or not sole_opcode(computation):  # "reduce add" says it all
            figure = _frame(diagrams, group)
            parts.append(figure.at(width, _PADDING))
            width += figure.size[0] + _PADDING
            height = max(height, figure.size[1] + 2 * _PADDING)
    return "".join([_START.format(width, height), *parts, "</svg>\n"])


def _frame(diagrams: Diagrams, group: Group) -> _Figure:
    diagram = diagrams[group]
    figures = [
        _frame(diagrams, node.opens[0]) if node.opens and not node.op else _box(node)
        for node in diagram.nodes
    ]
    placed = diagram.place([figure.size for figure in figures])
    parts = []
    for link, text in diagram.edges.items():
        if route := placed.routes.get(link):
            parts.append(_edge(route, text))
        else:
            (x, y), (to_x, to_y) = placed.centres[link.tail], placed.centres[link.head]
            y, to_y = y + figures[link.tail].size[1] // 2, to_y - figures[link.head].size[1] // 2
            parts.append(f'<path class="edge" opacity="0.25" d="M{x},{y} L{to_x},{to_y}"/>\n')
    for figure, (x, y) in zip(figures, placed.centres, strict=True):
        parts.append(figure.at(x - figure.size[0] / 2, y - figure.size[1] / 2))

    name = shorten(group.name, 60)
    width = max(placed.size[0], 8 * len(name)) + 2 * _PADDING
    size = width, placed.size[1] + _HEADER + _PADDING
    inside = _Figure("".join(parts), placed.size).at((width - placed.size[0]) / 2, _HEADER)
    title = f'<text class="title" x="{_PADDING}" y="22">{escape(name)}</text>'
    return _Figure(f"{_rectangle(size, 'group', opacity=0.35)}{title}\n{inside}", size)


def _box(node: Node) -> _Figure:
    title, subtitle, kind = node.label
    if node.op and node.op.opcode != "call":
        callees = [shorten(sole_opcode(callee) or callee.name) for callee in node.op.called]
        subtitle = subtitle if not callees or callees[0] in title else ", ".join(callees[:4])
    size = Node(Label(title, subtitle, kind), values=node.values).size
    middle = f'x="{size[0] // 2}" text-anchor="middle"'
    if node.values:
        text = f'<text {middle} y="13">{escape(title)}</text>'
    else:
        text = f'<text {middle} y="18" class="title">{escape(title)}</text>'
        text += f'<text {middle} y="32">{escape(subtitle)}</text>'
    return _Figure(_rectangle(size, kind) + text, size)


def _rectangle(size: Size, kind: str, opacity: float = 1) -> str:
    fill, line = COLOURS[kind]
    paint = f'fill="{fill}" fill-opacity="{opacity}" stroke="{line}"'
    return f'<rect width="{size[0]}" height="{size[1]}" rx="7" {paint}/>'


def _edge(route: Route, text: str) -> str:
    start, *rest = (f"{x},{y}" for x, y in route.curve)
    x, y = route.stops[route.label]
    label = f'<text x="{x + 5}" y="{y + 3}">{escape(text)}</text>'
    return f'<path class="edge" d="M{start} C{" ".join(rest)}"/>{label}\n'
