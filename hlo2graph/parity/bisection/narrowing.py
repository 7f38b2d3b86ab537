"""Narrows down a fault that takes several instructions to show, such as a wrong fusion.

Making every value an output would keep the optimizer from fusing, and hide the fault. So this cuts
the program short by bisection, and then drops what comes before for as long as the fault stays.
"""

from __future__ import annotations

import bisect
import dataclasses
from collections.abc import Callable

from hlo2graph.hlo import Instruction
from hlo2graph.parity.bisection import pieces
from hlo2graph.parity.bisection.both_sides import Bench, Difference, Inside
from hlo2graph.parity.bisection.finding import Cause, Finding
from hlo2graph.parity.bisection.pieces import Frame, Piece

_MOST_TO_THIN = 32


@dataclasses.dataclass(frozen=True)
class Search:
    bench: Bench
    cause: Cause
    control: Bench | None = None  # what is wrong on this bench too is not the fault sought

    def faults(self, piece: Piece) -> list[Difference]:
        found = self.bench.mismatches(piece) if piece.module.outputs else []
        if found and self.control:
            excused = {x.instruction for x in self.control.mismatches(piece)}
            return [x for x in found if x.instruction not in excused]
        return found

    def narrow(self, frame: Frame) -> Finding | None:
        """The fewest instructions that show the fault; None if the whole does not."""
        if not (end := self._first_wrong(frame)):
            return None
        values = dict(frame.given)

        def cut(ops: list[Instruction]) -> Piece:
            inside = set(ops)
            lacking = [x for op in ops for x in op.operands if x not in inside and x not in values]
            if lacking:
                probe = frame.up_to(list(dict.fromkeys(lacking)))
                values.update(probe.by_instruction(self.bench.xla(probe)))
            return frame.cut(ops, [end], values)

        nearest = [x for x in pieces.cone(end) if x in frame.position and not pieces.is_literal(x)]
        ops = _fewest(nearest or [end], lambda ops: bool(self.faults(cut(ops))))
        for op in ops:
            if len(ops) <= 2 and op.opcode in ("call", "fusion", "while", "conditional"):
                cut([op])
                inner = next(Inside(self.bench, frame, op, values).wrong_runs(), None)
                if inner and (finding := self.narrow(inner)):
                    return finding
        piece = cut(ops)
        return Finding(self.cause, self.faults(piece)[0], frame.path, piece)

    def _first_wrong(self, frame: Frame) -> Instruction | None:
        """An instruction that is wrong as the only output, in the shortest wrong beginning."""
        steps, root = frame.steps, frame.computation.root
        last_use = {x: index for index, op in enumerate(steps) for x in op.operands}

        def wrong(count: int) -> list[Instruction]:
            live = [op for op in steps[:count] if last_use.get(op, count) >= count]
            return [x.instruction for x in self.faults(frame.up_to(live))]

        count = bisect.bisect_left(range(len(steps)), True, key=lambda n: bool(wrong(n)))
        candidates = [*wrong(count), root] if steps else []
        return next((op for op in candidates if self.faults(frame.up_to([op]))), None)


def _fewest(
    nearest: list[Instruction], fails: Callable[[list[Instruction]], bool]
) -> list[Instruction]:
    count = 1
    while count < len(nearest) and not fails(nearest[:count]):
        count *= 2
    low, high = count // 2 + 1, min(count, len(nearest))
    count = bisect.bisect_left(range(high), True, min(low, high), key=lambda n: fails(nearest[:n]))
    ops = nearest[:count]
    for op in reversed(ops[1:] if count <= _MOST_TO_THIN else []):
        if fails(fewer := [x for x in ops if x is not op]):
            ops = fewer
    return ops
