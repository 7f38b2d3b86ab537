"""What MLIR does for us, in the child process: parsing, linking, and preparing for XLA."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np

from hlo2graph.errors import ConversionError
from hlo2graph.hlo.dtypes import DType
from hlo2graph.xla import child
from hlo2graph.xla.mlir_records import Op, Program

Source: TypeAlias = bytes | memoryview


def parse(source: Source) -> Program:
    """Read MLIR text, bytecode or a portable artifact. Large constants are views of `source`."""
    program, in_source = child.call(_parse, source)
    for op, offset, dtype, sizes in in_source:
        op.attributes["value"] = np.ndarray(sizes, dtype, source, offset)
    return program


def for_xla(source: Source) -> bytes:
    """The same program as plain bytecode, with no VHLO and no quantized type left."""
    return child.call(_for_xla, source)


def for_cpu(source: Source, platforms: Sequence[str]) -> Source:
    """Of a module for several platforms, the CPU's variant, or else the first."""
    if len(platforms) < 2:
        return source
    names = [name.lower() for name in platforms]
    return child.call(_for_platform, source, names.index("cpu") if "cpu" in names else 0)


def link(caller: str, modules: Sequence[Source]) -> bytes:
    """One module of them all. The caller's text declares the main of each as @module<i>.main."""
    return child.call(_link, caller.encode(), modules)


@contextlib.contextmanager
def _in_context() -> Iterator[None]:
    from hlo2graph.xla import mlir_parser

    gc.disable()  # it would go through all the records again and again
    try:
        with mlir_parser.context():
            yield
    except (LookupError, RuntimeError, TypeError, ValueError) as error:
        raise ConversionError(
            f"this MLIR is damaged, or holds what MLIR's bindings cannot show: {error!s:.300}",
            fix="copy or export the file again",
        ) from None
    finally:
        gc.enable()


def _parse(source: bytes) -> tuple[Program, list[tuple[Op, int, DType, tuple[int, ...]]]]:
    from hlo2graph.xla import mlir_parser, mlir_walk

    with _in_context():
        program, constants = mlir_walk.program(mlir_parser.parse(source))
    return program, list(mlir_walk.leave_in_source(constants, source))


def _for_xla(source: bytes) -> bytes:
    from hlo2graph.xla import mlir_parser

    with _in_context():
        return mlir_parser.bytecode(mlir_parser.without_quantization(mlir_parser.parse(source)))


def _for_platform(source: bytes, index: int) -> bytes:
    from hlo2graph.xla import mlir_link, mlir_parser

    with _in_context():
        mlir_link.fix_platform(module := mlir_parser.parse(source), index)
        return mlir_parser.bytecode(module)


def _link(caller: bytes, sources: Sequence[bytes]) -> bytes:
    from hlo2graph.xla import mlir_link, mlir_parser

    with _in_context():
        module, *others = map(mlir_parser.parse, [caller, *sources])
        mlir_link.link(module, others)
        return mlir_parser.bytecode(module)
