import numpy as np
import pytest

from hlo2graph import lowering, optimize
from tests.support import as_module, assert_matches_xla, op_counts


@pytest.fixture
def ops():
    """Checks a program against XLA, and counts the operators of its ONNX model."""

    def check(source, *inputs, **options):
        return op_counts(assert_matches_xla(source, *inputs, **options))

    return check


@pytest.fixture
def optimized():
    """The graph itself, for what the ONNX backend would spell otherwise."""

    def build(source, *inputs, weights=None, **settings):
        module = as_module(source, *inputs, weights=weights)
        return optimize.optimize(lowering.lower(module), optimize.Settings(**settings))

    return build


@pytest.fixture
def normal():
    random = np.random.default_rng(0)
    return lambda *shape: random.standard_normal(shape, np.float32)


@pytest.fixture
def image(normal):
    return normal(2, 8, 8, 6)
