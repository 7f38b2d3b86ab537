"""Copies a parsed MLIR module into plain records. Imported in the child process only."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxlib.mlir import ir

from hlo2graph.errors import ConversionError
from hlo2graph.hlo import Shape
from hlo2graph.hlo.dtypes import DType
from hlo2graph.xla import mlir_parser, mlir_values
from hlo2graph.xla.mlir_records import Block, Op, Program, Value

MAX_REGION_DEPTH = 64
_LARGE = 2**18  # bytes
_SEARCHES = 20  # times that the search for constants may go through the whole file

# These stay whole, as opcodes. Every other CHLO op becomes a call to XLA's own expansion of it.
_WHOLE = {"constant", "erf", "erfc", "ragged_dot", "scan", "tan", "top_k"}
_MHLO_IN_CHLO = {"acos", "acosh", "asin", "asinh", "atanh", "cosh", "mulhi", "sinh"}


def program(module: ir.Module) -> tuple[Program, list[Op]]:
    """The program, and its large constants."""
    root = module.operation
    while len(inside := list(root.regions[0].blocks[0])) == 1 and _is(inside[0], "builtin.module"):
        root = inside[0].operation
    walk = _Walk()
    for op in inside:
        if _is(op, "func.func"):
            function = walk.op(op.operation)
            walk.functions[function.attributes["sym_name"]] = function
    meshes = [walk.attributes(op.operation) for op in inside if _is(op, "sdy.mesh")]
    texts = {mesh["sym_name"]: mesh["mesh"] for mesh in meshes}
    return Program(walk.attributes(root), walk.functions, texts), walk.large


def leave_in_source(
    constants: list[Op], source: bytes
) -> Iterator[tuple[Op, int, DType, tuple[int, ...]]]:
    """Bytecode holds a constant's bytes as they are, so their place can stand for a copy."""
    start, allowance = 0, _SEARCHES * len(source)
    for op in constants if source.startswith(mlir_parser.BYTECODE) else ():
        value = op.attributes["value"]
        raw = value.reshape(-1).view(np.uint8)
        opening = raw[:64].tobytes()
        if (at := source.find(opening, start)) < 0:  # they mostly lie in order
            at = source.find(opening)
        if at >= 0 and source.startswith(raw.data, at):
            del op.attributes["value"]
            yield op, at, value.dtype, value.shape
        allowance -= at - start if at >= start else 2 * len(source)
        if allowance < 0:
            return
        start = max(at, 0) + raw.size


def _is(op: Any, name: str) -> bool:
    return bool(op.operation.name == name)


class _Walk:
    def __init__(self) -> None:
        self.functions: dict[str, Op] = {}
        self.large: list[Op] = []
        self.values: dict[ir.Value, Value] = {}
        self.expansions: list[ir.Module] = []  # kept, so that no value's address is used again
        self.type = functools.cache(mlir_values.read_type)
        self.attribute = functools.cache(mlir_values.read_attribute)
        self.location = functools.cache(mlir_values.read_location)

    def op(self, op: ir.Operation, depth: int = 0) -> Op:
        operands, results = list(map(self.value, op.operands)), list(map(self.value, op.results))
        made = Op(op.name, operands, results, metadata=self.location(op.location))
        if made.name.endswith(".constant") and results and "value" in op.attributes:
            shape = results[0].type
            value = mlir_values.read_constant(op, shape) if isinstance(shape, Shape) else None
            made.attributes = {"value": value}
            if isinstance(value, np.ndarray) and value.nbytes >= _LARGE and any(value.strides):
                self.large.append(made)
        elif callee := self.expand(op):
            made.name, made.attributes = "func.call", {"callee": callee}
        else:
            made.attributes = self.attributes(op)
            strings = (name for name, value in made.attributes.items() if isinstance(value, str))
            made.texts = tuple(x for x in strings if isinstance(op.attributes[x], ir.StringAttr))
            made.regions = [self.region(region, depth + 1) for region in op.regions]
            if len(op.successors):
                blocks = list(op.block.region.blocks)
                made.successors = tuple(blocks.index(block) for block in op.successors)
        return made

    def region(self, region: ir.Region, depth: int) -> list[Block]:
        if depth > MAX_REGION_DEPTH:
            raise ConversionError(f"regions nest deeper than the limit of {MAX_REGION_DEPTH}")
        return [
            Block(
                list(map(self.argument, block.arguments)),
                [self.op(op.operation, depth) for op in block],
            )
            for block in region
        ]

    def value(self, value: ir.Value) -> Value:
        if (known := self.values.get(value)) is None:
            known = self.values[value] = Value(*self.type(value.type))
        return known

    def argument(self, argument: ir.BlockArgument) -> Value:
        value = self.value(argument)
        value.name = self.location(argument.location).op_name
        return value

    def attributes(self, op: ir.Operation) -> dict[str, Any]:
        found = {name: self.attribute(op.attributes[name]) for name in op.attributes}
        if isinstance(found.get("backend_config"), str):  # it need not be text
            found["backend_config"] = op.attributes["backend_config"].value_bytes
        return found

    def expand(self, op: ir.Operation) -> str | None:
        """Add a function that computes a CHLO op in StableHLO, and give its name."""
        name, attributes = op.name, op.attributes
        if name.endswith(".custom_call") and "call_target_name" in attributes:
            name = str(self.attribute(attributes["call_target_name"]))
            attributes = attributes.get("mhlo.attributes") or ir.DictAttr.get()
        dialect, _, short = name.partition(".")
        if not (dialect == "chlo" or (dialect == "mhlo" and short in _MHLO_IN_CHLO)):
            return None
        if short in _WHOLE or not re.fullmatch(r"\w+", short) or len(op.results) != 1:
            return None
        keys = [key if isinstance(key, str) else key.name for key in attributes]
        settings = ", ".join(f"{key} = {attributes[key]}" for key in keys if "." not in key)
        types, result = [str(operand.type) for operand in op.operands], op.result.type
        signature = f"{{{settings}}} : ({', '.join(types)}) -> {result}"
        callee = f"chlo.{short} {signature}"
        if callee not in self.functions:
            names = [f"%{i}" for i in range(len(types))]
            parameters = ", ".join(map(": ".join, zip(names, types, strict=True)))
            try:
                module = ir.Module.parse(
                    f"func.func private @chlo.{short}({parameters}) -> {result} {{\n"
                    f'%r = "chlo.{short}"({", ".join(names)}) {signature}\n'
                    f"return %r : {result} }}"
                )
                mlir_parser.run(module, "func.func(chlo-legalize-to-stablehlo,cse)")
            except ir.MLIRError:
                return None
            function = module.body.operations[0].operation
            if any(_is(inner, f"chlo.{short}") for inner in function.regions[0].blocks[0]):
                return None
            self.expansions.append(module)
            self.functions[callee] = self.op(function)
        return callee
