"""Cuts some instructions out of a computation, as a program of their own."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hlo2graph.hlo import (
    Computation,
    Input,
    Instruction,
    Module,
    Original,
    Output,
    Shape,
    Type,
    Weight,
    dtypes,
    leaves,
    printer,
)
from hlo2graph.parity.arrays import Arrays
from hlo2graph.readers.binding.signature import callees_first
from hlo2graph.xla import child, hlo

Values = dict[Instruction, Arrays]
_SMALL = 64  # elements; a larger constant is a weight, and stays out of a piece's text


@dataclass(frozen=True)
class Piece:
    module: Module
    inputs: Arrays
    results: list[Instruction]  # of the computation that it was cut from

    @property
    def owners(self) -> list[Instruction]:
        """The instruction that each output belongs to."""
        return [op for op in self.results for _ in leaves(op.shape)]

    @property
    def arguments(self) -> Arrays:
        """The inputs and the weights, in the order of the parameters."""
        inputs = iter(self.inputs)
        weights = {weight.leaf: weight.value for weight in self.module.weights}
        count = len(weights) + len(self.inputs)
        return [weights[leaf] if leaf in weights else next(inputs) for leaf in range(count)]

    def by_instruction(self, outputs: Arrays) -> Values:
        return split(self.results, outputs)


@dataclass
class Frame:
    """One run of a computation."""

    computation: Computation
    arguments: Values
    weights: set[Instruction] = field(default_factory=set)  # the parameters that are bound
    path: tuple[str, ...] = ()  # the calls and loop trips that lead here

    def __post_init__(self) -> None:
        live = set(cone(self.computation.root))
        ops = [op for op in self.computation.instructions if op in live]
        large = {op: [op.attributes["value"]] for op in ops if is_weight(op)}
        self.given = self.arguments | large
        self.weights = self.weights | set(large)
        self.steps = [op for op in ops if op not in self.given]
        self.position = {op: index for index, op in enumerate(self.steps)}

    def cut(
        self,
        ops: Iterable[Instruction],
        results: Sequence[Instruction],
        values: Mapping[Instruction, Arrays] | None = None,
        *,
        apart: bool = False,
    ) -> Piece:
        """The operands that `ops` lack become parameters; with `apart`, every operand does."""
        known = {**self.given, **(values or {})}
        body: list[Instruction] = []
        made: dict[Instruction, Instruction] = {}
        taken: dict[Instruction, Instruction] = {}

        def add(op: Instruction) -> Instruction:
            body.append(copy := dataclasses.replace(op, operands=tuple(map(use, op.operands))))
            return copy

        def use(op: Instruction) -> Instruction:
            if op in made and not apart:
                return made[op]
            if op not in taken and not apart and is_literal(op):
                return made.setdefault(op, add(op))
            if op not in taken:
                taken[op] = Instruction(op.name, "parameter", op.shape, (), {"number": len(taken)})
                body.append(taken[op])
            return taken[op]

        for op in sorted(ops, key=self.position.__getitem__):
            made[op] = add(op)
        ends = tuple(made.get(op) or use(op) for op in results)
        root = Instruction("results", "tuple", tuple(op.shape for op in ends), ends)
        entry = Computation("main", list(taken.values()), [*body, root], root)
        arguments = [(x, op in self.weights) for op in taken for x in known[op]]
        inputs = [x for x, bound in arguments if not bound]
        return Piece(_module(entry, arguments), inputs, list(results))

    def up_to(self, results: Sequence[Instruction]) -> Piece:
        """All that `results` come from."""
        return self.cut([op for op in cone(*results) if op in self.position], results)

    def whole(self) -> Piece:
        return self.up_to([self.computation.root])

    def enter(self, callee: Computation, arrays: Arrays, place: str) -> Frame:
        return Frame(callee, split(callee.parameters, arrays), path=(*self.path, place))


def entry_frame(module: Module, inputs: Arrays) -> Frame:
    given = zip(module.inputs, inputs, strict=True)
    by_leaf = {x.leaf: value for x, value in given if x.leaf is not None}
    by_leaf |= {weight.leaf: weight.value for weight in module.weights}
    arguments = split(module.entry.parameters, [by_leaf[leaf] for leaf in range(len(by_leaf))])
    bound = {id(weight.value) for weight in module.weights}
    weights = {op for op, arrays in arguments.items() if all(id(x) in bound for x in arrays)}
    return Frame(module.entry, arguments, weights)


def with_signed_boundary(piece: Piece) -> Piece:
    """The piece with s64 in place of u64 at its boundary, where TFLite has no such type."""
    old, body = piece.module.entry, []

    def add(opcode: str, type_: Type, *operands: Instruction, **attributes: Any) -> Instruction:
        body.append(Instruction(opcode, opcode, type_, operands, attributes))
        return body[-1]

    def cast(op: Instruction, type_: Type) -> Instruction:
        if op.shape == type_:
            return op
        if not isinstance(op.shape, tuple) or not isinstance(type_, tuple):
            return add("convert", type_, op)
        parts = [add("get-tuple-element", x, op, index=i) for i, x in enumerate(op.shape)]
        return add("tuple", type_, *map(cast, parts, type_))

    if all(_signed(op.shape) == op.shape for op in (*old.parameters, old.root)):
        return piece
    parameters = [add("parameter", _signed(x.shape), **x.attributes) for x in old.parameters]
    operands = [cast(new, x.shape) for new, x in zip(parameters, old.parameters, strict=True)]
    root = cast(add("call", old.root.shape, *operands, to_apply=old), _signed(old.root.shape))
    bound = {weight.leaf for weight in piece.module.weights}
    arguments = [(signed(x), leaf in bound) for leaf, x in enumerate(piece.arguments)]
    module = _module(Computation("boundary", parameters, body, root), arguments)
    return Piece(module, list(map(signed, piece.inputs)), piece.results)


def signed(array: np.ndarray) -> np.ndarray:
    return array.view(dtypes.S64) if array.dtype == dtypes.U64 else array


def _signed(type_: Type) -> Type:
    if isinstance(type_, tuple):
        return tuple(map(_signed, type_))
    if isinstance(type_, Shape) and type_.dtype == dtypes.U64:
        return Shape(dtypes.S64, type_.dims)
    return type_


def cone(*ends: Instruction) -> list[Instruction]:
    """The instructions that `ends` are computed from, the nearest first."""
    found = list(dict.fromkeys(ends))
    seen = set(found)
    for op in found:
        fresh = [x for x in dict.fromkeys(op.operands) if x not in seen]
        seen.update(fresh)
        found += fresh
    return found


def split(ops: Sequence[Instruction], arrays: Arrays) -> Values:
    pending = iter(arrays)
    return {op: [next(pending) for _ in leaves(op.shape)] for op in ops}


def is_literal(op: Instruction) -> bool:
    """A small constant, or a broadcast of one. Rules and passes look at their values."""
    op = op.operands[0] if op.opcode == "broadcast" else op
    return op.opcode == "constant" and not is_weight(op)


def is_weight(op: Instruction) -> bool:
    value = op.attributes["value"] if op.opcode == "constant" else None
    return isinstance(value, np.ndarray) and value.size > _SMALL and any(value.strides)


def _module(entry: Computation, arguments: list[tuple[np.ndarray, bool]]) -> Module:
    shapes = itertools.chain.from_iterable(leaves(op.shape) for op in entry.parameters)
    inputs, weights = [], []
    for leaf, (shape, (value, bound)) in enumerate(zip(shapes, arguments, strict=True)):
        if bound:
            weights.append(Weight(f"weight_{leaf}", value, leaf))
        else:
            inputs.append(Input(f"input_{leaf}", shape, leaf))
    outputs = [Output(f"output_{i}", shape, i) for i, shape in enumerate(leaves(entry.root.shape))]
    original = Original(
        "hlo", lambda: child.call(hlo.parse_text, printer.format_computations(entry))
    )
    return Module("piece", entry, callees_first(entry), inputs, outputs, weights, original)
