"""What a bisection found, for a person and as JSON."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from hlo2graph.hlo import printer
from hlo2graph.parity import report
from hlo2graph.parity.bisection.both_sides import Difference
from hlo2graph.parity.bisection.pieces import Piece

Cause = Literal["op", "rounding", "optimizer", "graph", "reader", "dynamic", "file", "unknown"]

_HEADLINES = {
    "op": "a wrong op: on the same operands, XLA computes something else",
    "rounding": "rounding that has built up: each op is right on the operands that it gets",
    "optimizer": "the optimizer is at fault: the literal graph is right",
    "graph": "each op is right alone, but these are wrong together in the target's runtime",
    "reader": "the program was misread: on XLA, our reading of it differs from the original",
    "dynamic": "the conversion is wrong with dynamic dimensions, and right once they are fixed",
    "file": "the model's file is at fault: a new conversion agrees with XLA",
    "unknown": "cannot bisect this program",
}
_FIXES = {
    "op": "this is a fault in hlo2graph or the runtime: please report it",
    "rounding": "try real inputs with --inputs, or allow for it with --rtol",
    "optimizer": "convert with --no-optimize, and please report it",
    "graph": "please report it",
    "reader": "export the program in another form, and please report it",
    "dynamic": "convert with --dim, and please report it",
    "file": "convert again; if it was converted with options, give the same ones here",
}


@dataclass(frozen=True)
class Finding:
    cause: Cause
    difference: Difference | None = None
    path: tuple[str, ...] = ()
    piece: Piece | None = None  # the least that shows the fault
    optimizer_pass: str = ""
    note: str = ""

    def to_dict(self) -> dict[str, Any]:
        data: dict[str, Any] = {"cause": self.cause, "summary": _HEADLINES[self.cause]}
        data |= {"pass": self.optimizer_pass, "note": self.note, "path": list(self.path)}
        if found := self.difference:
            op, (model, xla) = found.instruction, _samples(found)
            data |= {"instruction": op.name, "opcode": op.opcode, "source": op.metadata.source}
            data |= {"op_name": op.metadata.op_name, "model": model, "xla": xla}
        return data

    def __str__(self) -> str:
        lines = [("pass", self.optimizer_pass)]
        if found := self.difference:
            model, xla = _samples(found)
            lines += [
                ("at", printer.format_instruction(found.instruction)[:400]),
                ("in", ", in ".join(reversed(self.path))),
                ("from", str(found.instruction.metadata)),
                ("error", report.describe(found.comparison)),
                ("model", ", ".join(model)),
                ("XLA", ", ".join(xla)),
            ]
        lines += [("note", self.note), ("fix", _FIXES.get(self.cause, ""))]
        details = [f"  {label:6}{text}" for label, text in lines if text]
        return "\n".join([_HEADLINES[self.cause], *details])


def _samples(found: Difference) -> tuple[list[str], list[str]]:
    """A few values of each side, from the worst mismatch on."""
    worst = found.comparison.worst
    start = int(np.ravel_multi_index(worst, found.want.shape)) if worst else 0
    got, want = (
        [] if x is None else list(map(str, x.flat[start : start + 6]))
        for x in (found.got, found.want)
    )
    return got, want
