"""Work that needs no earlier trip is done for all trips at once, and counters have ranges."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.support import assert_matches_xla

KEY = np.array([3, 2**32 - 1], np.uint32)


def rounds_in_each_loop(model):
    loops = [node.attribute[0].g for node in model.graph.node if node.op_type == "Loop"]
    return [sum(node.op_type == "BitwiseXor" for node in body.node) for body in loops]


def test_the_draws_of_scanned_keys_leave_the_loop(normal):
    def step(x, key):
        return jnp.sin(x) + jax.random.uniform(key, (2, 3)), jax.random.bits(key)

    model = assert_matches_xla(
        lambda key, x: lax.scan(step, x, jax.random.split(key, 20), reverse=True), KEY, normal(2, 3)
    )
    assert rounds_in_each_loop(model) == [0]


@pytest.mark.parametrize("depends", [False, True])
def test_a_carried_key_gets_a_loop_of_its_own_unless_it_depends_on_the_rest(normal, depends):
    def step(_, state):
        key, subkey = jax.random.split(state[0])
        x = state[1] * jax.random.uniform(subkey, (3,)) + 1
        return key + (x[0] > 1.5) if depends else key, x

    model = assert_matches_xla(lambda *state: lax.fori_loop(0, 20, step, state), KEY, normal(3))
    assert [count > 0 for count in rounds_in_each_loop(model)] == [True] + [False] * (not depends)


def test_every_kind_of_move_is_stacked(normal):
    table = normal(3, 20)

    def step(total, i):
        y = jnp.concatenate([jnp.asarray(table)[:, i], jnp.broadcast_to(i * 1.5, (2,)), table[0]])
        for k in range(8):
            y = jnp.maximum(y[np.arange(25)[::-1]] * 0.75, y[k] - 1)
        return jnp.tanh(total + y), y[2:7]

    assert_matches_xla(lambda x: lax.scan(step, x, jnp.arange(20)), normal(25))


@pytest.mark.parametrize(
    ("start", "limit", "checked"), [(0, 6, False), (2, 5, False), (-3, 6, True), (0, 9, True)]
)
def test_a_counter_that_fits_is_not_clamped(ops, start, limit, checked):
    def function(xs):
        def body(state):
            return state[0] + 1, state[1] + xs[state[0]]

        return lax.while_loop(lambda s: (s[0] < limit) & (s[1] < 1e3), body, (start, 0.0))

    counts = ops(function, np.arange(6, dtype=np.float32))
    assert bool(counts.keys() & {"Where", "Clip", "Min", "Max"}) == checked
