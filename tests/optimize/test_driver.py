"""The driver's debug log, and what it tells a rule."""

import logging

import jax
import jax.numpy as jnp
import pytest

from hlo2graph import graph as g
from hlo2graph import lowering
from hlo2graph.optimize.driver import Rules, is_private, sweep
from tests.support import as_module


@pytest.fixture
def log(caplog):
    caplog.set_level(logging.DEBUG, "hlo2graph.optimize")
    return caplog


@pytest.fixture
def on_sine(normal):
    """Runs one rule on a graph that is one Sin, and gives the ops that are left."""

    def run(rule):
        rules = Rules()
        rules.on("Sin")(rule)
        graph = sweep("trial", rules)(lowering.lower(as_module(jnp.sin, normal(3))))
        return [node.op for node in graph.nodes]

    return run


def test_a_rule_that_fires_is_logged(log, optimized, normal):
    optimized(jax.nn.softmax, normal(3, 4))
    assert "activations: softmax.softmax: replaced <Node Div" in log.text


def test_a_search_that_stops_at_its_cap_is_logged(log, optimized, normal):
    optimized(lambda x, *ys: sum(ys, jnp.tanh(x)), *normal(30, 2))
    assert "gave up at <Add f32[2]>: more than 24 terms" in log.text


def test_rules_that_never_end_are_stopped_and_logged(log, on_sine):
    assert on_sine(lambda node: g.Sin(-node.inputs[0])) == ["Neg"] * 12 + ["Sin"]
    assert "more than 12 nested rules" in log.text


def test_a_replacement_of_another_shape_is_dropped_and_logged(log, on_sine):
    assert on_sine(lambda node: g.unsqueeze(node.inputs[0], 0)) == ["Sin"]
    assert "<Reshape f32[1, 3]> has another shape" in log.text


def test_a_value_that_a_rule_made_and_read_twice_is_not_private(on_sine):
    def rule(node):
        once, twice = g.Exp(node.inputs[0]), g.Tanh(node.inputs[0])
        result = (once + twice) * twice
        assert is_private(once)
        assert not is_private(twice)
        return result

    assert on_sine(rule) == ["Exp", "Tanh", "Add", "Mul"]
