"""The layers of sequence models, by products and loops."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from hlo2graph import graph as g
from hlo2graph.graph import Value, sizes
from hlo2graph.graph.expansions.table import expands


@expands("Attention")
def attention(
    query: Value, key: Value, value: Value, *mask: Value, scale: float, cap: float
) -> Value:
    def by_key_head(x: Value) -> Value:
        rows = x.shape[1] // key.shape[1] * x.shape[2]
        return (
            x
            if x.shape[1] == key.shape[1]
            else g.Reshape(x, shape=(*key.shape[:2], rows, x.shape[3]))
        )

    scores = by_key_head(query) @ g.moveaxis(key, 2, 3)
    scores = (
        g.Tanh(scores * (scale / cap)) * cap if cap else scores if scale == 1 else scores * scale
    )
    masked = sum(mask, start=g.Reshape(scores, shape=(*query.shape[:3], key.shape[2])))
    weights = by_key_head(g.Softmax(masked, axis=3))
    return g.Reshape(weights @ value, shape=(*query.shape[:3], value.shape[3]))


@expands("RotaryEmbedding")
def rotary_embedding(x: Value, cos: Value, sin: Value, *, interleaved: bool) -> Value:
    """Each feature meets its partner by one Gather, so that all arithmetic is on whole rows."""
    (half,), last = sizes.static(cos.shape[2:]), 3 + interleaved
    pairs = g.Reshape(x, shape=(*x.shape[:3], *((half, 2) if interleaved else (2, half))))
    partners = g.Reshape(g.Gather(pairs, g.constant([1, 0]), axis=last), shape=x.shape)
    cos, sin = (
        g.Reshape(g.stack(both, last - 1), shape=(cos.shape[0], 1, *x.shape[2:]))
        for both in ((cos, cos), (-sin, sin))
    )
    return x * cos + partners * sin


def _recurrent(
    cell: Callable[..., list[Value]], xs: Value, *given: Value, direction: str
) -> list[Value]:
    """`cell` takes the projected input, `r` transposed, its bias, and the states."""

    def run(index: int, is_backward: bool) -> list[Value]:
        w, r, biases, *states = (g.narrow(x, 0, index, index + 1) for x in given)
        first, second = (g.narrow(biases, 1, i * r.shape[1], (i + 1) * r.shape[1]) for i in (0, 1))
        rows = g.Flip(xs, axes=[0] * is_backward) @ g.moveaxis(w, 1, 2) + first
        turned = g.moveaxis(r, 1, 2)

        def step(t: Value, *states: Value) -> list[Value]:
            new = cell(g.unsqueeze(g.Gather(rows, t, axis=0), 0), turned, second, *states)
            return [*new, new[0]]

        *last, steps = g.for_loop(xs.shape[0], step, states)
        return [g.Flip(steps, axes=[0] * is_backward), *last]

    ways = [False, True] if direction == "bidirectional" else [direction == "reverse"]
    return [g.Concat(*ys, axis=ys[0].rank - 3) for ys in zip(*map(run, (0, 1), ways), strict=True)]


def _gates(x: Value, count: int) -> list[Value]:
    width = x.shape[-1] // count
    return [g.narrow(x, x.rank - 1, i * width, (i + 1) * width) for i in range(count)]


def _lstm_cell(x: Value, r: Value, bias: Value, h: Value, c: Value) -> list[Value]:
    i, o, f, new = _gates(x + h @ r + bias, 4)
    c = g.Sigmoid(f) * c + g.Sigmoid(i) * g.Tanh(new)
    return [g.Sigmoid(o) * g.Tanh(c), c]


expands("LSTM")(partial(_recurrent, _lstm_cell))


@expands("GRU")
def gru(*inputs: Value, direction: str, late_reset: bool) -> list[Value]:
    def cell(x: Value, r: Value, bias: Value, h: Value) -> list[Value]:
        given, own = _gates(x, 3), _gates(h @ r + bias, 3)
        keep, reset = (g.Sigmoid(given[i] + own[i]) for i in (0, 1))
        past = reset * own[2] if late_reset else (reset * h) @ _gates(r, 3)[2] + _gates(bias, 3)[2]
        return [(1 - keep) * g.Tanh(given[2] + past) + keep * h]

    return _recurrent(cell, *inputs, direction=direction)


@expands("RaggedMatMul")
def ragged_product(x: Value, w: Value, counts: Value) -> Value:
    """In static shapes, so each matrix meets every row."""
    ends, rows = g.CumSum(counts, axis=0), g.positions(x.shape, 0)

    def fill(group: Value, result: Value) -> list[Value]:
        start, end = (g.Gather(y, group, axis=0) for y in (ends - counts, ends))
        return [g.Where((start <= rows) & (rows < end), x @ g.Gather(w, group, axis=0), result)]

    return g.for_loop(w.shape[0], fill, [g.full((x.shape[0], w.shape[2]), 0, x.dtype)])[0]
