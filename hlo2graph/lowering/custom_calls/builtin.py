"""Custom calls that only annotate a value, or stand for an op that HLO has or once lacked."""

from __future__ import annotations

import re

from hlo2graph import graph as g
from hlo2graph.errors import ConversionError
from hlo2graph.graph import Value
from hlo2graph.hlo import Instruction, Shape, leaves, markers
from hlo2graph.hlo.dtypes import S32
from hlo2graph.hlo.shape import agree
from hlo2graph.lowering.custom_calls.config import setting
from hlo2graph.lowering.ops import bounded, sort
from hlo2graph.lowering.ops.collectives import several_devices
from hlo2graph.lowering.registry import (
    RULES,
    Function,
    Tree,
    flatten,
    lowers_custom_call,
    result_shape,
    result_sizes,
    unflatten,
)

_FUNCTIONS = ("erf", "erfc", "tan", "asin", "acos", "sinh", "cosh", "asinh", "acosh", "atanh")


@lowers_custom_call(*markers.ANNOTATIONS)
def annotation(op: Instruction, *operands: Tree) -> Tree:
    """Each gives its operands back, or has no result."""
    values = flatten(operands)
    given = [shape for operand in op.operands for shape in leaves(operand.shape)]
    if (results := list(leaves(op.shape))) and not _same_types(given, results):
        raise ConversionError(
            "its results are not of the types of its operands, so it does more than pass them on",
            fix="give a program that computes it, with --custom-call TARGET=PROGRAM",
        )
    return unflatten(op.shape, iter(values))


def _same_types(these: list[Shape], those: list[Shape]) -> bool:
    pairs = zip(these, those, strict=False)
    return len(these) == len(those) and all(
        a.dtype == b.dtype and agree(a.dims, b.dims) for a, b in pairs
    )


@lowers_custom_call(
    *("SPMDFullToShardShape", "SPMDShardToFullShape"),
    *("xla.sdy.GlobalToLocalShape", "xla.sdy.LocalToGlobalShape"),
)
def shard(op: Instruction, *operands: Tree) -> Tree:
    """On one device, the only shard is the whole."""
    before = [shape.dims for operand in op.operands for shape in leaves(operand.shape)]
    if before != [shape.dims for shape in leaves(op.shape)]:
        raise several_devices("it splits an array among several devices")
    return annotation(op, *operands)


@lowers_custom_call("compute-on-start")
def compute_on(op: Instruction, *operands: Tree, computations: tuple[Function]) -> Tree:
    """A call that runs on another part of the machine."""
    return computations[0](*operands)


@lowers_custom_call("AllocateBuffer")
def allocate(op: Instruction) -> Value:
    """XLA leaves its values open."""
    return g.full(result_sizes(op), 0, result_shape(op).dtype)


@lowers_custom_call("shape_assertion")
def shape_assertion(op: Instruction, holds: Value, *sizes: Value) -> Tree:
    """A graph cannot fail at run time, so only a failure that is already certain is reported."""
    if g.scalar(holds) is not False:
        return ()
    known = {f"{{{i}}}": g.scalar(size) for i, size in enumerate(sizes)}
    message = str(setting(op, "error_message", "an assertion on its shapes fails"))
    message = re.sub(r"\{\d+\}", lambda field: str(known.get(field[0], field[0])), message)
    raise ConversionError(
        repr(message[:1000]), fix="give sizes that the program accepts, or leave them dynamic"
    )


@lowers_custom_call(*(f"{dialect}.{name}" for dialect in ("mhlo", "chlo") for name in _FUNCTIONS))
def special_function(op: Instruction, x: Value) -> Value:
    return RULES[op.attributes["target"].partition(".")[2]](op, x)


@lowers_custom_call("TopK", "mhlo.topk", "chlo.top_k")
def top_k(op: Instruction, x: Value, *, computations: tuple[Function, ...] = ()) -> Tree:
    """XLA's compiler attaches the comparator that it replaced, which is always "greater"."""
    if (order := setting(op, "order", "TOTAL")) != "TOTAL":
        raise ConversionError(f"its order is {order}, which does not say where NaN goes")
    if not isinstance(k := result_shape(op).dims[-1], int):
        k = setting(op, "k")
    return sort.topk(op, x, k=k, largest=bool(setting(op, "largest", True)))


@lowers_custom_call("ApproxTopK", "PartialReduce")
def approximate_top_k(
    op: Instruction, *operands: Value, computations: tuple[Function, ...]
) -> Tree:
    """The exact answer, which XLA gives too on all but a TPU. Half the operands are neutrals."""
    if setting(op, "to_apply_type", "comparator") != "comparator":
        raise ValueError("its computation is not a comparator")
    axis, inputs = setting(op, "reduction_dim"), operands[: len(operands) // 2]
    if not isinstance(k := result_shape(op).dims[axis], int):
        raise ConversionError(
            "the number of its results is dynamic", fix="export it with aggregate_to_topk=True"
        )
    if k == 1:  # XLA reduces then, and keeps the last of equal elements
        inputs = tuple(g.Flip(x, axes=[axis]) for x in inputs)
    return tuple(g.narrow(x, axis, 0, k) for x in sort.sort(inputs, axis, *computations))


@lowers_custom_call("PadToStatic")
def pad_to_static(op: Instruction, x: Value) -> Tree:
    sizes = [g.from_sizes(size, S32) for size in x.shape]
    for axis, bound in enumerate(result_sizes(op)):
        x = bounded.padded(x, axis, bound)
    return x, *sizes


@lowers_custom_call("SliceToDynamic")
def slice_to_dynamic(op: Instruction, x: Value, *sizes: Value) -> Value:
    for axis, (dim, size) in enumerate(zip(result_shape(op).dims, sizes, strict=True)):
        if not isinstance(dim, int):
            x = g.narrow(x, axis, 0, *g.to_sizes(size))
    return x
