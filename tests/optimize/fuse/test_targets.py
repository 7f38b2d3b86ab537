"""Recovered layers in the targets other than ONNX."""

import jax
import numpy as np
import pytest
from jax import lax

import hlo2graph
from tests.optimize.fuse.test_recurrent import gru, lstm
from tests.support import as_module, assert_matches_xla

EDGES = np.float32([np.nan, -np.inf, -100, -3, -1e-6, 0, 1e-6, 3, 100, 1e30, np.inf])
ACTIVATIONS = ["hard_sigmoid", "hard_swish", "leaky_relu", "elu", "selu", "softplus"]


@pytest.mark.parametrize("to", ["graphdef", "tflite", "torch"])
def test_activations_and_experts(normal, to):
    pytest.importorskip("torch" if to == "torch" else "tensorflow")

    def function(edges, x, w, sizes):
        return [
            getattr(jax.nn, name)(edges[i]) for i, name in enumerate(ACTIVATIONS)
        ], lax.ragged_dot(x, w, sizes)

    edges = np.tile(EDGES, (len(ACTIVATIONS), 1))
    options = {"layers": True} if to == "torch" else {}
    inputs = edges, normal(7, 4), normal(3, 4, 5), np.int32([2, 0, 4])
    assert_matches_xla(function, *inputs, to=to, **options)


def test_torch_calls_its_own_recurrent_kernels(normal, tmp_path):
    pytest.importorskip("torch")
    cells = [lstm(normal(5, 20), normal(5, 20), normal(20), reverse=back) for back in (False, True)]
    weights, inputs = (normal(5, 15), normal(5, 15), normal(2, 15)), (normal(6, 5, 5), normal(5, 5))

    def function(xs, h):
        others = [gru(xs, h, *weights, reverse=True, late=late) for late in (True, False)]
        return [cell(xs, h, h) for cell in cells], others

    assert_matches_xla(function, *inputs, to="torch", layers=True, atol=1e-4)
    hlo2graph.convert(as_module(function, *inputs), tmp_path / "model", to="torch", layers=True)
    assert (tmp_path / "model" / "model.py").read_text().count("= recurrent(") == 2
