"""An index that a loop carries, such as the token of a decoder."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.support import assert_matches_xla, body_ops

CHECKS = {"Less", "Add", "Clip", "Min", "Max", "GreaterOrEqual", "LessOrEqual", "And"}


def decoder(table, look_up, choose):
    def step(token, _):
        row = look_up(table, token)
        return choose(row, token), (row, token)

    return lambda token: lax.scan(step, token, length=20)


LOOK_UPS = {"clamped": lambda table, i: table[i], "filled": lambda table, i: jnp.take(table, i, 0)}


@pytest.mark.parametrize("to", ["onnx", "graphdef", "torch"])
@pytest.mark.parametrize("name", LOOK_UPS)
def test_only_the_first_token_is_checked(normal, name, to):
    function = decoder(jnp.asarray(normal(9, 9)), LOOK_UPS[name], lambda row, _: row.argmax(-1))
    model = assert_matches_xla(function, np.int32([3, -2, 9, -40]), to=to)
    assert to != "onnx" or CHECKS.isdisjoint(body_ops(model))


@pytest.mark.parametrize(
    "choose",
    [
        lambda row, token: row.argmax(-1) * 3 - 12,
        lambda row, token: row.argmax(-1) + 1,
        lambda row, token: row.argmax(-1) + token,
        lambda row, token: jnp.clip(token + 5, -20, 20),
    ],
)
@pytest.mark.parametrize("name", LOOK_UPS)
def test_a_token_that_may_not_fit_is_checked_on_each_trip(normal, name, choose):
    function = decoder(jnp.asarray(normal(9, 9)), LOOK_UPS[name], choose)
    model = assert_matches_xla(function, np.int32([*range(-11, 11)]))
    assert {"Clip", "Min"} & set(body_ops(model))
