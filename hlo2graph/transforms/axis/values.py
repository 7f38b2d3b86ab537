"""A value of the traced program, where the rows lie in it, and what stands for it now."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

from hlo2graph.errors import ConversionError
from hlo2graph.graph import Size, sizes
from hlo2graph.graph.declared import exact_sizes
from hlo2graph.graph.sizes import Sizes
from hlo2graph.hlo import Instruction, Shape, Symbol, Type
from hlo2graph.hlo.dtypes import DType


@dataclass(frozen=True, slots=True)
class Place:
    """The rows lie along `axis`, which is a reshaped [outer, rows, inner]."""

    axis: int
    outer: Size = 1
    inner: Size = 1


EXTRA = Place(-1)  # a new leading axis, which only a value that was traced for one row can get


@dataclass(frozen=True, slots=True, eq=False)
class Value:
    made: Instruction  # in the new program
    shape: Any  # as it was traced: a Shape, or a Token
    place: Place | None = None  # None: all rows share the value
    lost: str = ""  # at EXTRA: the instruction that used up the axis in which the row lay

    @property
    def dims(self) -> Sizes:
        return dims_of(self.shape)


@dataclass(frozen=True, slots=True, eq=False)
class Refused:
    """A value in which the rows mix. That is an error only if a result needs the value."""

    error: ConversionError
    op: Instruction | None = None  # where this is the very instruction that mixes them
    operands: tuple[Any, ...] = ()


Tree: TypeAlias = "Value | Refused | tuple[Tree, ...]"


class Dynamic(ConversionError):
    """A size that is known only at run time, and is no freed axis."""


def dims_of(x: Type | Instruction) -> Sizes:
    shape = x.shape if isinstance(x, Instruction) else x
    if not isinstance(shape, Shape):
        raise ValueError("a tuple or a token stands in place of an array")
    if (dims := exact_sizes(shape)) is None:
        raise Dynamic(
            f"the rows of a freed axis or of a mesh meet {shape}, which has a dynamic size",
            fix="export the program with static shapes; or for one device, with a symbolic batch",
        )
    return dims


def array(dtype: DType, dims: Sizes | list[Size]) -> Shape:
    return Shape(dtype, tuple(n if isinstance(n, int) else Symbol(str(n)) for n in dims))


def dtype_of(x: Instruction | Value) -> DType:
    assert isinstance(x.shape, Shape)
    return x.shape.dtype


def flatten(tree: Tree) -> list[Value]:
    """The arrays and the tokens. It raises the error of one that is refused."""
    if isinstance(tree, Refused):
        raise tree.error.with_traceback(None)  # or it would grow with each use
    return [x for item in tree for x in flatten(item)] if isinstance(tree, tuple) else [tree]


def unflatten(type_: Type, values: Iterator[Value]) -> Tree:
    return tuple(unflatten(t, values) for t in type_) if isinstance(type_, tuple) else next(values)


def mapped(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """`function` on each leaf of nested tuples, and on the same leaf of the others."""
    if isinstance(tree, tuple):
        return tuple(mapped(function, *items) for items in zip(tree, *others, strict=True))
    return function(tree, *others)


def reshaped(place: Place, before: Sizes, after: Sizes, rows: int) -> Place | None:
    """Where a reshape puts the rows, if in one axis. One row stays only in an axis of its own."""
    ahead = sizes.product(before[: max(place.axis, 0)]) * place.outer
    starts = [sizes.product(after[:axis]) for axis in range(len(after))]
    if rows == 1:
        free = [axis for axis, start in enumerate(starts) if start == ahead and after[axis] == 1]
        passed = sum(sizes.product(before[:axis]) == ahead for axis in range(place.axis))
        return Place(free[min(passed, len(free) - 1)]) if free else None
    for axis, start in enumerate(starts):
        outer = sizes.exact_quotient(ahead, start)
        if outer and (inner := sizes.exact_quotient(after[axis], outer * rows)):
            return Place(axis, outer, inner)
    return None
