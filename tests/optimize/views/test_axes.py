"""A view of any chain of moves holds what the chain does."""

import math
import random

import numpy as np

from hlo2graph import graph as g
from hlo2graph.graph import Graph, Value, sizes
from hlo2graph.hlo.dtypes import F32
from hlo2graph.optimize import Pass
from hlo2graph.optimize.simplify.constants import known
from hlo2graph.optimize.views.axes import View


def in_a_pass(function):
    """Views ask the running pass which values are private."""
    empty = Graph((), [], ())
    Pass("test", lambda graph: g.rebuild(graph, (), lambda: function() or ()))(empty)


def any_shape(choose, primes):
    shape = [1] * choose.randint(1, 5)
    for prime in primes:
        shape[choose.randrange(len(shape))] *= prime
    return shape


def test_the_moves_of_a_view_are_those_of_the_chain():
    primes, choose, seen_through = (2, 2, 2, 3, 3), random.Random(0), []

    def check():
        array = np.arange(math.prod(primes), dtype=F32).reshape(any_shape(choose, primes))
        y = x = g.constant(array, name="not folded")
        for _ in range(3):
            perm = choose.sample(range(y.rank), y.rank)
            shape = any_shape(choose, primes)
            y = g.Reshape(g.Transpose(y, perm=perm), shape=shape)
            array = array.transpose(perm).reshape(shape)
        view = View.of(y)
        np.testing.assert_array_equal(known(view.moved(view.source)), array, strict=True)
        seen_through.append(view.source is x)

    for _ in range(500):
        in_a_pass(check)
    assert sum(seen_through) > 100  # the other chains split an axis unevenly


def test_moves_that_cancel_give_an_equal_view_with_symbolic_sizes():
    def check():
        batch, length = sizes.named("batch"), sizes.named("length") + 1
        x = Value(F32, (batch, length, 8))
        heads = g.Transpose(g.Reshape(x, shape=(batch, length, 2, 4)), perm=(0, 2, 1, 3))
        back = g.Reshape(g.Transpose(heads, perm=(0, 2, 1, 3)), shape=x.shape)
        assert View.of(back) == View.of(x)
        assert View.of(g.Reshape(heads, shape=x.shape)) != View.of(x)

    in_a_pass(check)
