"""Adjacent slices as one Split."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest


def heads(x, ends, *shapes):
    return [y.reshape(shape) for y, shape in zip(jnp.split(x, ends, -1), shapes, strict=True)]


@pytest.mark.parametrize(
    ("ends", "shapes", "reshapes"),
    [
        (3, [(2, 3, 2, 4)] * 3, 1),
        ([16, 20], [(6, 4, 4), (6, 1, 4), (6, 1, 4)], 1),
        ([16, 20], [(6, 4, 4), (6, 2, 2), (6, 2, 2)], 3),  # heads of two depths
        (2, [(4, 18)] * 2, 2),  # the rows mix
        (2, [(6, 12), (6, 3, 4)], 2),
    ],
)
def test_pieces_that_are_reshaped_alike_are_reshaped_before_the_split(
    ops, normal, ends, shapes, reshapes
):
    counts = ops(lambda x: heads(x, ends, *shapes), normal(2, 3, 24))
    assert counts == {"Split": 1, "Reshape": reshapes}


def test_a_piece_that_is_also_read_as_it_is_keeps_its_shape(ops, normal):
    def function(x):
        a, b = jnp.split(x, 2, -1)
        return a.reshape(3, 2, 6), b.reshape(3, 2, 6), jnp.sin(b)

    assert ops(function, normal(3, 24)) == {"Split": 1, "Reshape": 2, "Sin": 1}


def test_heads_of_a_dynamic_length(ops):
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, length, 24"), np.float32)
    function = jax.jit(lambda x: heads(x, 3, *[(*x.shape[:2], 2, 4)] * 3))
    assert ops(jax.export.export(function)(spec)) == {"Split": 1, "Reshape": 1}
