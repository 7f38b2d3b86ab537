"""A program as a portable StableHLO artifact with a flat entry, as XlaCallModule takes it.

Call this through `child.call`.
"""

from __future__ import annotations

from collections.abc import Sequence
from types import SimpleNamespace

from hlo2graph.errors import ConversionError


def serialize(kind: str, code: bytes, entry: str, shapes: Sequence[Sequence[int | None]]) -> bytes:
    """The artifact for arguments of these shapes, in which None is a dynamic size."""
    from jaxlib.mlir import ir

    from hlo2graph.xla import foreign, mlir_parser, private, static_entry, unoptimize

    unknown = ir.ShapedType.get_dynamic_size()
    arguments = [SimpleNamespace(shape=[unknown if n is None else n for n in s]) for s in shapes]
    try:
        if kind == "hlo":
            code, entry = private.hlo_to_stablehlo(code), "main"
        with mlir_parser.context(), ir.Location.unknown():
            module = ir.Module.parse(code)
            unoptimize.undo(module)
            foreign.remove(module)
            main = static_entry.make_main(module, entry)
            static_entry.flatten_arguments(main, arguments, False)
            static_entry.flatten_results(main)
            if static_entry.computes_shapes(module) or any(None in shape for shape in shapes):
                module.operation.attributes["jax.uses_shape_polymorphism"] = ir.BoolAttr.get(True)
            return private.serialize_portable(module)
    except (RuntimeError, ValueError, ir.MLIRError) as error:
        raise ConversionError(
            f"this program cannot be written as portable StableHLO: {str(error)[:500]}",
            fix="convert it without --embed",
        ) from None
