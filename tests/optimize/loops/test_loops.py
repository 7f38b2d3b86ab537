"""Trip counts, loop bodies and scans."""

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import pytest
from jax import lax

from tests.support import assert_matches_xla, body_ops, only_loop

WRITES = {"ScatterND", "ScatterElements"}


def counting(start, test, step):
    def function(x):
        def body(state):
            return step(state[0]), jnp.sin(state[1]) + state[0] % 7

        return lax.while_loop(lambda state: test(state[0]), body, (start, x))

    return function


COUNTED = {
    "up": counting(0, lambda i: i < 25, lambda i: i + 1),
    "by three, inclusive": counting(2, lambda i: i <= 62, lambda i: i + 3),
    "down": counting(39, lambda i: i > -2, lambda i: i - 2),
    "two limits": counting(0, lambda i: (i < 29) & (i < 24), lambda i: i + 1),
}
UNCOUNTED = {
    "doubling": counting(1, lambda i: i < 50, lambda i: i * 2),
    "until it wraps": counting(2**31 - 4, lambda i: i > 0, lambda i: i + 1),
}


def most_trips(model):
    (count,) = (x for x in model.graph.initializer if x.name == only_loop(model).input[0])
    return onnx.numpy_helper.to_array(count)


@pytest.mark.parametrize("name", COUNTED)
def test_a_counted_loop_gets_a_trip_count(normal, name):
    assert most_trips(assert_matches_xla(COUNTED[name], normal(4))) < 30


@pytest.mark.parametrize("name", UNCOUNTED)
def test_other_loops_keep_their_condition(normal, name):
    assert most_trips(assert_matches_xla(UNCOUNTED[name], normal(4))) == 2**63 - 1


def test_a_loop_that_never_runs_is_dropped(ops, normal):
    assert "Loop" not in ops(counting(5, lambda i: i < 5, lambda i: i + 1), normal(4))


@pytest.mark.parametrize(("low", "high"), [(0, 4), (-3, 2), (3, 3), (5, -2)])
def test_limits_known_only_at_run_time(normal, low, high):
    def function(x, low, high):
        return lax.while_loop(lambda s: s[0] < high, lambda s: (s[0] + 1, s[1] + s[0]), (low, x))

    model = assert_matches_xla(function, normal(4), np.int32(low), np.int32(high))
    assert only_loop(model).input[0]


def test_a_body_does_only_what_changes_and_is_read(normal):
    def function(x, w):
        def body(_, state):
            return state[0] * jnp.exp(w), jnp.cos(state[1])

        return lax.fori_loop(0, 20, body, (x, x))[0]

    assert set(body_ops(assert_matches_xla(function, normal(4), normal(4)))) <= {"Mul", "Identity"}


def test_a_value_that_only_feeds_another_is_still_carried(normal):
    def function(x):
        return lax.fori_loop(0, 20, lambda _, s: (s[0] + s[1], s[2], jnp.cos(s[2])), (x, x, x))[0]

    assert "Cos" in body_ops(assert_matches_xla(function, normal(4)))


def running(xs, reverse=False):
    return lax.scan(lambda c, x: (jnp.tanh(c + x), c * x), xs[0], xs, reverse=reverse)


@pytest.mark.parametrize("reverse", [False, True])
def test_a_scan_yields_its_rows(ops, normal, reverse):
    counts = ops(lambda xs: running(xs, reverse), normal(18, 20))
    assert not counts.keys() & {*WRITES, "Where", "Clip", "Min", "Max"}


def test_a_scan_of_dynamic_length(ops):
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("length, 20"), np.float32)
    assert WRITES.isdisjoint(ops(jax.export.export(jax.jit(running))(spec)))


def test_nested_scans(ops, normal):
    def function(xs):
        return lax.scan(lambda c, x: (c + 1, running(x + c)[1]), 0.0, xs)[1]

    assert WRITES.isdisjoint(ops(function, normal(17, 18, 20)))


@pytest.mark.parametrize(
    ("update", "copies"),
    [
        (lambda i, ys, x: ys.at[:, i].set(x * i), False),
        (lambda i, ys, x: ys.at[:, 23 - i].set(x * i), False),
        (lambda i, ys, x: ys.at[:, i].set(ys[:, i - 1] * x), True),
        (lambda i, ys, x: ys.at[:, i // 2].set(x * i), True),
        (lambda i, ys, x: ys.at[:, i + 5].set(x * i), True),
    ],
)
def test_a_buffer_is_yielded_only_if_each_row_is_written_once(ops, normal, update, copies):
    def function(ys, x):
        return lax.fori_loop(2, 22, lambda i, ys: update(i, ys, x), ys)

    assert WRITES.isdisjoint(ops(function, normal(20, 25), normal(20))) != copies


def test_a_scans_inputs_are_projected_at_once(normal):
    w = normal(20, 12)

    def function(xs, mix):
        return lax.scan(
            lambda h, x: (jnp.tanh(mix(x, h) @ w + h), h), jnp.zeros(12), xs, reverse=True
        )

    xs = normal(17, 20)
    assert "MatMul" not in body_ops(assert_matches_xla(lambda xs: function(xs, lambda x, h: x), xs))
    model = assert_matches_xla(lambda xs: function(xs, lambda x, h: x * h[0]), xs)
    assert {"MatMul", "Gemm"} & set(body_ops(model))
