"""Passes on HLO, between the readers and lowering, for what needs the program's own instructions.

Each gives a module with the same meaning, or refuses. `verify` still runs the original.
"""

from __future__ import annotations

from hlo2graph.errors import ConversionError
from hlo2graph.hlo import Module


def apply(module: Module) -> Module:
    ops = (op for computation in module.computations for op in computation.instructions)
    if any("shardings" in op.attributes for op in ops):
        raise ConversionError(
            f"the program holds code for each of {module.devices} devices",
            fix="export it again for one device",
        )
    return module
