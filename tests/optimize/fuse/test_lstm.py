"""The LSTM."""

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
