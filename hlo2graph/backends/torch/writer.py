"""What stands for each value and each size in the code that is being written."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from hlo2graph import graph as g
from hlo2graph.backends.torch import literals
from hlo2graph.backends.torch.members import Member
from hlo2graph.backends.torch.python.expressions import (
    Bulk,
    Code,
    Expression,
    Variable,
    binary,
    call,
    method,
    unary,
)
from hlo2graph.backends.torch.python.names import identifier
from hlo2graph.backends.torch.python.statements import Statement
from hlo2graph.graph import Size, Value
from hlo2graph.graph.sizes import Expr, Sizes, Var, last_step
from hlo2graph.hlo import dtypes
from hlo2graph.hlo.dtypes import F32, F64, PRED, DType

_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "floordiv": "//", "mod": "%"}


class Place(Protocol):
    """The module in which some code will stand, and its ways to the weights."""

    def access(self, x: Value) -> Expression | None:
        """The expression for a constant, if it is stored."""

    def module(self, member: Member) -> Expression:
        """The expression for a module."""

    def batch_norm(self, xs: Sequence[Value]) -> Expression | None:
        """The group whose weight, bias, running mean and running variance `xs` are."""

    def anchor(self, inputs: Sequence[Expression]) -> Expression:
        """A tensor on the model's device."""

    def part_name(self) -> str:
        """A name for one more method."""

    def introduced(self, block: list[Statement]) -> list[Statement]:
        """`block`, with an assignment for each alias that those expressions read."""


class Writer:
    def __init__(self, place: Place) -> None:
        self.place = place
        self.given_sizes: list[Var] = []  # those that only the caller knows
        self.device = Variable("device")
        self.variables: dict[Value | Var, Variable] = {}
        # Loop counters, sizes and arithmetic on them are Python numbers, within these bounds.
        self.bounds: dict[Value, tuple[int, int]] = {}

    def tensor(self, x: Value) -> Expression:
        if x in self.bounds:
            return self.create("tensor", self.variables[x], dtype=x.dtype)
        if x.const is None:
            return self.variables[x]
        if (weight := self.place.access(x)) is not None:
            return call("torch.view_as_complex", weight) if x.dtype.kind == "c" else weight
        if x.const.size == 0:
            return self.filled(x.shape, "0", x.dtype)
        if x.rank and literals.is_uniform(x.const):
            return self.filled(x.shape, literals.number(x.const.flat[0], x.dtype), x.dtype)
        if literals.is_range(x.const):
            return self.create("arange", x.const.size, dtype=x.dtype)
        return self.create("tensor", literals.numbers(x.const), dtype=x.dtype)

    def tensors(self, xs: Sequence[Value]) -> list[Expression]:
        return [self.tensor(x) for x in xs]

    def copy(self, x: Value) -> Expression:
        """`x` in memory of its own."""
        if x.op == "Expand" and (number := self.number(x.inputs[0])) is not None:
            return self.filled(x.shape, number, x.dtype)
        is_new = x.const is not None and self.place.access(x) is None
        return self.tensor(x) if is_new else method(self.tensor(x), "clone")

    def number(self, x: Value) -> Expression | None:
        """`x` as a Python number, if it is one, whatever its rank."""
        is_float = x.op == "Cast" and x.dtype in (F32, F64) and x.inputs[0].dtype != PRED
        if x.op == "Reshape" or is_float:
            return self.variables[x.inputs[0]] if x.inputs[0] in self.bounds else None
        if x in self.bounds:
            return self.variables[x]
        if x.const is not None and x.const.size == 1 and not x.name:
            return literals.number(np.ravel(x.const)[0], x.dtype)
        return None

    def operands(self, xs: Sequence[Value], *others: Value) -> list[Expression]:
        """A pair that broadcasts with `others`. One is a number, if that changes no shape."""
        shape = g.broadcast_shapes(*(x.shape for x in (*xs, *others)))
        for i in (1, 0):
            number, kept = self.number(xs[i]), xs[1 - i]
            if number is not None and max(x.rank for x in (kept, *others)) == len(shape):
                return [self.tensor(kept), number] if i else [number, self.tensor(kept)]
        return self.tensors(xs)

    def create(self, function: str, *args: Expression, dtype: DType) -> Code:
        """A call of `torch.tensor` or the like, which takes its type from Python's numbers."""
        named = literals.dtype_unless(dtype, literals.inferred(dtype))
        return call(f"torch.{function}", *args, dtype=named, device=self.device)

    def shaped(self, function: str, shape: Sizes, dtype: DType) -> Code:
        """A call of `torch.zeros` or the like."""
        named = literals.dtype_unless(dtype, dtypes.F32)
        return call(f"torch.{function}", *self.shape(shape), dtype=named, device=self.device)

    def filled(self, shape: Sizes, number: Expression, dtype: DType) -> Code:
        if number in ("0", "0.0", "False"):
            return self.shaped("zeros", shape, dtype)
        if number in ("1", "1.0", "True"):
            return self.shaped("ones", shape, dtype)
        if isinstance(number, str):
            return self.create("full", self.sizes(shape), number, dtype=dtype)
        named = literals.dtype_name(dtype)
        return call("torch.full", self.sizes(shape), number, dtype=named, device=self.device)

    def shape(self, shape: Sequence[Size]) -> list[Expression]:
        """The arguments of a function that takes sizes one by one."""
        return [*self.sizes(shape)] or [()]

    def sizes(self, shape: Sequence[Size]) -> tuple[Expression, ...]:
        return tuple(map(self.size, shape))

    def variable(self, var: Var) -> Variable:
        if var not in self.variables:
            self.given_sizes.append(var)
            self.variables[var] = Variable(identifier(var.name, "size"), Bulk.PINNED)
        return self.variables[var]

    def size(self, size: Size) -> Expression:
        if not isinstance(size, Expr):
            return int(size)
        step = last_step(size)
        if isinstance(step, Var):
            return self.variable(step)
        function, parts = step[0], self.sizes(step[1])
        if function in ("max", "min"):
            return call(function, *sorted(parts, key=lambda part: isinstance(part, int)))
        if function == "mul" and step[1][0] == -1:
            return unary("-", self.size(-size))
        return functools.reduce(lambda a, b: binary(a, _SYMBOLS[function], b), parts)
