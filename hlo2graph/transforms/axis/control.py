"""Tuples and calls. Calls are inlined, so that each gets its own places."""

from __future__ import annotations

from typing import Any

from hlo2graph.hlo import Instruction, markers
from hlo2graph.transforms.axis.carrier import Carrier, carries
from hlo2graph.transforms.axis.values import (
    Refused,
    Tree,
    mapped,
)


@carries("tuple")
def tuple_(c: Carrier, op: Instruction, *elements: Tree) -> Tree:
    return elements


@carries("get-tuple-element")
def element(c: Carrier, op: Instruction, whole: Any) -> Tree:
    return Refused(whole.error) if isinstance(whole, Refused) else whole[op.attributes["index"]]


@carries("copy", "domain", "add-dependency", "async-update", "all-reduce-done")
def first(c: Carrier, op: Instruction, x: Tree, *tokens: Tree) -> Tree:
    return x


@carries("opt-barrier", *markers.ANNOTATIONS, *markers.TARGETS)
def annotation(c: Carrier, op: Instruction, *xs: Tree) -> Tree:
    types = tuple(operand.shape for operand in op.operands)
    if op.shape == types:
        return xs
    return xs[0] if (op.shape,) == types else c.carry(op, *xs)


@carries("call", "fusion")
def call(c: Carrier, op: Instruction, *arguments: Tree) -> Tree:
    return c.run(op.attributes["to_apply"], arguments)


def started(c: Carrier, op: Instruction, given: Tree, result: Tree) -> Tree:
    """The result of a `-start`, with the contexts that only the runtime reads."""
    assert isinstance(op.shape, tuple)
    return given, result, *mapped(lambda t: c.constant(0, t.dtype), op.shape[2:])


@carries("async-start")
def async_start(c: Carrier, op: Instruction, *arguments: Tree) -> Tree:
    return started(c, op, arguments, call(c, op, *arguments))


@carries("compute-on-start")
def compute_on(c: Carrier, op: Instruction, *arguments: Tree) -> Tree:
    return c.run(op.attributes["computations"][0], arguments)


@carries("copy-start")
def copy_start(c: Carrier, op: Instruction, x: Tree) -> Tree:
    return started(c, op, x, x)


@carries("async-done", "copy-done", "all-gather-done", "collective-permute-done")
def done(c: Carrier, op: Instruction, pending: Any) -> Tree:
    return pending if isinstance(pending, Refused) else pending[1]
