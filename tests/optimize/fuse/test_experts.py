"""Each expert of a `ragged_dot` computes its own rows."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hlo2graph
from tests.support import as_module


@pytest.mark.parametrize("sizes", [[2, 1, 4], [0, 3, 0], [5, 9, 2], [0, 0, 0]])
@pytest.mark.parametrize("is_constant", [True, False])
def test_ragged_dot(ops, normal, sizes, is_constant):
    x, weights = normal(7, 7), normal(3, 7, 40)

    module = hlo2graph.from_jax(
        lambda x, w, sizes: jax.lax.ragged_dot(x, w, sizes), x, weights, np.int32(sizes)
    )
    bound = {"weights": {"w": weights}} if is_constant else {}
    counts = ops(module, x, *[weights] * (not is_constant), np.int32(sizes), **bound)
    assert (counts["Split"], counts["MatMul"], counts["Where"]) == (1, 3, 0)


def test_ragged_dot_with_a_dynamic_number_of_rows(ops, normal):
    weights = normal(3, 4, 5)

    def function(x):
        return jax.lax.ragged_dot(x, weights, jnp.bincount(x[:, :3].argmax(1), length=3))

    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, 4"), np.float32)
    assert ops(jax.export.export(jax.jit(function))(spec))["MatMul"] == 3


@pytest.mark.parametrize("slip", [None, "first", "closed", "rows", "fill"])
def test_only_runs_that_follow_each_other_are_experts(ops, normal, slip):
    def function(x, w, sizes):
        ends, rows = jnp.cumsum(sizes), jnp.arange(7)[:, None]
        starts = jnp.concatenate([jnp.int32([slip == "first"]), ends[:-1]])[:, None, None]
        rows, ends = rows[::-1] if slip == "rows" else rows, ends[:, None, None]
        inside = (rows >= starts) & (rows <= ends if slip == "closed" else rows < ends)
        return jnp.einsum("gmk,gkn->mn", jnp.where(inside, x, slip == "fill"), w)

    counts = ops(function, normal(7, 4), normal(3, 4, 5), np.int32([2, 1, 3]))
    assert counts["MatMul"] == (1 if slip else 3)


def test_verify_accepts_sizes_that_are_an_input(normal):
    module = as_module(jax.lax.ragged_dot, normal(7, 4), normal(3, 4, 5), np.int32([2, 1, 3]))
    assert hlo2graph.verify(module, hlo2graph.convert(module))
