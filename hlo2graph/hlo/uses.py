"""Reads from a program what each input is for, so that seeded values can suit it."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from hlo2graph.hlo import Dim, Elided, Instruction, Shape, dtypes, leaves
from hlo2graph.hlo.dataflow import CALLS, PLUMBING, Array, Flow

MOVES = PLUMBING | CALLS | {"reshape", "transpose", "broadcast", "convert", "bitcast", "slice"}
MOVES |= {"reverse", "dynamic-slice", "dynamic-reshape", "dynamic-broadcast", "concatenate"}
_SOLVERS = re.compile(r"potrf|getrf|trsm|cholesky|triangular.?solve", re.IGNORECASE)
_MOST_TRIPS = 8
_NORM_SCALES = dict.fromkeys(["batch-norm-inference", "batch-norm-training"], (1,))


@dataclass(frozen=True)
class Role:
    limit: int | None = None  # an index, which must stay below this
    count: bool = False  # decides when a loop ends, or is a size
    mask: bool = False  # integers that a network multiplies or adds as floats
    fan_in: int = 1  # a weight, of which this many are summed into each result
    positive: bool = False  # a variance, or what else a root or a logarithm is taken of
    solved: bool = False  # a matrix that is factorised
    factor: bool = False  # multiplies something, as the scale of a norm does
    table: bool = False  # rows are gathered from it


def find(flow: Flow, arrays: Sequence[Array | None] | None = None) -> list[Role]:
    """The role of each of these arrays, or else of each input of the module."""
    ops = list(flow.instructions())
    limits = _first(flow, sorted(_indices(ops), key=lambda use: use[1]), _is_integer)
    counts = _first(flow, _counts(ops), _is_integer)
    weights = _first(flow, sorted(_weights(flow, ops), key=lambda use: -use[1]), _is_moved)
    masks = _first(flow, _masks(ops), _is_integer)
    positive = _first(flow, _positives(ops), _is_moved_or_offset)
    solved = _first(flow, _solved(ops), _is_moved_or_offset)
    factors = _first(flow, _operands(ops, {"multiply": (0, 1), **_NORM_SCALES}), _is_moved)
    tables = _first(flow, _operands(ops, {"gather": (0,), "dynamic-gather": (0,)}), _is_moved)
    if arrays is None:
        arrays = [None if x.leaf is None else flow.parameters[x.leaf] for x in flow.module.inputs]
    return [
        Role(
            limit=min(limits.get(x, _MOST_TRIPS), _MOST_TRIPS) if x in counts else limits.get(x),
            count=x in counts,
            mask=x in masks,
            fan_in=weights.get(x, 1),
            positive=x in positive,
            solved=x in solved,
            factor=x in factors,
            table=x in tables,
        )
        if x
        else Role()
        for x in arrays
    ]


def inputs_end_loops(flow: Flow) -> bool:
    """Whether the values of the inputs decide how long some loop runs."""
    tests = (op.attributes["condition"].root for op in flow.instructions() if op.opcode == "while")
    reached = set(flow.upstream(flow.all_arrays(tests), lambda _: True, set()))
    return any(
        x.leaf is not None and flow.parameters[x.leaf] in reached for x in flow.module.inputs
    )


Use = tuple[Instruction, int]  # an operand, and a number that its user asks of it


def _first(flow: Flow, uses: Iterable[Use], through: Callable[[Array], bool]) -> dict[Array, int]:
    """For each array that reaches one of the uses, the number of the first."""
    seen: set[Array] = set()
    return {
        array: number
        for operand, number in uses
        for array in flow.upstream(flow.arrays(operand), through, seen)
    }


def _is_integer(array: Array) -> bool:
    return dtypes.is_integer(array.shape.dtype) and "get-dimension" not in array.instruction.opcode


def _is_moved(array: Array) -> bool:
    return array.instruction.opcode in MOVES


def _is_moved_or_offset(array: Array) -> bool:
    """Also through `x + epsilon`, `decay * x`, and the `(a + a.T) / 2` before a solver."""
    op = array.instruction
    if op.opcode in ("add", "multiply", "divide"):
        origins = [_origin(x) for x in op.operands]
        return origins[0] is origins[1] or any(x.opcode == "constant" for x in origins)
    return _is_moved(array)


def _origin(op: Instruction) -> Instruction:
    while op.opcode in ("broadcast", "reshape", "transpose", "convert", "dynamic-broadcast"):
        op = op.operands[0]
    return op


def _dims(op: Instruction) -> tuple[Dim, ...]:
    return op.shape.dims if isinstance(op.shape, Shape) else ()


def _operands(ops: list[Instruction], places: dict[str, tuple[int, ...]]) -> Iterator[Use]:
    return ((op.operands[place], 1) for op in ops for place in places.get(op.opcode, ()))


def _indices(ops: list[Instruction]) -> Iterator[Use]:
    for op in ops:
        for index, dim, window in _indexed(op):
            # A dynamic dimension has at least two elements. One that is taken whole says nothing.
            places = dim - window + 1 if isinstance(dim, int) and isinstance(window, int) else 2
            if places > 1:
                yield index, places


def _indexed(op: Instruction) -> Iterator[tuple[Instruction, Dim, Dim]]:
    """Each index operand, with the size of the dimension that it indexes and of the window."""
    attributes, dims = op.attributes, _dims(op.operands[0]) if op.operands else ()
    match op.opcode:
        case "gather" | "dynamic-gather":
            sizes = attributes.get("slice_sizes") or [1] * len(dims)
            for axis in attributes["start_index_map"]:
                yield op.operands[1], dims[axis], sizes[axis]
        case "scatter":
            for axis in attributes["scatter_dims_to_operand_dims"]:
                yield op.operands[len(op.operands) // 2], dims[axis], 1
        case "dynamic-slice":
            yield from zip(op.operands[1:], dims, attributes["sizes"], strict=False)
        case "dynamic-update-slice":
            yield from zip(op.operands[2:], dims, _dims(op.operands[1]), strict=False)
        case "conditional":
            yield op.operands[0], len(attributes["branches"]), 1
        case "set-dimension-size":
            dim = dims[attributes["dimension"]]
            yield op.operands[1], dim if isinstance(dim, int) else dim.bound or dim, 0
        case "compare":  # a label that becomes a one-hot row, or a length a mask
            for iota in map(_origin, op.operands):
                if iota.opcode == "iota":
                    for operand in op.operands:
                        yield operand, _dims(iota)[iota.attributes["dimension"]], 1


def _counts(ops: list[Instruction]) -> Iterator[Use]:
    for op in ops:
        if op.opcode == "while":
            tests = [x for x in op.attributes["condition"].instructions if x.opcode == "compare"]
            yield from ((operand, 1) for test in tests for operand in test.operands)
        elif op.opcode in ("dynamic-iota", "dynamic-broadcast", "dynamic-topk"):
            yield op.operands[-1], 1


def _weights(flow: Flow, ops: list[Instruction]) -> Iterator[Use]:
    stored = {*flow.parameters, *flow.all_arrays(op for op in ops if is_elided(op))}
    for op in ops:
        if op.opcode == "dot":
            sums = [_dims(op.operands[1])[axis] for axis in op.attributes["rhs_contracting"]]
            # `x @ w`, or else `w @ x`
            to_right = flow.upstream(flow.arrays(op.operands[1]), _is_moved, set())
            weight = op.operands[1 if any(x in stored for x in to_right) else 0]
        elif op.opcode in ("convolution", "dynamic-convolution"):
            weight = op.operands[1]
            sums = [_dims(weight)[axis] for axis in op.attributes["kernel_order"][1:]]
        else:
            continue
        yield weight, math.prod(dim for dim in sums if isinstance(dim, int))


def is_elided(op: Instruction) -> bool:
    return isinstance(op.shape, Shape) and isinstance(op.attributes.get("value"), Elided)


def _masks(ops: list[Instruction]) -> Iterator[Use]:
    if any(op.opcode == "dot" for op in ops) and any(op.opcode == "exponential" for op in ops):
        for op in ops:
            if op.opcode == "convert" and not dtypes.is_integer(next(leaves(op.shape)).dtype):
                yield op.operands[0], 1


def _positives(ops: list[Instruction]) -> Iterator[Use]:
    for op in ops:
        if op.opcode in ("sqrt", "rsqrt", "log"):
            yield op.operands[0], 1
        elif op.opcode == "batch-norm-inference":
            yield op.operands[4], 1
        elif op.opcode == "batch-norm-grad":
            yield op.operands[3], 1


def _solved(ops: list[Instruction]) -> Iterator[Use]:
    for op in ops:
        if op.operands and _SOLVERS.search(op.attributes.get("target", op.opcode)):
            yield op.operands[0], 1
