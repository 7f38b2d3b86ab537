"""Each recovered operator: spellings that must become it, and near misses that must not."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy.special import erf, erfc

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((3, 5, 24), np.float32)
GAIN, BIAS = RANDOM.standard_normal((2, 24), np.float32)


def mean(x, axis=-1):
    return x.mean(axis, keepdims=True)


def softmax(x, peak=-1, total=-1):
    terms = jnp.exp(x - x.max(peak, keepdims=True))
    return terms / terms.sum(total, keepdims=True)


def softmax_and_its_terms(x):
    terms = jnp.exp(x - x.max(-1, keepdims=True))
    return terms / terms.sum(-1, keepdims=True), terms


def masked_softmax(x, shown, counted, fill=-np.inf):
    x = jnp.where(shown, x, fill)
    terms = jnp.exp(x - x.max(-1, keepdims=True))
    return terms / terms.sum(-1, keepdims=True, where=counted)


def plain_norm(x, axis=-1):
    return (x - mean(x, axis)) / jnp.sqrt(x.var(axis, keepdims=True) + 1e-5) * GAIN + BIAS


def flax_norm(x):
    average = x.mean(-1)
    variance = jnp.maximum(0, jnp.square(x).mean(-1) - jnp.square(average))
    return (x - average[..., None]) * (lax.rsqrt(variance[..., None] + 1e-6) * GAIN) + BIAS


def tensorflow_norm(x):
    factor = lax.rsqrt(mean(jnp.square(x - mean(x))) + 1e-3) * GAIN
    return x * factor + (BIAS - mean(x) * factor)


def norm_and_its_deviation(x):
    inverse = lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)
    return (x - mean(x)) * inverse, inverse


def tanh_gelu(x, cubic=0.044715):
    return 0.5 * x * (1 + jnp.tanh(0.7978845608 * x * (1 + cubic * x * x)))


FIRES = {
    "softmax": ("Softmax", jax.nn.softmax),
    "softmax, first axis": ("Softmax", functools.partial(jax.nn.softmax, axis=0)),
    "softmax by hand": ("Softmax", softmax),
    "log softmax": ("LogSoftmax", functools.partial(jax.nn.log_softmax, axis=1)),
    "log softmax by logsumexp": ("LogSoftmax", lambda x: x - jax.nn.logsumexp(x, 1)[:, None]),
    "plain norm": ("LayerNormalization", plain_norm),
    "flax norm": ("LayerNormalization", flax_norm),
    "tensorflow norm": ("LayerNormalization", tensorflow_norm),
    "rms norm": ("RMSNormalization", lambda x: GAIN * (x * lax.rsqrt(mean(x**2) + 1e-6))),
    "rms norm by a power": ("RMSNormalization", lambda x: x * (mean(x * x) + 1e-6) ** -0.5 * GAIN),
    "gelu by tanh": ("Gelu", jax.nn.gelu),
    "gelu by tanh, factored": ("Gelu", tanh_gelu),
    "gelu by erfc": ("Gelu", functools.partial(jax.nn.gelu, approximate=False)),
    "gelu by erf": ("Gelu", lambda x: x * (erf(x / np.float32(2**0.5)) + 1) / 2),
    "relu": ("Relu", jax.nn.relu),
    "clip": ("Clip", jax.nn.relu6),
    "clip, minimum first": ("Clip", lambda x: jnp.maximum(jnp.minimum(x, 1), -0.5)),
    "sigmoid": ("Sigmoid", lambda x: 1 / (1 + jnp.exp(-x))),
    "sigmoid by tanh": ("Sigmoid", lambda x: 0.5 + 0.5 * jnp.tanh(0.5 * x)),
    "mean": ("ReduceMean", lambda x: x.mean((0, 2))),
    "cumulative sum": ("CumSum", lambda x: jnp.cumsum(x, 2)),
    "split": ("Split", lambda x: jnp.split(x, [4, 12], 2)),
}

NEAR_MISSES = {
    "softmax, two axes": ("Softmax", functools.partial(softmax, peak=1)),
    "softmax, terms read": ("Softmax", softmax_and_its_terms),
    "log softmax, two axes": (
        "LogSoftmax",
        lambda x: (y := x - x.max(1, keepdims=True)) - jnp.log(jnp.exp(y).sum(2, keepdims=True)),
    ),
    "logsumexp of another": ("LogSoftmax", lambda x: x - jax.nn.logsumexp(2 * x, 1)[:, None]),
    "softmax, two masks": ("Softmax", lambda x: masked_softmax(x, x > -1, x > -2)),
    "softmax, finite fill": ("Softmax", lambda x: masked_softmax(x, x > -1, x > -1, fill=-3)),
    "sigmoid, huge numbers": ("Sigmoid", lambda x: 1 / (1 + jnp.exp(x * 1e38 * -1e-19 * 1e-19))),
    "rms norm, opened root": ("RMSNormalization", lambda x: x / jnp.sqrt(mean(x) * mean(x) + 1)),
    "norm, middle axis": ("LayerNormalization", functools.partial(plain_norm, axis=1)),
    "norm, deviation read": ("LayerNormalization", norm_and_its_deviation),
    "norm, unbiased": (
        "LayerNormalization",
        lambda x: (x - mean(x)) * lax.rsqrt(x.var(-1, ddof=1, keepdims=True) + 1e-5),
    ),
    "norm, epsilon outside": (
        "LayerNormalization",
        lambda x: (x - mean(x)) / (x.std(-1, keepdims=True) + 0.1),
    ),
    "rms norm of another": ("RMSNormalization", lambda x: jnp.sin(x) * lax.rsqrt(mean(x * x))),
    "gelu, other cubic": ("Gelu", functools.partial(tanh_gelu, cubic=0.0447)),
    "gelu, other slope": ("Gelu", lambda x: 0.5 * x * (1 + erf(0.7 * x))),
    "gelu, other sign": ("Gelu", lambda x: 0.5 * x * erfc(x * np.float32(0.5**0.5))),
    "relu, other floor": ("Relu", lambda x: jnp.maximum(x, 0.1)),
    "relu that drops NaN": ("Relu", lambda x: jnp.where(x > 0, x, 0)),
    "clip, crossed": ("Clip", lambda x: jnp.maximum(jnp.minimum(x, -1), 1)),
    "sigmoid, other offset": ("Sigmoid", lambda x: 1 / (2 + jnp.exp(-x))),
    "sigmoid, other slope": ("Sigmoid", lambda x: 0.5 + 0.5 * jnp.tanh(x)),
    "mean, other count": ("ReduceMean", lambda x: x.sum(2) / 23),
    "split with a gap": ("Split", lambda x: (x[..., :4], x[..., 5:])),
}


@pytest.mark.parametrize("name", FIRES)
def test_becomes_one_operator(ops, name):
    operator, function = FIRES[name]
    counts = ops(function, X, opset=23)
    if name.endswith("logsumexp"):  # beside it is the check for +inf, whose NaN guard is a sum
        assert counts[operator] == 1 and counts.keys().isdisjoint({"Exp", "Log"})
    else:
        assert counts == {operator: 1}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_miss_stays(ops, name):
    operator, function = NEAR_MISSES[name]
    assert operator not in ops(function, X, opset=23)


@pytest.mark.parametrize("name", ["softmax", "flax norm", "rms norm", "gelu by erfc"])
def test_with_dynamic_shapes(ops, name):
    operator, function = FIRES[name]
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, length, 24"), np.float32)
    assert ops(jax.export.export(jax.jit(function))(spec), opset=23) == {operator: 1}


def as_proto(function):
    """In HLO, erfc has become a rational approximation."""
    return jax.jit(function).lower(X).compiler_ir("hlo").as_serialized_hlo_module_proto()


def test_gelu_from_expanded_erfc(ops):
    assert ops(as_proto(FIRES["gelu by erfc"][1]), X) == {"Gelu": 1}


def test_expanded_erfc_with_another_coefficient_stays(optimized):
    text = jax.jit(erfc).lower(X).compiler_ir("hlo").as_hlo_text()
    assert [node.op for node in optimized(text).nodes] == ["Erfc"]
    changed, count = re.subn(r"0\.5641\d+", "0.5642", text)  # each JAX has one near 1 / sqrt(pi)
    assert count
    assert "Erfc" not in [node.op for node in optimized(changed).nodes]


def test_softmax_of_the_chosen_elements(ops):
    x, mask = X.copy(), X > 0
    x[0, 0, :4], x[0, 1, :8], x[0, 2], mask[1, 0] = np.nan, np.inf, -np.inf, False
    assert ops(lambda x, mask: jax.nn.softmax(x, where=mask), x, mask) == {"Where": 2, "Softmax": 1}


def test_silu(optimized):
    assert [node.op for node in optimized(jax.nn.silu, X).nodes] == ["Silu"]
    other = optimized(lambda x: x * jax.nn.sigmoid(1.702 * x), X)
    assert "Silu" not in [node.op for node in other.nodes]


def test_argmax(ops):
    assert ops(lambda x: x.argmax(-1), X)["ArgMax"]


def test_halves_round_at_each_step_unless_told_otherwise(ops):
    x = X.astype(np.float16)
    function = functools.partial(jax.nn.gelu, approximate=True)
    assert "Gelu" not in ops(function, x)
    assert "Gelu" in ops(function, x, precision="float32")


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("name", FIRES)
def test_nan_and_infinities(ops, name, strict):
    x = X.copy()
    x[0, 0, 3], x[0, 1, 20], x[0, 2, 5], x[1, 1] = np.nan, np.inf, -np.inf, -np.inf
    ops(FIRES[name][1], x, opset=23, strict=strict)


@pytest.mark.parametrize("name", ["plain norm", "tensorflow norm"])
def test_norm_of_values_far_from_zero(ops, name):
    ops(FIRES[name][1], X + 1000, atol=2e-3)
