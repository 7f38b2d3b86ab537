"""For each opcode, the axes along which it treats every position alike and on its own.

This table is the proof that rows do not mix. Such an axis may have any size, so rows that lie in
it stay there, however they are folded in. An opcode that is not listed has no such axis.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from hlo2graph.hlo import Instruction, WindowDim, leaves, opcodes
from hlo2graph.tables import registrar


class Lane(NamedTuple):
    operands: tuple[int | None, ...]  # an axis of each; None where all positions read the same
    result: int  # the axis of every result


Rule = Callable[..., Iterable[Lane]]
_RULES: dict[str, Rule] = {}
_lanes_of = registrar(_RULES)

ELEMENTWISE = (
    *(name for name, declared in opcodes.OPCODES.items() if declared.kind == "elementwise"),
    *("select", "clamp", "map", "bitcast-convert"),
)
# Custom calls, and the number of last axes that each works on.
_CALLS = {
    r"TopK|mhlo\.topk|chlo\.top_k|\w+_lu_pivots_to_permutation": 1,
    r"[mc]hlo\.(a?(sin|cos|tan)h?|erfc?|lgamma|digamma)": 0,
    r"(lapack|\w+solver|\w+sparse)_\w+_ffi|Qr|Eigh|LuDecomposition|ProductOf\w+Reflectors": 2,
    r"Resize(Nearest|Bilinear)(Grad)?": 3,
}


def lanes(op: Instruction) -> list[Lane]:
    rule = _RULES.get(op.opcode)
    return list(rule(op, **op.attributes)) if rule else []


def _dims(x: Instruction) -> tuple[Any, ...]:
    return next(leaves(x.shape)).dims


def _others(x: Instruction, taken: Sequence[int]) -> list[int]:
    return [axis for axis in range(len(_dims(x))) if axis not in taken]


def _in_step(op: Instruction, axes: Iterable[int]) -> Iterator[Lane]:
    """These axes of the result are the same axes of each operand but a scalar."""
    return (Lane(tuple(axis if _dims(x) else None for x in op.operands), axis) for axis in axes)


def _first(op: Instruction, count: int, axes: Iterable[int]) -> Iterator[Lane]:
    """The same, of the first `count` operands only."""
    return (Lane((axis,) * count + (None,) * (len(op.operands) - count), axis) for axis in axes)


def _whole(x: Instruction, window: Sequence[Any]) -> list[int]:
    return [axis for axis, size in enumerate(window) if size in (_dims(x)[axis], None)]


@_lanes_of(*ELEMENTWISE)
def _elementwise(op: Instruction, **_: Any) -> Iterable[Lane]:
    """A bitcast between two widths has one more axis on one side, which is the last."""
    return _in_step(op, range(min(len(_dims(op)), max(len(_dims(x)) for x in op.operands))))


@_lanes_of("uniform-quantize", "uniform-dequantize")
def _quantized(op: Instruction, *, axis: int, **_: Any) -> Iterable[Lane]:
    return _in_step(op, _others(op, [axis]))


@_lanes_of("iota", "concatenate", "sort")
def _along_one(op: Instruction, *, dimension: int, **_: Any) -> Iterable[Lane]:
    return _in_step(op, _others(op, [dimension]))


@_lanes_of("reverse")
def _reverse(op: Instruction, *, dimensions: Sequence[int], **_: Any) -> Iterable[Lane]:
    return _in_step(op, _others(op, dimensions))


def last_axes(op: Instruction) -> int | None:
    """For an op that takes a stack of vectors or matrices: how many axes each of those has."""
    if op.opcode == "custom-call":
        return next(
            (n for name, n in _CALLS.items() if re.fullmatch(name, op.attributes["target"])), None
        )
    if op.opcode == "fft":
        return len(op.attributes["fft_length"])
    return {"topk": 1, "cholesky": 2, "triangular-solve": 2}.get(op.opcode)


@_lanes_of("topk", "cholesky", "triangular-solve", "fft", "custom-call")
def _stacked(
    op: Instruction, *, target: str = "", backend_config: Any = b"", **_: Any
) -> Iterable[Lane]:
    if target == "ApproxTopK" and isinstance(backend_config, dict):
        return _in_step(op, _others(op, [backend_config["reduction_dim"] % len(_dims(op))]))
    if (own := last_axes(op)) is None:
        return ()
    return _in_step(op, range(max(len(_dims(x)) for x in op.operands) - own))


@_lanes_of("broadcast")
def _broadcast(op: Instruction, *, dimensions: Sequence[int], **_: Any) -> Iterable[Lane]:
    given, made = _dims(op.operands[0]), _dims(op)
    kept = {axis: i for i, axis in enumerate(dimensions) if given[i] == made[axis]}
    return (Lane((kept.get(axis),), axis) for axis in range(len(made)))


@_lanes_of("transpose")
def _transpose(op: Instruction, *, dimensions: Sequence[int], **_: Any) -> Iterable[Lane]:
    return (Lane((source,), axis) for axis, source in enumerate(dimensions))


@_lanes_of("slice", "dynamic-slice")
def _slice(op: Instruction, **_: Any) -> Iterable[Lane]:
    """A window as long as the axis can only start at 0, and have no stride that matters."""
    return _first(op, 1, _whole(op.operands[0], _dims(op)))


@_lanes_of("dynamic-update-slice")
def _update(op: Instruction, **_: Any) -> Iterable[Lane]:
    return _first(op, 2, _whole(op, _dims(op.operands[1])))


@_lanes_of("pad")
def _pad(op: Instruction, *, low: Any, high: Any, interior: Any, **_: Any) -> Iterable[Lane]:
    edges = enumerate(zip(low, high, interior, strict=True))
    return _in_step(op, (axis for axis, amounts in edges if not any(amounts)))


@_lanes_of("reduce")
def _reduce(op: Instruction, *, dimensions: Sequence[int], **_: Any) -> Iterable[Lane]:
    kept = _in_step(op, _others(op.operands[0], dimensions))
    return (Lane(lane.operands, axis) for axis, lane in enumerate(kept))


@_lanes_of("reduce-window", "select-and-scatter")
def _window(op: Instruction, *, window: Sequence[WindowDim], **_: Any) -> Iterable[Lane]:
    return _in_step(op, (axis for axis, dim in enumerate(window) if dim == WindowDim(1)))


@_lanes_of("batch-norm-inference")
def _batch_norm(op: Instruction, *, feature_index: int, **_: Any) -> Iterable[Lane]:
    yield from _first(op, 1, _others(op, [feature_index]))
    yield Lane((feature_index, 0, 0, 0, 0), feature_index)


@_lanes_of("dot")
def _dot(op: Instruction, **given: Any) -> Iterable[Lane]:
    a, b = op.operands
    axes: list[tuple[int | None, ...]] = [*zip(given["lhs_batch"], given["rhs_batch"], strict=True)]
    axes += [(axis, None) for axis in _others(a, given["lhs_batch"] + given["lhs_contracting"])]
    axes += [(None, axis) for axis in _others(b, given["rhs_batch"] + given["rhs_contracting"])]
    return map(Lane, axes, range(len(axes)))


@_lanes_of("convolution")
def _convolution(op: Instruction, **given: Any) -> Iterable[Lane]:
    if given["batch_group_count"] == 1:
        yield Lane((given["input_order"][0], None), given["output_order"][0])
        if given["feature_group_count"] == 1:
            yield Lane((None, given["kernel_order"][0]), given["output_order"][1])


@_lanes_of("gather")
def _gather(op: Instruction, **given: Any) -> Iterable[Lane]:
    x, indices = op.operands
    batching = given["operand_batching_dims"]
    paired = dict(zip(given["start_indices_batching_dims"], batching, strict=True))
    places = _others(indices, [given["index_vector_dim"]])
    for place, axis in zip(places, _others(op, given["offset_dims"]), strict=True):
        yield Lane((paired.get(place), place), axis)
    whole = _whole(x, given["slice_sizes"])
    offsets = _others(x, given["collapsed_slice_dims"] + batching)
    for source, axis in zip(offsets, given["offset_dims"], strict=True):
        if source in whole:
            yield Lane((source, None), axis)


@_lanes_of("scatter")
def _scatter(op: Instruction, **given: Any) -> Iterable[Lane]:
    count = len(op.operands) // 2
    indices, update = op.operands[count], op.operands[-1]

    def lane(axis: int, place: int | None, source: int) -> Lane:
        return Lane((*[axis] * count, place, *[source] * count), axis)

    places = _others(indices, [given["index_vector_dim"]])
    sources = dict(zip(places, _others(update, given["update_window_dims"]), strict=True))
    batching = given["input_batching_dims"]
    for axis, place in zip(batching, given["scatter_indices_batching_dims"], strict=True):
        yield lane(axis, place, sources[place])
    offsets = _others(op, given["inserted_window_dims"] + batching)
    for axis, source in zip(offsets, given["update_window_dims"], strict=True):
        if _dims(op)[axis] == _dims(update)[source]:
            yield lane(axis, None, source)
