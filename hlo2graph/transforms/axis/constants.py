"""Works out small arrays of integers that depend on no input: row numbers and device numbers."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from hlo2graph.hlo import Instruction, Shape

_ARITHMETIC: dict[str, Any] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "and": np.bitwise_and,
    "select": np.where,
}
_ON_POSITIVES: dict[str, Any] = {"divide": np.floor_divide, "remainder": np.remainder}
_COMPARISONS: dict[str, Any] = {"LT": np.less, "GE": np.greater_equal, "EQ": np.equal}


class Constants:
    def __init__(self, largest: int) -> None:
        self.largest = largest  # elements
        self.known: dict[Instruction, np.ndarray | None] = {}

    def __call__(self, op: Instruction, depth: int = 24) -> np.ndarray | None:
        if op not in self.known:
            self.known[op] = None
            shape = op.shape
            if depth and isinstance(shape, Shape) and shape.dtype.kind in "iub":
                dims: Any = shape.dims
                if not shape.is_static or math.prod(dims) > self.largest:
                    return None
                xs = [self(x, depth - 1) for x in op.operands]
                if all(x is not None for x in xs) and (y := _apply(op, dims, xs)) is not None:
                    self.known[op] = np.asarray(y).astype(shape.dtype, copy=False)
        return self.known[op]


def _apply(op: Instruction, dims: tuple[int, ...], xs: list[Any]) -> Any:
    match op.opcode, op.attributes:
        case "constant", {"value": np.ndarray() as value}:
            return value
        case "iota", {"dimension": axis}:
            return np.broadcast_to(np.indices(dims, sparse=True)[axis], dims)
        case "reshape" | "convert", _:
            return xs[0].reshape(dims)
        case "concatenate", {"dimension": axis}:
            return np.concatenate(xs, axis)
        case "broadcast", {"dimensions": axes}:
            new = [axis for axis in range(len(dims)) if axis not in axes]
            return np.broadcast_to(np.expand_dims(xs[0].transpose(np.argsort(axes)), new), dims)
        case "compare", {"direction": name} if name in _COMPARISONS:
            return _COMPARISONS[name](*xs)
        case "gather", {"slice_sizes": (1,), "start_index_map": (0,)}:  # a look-up in a table
            return xs[0].take(xs[1].astype(np.int64), mode="clip").reshape(dims)
        case name, _ if name in _ON_POSITIVES and (xs[0] >= 0).all() and (xs[1] > 0).all():
            return _ON_POSITIVES[name](*xs)
    return _ARITHMETIC[op.opcode](*xs) if op.opcode in _ARITHMETIC else None
