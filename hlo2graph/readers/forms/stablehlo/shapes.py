"""The shape arithmetic of MLIR's own dialects, which surrounds StableHLO's dynamic ops."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from hlo2graph.errors import ConversionError
from hlo2graph.hlo import Instruction, Shape, dtypes
from hlo2graph.readers.forms.stablehlo.builder import Draft, Rules, Site, array_type

RULES = Rules()
reads = RULES.reads

_ARITHMETIC = {
    "arith.addi": "add",
    "arith.divsi": "divide",
    "arith.index_cast": "convert",
    "arith.maxsi": "maximum",
    "arith.minsi": "minimum",
    "arith.muli": "multiply",
    "arith.remsi": "remainder",
    "arith.select": "select",
    "arith.subi": "subtract",
}


def dimension(b: Draft, x: Instruction, axis: int) -> Instruction:
    if isinstance(size := array_type(x).dims[axis], int):
        return b.constant(size, dtypes.S64)
    return b.convert(b.add("get-dimension-size", Shape(dtypes.S32), x, dimension=axis), dtypes.S64)


def vector(b: Draft, scalars: Sequence[Instruction], dtype: np.dtype = dtypes.S64) -> Instruction:
    if not scalars:
        return b.constant([], dtype)
    parts = [b.add("reshape", Shape(dtype, (1,)), b.convert(x, dtype)) for x in scalars]
    return b.add("concatenate", Shape(dtype, (len(parts),)), *parts, dimension=0)


def _elements(b: Draft, x: Instruction) -> list[Instruction]:
    shape = array_type(x)
    if shape.rank != 1 or not isinstance(length := shape.dims[0], int) or length > 64:
        raise ConversionError(f"a shape of type {shape} has no known rank")
    one = Shape(shape.dtype, (1,))
    cuts = [
        b.add("slice", one, x, starts=(i,), limits=(i + 1,), strides=(1,)) for i in range(length)
    ]
    return [b.add("reshape", Shape(shape.dtype), cut) for cut in cuts]


@reads("shape.shape_of")
def shape_of(s: Site) -> Instruction:
    (x,) = s.operands
    return vector(s.draft, [dimension(s.draft, x, axis) for axis in range(array_type(x).rank)])


@reads("shape.const_shape")
def const_shape(s: Site) -> Instruction:
    return s.draft.constant(s.ints("shape"), dtypes.S64)


@reads("shape.broadcast")
def broadcast_shapes(s: Site) -> Instruction:
    b, one = s.draft, s.draft.constant(1, dtypes.S64)

    def wider(x: Instruction, y: Instruction) -> Instruction:
        is_one = b.add("compare", Shape(dtypes.PRED), x, one, direction="EQ", total_order=False)
        return b.add("select", x.shape, is_one, y, x)

    rows = [_elements(b, operand) for operand in s.operands]
    rank = max(map(len, rows))
    columns = [[row[i] for row in rows if len(row) >= -i] for i in range(-rank, 0)]
    return vector(b, [functools.reduce(wider, column) for column in columns])


@reads("shape.num_elements")
def num_elements(s: Site) -> Instruction:
    product = s.draft.constant(1, dtypes.S64)
    for size in _elements(s.draft, s.operands[0]):
        product = s.draft.add("multiply", product.shape, product, size)
    return product


@reads("shape.cstr_broadcastable", "shape.cstr_eq", "shape.assuming_all", "shape.const_witness")
def witness(s: Site) -> Instruction:
    """A promise that shapes fit. Where they do not, the op that it guards fails."""
    return s.draft.constant(True, dtypes.PRED)


@reads("shape.assuming")
def assuming(s: Site) -> Sequence[Instruction]:
    return s.draft.run(s.block())


@reads("tensor.dim")
def dim(s: Site) -> Instruction:
    x, axis = s.operands
    if axis.opcode != "constant" or not 0 <= axis.attributes["value"] < array_type(x).rank:
        return s.unknown()
    return dimension(s.draft, x, int(axis.attributes["value"]))


@reads("tensor.from_elements")
def from_elements(s: Site) -> Instruction:
    flat = vector(s.draft, s.operands, array_type(s.op.results[0]).dtype)
    return s.draft.add("reshape", s.shape, flat)


@reads("tensor.extract")
def extract(s: Site) -> Instruction:
    x, *indices = s.operands
    if not indices:
        return x
    ones = (1,) * len(indices)
    cut = s.draft.add("dynamic-slice", Shape(array_type(x).dtype, ones), *s.operands, sizes=ones)
    return s.draft.add("reshape", s.shape, cut)


@reads(*_ARITHMETIC)
def arithmetic(s: Site) -> Instruction:
    if array_type(s.operands[-1]).dtype == dtypes.PRED:  # to these ops, a true bit is -1
        return s.unknown()
    return s.draft.add(_ARITHMETIC[s.op.name], s.shape, *s.operands)
