"""Gives an MLIR module the entry that XLA's client can call: flat and static.

This imports jaxlib, so only the child process imports it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import func, stablehlo

from hlo2graph.hlo.mesh import Mesh
from hlo2graph.xla import callbacks, foreign, meshes, mlir_parser, private, unoptimize

_MESHES = "mhlo.frontend_attributes"  # where a module that was HLO has them


def may_be_size(argument: Any) -> bool:
    return argument.dtype.kind in "iu" and argument.ndim <= 2 and argument.size <= 32


def build(
    code: bytes, entry: str, arguments: Sequence[Any], mesh: Mesh, inline_sizes: bool
) -> tuple[bytes, list[int]]:
    """Return the module for these arguments, and the numbers of its bounded results.

    Each bounded result adds one more result at the end: the vector of its true sizes.
    """
    with mlir_parser.context(), ir.Location.unknown():
        module = ir.Module.parse(code)
        unoptimize.undo(module)
        foreign.remove(module)
        callbacks.disarm(module)
        main = make_main(module, entry, [_MESHES] * (mesh.partitions > 1 and not mesh.partitioned))
        unbounded = any(_is_unbounded(type_) for type_ in main.type.inputs)
        flatten_arguments(main, arguments, inline_sizes)
        bounded = flatten_results(main)
        if mesh.partitioned:
            meshes.as_replicas(module, mesh.partitions)
        elif _MESHES in module.operation.attributes:
            meshes.keep_to_shardy(module)
        mlir_parser.run(module, "symbol-dce")
        static = mlir_parser.bytecode(module)
        refine = unbounded or computes_shapes(module)
    if not refine:
        return static, bounded
    return private.refine_shapes(static), bounded


def make_main(module: Any, entry: str, kept: Sequence[str] = ()) -> Any:
    """Make `entry` the one public function, without donation, layouts or shardings."""
    functions = {op.name.value: op for op in module.body if isinstance(op, func.FuncOp)}
    main = functions[entry]
    if entry != "main" and "main" in functions:
        ir.SymbolTable.replace_all_symbol_uses("main", "main.other", module.operation)
        ir.SymbolTable.set_symbol_name(functions["main"], "main.other")
    ir.SymbolTable.set_symbol_name(main, "main")
    for function in functions.values():
        function.attributes["sym_visibility"] = ir.StringAttr.get("private")
    for op, keep in (
        (module.operation, ["sym_name", *kept]),
        (main, ["sym_name", "function_type"]),
    ):
        for name in [name for name in op.attributes if name not in keep]:
            del op.attributes[name]
    return main


def flatten_arguments(main: Any, arguments: Sequence[Any], inline_sizes: bool) -> None:
    block, pending = main.entry_block, iter(arguments)
    old = list(block.arguments)

    def rebuild(type_: Any) -> Any:
        if isinstance(type_, ir.TupleType):
            return stablehlo.tuple([rebuild(type_.get_type(i)) for i in range(type_.num_types)])
        if not isinstance(type_, ir.ShapedType):
            return stablehlo.create_token()
        array = next(pending)
        static = ir.RankedTensorType.get(array.shape, type_.element_type)
        value = block.add_argument(static, ir.Location.unknown())
        if inline_sizes and may_be_size(array):
            value = constant(array, type_.element_type)
        if bounds := _bounds(type_):
            return _as_bounded(value, bounds)
        return value if static == type_ else stablehlo.convert(type_, value)

    with ir.InsertionPoint.at_block_begin(block):
        for argument in old:
            argument.replace_all_uses_with(rebuild(argument.type))
    for _ in old:
        block.erase_argument(0)


def constant(value: Any, element: Any = None) -> Any:
    """A small array of integers, by default as s32."""
    array = np.asarray(value)
    type_ = ir.RankedTensorType.get(array.shape, element or ir.IntegerType.get_signless(32))
    items = array.tolist() if array.size else ""
    return stablehlo.constant(ir.Attribute.parse(f"dense<{items}> : {type_}"))


def _as_bounded(value: Any, bounds: dict[int, int]) -> Any:
    sizes = value.type.shape
    zeros = [0] * len(sizes)
    room = [bounds.get(axis, size) - size for axis, size in enumerate(sizes)]
    scalar = ir.RankedTensorType.get([], value.type.element_type)
    filler = stablehlo.convert(scalar, constant(np.int32(0)))
    value = stablehlo.pad(value, filler, zeros, room, zeros)
    for axis in bounds:
        value = stablehlo.set_dimension_size(value, constant(np.int32(sizes[axis])), axis)
    return value


def flatten_results(main: Any) -> list[int]:
    returns = [block.operations[len(block.operations) - 1] for block in main.body.blocks]
    (old,) = [op for op in returns if op.operation.name.endswith(".return")]
    with ir.InsertionPoint(old):
        results = [leaf for value in old.operands for leaf in _leaves(value)]
        bounded = [index for index, value in enumerate(results) if _bounds(value.type)]
        results += [_sizes(results[index]) for index in bounded]
        func.return_(results)
    old.erase()
    types = [[value.type for value in values] for values in (main.entry_block.arguments, results)]
    main.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(*types))
    return bounded


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value.type, ir.TupleType):
        for index in range(value.type.num_types):
            yield from _leaves(stablehlo.get_tuple_element(value, index))
    elif isinstance(value.type, ir.ShapedType):
        yield value


def _sizes(value: Any) -> Any:
    one = ir.RankedTensorType.get([1], ir.IntegerType.get_signless(32))
    sizes = [stablehlo.get_dimension_size(value, axis) for axis in range(value.type.rank)]
    return stablehlo.concatenate([stablehlo.reshape(one, size) for size in sizes], 0)


def _bounds(type_: Any) -> dict[int, int]:
    """The bound of each bounded dimension, by axis."""
    if not isinstance(type_, ir.RankedTensorType) or type_.encoding is None:
        return {}
    bounds = stablehlo.TypeExtensions(type_.encoding).bounds
    return {axis: bound for axis, bound in enumerate(bounds) if bound >= 0}


def _is_unbounded(type_: Any) -> bool:
    return isinstance(type_, ir.ShapedType) and not type_.has_static_shape and not _bounds(type_)


def computes_shapes(module: Any) -> bool:
    """Whether the module has ops that only refinement turns into ones that XLA compiles."""
    for op in unoptimize.operations(module):
        target = unoptimize.call_target(op)
        if target == "shape_assertion" or target.startswith("stablehlo.dynamic_"):
            return True
        if any(_is_unbounded(result.type) for result in op.results):
            return True
    return False
