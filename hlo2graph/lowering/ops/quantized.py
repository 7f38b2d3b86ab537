"""Between floats and the integers that store StableHLO's uniform quantized types."""

from __future__ import annotations

from collections.abc import Sequence

from hlo2graph import graph as g
from hlo2graph.graph import Value
from hlo2graph.hlo import Instruction, dtypes
from hlo2graph.hlo.dtypes import F32, S64, DType
from hlo2graph.lowering.ops.elementwise import converted
from hlo2graph.lowering.registry import lowers, result_shape


@lowers("uniform-quantize")
def quantize(
    op: Instruction,
    x: Value,
    *,
    scales: Sequence[float],
    zero_points: Sequence[int],
    axis: int | None,
    storage_min: int,
    storage_max: int,
) -> Value:
    storage = result_shape(op).dtype
    scale, zero = (_spread(values, x.dtype, axis, x.rank) for values in (scales, zero_points))
    if not _is_native(x.dtype, storage):
        return g.clamp(converted(g.Round(x / scale + zero), storage), storage_min, storage_max)
    if any(point % 2 for point in zero_points):
        # StableHLO rounds after it adds the zero point and ONNX before, so ties would go apart.
        x = (g.Round(x / scale + zero) - zero) * scale
    byte = dtypes.at_boundary(storage)
    stored = g.Quantize(x, _vector(scales, F32, axis), _vector(zero_points, byte, axis), axis=axis)
    if (storage_min, storage_max) != dtypes.limits(byte):
        stored = g.clamp(stored, storage_min, storage_max)
    return g.cast(stored, storage)


@lowers("uniform-dequantize")
def dequantize(
    op: Instruction,
    x: Value,
    *,
    scales: Sequence[float],
    zero_points: Sequence[int],
    axis: int | None,
) -> Value:
    expressed = result_shape(op).dtype
    if _is_native(expressed, x.dtype):
        byte = dtypes.at_boundary(x.dtype)
        scale, zero = _vector(scales, F32, axis), _vector(zero_points, byte, axis)
        return g.Dequantize(g.cast(x, byte), scale, zero, axis=axis)
    steps = g.cast(x, S64) - _spread(zero_points, S64, axis, x.rank)
    return g.cast(steps, expressed) * _spread(scales, expressed, axis, x.rank)


def _is_native(expressed: DType, storage: DType) -> bool:
    """Whether QuantizeLinear and DequantizeLinear serve at every opset."""
    if not dtypes.is_integer(storage):
        raise ValueError(f"its storage type is {dtypes.name(storage)}, not an integer")
    return expressed == F32 and dtypes.bits(storage) <= 8


def _vector(values: Sequence[float], dtype: DType, axis: int | None) -> Value:
    return g.constant(values[0] if axis is None else values, dtype)


def _spread(values: Sequence[float], dtype: DType, axis: int | None, rank: int) -> Value:
    vector = _vector(values, dtype, axis)
    return vector if axis is None else g.along(vector, axis, rank)
