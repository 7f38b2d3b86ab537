"""A computation in the making, for code that writes HLO instructions of its own."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from hlo2graph.hlo.dtypes import DType
from hlo2graph.hlo.module import Computation, Instruction, Metadata
from hlo2graph.hlo.shape import Shape, Type


class Draft:
    def __init__(self, name: str, numbers: Iterator[int] | None = None) -> None:
        self.name, self.numbers = name, numbers or itertools.count()
        self.parameters: list[Instruction] = []
        self.instructions: list[Instruction] = []
        self.metadata = Metadata()  # of the instructions that come next

    def add(self, opcode: str, shape: Type, /, *operands: Instruction, **given: Any) -> Instruction:
        name = f"{opcode}.{next(self.numbers)}"
        self.instructions.append(Instruction(name, opcode, shape, operands, given, self.metadata))
        return self.instructions[-1]

    def constant(self, value: Any, dtype: DType) -> Instruction:
        array = np.array(value, dtype)
        return self.add("constant", Shape(dtype, array.shape), value=array)

    def pack(self, parts: Sequence[Instruction]) -> Instruction:
        return self.add("tuple", tuple(part.shape for part in parts), *parts)

    def unpack(self, whole: Instruction) -> list[Instruction]:
        assert isinstance(whole.shape, tuple)
        return [self.add("get-tuple-element", t, whole, index=i) for i, t in enumerate(whole.shape)]

    def parameter(self, shape: Type) -> Instruction:
        self.parameters.append(self.add("parameter", shape, number=len(self.parameters)))
        return self.parameters[-1]

    def finish(self, results: Sequence[Instruction]) -> Computation:
        root = results[0] if len(results) == 1 else self.pack(results)
        return Computation(self.name, self.parameters, self.instructions, root)


def reachable(entry: Computation) -> list[Computation]:
    """A computation and all that it calls, callees before callers."""
    found: dict[Computation, None] = {}

    def visit(computation: Computation) -> None:
        for callee in (callee for op in computation.instructions for callee in op.called):
            if callee not in found:
                visit(callee)
        found[computation] = None

    visit(entry)
    return list(found)
