import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax import lax

import hlo2graph
from hlo2graph.hlo import dtypes
from hlo2graph.parity import runners
from tests.lowering.programs import INF, NAN, elementwise, f32, hlo, pairs
from tests.support import assert_matches_xla, assert_same

EDGES = [0.0, -0.0, 0.5, -0.5, 1, -1, 1.5, -2.5, 1e-9, 1.57079632, 7.25, -30, 1e10, INF, -INF, NAN]
FUNCTIONS = """exp expm1 log log1p sqrt rsqrt logistic sin cos tan asin acos atan sinh cosh tanh
asinh acosh atanh erf erfc cbrt abs neg sign floor ceil round is_finite""".split()  # noqa: SIM905


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_functions_keep_their_relative_precision(dtype):
    x = np.array([*EDGES, *np.linspace(-6, 6, 41)], dtype)
    rtol = 2e-5 if dtype == np.float32 else 1e-12
    program = lambda x: [getattr(lax, name)(x) for name in FUNCTIONS]  # noqa: E731
    assert_matches_xla(program, x, rtol=rtol, atol=1e-37, strict=True)


@pytest.mark.parametrize("opcode", ["asin", "acos", "sinh", "cosh", "asinh", "acosh", "atanh"])
def test_functions_that_are_opcodes(opcode):
    """XLA's CPU backend does not run these opcodes; JAX has it run their decompositions."""
    x = np.array(EDGES)
    run = runners.load(hlo2graph.convert(elementwise(opcode, "f64", len(x)).encode()))
    with jax.enable_x64():
        assert_same(run([x]), [np.asarray(getattr(lax, opcode)(x))])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_binary_functions_at_the_edges(dtype):
    functions = [lax.atan2, lax.pow, lax.rem, lax.div, lax.max, lax.min, lax.nextafter]
    assert_matches_xla(lambda a, b: [f(a, b) for f in functions], *pairs(EDGES, dtype))


@pytest.mark.parametrize("name", "s8 s16 s32 s64 u8 u16 u32 u64".split())  # noqa: SIM905
@pytest.mark.parametrize("opset", [13, 20])
def test_integers_wrap_and_never_trap(name, opset):
    dtype = dtypes.BY_NAME[name]
    low, high = dtypes.limits(dtype)
    values = {0, 1, 3, 7, 8, 33, 64, high, high // 2 + 1, low, max(low, -1), max(low, -7)}
    functions = [lax.add, lax.sub, lax.mul, lax.div, lax.rem, lax.max, lax.lt, lax.bitwise_xor]
    functions += [lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic]

    def program(a, b):
        return [f(a, b) for f in functions], lax.clz(a), lax.population_count(a), -a

    assert_matches_xla(program, *pairs(sorted(values), dtype), opset=opset)


@pytest.mark.parametrize("name", ["s8", "s32", "s64", "u32", "u64"])
def test_integer_power_and_high_product(name):
    dtype = dtypes.BY_NAME[name]
    low, high = dtypes.limits(dtype)
    a, b = pairs([0, 1, 2, 3, 5, 31, max(low, -1), max(low, -3)], dtype)
    assert_matches_xla(elementwise("power", name, len(a), arity=2), a, b)
    a, b = pairs([0, 5, max(low, -1), low, high, high // 3], dtype)
    run = runners.load(hlo2graph.convert(elementwise("mulhi", name, len(a), arity=2).encode()))
    with jax.enable_x64():
        assert_same(run([a, b]), [np.asarray(lax.mulhi(a, b))])


@pytest.mark.parametrize("source", [np.float16, np.float32, np.float64])
def test_float_to_integer_saturates(source):
    with np.errstate(over="ignore"):
        x = np.array([*EDGES, 127.9, 255.9, -128.9, 2**31, -(2**31), 2**32, 2**63, 2.0**64], source)
    types = [dtypes.integer(width, signed=s) for width in (4, 8, 16, 32, 64) for s in (True, False)]
    assert_matches_xla(lambda x, _: [x.astype(t) for t in types], x, np.int64(0))


@pytest.mark.parametrize("name", [n for n in dtypes.TINY_FLOATS if not n.startswith("f6")])
def test_narrow_floats_round_at_each_step(name):
    dtype = dtypes.BY_NAME[name]
    x = np.concatenate([f32(*EDGES[:-1]), np.geomspace(1e-6, 1e6, 300, dtype=np.float32)])

    def program(x):
        narrow = x.astype(dtype)
        return narrow, (narrow * narrow).astype(np.float32)

    assert_matches_xla(program, x, rtol=0, atol=0)


@pytest.mark.parametrize("direction", ["LT", "GE", "EQ"])
def test_total_order_tells_zeros_and_nans_apart(direction):
    a, b = pairs([0.0, -0.0, 1, -1, INF, -INF, NAN, -NAN], np.float32)
    order = f", direction={direction}, type=TOTALORDER"
    program = elementwise("compare", "f32", 64, 2, "pred", order)
    assert_matches_xla(program, a, b, opset=26)
    one_nan = (np.where(np.isnan(x), np.float32(NAN), x) for x in (a, b))
    with pytest.warns(hlo2graph.ConversionWarning, match="--opset 26"):
        assert_matches_xla(program, *one_nan)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_bitcast_by_arithmetic(dtype):
    info = ml_dtypes.finfo(dtype)
    x = np.array([*EDGES[:8], INF, -INF, NAN, info.max, info.tiny, info.smallest_subnormal], dtype)

    def program(x, bits):
        return lax.bitcast_convert_type(x, np.uint8), lax.bitcast_convert_type(bits, dtype)

    assert_matches_xla(program, x, x.view(f"i{x.itemsize}"), opset=17, rtol=0, atol=0)


def test_bitcast_between_tiny_and_complex_types():
    program = hlo("""
        x = u8[4,8] parameter(0)
        nibbles = s4[4,8,2] bitcast-convert(x)
        floats = f8e5m2[4,8] bitcast-convert(x)
        back = u8[4,8] bitcast-convert(nibbles)
        y = (s4[4,8,2], f8e5m2[4,8], u8[4,8]) tuple(nibbles, floats, back)""")
    assert_matches_xla(program, np.arange(3, 256, 8, dtype=np.uint8).reshape(4, 8))


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_complex_functions_on_both_sides_of_their_cuts(dtype):
    real, imag = pairs([0.0, 0.3, -0.7, 2, -3, 1e-5], np.float64)
    z = (real + 1j * np.where(imag == 0, 0.01, imag)).astype(dtype)
    names = [name for name in FUNCTIONS[:19] if name != "atan"] + ["abs", "sign", "conj"]

    def program(z):
        w = jnp.flip(z)
        return [getattr(lax, name)(z) for name in names], z / w, z**w, lax.atan2(z, w), z == w

    assert_matches_xla(program, z, rtol=2e-4 if dtype == np.complex64 else 1e-10)


def test_complex_division_by_zero_and_infinity():
    a, b = pairs([0, 1 + 2j, complex(INF, 1), complex(-1, INF), 1e30 + 1e30j], np.complex64)
    assert_matches_xla(lambda a, b: [f(a / b) for f in (jnp.real, jnp.imag)], a, b)


def test_a_chosen_minus_zero_keeps_its_sign_where_that_shows():
    x, y = pairs([0.0, -0.0, 2], np.float32)
    assert_matches_xla(lambda x, y: 1 / jnp.where(y > 1, x, y), x, y)


def test_the_log_of_a_tiny_sigmoid():
    assert_matches_xla(lambda x: jnp.log(jax.nn.sigmoid(x)), f32(-60, -30, -12, 0, 4))
