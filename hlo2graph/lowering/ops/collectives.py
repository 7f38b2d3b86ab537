"""Collectives among one device, and the ops that talk to the world outside a program."""

from __future__ import annotations

from typing import TypeAlias

from hlo2graph import graph as g
from hlo2graph.errors import ConversionError
from hlo2graph.graph import Value
from hlo2graph.hlo import Instruction, leaves
from hlo2graph.hlo.dtypes import S64, U32
from hlo2graph.lowering.registry import Tree, flatten, lowers, refuses, unflatten

Groups: TypeAlias = tuple[tuple[int, ...], ...]

refuses(
    "infeed",
    "outfeed",
    reason="it exchanges data with the host while the program runs, which a graph cannot do",
    fix="pass that data as arguments and results",
)
refuses(
    *("send", "send-done", "recv", "recv-done"),
    reason="it exchanges data with the host or another device, which a graph cannot do",
    fix="export the program for one device, without callbacks, and pass that data as arguments",
)


def several_devices(reason: str) -> ConversionError:
    return ConversionError(
        f"{reason}, and a graph runs on one device",
        fix="export the program for a single device, without pmap or a mesh of several",
    )


def _require_one_device(groups: Groups) -> None:
    if (highest := max((device for group in groups for device in group), default=0)) > 0:
        raise several_devices(f"it involves device {highest}")


@lowers("replica-id", "partition-id")
def device_id(op: Instruction) -> Value:
    return g.constant(0, U32)


@lowers(
    *("all-reduce", "all-reduce-start", "reduce-scatter"),
    *("all-gather", "all-to-all", "collective-broadcast"),
)
def among_one(op: Instruction, *operands: Tree, replica_groups: Groups, **_: object) -> Tree:
    """Each gives its operands back. StableHLO lets a reduction widen their type."""
    _require_one_device(replica_groups)
    pairs = zip(flatten(operands), leaves(op.shape), strict=True)
    return unflatten(op.shape, (g.cast(x, declared.dtype) for x, declared in pairs))


@lowers("all-gather-start")
def all_gather_start(
    op: Instruction, *operands: Value, replica_groups: Groups, **_: object
) -> Tree:
    _require_one_device(replica_groups)
    return unflatten(op.shape, iter(operands * 2))


@lowers("collective-permute", "collective-permute-start")
def collective_permute(
    op: Instruction, *operands: Value, source_target_pairs: Groups, **_: object
) -> Tree:
    """A device that nobody sends to gets zeros."""
    _require_one_device(source_target_pairs)
    results = [x if source_target_pairs else g.full(x.shape, 0, x.dtype) for x in operands]
    if op.opcode == "collective-permute-start":
        results = [*operands, *results, *[g.constant(0, U32)] * 2]  # with two words of context
    return unflatten(op.shape, iter(results))


@lowers("all-reduce-done")
def all_reduce_done(op: Instruction, started: Tree) -> Tree:
    return started


@lowers("all-gather-done", "collective-permute-done")
def transfer_done(op: Instruction, started: tuple[Tree, ...]) -> Tree:
    return started[1]


@lowers("ragged-all-to-all")
def ragged_all_to_all(
    op: Instruction,
    x: Value,
    output: Value,
    *offsets_and_sizes: Value,
    replica_groups: Groups,
    **__: object,
) -> Value:
    """Copies runs of rows of `x` into `output`."""
    _require_one_device(replica_groups)
    sources, lengths, targets, _ = (g.cast(vector, S64) for vector in offsets_and_sizes)
    within = g.positions((output.shape[0], 1), 0) - targets
    covers = (within >= 0) & (within < lengths)
    rows = g.ReduceMax(g.Where(covers, sources + within, -1), axes=[1])
    copied = g.Gather(x, g.clamp(rows, 0, x.shape[0] - 1), axis=0)
    return g.Where(g.along(rows >= 0, 0, output.rank), copied, output)
