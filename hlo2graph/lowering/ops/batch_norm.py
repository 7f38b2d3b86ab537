"""XLA's three batch normalization ops."""

from __future__ import annotations

from hlo2graph import graph as g
from hlo2graph.graph import Value
from hlo2graph.hlo import Instruction
from hlo2graph.lowering.registry import Tree, lowers


def _per_feature(x: Value, feature_index: int, *vectors: Value) -> list[Value]:
    return [g.along(g.cast(vector, x.dtype), feature_index, x.rank) for vector in vectors]


def _others(x: Value, feature_index: int) -> list[int]:
    return [axis for axis in range(x.rank) if axis != feature_index]


@lowers("batch-norm-inference")
def inference(
    op: Instruction, x: Value, *vectors: Value, epsilon: float, feature_index: int
) -> Value:
    """The vectors are the scale, the offset, the mean and the variance."""
    wide = g.cast(x, vectors[0].dtype)
    if x.rank == 1:
        wide, feature_index = g.unsqueeze(wide, 0), 1
    y = g.BatchNormalization(g.moveaxis(wide, feature_index, 1), *vectors, epsilon=epsilon)
    return g.cast(g.Reshape(g.moveaxis(y, 1, feature_index), shape=x.shape), x.dtype)


@lowers("batch-norm-training")
def training(
    op: Instruction, x: Value, scale: Value, offset: Value, *, epsilon: float, feature_index: int
) -> Tree:
    wide, axes = g.cast(x, scale.dtype), _others(x, feature_index)
    mean = g.ReduceMean(wide, axes=axes, keepdims=True)
    centred = wide - mean
    variance = g.ReduceMean(centred * centred, axes=axes, keepdims=True)
    factor, shift = _per_feature(wide, feature_index, scale, offset)
    y = centred * g.Rsqrt(variance + epsilon) * factor + shift
    return (g.cast(y, x.dtype), *(g.Reshape(v, shape=scale.shape) for v in (mean, variance)))


@lowers("batch-norm-grad")
def gradient(
    op: Instruction,
    x: Value,
    scale: Value,
    mean: Value,
    variance: Value,
    dy: Value,
    *,
    epsilon: float,
    feature_index: int,
) -> Tree:
    wide, dy, axes = g.cast(x, scale.dtype), g.cast(dy, scale.dtype), _others(x, feature_index)
    scale, mean, variance = _per_feature(wide, feature_index, scale, mean, variance)
    inverse = g.Rsqrt(variance + epsilon)
    normal = (wide - mean) * inverse
    drift, tilt = (g.ReduceMean(v, axes=axes, keepdims=True) for v in (dy, dy * normal))
    dx = (dy - drift - normal * tilt) * (scale * inverse)
    return g.cast(dx, x.dtype), g.ReduceSum(dy * normal, axes=axes), g.ReduceSum(dy, axes=axes)
