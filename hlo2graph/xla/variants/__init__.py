"""Edited copies of a program that tell `verify` more about it. Call these through `child.call`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any


def in_other_precision(kind: str, code: bytes, entry: str) -> bytes:
    """The program with the same signature, and other rounding inside."""
    from hlo2graph.xla import mlir_parser
    from hlo2graph.xla.variants import precision

    with _opened(kind, code, entry) as (module, main):
        precision.change(module, main)
        return mlir_parser.bytecode(module)


def with_coverage(kind: str, code: bytes, entry: str) -> tuple[bytes, list[str]]:
    """The program with one more result, which says of each place whether the run came there."""
    from hlo2graph.xla import mlir_parser
    from hlo2graph.xla.variants import coverage

    with _opened(kind, code, entry) as (module, main):
        places = coverage.add(module, main)
        return mlir_parser.bytecode(module), places


@contextlib.contextmanager
def _opened(kind: str, code: bytes, entry: str) -> Iterator[tuple[Any, Any]]:
    from jaxlib.mlir import ir

    from hlo2graph.xla import mlir_parser, private, unoptimize

    if kind == "hlo":
        code, entry = private.hlo_to_stablehlo(code), "main"
    with mlir_parser.context(), ir.Location.unknown():
        module = ir.Module.parse(code)
        unoptimize.undo(module)
        yield module, ir.SymbolTable(module.operation)[entry]
