"""Decides how closely each output of a program must match, and judges a model's outputs."""

from __future__ import annotations

import copy
import dataclasses
import functools
import re

import numpy as np

from hlo2graph.hlo import Module
from hlo2graph.hlo.dataflow import Array, Flow
from hlo2graph.hlo.uses import MOVES, inputs_end_loops
from hlo2graph.parity import arrays, comparison
from hlo2graph.parity.arrays import Arrays
from hlo2graph.parity.comparison import Comparison, Others, Tolerance
from hlo2graph.parity.inputs import sizes
from hlo2graph.parity.noise import Noise, Trial
from hlo2graph.parity.oracle import Oracle
from hlo2graph.parity.report import Run
from hlo2graph.parity.runners import RunFailed, Runner

# The results of a factorisation that hold eigenvectors or singular vectors.
_VECTORS = {r"syevd|heevd|^Eigh$": (0,), r"gesdd|gesvd": (2, 3)}
_EXACT = MOVES - {"convert"} | {"constant", "gather", "iota", "pad", "select"}


class Judge:
    def __init__(self, module: Module, tolerances: dict[str, Tolerance]) -> None:
        self.module, self.flow = module, Flow(module)
        self.random = self.flow.outputs_after(_is_stateful_random)
        self.free_signs = self.flow.outputs_after(_has_free_signs)
        self.iterates = inputs_end_loops(self.flow)
        self.tolerances = [tolerances[name] for name in self._precisions()]

    def run(self, runner: Runner, trial: Trial, noise: Noise) -> Run:
        dims = sizes.describe(
            [x.shape for x in self.module.inputs], [x.shape for x in trial.inputs]
        )
        try:
            outputs = runner(trial.inputs, noise.xla.timeout)
        except RunFailed as failure:
            return Run(trial.origin, dims, [], failure.reason)
        if len(outputs) != len(trial.expected):
            problem = f"the model gives {len(outputs)} outputs, and XLA {len(trial.expected)}"
            return Run(trial.origin, dims, [], problem)
        return Run(trial.origin, dims, [self._judge(*y, trial, noise) for y in enumerate(outputs)])

    def compare(self, outputs: Arrays, expected: Arrays) -> list[Comparison]:
        """By the fixed tolerances alone."""
        pairs = enumerate(zip(outputs, expected, strict=True))
        return [self._compare(index, got, want) for index, (got, want) in pairs]

    def shaken(self, xla: Oracle, trial: Trial) -> list[Comparison]:
        """How far XLA's own outputs move when the inputs are off by a few rounding steps."""
        return self.compare(Noise(xla).nudged(trial, 0) or trial.expected, trial.expected)

    def is_steady(self, xla: Oracle, trial: Trial) -> bool:
        """Whether rounding alone stays within the default tolerances on these inputs."""
        usual = copy.copy(self)
        usual.tolerances = [comparison.tolerances()[x.precision] for x in self.tolerances]
        return all(y.verdict != "mismatch" for y in usual.shaken(xla, trial))

    def _judge(self, index: int, got: np.ndarray, trial: Trial, noise: Noise) -> Comparison:
        want = trial.expected[index]
        # Rounding decides whether a solver that diverges breaks down before its last trip.
        is_lost = self.iterates and comparison.emptiness(want, Tolerance()) == "all NaN"
        compare = functools.partial(self._compare, index, got, want, trial.is_probe or is_lost)
        if self.tolerances[index].explicit:
            result = compare()
            if not (result.mismatches and trial.is_probe):  # the user did not mean those values
                return result
        for samples in noise.samples(trial):
            precise = [samples.precise[index]] if samples.precise else []
            result = compare(Others([y[index] for y in samples.nudged], precise, samples.is_last))
            if not result.mismatches:
                break
        return result

    def _compare(
        self,
        index: int,
        got: np.ndarray,
        want: np.ndarray,
        is_probe: bool = False,
        others: Others | None = None,
    ) -> Comparison:
        tolerance = self.tolerances[index]
        if others and tolerance.explicit:
            tolerance = comparison.tolerances()[tolerance.precision]
        compare = functools.partial(
            comparison.compare, self.module.outputs[index].name, is_probe=is_probe
        )
        result = compare(got, want, tolerance, others)
        if self.random[index] and not result.problem:
            return Comparison(
                result.name, result.type, "unjudged", elements=result.elements, reason="random"
            )
        if self.free_signs[index] and result.mismatches and tolerance.precision:
            got = got if got.shape == want.shape else arrays.from_pairs(got)
            others = others and Others(
                [*map(abs, others.nudged)], [*map(abs, others.precise)], others.is_last
            )
            unsigned = compare(abs(got), abs(want), tolerance, others)
            if unsigned.verdict != "mismatch":
                return dataclasses.replace(unsigned, type=result.type, up_to_sign=True)
        return result

    def _precisions(self) -> list[str]:
        """An output is only as exact as the coarsest type that its arithmetic passes through."""
        names = [comparison.precision_of(y.shape.dtype) for y in self.module.outputs]
        order = list(comparison.DEFAULTS)
        for coarse in order[:-1]:
            reached = self.flow.outputs_after(functools.partial(_rounds_to, coarse))
            for index, name in enumerate(names):
                if name and reached[index] and order.index(coarse) < order.index(name):
                    names[index] = coarse
        return names


def _is_stateful_random(array: Array) -> bool:
    return array.instruction.opcode in ("rng", "rng-get-and-update-state")


def _has_free_signs(array: Array) -> bool:
    target = array.instruction.attributes.get("target", "")
    return bool(target) and any(
        array.leaf in at and re.search(x, target) for x, at in _VECTORS.items()
    )


def _rounds_to(precision: str, array: Array) -> bool:
    op = array.instruction
    if op.opcode == "reduce-precision":
        bits = op.attributes["mantissa_bits"]
        return precision == ("bf16" if bits < 10 else "f16" if bits < 23 else "f32")
    return op.opcode not in _EXACT and comparison.precision_of(array.shape.dtype) == precision
