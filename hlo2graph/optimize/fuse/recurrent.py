"""A scan over the standard LSTM cell or GRU cell -> LSTM or GRU."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from hlo2graph import graph as g
from hlo2graph.graph import Node, Value
from hlo2graph.hlo.dtypes import F32
from hlo2graph.optimize.driver import Rules, may_fuse
from hlo2graph.optimize.fuse.gates import Affine, affine, as_rows
from hlo2graph.optimize.loops.scans import scanned
from hlo2graph.optimize.matching import either
from hlo2graph.optimize.simplify.constants import stored
from hlo2graph.optimize.views.arithmetic import monomial, multiplied_out
from hlo2graph.optimize.views.axes import View

rules = Rules()


@dataclass
class Cell:
    """The gates, in ONNX's order. `states` has h, and then c, each with its next value."""

    op: str
    states: dict[View, View]
    gates: Sequence[Affine | None]
    late_bias: Value | None = None  # of a GRU's last product with h, if the reset comes after it


@rules.on("For")
def recurrent(node: Node) -> list[Value] | None:
    """A cell carries its states, and in Keras its last output too. It may yield only h."""
    body = g.prune(node.graphs[0])
    if not 0 < len(node.inputs) <= 3 or not any(inner.op == "Sigmoid" for inner in body.nodes):
        return None
    old, new = ([*filter(None, map(as_rows, ys))] for ys in (body.inputs[1:], body.outputs))
    if (len(old), len(new)) != (len(node.inputs), len(body.outputs)):
        return None
    own, steps = body.own_values(), dict(zip(old, new, strict=False))
    for cell in itertools.chain(_lstms(steps, own), _grus(steps, own)):
        new_h, *new_c = cell.states.values()
        if not set(new[: len(old)]) <= {new_h, *new_c} or set(new[len(old) :]) - {new_h}:
            continue
        initial = [node.inputs[old.index(state)] for state in cell.states]
        if results := _fused(cell, node, own, initial):
            last = dict(zip(cell.states.values(), results[1:], strict=True))
            found = [last[y] if i < len(old) else results[0] for i, y in enumerate(new)]
            return [g.Reshape(y, shape=z.shape) for y, z in zip(found, node.outputs, strict=True)]
    return None


def _curves(terms: dict[frozenset[View], float], op: str) -> set[View]:
    return {x for factors in terms for x in factors if x.op == op}


def _lstms(steps: dict[View, View], own: set[Value]) -> Iterator[Cell]:
    """c = sigmoid(f) * c + sigmoid(i) * tanh(g), and h = sigmoid(o) * tanh(c)."""
    for h, c in itertools.permutations(steps, 2):
        memory, output = multiplied_out(steps[c]), multiplied_out(steps[h])
        pairs = itertools.permutations(_curves(memory, "Sigmoid"), 2)
        choices = (
            pairs,
            _curves(memory, "Tanh"),
            _curves(output, "Sigmoid"),
            _curves(output, "Tanh"),
        )
        for (i, f), new, o, squashed in itertools.product(*choices):
            wanted = {monomial(f, c): 1, monomial(i, new): 1}, {monomial(o, squashed): 1}
            if (memory, output) == wanted and squashed.inputs[0] == steps[c]:
                gates = [affine(gate.inputs[0], own) for gate in (i, o, f, new)]
                yield Cell("LSTM", {h: steps[h], c: steps[c]}, gates)


def _grus(steps: dict[View, View], own: set[Value]) -> Iterator[Cell]:
    """h = z * h + (1 - z) * tanh(n), or with z and 1 - z exchanged."""
    for h, after in steps.items():
        blend = multiplied_out(after)
        for z, new in itertools.product(_curves(blend, "Sigmoid"), _curves(blend, "Tanh")):
            for kept, other in ((h, new), (new, h)):
                if blend != {monomial(z, kept): 1, monomial(other): 1, monomial(z, other): -1}:
                    continue
                update = affine(z.inputs[0], own)
                for reset, candidate, late_bias in _candidates(new.inputs[0], h, own):
                    gates = [
                        update if kept is h else update and -update,
                        affine(reset, own),
                        candidate,
                    ]
                    yield Cell("GRU", {h: after}, gates, late_bias)


def _candidates(
    y: View, h: View, own: set[Value]
) -> Iterator[tuple[View, Affine | None, Value | None]]:
    """The reset gate scales h before its product, or that product and a bias of its own."""
    whole = affine(y, own)
    for x, matrix in whole.terms.items() if whole else ():
        for reset, same in _gated(x):
            if whole and same == h:
                others = Affine({z: m for z, m in whole.terms.items() if z != x}, whole.bias)
                yield reset, others.plus(Affine({h: matrix}, g.constant(0, F32))), None
    addends = [x for z in y.inputs for x in (z.inputs if z.op == "Add" else [z])]
    for i, x in enumerate(addends if y.op == "Add" else ()):
        for reset, inner in _gated(x):
            if (late := affine(inner, own)) and [*late.terms] == [h]:
                total: Affine | None = Affine(late.terms, g.constant(0, F32))
                for other in addends[:i] + addends[i + 1 :]:
                    total = total and total.plus(affine(other, own))
                yield reset, total, late.bias


def _gated(y: View) -> list[tuple[View, View]]:
    """Each way to read `y` as `sigmoid(gate) * other`."""
    return [(gate.inputs[0], other) for gate, other in either(y, "Mul") if gate.op == "Sigmoid"]


def _fused(cell: Cell, node: Node, own: set[Value], initial: list[Value]) -> Sequence[Value] | None:
    """ONNX wants an axis for the direction, and a second bias."""
    h, gates = next(iter(cell.states)), [gate for gate in cell.gates if gate]
    inputs = {x for gate in gates for x in gate.terms} - {h}
    if len(gates) < len(cell.gates) or len(inputs) != 1 or any(len(z.terms) != 2 for z in gates):
        return None
    (x,) = inputs
    if x.is_reordered or x.constant_axes or (xs := scanned(x.source, node, own)) is None:
        return None
    if not all(y.dtype == F32 and may_fuse(y, cell.op) for y in node.outputs):
        return None
    w, r = (g.Concat(*(gate.terms[y] for gate in gates), axis=0) for y in (x, h))
    zeros = [g.full(h.shape[1:], 0, F32)] * len(gates)
    second = zeros if cell.late_bias is None else [*zeros[1:], cell.late_bias]
    bias = g.Concat(*(gate.bias for gate in gates), *second, axis=0)
    operands = [
        g.Reshape(xs, shape=(xs.shape[0], *x.shape)),
        *(stored(g.unsqueeze(y, 0)) for y in (w, r, bias)),
        *(g.Reshape(y, shape=(1, *h.shape)) for y in initial),
    ]
    attrs = {"late_reset": cell.late_bias is not None} if cell.op == "GRU" else {}
    results: Sequence[Value] = g.OPS[cell.op](*operands, direction="forward", **attrs)
    return results
