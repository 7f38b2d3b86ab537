"""Makes a program round otherwise, which shows how much of its result is rounding.

Halves become f32, and in a program without halves f32 becomes f64. Nothing is wider than f64, so
that loses its last bits after each step instead. Floats of 8 bits or fewer stay: rounding to those
is what the program means. This imports jaxlib, so only the child process imports it.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from typing import Any

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from hlo2graph.xla.unoptimize import operations

# These keep their types, since they hold values or read bits, or XLA has one kernel for them.
_OPAQUE = re.compile(
    r"constant|bitcast|custom_call|rng_bit|quantize|next_after|^(?!\w*hlo|func|sdy)"
)
_ROUNDING = re.compile(r"\.(add|subtract|multiply|divide|dot_general|exponential|log|sine|cosine)$")
_ON_ARRAYS = ("func.func", "stablehlo.while", "stablehlo.case", "stablehlo.if")  # not combiners
_COARSE_MANTISSA = 50  # bits, of 52
_SLOW_TO_FOLD = 4096  # elements: XLA would convert a constant one by one as it compiles


def change(module: Any, main: Any) -> None:
    ops = [op for op in operations(module) if op != module.operation]
    held = " ".join({str(x.type) for op in ops for x in op.results})
    halves = re.search(r"[x<]b?f16\b", held)
    narrow, wide = (r"(?<=[x<])b?f16\b", "f32") if halves else (r"(?<=[x<])f32\b", "f64")

    def widened(type_: Any) -> Any:
        return ir.Type.parse(re.sub(narrow, wide, str(type_)))

    signature, old = main.type, {x: x.type for op in ops for x in _values(op)}
    for x, type_ in old.items():
        x.set_type(widened(type_))
    for op in ops:
        if op.name == "func.func":
            type_ = widened(op.attributes["function_type"].value)
            op.attributes["function_type"] = ir.TypeAttr.get(type_)
        elif _OPAQUE.search(op.name) or (op.name == "func.return" and op.parent == main.operation):
            _keep_types(op, old)
        elif _ROUNDING.search(op.name) and "f64" in str(old[op.result]):
            _coarsen(op, old)
        if "algorithm" in op.attributes:  # of a product, which names the types that it runs in
            del op.attributes["algorithm"]
    main.attributes["function_type"] = ir.TypeAttr.get(signature)
    with ir.InsertionPoint.at_block_begin(main.entry_block):
        for argument in main.entry_block.arguments:
            _widen_after(argument, old[argument])


def _values(op: Any) -> Iterator[Any]:
    yield from op.results
    for region in op.regions:
        for block in region:
            yield from block.arguments


def _keep_types(op: Any, old: dict[Any, Any]) -> None:
    with ir.InsertionPoint(op):
        for i, x in enumerate(op.operands):
            op.operands[i] = _converted(x, old[x])
    if len(op.results):
        with ir.InsertionPoint.after(op):
            for result in op.results:
                old[_widen_after(result, old[result])] = old[result]


def _widen_after(x: Any, type_: Any) -> Any:
    """Give `x` its type back, and its readers a wide copy."""
    wide, readers = x.type, [(use.owner, use.operand_number) for use in x.uses]
    x.set_type(type_)
    if wide == type_:
        return x
    if isinstance(x.owner, ir.Block) or "constant" not in x.owner.name:
        copy = _converted(x, wide)
    else:
        is_large = math.prod(type_.shape) > _SLOW_TO_FOLD
        copy = _converted(stablehlo.OptimizationBarrierOp([x]).results[0] if is_large else x, wide)
    for reader, position in readers:
        reader.operands[position] = copy
    return copy


def _converted(x: Any, type_: Any) -> Any:
    if x.type == type_:
        return x
    if not isinstance(type_, ir.TupleType):
        return stablehlo.convert(type_, x)
    parts = [(stablehlo.get_tuple_element(x, i), type_.get_type(i)) for i in range(type_.num_types)]
    return stablehlo.tuple([_converted(*part) for part in parts])


def _coarsen(op: Any, old: dict[Any, Any]) -> None:
    if "complex" not in str(op.result.type) and op.parent.name in _ON_ARRAYS:
        with ir.InsertionPoint.after(op):
            coarse = stablehlo.reduce_precision(op.result, 11, _COARSE_MANTISSA)
        op.result.replace_all_uses_except(coarse, coarse.owner.operation)
        old[coarse] = coarse.type
