"""The other route to TensorFlow: ONNX at opset 13, through onnx-tf in an environment of its own."""

import os
import shutil
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import hlo2graph
from tests.support import as_module

pytestmark = pytest.mark.external

PINS = [
    "numpy==1.24.3",
    "onnx==1.14.1",
    "onnx-tf==1.10.0",
    "protobuf==4.25.9",
    "tensorflow-addons==0.23.0",
    "tensorflow-cpu==2.13.1",
    "tensorflow-probability==0.21.0",
]
SCRIPT = """
import numpy as np, onnx, tensorflow as tf
from onnx_tf.backend import prepare

prepare(onnx.load("model.onnx")).export_graph("saved")
model = tf.saved_model.load("saved")
np.save("y.npy", model.signatures["serving_default"](x=np.load("x.npy"))["y"])
"""


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    base = sys.executable if sys.version_info[:2] == (3, 11) else shutil.which("python3.11")
    assert base, "TensorFlow 2.13 needs Python 3.11"
    folder = tmp_path_factory.mktemp("onnx-tf")
    subprocess.run([base, "-m", "venv", folder], check=True)
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    subprocess.run([python, "-m", "pip", "install", "--quiet", "--no-compile", *PINS], check=True)
    yield python
    shutil.rmtree(folder)


def weights(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32) / 4


def mlp(x):
    x = jax.nn.relu(x @ weights(12, 32) + weights(32))
    x = jax.nn.gelu(jax.nn.standardize(x) @ weights(32, 16) + weights(16), approximate=False)
    return jax.nn.softmax(x @ weights(16, 10))


def cnn(x):
    for shape, stride in (((3, 3, 3, 8), 1), ((3, 3, 8, 12), 2)):
        numbers = ("NHWC", "HWIO", "NHWC")
        x = lax.conv_general_dilated(x, weights(*shape), [stride] * 2, "SAME", None, None, numbers)
        x = jax.nn.relu(x + weights(shape[-1]))
        x = lax.reduce_window(x, -np.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
    return jnp.mean(x, (1, 2)) @ weights(12, 10)


@pytest.mark.parametrize(("model", "shape"), [(mlp, (4, 12)), (cnn, (2, 16, 16, 3))])
def test_matches_xla(python, model, shape, tmp_path):
    x = weights(*shape) * 4
    module = as_module(model, x, input_names=["x"], output_names=["y"])
    hlo2graph.convert(module, tmp_path / "model.onnx", opset=13)
    np.save(tmp_path / "x.npy", x)
    subprocess.run([python, "-c", SCRIPT], cwd=tmp_path, check=True)
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), jax.jit(model)(x), rtol=1e-4, atol=1e-5)
