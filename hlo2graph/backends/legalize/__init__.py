"""Shared passes that leave only the ops and types that a target has.

A backend first calls `widen` for the types that it cannot hold, then `legalize` with its kernels.
"""

from hlo2graph.backends.legalize.degenerate import guard_sizes
from hlo2graph.backends.legalize.integers import carry
from hlo2graph.backends.legalize.kernels import (
    Kernels,
    computed_in,
    data_type,
    legalize,
    place,
    table,
)
from hlo2graph.backends.legalize.narrow import widen

__all__ = [
    "Kernels",
    "carry",
    "computed_in",
    "data_type",
    "guard_sizes",
    "legalize",
    "place",
    "table",
    "widen",
]
