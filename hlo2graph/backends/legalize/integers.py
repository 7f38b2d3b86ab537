"""Carries integer types that a runtime lacks, or gets wrong, in s32 and s64.

One of 8 or 16 bits keeps its value and wraps after each step. u32 and u64 keep their bits.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from hlo2graph import graph as g
from hlo2graph.backends.legalize.kernels import data_type
from hlo2graph.graph import Graph, Node, Value
from hlo2graph.graph.builder import is_small
from hlo2graph.graph.expansions import expand
from hlo2graph.graph.expansions.integers import unsigned_quotient
from hlo2graph.hlo import dtypes
from hlo2graph.hlo.dtypes import F16, PRED, S8, S32, S64, U32, U64, DType


def carry(
    graph: Graph,
    *,
    types: Collection[DType],
    native: Collection[str] = (),
    boundary: Mapping[DType, DType] = {},
) -> Graph:
    """`native` are the ops that are still right in u32 or u64, between casts.

    `boundary` names the types that not even an input, an output or a weight may have, each with
    the one that inputs and outputs get instead.
    """
    if {*types}.isdisjoint(x.dtype for x in (*graph.inputs, *graph.reads())):
        return graph
    if S8 in types:
        graph = g.rewrite(graph, lambda n: expand(n) if n.op.lower().endswith("quantize") else None)

    def carrier(dtype: DType) -> DType:
        return dtype if dtype not in types else S64 if dtype == U64 else S32

    def leaf(x: Value) -> Value:
        if x.dtype not in types:
            return x
        if x.const is None:
            return Value(carrier(x.dtype), x.shape, name=x.name)
        if x.dtype.itemsize == 1 and not is_small(x):  # the file keeps a narrow weight
            return g.cast(g.constant(x.const, F16, x.name) if x.dtype in boundary else x, S32)
        return g.constant(x.const, carrier(x.dtype), x.name)

    def converted(x: Value, source: DType, dtype: DType) -> Value:
        if source in types and source in (U32, U64):
            x = g.cast(x, source) if "Cast" in native else _unsigned_value(x, carrier(dtype))
        elif x.op == "Cast" and x.inputs[0].dtype == F16 and dtypes.is_float(dtype):
            x = x.inputs[0] if x.inputs[0].const is not None else x
        if dtype not in types or g.holds(dtype, source):
            return g.cast(x, carrier(dtype))
        if not dtypes.is_float(x.dtype):
            return _wrapped(g.cast(x, carrier(dtype)), dtype)
        if dtype not in (U32, U64):  # the clamp tells later rules its range
            return g.clamp(g.cast(x, S32), *dtypes.limits(dtype))
        top = 2.0 ** (dtypes.bits(dtype) - 1)
        return g.cast(g.Where(x < top, x, x - top - top), carrier(dtype))

    def step(node: Node, inputs: tuple[Value, ...]) -> Sequence[Value] | None:
        if all(x.dtype not in types for x in (*node.inputs, *node.outputs)):
            return None
        dtype, kind = data_type(node), g.arithmetic(node)
        if node.op == "Cast":
            return [converted(inputs[0], dtype, node.output.dtype)]
        if node.op == "BitCast" and dtypes.bits(dtype) >= 32:
            return [g.BitCast(inputs[0], dtype=carrier(node.output.dtype))]
        if node.op == "BitCast":
            y = g.apply(node, g.cast(inputs[0], dtype))[0]
            return [g.cast(y, carrier(y.dtype))]
        if dtype in (U32, U64) and not (kind.modular or kind.bilinear):
            return _on_bits(node, inputs, native)
        results = g.apply(node, *inputs)
        if kind.moves or kind.ordered or node.output.dtype != dtype:
            return results
        return [_wrapped(y, dtype) for y in results]

    carried = g.rewrite(graph, step=step, leaf=leaf)

    def leaving(y: Value, dtype: DType) -> Value:
        is_wider = dtype == U32 and dtype in boundary
        return g.cast(_unsigned_value(y, S64) if is_wider else y, boundary.get(dtype, dtype))

    def run(*inputs: Value) -> list[Value]:
        pairs = zip(inputs, carried.inputs, strict=True)
        results = g.inline(carried, *(g.cast(x, inner.dtype) for x, inner in pairs))
        return [leaving(y, old.dtype) for old, y in zip(graph.outputs, results, strict=True)]

    inputs = [Value(boundary.get(x.dtype, x.dtype), x.shape, name=x.name) for x in graph.inputs]
    return g.rebuild(carried, inputs, run)


def _wrapped(x: Value, dtype: DType) -> Value:
    if dtypes.bits(dtype) >= 32:
        return x
    low, high = dtypes.limits(dtype)
    return ((x - low) & (high - low)) + low if low else x & high


def _unsigned_value(bits: Value, dtype: DType) -> Value:
    """What a cast to `dtype` must start from, for bits that are to be read as unsigned."""
    half = dtypes.bits(bits.dtype) // 2
    if dtypes.is_float(dtype):
        wide = dtype if dtype == dtypes.F64 else dtypes.F32
        high, low = _shifted(bits, g.constant(half, bits.dtype)), bits & ((1 << half) - 1)
        return g.cast(high, wide) * 2.0**half + g.cast(low, wide)
    if dtype == PRED or dtypes.bits(dtype) <= 2 * half:
        return bits
    return g.cast(bits, S64) + g.Where(bits < 0, g.constant(1 << 32, S64), 0)


def _on_bits(node: Node, inputs: tuple[Value, ...], native: Collection[str]) -> Sequence[Value]:
    """The ops that read the top bit of an unsigned type."""
    dtype, (x, *others) = data_type(node), inputs
    if node.op in native:
        return [g.cast(g.apply(node, *(g.cast(x, dtype) for x in inputs))[0], x.dtype)]
    match node.op:
        case "ShiftRight":
            return [_shifted(x, *others)]
        case "Div":
            return [unsigned_quotient(x, *others)]
        case "Rem":
            return [x - unsigned_quotient(x, *others) * others[0]]
        case "Sign":
            return [g.cast(~g.Equal(x, 0), x.dtype)]
        case "Abs" | "Relu":
            return [x]
    assert g.arithmetic(node).ordered, node
    flip, indices = dtypes.limits(x.dtype)[0], node.traits.indices
    results = g.apply(node, *(x if i in indices else x + flip for i, x in enumerate(inputs)))
    return [y + flip if node.output.dtype == dtype else y for y in results]


def _shifted(x: Value, amount: Value) -> Value:
    """To the right, with zeros coming in."""
    return (x >> amount) & ((2 << (dtypes.bits(x.dtype) - 1 - amount)) - 1)
