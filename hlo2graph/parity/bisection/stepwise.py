"""Checks each instruction of the literal graph on its own.

Every intermediate value of the converted graph is made an output. XLA then computes each
instruction from *our* values of its operands, so an error that was made earlier cannot show.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from hlo2graph.hlo import Instruction, leaves
from hlo2graph.parity.bisection.both_sides import Bench, Difference, Inside
from hlo2graph.parity.bisection.finding import Finding
from hlo2graph.parity.bisection.pieces import Frame, Values

_BATCH_BYTES = 1 << 29


def search(bench: Bench, frame: Frame) -> Finding | None:
    """The first wrong op; if there is none, the first value that has drifted too far."""
    drift: Finding | None = None
    steps: list[Difference] = []
    for batch in _batches(frame.steps):
        wanted = [x for op in batch for x in (*op.operands, op) if x not in frame.given]
        probe = frame.up_to(list(dict.fromkeys(wanted)))
        outputs = bench.ours(probe)
        ours = frame.given | probe.by_instruction(outputs)
        apart = frame.cut(batch, batch, ours, apart=True)
        checked = bench.compare(apart, [x for op in batch for x in ours[op]], bench.xla(apart))
        inner_drifts: dict[Instruction, Finding] = {}
        for found in checked:
            if not found.is_mismatch or found.instruction in inner_drifts:
                continue
            finding = _explain(bench, frame, found, ours)
            if finding.cause != "rounding":
                return finding
            inner_drifts[found.instruction] = finding
        steps = [max(steps + checked, key=_error)] if steps or checked else []
        if drift is None:
            drifted = [x for x in bench.compare(probe, outputs, bench.xla(probe)) if x.is_mismatch]
            if drifted:
                first = min(drifted, key=lambda x: frame.position[x.instruction])
                drift = inner_drifts.get(first.instruction) or _drift(frame, first, steps[0])
    return drift


def _explain(bench: Bench, frame: Frame, found: Difference, ours: Values) -> Finding:
    """An op that differs is wrong itself, unless what it calls accounts for the difference."""
    op, drift = found.instruction, None
    inside = Inside(bench, frame, op, ours)
    for inner in inside.wrong_runs():
        finding = search(bench, inner)
        if finding and finding.cause != "rounding":
            return finding
        drift = drift or finding
    alone = frame.cut([op], [op], ours)
    by_hand = inside.result
    if by_hand is None or any(x.is_mismatch for x in bench.compare(alone, ours[op], by_hand)):
        return Finding("op", found, frame.path, alone)
    return drift or Finding("rounding", found, frame.path)


def _drift(frame: Frame, first: Difference, largest: Difference) -> Finding:
    note = f"no op before it errs by more than %{largest.instruction.name}: {_error(largest):.1e}"
    return Finding("rounding", first, frame.path, note=note)


def _error(difference: Difference) -> float:
    return difference.comparison.max_relative_error


def _batches(ops: list[Instruction]) -> Iterator[list[Instruction]]:
    """Runs of instructions whose values fit in memory together."""
    batch: list[Instruction] = []
    size = 0
    for op in ops:
        batch.append(op)
        for shape in leaves(op.shape):
            dims = (dim if isinstance(dim, int) else dim.bound or 1 for dim in shape.dims)
            size += math.prod(dims) * shape.dtype.itemsize
        if size > _BATCH_BYTES or op is ops[-1]:
            yield batch
            batch, size = [], 0
