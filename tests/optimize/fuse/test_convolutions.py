"""Convolutions and pools, with what they take in."""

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
    assert ops(lambda x: total(x) / 8, image) == {**lone, "Mul": 1, "Div": 1}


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
