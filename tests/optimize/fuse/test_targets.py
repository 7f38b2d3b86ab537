"""Recovered layers in the targets other than ONNX."""

import jax
import numpy as np
import pytest
from jax import lax

from tests.support import assert_matches_xla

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
