"""Spells products of one row and a large weight as onnxruntime's CPU runs them fastest.

Such a product, as in each step of a decoder, waits on memory. onnxruntime packs a constant matrix
on the right and reads it as one stream. It reads any other matrix four rows at a time, which is
faster if those rows are long. `python -m benchmarks.one_row` measures the limits below.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from hlo2graph import graph as g
from hlo2graph.graph import Graph, Node, Size, Value, sizes
from hlo2graph.hlo.dtypes import F32
from hlo2graph.optimize.driver import Rules
from hlo2graph.optimize.loops import loop_bodies
from hlo2graph.optimize.matching import swapped
from hlo2graph.optimize.simplify import constants, reshapes

# A processor reads ahead only within a page of memory, so each stream needs a page at least.
_PAGE = 4096 // 4  # floats
_MANY_INPUTS = _PAGE  # a thread reads whole rows of `w.T`
# Threads share each row of `w`. One thread and two gain from a page and a half each, and this
# leaves that much for each of the four that a small desktop has.
_MANY_OUTPUTS = 4 * _PAGE * 3 // 2
_LARGE = 1 << 17  # elements: a smaller weight fits a core's own cache, and waits on no memory

_FOLDING = Rules(constants.rules, reshapes.merging)


def unpack(graph: Graph) -> Graph:
    products = defaultdict(list)
    for node in graph.walk():
        if node.op in ("MatMul", "Gemm"):
            products[_stored(node)].append(node)
    chosen: set[Node] = set()
    for nodes in products.values():  # the prompt's product follows, so that one layout serves both
        one_way = len(set(map(_is_turned, nodes))) == 1
        if one_way and any(map(_gains, nodes)):
            chosen.update(nodes)

    def step(node: Node, inputs: tuple[Value, ...]) -> Sequence[Value] | None:
        if node not in chosen:
            return None
        x, w, *biases = inputs
        w = swapped(w) if node.attrs.get("transpose_b") else w
        spelling = _on_the_left if _is_at_least(x.shape[-1], _MANY_INPUTS) else _as_a_stack
        return [g.Reshape(spelling(x, w, *biases), shape=node.output.shape)]

    if not chosen:
        return graph
    return g.rewrite(loop_bodies.tidy(g.rewrite(graph, step=step)), _FOLDING)


def _stored(product: Node) -> Value:
    w = product.inputs[1]
    return w.inputs[0] if w.op == "Transpose" else w


def _is_turned(product: Node) -> bool:
    return (product.inputs[1].op == "Transpose") != product.attrs.get("transpose_b", False)


def _gains(product: Node) -> bool:
    x, y, w = product.inputs[0], product.output, _stored(product).const
    if w is None or w.ndim != 2 or w.size < _LARGE or w.dtype != F32:
        return False
    long_rows = _is_at_least(x.shape[-1], _MANY_INPUTS) or _is_at_least(y.shape[-1], _MANY_OUTPUTS)
    return long_rows and sizes.product(x.shape[:-1]) == 1


def _is_at_least(size: Size, limit: int) -> bool:
    return sizes.never_negative(size - limit)


def _on_the_left(x: Value, w: Value, *biases: Value) -> Value:
    """x @ w + b -> (w.T @ x.T + b.T).T."""
    x = swapped(g.grouped(x, range(x.rank - 1), [x.rank - 1]))
    if not biases:
        return swapped(swapped(w) @ x)
    return swapped(g.Gemm(swapped(w), x, g.unsqueeze(biases[0], 1), transpose_b=False))


def _as_a_stack(x: Value, w: Value, *biases: Value) -> Value:
    """x @ w + b -> x @ w[None] + b."""
    return sum(biases, x @ g.unsqueeze(w, 0))
