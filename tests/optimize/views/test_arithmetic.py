"""What a flat product or sum must not do: overflow, cancel, or take long."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax


def rms(x):
    return lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, huge, tiny: x * (huge * tiny) * rms(x),
        lambda x, huge, tiny: x * tiny * (rms(x) * huge),
        lambda x, huge, tiny: huge * 0.01 * x * jax.nn.sigmoid(x),
        lambda x, huge, tiny: x * (tiny * 1e20) * 1e10 * jax.nn.sigmoid(x),
    ],
)
def test_no_new_order_overflows(ops, normal, function):
    x = normal(4, 8) * 4
    counts = ops(function, x, np.full_like(x, 3e38), np.full_like(x, 1e-30), opset=23)
    assert counts["Mul"]


def test_a_value_over_itself_does_not_cancel(ops, normal):
    y = np.float32([0, np.inf, 1, 2])
    assert "Sigmoid" not in ops(lambda x, y: y / (y * (1 + jnp.exp(-x))), normal(4), y)


def test_numbers_that_swallow_a_value_do_not_cancel(optimized, normal):
    graph = optimized(lambda x: (jnp.tanh(x / 2) + 1024 - 1023) / 2, normal(4))
    assert "Sigmoid" not in [node.op for node in graph.nodes]


def test_repeated_squares_are_not_multiplied_out(optimized, normal):
    def function(x):
        y = x
        for _ in range(100):
            y = y * y + y
        return x * (1 + jnp.tanh(y))

    assert len(optimized(function, normal(4)).nodes) == 203
