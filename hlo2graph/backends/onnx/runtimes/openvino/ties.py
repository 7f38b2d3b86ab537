"""OpenVINO's TopK gives equal elements in any order. This asks it only about distinct keys."""

from __future__ import annotations

from hlo2graph import graph as g
from hlo2graph.graph import Size, Value, sizes
from hlo2graph.hlo.dtypes import S32

_ROOM = 1 << 30  # for a key in s32


def stable_top_k(x: Value, *, axis: int, k: Size, largest: bool) -> Value:
    loose = g.TopK(x, axis=axis, k=k, largest=largest)
    values, count = g.GatherElements(x, loose, axis=axis), x.shape[axis]
    if k == count:
        return _ties_in_order(values, loose, axis)
    # Of those that tie for the last place, the first ones are chosen.
    last = g.narrow(values, axis, sizes.maximum(k - 1, 0), k)
    places = g.positions(x.shape, axis, S32)
    key = g.Where(x > last if largest else x < last, places - count, places + count)
    chosen = g.TopK(g.Where(g.Equal(x, last), places, key), axis=axis, k=k, largest=False)
    order = stable_top_k(g.GatherElements(x, chosen, axis=axis), axis=axis, k=k, largest=largest)
    return g.GatherElements(chosen, order, axis=axis)


def _ties_in_order(values: Value, loose: Value, axis: int) -> Value:
    """Number the runs of equal values, and sort by the digits of that number and the position."""
    count = values.shape[axis]
    if count == 1:
        return loose

    def order_of(key: Value) -> Value:
        return g.TopK(key, axis=axis, k=count, largest=False)

    before = g.Gather(values, g.Max(g.Range(size=count) - 1, 0), axis=axis)
    runs = g.CumSum(g.cast(~g.Equal(values, before), S32), axis=axis)
    if isinstance(count, int) and count * count <= _ROOM:
        return g.GatherElements(loose, order_of(runs * count + g.cast(loose, S32)), axis=axis)
    places = g.positions(values.shape, axis, S32)
    base = g.as_value(_ROOM // sizes.maximum(count, 1), S32)

    def by_next_digit(left: Value, runs: Value, order: Value) -> list[Value]:
        step = order_of(g.Rem(runs, base) * count + places)
        return [left / base, *(g.GatherElements(y, step, axis=axis) for y in (runs / base, order))]

    runs = g.GatherElements(runs, order_of(g.cast(loose, S32)), axis=axis)
    start = [g.as_value(count, S32), runs, g.Expand(g.cast(places, loose.dtype), shape=loose.shape)]
    return g.while_loop(lambda left, *_: left > 0, by_next_digit, start)[2]
