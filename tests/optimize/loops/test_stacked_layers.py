"""A scan over stacked weights becomes its layers."""

import jax.numpy as jnp
import pytest
from jax import lax

import hlo2graph
from tests.support import assert_matches_xla, op_counts

LAYERS = 20  # more than a loop is unrolled for just because it is short


@pytest.mark.parametrize("reverse", [False, True])
def test_each_layer_has_its_own_constant_which_two_scans_share(normal, reverse):
    weights, biases = normal(LAYERS, 64, 64) / 8, normal(LAYERS, 64)

    def layer(x, given):
        w, bias, cache = given
        y = jnp.tanh(x @ w + bias + cache)
        return y, y

    def function(x, caches):
        def run(x, _=None):
            return lax.scan(layer, x, (weights, biases, caches), reverse=reverse)

        x, ys = run(x)
        return lax.scan(run, x, length=LAYERS)[0], ys

    inputs = normal(3, 64), normal(LAYERS, 3, 64)
    model = assert_matches_xla(hlo2graph.from_jax(function, *inputs), *inputs, atol=1e-4)
    counts, shapes = op_counts(model), [tuple(x.dims) for x in model.graph.initializer]
    assert (counts["Loop"], counts["Gemm"], counts["ScatterND"]) == (1, 2 * LAYERS, 0)
    assert shapes.count((64, 64)) == LAYERS and weights.shape not in shapes


def test_a_filter_with_small_matrices_stays_a_loop(ops, normal):
    steps = normal(100, 2, 2) / 2
    assert "Loop" in ops(lambda x: lax.scan(lambda x, a: (a @ x, x), x, steps), normal(2))


def test_a_scan_over_constant_data_stays_a_loop(ops, normal):
    data, w = normal(LAYERS, 64, 64), normal(64, 64) / 8
    assert "Loop" in ops(
        lambda h: lax.scan(lambda h, x: (jnp.sin(x @ w + h), None), h, data)[0], data[0], atol=1e-4
    )


def test_weights_that_will_be_trained_stay_stacked(optimized, normal):
    def function(x, weights):
        return lax.scan(lambda x, w: (jnp.tanh(x @ w), None), x, weights)[0]

    x, stack = normal(3, 64), normal(4, 64, 64)
    graph = optimized(function, x, stack, weights={"arg1": stack}, keep_weights=True)
    assert [y.shape for y in graph.constants() if y.name] == [stack.shape]
