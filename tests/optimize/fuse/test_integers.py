"""Products of short integers, and weights that stay short in memory."""

import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest
from jax import lax

import hlo2graph
from tests.support import as_module, assert_matches_xla, op_counts

RANDOM = np.random.default_rng(0)
WHOLE = RANDOM.integers(-8, 8, (64, 48)).astype(np.int8)
SCALES = RANDOM.random((4, 1, 48), np.float32)


def extreme(dtype, *shape):
    """The sum of two such products passes 16 bits."""
    return RANDOM.choice([np.iinfo(dtype).min, np.iinfo(dtype).max, 3], shape).astype(dtype)


@pytest.mark.parametrize("left", [np.int8, np.uint8])
@pytest.mark.parametrize("right", [np.int8, np.uint8])
def test_integer_products_are_exact(ops, left, right):
    def function(x, y):
        wide = x.astype(np.int32)
        return wide @ jnp.asarray(weight).astype(np.int32), (wide - 5) @ y.T.astype(np.int32)

    weight = extreme(right, 64, 48)
    counts = ops(function, extreme(left, 2, 5, 64), extreme(right, 3, 64))
    assert (counts["MatMulInteger"], counts["MatMul"]) == (2, 0)


def test_an_integer_convolution_pads_with_zeros(ops):
    def function(x, w):
        layout = ("NHWC", "HWIO", "NHWC")
        return lax.conv_general_dilated(
            x, w, (2, 1), "SAME", None, (1, 2), layout, 2, preferred_element_type=np.int32
        )

    assert (
        ops(function, extreme(np.int8, 2, 6, 7, 8), extreme(np.int8, 3, 3, 4, 6))["ConvInteger"]
        == 1
    )


def test_activations_that_are_rounded_in_the_program(ops):
    x = np.resize(np.float32([np.nan, -np.inf, 300, -128.5, -0.5, 0.5, 1.5, 126.7, -2.6]), (3, 64))

    def function(x):
        return [
            jnp.dot(y.astype(np.int8), WHOLE, preferred_element_type=np.int32)
            for y in (x.round(), x)
        ]

    assert ops(function, x)["MatMulInteger"] == 2


def peak(x, axis=-1):
    return abs(x).max(axis, keepdims=True)


QUANTIZERS = {
    "plain": (lambda x: (x / (peak(x) / 127)).round(), 1),
    "clamped": (lambda x: jnp.clip((x / (peak(x) * (1 / 127) + 1e-8)).round(), -127, 127), 1),
    "clamped first": (lambda x: jnp.clip(x / (jnp.maximum(peak(x), 1e-5) / 7), -8, 7).round(), 1),
    "one scale": (lambda x: (x / (peak(x, None) / 127)).round(), 1),
    "columns": (lambda x: (x / (peak(x, 1) / 127 + 1e-8)).round(), 0),
    "a clamp that bites": (lambda x: jnp.clip((x / (peak(x) / 127)).round(), -99, 99), 0),
    "another array's peak": (lambda x: (x / (peak(x[::-1]) / 127)).round(), 0),
    "cut off": (lambda x: x / (peak(x) / 64), 0),
}


@pytest.mark.parametrize("name", QUANTIZERS)
@pytest.mark.parametrize("strict", [False, True])
def test_activations_that_are_scaled_by_their_peak(ops, normal, name, strict):
    rounded, count = QUANTIZERS[name]
    x = normal(2, 3, 64)
    x[0, 1] = 0

    def function(x):
        return jnp.dot(rounded(x).astype(np.int8), WHOLE, preferred_element_type=np.int32)

    assert ops(function, x, strict=strict)["QuantizeLinear"] == count * (not strict)


@pytest.mark.parametrize("dtype", [np.int16, np.int32])
def test_wider_integers_stay_a_plain_product(ops, dtype):
    x = extreme(dtype, 3, 64)
    assert "MatMulInteger" not in ops(
        lambda x: jnp.dot(x, WHOLE, preferred_element_type=np.int32), x
    )


def floats(dtype=np.int8, to=np.float32):
    return jnp.asarray(WHOLE.astype(dtype)).astype(to)


def unpacked():
    packed = jnp.asarray(WHOLE[:32].view(np.uint8))
    return jnp.concatenate([packed & 15, packed >> 4]).astype(np.float32)


LAYERS = {
    "columns": lambda x: x @ (floats() * SCALES[0]),
    "scaled after": lambda x: x @ floats() * SCALES[0],
    "rows": lambda x: x[:, :48] @ (floats().T * SCALES[0].T),
    "on the left": lambda x: (floats().T * SCALES[0].T) @ x.T,
    "blocks": lambda x: x @ (floats(jnp.int4).reshape(4, 16, 48) * SCALES).reshape(64, 48),
    "zero point": lambda x: x @ ((floats() - WHOLE[0].astype("f")) * SCALES[0]),
    "any offset": lambda x: x @ ((floats() - SCALES[1]) * SCALES[0]),
    "packed": lambda x: x @ (unpacked() * SCALES[0]),
    "stack": lambda x: x[:4, None, :16] @ (floats().reshape(4, 16, 48) * SCALES),
    "lookup": lambda x: (floats() * SCALES[0])[x.argmax(1)],
    "convolution": lambda x: lax.conv_general_dilated(
        x.reshape(1, 4, 5, 16),
        (floats() * SCALES[0]).reshape(2, 2, 16, 48),
        (1, 1),
        "SAME",
        None,
        None,
        ("NHWC", "HWIO", "NHWC"),
    ),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_weight_stays_small_once_the_model_is_loaded(normal, tmp_path, name):
    model = assert_matches_xla(LAYERS[name], normal(5, 64), atol=1e-4)
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.optimized_model_filepath = 3, str(tmp_path / "loaded.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    arrays = map(onnx.numpy_helper.to_array, onnx.load(tmp_path / "loaded.onnx").graph.initializer)
    assert sum(array.nbytes for array in arrays) < 2 * WHOLE.nbytes


def test_four_bits_are_stored_as_four(normal, tmp_path):
    module = as_module(LAYERS["blocks"], normal(5, 64))
    hlo2graph.convert(module, tmp_path / "model.onnx", verify=True)
    model = onnx.load(tmp_path / "model.onnx")
    assert max(len(x.raw_data) for x in model.graph.initializer) == WHOLE.size // 2
    assert "DequantizeLinear" in op_counts(
        assert_matches_xla(LAYERS["blocks"], normal(5, 64), atol=1e-4, opset=13)
    )


@pytest.mark.parametrize("precision", ["source", "float32"])
def test_a_weight_that_is_widened_to_halves(ops, normal, precision):
    def function(x):
        return x @ (floats(to=np.float16) * SCALES[0].astype(np.float16))

    x = normal(5, 64).astype(np.float16)
    assert ops(function, x, precision=precision, atol=0.02)["DequantizeLinear"] == 1


@pytest.mark.parametrize("dtype", [jnp.int4, jnp.uint4])
@pytest.mark.parametrize("blocks", [1, 4])
def test_onnxruntime_has_its_own_product_of_four_bits(ops, normal, dtype, blocks):
    def function(x):
        zeros = WHOLE[:blocks, None].astype(dtype).astype(np.float32)
        return x @ ((floats(dtype).reshape(blocks, -1, 48) - zeros) * SCALES[:blocks]).reshape(
            64, 48
        )

    counts = ops(function, normal(2, 5, 64), runtime="onnxruntime", atol=1e-4)
    assert counts.keys() - {"Reshape"} == {"MatMulNBits"}
