"""One side of a comparison at a time, so that the two can run on different machines."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hlo2graph.backends import formats
from hlo2graph.errors import ConversionError
from hlo2graph.hlo import Module, dtypes
from hlo2graph.parity import arrays, comparison, runners
from hlo2graph.parity.comparison import Tolerance
from hlo2graph.parity.inputs import seeding
from hlo2graph.parity.oracle import Oracle
from hlo2graph.parity.report import Report, Run, unjudged
from hlo2graph.readers.input.mapped_file import read_file

Named = dict[str, np.ndarray]


@dataclass(frozen=True)
class Results:
    runtime: str
    origin: str
    inputs: Named
    outputs: Named


def is_converted(path: Path) -> bool:
    """Whether `path` is a converted model, and not a program.

    A SavedModel that holds an XLA program counts as that program. So does a folder with a
    `model.py` of the user's own, which must not be run.
    """
    found = formats.recognise(path)
    if found and found.contents:
        return bool(re.search(found.mark, read_file(path / found.contents[0])))
    return found is not None


def run_program(module: Module, inputs: Any, seed: int, timeout: float) -> Results:
    with Oracle(module, timeout) as xla:
        trial = seeding.known(xla, inputs) or next(seeding.trials(xla, seed))
    return Results(
        "XLA",
        trial.origin,
        _named([x.name for x in module.inputs], trial.inputs),
        _named([y.name for y in module.outputs], trial.expected),
    )


def run_model(path: Path, inputs: Any, runtime: str | None = None) -> Results:
    runner = runners.load(path, runtime)
    if inputs is None and runner.input_names:
        raise ConversionError(
            f"{path} takes inputs, and only its program shows which values suit them",
            fix="give --inputs; `hlo2graph run PROGRAM --save-inputs x.npz` makes such a file",
        )
    given = arrays.gather(runner.input_names, inputs or [])
    if runner.input_shapes is not None:
        given = arrays.conform(runner.slots, given)
    outputs = runner(given)
    names = runner.output_names or [f"output_{i}" for i in range(len(outputs))]
    inputs = _named(runner.input_names, given)
    return Results(runner.runtime, "the given inputs", inputs, _named(names, outputs))


def read_outputs(path: Path) -> list[np.ndarray]:
    """The arrays of a file in order; of a record of `in0`, ... and `out0`, ..., the latter."""
    loaded = arrays.read(path)
    if isinstance(loaded, np.ndarray):
        return [loaded]
    record = "out0" in loaded and "in0" in loaded
    return [y for name, y in loaded.items() if not record or name.startswith("out")]


def compare(results: Results, expected: list[np.ndarray], allowed: dict[str, Tolerance]) -> Report:
    if any(y.dtype not in dtypes.BY_NAME.values() for y in expected):
        raise ConversionError("the expected outputs are not numbers", "give what `run -o` wrote")
    if len(results.outputs) != len(expected):
        problem = f"the model gives {len(results.outputs)} outputs, and XLA {len(expected)}"
        return Report(results.runtime, [Run(results.origin, {}, [], problem)])
    outputs = [
        comparison.compare(
            name, arrays.widened(got), want, allowed[comparison.precision_of(got.dtype)]
        )
        for (name, got), want in zip(results.outputs.items(), expected, strict=True)
    ]
    warnings = [
        f"{y.name} is {reason}, so agreement means little there"
        for y, want in zip(outputs, expected, strict=True)
        if y.verdict == "agree" and (reason := comparison.emptiness(want, y.tolerance))
    ]
    return Report(results.runtime, [Run(results.origin, {}, outputs)], warnings, unjudged(outputs))


def _named(names: Sequence[str], values: Sequence[np.ndarray]) -> Named:
    """Names that would collide in a file are replaced by positions."""
    if len(set(map(arrays.file_key, names))) < len(names):
        names = [f"arr_{i}" for i in range(len(names))]
    return dict(zip(names, values, strict=True))
