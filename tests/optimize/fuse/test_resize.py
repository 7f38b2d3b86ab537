"""Resize."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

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
