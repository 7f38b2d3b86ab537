"""The interactive page: one HTML file with its script, its style and every group's layout."""

from __future__ import annotations

import base64
import hashlib
import heapq
import html
import json
import string
from collections.abc import Iterator
from importlib import resources
from typing import Any

from hlo2graph.explain import inspection
from hlo2graph.explain.costs import Estimate
from hlo2graph.explain.drawing.diagram import Diagram, Diagrams, Node
from hlo2graph.explain.drawing.labels import COLOURS, detail, shorten
from hlo2graph.hlo import Computation, Instruction, Module, format_type
from hlo2graph.lowering import Obstacle

_SCRIPTS = ("geometry.js", "view.js", "panel.js", "page.js")
_HEAVIEST = 10


def page(module: Module) -> str:
    style, script = _asset("page.css"), "".join(map(_asset, _SCRIPTS))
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
        self.estimate = Estimate(module)
        self.measure = "FLOPs" if any(cost.flops for cost in self.estimate.costs) else "bytes"
        costs = {x.instruction: getattr(x, self.measure.lower()) for x in self.estimate.costs}
        total = sum(costs.values())
        self.shares = {op: cost / total for op, cost in costs.items() if cost}

    def data(self) -> dict[str, Any]:
        origin = " from ".join(filter(None, [self.module.form, self.module.producer]))
        return {
            "origin": f"{origin}, on a mesh of {self.module.mesh}"
            if self.module.devices > 1
            else origin,
            "findings": self._findings(),
            "instructions": [self._instruction(op) for op in self.op_numbers],
            "groups": [self._group(self.diagrams[group]) for group in self.group_numbers],
        }

    def _findings(self) -> dict[str, Any]:
        # An obstacle's instruction may be a copy, which a pass has made.
        numbers = {
            (computation.name, op.name): self.op_numbers[op]
            for computation in self.module.computations
            for op in computation.instructions
        }
        by_name = {name: number for (_, name), number in numbers.items()}

        def number(obstacle: Obstacle) -> int | None:
            if obstacle.instruction is None or obstacle.computation is None:
                return None
            name = obstacle.instruction.name
            return numbers.get((obstacle.computation.name, name), by_name.get(name))

        heaviest = heapq.nlargest(_HEAVIEST, self.shares, self.shares.__getitem__)
        return {
            "obstacles": [
                {
                    "reason": detail(x.reason),
                    "fix": detail(x.fix or ""),
                    "count": x.count,
                    "op": number(x),
                }
                for x in inspection.lowered(self.module)[1]
            ],
            "measure": self.measure,
            "heaviest": [self.op_numbers[op] for op in heaviest],
            "notes": self.estimate.notes,
        }

    def _calls(self, op: Instruction) -> Iterator[tuple[str, int]]:
        for role, value in op.attributes.items():
            for index, callee in enumerate(value if isinstance(value, tuple) else [value]):
                if isinstance(callee, Computation):
                    name = f"branch {index}" if isinstance(value, tuple) else role
                    yield detail(name), self.group_numbers[self.diagrams.outlines[callee]]

    def _instruction(self, op: Instruction) -> dict[str, Any]:
        return {
            "name": detail(op.name),
            "opcode": detail(op.opcode),
            "shape": detail(format_type(op.shape)),
            "operands": [self.op_numbers[operand] for operand in op.operands],
            "attributes": [[detail(key), detail(value)] for key, value in op.attributes.items()],
            "calls": list(self._calls(op)),
            "share": self.shares.get(op, 0),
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
