"""One signature of a SavedModel as plain records, which need no TensorFlow."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, TypeAlias

from hlo2graph.errors import ConversionError
from hlo2graph.hlo import Shape

Port: TypeAlias = "tuple[Node, int]"


@dataclass(eq=False, repr=False)
class Node:
    """A TensorFlow op. A variable is a `VarHandleOp` whose `value` is the checkpoint's."""

    name: str
    op: str
    inputs: list[Port] = field(default_factory=list)
    attributes: dict[str, Any] = field(default_factory=dict)
    shapes: list[Shape | None] = field(default_factory=list)

    def shape(self, index: int = 0) -> Shape:
        if index >= len(self.shapes) or (shape := self.shapes[index]) is None:
            raise ConversionError(
                f"the tensor {self.name!r} has no known rank, or a type that XLA lacks",
                fix="save a signature of numeric tensors whose ranks are known",
            )
        return shape


@dataclass
class Signature:
    name: str
    nodes: list[Node]  # first, and each after its inputs, so that pickling them never goes deep
    inputs: dict[str, Node]
    outputs: dict[str, Port]
