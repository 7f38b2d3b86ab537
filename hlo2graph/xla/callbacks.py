"""Lets XLA run a program whose Python callbacks are not here. Imported in the child only.

XLA drops a callback that has no effect and that nothing reads. Any other becomes the one that
`private.compile_program` supplies, which fails if it is ever reached, as the converted model does.
"""

from __future__ import annotations

from typing import Any

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from hlo2graph.hlo import callbacks
from hlo2graph.xla import unoptimize


def disarm(module: Any) -> None:
    for op in unoptimize.operations(module):
        if unoptimize.call_target(op) not in callbacks.TARGETS:
            continue
        with ir.InsertionPoint(op):
            arrays = [x for x in op.operands if isinstance(x.type, ir.ShapedType)]
            for result in op.results:
                result.replace_all_uses_with(_stand_in(result.type, arrays))
        op.erase()


def _stand_in(type_: Any, operands: list[Any]) -> Any:
    if isinstance(type_, ir.TupleType):
        parts = [type_.get_type(i) for i in range(type_.num_types)]
        return stablehlo.tuple([_stand_in(part, operands) for part in parts])
    if not isinstance(type_, ir.ShapedType):
        return stablehlo.create_token()
    attributes = {
        "call_target_name": ir.StringAttr.get(callbacks.CURRENT),
        "api_version": ir.Attribute.parse("4 : i32"),
        "backend_config": ir.Attribute.parse("{index = 0 : ui64}"),
    }
    return ir.Operation.create("stablehlo.custom_call", [type_], operands, attributes).result
