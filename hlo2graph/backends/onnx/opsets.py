"""Chooses the opset of a file."""

from __future__ import annotations

import warnings

from hlo2graph.backends.legalize import place
from hlo2graph.backends.onnx import guards, layers
from hlo2graph.backends.onnx.runtimes import Runtime
from hlo2graph.errors import ConversionError, ConversionWarning
from hlo2graph.graph import Graph, Node
from hlo2graph.graph.builder import is_small
from hlo2graph.hlo import dtypes
from hlo2graph.options import Options

BITCAST = 26
FLOAT8_TYPES = [dtypes.BY_NAME[f"f8{kind}"] for kind in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")]
_FLOAT8 = 19
NIBBLES = [dtypes.BY_NAME[name] for name in ("s4", "u4")]


def choose(graph: Graph, options: Options, runtime: Runtime) -> int:
    """The asked opset if it will do, or else the default. Only `strict` raises that, aloud."""
    opset, newest = options.opset or _default(graph, runtime), runtime.newest_opset
    if opset > newest:
        raise ConversionError(
            f"{runtime.name} does not read opset {opset}", fix=f"pass --opset {newest} or lower"
        )
    has_float8 = any(x.dtype in FLOAT8_TYPES for x in (*graph.inputs, *graph.outputs))
    if options.precision == "native" and has_float8 and opset < _FLOAT8:
        raise _too_low("an 8-bit float input or output", opset, _FLOAT8)
    if not options.strict or opset >= BITCAST or not (reader := _reader_of_nan(graph, options)):
        return opset
    what = f"reading the bits of a NaN exactly{place(reader)},"
    if newest < BITCAST:
        raise ConversionError(
            f"{what} needs opset {BITCAST}, which {runtime.name} does not read",
            fix="leave out --strict",
        )
    if options.opset:
        raise _too_low(what, opset, BITCAST)
    _warn(f"{what} raises the opset to {BITCAST}, which only a recent onnxruntime reads")
    return BITCAST


def _default(graph: Graph, runtime: Runtime) -> int:
    """Weights of 4 bits would take twice their size below the opset that has such types."""
    has_nibbles = any(x.dtype in NIBBLES and not is_small(x) for x in graph.constants())
    return max(runtime.default_opset, layers.INT4_OPSET * has_nibbles)


def warn_of_nan_bits(graph: Graph, options: Options, runtime: Runtime) -> Graph:
    """Unless the user has chosen an opset, or has said how much NaN matters."""
    is_settled = options.opset or options.strict or options.trust_inputs
    if not is_settled and (reader := _reader_of_nan(graph, options)):
        exact = f", and --opset {BITCAST} reads them, in a recent onnxruntime"
        usual = runtime.default_opset
        _warn(
            f"the program reads the bits of a float{place(reader)}. At opset {usual} every NaN "
            f"reads as the usual one, whatever its sign and payload. --opset {usual} accepts that"
            + (exact if runtime.newest_opset >= BITCAST else "")
        )
    return graph


def _reader_of_nan(graph: Graph, options: Options) -> Node | None:
    return next((node for node in graph.walk() if _reads_nan_bits(node, options)), None)


def _too_low(what: str, opset: int, lowest: int) -> ConversionError:
    return ConversionError(
        f"{what} cannot be written at opset {opset}",
        fix=f"the lowest opset that works is {lowest}: pass --opset {lowest}",
    )


def _warn(message: str) -> None:
    warnings.warn(message, ConversionWarning, stacklevel=1)


def _reads_nan_bits(node: Node, options: Options) -> bool:
    strict, narrowest = options.strict, 16 if options.precision == "native" else 32
    if node.op == "BitCast" and dtypes.bits(node.output.dtype) >= narrowest:
        return strict or dtypes.is_float(node.inputs[0].dtype)
    keys = (x.inputs[0] for x in node.inputs if x.op == "TotalOrder")
    return (strict or node.op != "TopK") and not all(map(guards.has_one_nan, keys))
