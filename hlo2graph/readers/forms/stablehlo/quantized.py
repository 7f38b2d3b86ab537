"""An op on quantized tensors means: dequantize, compute, quantize."""

from __future__ import annotations

from dataclasses import replace

from hlo2graph.hlo import Shape
from hlo2graph.xla.mlir_records import Op, Value

# These hand the integers on as they are, and so does every op with a region.
_OPAQUE = {
    "bitcast_convert",
    "call",
    "composite",
    "constant",
    "custom_call",
    "get_dimension_size",
    "get_tuple_element",
    "optimization_barrier",
    "tuple",
    "uniform_dequantize",
}
# These only move values, so they can move the integers where the grid stays the same.
_MOVES = {
    "broadcast_in_dim",
    "concatenate",
    "dynamic_broadcast_in_dim",
    "dynamic_reshape",
    "dynamic_slice",
    "dynamic_update_slice",
    "gather",
    "pad",
    "reshape",
    "reverse",
    "slice",
    "transpose",
}


def spell_out(op: Op) -> list[Op]:
    """The op itself, or the steps that it stands for."""
    grids = [value.quantization for value in (*op.operands, *op.results) if value.quantization]
    if not grids or op.regions or (short := op.name.partition(".")[2]) in _OPAQUE:
        return [op]
    if short in _MOVES and len({replace(grid, axis=None) for grid in grids}) == 1:
        return [op]
    operands = [_expressed(value) for value in op.operands]
    steps = [
        Op("stablehlo.uniform_dequantize", [stored], [real])
        for stored, real in zip(op.operands, operands, strict=True)
        if stored.quantization
    ]
    if short == "uniform_quantize":
        return [*steps, replace(op, operands=operands)]
    results = [_expressed(value) for value in op.results]
    steps.append(replace(op, operands=operands, results=results))
    return steps + [
        Op("stablehlo.uniform_quantize", [real], [stored])
        for stored, real in zip(op.results, results, strict=True)
        if stored.quantization
    ]


def _expressed(value: Value) -> Value:
    if value.quantization is None or not isinstance(value.type, Shape):
        return value
    return Value(replace(value.type, dtype=value.quantization.expressed))
