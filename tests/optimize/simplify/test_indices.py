"""Constant indices become slices, and indices of known range lose their checks."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

WRITES = {"ScatterND", "ScatterElements"}


@pytest.mark.parametrize(
    ("update", "scatters"),
    [
        (lambda u: u.at[1:-1, 2:].set(u[2:, :-2]), False),
        (lambda u: u.at[:-1, 1:-1].add(u[1:, 2:]), False),
        (lambda u: lax.dynamic_update_slice(u, u[:36, :37] * 2, (9, 1)), False),  # it is moved back
        (lambda u: u.at[::2, 1:].set(1.0), True),
        (lambda u: u.at[:, 0].set(1.0), True),
    ],
)
def test_a_large_fixed_window_is_written_by_blocks(ops, normal, update, scatters):
    assert WRITES.isdisjoint(ops(update, normal(40, 60))) != scatters


def test_the_tiles_of_a_blocked_loop_are_joined_once(ops, normal):
    def function(x):
        def tile(i, state):
            source, y = state
            at = (i // 2 * 10, i % 2 * 12)
            block = lax.dynamic_slice(source, at, (10, 12))
            return (
                lax.dynamic_update_slice(source, block, at),
                lax.dynamic_update_slice(y, jnp.sin(block), at),
            )

        return lax.fori_loop(0, 4, tile, (x, jnp.zeros((25, 24))))[1]

    counts = ops(function, normal(20, 24))
    assert counts.keys() <= {"Slice", "Split", "Sin", "Concat", "Expand"}
    assert counts["Concat"] == 3


def test_rolls(ops, normal):
    x = normal(40, 40)
    assert ops(lambda x: jnp.roll(x, 3, 0), x) == {"Gather": 1}
    both = ops(lambda x: jnp.roll(x, 1, 1) - jnp.roll(x, -1, 1), x)
    assert both == {"Split": 2, "Concat": 2, "Sub": 1}


@pytest.mark.parametrize(("rows", "gathers"), [([2, 3, 4], 0), ([2, 4, 5], 1), ([38, 39, 39], 1)])
def test_a_run_of_rows_is_a_slice(ops, normal, rows, gathers):
    assert ops(lambda x: x[np.array(rows)], normal(40, 40))["Gather"] == gathers


def test_rows_that_are_out_of_range_come_from_a_filled_one(ops, normal):
    at = np.arange(-100, 100, dtype=np.int32)
    counts = ops(lambda table, at: jnp.take(table, at, 0), normal(50, 8), at)
    assert counts["Pad"] == 1


INSIDE = {
    "a mask": lambda i: i & 7,
    "a flag": lambda i: (i > 0).astype(jnp.int32) * 7,
    "a remainder": lambda i: (i.astype(jnp.uint32) % 8).astype(jnp.int32),
    "a quotient": lambda i: lax.div(i & 63, 8),
    "a shift": lambda i: (i >> 29) + 4,
    "a concatenation": lambda i: jnp.concatenate([i & 3, (i & 1) + 6]),
}
OUTSIDE = {
    "a wide mask": lambda i: i & 15,
    "a negative mask": lambda i: i & -8,
    "a signed remainder": lambda i: lax.rem(i, 8),
    "a quotient": lambda i: lax.div((i & 63) + 1, 8),
    "a shift": lambda i: i >> 29,
    "a negative that wraps": lambda i: -jnp.minimum(i, 0) >> 28,
}


@pytest.mark.parametrize(
    ("index", "checked"),
    [
        pytest.param(f, table is OUTSIDE, id=k)
        for table in (INSIDE, OUTSIDE)
        for k, f in table.items()
    ],
)
def test_an_index_of_known_range_is_not_checked(optimized, ops, normal, index, checked):
    inputs = normal(8), np.array([0, 1, -1, 7, 8, 63, -9, 2**31 - 1, -(2**31)], np.int32)
    ops(lambda x, i: x[index(i)], *inputs)
    left = {node.op for node in optimized(lambda x, i: x[index(i)], *inputs).nodes}
    assert bool(left & {"Where", "Clip", "Min", "Max"}) == checked


def test_the_indices_of_a_take_are_checked_as_the_vector_that_they_are(ops, normal):
    counts = ops(jnp.take, normal(50), np.arange(-70, 70, dtype=np.int32))
    assert counts.keys().isdisjoint({"Reshape", "Unsqueeze"})
