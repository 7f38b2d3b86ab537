"""Since 0.12, JAX makes parameters of the arrays that a function closes over. No file has them."""

from __future__ import annotations

import itertools
import re
import warnings

from hlo2graph.errors import ConversionError, ConversionWarning
from hlo2graph.hlo import Input, Instruction, Module, leaves
from hlo2graph.names import listing

_FIX = (
    "export the function with jax.export.export, which keeps them; or set "
    "JAX_USE_SIMPLIFIED_JAXPR_CONSTANTS=0 and JAX_EMBEDDED_CONSTANTS_MAX_BYTES=-1 before JAX "
    "starts, and export it as before; or give their values with --weights"
)


def require_values(module: Module) -> Module:
    if missing := [x for x in module.inputs if x.closed_over]:
        raise ConversionError(
            f"the function's closed-over arrays are missing from the file: {_listed(missing)}", _FIX
        )
    if suspects := _unnamed_before_named(module):
        warnings.warn(
            f"the inputs {_listed(suspects)} look like the function's closed-over arrays, such as "
            f"its weights, whose values are not in the file. To have them in the model, {_FIX}",
            ConversionWarning,
            stacklevel=2,
        )
    return module


def _unnamed_before_named(module: Module) -> list[Input]:
    """HLO does not mark them. But they come first, and JAX names every true argument."""
    if module.producer != "JAX" or module.original is None or module.original.kind != "hlo":
        return []
    parameters = module.entry.parameters
    unnamed = list(itertools.takewhile(_is_unnamed, parameters))
    count = len(list(leaves(tuple(op.shape for op in unnamed)))) * (unnamed != parameters)
    return [x for x in module.inputs if x.leaf is not None and x.leaf < count]


def _is_unnamed(parameter: Instruction) -> bool:
    return bool(re.fullmatch(r"Arg_\d+[.\d]*", parameter.name)) and not parameter.metadata.op_name


def _listed(inputs: list[Input]) -> str:
    return listing(f"{x.name} {x.shape}" for x in inputs)
