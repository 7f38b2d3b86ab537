"""`x[arange(rows), i]`: a gather or a scatter in which each row's index names that very row.

The row's number is no data then. It is taken out of the indices, and the two axes are paired.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from hlo2graph.hlo import Instruction, Shape
from hlo2graph.transforms.axis.carrier import Carrier, carries
from hlo2graph.transforms.axis.constants import Constants
from hlo2graph.transforms.axis.values import Refused, Value, flatten

# What each calls the indexed axes, those that it drops, and the paired ones of both sides.
_NAMES = {
    "gather": """start_index_map collapsed_slice_dims
        operand_batching_dims start_indices_batching_dims""",
    "scatter": """scatter_dims_to_operand_dims inserted_window_dims
        input_batching_dims scatter_indices_batching_dims""",
}
_LARGEST = 1 << 24  # elements


@carries(*_NAMES)
def indexed(c: Carrier, op: Instruction, *operands: Any) -> Any:
    at, given = len(operands) // 2, op.attributes
    names, along = _NAMES[op.opcode].split(), given["index_vector_dim"]
    indexed, dropped, ours, theirs = (given[name] for name in names)
    parts = _columns(operands[at], along) if c.traced > 1 else []
    for k, part in enumerate(parts):
        place, axis = _counts_along(part), indexed[k]
        (x,) = flatten(operands[0])
        if (
            place is None
            or place in theirs
            or axis not in dropped
            or x.shape.dims[axis] != part.dims[place]
        ):
            continue
        rest = [*parts[:k], *parts[k + 1 :]]
        dims = (*part.shape.dims[:along], len(rest), *part.shape.dims[along + 1 :])
        indices = c.do("concatenate", Shape(part.shape.dtype, dims), *rest, dimension=along)
        new = (
            (*indexed[:k], *indexed[k + 1 :]),
            tuple(a for a in dropped if a != axis),
            (*ours, axis),
            (*theirs, place),
        )
        xs = flatten((*operands[:at], indices, *operands[at + 1 :]))
        return c.apply(
            c.imagined(op.opcode, op.shape, xs, given | dict(zip(names, new, strict=True))), xs
        )
    return c.carry(op, *operands)


def _columns(indices: Any, along: int) -> Sequence[Value]:
    """The components of the index vectors, if there are several, and they were just joined."""
    if isinstance(indices, Refused):
        joined, parts = indices.op, indices.operands
    else:
        joined = None if indices.place else indices.made
        parts = tuple(Value(x, x.shape) for x in indices.made.operands)
    if joined is None or joined.opcode != "concatenate" or joined.attributes["dimension"] != along:
        return ()
    return parts if len(parts) > 1 and all(x.shape.dims[along] == 1 for x in parts) else ()


def _counts_along(x: Value) -> int | None:
    """The axis along which a constant is 0, 1, 2..., if it is the same along the others."""
    if x.place or (value := Constants(_LARGEST)(x.made)) is None:
        return None
    counts: Any = enumerate(np.indices(value.shape, sparse=True))
    return next((axis for axis, count in counts if count.size > 1 and (value == count).all()), None)
