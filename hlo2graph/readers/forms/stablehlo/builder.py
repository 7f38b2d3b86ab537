"""Turns MLIR's blocks into computations. The rules say what each op becomes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from hlo2graph.errors import ConversionError
from hlo2graph.hlo import Computation, Instruction, Metadata, Shape, Type, draft
from hlo2graph.hlo.dtypes import DType
from hlo2graph.readers.forms.devices import MANUAL, Stated
from hlo2graph.readers.forms.stablehlo import branches, quantized
from hlo2graph.xla.mlir_records import Block, Op, Value

# A rule gives one instruction, a tuple if the op has several results, or one for each result.
Rule: TypeAlias = Callable[["Site"], Instruction | Sequence[Instruction]]

# They say how precisely or how fast a device may work, and to whom it talks.
_HINTS = {
    "algorithm",
    "channel_handle",
    "indices_are_sorted",
    "is_stable",  # we always keep equal elements in order
    "precision_config",
    "result_accuracy",
    "result_layout",
    "source_layout",
    "use_global_device_ids",
    "xla_shape",
}


class Rules(dict[str, Rule]):
    """Rules by op name. StableHLO and MHLO share theirs, which have no dialect in the name."""

    def reads(self, *names: str) -> Callable[[Rule], Rule]:
        def register(rule: Rule) -> Rule:
            self.update(dict.fromkeys(names, rule))
            return rule

        return register


class Reader:
    def __init__(self, rules: Mapping[str, Rule], stated: Stated) -> None:
        self.rules, self.stated = rules, stated
        self.functions: dict[str, Computation] = {}
        self.numbers = itertools.count()

    def function(self, key: str, function: Op) -> None:
        name = function.attributes["sym_name"]
        block = branches.structured(function.regions[0])
        draft = Draft(self, name if key == name else f"{name}.{next(self.numbers)}")
        draft.take(block.arguments)
        self.functions[key] = draft.finish(draft.run(block))


class Draft(draft.Draft):
    """One computation in the making, and the instruction that stands for each MLIR value."""

    def __init__(self, reader: Reader, name: str, outer: Draft | None = None) -> None:
        super().__init__(name, reader.numbers)
        self.reader, self.outer = reader, outer
        self.values: dict[Value, Instruction] = {}
        self.metadata = outer.metadata if outer else Metadata()

    def convert(self, x: Instruction, dtype: DType) -> Instruction:
        shape = array_type(x)
        return x if shape.dtype == dtype else self.add("convert", replace(shape, dtype=dtype), x)

    def take(self, values: Iterable[Value]) -> None:
        for value in values:
            self.metadata = Metadata(value.name)
            self.values[value] = self.parameter(value.type)

    def inner(self, role: str) -> Draft:
        return Draft(self.reader, f"{role}.{next(self.reader.numbers)}", self)

    def find(self, value: Value) -> Instruction | None:
        return self.values.get(value) or (self.outer.find(value) if self.outer else None)

    def get(self, value: Value) -> Instruction:
        """The value's instruction. An outer constant is copied in."""
        if value not in self.values:
            found = self.find(value)
            if found is None or found.opcode != "constant":
                raise ConversionError(
                    f"the region {self.name} uses a value computed outside it, as XLA allows only "
                    "in loops and branches",
                    fix="pass the value to the op as one more operand",
                )
            self.values[value] = self.add("constant", found.shape, **found.attributes)
        return self.values[value]

    def run(self, block: Block) -> list[Instruction]:
        """Add a block's ops, and give what it returns."""
        for op in block.ops[:-1]:
            self.metadata = op.metadata
            for step in quantized.spell_out(op):
                self.values.update(zip(step.results, self._read(step), strict=True))
        return [self.get(value) for value in block.ops[-1].operands]

    def _read(self, op: Op) -> Sequence[Instruction]:
        operands = [self._operand(op, place) for place in range(len(op.operands))]
        site = Site(self, op, operands, dict(op.attributes))
        dialect, _, short = op.name.partition(".")
        rule = self.reader.rules.get(short if dialect in ("stablehlo", "mhlo") else op.name)
        try:
            made = rule(site) if rule else site.unknown()
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            # MLIR has verified the op, but not what a custom call or a composite stands for.
            raise ConversionError(f"a {op.name} in {self.name} is malformed: {error!r}") from error
        if not isinstance(made, Instruction):
            return made
        if made.opcode in ("call", "custom-call"):
            self._note_shardings(made, op.attributes)
        return [made] if len(op.results) == 1 else self.unpack(made)

    def _operand(self, op: Op, place: int) -> Instruction:
        """JAX hands its symbolic sizes to each function, even in a reducer, which has none."""
        value = op.operands[place]
        if op.name == "func.call" and value not in self.values:
            callee, shape = self.reader.functions[op.attributes["callee"]], array_type(value)
            if shape.rank == 0 and not _is_read(callee, place):
                return self.constant(0, shape.dtype)
        return self.get(value)

    def _note_shardings(self, made: Instruction, attributes: Mapping[str, Any]) -> None:
        if isinstance(sharding := attributes.get("mhlo.sharding"), str):
            self.reader.stated.gspmd[made] = sharding
        if isinstance(said := attributes.get("mhlo.frontend_attributes"), dict) and MANUAL in said:
            self.reader.stated.shardy[made] = {name: str(text) for name, text in said.items()}


@dataclass(slots=True)
class Site:
    """An op that is being read. A rule takes the attributes that it knows, and the rest stay."""

    draft: Draft
    op: Op
    operands: list[Instruction]
    attributes: dict[str, Any]

    @property
    def shape(self) -> Type:
        types = tuple(result.type for result in self.op.results)
        return types[0] if len(types) == 1 else types

    def take(self, name: str, default: Any = None) -> Any:
        return self.attributes.pop(name, default)

    def ints(self, name: str, default: Sequence[int] = ()) -> tuple[int, ...]:
        """A list of integers, which MHLO holds as a tensor."""
        values = self.take(name, default)
        return tuple(values.ravel().tolist() if isinstance(values, np.ndarray) else values)

    def emit(self, opcode: str, /, **attributes: Any) -> Instruction:
        """The op as one instruction, with the attributes that no rule took but that may count."""
        rest = {k: v for k, v in self.attributes.items() if not self._is_annotation(k)}
        return self.draft.add(opcode, self.shape, *self.operands, **{**rest, **attributes})

    def _is_annotation(self, name: str) -> bool:
        """By MLIR's rules, a name with a dialect is one. A string that no rule took is a label."""
        return "." in name or name.startswith("_") or name in _HINTS or name in self.op.texts

    def unknown(self) -> Instruction:
        return self.emit(self.op.name)

    def block(self, region: int = 0) -> Block:
        return branches.structured(self.op.regions[region])

    def region(self, index: int = 0) -> Computation:
        """A region that uses no outer values but constants, such as a reducer."""
        inner, block = self.draft.inner("region"), self.block(index)
        inner.take(block.arguments)
        return inner.finish(inner.run(block))


def _is_read(function: Computation, number: int) -> bool:
    parameter = function.parameters[number]
    return parameter is function.root or any(
        op.opcode != "call" or _is_read(op.attributes["to_apply"], place)
        for op in function.instructions
        for place, operand in enumerate(op.operands)
        if operand is parameter
    )


def array_type(x: Instruction | Value) -> Shape:
    shape = x.shape if isinstance(x, Instruction) else x.type
    if not isinstance(shape, Shape):
        raise ConversionError(f"an op that takes arrays is given a value of type {shape}")
    return shape
