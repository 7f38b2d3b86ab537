"""The checker names each kind of fault, and the printer shows a graph."""

import pytest

from hlo2graph import graph as g
from hlo2graph.graph.checker import check
from hlo2graph.hlo.dtypes import F32, F64, S64
from tests.graph.graphs import argument, traced


def example():
    def function(x, n):
        start = g.Exp(x) * g.constant([1, 2], F32, "scale")
        return g.for_loop(g.to_sizes(n)[0], lambda _, total: [total + 0.5], [start])

    return traced(function, argument(g.sizes.named("batch"), 2), argument(dtype=S64, name="n"))


def leak(graph):
    graph.outputs = graph.nodes[-1].graphs[0].outputs


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda graph: graph.nodes.pop(0), "uses <Exp .* not defined"),
        (lambda graph: graph.nodes.pop(2), r"uses size\d+, which is not defined"),
        (leak, "an output uses <Add"),
        (lambda graph: graph.nodes.append(graph.nodes[0]), "twice"),
        (lambda graph: setattr(graph.nodes[0], "op", "Exp2"), "not a known op"),
        (lambda graph: setattr(graph.nodes[0].output, "dtype", F64), "but its op gives"),
        (lambda graph: setattr([*graph.walk()][-1].output, "shape", (2,)), "but its op gives"),
    ],
)
def test_a_fault_is_named(damage, message):
    check(graph := example())
    damage(graph)
    with pytest.raises(AssertionError, match=message):
        check(graph)


def test_the_printer_gives_a_line_for_each_node():
    graph = example()
    trips = graph.nodes[-1].attrs["trips"]
    assert g.to_text(graph).splitlines() == [
        "graph(%x: f32[batch,2], %n: s64[]):",
        "  %0: f32[batch,2] = Exp(%x)",
        "  %1: f32[batch,2] = Mul(%0, f32[2] scale)",
        f"  Bind(%n, defines=({trips},))",
        f"  %2: f32[batch,2] = For(%1, trips={trips})",
        "    graph(%3: s64[], %4: f32[batch,2]):",
        "      %5: f32[batch,2] = Add(%4, f32[] 0.5)",
        "      return %5",
        "  return %2",
    ]
