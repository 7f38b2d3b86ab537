"""The general matrix product."""

from __future__ import annotations

from hlo2graph import graph as g
from hlo2graph.graph import Ints, Value
from hlo2graph.hlo import Instruction, dtypes
from hlo2graph.hlo.dtypes import F32, PRED, S32, DType
from hlo2graph.lowering.ops.elementwise import converted
from hlo2graph.lowering.registry import lowers, result_shape


def product_type(result: DType, *operands: Value) -> DType:
    """The type to multiply in: the result's, unless that would lose part of an operand."""
    if result == PRED and all(x.dtype == PRED for x in operands):
        return S32
    types = [result, *(x.dtype for x in operands)]
    inexact = [t for t in types if dtypes.is_float(t) or dtypes.is_complex(t)]
    widest = max(inexact or types, key=lambda t: (dtypes.is_complex(t), dtypes.bits(t)))
    rivals = {t for t in inexact if dtypes.bits(t) == dtypes.bits(widest)}
    return F32 if len(rivals) > 1 and dtypes.bits(widest) < 32 else widest


@lowers("dot")
def dot(
    op: Instruction,
    a: Value,
    b: Value,
    *,
    lhs_batch: Ints,
    rhs_batch: Ints,
    lhs_contracting: Ints,
    rhs_contracting: Ints,
) -> Value:
    dtype = result_shape(op).dtype
    a, b = (g.cast(x, product_type(dtype, a, b)) for x in (a, b))
    rows = [axis for axis in range(a.rank) if axis not in lhs_batch + lhs_contracting]
    columns = [axis for axis in range(b.rank) if axis not in rhs_batch + rhs_contracting]
    shape = [*(a.shape[axis] for axis in (*lhs_batch, *rows)), *(b.shape[axis] for axis in columns)]
    # Without a batch, MatMul takes a stack of rows as it is.
    row_groups = [[axis] for axis in rows] if rows and not lhs_batch else [rows]
    left = g.grouped(a, *([axis] for axis in lhs_batch), *row_groups, lhs_contracting)
    right = g.grouped(b, *([axis] for axis in rhs_batch), rhs_contracting, columns)
    return converted(g.Reshape(left @ right, shape=shape), dtype)
