"""Sinks transposes until they meet and cancel, which leaves a network one at each end at most."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from hlo2graph import graph as g
from hlo2graph.graph import Node, Value, builder
from hlo2graph.graph.sizes import Sizes

SINKS_THROUGH = g.ops_where(lambda op: op.any_layout)


def to_channels_last(rank: int) -> tuple[int, ...]:
    return (0, *range(2, rank), 1)


def moves_nothing(shape: Sizes, perm: Sequence[int]) -> bool:
    """Whether a transpose leaves the elements in their order, as a reshape does."""
    order = [axis for axis in perm if shape[axis] != 1]
    return order == sorted(order)


def merged(node: Node) -> Value | None:
    """Transpose(Transpose(x)) -> Transpose(x), and one that moves nothing -> Reshape."""
    (x,), perm = node.inputs, node.attrs["perm"]
    if x.op == "Transpose":
        return g.Transpose(x.inputs[0], perm=[x.attrs["perm"][axis] for axis in perm])
    return g.Reshape(x, shape=node.output.shape) if moves_nothing(x.shape, perm) else None


def sunk(node: Node, may_sink: Callable[[Value], bool], *, eager: bool = True) -> Value | None:
    """f(Transpose(x), y) -> Transpose(f(x, y')), if the other operands turn at no cost.

    `node` is one of `SINKS_THROUGH`, and `may_sink` chooses among its transposed operands. With
    `eager`, an operand may also be one of the model's inputs, or have a transpose already.
    """
    arrays = node.inputs if node.traits.elementwise else node.data
    indices, tracing = node.inputs[len(arrays) :], builder.current()
    eager = eager and not tracing.recall(("turned", *arrays))  # or they might turn back, forever
    if (
        any(y.rank > 1 for y in indices)
        or (perm := _common_order(node, arrays, may_sink, eager)) is None
    ):
        return None
    back = g.inverse(perm)
    changes: dict[str, Any] = {
        name: [node.attrs[name][axis] for axis in back] for name in node.traits.per_axis
    }
    if "axis" in node.attrs:
        changes["axis"] = perm[node.attrs["axis"]]
    if "axes" in node.attrs:
        changes["axes"] = tuple(perm[axis] for axis in node.attrs["axes"])
    if node.op == "DynamicUpdateSlice":
        changes["axes"], indices = zip(
            *sorted(zip(changes["axes"], indices, strict=True)), strict=True
        )
    turned = [_turned(x, back) for x in arrays]
    tracing.scopes[-1].seen["turned", *turned] = True
    (result,) = g.apply(node, *turned, *indices, **changes)
    if result.rank < len(perm):
        dropped = changes.get("axes") or [changes["axis"]]
        perm = g.inverse(g.inverse([axis for axis in perm if axis not in dropped]))
    return g.Transpose(result, perm=perm)


def _common_order(
    node: Node, arrays: Sequence[Value], may_sink: Callable[[Value], bool], eager: bool
) -> tuple[int, ...] | None:
    for x in arrays:
        if x.op != "Transpose" or x.inputs[0].const is not None or not may_sink(x):
            continue
        if node.traits.elementwise and x.shape != node.output.shape:
            continue  # the result is larger, and so would the transpose be
        perm = x.attrs["perm"]
        if all(_turns_freely(y, perm) or (eager and _turns_anyway(y, perm)) for y in arrays):
            return perm
    return None


def _turns_freely(x: Value, perm: tuple[int, ...]) -> bool:
    if x.op == "Expand":
        x = x.inputs[0]
    if x.const is not None or (x.op == "Transpose" and x.attrs["perm"] == perm):
        return True
    return moves_nothing((1,) * (len(perm) - x.rank) + x.shape, g.inverse(perm))


def _turns_anyway(x: Value, perm: tuple[int, ...]) -> bool:
    at_the_start = x.op == "Input" and len(perm) > 3
    return (
        at_the_start or builder.current().recall(("Transpose", (x,), g.inverse(perm))) is not None
    )


def _turned(x: Value, perm: tuple[int, ...]) -> Value:
    if x.rank == 0:
        return x
    return g.Transpose(g.Reshape(x, shape=(1,) * (len(perm) - x.rank) + x.shape), perm=perm)
