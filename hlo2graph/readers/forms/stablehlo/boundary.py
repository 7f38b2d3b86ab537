"""What a file says of its inputs and outputs: their names, and those of their dimensions."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from hlo2graph.hlo import Shape, Symbol, leaves
from hlo2graph.readers.binding.signature import producer_of
from hlo2graph.xla.mlir_records import Op, Program, Value

_NAME_ATTRIBUTES = ("jax.arg_info", "jax.result_info", "jax.global_constant")
_TF_NAME_ATTRIBUTES = ("tf_saved_model.index_path", "tf._user_specified_name")
_PLACEHOLDER = re.compile(r"^(XLA_Args|(p|arg|Arg_|arg_tuple)\d*\.\d+)$")  # XLA's, not the user's
# An argument that is not in a string or a comment.
_ARGUMENT = re.compile(rb'"(?:[^"\\]|\\.)*+"|//[^\n]*|%([\w$.-]+)\s*:')
# How JAX's shape assertions tell which expression a dimension has. {0} is the second operand.
_SPECIFICATIONS = (
    re.compile(r"from specification '(?P<name>[^']+)' for dimension .*? \(= \{(?P<at>\d+)}\)"),
    re.compile(r"dimension size .*? \(= \{(?P<at>\d+)}\) and the specification '(?P<name>[^']+)'"),
)


def input_names(program: Program, function: Op) -> list[str]:
    """A name for each array among the arguments; empty where the file has none."""
    block = function.regions[0][0]
    names = dict(zip(block.arguments, _argument_names(function), strict=True))
    for call, callee in _wrapped(program, function):
        for operand, name in zip(call.operands, _argument_names(callee), strict=True):
            if names.get(operand) == "":
                names[operand] = name
    return list(_by_leaf(block.arguments, list(names.values())))


def written_names(source: bytes | memoryview, function: Op) -> dict[str, int]:
    """The leaf of each argument by its name in the text, such as `%bias`, which parsing loses."""
    name = re.escape(function.attributes["sym_name"].encode(errors="replace"))
    header = rb'func\s+(?:public\s+|private\s+)?@"?' + name + rb'"?\s*\('
    if source[:4] == b"ML\xefR" or not (start := re.compile(header).search(source)):
        return {}
    arguments = function.regions[0][0].arguments
    written = (x[1].decode() for x in _ARGUMENT.finditer(source, start.end()) if x[1])
    names = list(itertools.islice(written, len(arguments)))
    by_leaf = _by_leaf(arguments, names) if len(names) == len(arguments) else ()
    return {name: leaf for leaf, name in enumerate(by_leaf) if name}


def output_names(function: Op) -> list[str]:
    results = function.regions[0][-1].ops[-1].operands
    given = function.attributes.get("res_attrs") or [{}] * len(results)
    names = [re.sub(r"^\[", "result[", _name(attributes)) for attributes in given]
    return list(_by_leaf(results, names))


def input_shapes(program: Program, function: Op) -> list[Shape]:
    """The arrays among the arguments, with a name for each dynamic dimension that JAX named."""
    block = function.regions[0][0]
    sizes: dict[Value, tuple[Value, int]] = {}  # which dimension of which array a value is
    names: dict[tuple[Value, int] | None, str] = {}
    for op in block.ops:
        if op.name.endswith("hlo.get_dimension_size"):
            sizes[op.results[0]] = op.operands[0], op.attributes["dimension"]
        elif op.name.endswith("hlo.convert") and op.operands[0] in sizes:
            sizes[op.results[0]] = sizes[op.operands[0]]
        elif op.attributes.get("call_target_name") == "shape_assertion":
            message = str(op.attributes.get("error_message"))[:10_000]
            for found in (f for pattern in _SPECIFICATIONS for f in pattern.finditer(message)):
                for size in op.operands[1 + int(found["at"]) :][:1]:
                    names[sizes.get(size)] = found["name"]
    for call, callee in _wrapped(program, function):
        for operand, given in zip(call.operands, _arguments(callee), strict=True):
            if isinstance(name := given.get("jax.global_constant"), str):
                names[sizes.get(operand)] = name

    def named(value: Value, shape: Shape) -> Shape:
        dims = [
            replace(dim, name=names.get((value, axis))) if isinstance(dim, Symbol) else dim
            for axis, dim in enumerate(shape.dims)
        ]
        return replace(shape, dims=tuple(dims))

    return [named(value, shape) for value in block.arguments for shape in leaves(value.type)]


def closed_over(function: Op) -> set[int]:
    """The numbers of the arrays among the arguments that JAX has marked as its constants."""
    pairs = zip(_arguments(function), function.regions[0][0].arguments, strict=True)
    marks = [given.get("jax.const") for given, value in pairs for _ in leaves(value.type)]
    return {leaf for leaf, mark in enumerate(marks) if mark}


def producer(program: Program) -> str:
    if "jax.uses_shape_polymorphism" in program.attributes:
        return "JAX"
    return producer_of(str(program.attributes.get("sym_name")))


def _wrapped(program: Program, function: Op) -> Iterator[tuple[Op, Op]]:
    """An export's `main` only checks shapes, and calls the function that knows the names."""
    for op in function.regions[0][0].ops:
        if op.name == "func.call" and op.attributes["callee"] == "_wrapped_jax_export_main":
            yield op, program.functions[op.attributes["callee"]]


def _arguments(function: Op) -> list[dict[str, Any]]:
    return function.attributes.get("arg_attrs") or [{}] * len(function.regions[0][0].arguments)


def _argument_names(function: Op) -> list[str]:
    pairs = zip(_arguments(function), function.regions[0][0].arguments, strict=True)
    return [_name(given) or _PLACEHOLDER.sub("", argument.name) for given, argument in pairs]


def _name(attributes: dict[str, Any]) -> str:
    for key in (*_NAME_ATTRIBUTES, *_TF_NAME_ATTRIBUTES):
        if isinstance(name := attributes.get(key), str | tuple) and name:
            return name if isinstance(name, str) else ".".join(map(str, name))
    return ""


def _by_leaf(values: list[Value], names: list[str]) -> Iterator[str]:
    for value, name in zip(values, names, strict=True):
        count = len(list(leaves(value.type)))
        yield from [name] if count == 1 else [""] * count
