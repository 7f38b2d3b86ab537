"""A scan over the standard LSTM cell, with constant weights -> LSTM."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np

from hlo2graph import graph as g
from hlo2graph.graph import Graph, Node, Value
from hlo2graph.hlo.dtypes import F32
from hlo2graph.optimize.driver import Rules, gave_up, may_fuse
from hlo2graph.optimize.loops.scans import own_values, scanned
from hlo2graph.optimize.matching import either, padded, stripped
from hlo2graph.optimize.simplify.constants import known

rules = Rules()

_DEEPEST_GATE = 8


@dataclass
class Affine:
    """`sum(x @ matrix for x, matrix in terms.items()) + bias`"""

    terms: dict[Value, np.ndarray]
    bias: np.ndarray


def _bare(x: Value) -> Value:
    """Without the reshape that makes a vector a row, or a row a vector."""
    same = x.op == "Reshape" and stripped(x.inputs[0].shape) == stripped(x.shape)
    return x.inputs[0] if same else x


def _argument(x: Value, op: str) -> Value | None:
    return _bare(x).inputs[0] if _bare(x).op == op else None


def _gated(product: Value) -> list[tuple[Value, Value]]:
    """Each way to read a value as `sigmoid(gate) * other`."""
    pairs = [(_argument(gate, "Sigmoid"), other) for gate, other in either(_bare(product), "Mul")]
    return [(gate, _bare(other)) for gate, other in pairs if gate is not None]


def _gates(c: Value, new_h: Value, new_c: Value) -> list[Value] | None:
    """What goes into the input, output, forget and cell activations."""
    for output, squashed in _gated(new_h):
        if (state := _argument(squashed, "Tanh")) is None or _bare(state) is not _bare(new_c):
            continue
        for kept, added in either(_bare(new_c), "Add"):
            forget = next((gate for gate, other in _gated(kept) if other is c), None)
            for gate, other in _gated(added):
                if forget is not None and (cell := _argument(other, "Tanh")) is not None:
                    return [gate, output, forget, cell]
    return None


def _affine(y: Value, depth: int = _DEEPEST_GATE) -> Affine | None:
    y = _bare(y)
    width = y.shape[-1] if y.rank else None
    if depth == 0:
        return gave_up(y, "steps into a gate", _DEEPEST_GATE)
    if not isinstance(width, int):
        return None
    if y.op == "MatMul" and (matrix := known(y.inputs[1])) is not None and matrix.ndim == 2:
        x = _bare(y.inputs[0])
        parts = x.inputs if x.op == "Concat" and x.attrs["axis"] == x.rank - 1 else (x,)
        blocks = np.split(matrix, np.cumsum([part.shape[-1] for part in parts])[:-1])
        terms = dict(zip(map(_bare, parts), blocks, strict=True))
        return Affine(terms, np.zeros(width, F32)) if len(terms) == len(parts) else None
    if y.op == "Slice" and y.shape[:-1] == y.inputs[0].shape[:-1]:
        cut = slice(*(y.attrs[name][-1] for name in ("starts", "stops", "steps")))
        if (whole := _affine(y.inputs[0], depth - 1)) is None or not isinstance(cut.start, int):
            return None
        return Affine({x: matrix[:, cut] for x, matrix in whole.terms.items()}, whole.bias[cut])
    for a, b in either(y, "Add"):
        if a.shape[-1:] != (width,) or (first := _affine(a, depth - 1)) is None:
            continue
        if (bias := known(b)) is not None and stripped(b.shape) in ((), (width,)):
            return Affine(first.terms, first.bias + bias.reshape(-1))
        second = _affine(b, depth - 1) if b.shape[-1:] == (width,) else None
        if second and first.terms.keys().isdisjoint(second.terms):
            return Affine(first.terms | second.terms, first.bias + second.bias)
        return None
    return None


@rules.on("For")
def lstm(node: Node) -> list[Value] | None:
    """c = sigmoid(f) * c + sigmoid(i) * tanh(g) and h = sigmoid(o) * tanh(c), on each trip."""
    if len(node.inputs) > 3:  # h, c, and in Keras the last output
        return None
    body = g.prune(node.graphs[0])
    initial = dict(zip(body.inputs[1:], node.inputs, strict=True))
    for position, c in enumerate(initial):
        if not (gates := _cell(body, position, c)):
            continue
        for x, h in itertools.permutations(gates[0].terms):
            if h not in initial or h is c or h.shape != c.shape:
                continue
            xs = scanned(x, node, own_values(body))
            if xs is not None and stripped(x.shape[:-1]) == stripped(c.shape[:-1]):
                w, r = (np.concatenate([gate.terms[y].T for gate in gates]) for y in (x, h))
                bias = np.concatenate([gate.bias for gate in gates])
                steps, last_h, last_c = _fused(xs, w, r, bias, initial[h], initial[c])
                results = [last_c if y is c else last_h for y in initial]
                pairs = itertools.zip_longest(node.outputs, results, fillvalue=steps)
                return [g.Reshape(y, shape=old.shape) for old, y in pairs]
    return None


def _cell(body: Graph, position: int, c: Value) -> list[Affine] | None:
    """The gates as functions of the same two values, if the body gives only a new c and a new h."""
    others = {_bare(y) for i, y in enumerate(body.outputs) if i != position}
    if len(others) != 1 or c.dtype != F32 or c.rank not in (1, 2) or not may_fuse(c, "LSTM"):
        return None
    arguments = _gates(c, others.pop(), body.outputs[position]) or []
    whole = [y for y in arguments if stripped(y.shape) == stripped(c.shape)]
    gates = [gate for y in whole if (gate := _affine(y))]
    if len(gates) != 4 or len(gates[0].terms) != 2:
        return None
    return gates if all(gate.terms.keys() == gates[0].terms.keys() for gate in gates) else None


def _fused(
    xs: Value, w: np.ndarray, r: np.ndarray, bias: np.ndarray, h: Value, c: Value
) -> tuple[Value, ...]:
    """ONNX wants a batch axis, an axis for the direction, and a second bias."""
    state = padded(c.shape, 3)
    xs = g.Reshape(xs, shape=(xs.shape[0], state[1], xs.shape[-1]))
    weights = (g.constant(array[None]) for array in (w, r, np.pad(bias, (0, len(bias)))))
    return g.LSTM(xs, *weights, *(g.Reshape(y, shape=state) for y in (h, c)))
