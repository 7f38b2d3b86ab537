"""MLIR's parser and passes, and their errors in our words. Imported in the child process only."""

from __future__ import annotations

import io
import re

from jaxlib.mlir import ir
from jaxlib.mlir.passmanager import PassManager

from hlo2graph.errors import ConversionError
from hlo2graph.hlo import opcodes
from hlo2graph.xla import mlir_text, private, versions

BYTECODE = b"ML\xefR"
_EXPORT_AGAIN = "export the program again as StableHLO, with a current version of its framework"

_UNKNOWN_OP = re.compile(r"(?:custom op|unregistered operation) '((?:stable|m|c)hlo\.(\w+))'")


def context() -> ir.Context:
    made = ir.Context(load_on_create_dialects=[])
    made.enable_multithreading(False)
    made.allow_unregistered_dialects = True  # an unknown op loads, and conversion names it
    private.register_dialects(made)
    with made:
        # jaxlib has no call that loads the quant dialect, but a pass loads what it depends on.
        empty = ir.Module.parse("")
        run(empty, "func.func(stablehlo-legalize-quant-to-math),vhlo-legalize-to-stablehlo")
    return made


def run(module: ir.Module, passes: str) -> None:
    PassManager.parse(f"builtin.module({passes})").run(module.operation)


def parse(source: bytes) -> ir.Module:
    try:
        module = _parse_any_age(source)
        if any(op.operation.name.startswith("vhlo.") for op in module.body):
            version = private.stablehlo_version()
            run(module, f"vhlo-to-version{{target={version}}},vhlo-legalize-to-stablehlo")
    except ir.MLIRError as error:
        explain = _bytecode_error if source.startswith(BYTECODE) else _text_error
        raise explain(error, source) from None
    return module


def without_quantization(module: ir.Module) -> ir.Module:
    if "!quant." in outline(module):
        passes = "stablehlo-legalize-quantized-op-to-qdq,stablehlo-legalize-quant-to-math"
        try:
            run(module, f"func.func({passes})")
        except ir.MLIRError as error:
            raise ConversionError(f"XLA cannot run these quantized ops: {_first(error)}") from None
    return module


def outline(module: ir.Module) -> str:
    """The module's text, without the values of its constants."""
    return module.operation.get_asm(large_elements_limit=0, large_resource_limit=0)


def bytecode(module: ir.Module) -> bytes:
    stream = io.BytesIO()
    module.operation.write_bytecode(stream)
    return stream.getvalue()


def _parse_any_age(source: bytes) -> ir.Module:
    try:
        return ir.Module.parse(source)
    except ir.MLIRError:
        if source.startswith(BYTECODE) or (repaired := mlir_text.repaired(source)) == source:
            raise
    return ir.Module.parse(repaired)


def _first(error: ir.MLIRError) -> str:
    found = error.error_diagnostics
    try:
        return str(found[0].message if found else error.message).strip()[:500]
    except UnicodeDecodeError:  # the message quotes the damaged bytes
        return "it holds a name that is not text"


def _bytecode_error(error: ir.MLIRError, source: bytes) -> ConversionError:
    ours = private.stablehlo_version()
    producer = re.match(rb".{5}StableHLO_v(\d+\.\d+\.\d+)\0", source, re.DOTALL)
    if producer and _version(theirs := producer[1].decode()) > _version(ours):
        return versions.newer_file(
            f"it is a StableHLO {theirs} artifact, and jaxlib reads {ours} ({_first(error)})",
            f"serialize it for version {ours} or older",
        )
    if re.search("newer|newest|too new", _first(error)):
        return versions.newer_file(_first(error), "export it as text")
    return ConversionError(
        f"this MLIR bytecode is cut off, damaged or from another version of MLIR: {_first(error)}",
        fix="export it as text or with jax.export: plain bytecode is sure to load only in the "
        f"jaxlib that wrote it, and this is {versions.installed()}. If a newer one wrote it, "
        "upgrade JAX. Or else copy the file again",
    )


def _version(text: str) -> list[int]:
    return [int(part) for part in text.split(".")]


def _text_error(error: ir.MLIRError, source: bytes) -> ConversionError:
    message = _first(error)
    if b"xla_hlo." in source:
        return ConversionError("this MLIR is in the retired xla_hlo dialect", fix=_EXPORT_AGAIN)
    where = [str(diagnostic.location) for diagnostic in error.error_diagnostics[:1]]
    if not (at := re.fullmatch(r'loc\("-":(\d+):(\d+)\)', "".join(where))):
        return ConversionError(f"this MLIR is not valid: {message}")
    place = f"line {at[1]}, column {at[2]}"
    if foreign := re.match(r"Dialect `(\w+)' not found for custom op '([\w.]+)'", message):
        return ConversionError(
            f"{place}: '{foreign[2]}' is in the foreign dialect '{foreign[1]}', no part of XLA",
            fix="convert the StableHLO that the framework wrote, before any compiler changed it",
        )
    if message.startswith("custom op 'func' is unknown"):
        return ConversionError(f"{place}: a bare 'func' is retired MLIR syntax", fix=_EXPORT_AGAIN)
    if int(at[1]) > source.rstrip().count(b"\n") and source.count(b"{") > source.count(b"}"):
        return ConversionError(
            f"{place}: the MLIR text is cut off ({message})", fix="copy or export the whole file"
        )
    line = b"".join(source.split(b"\n", int(at[1]))[int(at[1]) - 1 :][:1])
    if (unknown := _UNKNOWN_OP.match(message)) and unknown[2] in opcodes.OPCODES:
        return versions.newer_file(f"line {at[1]} has the op {unknown[1]}")
    if b"top_k" in line and b"is_stable" in line:
        return versions.newer_file(f"line {at[1]} has top_k's attribute is_stable")
    kind = "invalid op" if "' op " in message else "syntax error"
    return ConversionError(
        f"{kind} in MLIR at {place}: {message}",
        fix=f"correct that line; if a newer framework wrote it, {versions.upgrade()}",
    )
