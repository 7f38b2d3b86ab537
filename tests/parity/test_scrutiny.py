"""What `verify` makes of rounding noise, and of faults that one mild draw would hide."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import hlo2graph
from hlo2graph import ConversionError, ConversionWarning
from tests.support import as_module

X, N = np.zeros((4, 16), np.float32), np.int32(0)
W = np.random.default_rng(0).standard_normal((12, 64, 64)).astype(jnp.bfloat16) / 6


def verified(right, converted, *inputs, given=None, precision="source", **options):
    model = hlo2graph.convert(as_module(converted, *inputs), precision=precision)
    return hlo2graph.verify(as_module(right, *inputs), model, given, **options)


def norm(epsilon):
    return lambda x: x * lax.rsqrt((x * x).mean(-1, keepdims=True) + epsilon)


def rare(arm):
    return lambda x: lax.cond(x.min() > 40, arm, jnp.sin, x)


def switch(last):
    return lambda n, x: lax.switch(n, [jnp.sin, jnp.cos, jnp.abs, jnp.negative, last], x)


def columns(small):
    return lambda x: jnp.concatenate([1e7 * jnp.sin(x), jnp.cos(x[..., :1]) * small], -1)


FAULTS = {
    "relu for relu6": (jax.nn.relu6, jax.nn.relu, X),
    "another epsilon": (norm(1e-6), norm(1e-5), X),
    "a rare branch": (rare(jnp.cos), rare(jnp.tanh), X),
    "the last arm": (switch(jnp.tanh), switch(jnp.sign), N, X),
    "a deleted loop": (
        lambda x: lax.while_loop(lambda x: x.max() > 30, lambda x: x / 2, x),
        lambda x: x * 1,
        X,
    ),
    "a small column": (columns(1), columns(1.01), X),
    "a small element": (columns(1), columns(1.01), X[0]),
    "3% in bf16": (lambda x: x @ W[0], lambda x: x @ W[0] * 1.03, W[1]),
    "an index out of range": (
        lambda x, i: jnp.take(x, i, 0, mode="clip"),
        lambda x, i: jnp.take(x, i, 0, mode="wrap"),
        X,
        np.zeros(3, np.int32),
    ),
    "an integer's threshold": (lambda n: n == 5000, lambda n: n == 5001, np.zeros(16, np.int32)),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_catches(fault):
    right, wrong, *inputs = FAULTS[fault]
    assert verified(right, wrong, *inputs).verdict == "mismatch"
    report = verified(right, right, *inputs)
    assert (report.verdict, report.unreached) == ("agree", [])


def test_tries_the_smallest_size_and_one_past_a_window():
    def attend(window):
        def function(x):
            gap = jnp.arange(x.shape[0])[:, None] - jnp.arange(x.shape[0])
            return jax.nn.softmax(jnp.where((gap >= 0) & (gap < window), x @ x.T / 8, -1e9)) @ x

        spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 4"), np.float32)
        return hlo2graph.load(jax.export.export(jax.jit(function))(spec))

    source = attend(100)
    report = hlo2graph.verify(source, hlo2graph.convert(source))
    assert report
    assert {run.sizes["n"] for run in report.runs} == {1, 3, 5, 201}
    assert hlo2graph.verify(source, hlo2graph.convert(attend(10**5))).verdict == "mismatch"


@pytest.mark.parametrize("precision", ["source", "float32"])
def test_a_deep_bf16_network_is_judged_by_its_own_noise(precision):
    def network(x):
        for w in W:
            x = norm(1e-6)(x + 2 * jnp.tanh(x @ w))
        return x

    assert verified(network, network, W[0], precision=precision)
    if precision == "float32":
        strict = verified(network, network, W[0], precision=precision, rtol=4e-2)
        assert strict.verdict == "mismatch"
    assert verified(network, lambda x: network(x) * 1.3, W[0]).verdict == "mismatch"


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("start", [0.3, 2.0])
def test_a_chaotic_loop_is_unjudged(dtype, start):
    def chaos(step):
        return lambda x: lax.fori_loop(0, 200, lambda _, x: jnp.sin(step(x)), x)

    x = np.full(3, start, dtype)
    report = verified(chaos(lambda x: x * 7), chaos(lambda x: x * 0.7 + x * 6.3), x, given=x)
    assert (report.verdict, "rounding decides" in report.summary) == ("unjudged", True)


def conjugate_gradients(a, b):
    def step(state):
        x, r, p, count = state
        curve = p @ (a @ p)
        rate = jnp.where(abs(curve) > 1.5e-3 * (r @ r), r @ r / curve, np.nan)
        left = r - rate * (a @ p)
        return x + rate * p, left, left + (left @ left) / (r @ r) * p, count + 1

    def goes_on(state):
        return (abs(state[1]).max() > 1e-5) & (state[3] < 10_000)

    return lax.while_loop(goes_on, step, (b * 0, b, b, 0))[0]


def test_a_solver_is_judged_on_a_matrix_that_it_can_solve():
    a = np.zeros((16, 16), np.float32)
    report = verified(conjugate_gradients, conjugate_gradients, a, a[0])
    assert (report.verdict, "positive definite" in report.runs[0].title) == ("agree", True)


def test_a_solver_that_breaks_down_proves_nothing():
    inputs = np.zeros((16, 16), np.float32), np.ones(16, np.float32)
    assert np.isnan(conjugate_gradients(*inputs)).all()
    report = verified(conjugate_gradients, lambda a, b: a @ b, *inputs, given=inputs)
    assert report.verdict == "unjudged"


def test_names_what_no_input_reached():
    def function(x):
        def secret(x):
            return lax.while_loop(lambda x: x.sum() < 0, jnp.abs, x)

        return lax.cond(jnp.sin(x).sum() > 63, secret, jnp.cos, x)

    report = verified(function, function, X)
    assert report
    assert [place.split(" at ")[0] for place in report.unreached] == [
        "branch 1",
        "the body of the loop",
    ]
    with pytest.warns(ConversionWarning, match="no input reached"):
        hlo2graph.convert(as_module(function, X), verify=True)


def test_tries_the_examples_first():
    def function(x, bump):
        return jnp.where(x == 12345, bump, x)

    x = np.float32([12345, 1])
    source = hlo2graph.from_jax(lambda x: function(x, 1), x)
    report = hlo2graph.verify(source, hlo2graph.convert(as_module(lambda x: function(x, 2), x)))
    assert (report.verdict, report.runs[0].inputs) == ("mismatch", "the example arguments")


def test_convert_verifies_on_given_inputs(command):
    source = jax.jit(jnp.log).lower(X).as_text()
    Path("log.mlir").write_text(source)
    np.save("x.npy", X - 1)
    code, text = command("convert", "log.mlir", "-o", "log.onnx", "--inputs", "x.npy")
    assert (code, "nothing but NaN" in text) == (2, True)
    with pytest.raises(ConversionError, match="must be f32"):
        hlo2graph.convert("log.mlir", inputs=[X[0]])


def test_a_model_that_trusts_its_inputs_gets_no_index_out_of_range():
    module = as_module(lambda x, i: x[i], X, np.zeros(3, np.int32))
    model = hlo2graph.convert(module, to="torch", trust_inputs=True, verify=True)
    assert hlo2graph.verify(module, model).verdict == "mismatch"
