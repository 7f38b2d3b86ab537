"""The words and colours of nodes and edges, for every format."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Collection
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from hlo2graph.explain.drawing.outline import Child, Group
from hlo2graph.hlo import (
    Computation,
    Elided,
    Instruction,
    Module,
    WindowDim,
    format_type,
    leaves,
    opcodes,
)
from hlo2graph.hlo.axes import manual_bodies
from hlo2graph.hlo.mesh import TO_SHARD

# The fill and the outline of each kind of node.
COLOURS = {
    "input": ("#d9f5e5", "#2f9e68"),
    "constant": ("#f1f3f5", "#adb5bd"),
    "product": ("#dbe8ff", "#3b74e0"),
    "reduction": ("#ffe9d2", "#e58a2b"),
    "movement": ("#f0e9fd", "#9a7be0"),
    "control": ("#ffe1e7", "#dd5a78"),
    "custom": ("#fff4c2", "#c9a416"),
    "elementwise": ("#ffffff", "#7d8da3"),
    "group": ("#e7f3f7", "#4a93ab"),
    "port": ("#eef1f5", "#cbd3dd"),
}
_LABEL_LENGTH = 32
_DETAIL_LENGTH = 2000


class Label(NamedTuple):
    title: str
    subtitle: str
    kind: str


class Labels:
    """Labels the nodes of one module. The entry's parameters get the names of its signature."""

    def __init__(self, module: Module) -> None:
        by_leaf = {item.leaf: Label("input", item.name, "input") for item in module.inputs}
        by_leaf |= {item.leaf: Label("weight", item.name, "constant") for item in module.weights}
        self.parameters: dict[Instruction, Label] = {}
        self.manual = manual_bodies(module)
        leaf = 0
        for parameter in module.entry.parameters:
            if leaf in by_leaf and not isinstance(parameter.shape, tuple):
                self.parameters[parameter] = by_leaf[leaf]
            leaf += len(list(leaves(parameter.shape)))

    def __getitem__(self, child: Child) -> Label:
        if isinstance(child, Group):
            title, subtitle, kind = child.name, _contents(child), "group"
        elif child in self.parameters:
            title, subtitle, kind = self.parameters[child]
        elif (axes := self.manual.get(child.attributes.get("to_apply"))) is not None:  # type: ignore[arg-type]
            title, subtitle, kind = "on each device", ", ".join(axes) or child.name, "control"
        else:
            title, subtitle = _title(child), child.name
            kind = opcodes.find(child.opcode).kind or "elementwise"
        return Label(shorten(title), shorten(subtitle), kind)


def edge_label(values: Collection[Instruction]) -> str:
    """The shape of the value on an edge, or the number of values where there are several."""
    if len(values) > 1:
        return f"{len(values)} values"
    (value,) = values
    if isinstance(value.shape, tuple) and len(value.shape) > 2:
        return f"tuple of {len(value.shape)}"
    return shorten(format_type(value.shape))


def sole_opcode(computation: Computation) -> str | None:
    """The opcode of a computation that only applies one op to its parameters, as in a sum."""
    if len(computation.instructions) == len(computation.parameters) + 1 == 3:
        return computation.root.opcode
    return None


def shorten(text: str, length: int = _LABEL_LENGTH) -> str:
    """At most `length` characters from both ends of a text, all of them printable."""
    if len(text) > length:
        text = f"{text[: length // 2]}…{text[-((length - 1) // 2) :]}"
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def detail(value: Any) -> str:
    """An attribute's value, at a length that a person would read."""
    return shorten(_spell(value), _DETAIL_LENGTH)


def _spell(value: Any) -> str:
    match value:
        case Computation():
            return value.name
        case Elided():
            return "elided: the file has lost these values"
        case np.ndarray():
            first = ", ".join(map(str, value.flat[:16]))
            return f"{first}, … ({value.size:,} values)" if value.size > 16 else first
        case WindowDim():
            fields = dataclasses.fields(value)
            given = [f.name for f in fields if getattr(value, f.name) != f.default]
            return " ".join(f"{name}={getattr(value, name)}" for name in given)
        case tuple():
            return f"[{', '.join(map(_spell, value))}]"
        case bytes():
            return repr(value[: 2 * _DETAIL_LENGTH])[2:-1]
    return str(value)


def _title(op: Instruction) -> str:
    match op.opcode, op.attributes:
        case "custom-call", {"target": target, "shardings": shardings}:
            verb = "to shards" if target in TO_SHARD else "from shards"
            return f"{verb} {' '.join(map(str, shardings))}"
        case "custom-call", {"target": target}:
            return str(target)
        case "constant", {"value": np.ndarray(size=1) as value}:
            return f"constant {_spell(value)}"
        case "compare", {"direction": word}:
            return f"compare {word}"
        case "get-tuple-element", {"index": index}:
            return f"element {index}"
        case "call", {"to_apply": callee}:
            return f"call {callee.name}"
        case _, {"to_apply": Computation() as callee} if sole_opcode(callee):
            return f"{op.opcode} {sole_opcode(callee)}"
    return op.opcode


def _contents(group: Group) -> str:
    """The size of a group, and the op that says most about it."""
    size = f"{len(group.instructions):,} ops"
    counts = Counter(op.opcode for op in group.instructions).most_common()
    for kind, (opcode, count) in product(("product", "custom", "control", "reduction"), counts):
        if opcodes.find(opcode).kind == kind:
            return f"{size}, {count} {opcode}"
    return size
