"""The layers of sequence models: attention, recurrent cells and experts."""

from __future__ import annotations

from typing import Literal, TypeAlias

from hlo2graph.graph.builder import emit, emit_many
from hlo2graph.graph.core import Value
from hlo2graph.graph.table import op

Direction: TypeAlias = Literal["forward", "reverse", "bidirectional"]


@op()
def Attention(
    query: Value, key: Value, value: Value, *mask: Value, scale: float, cap: float = 0.0
) -> Value:
    """`Softmax(query @ key.T * scale + mask) @ value`, each [batch, head, position, feature].

    A run of the query's heads may share each of the others'. With a `cap`, the scaled product
    becomes `cap * Tanh(product / cap)` before the mask is added. The mask's last two axes are
    whole. A row of it with nothing above the lowest float gives any value.
    """
    shape = (*query.shape[:-1], value.shape[-1])
    return emit("Attention", [query, key, value, *mask], query.dtype, shape, scale=scale, cap=cap)


@op()
def RotaryEmbedding(x: Value, cos: Value, sin: Value, *, interleaved: bool) -> Value:
    """Turn pairs of features of [batch, head, position, feature], by [batch, position, pair].

    A pair is one feature of each half, or with `interleaved` two neighbours.
    """
    return emit("RotaryEmbedding", [x, cos, sin], x.dtype, x.shape, interleaved=interleaved)


@op()
def LSTM(
    xs: Value, w: Value, r: Value, bias: Value, h: Value, c: Value, *, direction: Direction
) -> tuple[Value, ...]:
    """ONNX's LSTM over [time, batch, feature], in its shapes and its gate order, iofc."""
    types = [(xs.dtype, shape) for shape in ((xs.shape[0], *h.shape), h.shape, c.shape)]
    return emit_many("LSTM", [xs, w, r, bias, h, c], types, direction=direction)


@op()
def GRU(
    xs: Value, w: Value, r: Value, bias: Value, h: Value, *, direction: Direction, late_reset: bool
) -> tuple[Value, ...]:
    """ONNX's GRU, with the gates zrh. `late_reset` is its `linear_before_reset`."""
    types = [(xs.dtype, shape) for shape in ((xs.shape[0], *h.shape), h.shape)]
    return emit_many("GRU", [xs, w, r, bias, h], types, direction=direction, late_reset=late_reset)


@op(indices=[2])
def RaggedMatMul(x: Value, w: Value, counts: Value) -> Value:
    """Runs of the rows of `x`, each times its own matrix of `w`, which holds a static number.

    The s64 `counts` add up to all rows. The last is of the rows that are left, which give zeros.
    """
    return emit("RaggedMatMul", [x, w, counts], x.dtype, (x.shape[0], w.shape[2]))
