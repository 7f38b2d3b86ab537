"""Estimates the arithmetic and the memory traffic of one run, from shapes alone."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np

from hlo2graph.explain.loops import trip_count
from hlo2graph.hlo import Computation, Instruction, Module, Type, WindowDim, dtypes, leaves, opcodes

_FREE = {
    "parameter",
    "constant",
    "tuple",
    "get-tuple-element",
    "bitcast",
    "after-all",
    "opt-barrier",
}
_PARTIAL_READS = {"slice", "dynamic-slice", "real-dynamic-slice", "gather", "dynamic-gather"}
_RUNS_ITS_CALLEES = {"call", "async-start", "while", "conditional", "scan"}
_LARGEST = 10**30  # nested loops can pass what a float holds


@dataclass(frozen=True)
class Cost:
    """What an instruction costs in all, over the `runs` times that it runs."""

    instruction: Instruction
    computation: Computation
    runs: int
    flops: int
    bytes: int


class Estimate:
    """The cost of each instruction that does work, and `notes` on what could not be counted."""

    def __init__(self, module: Module) -> None:
        self._flops_of: dict[Computation, int] = {}
        self._unknown: Counter[str] = Counter()
        flops: dict[Instruction, int] = {}
        malformed: set[Instruction] = set()
        for computation in module.computations:
            for op in computation.instructions:
                try:
                    flops[op] = min(self._flops(op), _LARGEST)
                except (LookupError, ArithmeticError, ValueError):  # attributes unlike the shapes
                    flops[op] = 0
                    malformed.add(op)
                    self._unknown["malformed instructions count as 0 FLOPs"] += 1
            self._flops_of[computation] = sum(flops[op] for op in computation.instructions)

        self.costs: list[Cost] = []
        runs = Counter({module.entry: 1})
        for computation in reversed(module.computations):
            count = min(runs[computation], _LARGEST)
            for op in computation.instructions if count else ():
                if op.opcode in _RUNS_ITS_CALLEES and op not in malformed:
                    runs.update({callee: count * n for callee, n in self._callees(op).items()})
                elif op.opcode not in _FREE:
                    traffic = count * min(_traffic(op), _LARGEST)
                    self.costs.append(Cost(op, computation, count, count * flops[op], traffic))

        self.notes = [f"{note} ({count:,} of them)" for note, count in self._unknown.items()]
        if any(not shape.is_static for op in flops for shape in leaves(op.shape)):
            self.notes.append("a dynamic size counts as its bound, or as 1 where it has none")

    def _callees(self, op: Instruction) -> Counter[Computation]:
        """How often one run of an instruction runs each computation."""
        match op.opcode:
            case "while":
                trips = trip_count(op)
                trips = 1 if trips is None else trips
                return Counter({op.attributes["body"]: trips, op.attributes["condition"]: trips})
            case "conditional":
                return Counter([max(op.called, key=self._flops_of.__getitem__)])
            case "scan":
                steps = _dims(op.operands[0].shape)[op.attributes["dimension"]]
                return Counter({op.attributes["to_apply"]: steps})
        return Counter(op.called)

    def _flops(self, op: Instruction) -> int:
        if not opcodes.find(op.opcode).flops:
            return 0
        if op.opcode == "while" and trip_count(op) is None:
            self._unknown["loops with no fixed trip count are counted once"] += 1
        if op.opcode in _RUNS_ITS_CALLEES or op.opcode == "fusion":
            return sum(n * self._flops_of[callee] for callee, n in self._callees(op).items())
        if op.opcode == "custom-call":
            if op.attributes["target"] not in ("Sharding", "shape_assertion"):
                self._unknown["custom calls count as 0 FLOPs"] += 1
            return 0
        return _applications(op) * max(1, sum(self._flops_of[callee] for callee in op.called))


def size_in_bytes(type_: Type) -> int:
    return sum(-(-_size(shape) * dtypes.bits(shape.dtype) // 8) for shape in leaves(type_))


def _dims(type_: Type) -> list[int]:
    """The sizes of a type's first array."""
    dims = next((shape.dims for shape in leaves(type_)), ())
    return [dim if isinstance(dim, int) else dim.bound or 1 for dim in dims]


def _size(type_: Type) -> int:
    return math.prod(_dims(type_))


def _traffic(op: Instruction) -> int:
    """The bytes that an instruction reads and writes, if no other is fused with it."""
    if op.opcode in _PARTIAL_READS:
        return 2 * size_in_bytes(op.shape)
    if op.opcode == "dynamic-update-slice":
        return 2 * sum(size_in_bytes(update.shape) for update in op.operands[1:2])
    return sum(size_in_bytes(value.shape) for value in (op, *op.operands))


def _applications(op: Instruction) -> int:
    """How often an instruction applies its computation or, if it has none, its FLOPs."""
    size, attributes = _size(op.shape), op.attributes
    operands = [_dims(operand.shape) for operand in op.operands]
    match op.opcode:
        case "dot" | "ragged-dot" | "scaled-dot":
            return 2 * size * math.prod(operands[0][d] for d in attributes["lhs_contracting"])
        case "convolution" | "dynamic-convolution":
            lhs = [operands[0][d] for d in attributes["input_order"]]
            kernel = [operands[1][d] for d in attributes["kernel_order"]]
            out = [_dims(op.shape)[d] for d in attributes["output_order"]]
            taps = map(_taps, attributes["window"], lhs[2:], kernel[2:], out[2:])
            return 2 * out[0] * out[1] * kernel[1] * math.prod(taps)
        case "reduce":
            return max(0, math.prod(operands[0]) - size)
        case "reduce-window":
            return size * (math.prod(dim.size for dim in attributes["window"]) - 1)
        case "select-and-scatter":
            return math.prod(operands[1]) * math.prod(dim.size for dim in attributes["window"])
        case "scatter":
            return math.prod(operands[-1])
        case "sort":
            return size * (operands[0][attributes["dimension"]] - 1).bit_length()
        case "topk" | "dynamic-topk":
            return math.prod(operands[0])
        case "fft":
            passes = (math.prod(attributes["fft_length"]) - 1).bit_length()
            return 5 * max(size, math.prod(operands[0])) * passes
        case "cholesky":
            return size * operands[0][-1] // 3
        case "triangular-solve":
            return size * operands[0][-1]
    return size * opcodes.find(op.opcode).flops


def _taps(window: WindowDim, size: int, kernel: int, out: int) -> int:
    """The products along one axis of a convolution, less those with padding or with a hole."""
    if max(kernel, out, kernel * out) > 1 << 22:
        return kernel * out
    starts = np.arange(out)[:, None] * window.stride - window.low
    index, hole = np.divmod(
        starts + np.arange(kernel) * window.window_dilation, max(1, window.base_dilation)
    )
    return int(np.count_nonzero((hole == 0) & (index >= 0) & (index < size)))
