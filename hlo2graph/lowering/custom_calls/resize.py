"""The custom calls by which PyTorch/XLA and TensorFlow resize NHWC images, and their gradients."""

from __future__ import annotations

import re

import numpy as np

from hlo2graph import graph as g
from hlo2graph.errors import ConversionError
from hlo2graph.graph import Value
from hlo2graph.hlo import Instruction
from hlo2graph.hlo.dtypes import F32, F64, S64
from hlo2graph.lowering.registry import lowers_custom_call, result_shape

_LONGEST_SIDE = 1 << 24  # beyond it, float32 cannot tell the positions of two pixels apart


@lowers_custom_call("ResizeNearest", "ResizeBilinear")
def resize(op: Instruction, x: Value) -> Value:
    for axis, size, resized in _sides(op, x):
        (low, high), weights = _taps(op, size, resized)
        if op.attributes["target"] == "ResizeNearest":
            x = g.Gather(x, low, axis=axis)
        else:
            x = g.cast(x, F64 if x.dtype == F64 else F32)
            a, b = g.Gather(x, low, axis=axis), g.Gather(x, high, axis=axis)
            x = a + (b - a) * g.along(g.constant(weights, x.dtype), axis, 4)
    return g.cast(x, result_shape(op).dtype)


@lowers_custom_call("ResizeNearestGrad", "ResizeBilinearGrad")
def resize_gradient(op: Instruction, x: Value) -> Value:
    x = g.cast(x, F64 if x.dtype == F64 else F32)
    for axis, resized, size in _sides(op, x):
        (low, high), weights = _taps(op, size, resized)
        rows = g.moveaxis(x, axis, 0)
        total = g.full((size, *rows.shape[1:]), 0, x.dtype)
        if op.attributes["target"] == "ResizeBilinearGrad":
            share = rows * g.along(g.constant(weights, x.dtype), 0, 4)
            rows, low = g.Concat(rows - share, share, axis=0), g.Concat(low, high, axis=0)
        x = g.moveaxis(g.ScatterRows(total, low, rows, reduction="Add", unique=False), 0, axis)
    return g.cast(x, result_shape(op).dtype)


def _sides(op: Instruction, x: Value) -> list[tuple[int, int, int]]:
    """Each axis whose size changes, with the operand's size and the result's."""
    sides = []
    for axis in (1, 2):
        before, after = x.shape[axis], result_shape(op).dims[axis]
        if not (isinstance(before, int) and isinstance(after, int)):
            raise ConversionError(
                "its height or width is dynamic", fix="export the program with a fixed image size"
            )
        if not (0 < before <= _LONGEST_SIDE and 0 < after <= _LONGEST_SIDE):
            raise ValueError(f"the sides of an image must be from 1 to {_LONGEST_SIDE}")
        sides += [(axis, before, after)] * (before != after)
    return sides


def _taps(op: Instruction, size: int, resized: int) -> tuple[list[Value], np.ndarray]:
    """For each new pixel: the old ones on either side of it, and the weight of the second."""
    config = op.attributes["backend_config"]
    if not (found := isinstance(config, bytes) and re.fullmatch(rb'"?([01])([01])"?', config)):
        raise ValueError("its backend_config must give align_corners and half_pixel_centers")
    nearest = op.attributes["target"].startswith("ResizeNearest")
    at = g.pixel_positions(size, resized, nearest, found[1] == b"1", found[2] == b"1", F32)
    return [g.constant(rounded(at), S64) for rounded in (np.floor, np.ceil)], at % 1
