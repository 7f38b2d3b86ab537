"""Runs pieces of a program on both sides: on XLA, and converted as the model was."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from hlo2graph import pipeline
from hlo2graph.backends.formats import Format
from hlo2graph.hlo import Computation, Instruction, Module, dtypes
from hlo2graph.options import Options
from hlo2graph.parity import arrays, runners
from hlo2graph.parity.arrays import Arrays
from hlo2graph.parity.bisection import pieces
from hlo2graph.parity.bisection.pieces import Frame, Piece, Values
from hlo2graph.parity.comparison import Comparison, Tolerance
from hlo2graph.parity.judge import Judge
from hlo2graph.parity.oracle import Oracle

_MOST_TRIPS = 100_000


@dataclass(frozen=True, eq=False)
class Difference:
    """One array of an instruction, on both sides. `got` is None where the graph does not run."""

    instruction: Instruction
    comparison: Comparison
    got: np.ndarray | None
    want: np.ndarray

    @property
    def is_mismatch(self) -> bool:
        return self.comparison.verdict == "mismatch"


@dataclass(frozen=True)
class Bench:
    to: Format
    options: Options
    tolerances: dict[str, Tolerance]
    timeout: float
    pass_count: int | None = None  # the optimizer stops after that many passes

    def changed(self, **options: Any) -> Bench:
        return dataclasses.replace(self, options=dataclasses.replace(self.options, **options))

    def convert(self, module: Module) -> runners.Runner:
        result = pipeline.export(module, None, self.to, self.options, self.pass_count)
        return runners.load(result.written.model, self.options.runtime)

    def adapted(self, piece: Piece) -> Piece:
        return piece if self.to.takes_u64 else pieces.with_signed_boundary(piece)

    def ours(self, piece: Piece) -> Arrays:
        return self.function(piece)(piece.inputs)

    def function(self, piece: Piece) -> Callable[[Arrays], Arrays]:
        """The converted piece, with its inputs and outputs in the source's types."""
        if not piece.module.outputs:
            return lambda _: []
        adapted = self.adapted(piece)
        runner = self.convert(adapted.module)

        def run(inputs: Arrays) -> Arrays:
            given = inputs if adapted is piece else list(map(pieces.signed, inputs))
            types = [y.shape.dtype for y in piece.module.outputs]
            return list(map(_as_source, runner(given, self.timeout), types))

        return run

    def xla(self, piece: Piece) -> Arrays:
        with Oracle(piece.module, self.timeout) as xla:
            return xla(piece.inputs)

    def compare(self, piece: Piece, got: Arrays, want: Arrays) -> list[Difference]:
        comparisons = Judge(piece.module, self.tolerances).compare(got, want)
        return list(map(Difference, piece.owners, comparisons, got, want))

    def mismatches(self, piece: Piece) -> list[Difference]:
        want = self.xla(piece)
        try:
            return [x for x in self.compare(piece, self.ours(piece), want) if x.is_mismatch]
        except runners.RunFailed as failure:
            type_ = str(piece.module.outputs[-1].shape)
            broken = Comparison("", type_, "mismatch", problem=failure.reason)
            return [Difference(piece.owners[-1], broken, None, want[-1])]


class Inside:
    """Follows a call, a conditional or a loop by hand, with our conversion of each body."""

    def __init__(self, bench: Bench, frame: Frame, op: Instruction, values: Values) -> None:
        self.bench, self.frame, self.op = bench, frame, op
        self.operands = [values[x] for x in op.operands]
        self.result: Arrays | None = None  # set once the walk has come to its end

    def wrong_runs(self) -> Iterator[Frame]:
        """Each run of a called computation whose result differs from XLA's for its arguments."""
        op, arguments = self.op, [x for operand in self.operands for x in operand]
        with contextlib.ExitStack() as stack:
            run = functools.partial(self._run, stack, {})
            if op.opcode in ("call", "fusion"):
                self.result = yield from run(op.attributes["to_apply"], arguments, f"%{op.name}")
            elif op.opcode == "conditional":
                branches, choice = op.attributes["branches"], arguments[0]
                index = int(~choice) if choice.dtype == dtypes.PRED else int(choice)
                index = index if 0 <= index < len(branches) else len(branches) - 1
                place = f"branch {index} of %{op.name}"
                self.result = yield from run(branches[index], self.operands[index + 1], place)
            elif op.opcode == "while":
                for trip in range(1, _MOST_TRIPS):
                    place = f"trip {trip} of %{op.name}"
                    test = op.attributes["condition"]
                    if not (yield from run(test, arguments, f"the test before {place}"))[0]:
                        self.result = arguments
                        return
                    arguments = yield from run(op.attributes["body"], arguments, place)

    def _run(
        self,
        stack: contextlib.ExitStack,
        sides: dict[Computation, _Sides],
        callee: Computation,
        arguments: Arrays,
        place: str,
    ) -> Generator[Frame, None, Arrays]:
        inner = self.frame.enter(callee, arguments, place)
        piece = inner.whole()
        if callee not in sides:  # a loop converts and compiles its body once
            xla = stack.enter_context(Oracle(piece.module, self.bench.timeout))
            sides[callee] = self.bench.function(piece), xla
        ours, theirs = (side(piece.inputs) for side in sides[callee])
        if any(x.is_mismatch for x in self.bench.compare(piece, ours, theirs)):
            yield inner
        return ours


_Sides = tuple[Callable[[Arrays], Arrays], Oracle]


def _as_source(array: np.ndarray, dtype: dtypes.DType) -> np.ndarray:
    if dtypes.is_complex(dtype) and not dtypes.is_complex(array.dtype):
        array = arrays.from_pairs(array)
    return array.astype(dtype, copy=False)
