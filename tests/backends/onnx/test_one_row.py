"""Products of one row and a large weight."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests import support
from tests.support import body_ops, only_loop, op_counts

assert_matches_xla = functools.partial(support.assert_matches_xla, runtime="onnxruntime")


@pytest.fixture
def normal():
    random = np.random.default_rng(0)
    return lambda *shape: random.standard_normal(shape, np.float32)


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


def test_the_default_file_keeps_the_weight_where_quantizers_look(normal):
    w = normal(1024, 128) / 32
    model = support.assert_matches_xla(repeated(lambda x: x @ w), normal(1, 1024))
    assert product_operands(model)[1] == w.shape


def test_a_weight_is_turned_outside_a_loop_too_but_not_where_it_is_read_both_ways(normal):
    w = jnp.asarray(normal(1024, 128) / 32)
    assert weight_shapes(assert_matches_xla(lambda x: x @ w, normal(1, 1024))) == [(128, 1024)]
    model = assert_matches_xla(repeated(lambda x: jnp.sin(x @ w) @ w.T), normal(1, 1024))
    assert weight_shapes(model) == [(1024, 128)]
    assert "Reshape" not in body_ops(model)
