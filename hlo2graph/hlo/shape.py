"""The types of HLO values: arrays with static or symbolic dimensions, tuples and tokens."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from hlo2graph.hlo import dtypes
from hlo2graph.hlo.dtypes import DType


@dataclass(frozen=True, slots=True)
class Symbol:
    """A dimension known only at run time: `batch`, StableHLO's `?`, or HLO's `<=10`.

    Equal names mean equal sizes. Symbols without a name say nothing about each other.
    """

    name: str | None = None
    bound: int | None = None

    def __str__(self) -> str:
        return self.name or ("?" if self.bound is None else f"<={self.bound}")


Dim: TypeAlias = int | Symbol


@dataclass(frozen=True, slots=True)
class Shape:
    """An array's type. Its layout changes no value, and only `bitcast` reads it."""

    dtype: DType
    dims: tuple[Dim, ...] = ()
    minor_to_major: tuple[int, ...] | None = field(default=None, compare=False)  # None: row-major
    tiled: bool = field(default=False, compare=False)

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def is_static(self) -> bool:
        return all(isinstance(dim, int) for dim in self.dims)

    def __str__(self) -> str:
        return f"{dtypes.name(self.dtype)}[{','.join(map(str, self.dims))}]"


@dataclass(frozen=True, slots=True)
class Token:
    """The type of a value that only orders side effects. It holds no array."""

    def __str__(self) -> str:
        return "token[]"


Type: TypeAlias = "Shape | Token | tuple[Type, ...]"


def leaves(type_: Type) -> Iterator[Shape]:
    """The arrays of a type, in order, with tuples flattened and tokens left out."""
    if isinstance(type_, Shape):
        yield type_
    elif isinstance(type_, tuple):
        for element in type_:
            yield from leaves(element)


def types_in(type_: Type) -> list[Shape | Token]:
    """The same, with the tokens."""
    return [t for item in type_ for t in types_in(item)] if isinstance(type_, tuple) else [type_]


def agree(a: Sequence[Dim], b: Sequence[Dim]) -> bool:
    """Whether these can be the same dimensions. A dynamic size agrees with any other."""
    return a == b or (
        len(a) == len(b)
        and all(x == y or Symbol in (type(x), type(y)) for x, y in zip(a, b, strict=True))
    )


def format_type(type_: Type) -> str:
    return f"({', '.join(map(format_type, type_))})" if isinstance(type_, tuple) else str(type_)
