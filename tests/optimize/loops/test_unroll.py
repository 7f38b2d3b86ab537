"""Short loops become their trips, within a budget."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import hlo2graph
from hlo2graph.parity import runners
from tests.support import as_module, op_counts


def running(xs, reverse=False):
    return lax.scan(lambda c, x: (jnp.tanh(c + x), c * x), xs[0], xs, reverse=reverse)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(("trips", "loops"), [(1, 0), (2, 0), (16, 0), (17, 1)])
def test_a_short_scan_is_unrolled(ops, normal, trips, loops, reverse):
    assert ops(lambda xs: running(xs, reverse), normal(trips, 3))["Loop"] == loops


def test_a_loop_of_large_arrays_with_nothing_to_fold_stays(ops, normal):
    def function(x):
        return lax.fori_loop(0, 3, lambda _, x: jnp.cos(x), x)

    assert [ops(function, normal(size))["Loop"] for size in (10, 10_000)] == [0, 1]


def test_nested_loops_stay_within_the_budget(ops, normal):
    def nest(depth, x):
        if depth == 0:
            return jnp.cos(x)
        return lax.fori_loop(0, 8, lambda i, x: nest(depth - 1, x) + i, x)

    counts = ops(lambda x: nest(5, x), normal(2))
    assert 0 < counts["Loop"] < 5
    assert counts.total() < 1100


def test_many_loops_add_a_bounded_number_of_nodes(optimized, normal):
    @jax.jit
    def loop(x):
        def body(i, x):
            for _ in range(50):
                x = jnp.cos(x)
            return x + i

        return lax.fori_loop(0, 16, body, x)

    def function(x):
        for _ in range(14):
            x = loop(x)
        return x

    assert [node.op for node in optimized(function, normal(2)).nodes] == ["For"] * 14


def test_a_scan_stays_where_weights_are_trained(optimized, normal):
    graph = optimized(running, normal(3, 3), keep_weights=True)
    assert "For" in {node.op for node in graph.nodes}


def test_each_trip_draws_its_own_random_numbers():
    def function(low):
        return lax.scan(lambda c, _: (c + 1, lax.rng_uniform(low, 1.0, (4,))), 0.0, length=3)[1]

    model = hlo2graph.convert(as_module(function, np.float32(0)))
    assert "Loop" not in op_counts(model)
    assert len(np.unique(runners.load(model)([np.array(0, np.float32)])[0])) == 12
