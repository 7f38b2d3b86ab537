"""Finds where a converted model parts from XLA, and what is to blame."""

from __future__ import annotations

import dataclasses
from pathlib import Path

from hlo2graph import pipeline, readers
from hlo2graph.errors import ConversionError
from hlo2graph.hlo import Module, leaves
from hlo2graph.hlo.axes import freed_axes, has_code_for_each_device
from hlo2graph.parity.bisection import narrowing, pieces, reproducer, stepwise
from hlo2graph.parity.bisection.both_sides import Bench
from hlo2graph.parity.bisection.finding import Finding
from hlo2graph.parity.bisection.pieces import Piece
from hlo2graph.parity.bisection.reproducer import Reproducer
from hlo2graph.parity.judge import Judge
from hlo2graph.parity.noise import Noise, Trial
from hlo2graph.parity.oracle import Oracle
from hlo2graph.parity.runners import RunFailed

__all__ = ["Bench", "Finding", "bisect"]


def bisect(
    module: Module, trial: Trial, bench: Bench, folder: Path
) -> tuple[Finding, Reproducer | None]:
    """Explain a failed trial, and write a reproducer to `folder` if the fault is ours."""
    bench = bench.changed(channels_first=False, embed=False)
    try:
        finding = _find(module, trial, bench)
    except (ConversionError, TimeoutError) as error:
        return Finding("unknown", note=f"on a piece of it: {_reason(error)}"), None
    if finding.piece is None:
        return finding, None
    bench = bench.changed(optimize=finding.cause == "optimizer")
    try:
        return finding, reproducer.write(finding.piece, bench, folder)
    except (ConversionError, TimeoutError) as error:
        return dataclasses.replace(finding, note=f"no reproducer: {_reason(error)}"), None


def _reason(error: Exception) -> str:
    return error.reason if isinstance(error, ConversionError) else str(error)


def _find(module: Module, trial: Trial, bench: Bench) -> Finding:
    def agrees(module: Module, bench: Bench) -> bool:
        with Oracle(module, bench.timeout) as xla, Noise(xla) as noise:
            judge = Judge(module, bench.tolerances)
            return not judge.run(bench.convert(module), trial, noise).failed

    if agrees(module, bench):
        return Finding("file")
    if freed_axes(module):
        return Finding("unknown", note="it has a freed axis: bisect it without that --dim")
    if has_code_for_each_device(module):
        return Finding(
            "unknown", note="code for each device cannot be cut into pieces that run alone"
        )
    if _is_unbounded(module) and agrees(module := _static(module, trial), bench):
        return Finding("dynamic")
    frame, literal = pieces.entry_frame(module, trial.inputs), bench.changed(optimize=False)
    reading = bench.xla(frame.whole())
    outputs = [reading[y.leaf] for y in module.outputs]
    if any(
        y.verdict == "mismatch"
        for y in Judge(module, bench.tolerances).compare(outputs, trial.expected)
    ):
        return Finding("reader")
    if bench.options.optimize and agrees(module, literal):
        found = narrowing.Search(bench, "optimizer", literal).narrow(frame) or Finding("optimizer")
        guilty = _first_wrong_pass(bench, found.piece or frame.whole())
        return dataclasses.replace(found, optimizer_pass=guilty)
    try:
        if finding := stepwise.search(literal, frame):
            return finding
    except RunFailed:
        return narrowing.Search(literal, "op").narrow(frame) or Finding("unknown")
    return narrowing.Search(literal, "graph").narrow(frame) or Finding("unknown")


def _first_wrong_pass(bench: Bench, piece: Piece) -> str:
    _, target = pipeline.build(piece.module, bench.to, bench.options, pass_count=0)
    for count, last in enumerate(pipeline.passes(target), 1):
        if dataclasses.replace(bench, pass_count=count).mismatches(piece):
            return last.name
    return ""


def _is_unbounded(module: Module) -> bool:
    shapes = (s for op in module.instructions() for s in leaves(op.shape))
    return any(not isinstance(dim, int) and dim.bound is None for s in shapes for dim in s.dims)


def _static(module: Module, trial: Trial) -> Module:
    """HLO has no dynamic ops, so pieces are cut from the program as XLA fixed it for the trial."""
    with Oracle(module) as xla:
        static = readers.load(xla.static_program(trial.inputs))
    inputs = [
        dataclasses.replace(x, shape=dataclasses.replace(x.shape, dims=value.shape))
        for x, value in zip(module.inputs, trial.inputs, strict=True)
    ]
    outputs = [dataclasses.replace(static.outputs[y.leaf], name=y.name) for y in module.outputs]
    return dataclasses.replace(static, inputs=inputs, outputs=outputs, weights=module.weights)
