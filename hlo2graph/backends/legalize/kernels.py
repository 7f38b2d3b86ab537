"""Rewrites each op that a target lacks: in another type that gives the same result, or expanded."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import TypeAlias

from hlo2graph import graph as g
from hlo2graph.errors import ConversionError
from hlo2graph.graph import Graph, Node, Value, sizes
from hlo2graph.graph.expansions import expand
from hlo2graph.hlo import dtypes
from hlo2graph.hlo.dtypes import F32, F64, PRED, S8, S16, S32, S64, U8, U16, U32, U64, DType

# For each op that the target has, the types in which it gives the graph's meaning.
Kernels: TypeAlias = Mapping[str, Collection[DType]]

_INTEGERS = (S8, U8, S16, U16, S32, U32, S64, U64)


def table(*rows: tuple[str, Collection[DType]]) -> Kernels:
    """From rows of op names, with spaces between, and their types. An op may be in several."""
    kernels: dict[str, set[DType]] = {}
    for ops, types in rows:
        for op in ops.split():
            kernels.setdefault(op, set()).update(types)
    return kernels


def legalize(graph: Graph, target: str, kernels: Kernels, special: Sequence[g.Rule] = ()) -> Graph:
    """`special` are the backend's own rules, for what a table cannot say. They are asked first."""
    missing: dict[str, Node] = {}

    def rule(node: Node) -> Value | Sequence[Value] | None:
        for own in special:
            if (replacement := own(node)) is not None:
                return replacement
        if node.traits.structural or data_type(node) in kernels.get(node.op, ()):
            return None
        replacement = _in_another_type(node, kernels.get(node.op, ())) or expand(node)
        if replacement is None:
            missing.setdefault(f"{node.op} in {dtypes.name(data_type(node))}", node)
        return replacement

    legal = g.rewrite(graph, rule)
    if missing:
        lines = [f"\n  {what}{place(node)}" for what, node in missing.items()]
        raise ConversionError(
            f"{target} has no way to write:{''.join(lines)}",
            fix="choose another target, or export the program with other types or ops",
        )
    return legal


def data_type(node: Node) -> DType:
    """The type that a node computes in, which indices and conditions do not count toward."""
    return node.data[0].dtype if node.inputs else node.output.dtype


def place(node: Node) -> str:
    """Where a node came from, as the end of a sentence."""
    if node.origin is None:
        return ""
    source = f", from {node.origin.metadata}" if str(node.origin.metadata) else ""
    return f", for {node.origin.opcode} %{node.origin.name}{source}"


def _in_another_type(node: Node, available: Collection[DType]) -> Sequence[Value] | None:
    dtype, kind = data_type(node), g.arithmetic(node)
    if "dtype" in node.attrs:
        return None
    for other in (F32, F64) if dtypes.is_float(dtype) else _INTEGERS:
        same_bits = kind.modular and dtypes.bits(other) >= dtypes.bits(dtype)
        if other in available and (same_bits or g.holds(other, dtype)):
            return computed_in(node, other)
    if dtype == U64 and kind.ordered and S64 in available:
        return computed_in(node, S64, offset=-(1 << 63))
    return None


def computed_in(node: Node, other: DType, offset: int = 0) -> list[Value]:
    """The node's outputs, with its data cast to another type on the way in and back after."""
    dtype = data_type(node)

    def convert(i: int, x: Value) -> Value:
        if x.dtype != dtype or i in node.traits.indices:
            return x
        return g.cast(x, other) + offset if offset else g.cast(x, other)

    results = g.apply(node, *(convert(i, x) for i, x in enumerate(node.inputs)))
    if node.traits.reduces and node.traits.ordered and not sizes.is_static(node.inputs[0].shape):
        if dtype == PRED:  # of no elements, the result is an end of the other type
            return [results[0] > 0]
        if dtypes.is_integer(dtype) and not offset:
            bound = g.Max if node.op == "ReduceMax" else g.Min
            results = (bound(results[0], dtypes.limits(dtype)[bound is g.Min]),)
    return [
        g.cast(y + offset if offset and old.dtype == dtype else y, old.dtype)
        for old, y in zip(node.outputs, results, strict=True)
    ]
