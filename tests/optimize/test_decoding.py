"""What a decoder's step needs: products of one row, a carried token, and heads split at once."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.support import assert_matches_xla, body_ops, only_loop, op_counts

CHECKS = {"Less", "Add", "Clip", "Min", "Max", "GreaterOrEqual", "LessOrEqual", "And"}


def weight_shapes(model):
    return [tuple(t.dims) for t in model.graph.initializer if np.prod(t.dims) > 10_000]


def product_operands(model):
    """The shapes that the loop's one matrix product takes, without its bias."""
    body = only_loop(model).attribute[0].g
    shapes = {t.name: tuple(t.dims) for t in model.graph.initializer}
    for x in (*model.graph.value_info, *body.value_info, *body.input):
        shapes[x.name] = tuple(dim.dim_value for dim in x.type.tensor_type.shape.dim)
    (product,) = (node for node in body.node if node.op_type in ("MatMul", "Gemm"))
    return [shapes[name] for name in product.input[:2]]


def repeated(layer):
    def step(x, _):
        y = layer(x)
        return jnp.sin(x + y[..., :1]), y

    return lambda x: lax.scan(step, x, length=3)[1]


@pytest.mark.parametrize("biased", [False, True])
@pytest.mark.parametrize("rows", [(), (1,), (1, 1)])
@pytest.mark.parametrize(
    ("shape", "place", "written"), [((1024, 128), 0, (128, 1024)), ((16, 8192), 1, (1, 16, 8192))]
)
def test_a_weight_of_long_rows_is_left_unpacked(normal, shape, place, written, rows, biased):
    w, bias = normal(*shape) / 32, normal(shape[1])
    function = repeated(lambda x: x @ w + bias if biased else x @ w)
    model = assert_matches_xla(function, normal(*rows, shape[0]))
    assert product_operands(model)[place] == written
    assert weight_shapes(model) == [written]
    assert "Transpose" not in op_counts(model)


@pytest.mark.parametrize("biased", [False, True])
@pytest.mark.parametrize(
    ("shape", "place", "written"), [((128, 1024), 0, (128, 1024)), ((8192, 16), 1, (1, 16, 8192))]
)
def test_a_tied_weight_is_still_stored_once(normal, shape, place, written, biased):
    words, bias = jnp.asarray(normal(*shape) / 32), normal(shape[0])
    decode = repeated(lambda x: x @ words.T + bias if biased else x @ words.T)
    model = assert_matches_xla(lambda token: decode(words[token]), np.int32([5]))
    assert product_operands(model)[place] == written
    assert weight_shapes(model) == [shape]
    assert "Transpose" not in body_ops(model)


@pytest.mark.parametrize(
    ("rows", "shape"), [(2, (1024, 128)), (1, (1000, 256)), (1, (1024, 16)), (1, (64, 4096))]
)
def test_other_products_keep_their_weight_on_the_right(normal, rows, shape):
    w = normal(*shape) / 32
    model = assert_matches_xla(repeated(lambda x: x @ w), normal(rows, shape[0]))
    assert product_operands(model)[1] == shape


@pytest.mark.parametrize("prompt", ["4", "2, 3", "batch + 1, length + 1"])
@pytest.mark.parametrize(
    ("shape", "written"), [((1024, 128), (128, 1024)), ((16, 8192), (1, 16, 8192))]
)
def test_the_prompt_shares_the_layout_of_the_steps(normal, shape, written, prompt):
    w, bias = jnp.asarray(normal(*shape) / 32), normal(shape[1])
    decode = repeated(lambda x: x @ w + bias)
    function = jax.jit(lambda x: (decode(x.reshape(-1, shape[0])[:1]), x @ w + bias))
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape(f"{prompt}, {shape[0]}"), np.float32)
    assert weight_shapes(assert_matches_xla(jax.export.export(function)(spec))) == [written]


def test_a_weight_stays_outside_a_loop_and_where_it_is_read_both_ways(normal):
    w = jnp.asarray(normal(1024, 128) / 32)
    assert weight_shapes(assert_matches_xla(lambda x: x @ w, normal(1, 1024))) == [(1024, 128)]
    model = assert_matches_xla(repeated(lambda x: jnp.sin(x @ w) @ w.T), normal(1, 1024))
    assert weight_shapes(model) == [(1024, 128)]
    assert "Reshape" not in body_ops(model)


def decoder(table, look_up, choose):
    def step(token, _):
        row = look_up(table, token)
        return choose(row, token), (row, token)

    return lambda token: lax.scan(step, token, length=4)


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


def test_a_reshape_that_only_adds_leading_ones_is_dropped(ops, normal):
    assert ops(lambda x, y: x - y[None], normal(1, 5), normal(5)) == {"Sub": 1}
    assert "Reshape" in ops(lambda x, y: x - y[:, None], normal(5, 1), normal(5))


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
@pytest.mark.parametrize(
    ("test", "casts"),
    [(lambda n: n > 0, 0), (lambda n: n == 0, 0), (lambda n: n != 0, 0), (lambda n: n > 1, 1)],
)
def test_a_mask_does_not_pass_through_numbers(ops, test, casts, dtype):
    assert ops(lambda mask: test(mask.astype(dtype)), np.array([True, False]))["Cast"] == casts
