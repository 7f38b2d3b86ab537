"""Fewer kernels on small arrays: merged lanes, shortened moves, tables and small steps."""

import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.support import assert_matches_xla

EDGES = np.array([0, 1, -1, 7, -8, 2**31 - 1, -(2**31), 12345], np.int32)
OPEN_OPERANDS = """
func.func @main(%x: tensor<?xf32>, %y: tensor<?xf32>) -> (tensor<3xf32>, tensor<3xf32>) {
  %c = stablehlo.constant dense<[2.0, 3.0, 4.0]> : tensor<3xf32>
  %a = "stablehlo.add"(%x, %c) : (tensor<?xf32>, tensor<3xf32>) -> tensor<3xf32>
  %b = "stablehlo.add"(%y, %c) : (tensor<?xf32>, tensor<3xf32>) -> tensor<3xf32>
  return %a, %b : tensor<3xf32>, tensor<3xf32>
}
"""


def count(graph, op=None):
    return sum(op in (None, node.op) for node in graph.walk())


def test_a_cross_product_takes_one_product_and_one_difference(ops, normal):
    counts = ops(jnp.cross, normal(3), normal(3))
    assert counts["Mul"] <= 2
    assert counts["Sub"] == 1
    assert counts.total() <= 9


def test_two_draws_share_their_rounds(optimized):
    def draws(key):
        first, second = jax.random.split(key)
        return jax.random.bits(first, (5,)), jax.random.bits(second, (2, 3))

    key = np.array([1, 2**32 - 2], np.uint32)
    assert_matches_xla(draws, key)
    assert count(optimized(draws, key), "ShiftRight") == 2 * 20


def test_ops_that_would_not_repay_their_joining_stay_apart(ops, normal):
    assert ops(lambda a, b: (a + 1, b + 2), normal(3), normal(2, 2)) == {"Add": 2}


def test_a_trainable_model_keeps_its_code(optimized, normal):
    assert count(optimized(jnp.cross, normal(3), normal(3), keep_weights=True), "Mul") == 6


def scalar_code(seed):
    """Several strands of the same steps, which now and then read each other, and then moves."""
    draw = random.Random(seed)
    steps = [jnp.add, jnp.subtract, jnp.multiply, jnp.minimum, lambda a, b: jnp.where(a < b, a, -b)]
    moves = [
        lambda x: x[::-1],
        lambda x: x.T.reshape(x.shape),
        lambda x: jnp.pad(x, 1, constant_values=3)[2:, :-2],
        lambda x: jnp.roll(x, 1, 1),
        lambda x: x.at[1].set(x[0]),
        lambda x: x.at[jnp.array([0, 1]), jnp.array([2, 0])].set(5),
        lambda x: jnp.where(np.eye(2, 3, dtype=bool), x, x[:, :1]),
    ]

    def function(x):
        for _ in range(3):
            strands = list(x.ravel())
            for step in draw.choices(steps, k=4):
                offset = draw.randrange(6)
                others = [draw.choice([y, y, y, draw.randrange(4)]) for y in strands]
                strands = [step(y, others[(i + offset) % 6]) for i, y in enumerate(strands)]
            x = jnp.stack(strands).reshape(2, 3) + x
            for move in draw.choices(moves, k=3):
                x = move(x)
        return x, strands[2], x[1, 1:]

    return function


@pytest.mark.parametrize("seed", range(4))
def test_random_scalar_code_on_integers_that_wrap(seed):
    assert_matches_xla(scalar_code(seed), EDGES[2:].reshape(2, 3))


def test_a_chain_of_moves_is_one_gather(ops, normal):
    assert ops(lambda x: x.reshape(3, 4).T[::-1, 1:], normal(12)) == {"Gather": 1}


@pytest.mark.parametrize(("size", "most"), [(1, 6), (2, 50), (3, 90), (4, 130)])
def test_a_small_solve_has_no_loop_and_pivots_as_lapack_does(normal, optimized, size, most):
    def solve(a, b):
        return jnp.linalg.solve(a, b), *lax.linalg.lu(a)

    a = np.roll(np.eye(size, dtype=np.float32), 1, 0) * 5 + normal(size, size)
    assert_matches_xla(solve, a, normal(size))
    graph = optimized(jnp.linalg.solve, a, normal(size))
    assert count(graph, "For") == count(graph, "DynamicUpdateSlice") == 0
    assert count(graph) <= most


@pytest.mark.parametrize("best", range(3))
def test_what_follows_from_a_small_choice_is_looked_up(ops, best):
    def function(x):
        i = jnp.argmax(x)
        return jnp.arange(3).at[i].set(7) * (i - 2) + jnp.int32(2**31 - 1), 6 // (i - 1)

    assert ops(function, np.eye(3, dtype=np.int32)[best]).keys() <= {"ArgMax", "Gather", "Cast"}


def test_equal_sums_of_squares_stay_equal(normal):
    x = normal(40)
    assert_matches_xla(lambda a, b: (0.5 * (a @ a) - 0.5 * (b @ b), b @ b > 0), x, x, atol=0)


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_search_reads_no_bits(optimized, side):
    def search(table, x):
        return jnp.searchsorted(table, x, side)

    table = np.float32([-np.inf, -1, -0.0, 0, -0.0, 2, np.inf, np.nan, -np.nan])
    assert_matches_xla(search, table, table[::-1])
    assert count(optimized(search, table, table), "TotalOrder") == 0


@pytest.mark.parametrize(
    ("shift", "pattern", "bitcasts"), [(9, 0x3F800000, 0), (8, 0x3F800000, 1), (9, 0x40000000, 1)]
)
def test_a_uniform_number_needs_no_bitcast(optimized, shift, pattern, bitcasts):
    def uniform(bits):
        return lax.bitcast_convert_type(bits >> shift | np.uint32(pattern), jnp.float32) - 1

    assert_matches_xla(uniform, EDGES.view(np.uint32), rtol=0, atol=0)
    assert count(optimized(uniform, EDGES.view(np.uint32)), "BitCast") == bitcasts


def test_small_steps_and_their_near_misses():
    def function(x, y):
        u, p = x.astype(jnp.uint32), x > 0
        return (
            *((u << r) | (u >> rest) for r, rest in [(13, 19), (13, 18), (31, 1)]),
            (x << 13) | (x >> 19),
            *(
                x & -1,
                x & (2**31 - 1),
                u & np.uint32(2**32 - 1),
                x % 5,
                x % -5,
                u // 4,
                u % 8,
                u // 6,
                jnp.abs(x & 7),
            ),
            *(jnp.where(p, a, b) for a, b in [(1, 0), (0, -3), (True, x < 5), (x < 5, False)]),
            *(jnp.where(p, False, x < 0), jnp.where(p, x < 5, True), (x < 3) & (x != 1)),
            *(y == y, 1 / ((y - 1) + 0), y + -(y * 2)),
        )

    assert_matches_xla(function, EDGES, np.float32([0, -0.0, 1, np.nan, np.inf, -2, 3, 4]))


def test_small_results_of_operands_with_open_sizes_are_not_merged():
    assert_matches_xla(OPEN_OPERANDS, np.float32([1, 2, 3]), np.float32([4, 5, 6]))
