"""Proves that a value which all rows share is the same in each row that it meets.

An array of zeros, or a causal mask, was made at the traced size from nothing that the rows hold.
It can grow with them only if it is alike along their axis. The lanes show that, read backwards.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from hlo2graph.graph import sizes
from hlo2graph.hlo import Instruction
from hlo2graph.transforms.axis.constants import Constants
from hlo2graph.transforms.axis.lanes import lanes
from hlo2graph.transforms.axis.values import Place, dims_of, reshaped

_SMALL = 4096  # elements
Source = Callable[[Place], bool]  # whether a parameter is alike along a place


class Alike:
    def __init__(self, rows: int) -> None:
        self.rows = rows
        self.constants = Constants(_SMALL)
        self.sources: dict[Instruction, Source] = {}
        self.proved: set[tuple[Instruction, Place]] = set()

    def differing(self, x: Instruction, place: Place) -> Instruction | None:
        """An instruction that may make the rows of `x` differ. One row never differs from itself,
        but its sources are still asked, so that they learn what they meet."""
        pending, seen = [(x, place)], {(x, place)}
        while pending:
            op, at = pending.pop()
            needs = self._needs(op, at)
            if needs is None and self.rows > 1:
                return op
            pending += (new := [n for n in needs or () if n not in seen and n not in self.proved])
            seen.update(new)
        self.proved |= seen
        return None

    def _needs(self, op: Instruction, place: Place) -> list[tuple[Instruction, Place]] | None:
        if op in self.sources:
            return [] if self.sources[op](place) else None
        if op.opcode == "constant":
            return [] if self.holds(op.attributes["value"], place) else None
        if (value := self.constants(op)) is not None:  # device numbers differ, and `n % 2` may not
            return [] if self.holds(value, place) else None
        if op.opcode == "get-tuple-element":
            return [(op.operands[0], place)]
        if op.opcode == "reshape":
            (x,) = op.operands
            before = reshaped(place, dims_of(op), dims_of(x), self.rows)
            return [(x, before)] if before else [] if is_splat(x) else None
        for lane in lanes(op):
            if lane.result == place.axis:
                pairs = zip(op.operands, lane.operands, strict=True)
                return [(x, Place(a, place.outer, place.inner)) for x, a in pairs if a is not None]
        return [] if is_splat(op) else None

    def holds(self, value: object, place: Place) -> bool:
        """Whether an array has the same bits in each row."""
        if not isinstance(value, np.ndarray):
            return False
        if self.rows == 1 or value.size == 0 or value.strides[place.axis] == 0:
            return True
        ahead = sizes.static((sizes.product(value.shape[: place.axis]) * place.outer,))
        rows = np.ascontiguousarray(value).reshape(*ahead, self.rows, -1).view(np.uint8)
        return bool((rows == rows[:, :1]).all())


def is_splat(op: Instruction) -> bool:
    while op.opcode in ("broadcast", "reshape", "slice", "transpose", "convert"):
        (op,) = op.operands
    value = op.attributes.get("value")
    return (
        not any(value.strides)
        if isinstance(value, np.ndarray)
        else getattr(op.shape, "dims", None) == ()
    )
