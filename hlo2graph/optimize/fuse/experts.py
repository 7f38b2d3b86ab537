"""The product over ragged groups, which JAX writes for a CPU as a masked copy for each group."""

from __future__ import annotations

import numpy as np

from hlo2graph import graph as g
from hlo2graph.graph import Node, Value
from hlo2graph.optimize.driver import Rules, may_fuse
from hlo2graph.optimize.matching import number
from hlo2graph.optimize.simplify.constants import known
from hlo2graph.optimize.views.axes import View

rules = Rules()

_MIRRORED = {"Greater": "Less", "GreaterOrEqual": "LessOrEqual"}


@rules.on("MatMul")
def ragged_product(node: Node) -> Value | None:
    """sum(where(start <= row < end, x, 0) @ w for each group) -> RaggedMatMul(x, w, ends)."""
    y = node.output
    if y.rank != 2 or g.unmoved(node.inputs[0]).op != "Where" or not (both := View.of(y).factors()):
        return None
    masked, weights = both
    if masked.op != "Where" or number(masked.inputs[2]) != 0 or masked.inputs[0].op != "And":
        return None
    # The summed axis holds the groups, along which only the mask varies, and the features.
    summed = masked.inputs[0].taken([2]).digits
    split = [x for view in (*masked.inputs[:2], weights) if (x := view.reshaped(y.shape + summed))]
    if len(summed) != 2 or len(split) != 3:
        return None
    mask, x, weights = split
    group, feature = (2, 3) if 3 in mask.constant_axes else (3, 2)
    if group not in x.constant_axes or feature not in mask.constant_axes:
        return None
    if (sizes := _group_sizes(mask.taken([0, group]))) is None or not may_fuse(y, "RaggedMatMul"):
        return None
    return g.ragged_product(
        x.taken([0, feature]).whole(), weights.taken([group, feature, 1]).whole(), sizes
    )


def _group_sizes(mask: View) -> Value | None:
    """Those of a mask [row, group] that holds for one run of rows after another."""
    tests = {
        _MIRRORED.get(x.op, x.op): x.inputs[:: -1 if x.op in _MIRRORED else 1] for x in mask.inputs
    }
    if tests.keys() != {"LessOrEqual", "Less"}:
        return None
    (starts, rows), (same, ends) = tests["LessOrEqual"], tests["Less"]
    if (
        rows != same
        or not _counts_rows(rows)
        or {starts.constant_axes, ends.constant_axes} != {(0,)}
    ):
        return None
    sums = ends.source
    if sums.op != "CumSum" or sums.rank != 1 or sums.attrs["reverse"]:
        return None
    if starts.is_reordered or ends.is_reordered:
        return None
    match starts.source:
        case Value("Sub", [whole, sizes]) if whole is sums and sizes is sums.inputs[0]:
            return sizes
        case Value("Concat", [zero, Value("Slice", [whole], {"starts": [0], "steps": [1]})]):
            is_shifted = whole is sums and number(zero) == 0 and zero.shape == (1,)
            return sums.inputs[0] if is_shifted else None
    return None


def _counts_rows(rows: View) -> bool:
    if rows.constant_axes != (1,) or rows.is_reordered:
        return False
    if rows.op == "Range":
        return rows.source.shape == rows.shape[:1]
    array = known(rows.source)
    return array is not None and np.array_equal(array.ravel(), np.arange(array.size))
