"""Folds a node whose inputs are constants or sizes, by the meaning that its op states."""

from __future__ import annotations

import numpy as np

from hlo2graph.graph import sizes
from hlo2graph.graph.core import Node, Value
from hlo2graph.graph.sizes import Expr, Size
from hlo2graph.hlo import dtypes
from hlo2graph.hlo.dtypes import DType

SMALL = 64  # elements: enough for the arithmetic on any shape
_MOST_SUMMANDS = 16  # so a dynamic dimension is taken to be below 2**27


def evaluate(node: Node) -> np.ndarray | None:
    """A node's value, if its inputs are constants and its op has a NumPy meaning."""
    arrays = [x.const for x in node.inputs if x.const is not None]
    if len(arrays) < len(node.inputs) or node.has_symbolic_attrs:
        return None
    traits = node.traits
    if traits.numpy is None:
        return None
    if not (traits.moves or traits.view):
        arrays = [array.astype(dtypes.at_boundary(array.dtype), copy=False) for array in arrays]
    with np.errstate(all="ignore"):
        return np.asarray(traits.numpy(*arrays, **node.attrs)).astype(node.output.dtype, copy=False)


def known_sizes(x: Value) -> np.ndarray | None:
    """The elements of a small integer array as sizes, where they are known."""
    if x.op == "FromSizes":
        return np.array(x.attrs["values"], dtype=object).reshape(x.attrs["shape"])
    if x.const is not None and x.const.size <= SMALL and x.dtype.kind in "iub":
        return x.const.astype(object)
    return None


def evaluate_sizes(node: Node, is_shape: bool) -> np.ndarray | None:
    """A node's elements as sizes, if it is arithmetic on them.

    Integers wrap, and sizes do not. A sum or a product is the same either way once it is cast to
    its type. Any other op needs operands that cannot have wrapped, as those of a shape have not.
    """
    arrays = [array for x in node.inputs if (array := known_sizes(x)) is not None]
    if not arrays or len(arrays) < len(node.inputs):
        return None
    function = node.traits.on_sizes
    if function is None or node.has_symbolic_attrs:
        return None
    if node.traits.moves:
        return np.asarray(function(*arrays, **node.attrs), dtype=object)
    compares = node.output.dtype == dtypes.PRED and node.op != "Cast"
    if not (compares or node.output.dtype in (dtypes.S32, dtypes.S64)):
        return None
    wraps_alike = node.output.dtype == dtypes.S32 if node.op == "Cast" else node.traits.modular
    if (compares or not wraps_alike) and not is_shape:
        pairs = zip(node.inputs, arrays, strict=True)
        if not all(cannot_wrap(size, x.dtype) for x, array in pairs for size in array.flat):
            return None
    result = np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), dtype=object)
    return result if all(map(_is_modest, result.flat)) else None


def cannot_wrap(size: Size, dtype: DType) -> bool:
    """It is made of dimensions alone: a few in a sum for s32, or different ones in a product."""
    if not isinstance(size, Expr):
        return True
    if any(var.signed for var in sizes.variables(size)):
        return False
    if dtype == dtypes.S64:
        return all(len(set(atoms)) == len(atoms) for atoms, _ in size.terms)
    is_linear = all(len(atoms) <= 1 for atoms, _ in size.terms)
    return is_linear and sum(abs(factor) for atoms, factor in size.terms if atoms) <= _MOST_SUMMANDS


def _is_modest(size: Size | None) -> bool:
    """What looks more like a hash than a shape stays as the program has it."""
    if isinstance(size, Expr):
        return all(abs(factor) < 1 << 22 for _, factor in size.terms)
    return size is not None and abs(size) < 1 << 31
