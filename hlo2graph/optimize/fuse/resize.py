"""Resize, which each framework writes in its own way: by gathers, products or repeats.

All of those are linear in the image. Two linear maps that agree on a random image are the same, so
this runs a candidate on one and compares, and needs no pattern for each form.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from hlo2graph import graph as g
from hlo2graph.graph import Node, Value, sizes
from hlo2graph.graph.evaluate import evaluate
from hlo2graph.hlo.dtypes import F32
from hlo2graph.optimize.driver import Rules, gave_up, may_fuse
from hlo2graph.optimize.matching import cone, is_swap, swapped
from hlo2graph.optimize.simplify.constants import known

rules = Rules()

_LINEAR = ("Reshape", "Transpose", "Expand", "Gather", "MatMul", "Mul", "Add", "Sub", "ReduceSum")
_MOST_STEPS = 16  # a bilinear resize takes up to eight for each of its two axes
_LARGEST_PROBE = 1 << 25  # elements: 128 MB, so that one probe never decides the peak memory
_ANY_BATCH = 3  # stands for a dynamic size: not 1, which broadcasts, nor a usual factor of 2


@rules.on("Reshape", "Transpose", "Gather", "MatMul", "Add")
def resize(node: Node) -> Value | None:
    y = node.output
    if y.rank != 4 or y.dtype != F32 or not may_fuse(y, "Resize"):
        return None
    x = y
    for _ in range(_MOST_STEPS):
        varying = [operand for operand in x.inputs if known(operand) is None]
        if x.op not in _LINEAR or not varying:
            return None
        x = varying[0]
        for channel in (1, 3) if x.rank == 4 else ():
            if _could_resize(x, y, channel) and (attrs := _probed(node, x, channel)):
                return g.moveaxis(g.Resize(g.moveaxis(x, channel, 1), **attrs), 1, channel)
    return gave_up(node, "linear steps", _MOST_STEPS)


@rules.on("Resize")
def sides_swapped(node: Node) -> Value | None:
    (x,), shape = node.inputs, node.attrs["shape"]
    if is_swap(x):
        return swapped(g.apply(node, x.inputs[0], shape=shape[::-1])[0])
    return None


def _could_resize(x: Value, y: Value, channel: int) -> bool:
    if not sizes.is_static(x.shape[1:] + y.shape[1:]) or x.dtype != y.dtype:
        return False
    changed = [axis for axis in range(4) if x.shape[axis] != y.shape[axis]]
    grows = {sizes.never_negative(y.shape[axis] - x.shape[axis]) for axis in changed}
    return changed == [axis for axis in (1, 2, 3) if axis != channel] and len(grows) == 1


def _probed(node: Node, x: Value, channel: int) -> dict[str, Any] | None:
    """The attributes of the Resize that `node` is of `x`, if it is one."""
    inside = cone(node, x)
    if inside is None:
        return None
    varying = [y for y in inside if known(y) is None]
    if any(y.op not in _LINEAR for y in varying):
        return None
    if any(math.prod(_fixed(y.shape)) > _LARGEST_PROBE for y in (x, *varying)):
        return gave_up(node, "elements in a probe", _LARGEST_PROBE)
    image = np.random.default_rng(0).standard_normal(_fixed(x.shape), F32)
    if (found := _run(node.output, {x: image})) is None:
        return None
    image, found = (np.moveaxis(array, channel, 1) for array in (image, found))
    (height, width), shape = image.shape[2:], found.shape[2:]
    whole = shape[0] % height == shape[1] % width == 0
    for mode, corners in [("nearest", False)] * whole + [("linear", False), ("linear", True)]:
        rows, columns = map(_weights, (height, width), shape, [mode] * 2, [corners] * 2)
        # The source rounds each pixel's position in float32.
        if np.allclose(rows @ image @ columns.T, found, 0, 1e-6 * max(height, width, 10)):
            return {"shape": shape, "mode": mode, "align_corners": corners}
    return None


def _fixed(tree: Any) -> Any:
    """Sizes, in a shape or an attribute, for one size of the batch."""
    if isinstance(tree, tuple):
        return tuple(map(_fixed, tree))
    if isinstance(tree, sizes.Expr):
        return sum(factor * _ANY_BATCH ** len(atoms) for atoms, factor in tree.terms)
    return tree


def _run(y: Value, arrays: dict[Value, np.ndarray]) -> np.ndarray | None:
    """The value of `y`, if it is linear in the one array that is given at first."""
    if y in arrays or y.node is None or known(y) is not None:
        return arrays.get(y, known(y))
    varying = [known(x) is None for x in y.inputs]
    if (y.op in ("Add", "Sub")) != (varying == [True, True]):
        return None
    operands = [g.constant(array) for x in y.inputs if (array := _run(x, arrays)) is not None]
    if len(operands) < len(y.inputs):
        return None
    attrs = {name: _fixed(value) for name, value in y.attrs.items()}
    try:
        result = evaluate(Node(y.op, tuple(operands), attrs, [(y.dtype, _fixed(y.shape))], None))
    except ValueError:  # symbolic sizes that this batch does not satisfy
        return None
    return None if result is None else arrays.setdefault(y, result)


def _weights(old: int, new: int, mode: str, corners: bool) -> np.ndarray:
    """The matrix that resizes one axis."""
    at = g.pixel_positions(old, new, mode == "nearest", corners, not corners)
    return np.maximum(1 - np.abs(at[:, None] - np.arange(old)), 0).astype(F32)
