"""Which array of a program is computed from which, through tuples, calls, loops and branches."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from hlo2graph.hlo import Computation, Instruction, Module, Shape, leaves

# The ops that only hand their operands' arrays on, in order.
PLUMBING = {"tuple", "get-tuple-element", "opt-barrier", "copy", "parameter"}
CALLS = {"call", "fusion", "while", "conditional"}
_MOST_COPIES = 200_000  # instructions; past this, the callers of a computation are not told apart


class Array(NamedTuple):
    """One array of an instruction's value."""

    instruction: Instruction
    leaf: int
    shape: Shape


class Flow:
    """It errs towards dependence. Its instructions are copies of the module's."""

    def __init__(self, module: Module) -> None:
        self.module = module = _unshared(module)
        self.arrays = functools.cache(_arrays)
        self._offsets = functools.cache(_offsets)
        self._sources: dict[Array, list[Array]] = defaultdict(list)
        self._users: dict[Array, list[Array]] = defaultdict(list)
        for instruction in self.instructions():
            for source, user in self._edges(instruction):
                self._sources[user].append(source)
                self._users[source].append(user)
        self.parameters = self.all_arrays(module.entry.parameters)

    def instructions(self) -> Iterator[Instruction]:
        for computation in self.module.computations:
            yield from computation.instructions

    def all_arrays(self, instructions: Iterable[Instruction]) -> list[Array]:
        return [array for instruction in instructions for array in self.arrays(instruction)]

    def sources(self, array: Array) -> list[Array]:
        return self._sources[array]

    def upstream(
        self, start: Iterable[Array], through: Callable[[Array], bool], seen: set[Array]
    ) -> Iterator[Array]:
        """The arrays, new to `seen`, that `start` comes from by way of those `through` admits."""
        return _walk(start, lambda array: self._sources[array] if through(array) else [], seen)

    def downstream(self, start: Iterable[Array], through: Callable[[Array], bool]) -> set[Array]:
        """`start`, and the arrays that `through` admits and that come from it by way of such."""
        return set(_walk(start, lambda array: list(filter(through, self._users[array])), set()))

    def outputs_after(self, chosen: Callable[[Array], bool]) -> list[bool]:
        """For each output of the module, whether it depends on a chosen array."""
        start = filter(chosen, self.all_arrays(self.instructions()))
        reached = self.downstream(start, lambda _: True)
        results = self.arrays(self.module.entry.root)
        return [results[output.leaf] in reached for output in self.module.outputs]

    def _edges(self, op: Instruction) -> Iterator[tuple[Array, Array]]:
        results = self.arrays(op)
        if op.opcode == "get-tuple-element":
            offset = self._offsets(op.operands[0])[op.attributes["index"]]
            yield from _pairs(self.arrays(op.operands[0])[offset : offset + len(results)], results)
            return
        operands = self.all_arrays(op.operands)
        if op.opcode in PLUMBING:
            yield from _pairs(operands, results)
        elif op.opcode in ("call", "fusion"):
            callee = op.attributes["to_apply"]
            yield from _pairs(operands, self.all_arrays(callee.parameters))
            yield from _pairs(self.arrays(callee.root), results)
        elif op.opcode == "while":
            body, condition = op.attributes["body"], op.attributes["condition"]
            carried = self.all_arrays(body.parameters)
            yield from _pairs(operands, carried)
            yield from _pairs(self.arrays(body.root), carried)
            yield from _pairs(carried, self.all_arrays(condition.parameters))
            yield from _pairs(carried, results)
            yield from itertools.product(self.arrays(condition.root), results)
        elif op.opcode == "conditional":
            yield from itertools.product(operands[:1], results)
            for operand, branch in zip(op.operands[1:], op.attributes["branches"], strict=False):
                yield from _pairs(self.arrays(operand), self.all_arrays(branch.parameters))
                yield from _pairs(self.arrays(branch.root), results)
        else:
            inner = self.all_arrays(computation.root for computation in op.called)
            yield from itertools.product(operands + inner, results)


def _unshared(module: Module) -> Module:
    """Give each call its own callee, or all that passes through a shared `where` would mingle."""
    copies: list[Computation] = []
    budget = _MOST_COPIES

    def copy(computation: Computation) -> Computation:
        nonlocal budget
        budget -= len(computation.instructions)
        made: dict[Instruction, Instruction] = {}
        for op in computation.instructions:
            operands, attributes = tuple(made[x] for x in op.operands), op.attributes
            if op.opcode == "call" and budget > 0:
                attributes = attributes | {"to_apply": copy(attributes["to_apply"])}
            elif op.opcode == "while" and budget > 0:
                attributes = attributes | {"body": copy(attributes["body"])}
            made[op] = Instruction(op.name, op.opcode, op.shape, operands, attributes)
        parameters = [made[op] for op in computation.parameters]
        copies.append(Computation("", parameters, list(made.values()), made[computation.root]))
        return copies[-1]

    entry = copy(module.entry)
    return dataclasses.replace(module, entry=entry, computations=module.computations[:-1] + copies)


def _arrays(instruction: Instruction) -> list[Array]:
    return [Array(instruction, i, shape) for i, shape in enumerate(leaves(instruction.shape))]


def _offsets(instruction: Instruction) -> list[int]:
    elements = instruction.shape if isinstance(instruction.shape, tuple) else ()
    return list(itertools.accumulate((len(list(leaves(x))) for x in elements), initial=0))


def _pairs(sources: list[Array], users: list[Array]) -> Iterator[tuple[Array, Array]]:
    return zip(sources, users, strict=False)


def _walk(
    start: Iterable[Array], onward: Callable[[Array], list[Array]], seen: set[Array]
) -> Iterator[Array]:
    pending = list(start)
    while pending:
        if (array := pending.pop()) not in seen:
            seen.add(array)
            yield array
            pending += onward(array)
