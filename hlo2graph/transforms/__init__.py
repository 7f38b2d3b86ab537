"""Passes on HLO, between the readers and lowering, for what needs the program's own instructions.

Each gives a module with the same meaning, or refuses. `verify` still runs the original.
"""

from __future__ import annotations

from hlo2graph.hlo import Module
from hlo2graph.transforms import batch, closed_over, mesh


def apply(module: Module) -> Module:
    module = closed_over.require_values(module)
    return batch.freed(mesh.on_one_device(module))[0]
