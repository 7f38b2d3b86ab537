"""Convolutions, pools, dense layers, attention and resizing."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import hlo2graph

NHWC = ("NHWC", "HWIO", "NHWC")


def conv(x, kernel, padding="SAME", **options):
    return lax.conv_general_dilated(x, kernel, (1, 1), padding, dimension_numbers=NHWC, **options)


def window(x, init, combine, padding="VALID"):
    return lax.reduce_window(x, init, combine, (1, 3, 3, 1), (1, 2, 2, 1), padding)


def batch_norm(x, gain, offset, average, variance):
    return (x - average) * (lax.rsqrt(variance + 1e-3) * gain) + offset


@pytest.fixture
def image(normal):
    return normal(2, 8, 8, 6)


@pytest.fixture
def statistics(normal):
    return [*normal(3, 6), np.abs(normal(6)) + 0.5]


def test_a_residual_network_has_a_transpose_at_its_input_only(ops, normal, image, statistics):
    first, second, dense, bias = normal(3, 3, 6, 6), normal(1, 1, 6, 6), normal(192, 5), normal(6)

    def network(x):
        y = jax.nn.relu(batch_norm(conv(x, first) + bias, *statistics))
        y = jnp.concatenate([jax.nn.relu(conv(y, second) + x), y], -1)
        return window(y, -jnp.inf, lax.max, "SAME").reshape(2, -1) @ dense + bias[:5]

    expected = {"Conv": 2, "Relu": 2, "Add": 1, "Concat": 1, "MaxPool": 1, "Reshape": 1, "Gemm": 1}
    assert ops(network, image, atol=1e-3) == {"Transpose": 1, **expected}


def test_a_bias_along_another_axis_stays_out_of_conv(ops, normal, image):
    kernel, bias = normal(3, 3, 6, 8), normal(8, 1)
    assert ops(lambda x: conv(x, kernel) + bias, image)["Add"] == 1


def test_batch_norm_stays_out_of_a_conv_that_is_read_twice(ops, normal, image, statistics):
    kernel = normal(3, 3, 6, 6)
    counts = ops(lambda x: (y := conv(x, kernel), batch_norm(y, *statistics)), image, atol=1e-4)
    assert (counts["Conv"], counts["BatchNormalization"]) == (1, 1)


def test_batch_norm_with_statistics_that_are_inputs(ops, image, statistics):
    def function(x, *vectors):
        return batch_norm(window(x, -jnp.inf, lax.max), *vectors)

    assert ops(function, image, *statistics)["BatchNormalization"] == 1


@pytest.mark.parametrize("groups", [1, 2])
def test_batch_norm_folds_into_a_transposed_conv(ops, normal, image, statistics, groups):
    kernel = normal(3, 3, 6 // groups, 6)

    def function(x):
        y = conv(x, kernel, [(2, 1)] * 2, lhs_dilation=(2, 2), feature_group_count=groups)
        return batch_norm(y, *statistics)

    assert ops(function, image, atol=1e-4) == {"Transpose": 2, "ConvTranspose": 1}


def test_an_infinite_scale_stays_out_of_the_kernel(optimized, normal, image):
    kernel, scale = normal(3, 3, 6, 2), np.array([np.inf, 2], np.float32)
    assert "Mul" in [node.op for node in optimized(lambda x: conv(x, kernel) * scale, image).nodes]


@pytest.mark.parametrize(("fill", "pads"), [(0.0, 0), (1.0, 1)])
def test_only_zeros_become_a_convs_padding(ops, normal, image, fill, pads):
    kernel, edges = normal(3, 3, 6, 4), [(0, 0), (1, 2), (0, 1), (0, 0)]

    def function(x):
        return conv(jnp.pad(x, edges, constant_values=fill), kernel, "VALID")

    assert ops(function, image, atol=1e-4)["Pad"] == pads


@pytest.mark.parametrize(("fill", "pads"), [(-np.inf, 0), (0.0, 1)])
def test_only_minus_infinity_becomes_a_max_pools_padding(ops, image, fill, pads):
    def function(x):
        x = jnp.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)], constant_values=fill)
        return window(x, -jnp.inf, lax.max)

    assert ops(function, image)["Pad"] == pads


def test_average_pools(ops, image):
    total = functools.partial(window, init=0.0, combine=lax.add, padding="SAME")
    lone = {"Transpose": 2, "AveragePool": 1}
    assert ops(lambda x: total(x) / 9, image) == lone
    assert ops(lambda x: total(x) / total(jnp.ones((1, 8, 8, 1))), image) == lone
    assert ops(lambda x: total(x) / 8, image) != lone


def test_channels_first(normal, image):
    import onnxruntime

    kernel, side = normal(3, 3, 6, 4), normal(2, 5, 7, 9)

    def function(x, other):
        return jax.nn.relu(conv(x * 0.5, kernel)), other + 1

    model = hlo2graph.convert(jax.jit(function).lower(image, side), channels_first=True)
    assert "Transpose" not in [node.op_type for node in model.graph.node]
    feeds = zip([x.name for x in model.graph.input], [np.moveaxis(image, 3, 1), side], strict=True)
    moved, same = onnxruntime.InferenceSession(model.SerializeToString()).run(None, dict(feeds))
    expected = function(image, side)
    np.testing.assert_allclose(np.moveaxis(moved, 1, 3), expected[0], atol=1e-5)
    np.testing.assert_array_equal(same, expected[1])


def test_channels_first_leaves_an_nchw_model_alone(ops, normal):
    kernel = normal(4, 5, 3, 3)
    function = functools.partial(lax.conv, rhs=kernel, window_strides=(1, 1), padding="SAME")
    assert ops(lambda x: function(x), normal(2, 5, 6, 3), channels_first=True) == {"Conv": 1}


def test_gemm(ops, normal):
    x, w, bias = normal(4, 20), normal(20, 6), normal(6)
    assert ops(lambda x, w: x @ w.T + bias, x, w.T) == {"Gemm": 1}
    assert ops(lambda x: (x @ w + bias) / 8, x) == {"Gemm": 1}
    assert "Gemm" not in ops(lambda x, y: x @ w + y, x, normal(4, 6))
    assert "Gemm" not in ops(lambda x: (y := x @ w, y + bias), x)


def test_a_shared_weight_is_not_scaled(ops, normal):
    w = normal(20, 20)
    assert ops(lambda x: (x @ w * 3) @ w, normal(4, 20), atol=1e-4)["Mul"] == 1


def test_rows_need_no_flattening(ops, normal):
    w = normal(20, 6)
    assert ops(lambda x: (x.reshape(6, 20) @ w).reshape(2, 3, 6), normal(2, 3, 20)) == {"MatMul": 1}
    assert ops(lambda x: x.reshape(6, 20) @ w, normal(2, 6, 10))["Reshape"] == 1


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


@pytest.mark.parametrize("fill", [-np.inf, -1e9, np.finfo(np.float32).min])
@pytest.mark.parametrize("shape", [(2, 1, 1, 6), (2, 1, 6, 1), (6, 6), (6,)])
def test_attention_with_a_mask_that_may_hide_every_key(ops, normal, shape, fill):
    mask = normal(*shape) > 0
    mask[:1] = False

    def function(q, k, v, mask):
        return attend(q, k, v, lambda scores: jnp.where(mask, scores, fill))

    ops(function, *normal(3, 2, 3, 6, 8), mask, opset=23)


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


RESIZES = {
    "nearest": lambda x: jax.image.resize(x, (len(x), 16, 24, 6), "nearest"),
    "linear": lambda x: jax.image.resize(x, (len(x), 13, 20, 6), "linear"),
    "repeat": lambda x: x.repeat(2, 1).repeat(2, 2),
}


@pytest.mark.parametrize("name", RESIZES)
def test_resize(ops, image, name):
    assert ops(RESIZES[name], image) == {"Transpose": 2, "Resize": 1}


def test_resize_with_a_dynamic_batch(ops):
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 8, 8, 6"), np.float32)
    function = jax.jit(lambda x: jax.image.resize(x, (x.shape[0], 16, 16, 6), "linear"))
    assert ops(jax.export.export(function)(spec))["Resize"] == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x: jax.image.resize(x, (2, 16, 16, 6), "cubic"),
        lambda x: jax.image.resize(x, (2, 4, 4, 6), "linear", antialias=True),
        lambda x: jnp.tile(x, (1, 2, 2, 1)),
    ],
)
def test_not_resize(ops, image, function):
    assert "Resize" not in ops(function, image)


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
