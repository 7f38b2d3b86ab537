"""Places where TensorFlow's or TFLite's kernel, or Grappler, would not give XLA's result."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.support import assert_matches_xla

both = pytest.mark.parametrize("to", ["graphdef", "tflite"])
random = np.random.default_rng(0)
LOWEST = np.finfo(np.float32).min
EDGES = np.float32([np.nan, np.inf, -np.inf, 0, -0.0, 1, -1, 0.5, -2.5, 7, 1e-10, LOWEST])


def normal(*shape):
    return random.standard_normal(shape, np.float32)


@both
def test_functions_at_the_edges(to):
    def f(x, y):
        unary = jnp.exp(x), jnp.log(x), lax.rsqrt(x), 1 / -x, jnp.expm1(x), lax.erf(x)
        return *unary, lax.max(x, y), lax.min(x, y), lax.rem(x, y), jnp.stack([x, y]).max(0)

    assert_matches_xla(f, *np.meshgrid(EDGES, EDGES), to=to)


def test_erf_of_huge_doubles():
    assert_matches_xla(lax.erf, np.float64([np.inf, -1e300, np.nan, 0.5]), to="graphdef")


@pytest.mark.parametrize(
    ("to", "dtype"),
    [("graphdef", t) for t in (np.int8, np.uint16, np.uint64)]
    + [("tflite", t) for t in (np.int32, np.uint32)],
)
def test_integers_wrap_and_divide(to, dtype):
    info = np.iinfo(dtype)
    edges = np.array([info.min, info.min + 3, info.max, info.max - 1, 0, 1, 2, 7, 31], dtype)

    def f(x, y):
        bits = x & y, x | y, x ^ y, ~x, x << y, x >> y
        return *bits, lax.div(x, y), lax.rem(x, y), x * y + x, -x, 0 - x, x.min(0), x.argmax(0)

    assert_matches_xla(f, *np.meshgrid(edges, edges), to=to)


def test_tflite_loops_may_move_their_values():
    def f(a, b, c, n):
        return lax.fori_loop(0, n, lambda _, x: (x[0] + x[1], x[2], x[0]), (a, b, c))

    assert_matches_xla(f, *normal(3, 2), np.int32(4), to="tflite")


def test_tflite_draws_xlas_random_numbers():
    def f(key, x):
        return jax.random.uniform(key, (3, 5)), x @ x

    assert_matches_xla(f, np.uint32([7, 2**32 - 1]), np.int32([[2**30, 3], [-5, 7]]), to="tflite")


def test_tflite_computes_in_u64():
    def f(x, y):
        big = x.astype(np.uint64)
        results = big >> 3, big // 7, y.astype(np.uint64)
        return *(z.astype(np.int64) for z in results), big.astype(np.float32), big < 5

    assert_matches_xla(f, np.int64([-1, -(2**63), 3]), np.float32([1e19, 4e19, 2.5]), to="tflite")


def test_tflite_divides_64_bit_integers():
    edges = np.int64([-(2**63), 2**63 - 1, 2**53 + 1, -(3**39), 10**9 + 7, -1, 0, 1, 2, 3, -7])
    assert_matches_xla(
        lambda x, y: (lax.div(x, y), lax.rem(x, y)), *np.meshgrid(edges, edges), to="tflite"
    )


@pytest.mark.parametrize("to", ["graphdef", "saved-model"])
@pytest.mark.parametrize("optimize", [True, False])
def test_grappler_changes_no_meaning(to, optimize):
    def rewritable(x, y):
        big = lax.optimization_barrier(x + 1e10)  # or XLA would cancel the constants itself
        return (
            ~(x < y),
            big - 1e10,
            x * np.zeros(4, np.float32),
            1 / (x + np.zeros(4, np.float32) * y[3]),
            jnp.sqrt(x[1:]).max(),
            jnp.floor(y).argmax(),
            (-x) ** y[3],
            x @ np.zeros((4, 4), np.float32),
        )

    def f(x, y):
        in_loop = lax.while_loop(
            lambda c: c[0] < y[3], lambda c: (c[0] + 1, ~(c[2] < y), c[2] + 1), (0.0, x < y, x)
        )
        return *rewritable(x, y), in_loop[1]

    x, y = np.float32([np.nan, np.inf, -1.25, -0.0]), np.float32([0.1, 0.9, 0.2, 0.5])
    assert_matches_xla(f, x, y, to=to, optimize=optimize)


@pytest.mark.parametrize("optimize", [True, False])
def test_tflites_converter_swaps_no_operands(optimize):
    table = normal(3, 2)

    def f(a, b, c, d):
        return 2 - a.T, 3 / (b.T + 1), table - c.T, 1 / d.T

    assert_matches_xla(f, *normal(4, 2, 3), to="tflite", optimize=optimize)


@both
def test_arg_reductions_and_top_k(to):
    x = np.float32([[1, np.nan, 3, np.nan], [-np.inf, LOWEST, -np.inf, LOWEST], [2, 5, 5, 2]])

    def f(x):
        return x.argmax(1), x.argmin(1), (-x).argmin(1), *lax.top_k(x[1:], 3), x[1:].argsort(0)

    assert_matches_xla(f, x, to=to)


@both
def test_scatters_keep_nan_and_infinity(to):
    x, updates = np.float32([-np.inf, 0, 0, np.nan, np.inf]), np.float32([-np.inf, np.nan, 1, 2, 3])

    def f(x, rows, updates):
        at = x.at[rows]
        return at.set(updates), at.add(updates), at.mul(updates), at.max(updates), at.min(updates)

    assert_matches_xla(f, x, np.int32([0, 1, 1, 3, 9]), updates, to=to)


def test_the_last_of_many_updates_wins():
    rows = random.integers(0, 4, 20_000, np.int32)
    updates = np.float32(random.integers(0, 9, (20_000, 64)))

    def f(x, rows, updates):
        return x.at[rows].set(updates), x.at[rows].add(updates)

    assert_matches_xla(f, np.zeros((4, 64), np.float32), rows, updates, to="graphdef")


@both
def test_high_ranks(to):
    def f(x, y, i):
        return (
            jnp.where(y > 0, x * y, y),
            jnp.pad(x, [(1, 0)] * 9, constant_values=3),
            x[..., ::2, 1:][::-1],
            x.argmax(4),
            x.transpose(3, 8, 1, 0, 7, 2, 6, 5, 4),
            lax.dynamic_update_slice(x, y, [i] * 9),
            lax.dynamic_slice(x, [i] * 9, y.shape),
        )

    assert_matches_xla(f, normal(*[2] * 9), normal(2, 1, 2, 1, 2, 1, 2, 1, 2), np.int32(1), to=to)


@both
def test_convolutions_of_every_kind(to):
    def conv(x, k, strides, padding, **more):
        k = k[:, : x.shape[1] // more.get("feature_group_count", 1)]
        return lax.conv_general_dilated(x, k, strides, padding, **more)

    def f(x, k):
        line, area = (x[..., 0, 0], k[..., 0, 0]), (x[..., 0], k[..., 0])
        return (
            conv(*line, [2], "SAME"),
            conv(*line, [2], [(2, 0)], feature_group_count=4),
            conv(*line, [1], [(2, 1)], lhs_dilation=[2]),
            conv(*area, [1, 2], [(1, 1), (0, 3)]),
            conv(*area, [1, 1], "SAME", rhs_dilation=[2, 3]),
            conv(*area, [2, 1], "SAME", rhs_dilation=[2, 1], feature_group_count=2),
            conv(*area, [2, 2], "SAME", feature_group_count=4),
            conv(*area, [1, 2], "VALID", feature_group_count=4),
            conv(*area, [1, 1], "SAME", rhs_dilation=[2, 2], feature_group_count=4),
            conv(*area, [1, 1], [(2, 3), (0, 1)], lhs_dilation=[2, 3]),
            conv(x, k, [1, 2, 1], "SAME"),
            conv(x, k, [1, 1, 1], "VALID", rhs_dilation=[1, 2, 1]),
            conv(x, k, [1, 1, 1], "VALID", feature_group_count=2),
            conv(x, k, [1, 1, 1], [(1, 1)] * 3, lhs_dilation=[2, 1, 2]),
        )

    assert_matches_xla(f, normal(2, 4, 7, 6, 5), normal(8, 4, 3, 2, 2), to=to, atol=1e-4)


@pytest.mark.parametrize("groups", [1, 2, 65])
def test_fused_kernels_take_groups_and_keep_nan(groups):
    x, kernel, bias = normal(2, 130, 3, 3), normal(130, 130 // groups, 1, 1), normal(130)
    x[0, 0, 0, 0] = np.nan

    def f(x):
        y = lax.conv_general_dilated(x, kernel, (1, 1), "VALID", feature_group_count=groups)
        dense = x[..., 0, 0] @ np.outer(bias, bias) + bias
        return jax.nn.relu(y + bias[:, None, None]), jax.nn.relu6(dense)

    assert_matches_xla(f, x, to="graphdef", atol=1e-4)


@both
def test_pools_and_resizing(to):
    def pools(x, window, strides, padding):
        window, strides = (1, 1, *window), (1, 1, *strides)
        padding = padding if isinstance(padding, str) else [(0, 0), (0, 0), *padding]

        def total(x):
            return lax.reduce_window(x, 0.0, lax.add, window, strides, padding)

        peak = lax.reduce_window(x, -np.inf, lax.max, window, strides, padding)
        return peak, total(x) / float(np.prod(window)), total(x) / total(jnp.ones_like(x))

    def f(x):
        return (
            pools(x[..., 0, 0], [3], [2], "SAME"),
            pools(x[..., 0], [3, 2], [2, 2], "SAME"),
            pools(x[..., 0], [3, 3], [2, 2], [(1, 1), (2, 0)]),
            pools(x, [2, 2, 2], [1, 2, 2], "VALID"),
            [jax.image.resize(x[..., 0], (2, 3, 16, 18), mode) for mode in ("nearest", "linear")],
        )

    assert_matches_xla(f, normal(2, 3, 8, 6, 4) - 2, to=to)


@both
def test_strict_pooling_keeps_nan_and_infinity(to):
    x = np.float32([-np.inf, -np.inf, np.nan, 1, 1, np.nan]).reshape(1, 1, 1, 6)

    def f(x):
        return lax.reduce_window(x, -np.inf, lax.max, (1, 1, 1, 2), (1, 1, 1, 2), "VALID")

    assert_matches_xla(f, x, to=to, strict=True)


@both
@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_halves_round_at_each_step(to, dtype):
    x = (normal(64) * 100).astype(dtype)
    assert_matches_xla(lambda x, y: (x + y) * y - x, x, x[::-1] / 7, to=to, rtol=0, atol=0)


def test_native_precision_has_no_casts():
    x = normal(4, 4).astype(jnp.bfloat16)
    model = assert_matches_xla(lambda x: jnp.tanh(x @ x), x, to="graphdef", precision="native")
    assert "Cast" not in {node.op for node in model.node}


def test_complex_numbers_and_the_fourier_transform():
    z = normal(6, 7) + 1j * normal(6, 7)
    model = assert_matches_xla(lambda z: (jnp.fft.fft2(z) * z, z), z, to="graphdef", atol=1e-4)
    assert "FFT" in {node.op for node in model.node}
