"""The shared passes, for made-up targets. NumPy runs what they leave, and XLA is the judge."""

import jax
import numpy as np
import pytest
from jax import lax

from hlo2graph import graph as g
from hlo2graph.backends.legalize import data_type, legalize, widen
from hlo2graph.errors import ConversionError
from hlo2graph.graph.checker import check
from hlo2graph.hlo import dtypes
from hlo2graph.hlo.dtypes import BF16, F16, F32, F64, S8, S32, S64, U8, U32, U64
from tests.graph.graphs import argument, folded, ops, traced, traced_on

CASTS = {"Cast": dtypes.BY_NAME.values()}


def edges(dtype):
    low, high = dtypes.limits(dtype)
    return np.array([low, high, high - 1, 3], dtype), np.array([high, 2, high, 7], dtype)


def assert_computes(graph, function, *arrays):
    check(graph)
    with jax.enable_x64():
        expected = np.asarray(function(*arrays))
    (found,) = folded(graph, *arrays)
    np.testing.assert_array_equal(found.astype(expected.dtype), expected)


@pytest.mark.parametrize(
    ("name", "function", "dtype", "available", "chosen"),
    [
        ("Mul", lax.mul, U32, [S8, S32, S64], S32),  # the same low bits
        ("Div", lax.div, U32, [S8, S32, S64], S64),  # the same values
        ("Max", lax.max, U8, [S8, S32], S32),
        ("Max", lax.max, U64, [S64], S64),  # the same order, with an offset
        ("Less", lax.lt, U64, [S64], S64),
    ],
)
def test_an_op_is_computed_in_a_type_that_gives_its_result(
    name, function, dtype, available, chosen
):
    graph = traced_on(g.OPS[name], *edges(dtype))
    legal = legalize(graph, "it", CASTS | {"Add": [S64], name: available})
    assert [data_type(node) for node in legal.nodes if node.op == name] == [chosen]
    assert_computes(legal, function, *edges(dtype))


def test_indices_keep_their_type():
    graph = traced(lambda x: g.Gather(x, x, axis=0), argument(3, dtype=S32))
    legal = legalize(graph, "it", CASTS | {"Gather": [S64]})
    assert [x.dtype for x in legal.nodes[1].inputs] == [S64, S32]


@pytest.mark.parametrize(("reduction", "chosen"), [("set", S32), ("Add", S32), ("Max", S64)])
def test_a_scatter_takes_the_type_that_its_reduction_needs(reduction, chosen):
    def function(x, rows):
        return g.ScatterRows(x, rows, x, reduction=reduction, unique=False)

    graph = traced(function, argument(3, dtype=U32), argument(3, dtype=S64))
    legal = legalize(graph, "it", CASTS | {"ScatterRows": [S32, S64]})
    assert [data_type(node) for node in legal.nodes if node.op != "Cast"] == [chosen]


def test_expansions_are_expanded_in_turn():
    legal = legalize(traced(g.Rsqrt, argument(3)), "it", {"Sqrt": [F32], "Div": [F32]})
    assert ops(legal) == ["Sqrt", "Div"]


def test_everything_that_is_missing_is_named_and_no_float_is_narrowed():
    graph = traced(lambda x: g.Sin(g.Exp(x)), argument(3, dtype=F64))
    with pytest.raises(ConversionError, match=r"no way to write:\s+Exp in f64\s+Sin in f64"):
        legalize(graph, "it", CASTS | {"Exp": [F32]})


@pytest.mark.parametrize("name", ["f16", "bf16", "f8e4m3fn", "s4", "u4"])
def test_a_carried_type_rounds_after_each_step(name):
    dtype = dtypes.BY_NAME[name]
    a, b = (np.float32(x).astype(dtype) for x in ([1.1, 7.3, 5.7, 3.3], [6.9, 5.1, 2.7, 7.7]))
    graph = traced_on(lambda a, b: a * b + a, a, b)
    wide = widen(graph, halves=[F16, BF16], casts=[], boundary=[])
    assert dtype not in {x.dtype for x in wide.reads()}
    carried = (x.astype(wide.inputs[0].dtype) for x in (a, b))
    (found,) = folded(wide, *carried)
    np.testing.assert_array_equal(found, np.asarray(lax.add(lax.mul(a, b), a)).astype(found.dtype))


@pytest.mark.parametrize(
    ("function", "rounds", "casts"),
    [
        (g.Exp, True, 4),
        (g.Exp, False, 2),
        (g.Abs, True, 2),
        (lambda x: g.Flip(x, axes=[0]), True, 2),
    ],
)
def test_only_ops_that_round_are_followed_by_casts(function, rounds, casts):
    graph = traced(lambda x: g.Relu(function(x)), argument(3, dtype=F16))
    assert ops(widen(graph, halves=[F16], round_halves=rounds)).count("Cast") == casts
