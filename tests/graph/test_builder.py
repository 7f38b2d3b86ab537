"""What tracing shares, folds and leaves alone."""

import numpy as np
import pytest

from hlo2graph import graph as g
from hlo2graph.graph.evaluate import SMALL
from hlo2graph.hlo.dtypes import C64, F16, F32, PRED, S8, S32, S64, U8
from tests.graph.graphs import argument, ops, traced

BATCH = g.sizes.named("batch")


def test_equal_nodes_are_shared_unless_an_attribute_differs():
    graph = traced(lambda x: [g.Softmax(x, axis=axis) for axis in (0, 1, 0)], argument(2, 3))
    assert ops(graph) == ["Softmax", "Softmax"]
    assert graph.outputs[0] is graph.outputs[2]


def test_random_numbers_are_never_shared():
    graph = traced(lambda: [g.RandomUniform(shape=(2,), dtype=F32) for _ in range(2)])
    assert ops(graph) == ["RandomUniform", "RandomUniform"]


def test_a_branch_shares_the_nodes_around_it_but_not_those_of_the_other_branch():
    def function(p, x):
        outer = g.Exp(x)
        return [outer, *g.branch(p, lambda: [g.Sin(g.Exp(x))], lambda: [g.Sin(g.Exp(x))])]

    graph = traced(function, argument(dtype=PRED, name="p"), argument(3))
    assert ops(graph) == ["Exp", "If", "Sin", "Sin"]


@pytest.mark.parametrize(
    ("size", "name", "left"), [(SMALL, "", []), (SMALL + 1, "", ["Neg"]), (2, "weight", ["Neg"])]
)
def test_only_small_constants_without_a_name_are_folded(size, name, left):
    assert ops(traced(lambda: -g.constant(np.ones(size, F32), name=name))) == left


def test_an_empty_result_is_a_constant():
    graph = traced(g.Exp, argument(0, 3))
    assert not graph.nodes
    assert graph.outputs[0].const.shape == (0, 3)


def test_arithmetic_on_sizes_folds_into_sizes():
    def function(x):
        size = g.from_sizes(x.shape[0])
        assert g.to_sizes((size * 4 + 2) / 2) == (2 * BATCH + 1,)
        return [size >= 0, size < 5]

    always, depends = traced(function, argument(BATCH)).outputs
    assert always.const.item() is True
    assert depends.op == "Less"


def test_complex_numbers_exist_only_at_the_boundary():
    graph = traced(lambda z: g.Flip(z * z, axes=[0]), argument(3, dtype=C64))
    touching = [n.op for n in graph.nodes if any(x.dtype == C64 for x in (*n.inputs, *n.outputs))]
    assert touching == ["Real", "Imag", "Complex"]


@pytest.mark.parametrize(
    ("types", "casts"),
    [
        ((F16, F32, S32), 1),
        ((U8, S32, F32), 1),
        ((S64, S32, S8), 1),
        ((F32, F16, F32), 2),
        ((S8, U8, S32), 2),
        ((S64, S32, PRED), 2),
        ((S32, F32, S64), 2),
    ],
)
def test_casts_merge_only_if_the_first_loses_nothing_that_the_second_keeps(types, casts):
    graph = traced(lambda x: g.cast(g.cast(x, types[1]), types[2]), argument(3, dtype=types[0]))
    assert ops(g.rewrite(graph, g.merged_casts)) == ["Cast"] * casts
