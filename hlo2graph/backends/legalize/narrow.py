"""Carries a narrow type in a wider one, rounding or wrapping after each step as the source does."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from hlo2graph import graph as g
from hlo2graph.graph import Graph, Node, Value, floats
from hlo2graph.graph.builder import is_small
from hlo2graph.hlo import dtypes
from hlo2graph.hlo.dtypes import BF16, F16, F32, F64, S32, DType

_HALVES = (F16, BF16)


def widen(
    graph: Graph,
    *,
    halves: Collection[DType] = (),
    round_halves: bool = True,
    casts: Collection[DType] = _HALVES,
    boundary: Collection[DType] = _HALVES,
) -> Graph:
    """Carry floats of 8 bits or fewer, and those of `halves`, in f32, and tiny ints in 8 bits.

    `casts` are the halves that the target can store and cast to, and `boundary` those that its
    inputs and outputs keep. Without `round_halves`, carried halves get float32's precision.
    """
    narrow = {*dtypes.TINY_FLOATS.values(), *dtypes.TINY_INTS.values(), *halves}
    if narrow.isdisjoint(x.dtype for x in (*graph.inputs, *graph.reads())):
        return graph

    def carrier(dtype: DType) -> DType:
        return dtype if dtype not in narrow else F32 if dtype == F16 else dtypes.at_boundary(dtype)

    def rounded(x: Value, dtype: DType) -> Value:
        if dtype not in narrow or (dtype in _HALVES and not round_halves):
            return g.cast(x, carrier(dtype))
        if dtypes.is_integer(dtype):
            return g.cast(_wrapped(g.cast(x, S32), dtype), carrier(dtype))
        if dtype in casts:
            return g.cast(g.cast(x, dtype), F32)
        return g.cast(floats.round_to(x if x.dtype == F64 else g.cast(x, F32), dtype), F32)

    def leaf(x: Value) -> Value:
        if x.dtype not in narrow:
            return x
        if x.const is None:
            return Value(carrier(x.dtype), x.shape, name=x.name)
        if x.dtype in casts and not is_small(x):
            return g.cast(x, F32)  # the file keeps the narrow weight
        return g.constant(x.const, carrier(x.dtype), x.name)

    def step(node: Node, inputs: tuple[Value, ...]) -> Sequence[Value] | None:
        if narrow.isdisjoint(x.dtype for x in (*node.inputs, *node.outputs)):
            return None
        if node.op == "Cast":
            return [rounded(inputs[0], node.output.dtype)]
        if node.op == "BitCast":
            source, dtype = node.inputs[0].dtype, node.output.dtype
            return [g.cast(_bitcast(inputs[0], source, dtype, narrow), carrier(dtype))]
        results = g.apply(node, *inputs)
        if g.arithmetic(node).exact:
            return results
        return [rounded(y, old.dtype) for old, y in zip(node.outputs, results, strict=True)]

    wide = g.rewrite(graph, step=step, leaf=leaf)

    def outside(dtype: DType) -> DType:
        return dtype if dtype in boundary else carrier(dtype)

    def run(*inputs: Value) -> list[Value]:
        entering = [
            g.cast(x, carrier(x.dtype)) if x.dtype == old.dtype else rounded(x, old.dtype)
            for old, x in zip(graph.inputs, inputs, strict=True)
        ]
        results = zip(graph.outputs, g.inline(wide, *entering), strict=True)
        return [g.cast(y, outside(old.dtype)) for old, y in results]

    return g.rebuild(
        wide, [Value(outside(x.dtype), x.shape, name=x.name) for x in graph.inputs], run
    )


def _wrapped(x: Value, dtype: DType) -> Value:
    low, count = dtypes.limits(dtype)[0], 1 << dtypes.bits(dtype)
    return g.Rem(g.Rem(x - low, count) + count, count) + low


def _bitcast(x: Value, source: DType, target: DType, narrow: Collection[DType]) -> Value:
    """`x` carries a value of `source`. The result carries one of `target`, in some wider type."""
    unsigned = dtypes.integer(max(dtypes.bits(source), 8), signed=False)
    if not dtypes.is_float(source):
        bits = g.cast(x, S32)
    elif source in narrow:
        bits = floats.to_bits(x, source)
    else:
        bits = g.BitCast(x, dtype=unsigned)
    count = 1 << dtypes.bits(source)
    if not dtypes.is_float(target):
        return _wrapped(g.cast(bits, S32), target)
    if target in narrow:
        return floats.from_bits(g.Rem(g.cast(bits, S32) + count, count), target)
    return g.BitCast(g.cast(bits, unsigned), dtype=target)
