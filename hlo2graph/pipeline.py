"""The way from a module to a target: lower, optimize, then the backend."""

from __future__ import annotations

import contextlib
import gc
import importlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hlo2graph import lowering, optimize
from hlo2graph.backends import Options, Summary
from hlo2graph.errors import ConversionError, missing_extra
from hlo2graph.graph import Graph, images
from hlo2graph.hlo import Module
from hlo2graph.optimize import one_row
from hlo2graph.targets import TARGETS


def build(module: Module, options: Options, to: str = "onnx") -> Graph:
    graph = lowering.lower(module)
    if options.channels_first:
        graph = images.channels_first(graph)
    if not options.optimize:
        return graph
    settings = optimize.Settings(
        strict=options.strict,
        keep_weights=TARGETS[to].trainable,
        round_halves=options.precision == "source",
        has=lambda op: op not in _lacking(options, to),
    )
    tuning = [optimize.Pass("one-row products", one_row.unpack, ("While", "For"))] * (to == "onnx")
    return optimize.optimize(graph, settings, [*optimize.PASSES, *tuning])


def _lacking(options: Options, to: str) -> set[str]:
    """The fused ops that the target would only take apart again."""
    if to == "onnx":
        return set() if (options.opset or 0) >= 23 else {"Attention"}
    return {"LSTM"} if to == "torch" else {"LSTM", "Attention"}


def export(
    module: Module, output: Path | None, to: str, options: Options, summary: Summary | None = None
) -> Any:
    """Write the model at `output`, or with None return it."""
    backend = _backend(to)
    summary = summary or Summary()
    summary.format, summary.nodes = to, 1
    if options.embed:
        summary.inputs = [(x.name, str(x.shape)) for x in module.inputs]
        summary.outputs = [(y.name, str(y.shape)) for y in module.outputs]
        return backend.embed(module, output)
    with within_limits(), _reporting_faults():
        graph = build(module, options, to)
        if to == "onnx":
            return backend.export(graph, output, options, summary)
        summary.describe(graph, sum(1 for _ in graph.walk()))
        return backend.export(graph, output, to, options)


def _backend(to: str) -> Any:
    name = TARGETS[to].backend
    try:
        with within_limits():  # a large import makes as many objects as a large graph
            return importlib.import_module(f"hlo2graph.backends.{name}")
    except ImportError as error:
        if name != "tensorflow":
            raise
        raise missing_extra(name, f"--to {to}") from error


@contextlib.contextmanager
def within_limits() -> Iterator[None]:
    """Pause the cycle collector, whose passes over a growing graph would take most of the time."""
    collecting = gc.isenabled()
    gc.disable()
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
        if collecting:
            gc.enable()


@contextlib.contextmanager
def _reporting_faults() -> Iterator[None]:
    """A program that no check rejected can still break a later step: say so without a traceback."""
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError, AssertionError) as error:
        raise ConversionError(
            f"hlo2graph failed on this program: {type(error).__name__}: {error}",
            fix="try --no-optimize; if XLA runs the program, please report this as a bug",
        ) from error
