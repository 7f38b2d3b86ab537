"""The sweep that every pass is made of."""

from hlo2graph import graph as g
from hlo2graph.graph.checker import check
from hlo2graph.hlo.dtypes import F32, F64, S64
from tests.graph.graphs import argument, ops, traced


def renaming(**new):
    return lambda node: g.OPS[new[node.op]](*node.inputs) if node.op in new else None


def looped(x):
    return g.for_loop(3, lambda _, total: [total + g.Sin(x)], [x])


def test_a_rule_sees_the_nodes_that_it_makes_and_the_old_graph_stays():
    graph = traced(g.Sin, argument(3))
    assert ops(g.rewrite(graph, renaming(Sin="Cos", Cos="Tan"))) == ["Tan"]
    assert ops(graph) == ["Sin"]


def test_nodes_that_become_equal_are_shared_and_dead_ones_dropped():
    graph = traced(lambda x: g.Sin(x) + g.Cos(x), argument(3))
    assert ops(g.rewrite(graph, renaming(Sin="Cos"))) == ["Cos", "Add"]
    first = g.rewrite(graph, lambda node: node.inputs[0] if node.op == "Add" else None)
    assert ops(first) == ["Sin"]


def test_a_rule_reaches_into_loops():
    result = g.rewrite(traced(looped, argument(3)), renaming(Sin="Cos"))
    check(result)
    assert ops(result) == ["For", "Cos", "Add"]


def test_a_step_sees_each_old_node_once():
    def twice(node, inputs):
        return g.apply(node, *g.apply(node, *inputs))

    assert ops(g.rewrite(traced(g.Sin, argument(3)), step=twice)) == ["Sin", "Sin"]


def test_a_new_type_of_a_leaf_reaches_the_values_that_a_loop_carries():
    result = g.rewrite(traced(looped, argument(3)), leaf=lambda x: argument(3, dtype=F64))
    check(result)
    assert {y.dtype for node in result.walk() for y in node.outputs} == {F64}


def test_uses_pass_to_a_replacement_and_are_none_for_what_a_rule_makes():
    def function(x):
        y = g.Sin(x)
        return [g.Exp(y), y * y]

    uses = {}

    def rule(node):
        uses[node.op] = g.uses(node.inputs[0])
        return g.Cos(-node.inputs[0]) if node.op == "Sin" else None

    g.rewrite(traced(function, argument(3)), rule)
    assert uses == {"Sin": 1, "Neg": 1, "Cos": 0, "Exp": 3, "Mul": 3}


def test_a_size_keeps_the_node_that_defines_it_alive():
    def function(n):
        g.to_sizes(n + 1)
        return g.full(g.to_sizes(n), 0, F32)

    assert ops(traced(function, argument(dtype=S64))) == ["Bind", "Expand"]


def test_a_long_chain_needs_no_deep_stack():
    def function(x):
        for _ in range(3000):
            x = g.Sin(x)
        return x

    assert ops(g.rewrite(traced(function, argument(3)), renaming(Sin="Cos"))) == ["Cos"] * 3000
