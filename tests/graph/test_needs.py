import numpy as np
import pytest

from hlo2graph import graph as g
from hlo2graph.graph import Value, contracts, needs
from hlo2graph.graph.needs import Need
from hlo2graph.hlo.dtypes import F32, S32

WEIGHTS = g.constant(np.random.default_rng(0).normal(size=(4, 4)), F32)


def norm(x):
    return x * g.Rsqrt(g.ReduceMean(x * x, axes=[1], keepdims=True) + 1e-12)


def on_the_second_trip(x):
    return g.for_loop(3, lambda _, a, b: [b, x], [WEIGHTS, WEIGHTS])[0]


def in_a_condition(x):
    return g.while_loop(lambda y: g.Log(g.ReduceSum(y, axes=[0, 1])) < 1, lambda y: [y + y], [x])[0]


def in_a_branch(x):
    return g.branch(Value(np.dtype(bool), ()), lambda: [WEIGHTS], lambda: [-x])[0]


CASES = {
    "an output": (lambda x: x, Need.NONE, Need.ALL),
    "a logarithm": (g.Log, Need.TAILS | Need.RANGE, Need.SIGN),
    "a divisor": (lambda x: 2 / x, Need.TAILS | Need.SIGN, Need.SAME),
    "a large factor": (lambda x: x * 1e6, Need.TAILS, Need.RANGE),
    "a tiny shift": (lambda x: g.Log(x + 1e-9), Need.TAILS, Need.SIGN),
    "a shift": (lambda x: g.Log(1 - x), Need.RANGE, Need.TAILS),
    "an exponential": (lambda x: g.Log(g.Exp(x)), Need.NONE, Need.ALL),
    "a sum": (lambda x: g.Log(g.ReduceSum(x, axes=[0])), Need.TAILS, Need.SIGN),
    "a product": (lambda x: g.Log(x @ WEIGHTS), Need.TAILS, Need.EXACT),
    "a loop": (lambda x: g.Log(on_the_second_trip(x)), Need.TAILS, Need.SIGN),
    "a loop's condition": (in_a_condition, Need.TAILS, Need.SIGN),
    "a branch": (lambda x: g.Acos(in_a_branch(x)), Need.RANGE, Need.TAILS),
    "an integer": (lambda x: g.cast(x, S32), Need.EXACT, Need.SAME),
    "a comparison": (lambda x: g.Exp(x) < g.Cos(x), Need.SAME, Need.TAILS),
    "its own maximum": (lambda x: x < g.ReduceMax(x, axes=[0]), Need.EXACT, Need.SAME),
    "an op without a row": (lambda x: g.Atan2(x, WEIGHTS), ~Need.SAME, Need.SAME),
    "a network's choice": (lambda x: g.ArgMax(x @ WEIGHTS, axis=1), Need.NONE, Need.ALL),
    "a network's embedding": (lambda x: 1 / norm(x @ WEIGHTS), Need.NONE, Need.ALL),
}


@pytest.mark.parametrize("name", CASES)
def test_what_a_consumer_needs(name):
    consumer, needed, spared = CASES[name]
    with g.building():
        graph = g.trace(lambda x: [consumer(x)], [Value(F32, (4, 4))])
    found = needs.needs_in(graph)[graph.inputs[0]]
    assert needed in found
    assert not spared & found


def test_the_tables_name_only_ops():
    assert {*needs._DEMANDS, *contracts.FUSED} <= {*g.OPS}
