"""TensorRT's files fit its published table, and are right in onnxruntime."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import hlo2graph
from hlo2graph.parity import runners
from tests.backends.onnx.programs import ALL, case
from tests.backends.onnx.tensorrt_table import misfits
from tests.lowering.programs import normal
from tests.support import as_module, assert_matches_xla, assert_same

pytestmark = pytest.mark.filterwarnings("ignore:hlo2graph cannot run TensorRT")


@pytest.mark.parametrize("name", ALL)
def test_it_fits_the_table(name):
    module, inputs, expected = case(name)
    model = hlo2graph.convert(module, runtime="tensorrt")
    assert list(misfits(model)) == []
    assert_same(runners.load(model, "tensorrt")(inputs), expected)


@pytest.mark.parametrize("name", ["cnn", "attention", "rnn_scan", "dropout", "dynamic_batch"])
def test_a_network_fits_the_table(name):
    source = next(Path("golden", name).glob("model.*"))
    assert list(misfits(hlo2graph.convert(source, runtime="tensorrt"))) == []


@pytest.mark.parametrize("name", ["random bits", "product", "scatter", "pool of one axis", "s8"])
def test_the_default_file_does_not(name):
    assert list(misfits(hlo2graph.convert(case(name)[0])))


def test_a_scan_of_any_length_carries_its_outputs():
    scan = jax.jit(lambda xs: lax.scan(lambda h, x: (h * x, h + x), jnp.ones(2), xs))
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 2"), np.float32)
    assert (
        list(misfits(assert_matches_xla(jax.export.export(scan)(spec), runtime="tensorrt"))) == []
    )


@pytest.mark.parametrize(
    ("function", "x", "words"),
    [(jnp.sort, normal(3840), "TopK.*at most 3,839"), (jnp.sin, np.float64(1), "Sin.*float64")],
)
def test_refusals(function, x, words):
    with pytest.raises(hlo2graph.ConversionError, match=f"TensorRT cannot compute {words}"):
        hlo2graph.convert(as_module(function, x), runtime="tensorrt")


def test_verify_says_that_it_did_not_run_tensorrt():
    with pytest.warns(hlo2graph.ConversionWarning, match="runs in onnxruntime"):
        hlo2graph.convert(case("u32")[0], runtime="tensorrt", verify=True)
