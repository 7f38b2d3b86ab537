"""Writes the instructions that move elements, and leaves out those that would move none."""

from __future__ import annotations

from collections.abc import Sequence

from hlo2graph.graph import Size
from hlo2graph.hlo import Computation, Instruction, Shape
from hlo2graph.hlo.draft import Draft
from hlo2graph.hlo.dtypes import DType
from hlo2graph.transforms.axis.values import array, dims_of, dtype_of


def as_limit(size: Size) -> int | None:
    """A size in an attribute. One that is symbolic can only be the whole axis, which is None."""
    return size if isinstance(size, int) else None


def combiner(opcode: str | None, dtype: DType) -> Computation:
    """`opcode` on two scalars, or with None the second of them."""
    draft, scalar = Draft(opcode or "second"), Shape(dtype)
    a, b = draft.parameter(scalar), draft.parameter(scalar)
    return draft.finish([draft.add(opcode, scalar, a, b) if opcode else b])


class Arrays(Draft):
    def reshape(self, x: Instruction, dims: Sequence[Size]) -> Instruction:
        shape = array(dtype_of(x), tuple(dims))
        x = x.operands[0] if x.opcode == "reshape" else x
        return x if shape == x.shape else self.add("reshape", shape, x)

    def transpose(self, x: Instruction, order: Sequence[int]) -> Instruction:
        dims = dims_of(x)
        moved = [dims[axis] for axis in order]
        if (long := [axis for axis in order if dims[axis] != 1]) == sorted(long):
            return self.reshape(x, moved)
        return self.add("transpose", array(dtype_of(x), moved), x, dimensions=tuple(order))

    def moveaxis(self, x: Instruction, source: int, target: int) -> Instruction:
        order = [axis for axis in range(len(dims_of(x))) if axis != source]
        return self.transpose(x, [*order[:target], source, *order[target:]])

    def broadcast(self, x: Instruction, dims: Sequence[Size], axes: Sequence[int]) -> Instruction:
        shape = array(dtype_of(x), tuple(dims))
        return x if shape == x.shape else self.add("broadcast", shape, x, dimensions=tuple(axes))

    def narrow(self, x: Instruction, axis: int, start: int, stop: int) -> Instruction:
        dims = list(dims_of(x))
        if dims[axis] == stop - start:
            return x
        starts, limits = [0] * len(dims), list(map(as_limit, dims))
        starts[axis], limits[axis], dims[axis] = start, stop, stop - start
        bounds = {"starts": tuple(starts), "limits": tuple(limits), "strides": (1,) * len(dims)}
        return self.add("slice", array(dtype_of(x), dims), x, **bounds)
