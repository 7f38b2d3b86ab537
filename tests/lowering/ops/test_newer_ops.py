"""What JAX writes since 0.12. The protos need no jaxlib that knows it."""

from fractions import Fraction

import jax
import numpy as np
import pytest

import hlo2graph
from hlo2graph.parity import runners
from hlo2graph.readers.forms.proto.schema import message_class
from hlo2graph.xla import child, hlo
from tests.lowering.programs import normal
from tests.support import assert_matches_xla

HAS_THEM = hasattr(jax.lax, "fma")
newer_jax = pytest.mark.skipif(not HAS_THEM, reason="needs JAX 0.12")
older_jax = pytest.mark.skipif(HAS_THEM, reason="needs a JAX older than 0.12")
FLOATS = [np.float32, np.float64]


def text(call, *xs):
    shape = f"f{8 * xs[0].itemsize}[{xs[0].size}]"
    parameters = "".join(f"  p{i} = {shape} parameter({i})\n" for i in range(len(xs)))
    operands = ", ".join(f"p{i}" for i in range(len(xs)))
    return f"HloModule m\nENTRY e {{\n{parameters}  ROOT y = {shape} {call.format(operands)}\n}}"


def proto(opcode, *xs):
    """Any jaxlib parses the custom call, which then gets its true opcode."""
    call = text(f'custom-call({{}}), custom_call_target="{opcode}"', *xs)
    module = message_class("HloModuleProto").FromString(child.call(hlo.parse_text, call))
    if not opcode.endswith("_ffi"):
        module.computations[0].instructions[-1].opcode = opcode
    return module.SerializeToString()


def converted(opcode, *xs, to="onnx"):
    return runners.load(hlo2graph.convert(proto(opcode, *xs), to=to))(xs)[0]


@pytest.mark.parametrize("to", ["onnx", "graphdef"])
@pytest.mark.parametrize("dtype", FLOATS)
def test_fma_rounds_once(dtype, to):
    a, b = (normal(2, 200).astype(dtype) / dtype(3)) * dtype(1000)
    c = np.where(np.arange(200) % 2, -(a * b), b)
    exact = [Fraction(x) * Fraction(y) + Fraction(z) for x, y, z in np.c_[a, b, c].tolist()]
    np.testing.assert_array_equal(converted("fma", a, b, c, to=to), np.array(exact).astype(dtype))


def test_fma_keeps_the_special_values():
    a, b, c = np.float32([[np.inf, 1e38, -0.0, 0, 2], [1, 1e-3, 1, np.inf, 3], [1, 1, -0.0, 1, 0]])
    y = converted("fma", a, b, c)
    np.testing.assert_allclose(y, [np.inf, 1e35, 0, np.nan, 6], rtol=1e-6)
    assert np.signbit(y[2])


@pytest.mark.parametrize("dtype", FLOATS)
def test_exp2_and_log2_are_exact_at_the_powers_of_two(dtype):
    whole = np.arange(np.finfo(dtype).minexp, np.finfo(dtype).maxexp)
    powers = np.ldexp(dtype(1), whole)
    np.testing.assert_array_equal(converted("exp2", whole.astype(dtype)), powers)
    np.testing.assert_array_equal(converted("log2", powers), whole)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("opcode", "function"),
    [
        ("exp2", np.exp2),
        ("log2", np.log2),
        ("cpu_lgamma_ffi", jax.lax.lgamma),
        ("cpu_digamma_ffi", lambda x: np.where(x == 0, -1 / x, jax.lax.digamma(x))),
    ],
)
def test_a_function_has_the_precision_of_its_type(opcode, function, dtype):
    edges = [0, -0.0, 1, 2, 8, 0.5, -1, -2, np.inf, -np.inf, np.nan]
    x = np.r_[np.linspace(-20, 20, 998), np.geomspace(1e-30, 1e30, 200), edges].astype(dtype)
    with np.errstate(all="ignore"), jax.enable_x64():
        expected = np.asarray(function(x.astype(np.float64))).astype(dtype)
    tolerance = 2e-6 if dtype == np.float32 else 1e-13
    np.testing.assert_allclose(converted(opcode, x), expected, rtol=tolerance, atol=tolerance)


@newer_jax
@pytest.mark.parametrize("dtype", [*FLOATS, np.float16, jax.numpy.bfloat16, np.complex64])
def test_they_match_xla(dtype):
    def function(x):
        if dtype == np.complex64:
            return jax.lax.exp2(x * 1j), jax.lax.log2(x + 1j)
        unary = [jax.lax.exp2, jax.lax.log2, jax.lax.lgamma, jax.lax.digamma]
        unstable = jax.lax.top_k(x[:20], 3, is_stable=False)
        return *(f(x) for f in unary), jax.lax.fmuladd(x, x, -x), unstable

    edges = [] if dtype == np.complex64 else [0, -0.0, 1, -1, np.inf, -np.inf, np.nan]
    assert_matches_xla(function, np.r_[normal(20) * 3, edges].astype(dtype))


@older_jax
@pytest.mark.parametrize(
    "program",
    [
        text("fma({})", *np.ones((3, 2))),
        "func.func @main(%x: tensor<f32>) -> tensor<f32> {\n"
        "%y = stablehlo.exp2 %x : tensor<f32>\nreturn %y : tensor<f32> }",
    ],
    ids=["hlo", "mlir"],
)
def test_a_newer_text_says_to_upgrade(program):
    with pytest.raises(hlo2graph.ConversionError, match=r"(?s)newer than the installed.*upgrade"):
        hlo2graph.load(program.encode())
