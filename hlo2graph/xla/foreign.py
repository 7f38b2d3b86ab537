"""Takes out what other toolchains add to a module, and XLA rejects. Imported in the child only."""

from __future__ import annotations

import re
from typing import Any

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from hlo2graph.hlo import markers
from hlo2graph.xla import mlir_parser, unoptimize

_OPAQUE = re.compile(r"[#!](?!(?:stablehlo|[cmv]hlo|sdy|arith|quant|shape)\b)[a-z]\w*[.<]")


def remove(module: Any) -> None:
    has_opaque = _OPAQUE.search(mlir_parser.outline(module))
    for op in unoptimize.operations(module):
        if unoptimize.call_target(op) in markers.TARGETS:
            _bypass(op)
        elif has_opaque:
            # The bindings cannot show a constant of complex numbers, and it needs no change.
            for name in [name for name in op.attributes if name != "value"]:
                if (kept := _known(op.attributes[name])) is None:
                    del op.attributes[name]
                else:
                    op.attributes[name] = kept


def _bypass(op: Any) -> None:
    values = list(op.operands)
    if len(op.results) == 1 and [x.type for x in values] != [op.result.type]:
        with ir.InsertionPoint(op):
            values = [stablehlo.tuple(values)]
    for result, value in zip(op.results, values, strict=False):
        result.replace_all_uses_with(value)
    op.erase()


def _known(attribute: Any) -> Any:
    """The attribute without the entries of unknown dialects, or None if it is one itself."""
    if isinstance(attribute, ir.DictAttr):
        entries = {entry.name: _known(entry.attr) for entry in attribute}
        return ir.DictAttr.get({name: x for name, x in entries.items() if x is not None})
    if isinstance(attribute, ir.ArrayAttr):
        items = [_known(item) for item in attribute]
        return None if any(item is None for item in items) else ir.ArrayAttr.get(items)
    is_large = isinstance(attribute, ir.DenseElementsAttr | ir.DenseResourceElementsAttr)
    return None if not is_large and _OPAQUE.match(str(attribute)) else attribute
