"""Python callbacks: dropped where nothing reads them, a trap in a branch, and else refused."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import io_callback

import hlo2graph
from hlo2graph import ConversionError, ConversionWarning
from hlo2graph.backends.formats import FORMATS
from hlo2graph.parity import runners
from tests.support import as_module, assert_matches_xla

FINE, BAD = np.float32([1, 2, 3]), np.float32([1, -2, 3])


def host(x):
    return jax.pure_callback(np.sin, FINE, x)


def checked(x, value=None):
    return jax.lax.cond((x < 0).any(), lambda: host(x), lambda: x if value is None else value)


def in_a_loop(x):
    return jax.lax.fori_loop(0, 20, lambda _, y: y / 2 + checked(y * x), jnp.ones(3))


def before_an_endless_loop(x):
    def count():
        return jax.lax.while_loop(lambda y: y[1] != 0, lambda y: y - 1, x)

    return jax.lax.cond(x[1] < 0, lambda: host(x), count)


def in_a_switch(x):
    branches = [host, jnp.cos, lambda x: jnp.sin(x), lambda x: host(x) + 1]
    return jax.lax.switch(x[1].astype(int), branches, x)


def in_an_inner_branch(x):
    return jax.lax.cond(x[0] > 0, checked, jnp.sin, x)


def prints(x, ordered=False):
    jax.debug.print("{}", host(x), ordered=ordered)
    return jnp.tanh(x)


def logs_in_a_loop(x):
    def step(_, y):
        io_callback(np.sin, FINE, y, ordered=True)
        return jax.lax.cond(y[0] > 0, prints, jnp.cos, y)

    return jax.lax.fori_loop(0, 3, step, x)


def assert_traps(model, runtime=None):
    run = runners.load(model, runtime)
    run([FINE])
    with pytest.raises(runners.RunFailed):
        run([BAD], timeout=20)
    run([FINE])


@pytest.mark.parametrize("function", [prints, lambda x: prints(x, True), logs_in_a_loop])
def test_a_callback_that_nothing_reads_is_dropped(function):
    with pytest.warns(ConversionWarning, match="nothing reads the results of"):
        assert_matches_xla(function, FINE)


@pytest.mark.filterwarnings("ignore::hlo2graph.ConversionWarning")
@pytest.mark.parametrize("to", FORMATS)
@pytest.mark.parametrize("function", [checked, in_a_loop])
def test_a_trap_fails_on_every_target(function, to):
    assert_traps(assert_matches_xla(function, FINE, to=to))


@pytest.mark.parametrize(
    "function",
    [
        in_a_switch,
        in_an_inner_branch,
        before_an_endless_loop,
        lambda x: x + checked(x, jnp.zeros(3)),
        lambda x: checked(x)[:1],
    ],
)
def test_a_branch_with_a_callback_is_a_trap(function):
    with pytest.warns(ConversionWarning, match="fails with an error if that branch is ever taken"):
        assert_traps(assert_matches_xla(function, FINE))


@pytest.mark.filterwarnings("ignore::hlo2graph.ConversionWarning")
def test_a_trap_stays_in_a_loop_that_does_not_run():
    def function(x):
        return jax.lax.while_loop(lambda y: y[1] > 0, lambda y: y - checked(x), x)

    # XLA cannot judge: it moves the check out of the loop.
    (y,) = runners.load(hlo2graph.convert(as_module(function, BAD)))([BAD])
    np.testing.assert_array_equal(y, BAD)


@pytest.mark.parametrize(
    "function",
    [
        host,
        lambda x: jax.lax.fori_loop(0, 3, lambda _, y: host(y), x),
        lambda x: jax.lax.cond(x[0] > 0, host, lambda x: host(-x), x),
    ],
)
def test_a_callback_that_is_always_needed_is_refused(function):
    with pytest.raises(ConversionError, match=r"(?s)python_cpu_callback.*always needs its result"):
        hlo2graph.convert(as_module(function, FINE))


@pytest.mark.filterwarnings("ignore::hlo2graph.ConversionWarning")
def test_verify_seeds_inputs_that_avoid_the_trap_and_names_those_that_take_it():
    module = as_module(
        lambda x: jax.lax.cond((x < 0).any(), lambda: host(x[:3]), lambda: x[:3]),
        np.ones(40, np.float32),
    )
    model = hlo2graph.convert(module)
    assert hlo2graph.verify(module, model)
    report = hlo2graph.verify(module, model, [-np.ones(40, np.float32)])
    assert "takes a branch that needs a Python callback" in report.unjudged


@pytest.mark.filterwarnings("ignore::hlo2graph.ConversionWarning")
@pytest.mark.parametrize("runtime", ["openvino", "web"])
@pytest.mark.parametrize("function", [checked, in_a_loop])
@pytest.mark.external
def test_a_trap_fails_in_the_other_onnx_runtimes(function, runtime):
    assert_traps(hlo2graph.convert(as_module(function, FINE)), runtime)
