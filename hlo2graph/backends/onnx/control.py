"""ONNX's Loop and If."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from hlo2graph.backends.onnx.writer import Writer, X, spells
from hlo2graph.graph import Graph, Node, Size, Value
from hlo2graph.hlo.dtypes import PRED, S64

_TRIP, _GOING = Value(S64, ()), Value(PRED, ())
_ENDLESS = (1 << 63) - 1  # onnxruntime's shape inference needs a count of trips


@spells("While")
def while_(w: Writer, node: Node, *initial: X, graphs: tuple[Graph, ...], **_: Any) -> Sequence[X]:
    condition, body = graphs

    def test(carried: Sequence[X]) -> X:
        return w.scoped(lambda: w.run(condition, carried))[0]

    def step(_trip: X, _going: X, *carried: X) -> list[X]:
        results = w.run(body, carried)
        return [test(results), *results]

    first = test(initial)
    inner = w.subgraph([_TRIP, _GOING, *body.inputs], step, [_GOING, *body.outputs])
    return w.ops("Loop", [w.constant(_ENDLESS), first, *initial], len(initial), body=inner)


@spells("For")
def for_(w: Writer, node: Node, *initial: X, graphs: tuple[Graph], trips: Size) -> Sequence[X]:
    (body,) = graphs
    inner = w.subgraph(
        [_TRIP, _GOING, *body.inputs[1:]],
        lambda trip, going, *carried: [going, *w.run(body, [trip, *carried])],
        [_GOING, *body.outputs],
    )
    inputs = [w.scalar(trips), w.constant(True, bool), *initial]
    return w.ops("Loop", inputs, len(node.outputs), body=inner)


@spells("If")
def if_(w: Writer, node: Node, condition: X, *, graphs: tuple[Graph, ...], **_: Any) -> Sequence[X]:
    yes, no = (w.subgraph([], lambda arm=arm: w.run(arm, []), arm.outputs) for arm in graphs)
    return w.ops("If", [condition], len(node.outputs), then_branch=yes, else_branch=no)
