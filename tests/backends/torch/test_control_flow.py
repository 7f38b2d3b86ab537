"""Random nests of loops and branches, against the same steps run directly in NumPy.

They try the passes that nest expressions, update variables in place of copies, and reuse names.
"""

import functools
import random

import numpy as np
import pytest
import torch

from hlo2graph import graph as g
from hlo2graph.hlo.dtypes import S64
from tests.support import export_graph


class Traced:
    for_loop, while_loop, branch = map(staticmethod, (g.for_loop, g.while_loop, g.branch))
    pick = staticmethod(lambda x, i: g.Gather(x, i, axis=0))
    first = staticmethod(lambda x: g.pick(x, 0, 0))
    total = staticmethod(lambda x: g.ReduceSum(x, axes=[0]))
    zero = g.constant(0, S64)

    @staticmethod
    def put(x, i, y):
        return g.DynamicUpdateSlice(x, g.unsqueeze(y, 0), i, axes=(0,))


class Direct:
    pick = staticmethod(np.take)
    first = staticmethod(lambda x: x[0])
    total = staticmethod(lambda x: x.sum(0))
    put = staticmethod(lambda x, i, y: np.where(np.arange(3) == i, y, x))
    branch = staticmethod(lambda condition, yes, no: yes() if condition else no())
    zero = 0

    @staticmethod
    def for_loop(trips, body, carried):
        steps = []
        for i in range(trips):
            *carried, last = body(i, *carried)
            steps.append(last)
        return [*carried, np.stack(steps)]

    @staticmethod
    def while_loop(condition, body, carried):
        while condition(*carried):
            carried = body(*carried)
        return carried


def block(ops, seed, values, counters, count, depth):
    """`count` results of some random steps on `values`. The seed alone decides the steps."""
    rng, values = random.Random(seed), list(values)
    for _ in range(rng.randrange(7)):
        values += step(ops, rng, tuple(values), counters, depth)
    return [rng.choice(values[-rng.choice([3, 6, 99]) :]) for _ in range(count)]


def step(ops, rng, values, counters, depth):
    a, b, *carried = rng.choices(values[-rng.choice([3, 99]) :], k=rng.randint(3, 5))
    i, seed, count = rng.choice(counters), rng.random(), len(carried)
    inner = functools.partial(block, ops, depth=depth - 1)

    def trip(i, *xs):
        return inner(seed, values + xs, (*counters, i), count + 1)

    def counted(n, *xs):
        return [n + 1, *inner(seed, values + xs, (*counters, n), count)]

    def arm(seed):
        return lambda: inner(seed, values, counters, count)

    match rng.randrange(8 if depth else 5):
        case 0 | 1:
            return [a * 3 - b]
        case 2:
            return [-(a ^ b) + i]
        case 3:
            return [a + ops.pick(b, 2 - i)]
        case 4:
            return [ops.put(a, i, ops.first(b))]
        case 5:
            *results, stacked = ops.for_loop(3, trip, carried)
            return [ops.total(stacked), *results]
        case 6:
            return ops.while_loop(lambda n, *_: n < 2, counted, [ops.zero, *carried])[1:]
    return ops.branch(ops.first(a) < ops.first(b), arm(seed), arm(seed + 1))


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("first_seed", range(0, 100, 50))
def test_random_control_flow(first_seed):
    for seed in range(first_seed, first_seed + 50):

        def program(ops, *xs, seed=seed):
            return block(ops, seed, xs, (ops.zero,), count=3, depth=3)

        inputs = [g.Value(S64, (3,), name=name) for name in "abc"]
        graph = g.rebuild(g.Graph((), [], ()), inputs, functools.partial(program, Traced))
        model = export_graph(graph, "torch")
        for arrays in np.random.default_rng(seed).integers(-9, 9, (3, 3, 3)):
            got = model(*torch.from_numpy(arrays.copy()))
            np.testing.assert_array_equal(got, program(Direct, *arrays), err_msg=f"seed {seed}")
