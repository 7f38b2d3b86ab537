"""The sizes that a type states exactly: numbers, and the multiples of a freed axis."""

from __future__ import annotations

import functools

from hlo2graph.graph import sizes
from hlo2graph.hlo import Shape


def exact_sizes(shape: Shape) -> sizes.Sizes | None:
    """Only the transforms name a dimension of an instruction, as a product such as `12*batch`."""
    if not all(isinstance(dim, int) or dim.name for dim in shape.dims):
        return None
    return tuple(dim if isinstance(dim, int) else _product(str(dim)) for dim in shape.dims)


@functools.lru_cache(maxsize=4096)
def _product(text: str) -> sizes.Size:
    factors = text.split("*")
    return sizes.product([int(f) if f.isdecimal() else sizes.named(f) for f in factors])
