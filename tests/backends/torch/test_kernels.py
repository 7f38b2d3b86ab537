"""The places where torch's kernels differ from XLA's, or are missing."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from jax import lax

import hlo2graph
from tests.backends.torch.programs import normal
from tests.support import assert_matches_xla

LAYOUT = ("NCHW", "OIHW", "NCHW")


def check(function, *inputs, **options):
    return assert_matches_xla(function, *inputs, to="torch", **options)


def vectorised(values, dtype):
    """Enough copies to reach both the vector kernel and the scalar one that finishes for it."""
    return np.tile(np.array(values, dtype), 37)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "uint16", "int32", "uint32", "uint64", "int64"])
def test_integers_at_their_limits(dtype):
    limits = np.iinfo(dtype)
    edges = np.array([limits.min, limits.min + 1, 0, 1, 3, limits.max // 2 + 1, limits.max], dtype)

    def everything(a, b):
        shifts = lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic
        pairs = [f(a, b) for f in (lax.add, lax.sub, lax.mul, lax.div, lax.rem, lax.max, *shifts)]
        along = [a.sum(0, a.dtype), a.prod(1, a.dtype), lax.cumsum(a, 1), b.max(1), b.argmin(1)]
        moved = [a[::-1, ::-1], jnp.sort(a), jnp.pad(a, 1, constant_values=edges[-1] - 1)]
        return *pairs, *along, *moved, a < b, ~a ^ b, a @ b, a >> 1, edges[-1] - a, jnp.sign(a)

    check(everything, *np.meshgrid(edges, edges))


@pytest.mark.parametrize(("dtype", "huge"), [("float32", 1e30), ("float64", 1e300)])
def test_remainder_where_the_quotient_overflows(dtype, huge):
    x, y = vectorised([huge, -huge, 5.5], dtype), vectorised([1 / huge, 3 / huge, -2], dtype)
    check(lax.rem, x, y, rtol=0, atol=0)


def test_hyperbolic_functions_up_to_their_overflow():
    check(lambda x: (jnp.sinh(x), jnp.cosh(x)), vectorised([89, -89, 1e-20, 90], "float32"), atol=0)


def test_a_number_divided_by_an_array_rounds_once():
    check(lambda x: jnp.floor(41 / x), vectorised([41, 47, 0], "float32"), rtol=0, atol=0)


def test_literals_are_exact():
    limits = np.finfo(np.float32)

    def function(x):
        picks = [jnp.where(x > 0, x, y) for y in (limits.min, limits.tiny, -np.inf, np.nan, 0.1)]
        return *picks, 1 / jnp.where(x > 0, x, -0.0), (-2.0) ** jnp.round(x), -((-x) ** 2)

    check(function, np.float32([-3, 2]), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16, jnp.float32])
def test_the_limits_of_a_type_as_literals(dtype):
    least, most = jnp.finfo(dtype).min, jnp.finfo(dtype).max

    def function(x):
        return jnp.where(x > 0, x, least), jnp.pad(x, 1, constant_values=most), jnp.minimum(x, most)

    check(function, np.array([-1, np.inf], dtype), rtol=0, atol=0)


@pytest.mark.parametrize("shape", [(), (5,), (3, 1), (2, 1, 5), (2, 1, 1, 5)])
def test_a_mask_of_any_rank_in_attention(shape):
    def attention(q, k, v, mask):
        return jax.nn.softmax(q @ k.swapaxes(2, 3) / 2 + mask) @ v

    check(attention, normal(2, 2, 3, 4), normal(2, 1, 5, 4), normal(2, 1, 5, 6), normal(*shape))
    check(attention, normal(2, 2, 3, 4), normal(2, 2, 5, 4), normal(2, 2, 5, 4), normal(*shape))


def test_a_double_rounds_once_to_a_half():
    x = np.array([1 + 2**-11 + 2**-30, 1 + 2**-8 + 2**-30, 65519.999])
    check(lambda x: (x.astype(jnp.float16), x.astype(jnp.bfloat16)), x, rtol=0, atol=0)


def test_a_scalar_of_higher_rank_still_broadcasts():
    ones = np.ones((1, 1), np.float32)
    check(lambda x: (x + ones, jnp.maximum(x, ones), jnp.where(x > 0, x, ones)), normal(3))


def test_sorting_is_stable_and_nan_wins():
    x = vectorised([1, np.nan, -0.0, 0, 1, -np.inf], "float32")
    check(lambda x: (jnp.argsort(x), *lax.top_k(jnp.nan_to_num(x), 9), x.argmin(), x.max()), x)


def test_nan_is_the_largest_bfloat16():
    x = vectorised([1, np.nan, -2, np.inf], jnp.bfloat16)
    check(lambda x: (*lax.top_k(x, 40), *lax.top_k(x * 2, 40)), x)


@pytest.mark.parametrize("method", ["set", "add", "multiply", "min", "max"])
def test_scatter_with_repeated_rows(method):
    rows, updates = vectorised([2, 0, 2, 9], "int32"), 1 + normal(148, 300) / 9
    updates[4, 0] = np.nan
    check(lambda x, i, u: getattr(x.at[i], method)(u), normal(4, 300), rows, updates, rtol=1e-4)


@pytest.mark.parametrize("padding", [(1, 1), (0, 1), (1, 0), (2, 2), (0, 2)])
@pytest.mark.parametrize("stride", [1, 2])
def test_padding_that_torch_has_no_argument_for(padding, stride):
    def function(x, kernel):
        window = (1, 1, 3, 3), (1, 1, stride, stride), [(0, 0), (0, 0), padding, padding]
        total, count = (lax.reduce_window(y, 0.0, lax.add, *window) for y in (x, jnp.ones_like(x)))
        return (
            lax.reduce_window(x, -jnp.inf, lax.max, *window),
            total / count,
            lax.conv_general_dilated(x, kernel, (stride,) * 2, [padding] * 2, None, None, LAYOUT),
            lax.conv_general_dilated(x, kernel, (1, 1), [padding] * 2, (stride, 2), None, LAYOUT),
        )

    check(function, normal(1, 2, 6, 7), normal(3, 2, 3, 3))


def test_halves_round_at_each_step_unless_told_not_to():
    def function(x):
        return (x + jnp.bfloat16(256)) * x - x * jnp.bfloat16(256)

    x = np.array([0.5, 1.25], jnp.bfloat16)
    check(function, x, rtol=0, atol=0)
    model = hlo2graph.convert(hlo2graph.from_jax(function, x), to="torch", precision="float32")
    y = model(torch.tensor([0.5, 1.25]).bfloat16())
    assert (y.dtype, y.tolist()) == (torch.bfloat16, [0.25, 1.5625])


def test_attention_gives_nan_for_a_hidden_row_and_if_strict_for_a_nan_query():
    def attention(q, k, v, mask):
        return jax.nn.softmax(q @ k.swapaxes(2, 3) / 2 + mask) @ v

    mask = np.float32([[0, 0, 0], [-np.inf] * 3, [0, -np.inf, 0]])
    q, k, v = (normal(1, 2, 3, 4, seed=i) for i in range(3))
    check(attention, q, k, v, mask)
    q[0, 0, 0, 0] = np.nan
    check(attention, q, k, v, mask, strict=True)


def test_a_dynamic_dimension_may_be_empty():
    def function(x):
        return x.max(0, initial=-np.inf), lax.scan(lambda c, y: (c + y, c), jnp.zeros(2), x)[1]

    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 2"), np.float32)
    model = hlo2graph.convert(hlo2graph.from_jax(function, spec), to="torch")
    for x in (normal(0, 2), normal(3, 2)):
        for got, want in zip(model(torch.from_numpy(x)), function(jnp.asarray(x)), strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-6, strict=True)


def test_arithmetic_on_a_counter_wraps_and_truncates():
    def step(i, total):
        return total + (i * 1_000_000_000) // 7 + lax.div(i - 3, 2) + lax.rem(i - 3, 2) + i % 3

    check(lambda total: lax.fori_loop(0, 6, step, total), np.int32(0))


def test_complex_constants_are_stored(write):
    table = normal(5, 5).astype(np.complex128) * (1 + 2j)
    written = write(lambda x: (jnp.asarray(table), x), np.zeros(1))
    np.testing.assert_array_equal(written.load()(torch.zeros(1))[0].detach(), table, strict=True)
