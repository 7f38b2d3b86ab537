import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import hlo2graph
from tests.support import as_module, assert_matches_xla

RANDOM = np.random.default_rng(0)
W = RANDOM.standard_normal((64, 64), np.float32) / 8


def exported(function, dims):
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape(dims), np.float32)
    return hlo2graph.load(jax.export.export(jax.jit(function))(spec))


def test_a_scan_over_a_dynamic_batch():
    def function(xs):
        return lax.scan(lambda h, x: (h := jnp.tanh(h @ W + x), h), xs[0], xs)[1]

    assert_matches_xla(exported(function, "20, b, 64"), to="tflite")


def test_a_plain_dynamic_batch_keeps_the_delegate():
    assert b"VALIDATION" not in assert_matches_xla(exported(lambda x: x @ W, "b, 64"), to="tflite")


@pytest.mark.parametrize("clamp", [jax.nn.relu, jax.nn.relu6])
def test_a_clamp_after_a_product_of_two_inputs_is_kept(clamp):
    def function(x, y):
        return jnp.concatenate([clamp(x @ part) for part in jnp.split(y, 4, 1)], 1)

    assert_matches_xla(function, 9 * W, W, to="tflite")


def test_zero_times_a_dynamic_array():
    assert_matches_xla(exported(lambda x: jnp.exp(0 * x) + x, "n, 2"), to="tflite")


def test_an_array_that_is_empty_at_one_size():
    module = exported(lambda x: jnp.tanh(x[1:] @ W), "n, 2, 64")
    assert hlo2graph.verify(module, hlo2graph.convert(module, to="tflite"), np.ones((1, 2, 64)))
    assert_matches_xla(module, to="tflite")


def test_empty_results_can_be_read():
    assert_matches_xla(exported(lambda x: (x[1:] * 2, x[:1, :0]), "n, 3"), to="tflite")


@pytest.mark.parametrize("dtype", [np.uint16, np.uint32, np.float16])
def test_a_scatter_in_a_type_that_has_no_gather(dtype):
    x = np.arange(12, dtype=dtype).reshape(4, 3)
    assert_matches_xla(lambda x, y: x.at[np.int32([3, 1])].set(y), x, x[:2] + 600, to="tflite")


def test_logarithms_near_one_keep_their_digits():
    x = np.float32([-1e-6, 3e-7, 1e-3, -0.19, 0.21, 5])
    assert_matches_xla(lambda x: (jnp.log1p(x) / x, x / jnp.log(1 + x)), x, to="tflite")


def test_types_that_the_converter_would_move_into_a_kernel():
    def function(x, words, i):
        return lax.complex(x, -x), words[i], jnp.arctan2(x, np.float32(2)), jax.random.split(words)

    inputs = np.float32([1, -2]), np.uint32([7, 2**32 - 1]), np.int32([1, 0, 1])
    assert_matches_xla(function, *inputs, to="tflite")


def test_a_residual_convolution_along_one_axis():
    """Its layouts are each other's inverse, so a transpose could sink back and forth."""
    assert_matches_xla(lambda x: x + lax.conv(x, W[..., None], [1], "SAME"), W[None], to="tflite")


def test_two_programs_with_a_branch_in_a_loop_convert_in_one_process():
    def function(x, limit):
        def step(state):
            x = state[0]
            y = lax.cond(x[0] > 2, lambda: jnp.cumsum(x) * limit, lambda: jnp.sort(x) + 1)
            return y, y.sum() < limit

        return lax.while_loop(lambda state: state[1], step, (x, x[0] > 0))

    for size in (2, 3):
        assert_matches_xla(function, np.ones(size, np.float32), np.float32(9), to="tflite")


def test_loops_of_one_name_within_each_other():
    @jax.jit
    def settle(x):
        return lax.while_loop(lambda x: x.sum() > 1, lambda x: x / 2, x)

    def function(x):
        return lax.while_loop(
            lambda x: x.sum() < 9, lambda x: settle(x) + settle(2 * x) + x, settle(x)
        )

    assert_matches_xla(function, np.float32([1, 2]), to="tflite")


@pytest.mark.parametrize(("quantize", "share"), [("float16", 0.6), ("dynamic", 0.4)])
def test_quantize_shrinks_the_file(quantize, share, capfd):
    module = as_module(lambda x: x @ W, W[:4])
    plain, small = (hlo2graph.convert(module, to="tflite", quantize=q) for q in (None, quantize))
    assert len(small) < share * len(plain)
    assert hlo2graph.verify(module, small, W[:4], rtol=0.05)
    assert capfd.readouterr().err == ""


def test_quantize_is_for_tflite_alone():
    with pytest.raises(hlo2graph.ConversionError, match="use --to tflite"):
        hlo2graph.convert(as_module(jnp.sin, W), quantize="float16")
