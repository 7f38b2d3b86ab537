"""Chooses sizes for the dynamic dimensions of a program's inputs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from hlo2graph.hlo import Dim, Shape, formulas

Sizes = list[tuple[int, ...]]  # the dimensions of each input

# Small and odd first. The rest are for programs that assert a least size or a multiple.
_BASES = (3, 5, 8, 16, 2, 4, 12, 24, 32, 64, 128, 256, 1)


def candidates(shapes: Sequence[Shape]) -> Iterator[Sizes]:
    """Distinct ways to fix every dimension, the most telling first."""
    names = [dim.name for x in shapes for dim in x.dims if not isinstance(dim, int) and dim.name]
    variables = list(dict.fromkeys(v for name in names for v in formulas.variables(name)))
    seen: list[Sizes] = []
    for step in (1, 0):  # different names get different sizes, if the program allows it
        for base in _BASES:
            values = {name: base + step * (i % 8) for i, name in enumerate(variables)}
            sizes = [tuple(_size(dim, base, values) for dim in shape.dims) for shape in shapes]
            if sizes not in seen and all(size >= 0 for dims in sizes for size in dims):
                seen.append(sizes)
                yield sizes


def describe(shapes: Sequence[Shape], sizes: Sequence[Sequence[int]]) -> dict[str, int]:
    """The size that each dynamic dimension has."""
    return {
        str(dim): size
        for shape, dims in zip(shapes, sizes, strict=True)
        for dim, size in zip(shape.dims, dims, strict=True)
        if not isinstance(dim, int)
    }


def _size(dim: Dim, base: int, values: dict[str, int]) -> int:
    if isinstance(dim, int):
        return dim
    size = formulas.value(formulas.substituted(dim.name, values))
    size = base if size is None else size
    return size if dim.bound is None else min(size, dim.bound)
