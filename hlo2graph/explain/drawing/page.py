"""The interactive page: one HTML file with its script, its style and every group's layout."""

from __future__ import annotations

import base64
import hashlib
import html
import json
import string
from importlib import resources
from typing import Any

from hlo2graph.explain.drawing.diagram import Diagram, Diagrams, Node
from hlo2graph.explain.drawing.labels import COLOURS, detail, shorten
from hlo2graph.hlo import Instruction, Module, format_type


def page(module: Module) -> str:
    style, script = _asset("page.css"), _asset("geometry.js") + _asset("page.js")
    for kind, (fill, line) in COLOURS.items():
        style += f".{kind} {{ --fill: {fill}; --line: {line}; }}\n"
    data = json.dumps(_Page(module).data(), separators=(",", ":"))
    return string.Template(_asset("page.html")).substitute(
        title=html.escape(shorten(module.name, 80)),
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=data.replace("<", "\\u003c"),  # so that no name can end the element
    )


def _asset(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text("utf-8")


class _Page:
    """Gathers what `page.js` reads. Instructions and groups refer to each other by number."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.diagrams = Diagrams(module)
        ops = [op for computation in module.computations[::-1] for op in computation.instructions]
        self.op_numbers = {op: number for number, op in enumerate(ops)}
        self.group_numbers = {group: number for number, group in enumerate(self.diagrams.groups)}

    def data(self) -> dict[str, Any]:
        origin = " from ".join(filter(None, [self.module.form, self.module.producer]))
        return {
            "origin": f"{origin}, on a mesh of {self.module.mesh}"
            if self.module.devices > 1
            else origin,
            "instructions": [self._instruction(op) for op in self.op_numbers],
            "groups": [self._group(self.diagrams[group]) for group in self.group_numbers],
        }

    def _instruction(self, op: Instruction) -> dict[str, Any]:
        return {
            "name": detail(op.name),
            "opcode": detail(op.opcode),
            "shape": detail(format_type(op.shape)),
            "operands": [self.op_numbers[operand] for operand in op.operands],
            "attributes": [[detail(key), detail(value)] for key, value in op.attributes.items()],
            "opName": detail(op.metadata.op_name),
            "source": detail(op.metadata.source),
        }

    def _group(self, diagram: Diagram) -> dict[str, Any]:
        placed = diagram.place([node.size for node in diagram.nodes])
        routes = {link: (route.stops, route.label) for link, route in placed.routes.items()}
        return {
            "name": detail(diagram.group.name),
            "kind": diagram.group.kind,
            "count": len(diagram.group.instructions),
            "size": placed.size,
            "nodes": list(map(self._node, diagram.nodes, placed.centres)),
            "edges": [
                {"tail": link.tail, "head": link.head, "text": text, "route": routes.get(link)}
                for link, text in diagram.edges.items()
            ],
        }

    def _node(self, node: Node, centre: tuple[int, int]) -> dict[str, Any]:
        opens = [self.group_numbers[group] for group in node.opens]
        data = {**node.label._asdict(), "size": node.size, "at": centre, "opens": opens}
        if node.op:
            data["op"] = self.op_numbers[node.op]
        if node.values:
            data["values"] = [self.op_numbers[value] for value in node.values]
        return data
