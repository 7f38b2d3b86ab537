"""Tuples, calls, barriers, loops and branches."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from hlo2graph import graph as g
from hlo2graph.graph import Value
from hlo2graph.hlo import Instruction, dtypes, leaves
from hlo2graph.lowering import callbacks
from hlo2graph.lowering.registry import Function, Tree, flatten, lowers, unflatten
from hlo2graph.lowering.vectorize import each


@lowers("tuple")
def tuple_(op: Instruction, *elements: Tree) -> Tree:
    return elements


@lowers("get-tuple-element")
def get_tuple_element(op: Instruction, elements: tuple[Tree, ...], *, index: int) -> Tree:
    return elements[index]


@lowers("copy", "domain", "add-dependency", "async-update")
def first_operand(op: Instruction, x: Tree, *tokens: Tree) -> Tree:
    return x


@lowers("opt-barrier")
def barrier(op: Instruction, *xs: Tree) -> Tree:
    return xs[0] if len(xs) == 1 else xs


@lowers("after-all")
def token(op: Instruction, *tokens: Tree) -> Tree:
    return ()


@lowers("call", "fusion")
def call(op: Instruction, *arguments: Tree, to_apply: Function) -> Tree:
    return to_apply(*arguments)


@lowers("map")
def map_(op: Instruction, *xs: Value, to_apply: Function) -> Value:
    return each(to_apply, *xs)[0]


def _with_context(op: Instruction, *known: Tree) -> Tree:
    """The result of a `-start`: what is known, then contexts that only the runtime reads."""
    assert isinstance(op.shape, tuple)
    rest = op.shape[len(known) :]
    return (*known, *unflatten(rest, (g.constant(0, x.dtype) for x in leaves(rest))))  # type: ignore[misc]


@lowers("async-start")
def async_start(op: Instruction, *arguments: Tree, to_apply: Function) -> Tree:
    return _with_context(op, arguments, to_apply(*arguments))


@lowers("copy-start")
def copy_start(op: Instruction, x: Tree) -> Tree:
    return _with_context(op, x, x)


@lowers("async-done", "copy-done")
def done(op: Instruction, started: tuple[Tree, ...]) -> Tree:
    return started[1]


@lowers("while")
def while_(op: Instruction, *initial: Tree, condition: Function, body: Function) -> Tree:
    types = tuple(operand.shape for operand in op.operands)

    def nested(carried: Sequence[Value]) -> Any:
        return unflatten(types, iter(carried))

    final = g.while_loop(
        lambda *carried: flatten(condition(*nested(carried)))[0],
        lambda *carried: flatten(body(*nested(carried))),
        flatten(initial),
    )
    return unflatten(op.shape, iter(final))


@lowers("conditional")
def conditional(
    op: Instruction, index: Value, *arguments: Tree, branches: tuple[Function, ...]
) -> Tree:
    types = tuple(operand.shape for operand in op.operands[1:])

    def is_trap(first: int, last: int) -> bool:
        return all(branch.calls_back for branch in branches[first : last + 1])

    def choose(first: int, last: int, *xs: Value) -> list[Value]:
        if first == last:
            given: Any = unflatten(types, iter(xs))
            return flatten(branches[first](given[first]))
        middle = (first + last) // 2
        if index.dtype == dtypes.PRED:
            early = index
        else:  # any index that is out of range picks the last branch
            early = (
                g.Equal(index, first) if first == middle else (index >= first) & (index <= middle)
            )
        lower, upper = partial(choose, first, middle), partial(choose, middle + 1, last)
        if is_trap(first, middle) and not is_trap(middle + 1, last):
            return callbacks.unless(early, upper, xs)
        if is_trap(middle + 1, last) and not is_trap(first, middle):
            return callbacks.unless(~early, lower, xs)
        return g.branch(early, partial(lower, *xs), partial(upper, *xs))

    return unflatten(op.shape, iter(choose(0, len(branches) - 1, *flatten(arguments))))


@lowers("scan")
def scan(
    op: Instruction,
    *operands: Value,
    to_apply: Function,
    dimension: int,
    num_carries: int,
    is_reverse: bool,
) -> Tree:
    count, flipped = len(operands) - num_carries, [dimension] * is_reverse
    xs = [g.Flip(x, axes=flipped) for x in operands[:count]]

    def step(i: Value, *carried: Value) -> list[Value]:
        results = flatten(to_apply(*(g.Gather(x, i, axis=dimension) for x in xs), *carried))
        yielded = len(results) - num_carries
        return results[yielded:] + results[:yielded]

    results = g.for_loop(xs[0].shape[dimension], step, operands[count:])
    ys = [g.Flip(g.moveaxis(y, 0, dimension), axes=flipped) for y in results[num_carries:]]
    return (*ys, *results[:num_carries])
