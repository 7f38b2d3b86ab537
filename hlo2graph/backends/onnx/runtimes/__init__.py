"""How each runtime departs from the ONNX standard. Each module here holds one `RUNTIME`."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from hlo2graph.backends.legalize import Kernels
from hlo2graph.backends.runner import Runner
from hlo2graph.graph import Graph, Value
from hlo2graph.optimize import Pass


@dataclass(frozen=True, kw_only=True)
class Runtime:
    """A rule takes a node and a guard a graph, and both `options`, with the opset settled."""

    load: Callable[[Any], Runner]
    lacks: Kernels = field(default_factory=dict)  # the standard has these; it has not, or errs
    special: Sequence[
        Callable[..., Value | Sequence[Value] | None]
    ] = ()  # rules, as a `Target` has
    guards: Sequence[Callable[..., Graph]] = ()  # they run on the legal graph
    tuning: Sequence[Pass] = ()


def named(name: str = "onnxruntime") -> Runtime:
    runtime: Runtime = importlib.import_module(f"{__name__}.{name}").RUNTIME
    return runtime


def load(model: Any) -> Runner:
    return named().load(model)
