"""How each runtime departs from the ONNX standard. Each module here holds one `RUNTIME`."""

from __future__ import annotations

import dataclasses
import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from hlo2graph.backends.legalize import Kernels
from hlo2graph.graph import Graph, Value
from hlo2graph.optimize import Pass
from hlo2graph.options import OPSETS


@dataclass(frozen=True, kw_only=True)
class Runtime:
    """A rule takes a node and a step a graph, and both `options`, with the opset settled."""

    name: str  # as a refusal calls it
    default_opset: int = 20
    newest_opset: int = OPSETS[-1]
    before: Sequence[Callable[..., Graph]] = ()  # the types that it cannot hold
    lacks: Sequence[Kernels] = ()  # the standard has these; it has not, or errs
    adds: Sequence[Kernels] = ()  # it has these, and the standard at the asked opset has not
    spellings: Mapping[str, Callable[..., Any]] = field(default_factory=dict)  # these come first
    special: Sequence[Callable[..., Value | Sequence[Value] | None]] = ()  # as a `Target` has
    guards: Sequence[Callable[..., Graph]] = ()  # each wraps a kernel once, in any ops
    tuning: Sequence[Pass] = ()

    def plus(self, **more: Any) -> Runtime:
        """This runtime with more entries. The new `before`, `special` and spellings come first."""
        for key, new in more.items():
            if isinstance(new, list):
                old = getattr(self, key)
                more[key] = [*new, *old] if key in ("before", "special") else [*old, *new]
        more["spellings"] = {**self.spellings, **more.get("spellings", {})}
        return dataclasses.replace(self, **more)

    def kernels(self, standard: Kernels) -> Kernels:
        kernels = {op: set(types) for op, types in standard.items()}
        for op, types in (row for table in self.lacks for row in table.items()):
            kernels.get(op, set()).difference_update(types)
        for op, types in (row for table in self.adds for row in table.items()):
            kernels.setdefault(op, set()).update(types)
        return kernels


def named(name: str | None) -> Runtime:
    runtime: Runtime = importlib.import_module(f"{__name__}.{name or 'portable'}").RUNTIME
    return runtime
