"""Attention, with its masks."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest


def attend(q, k, v, masked=lambda scores: scores, axis=-1):
    return jax.nn.softmax(masked(q @ k.swapaxes(-1, -2) / 4), axis) @ v


def by_einsum(q, k, v):
    weights = jax.nn.softmax(jnp.einsum("bqhd,bkhd->bhqk", q * 0.25, k))
    return jnp.einsum("bhqk,bkhd->bqhd", weights, v)


def with_merged_heads(q, k, v):
    """As PyTorch/XLA writes it: batched products of rank 3, and zeros for a row with no keys."""
    scores = (q * 0.5).reshape(12, 6, 8) @ (k.swapaxes(2, 3) * 0.5).reshape(12, 8, 6)
    scores = scores.reshape(2, 6, 6, 6) + np.where(CAUSAL, 0, -np.inf).astype(np.float32)
    weights = jnp.where((scores == -jnp.inf).all(-1, keepdims=True), 0, jax.nn.softmax(scores))
    return (weights.reshape(12, 6, 6) @ v.reshape(12, 6, 8)).reshape(v.shape)


CAUSAL = np.tri(6, dtype=bool)
ATTENTIONS = {
    "plain": attend,
    "chosen mask": functools.partial(attend, masked=lambda s: jnp.where(CAUSAL, s, -jnp.inf)),
    "mask scaled after": functools.partial(attend, masked=lambda s: (s + CAUSAL) * 2),
    "one query": lambda q, k, v: by_einsum(q[:, :1], k, v),
    "einsum": by_einsum,
    "merged heads": with_merged_heads,
    "jax.nn": functools.partial(jax.nn.dot_product_attention, is_causal=True),
}
NOT_ATTENTIONS = {
    "another axis": functools.partial(attend, axis=-2),
    "soft cap": functools.partial(attend, masked=jnp.tanh),
    "small fill": functools.partial(attend, masked=lambda s: jnp.where(CAUSAL, s, -3)),
    "weights read": lambda q, k, v: (p := jax.nn.softmax(q @ k.swapaxes(2, 3)), p @ v),
}


@pytest.mark.parametrize("name", ATTENTIONS)
def test_attention(ops, normal, name):
    counts = ops(ATTENTIONS[name], *normal(3, 2, 6, 6, 8), opset=23)
    assert counts["Attention"] == 1
    assert counts.keys() <= {"Attention", "Transpose", "Reshape", "Slice"}


@pytest.mark.parametrize("name", NOT_ATTENTIONS)
def test_not_attention(ops, normal, name):
    assert "Attention" not in ops(NOT_ATTENTIONS[name], *normal(3, 2, 6, 6, 8), opset=23)


@pytest.mark.parametrize("fill", [-np.inf, -1e9, -1e31, np.finfo(np.float32).min])
@pytest.mark.parametrize("shape", [(2, 1, 1, 6), (2, 1, 6, 1), (6, 6), (6,)])
def test_attention_with_a_mask_that_may_hide_every_key(ops, normal, shape, fill):
    mask = normal(*shape) > 0
    mask[:1] = False

    def function(q, k, v, mask):
        return attend(q, k, v, lambda scores: jnp.where(mask, scores, fill))

    counts = ops(function, *normal(3, 2, 3, 6, 8), mask, opset=23)
    # The kernel adds its mask, and -1e9 is too near to swallow any score that it is added to.
    assert (counts["Attention"], counts["Softmax"]) == ((0, 1) if fill == -1e9 else (1, 0))


def test_attention_with_two_masks_that_hide_a_row_between_them(ops, normal):
    lowest = np.finfo(np.float32).min

    def function(q, k, v, real):
        return attend(q, k, v, lambda s: jnp.where(real, jnp.where(CAUSAL, s, lowest), lowest))

    assert ops(function, *normal(3, 2, 3, 6, 8), np.arange(6) > 1, opset=23)["Attention"] == 1


def test_attention_that_gives_zeros_for_a_row_with_no_keys(ops, normal):
    def function(q, k, v, mask):
        scores = q @ k.swapaxes(2, 3) + mask
        hidden = (scores == -jnp.inf).all(-1, keepdims=True)
        return jnp.where(hidden, 0, jax.nn.softmax(scores)) @ v

    mask = np.where(np.tri(6, k=-1), 0, -np.inf).astype(np.float32)
    assert ops(function, *normal(3, 2, 3, 6, 8), mask, opset=23)["Attention"] == 1


@pytest.mark.parametrize("shape", [(1, 6, 2, 8), (2, 6, 2, 8), (1, 6, 1, 8)])
@pytest.mark.parametrize(("opset", "operator"), [(20, "Softmax"), (23, "Attention")])
def test_attention_of_jax_nn_without_a_mask(ops, normal, shape, opset, operator):
    counts = ops(jax.nn.dot_product_attention, *normal(3, *shape), opset=opset)
    assert (counts[operator], counts["Exp"]) == (1, 0)


def test_a_maximum_of_regrouped_rows_is_no_part_of_a_softmax(ops, normal):
    def function(x):
        terms = jnp.exp(x - x.reshape(4, 1, 6).max(-1).reshape(1, 4))
        return terms / terms.sum(-1, keepdims=True)

    assert "Softmax" not in ops(function, normal(6, 4))


@pytest.mark.parametrize(("batch", "key_heads"), [(1, 2), (2, 2), (2, 1)])
def test_attention_with_fewer_key_heads_has_a_softmax(ops, normal, batch, key_heads):
    inputs = normal(batch, 6, 8, 4), *normal(2, batch, 5, key_heads, 4)
    counts = ops(jax.nn.dot_product_attention, *inputs)
    assert (counts["Softmax"], counts["Exp"]) == (1, 0)
