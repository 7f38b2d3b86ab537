"""The rule for each opcode and each custom call.

A rule takes the instruction, then its operands by position and its attributes by keyword, and
returns its value. Values are trees: a graph value, or a tuple of trees; a token is `()`. A called
computation arrives as a `Function`. A rule refuses by raising ConversionError with the reason and
the remedy; the driver adds where it happened, and checks the result against the declared type.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

from hlo2graph.graph import Value
from hlo2graph.hlo import Computation, Instruction, Shape, Symbol, Type
from hlo2graph.tables import Rule, registrar

Tree: TypeAlias = "Value | tuple[Tree, ...]"

RULES: dict[str, Callable[..., Any]] = {}
CUSTOM_CALLS: dict[str, Callable[..., Any]] = {}
ELEMENTWISE: set[str] = set()  # the opcodes whose rules take operands that broadcast
REFUSED: dict[str, tuple[str, str]] = {}  # opcode or target: why no graph can hold it, and the fix


@dataclass(frozen=True)
class Function:
    """A called computation. Calling it lowers its instructions in place."""

    computation: Computation
    lower: Callable[..., Any]
    calls_back: bool = False  # whenever it runs, it needs the result of a Python callback

    def __call__(self, *arguments: Tree) -> Any:
        return self.lower(self.computation, arguments)

    def on_arrays(self, *arguments: Value) -> Any:
        """Lower an elementwise computation of scalars on arrays, which broadcast."""
        return self.lower(self.computation, arguments, on_arrays=True)


lowers = registrar(RULES)
# Such a rule takes `(op, *operands)`, and finds its settings in `op.attributes`.
lowers_custom_call = registrar(CUSTOM_CALLS)


def lowers_elementwise(*opcodes: str) -> Callable[[Rule], Rule]:
    ELEMENTWISE.update(opcodes)
    return lowers(*opcodes)


def refuses(*names: str, reason: str, fix: str) -> None:
    REFUSED.update(dict.fromkeys(names, (reason, fix)))


def result_shape(op: Instruction, index: int = 0) -> Shape:
    """The declared type of an instruction's result, or of one element if it is a tuple."""
    shape = op.shape[index] if isinstance(op.shape, tuple) else op.shape
    if not isinstance(shape, Shape):
        raise ValueError("its result must be an array")
    return shape


def result_sizes(op: Instruction, index: int = 0) -> tuple[int, ...]:
    """The declared sizes of a result that no operand sizes. A bounded one is at its bound."""
    dims = [dim.bound if isinstance(dim, Symbol) else dim for dim in result_shape(op, index).dims]
    if None in dims:
        raise ValueError("its result has a dynamic size that no operand gives")
    return tuple(dim for dim in dims if dim is not None)


def flatten(tree: Tree) -> list[Value]:
    return [tree] if isinstance(tree, Value) else [x for item in tree for x in flatten(item)]


def unflatten(type_: Type, values: Iterator[Value]) -> Tree:
    if isinstance(type_, tuple):
        return tuple(unflatten(item, values) for item in type_)
    return next(values) if isinstance(type_, Shape) else ()
