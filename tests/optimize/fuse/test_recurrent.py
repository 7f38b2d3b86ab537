"""The LSTM and the GRU, in either direction and in both."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from hlo2graph.backends.onnx.writer import SPELLINGS
from hlo2graph.backends.target import Target
from tests.support import assert_matches_xla, op_counts


def lstm(w, r, bias, *, joined=False, squash=jnp.tanh, reverse=False):
    def cell(state, x):
        h, c = state
        both = jnp.concatenate([x, h], -1) @ np.concatenate([w, r]) if joined else x @ w + h @ r
        i, new, f, o = jnp.split(both + bias, 4, -1)
        c = jax.nn.sigmoid(f + 1) * c + jax.nn.sigmoid(i) * jnp.tanh(new)
        h = jax.nn.sigmoid(o) * squash(c)
        return (h, c), h

    return lambda xs, h, c: lax.scan(cell, (h, c), xs, reverse=reverse)


@pytest.mark.parametrize("batch", [(), (3,)])
@pytest.mark.parametrize("options", [{}, {"joined": True}, {"reverse": True}])
def test_lstm(ops, normal, batch, options):
    function = lstm(normal(7, 20), normal(5, 20), normal(20), **options)
    counts = ops(function, normal(6, *batch, 7), *normal(2, *batch, 5))
    assert (counts["LSTM"], counts["Loop"]) == (1, 0)


@pytest.mark.parametrize("shape", ["6, batch, 7", "length, batch, 7"])
def test_lstm_with_dynamic_shapes(ops, normal, shape):
    function = lstm(normal(7, 20), normal(5, 20), normal(20))
    from_zero = jax.jit(lambda xs: function(xs, *jnp.zeros((2, xs.shape[1], 5)))[1])
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape), np.float32)
    assert ops(jax.export.export(from_zero)(spec))["LSTM"] == 1


def test_another_cell_stays_a_loop(normal):
    function = lstm(normal(7, 20), normal(5, 20), normal(20), squash=jax.nn.relu)
    assert "LSTM" not in op_counts(assert_matches_xla(function, normal(6, 3, 7), *normal(2, 3, 5)))


def test_lstm_is_expanded_where_there_is_no_kernel(ops, normal, monkeypatch):
    monkeypatch.delitem(SPELLINGS, "LSTM")
    monkeypatch.setattr(Target, "has", lambda target, op: op != "Attention")
    function = lstm(normal(7, 20), normal(5, 20), normal(20))
    assert "LSTM" not in ops(function, normal(6, 3, 7), *normal(2, 3, 5))


def gru(xs, h, w, r, bias, *, late=True, blend="mix", turned=False, reverse=False, slip=None):
    """With `turned` the weights come first, on one example at a time, as in Equinox."""

    def times(x, matrix):
        return jax.vmap(functools.partial(jnp.matmul, matrix.T))(x) if turned else x @ matrix

    def cell(h, x):
        given, own = jnp.split(times(x, w) + bias[0], 3, -1), jnp.split(times(h, r), 3, -1)
        reset, z = (jax.nn.sigmoid(given[i] + own[i]) for i in range(2))
        reset = 1 - reset if slip == "reset" else reset
        past = reset * (own[2] + bias[1, :5]) if late else times(reset * h, r[:, 10:])
        new = jnp.tanh((reset if slip == "input" else 1) * given[2] + past)
        blends = {
            "mix": (1 - z) * new + z * h,
            "step": new + z * (h - new),
            "paper": h + z * (new - h),
        }
        after = (1 + z) * new + z * h if slip == "blend" else blends[blend]
        return after, h if slip == "old state" else after

    return lax.scan(cell, h, xs, reverse=reverse)


@pytest.fixture
def gru_arrays(normal):
    return normal(6, 5, 5), normal(5, 5), normal(5, 15), normal(5, 15), normal(2, 15)


@pytest.mark.parametrize("late", [True, False])
@pytest.mark.parametrize(
    "options", [{}, {"blend": "step", "turned": True}, {"blend": "paper", "reverse": True}]
)
def test_gru(ops, gru_arrays, late, options):
    xs, h, *weights = gru_arrays
    counts = ops(lambda xs, h: gru(xs, h, *weights, late=late, **options), xs, h)
    assert counts.keys() <= {"GRU", "Reshape"}


def test_gru_whose_weights_are_inputs(ops, gru_arrays):
    assert ops(functools.partial(gru, turned=True), *gru_arrays)["GRU"] == 1


@pytest.mark.parametrize("slip", ["reset", "input", "blend", "old state"])
def test_not_gru(ops, gru_arrays, slip):
    assert "GRU" not in ops(functools.partial(gru, slip=slip), *gru_arrays, atol=1e-4)


@pytest.mark.parametrize("cell", ["LSTM", "OptimizedLSTM", "GRU"])
def test_both_directions_are_one_layer(ops, normal, cell):
    nn = pytest.importorskip("flax.linen")
    model, x = (
        nn.Bidirectional(*(nn.RNN(getattr(nn, f"{cell}Cell")(5)) for _ in "fb")),
        normal(3, 6, 7),
    )
    weights = jax.tree.map(
        lambda y: normal(*y.shape), jax.eval_shape(model.init, jax.random.key(0), x)
    )
    counts = ops(functools.partial(model.apply, weights), x)
    assert (counts[cell.removeprefix("Optimized")], counts["Loop"], counts["Sigmoid"]) == (1, 0, 0)
