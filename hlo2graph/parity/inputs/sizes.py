"""Chooses sizes for the dynamic dimensions of a program's inputs."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

from hlo2graph.hlo import Dim, Shape, formulas, leaves
from hlo2graph.hlo.dataflow import Flow

Sizes = list[tuple[int, ...]]  # the dimensions of each input

# Small and odd first. The rest are for programs that assert a least size or a multiple.
_BASES = (3, 5, 8, 16, 2, 4, 12, 24, 32, 64, 128, 256, 1)
_MOST_ELEMENTS = 1 << 26  # of any one array


def candidates(shapes: Sequence[Shape]) -> Iterator[Sizes]:
    """Distinct ways to fix every dimension, the most telling first."""
    variables, seen = _variables(shapes), []
    for step in (1, 0):  # different names get different sizes, if the program allows it
        for base in _BASES:
            values = {name: base + step * (i % 8) for i, name in enumerate(variables)}
            for sizes in _fixed(shapes, [(base, values)]):
                if sizes not in seen:
                    seen.append(sizes)
                    yield sizes


def extremes(
    shapes: Sequence[Shape], above: int, room: int, *, each_alone: bool
) -> Iterator[tuple[str, Iterator[Sizes]]]:
    """The smallest sizes, and sizes past `above`: for each, choices to try until one is legal."""
    variables = _variables(shapes)
    dims = [dim for x in shapes for dim in x.dims if not isinstance(dim, int)]
    least = 0 if all(dim.bound is not None for dim in dims) else 1  # as JAX's sizes are

    def together(sizes: Iterable[int]) -> Iterator[Sizes]:
        return _fixed(shapes, ((size, dict.fromkeys(variables, size)) for size in sizes))

    def alone(name: str, sizes: Sequence[int]) -> Iterator[Sizes]:
        pairs = itertools.product(_BASES[:4], sizes)
        return _fixed(
            shapes, ((n, dict.fromkeys(variables, n) | {name: size}) for n, size in pairs)
        )

    yield "the smallest sizes", together(range(least, 17))
    for name in variables if each_alone and len(variables) > 1 else ():
        yield f"the smallest {name}", alone(name, [1])
    if above > _BASES[0] or each_alone:
        reach = max(above, _BASES[3])
        large = [min(2 * reach + 1, room), min(1 << reach.bit_length(), room), reach + 1]
        for name in variables if len(variables) > 1 else ():
            yield f"a large {name}", alone(name, large)
        if len(variables) <= 1:
            yield "large sizes", together(large)


def largest(flow: Flow) -> int:
    """A size at which the program's arrays still fit a usual machine, if two axes have it."""
    limit = float(_MOST_ELEMENTS)
    for shape in {shape for op in flow.instructions() for shape in leaves(op.shape)}:
        fixed = [dim for dim in shape.dims if isinstance(dim, int)]
        if dynamic := min(shape.rank - len(fixed), 2):
            limit = min(limit, (_MOST_ELEMENTS / max(math.prod(fixed), 1)) ** (1 / dynamic))
    return max(int(limit), 2)


def describe(shapes: Sequence[Shape], sizes: Sequence[Sequence[int]]) -> dict[str, int]:
    """The size that each dynamic dimension has."""
    return {
        str(dim): size
        for shape, dims in zip(shapes, sizes, strict=True)
        for dim, size in zip(shape.dims, dims, strict=True)
        if not isinstance(dim, int)
    }


def _variables(shapes: Sequence[Shape]) -> list[str]:
    names = [dim.name for x in shapes for dim in x.dims if not isinstance(dim, int) and dim.name]
    return list(dict.fromkeys(v for name in names for v in formulas.variables(name)))


def _fixed(
    shapes: Sequence[Shape], choices: Iterable[tuple[int, dict[str, int]]]
) -> Iterator[Sizes]:
    """Each choice is a size for the dimensions without a name, and one for each variable."""
    for base, values in choices:
        sizes = [tuple(_size(dim, base, values) for dim in shape.dims) for shape in shapes]
        if all(size >= 0 for dims in sizes for size in dims):
            yield sizes


def _size(dim: Dim, base: int, values: dict[str, int]) -> int:
    if isinstance(dim, int):
        return dim
    size = formulas.value(formulas.substituted(dim.name, values))
    size = base if size is None else size
    return size if dim.bound is None else min(size, dim.bound)
