"""Attention, with its masks."""

import functools
import math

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
    "soft cap": functools.partial(attend, masked=lambda s: 3 * jnp.tanh(s / 2)),
    "window after cap": functools.partial(
        attend,
        masked=lambda s: jnp.where(CAUSAL & ~np.tri(6, k=-3, dtype=bool), jnp.tanh(s), -1e30),
    ),
    "one query": lambda q, k, v: by_einsum(q[:, :1], k, v),
    "einsum": by_einsum,
    "merged heads": with_merged_heads,
    "jax.nn": functools.partial(jax.nn.dot_product_attention, is_causal=True),
}
NOT_ATTENTIONS = {
    "another axis": functools.partial(attend, axis=-2),
    "cap after mask": functools.partial(attend, masked=lambda s: jnp.tanh(s + CAUSAL)),
    "another curve": functools.partial(attend, masked=jnp.sin),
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


def grouped(q, k, v, order, *, repeat=False, merge=False, bias=False, cast=lambda x: x):
    """The scores have their axes in this order: batch, key head, group, query and key."""
    batch, length, heads, depth = q.shape
    q, own = (q * 0.3).reshape(batch, length, k.shape[2], -1, depth), "btkd"
    if repeat:
        k, v = (jnp.repeat(x, q.shape[3], 2).reshape(batch, -1, *q.shape[2:]) for x in (k, v))
        own = "btkgd"
    scores = jnp.einsum(f"bskgd,{own}->{order}", q, k)
    whole = jnp.einsum(f"{order}->bkgst", scores).shape
    seen = jnp.arange(whole[4]) <= jnp.arange(length)[:, None] + whole[4] - length
    slopes = np.arange(heads, dtype=np.float32).reshape(1, *whole[1:3], 1, 1) * jnp.arange(whole[4])
    seen, slopes = (
        jnp.einsum(f"bkgst->{order}", jnp.broadcast_to(x, whole)) for x in (seen, slopes)
    )
    scores = jnp.where(seen, cast(scores) + slopes if bias else cast(scores), -1e30)
    if merge:
        weights = jax.nn.softmax(scores.reshape(batch, heads, *whole[3:])).reshape(whole)
    else:
        weights = jax.nn.softmax(scores, order.index("t"))
    y = jnp.einsum(f"{order},{own}->bskgd", weights.astype(v.dtype), v)
    return y.reshape(batch, length, heads * depth)


GROUPINGS = [
    *({"order": order} for order in ("bkgst", "bskgt", "bksgt", "btksg")),
    {"order": "bkgst", "merge": True},
    {"order": "bkgst", "bias": True},
    {"order": "bkgst", "repeat": True, "merge": True},
]


def scores_stay(graph):
    """No transpose or copy of anything as large as the scores."""
    (scores,) = (node.output for node in graph.walk() if node.op == "Softmax")
    moved = [node.output.shape for node in graph.walk() if node.op in ("Transpose", "Expand")]
    return all(math.prod(shape) < math.prod(scores.shape) for shape in moved)


@pytest.mark.parametrize(("batch", "length", "key_heads"), [(2, 6, 2), (1, 1, 2), (3, 6, 1)])
def test_grouped_queries_in_every_order(ops, normal, batch, length, key_heads):
    inputs = [normal(batch, length, 6, 2), *normal(2, batch, 7, key_heads, 2)] * len(GROUPINGS)

    def function(*xs):
        return [grouped(*xs[3 * i : 3 * i + 3], **options) for i, options in enumerate(GROUPINGS)]

    assert ops(function, *inputs, opset=23)["Attention"] == len(GROUPINGS)
    assert ops(function, *inputs)["Softmax"] == len(GROUPINGS)


@pytest.mark.parametrize("options", GROUPINGS, ids=str)
def test_without_the_op_the_scores_are_never_moved(optimized, normal, options):
    inputs = normal(2, 5, 6, 2), *normal(2, 2, 7, 2, 2)
    graph = optimized(
        functools.partial(grouped, **options), *inputs, has=lambda op: op != "Attention"
    )
    assert scores_stay(graph)


@pytest.mark.parametrize("precision", ["source", "float32"])
def test_attention_in_halves_with_a_wider_softmax(ops, normal, precision):
    inputs = [x.astype(np.float16) for x in (normal(2, 5, 6, 2), *normal(2, 2, 7, 2, 2))]
    function = functools.partial(grouped, order="bkgst", cast=lambda x: x.astype(np.float32))
    counts = ops(function, *inputs, opset=23, precision=precision)
    assert counts["Softmax" if precision == "source" else "Attention"] == 1


@pytest.mark.parametrize(("opset", "operator"), [(20, "Softmax"), (23, "Attention")])
def test_grouped_queries_with_a_dynamic_length_and_past(ops, opset, operator):
    def step(q, k, v, keys, values):
        return grouped(q, jnp.concatenate([keys, k], 1), jnp.concatenate([values, v], 1), "bkgst")

    b, n, past = jax.export.symbolic_shape("batch, length, past")
    shapes = [(b, n, 6, 2), *[(b, n, 2, 2)] * 2, *[(b, past, 2, 2)] * 2]
    exported = jax.export.export(jax.jit(step))(*(jax.ShapeDtypeStruct(s, "f") for s in shapes))
    assert ops(exported, opset=opset)[operator] == 1


@pytest.mark.parametrize("first", [0, -1])
def test_a_causal_mask_is_checked_only_if_it_may_hide_every_key(ops, first):
    def function(q, k):
        seen = jnp.arange(k.shape[2]) <= jnp.arange(q.shape[2])[:, None] + first
        return attend(q, k, k, lambda scores: jnp.where(seen, scores, -jnp.inf))

    shapes = jax.export.symbolic_shape("queries, keys")
    specs = (jax.ShapeDtypeStruct((1, 2, size, 4), "f") for size in shapes)
    counts = ops(jax.export.export(jax.jit(function))(*specs), opset=23)
    assert (counts["Attention"], counts["ReduceMax"] > 0) == (1, first < 0)


def test_key_heads_that_take_turns_are_grouped_as_the_program_has_them(ops, normal):
    def function(q, k, v):
        return attend(q, jnp.tile(k, (1, 3, 1, 1)), jnp.repeat(v, 3, 1))

    ops(function, normal(2, 6, 5, 4), *normal(2, 2, 2, 5, 4), opset=23)
    ops(
        lambda q, *kv: attend(q, *(jnp.tile(x, (1, 3, 1, 1)) for x in kv)),
        normal(2, 6, 5, 4),
        *normal(2, 2, 2, 5, 4),
        opset=23,
    )
