"""The recipes of docs/runtimes.md for onnxruntime's quantizers and its float16 converter."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import pytest
from jax import lax
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16

import hlo2graph
from hlo2graph.parity import runners
from tests.lowering.programs import normal
from tests.support import as_module, op_counts

WEIGHTS = normal(3, 4, 32, 32) / 6  # of three layers
STACKS = tuple(WEIGHTS.swapaxes(0, 1))


def layer(x, w):
    h = jax.nn.standardize(x)
    scores = jnp.where(jnp.tri(len(x), dtype=bool), (h @ w[0]) @ (h @ w[1]).T / 6, -1e30)
    return x + jax.nn.gelu(jax.nn.softmax(scores) @ (h @ w[2])) @ w[3]


def cnn(x):
    y = lax.conv(x.reshape(1, 4, 8, 8), normal(4, 4, 3, 3) / 6, (1, 1), "SAME")
    return jax.nn.relu(y).reshape(8, 32) @ WEIGHTS[0, 0]


def transformer(x, dtype=np.float32):
    y = functools.reduce(layer, WEIGHTS.astype(dtype), x.astype(dtype))
    return y.astype(np.float32)


def decoder(x):
    def step(state):
        count, x = state
        y = layer(x, WEIGHTS[0])
        return count + 1 + (y[-1, y[0].argmax()] > 99), y / 2 + lax.top_k(y, 2)[0][:, 1:] / 9

    return lax.while_loop(lambda state: state[0] < 2, step, (0, x))[1]


# Each with the number of its products that have a weight.
MODELS = {
    "cnn": (cnn, 2),
    "transformer": (transformer, 12),
    "scanned": (lambda x: lax.scan(lambda x, w: (layer(x, w), None), x, STACKS)[0], 12),
    "bf16": (functools.partial(transformer, dtype=jnp.bfloat16), 12),
    "decoder": (decoder, 4),
}
X = normal(8, 32)


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.batches = iter([{"x": X}])

    def get_next(self):
        return next(self.batches, None)


@pytest.mark.parametrize("name", MODELS)
def test_recipes(name, tmp_path):
    function, products = MODELS[name]
    want = np.asarray(jax.jit(function)(X))
    path, prepared, new = (tmp_path / f"{x}.onnx" for x in ("model", "prepared", "new"))
    hlo2graph.convert(as_module(function, X), path, precision="float32", input_names=["x"])

    def check(tolerance):
        (got,) = runners.load(new)([X])
        assert np.linalg.norm(got - want) < tolerance * np.linalg.norm(want)
        return op_counts(onnx.load(new))

    quantization.quant_pre_process(path, prepared, skip_optimization=True, skip_symbolic_shape=True)
    quantization.quantize_dynamic(prepared, new, extra_options={"EnableSubgraph": True})
    counts = check(0.1)
    assert counts["MatMulInteger"] + counts["ConvInteger"] == products
    kinds = ["Conv", "Gemm", "MatMul"]
    quantization.quantize_static(prepared, new, Calibration(), op_types_to_quantize=kinds)
    assert check(0.1)["DequantizeLinear"] >= products * (name != "decoder")
    halved = convert_float_to_float16(onnx.load(path), keep_io_types=True, op_block_list=[])
    onnx.save(halved, new)
    check(0.03)
    assert new.stat().st_size < 0.8 * path.stat().st_size


def test_shape_inference_follows_a_loop(tmp_path):
    hlo2graph.convert(as_module(decoder, X), tmp_path / "model.onnx")
    quantization.quant_pre_process(tmp_path / "model.onnx", tmp_path / "new.onnx")
    (got,) = runners.load(tmp_path / "new.onnx")([X])
    np.testing.assert_allclose(got, jax.jit(decoder)(X), atol=1e-4)
