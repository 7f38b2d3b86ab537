"""Passes on HLO, between the readers and lowering, for what needs the program's own instructions.

Each gives a module with the same meaning, or refuses. `verify` still runs the original.
"""

from __future__ import annotations

from collections.abc import Callable

from hlo2graph.hlo import Module

PASSES: list[Callable[[Module], Module]] = []


def apply(module: Module) -> Module:
    for run in PASSES:
        module = run(module)
    return module
