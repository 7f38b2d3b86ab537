"""The way from a module to a target: transform, lower, optimize, then the backend."""

from __future__ import annotations

import contextlib
import gc
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hlo2graph import lowering, optimize, transforms
from hlo2graph.backends.formats import Format
from hlo2graph.backends.target import Target, Written
from hlo2graph.errors import ConversionError
from hlo2graph.graph import Graph, images
from hlo2graph.hlo import Module
from hlo2graph.optimize import trust
from hlo2graph.options import Options
from hlo2graph.transforms import closed_over

_FRAMES = 8000


@dataclass(frozen=True)
class Result:
    """What a conversion made. Inputs and outputs are (name, type), as the model has them."""

    written: Written
    inputs: list[tuple[str, str]]
    outputs: list[tuple[str, str]]
    details: Sequence[str] = ()


def lower(module: Module) -> Graph:
    return lowering.lower(transforms.apply(module))


def passes(target: Target) -> list[optimize.Pass]:
    return [*(run for run in optimize.PASSES if run.name not in target.skips), *target.tuning]


def build(
    module: Module, to: Format, options: Options, pass_count: int | None = None
) -> tuple[Graph, Target]:
    """The graph that the backend gets. With `pass_count`, the optimizer stops after that many."""
    graph = lower(module)
    if options.trust_inputs:
        graph = trust.trust_inputs(graph)
    if options.channels_first:
        graph = images.channels_first(graph)
    target: Target = to.backend().target(graph, options)
    if options.optimize:
        settings = optimize.Settings(
            strict=options.strict,
            keep_weights=target.keeps_weights,
            keep_constants=target.keeps_constants,
            round_halves=options.precision == "source",
            has=target.has,
        )
        graph = optimize.optimize(graph, settings, passes(target)[:pass_count])
    return graph, target


def export(
    module: Module, output: Path | None, to: Format, options: Options, pass_count: int | None = None
) -> Result:
    """Write the model at `output`, or with None keep it in the result."""
    with within_limits():  # a large import makes as many objects as a large graph
        backend = to.backend(options.embed)
    if options.embed:
        closed_over.require_values(module)
        inputs = [(x.name, str(x.shape)) for x in module.inputs]
        outputs = [(y.name, str(y.shape)) for y in module.outputs]
        return Result(backend.write(module, output), inputs, outputs)
    with within_limits(), reporting_faults():
        graph, target = build(module, to, options, pass_count)
        graph = replace(target.legal(graph), notes=module.notes, state_dict=module.state_dict)
        inputs = [(x.name, x.type_name) for x in graph.inputs]
        outputs = [(n, y.type_name) for n, y in zip(graph.output_names, graph.outputs, strict=True)]
        return Result(target.write(graph, output), inputs, outputs, target.details)


@contextlib.contextmanager
def within_limits() -> Iterator[None]:
    """Pause the cycle collector, whose passes over a growing graph would take most of the time.

    Python's stack gets room for the deepest nesting that the readers accept.
    """
    collecting, frames = gc.isenabled(), sys.getrecursionlimit()
    gc.disable()
    sys.setrecursionlimit(max(frames, _FRAMES))
    try:
        yield
    except RecursionError as error:
        raise ConversionError(
            "the program's calls, loops and branches are nested too deeply",
            fix="export it with fewer levels of nesting",
        ) from error
    except MemoryError as error:
        raise ConversionError(
            "there is not enough memory to convert this program",
            fix="close other programs, or convert on a machine with more memory",
        ) from error
    finally:
        sys.setrecursionlimit(frames)
        if collecting:
            gc.enable()


@contextlib.contextmanager
def reporting_faults() -> Iterator[None]:
    """A program that no check rejected can still break a later step: say so without a traceback."""
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError, AssertionError) as error:
        raise ConversionError(
            f"hlo2graph failed on this program: {type(error).__name__}: {error}",
            fix="try --no-optimize; if XLA runs the program, please report this as a bug",
        ) from error
