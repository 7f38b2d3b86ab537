"""Undoes what a compiler put into an optimized module, so that XLA can compile it again.

This imports jaxlib, so only the child process imports it.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import func, stablehlo


def operations(module: Any) -> list[Any]:
    """Every operation, each after those in its regions."""
    found = []

    def visit(op: Any) -> Any:
        found.append(op)
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit)
    return found


def call_target(op: Any) -> str:
    """The name of a custom call, and for any other op nothing."""
    return op.attributes["call_target_name"].value if op.name.endswith("hlo.custom_call") else ""


def undo(module: Any) -> None:
    starts = []
    for op in operations(module):
        if op.name == "mhlo.async_start":
            starts.append(op)
        elif op.name in _RULES:
            with ir.InsertionPoint(op):
                values = _RULES[op.name](op)
            for result, value in zip(op.results, values, strict=True):
                result.replace_all_uses_with(value)
            op.erase()
    for op in starts:
        if not any(op.result.uses):
            op.erase()


def _fusion(op: Any) -> list[Any]:
    return spliced(op.regions[0].blocks[0], op)


def spliced(block: Any, op: Any) -> list[Any]:
    """Move a block's operations before `op`, to run on its operands. Returns their results."""
    for argument, operand in zip(block.arguments, op.operands, strict=True):
        argument.replace_all_uses_with(operand)
    *body, end = block.operations
    for inner in body:
        inner.move_before(op)
    return list(end.operands)


def _bitcast(op: Any) -> list[Any]:
    """A new compilation picks new layouts, so spell out what the bitcast did under the old."""
    source, target = _memory_order(op, "source_layout"), _memory_order(op, "result_layout")
    value, result = stablehlo.transpose(op.operands[0], source), op.result.type
    stored = [result.shape[axis] for axis in target]
    if (element := value.type.element_type) != result.element_type:
        value = _reinterpret(value, element, result.element_type, int(np.prod(stored)))
    value = stablehlo.reshape(ir.RankedTensorType.get(stored, result.element_type), value)
    return [stablehlo.transpose(value, np.argsort(target).tolist())]


def _reinterpret(value: Any, source: Any, target: Any, count: int) -> Any:
    """The same bytes as `count` elements of another type."""
    have = int(np.prod(value.type.shape))
    fewest = min(have, count)
    before, after = ([fewest] if n == fewest else [fewest, n // fewest] for n in (have, count))
    value = stablehlo.reshape(ir.RankedTensorType.get(before, source), value)
    return stablehlo.bitcast_convert(ir.RankedTensorType.get(after, target), value)


def _memory_order(op: Any, name: str) -> list[int]:
    """The axes from major to minor."""
    if name in op.attributes:
        return list(ir.DenseIntElementsAttr(op.attributes[name]))[::-1]
    return list(range((op.result if name == "result_layout" else op.operands[0]).type.rank))


def _async_done(op: Any) -> list[Any]:
    start = op.operands[0].owner
    callee = start.attributes["called_computation"].value
    return list(func.CallOp([x.type for x in op.results], callee, list(start.operands)).results)


_RULES = {"mhlo.fusion": _fusion, "mhlo.bitcast": _bitcast, "mhlo.async_done": _async_done}
