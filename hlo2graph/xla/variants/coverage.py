"""Makes a program tell which of its branches and loop bodies a run has entered.

Each conditional and loop gives one more result: a flag for every place. This imports jaxlib, so
only the child process imports it.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from hlo2graph.xla.mlir_values import read_location
from hlo2graph.xla.unoptimize import operations, spliced

_LOOP, _IF = "stablehlo.while", "stablehlo.if"
_FORKS = (_LOOP, _IF, "stablehlo.case")


def add(module: Any, main: Any) -> list[str]:
    """Append the flags to the results of `main`, and return the places that they stand for."""
    _inline_forks(module, main)
    places = dict(_places(main.entry_block))
    type_ = ir.RankedTensorType.get([len(places)], ir.IntegerType.get_signless(1))

    def only(block: Any) -> Any:
        flags = ", ".join(
            "true" if block is not None and each == block else "false" for each in places
        )
        return stablehlo.constant(ir.Attribute.parse(f"dense<{flags and f'[{flags}]'}> : {type_}"))

    def mark(block: Any, *before: Any) -> None:
        found = [*before, *map(flagged, _forks(block))]
        end = block.operations[len(block.operations) - 1]
        with ir.InsertionPoint(end):
            flags = only(block)
            for more in found:
                flags = stablehlo.or_(flags, more)
            ir.Operation.create(end.operation.name, operands=[*end.operands, flags])
        end.erase()

    def flagged(op: Any) -> Any:
        blocks, is_loop = [region.blocks[0] for region in op.regions], op.name == _LOOP
        if is_loop:
            mark(blocks[1], [block.add_argument(type_, op.location) for block in blocks][1])
        for block in () if is_loop else blocks:
            mark(block)
        with ir.InsertionPoint(op):
            operands = [*op.operands, *([only(None)] if is_loop else [])]
            results = [*(x.type for x in op.results), type_]
            new = ir.Operation.create(op.name, results, operands, regions=len(blocks))
        for block, region in zip(blocks, new.regions, strict=True):
            block.append_to(region)
        for old, result in zip(op.results, new.results, strict=False):
            old.replace_all_uses_with(result)
        op.erase()
        return new.results[len(results) - 1]

    mark(main.entry_block)
    signature = ir.FunctionType.get(main.type.inputs, [*main.type.results, type_])
    main.attributes["function_type"] = ir.TypeAttr.get(signature)
    if "res_attrs" in main.attributes:
        main.attributes["res_attrs"] = ir.ArrayAttr.get([*main.result_attrs, ir.DictAttr.get()])
    return list(places.values())


def _inline_forks(module: Any, main: Any) -> None:
    """Each call of a function that branches is a place of its own, as in a converted model."""
    symbols = ir.SymbolTable(module.operation)

    @functools.cache
    def branches(name: str) -> bool:
        return any(op.name in _FORKS or leads_on(op) for op in operations(symbols[name]))

    def leads_on(op: Any) -> bool:
        return op.name == "func.call" and branches(op.attributes["callee"].value)

    while calls := list(filter(leads_on, operations(main))):
        for call in calls:
            copy = symbols[call.attributes["callee"].value].operation.clone(ir.InsertionPoint(call))
            results = spliced(copy.regions[0].blocks[0], call)
            for old, new in zip(call.results, results, strict=True):
                old.replace_all_uses_with(new)
            copy.erase()
            call.erase()


def _forks(block: Any) -> list[Any]:
    return [op.operation for op in block.operations if op.operation.name in _FORKS]


def _places(block: Any, outer: str = "") -> Iterator[tuple[Any, str]]:
    for number, op in enumerate(_forks(block), 1):
        position = f"{outer}{number}"
        where = str(read_location(op.location)) or f"control flow number {position}"
        for index, region in enumerate(op.regions):
            if op.name == _LOOP and index == 0:
                continue
            arm = f"the {('true', 'false')[index]} branch" if op.name == _IF else f"branch {index}"
            what = "the body of the loop" if op.name == _LOOP else arm
            yield region.blocks[0], f"{what} at {where}"
            yield from _places(region.blocks[0], f"{position}.")
