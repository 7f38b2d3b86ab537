"""The table of ops: a record for each, filled in where the op is defined."""

from __future__ import annotations

from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True, slots=True)
class Op:
    """What is true of an op. Each default claims nothing, except that the op is pure."""

    trace: Callable[..., Any]  # records it: takes the inputs by position, the attributes by keyword
    numpy: Callable[..., Any] | None = None  # its meaning on arrays, by which constants are folded
    on_sizes: Callable[..., Any] | None = None  # on symbolic sizes; None where it cannot tell
    indices: Container[int] = ()  # the positions of the operands that are indices or conditions
    pure: bool = True  # it is not random and defines nothing, so its nodes may be shared and moved
    structural: bool = False  # every target writes it, in every type, and needs no kernel

    # What it does with axes.
    elementwise: bool = False
    reduces: bool = False  # over `axes`, with `keepdims`
    locates: bool = False  # it gives positions along `axis`
    on_images: bool = False  # its first operand and its result are [batch, channel, *spatial]
    any_layout: bool = False  # it takes axes in any order, if `axis`, `axes` and `per_axis` follow
    per_axis: tuple[str, ...] = ()  # the attributes that hold an entry for each axis

    # What it does with elements.
    moves: bool = False  # it only copies them
    view: bool = False  # an array library gives it in the memory of its first operand
    exact: bool = False  # it never rounds
    modular: bool = False  # the low bits of its result depend only on those of its operands
    ordered: bool = False  # it depends only on how they compare
    linear: bool = False  # it acts on the two parts of complex numbers separately
    bilinear: bool = False  # it is a product of its two operands

    def __call__(self, *inputs: Any, **attrs: Any) -> Any:
        return self.trace(*inputs, **attrs)


OPS: dict[str, Op] = {}


def op(**traits: Any) -> Callable[[Function], Function]:
    """Add the op that a function traces, under its name, with these fields of `Op`."""
    if traits.get("moves"):
        traits |= {"exact": True, "modular": True, "linear": True}
    if traits.get("elementwise") or traits.get("reduces") or traits.get("per_axis"):
        traits["any_layout"] = True

    def register(function: Function) -> Function:
        assert function.__name__ not in OPS, function.__name__
        OPS[function.__name__] = Op(function, **traits)
        return function

    return register


def ops_where(holds: Callable[[Op], object]) -> frozenset[str]:
    """The names of the ops with some trait: `ops_where(lambda op: op.moves)`."""
    return frozenset(name for name, record in OPS.items() if holds(record))
