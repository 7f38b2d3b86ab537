"""Seeded inputs must suit the program."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from hlo2graph import ConversionError
from hlo2graph.parity import oracle
from hlo2graph.parity.inputs import seeding
from tests.support import as_module


def f32(*dims):
    return np.zeros(dims, np.float32)


def trials(source, *inputs, timeout=60, seed=0):
    with oracle.Oracle(as_module(source, *inputs), timeout) as xla:
        return list(seeding.trials(xla, seed))


def test_each_index_covers_its_own_table():
    def embed(words, kinds, word_ids, kind_ids):
        return jnp.take(words, word_ids, 0) + jnp.take(kinds, kind_ids, 0)

    ids = np.zeros(200, np.int32)
    (trial,) = trials(embed, f32(1000, 2), f32(3, 2), ids, ids)
    assert trial.inputs[2].min() >= 0
    assert 900 < trial.inputs[2].max() < 1000
    assert set(trial.inputs[3]) == {0, 1, 2}


def test_labels_stay_within_their_classes():
    (trial,) = trials(lambda labels: jax.nn.one_hot(labels, 4), np.zeros(50, np.int32))
    assert set(trial.inputs[0]) == {0, 1, 2, 3}


def test_a_variance_is_positive_and_the_rest_keep_their_signs():
    (trial,) = trials(lambda x, variance: x * lax.rsqrt(variance + 1e-5), f32(50), f32(50))
    assert trial.inputs[0].min() < 0 < trial.inputs[1].min()


@pytest.mark.parametrize(
    "function", [jnp.arcsin, jnp.arccosh, jnp.linalg.cholesky, lambda x: jnp.exp(200 * x)]
)
def test_finds_a_range_with_finite_results(function):
    (trial,) = trials(function, f32(12, 12))
    assert np.isfinite(trial.expected[0]).all()


def test_avoids_a_range_in_which_rounding_decides_the_result():
    (trial,) = trials(lambda x: jnp.log(1 - jnp.tanh(2 * x) ** 2 + 1e-6), f32(1000))
    exact = np.log(1 - np.tanh(2 * trial.inputs[0].astype(np.float64)) ** 2 + 1e-6)
    np.testing.assert_allclose(trial.expected[0], exact, rtol=1e-4, atol=1e-5)


def test_a_deep_network_neither_explodes_nor_dies():
    def network(x, *weights):
        for w in weights:
            x = x @ w
        return x

    (trial,) = trials(network, f32(4, 64), *[f32(64, 64)] * 20)
    assert 0.1 < trial.expected[0].std() < 10


def test_a_loop_runs_and_ends():
    def count_to(n):
        return lax.while_loop(lambda i: i != n, lambda i: i + 1, 0)

    (trial,) = trials(count_to, np.int32(0))
    assert 2 <= trial.expected[0] < 8


def test_soon_leaves_a_range_on_which_a_loop_spins(monkeypatch):
    def grow(x):
        return lax.while_loop(lambda x: x.min() < 100, lambda x: 2 * x, x)

    monkeypatch.setattr(seeding, "_HASTE", 0.5)
    monkeypatch.setattr(seeding, "RANGES", seeding.RANGES[::3])
    (trial,) = trials(grow, f32(20), timeout=1000)
    assert trial.inputs[0].min() > 0
    assert trial.expected[0].min() >= 100


def test_gives_up_on_a_loop_that_never_ends():
    def spin():
        return lax.while_loop(lambda x: x < 2, jnp.sin, 1.0)

    with pytest.raises(ConversionError, match=r"did not end within 0\.5 s"):
        trials(spin, timeout=0.5)


def test_a_dynamic_program_gets_two_sizes_that_meet_its_constraints():
    dims = jax.export.symbolic_shape("2*b + 1, n", constraints=["n >= 10"])
    exported = jax.export.export(jax.jit(lambda x: x[:, :10].sum(0)))(
        jax.ShapeDtypeStruct(dims, np.float32)
    )
    shapes = {trial.inputs[0].shape for trial in trials(bytes(exported.serialize()))}
    assert len(shapes) == 2
    assert all(rows % 2 == 1 and columns >= 10 for rows, columns in shapes)


def test_the_seed_decides_the_values():
    first, again, other = (trials(jnp.sin, f32(3), seed=s)[0].inputs[0] for s in (1, 1, 2))
    assert first.tolist() == again.tolist() != other.tolist()


def test_dimensions_follow_their_formulas():
    specs = [jax.ShapeDtypeStruct((n,), np.float32) for n in jax.export.symbolic_shape("b, b^2")]
    found = trials(jax.export.export(jax.jit(lambda x, y: x.sum() + y))(*specs))
    sizes = [[len(x) for x in trial.inputs] for trial in found]
    assert len(sizes) == 2 and all(b > 1 and square == b * b for b, square in sizes)
