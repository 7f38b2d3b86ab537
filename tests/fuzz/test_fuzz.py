"""Random programs against XLA. For a long run: `pytest tests/fuzz --fuzz 1000 --fuzz-seed 1`."""

import re

import hypothesis
import jax
import numpy as np
import pytest
from hypothesis import strategies as st

import hlo2graph
from hlo2graph.options import OPSETS
from tests.fuzz import batches
from tests.fuzz.networks import Network
from tests.fuzz.program import Dice, Program
from tests.fuzz.steps import FAMILIES
from tests.support import assert_matches_xla

QUICK = 10
BRIEF = 3
OTHER_TARGETS = ["graphdef", "saved-model", "tflite", "torch"]
SEEDS = st.integers(0, 2**32)


@pytest.fixture
def fuzz(pytestconfig):
    """Runs `check(target, *drawn)` on what the strategies draw; briefly, if `to` is given."""

    def run(check, *strategies, to=None):
        @hypothesis.seed(pytestconfig.getoption("fuzz_seed"))
        @hypothesis.settings(
            max_examples=BRIEF if to else pytestconfig.getoption("fuzz") or QUICK,
            deadline=None,
            database=None,
            phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
            suppress_health_check=list(hypothesis.HealthCheck),
        )
        @hypothesis.given(st.tuples(*strategies))
        def examples(drawn):
            check(to or pytestconfig.getoption("fuzz_target"), *drawn)

        examples()

    return run


def opset(dice, to):
    return {"opset": dice.pick(OPSETS)} if to == "onnx" and dice.chance() else {}


def check_ops(to, seed, steps):
    program = Program(seed)
    with jax.enable_x64():
        for step in steps:
            step(program)
        inputs = list(program.inputs.values())
        text = jax.jit(program, keep_unused=True).lower(*inputs).as_text()
    if to == "tflite":  # the manual lists these types as refused at its boundary
        hypothesis.assume(not re.search(r"func.func public @main.*(complex|ui64)", text))
    options = {"strict": True} if program.strict else opset(program, to)
    assert_matches_xla(text, *inputs, to=to, optimize=program.chance(0.7), **options)


def check_network(to, seed):
    dice = Dice(seed)
    x = dice.random.normal(size=[dice.pick([1, 2, 3, 4, 4, 6]) for _ in range(dice.number(1, 4))])
    x = x.astype(np.float32)
    network = jax.jit(lambda x: Network(seed + 1)(x))
    if dice.chance(0.3):
        shape = (*jax.export.symbolic_shape("batch"), *x.shape[1:])
        source = jax.export.export(network)(jax.ShapeDtypeStruct(shape, x.dtype))
    else:
        source = network.lower(x) if dice.chance(0.8) else network.lower(x).compile()
    module = hlo2graph.load(source)
    if not module.inputs[0].shape.is_static:
        x = np.resize(x, (dice.pick([1, 1, 33]), *x.shape[1:]))
    assert_matches_xla(module, x, to=to, rtol=2e-4, atol=2e-4, **opset(dice, to))


def programs(family):
    steps = FAMILIES.get(family) or [step for steps in FAMILIES.values() for step in steps]
    return st.lists(st.sampled_from(steps), min_size=1, max_size=4)


@pytest.mark.parametrize("family", [*FAMILIES, "mixed"])
def test_random_ops_match_xla(family, fuzz):
    fuzz(check_ops, SEEDS, programs(family))


def test_random_networks_match_xla(fuzz):
    fuzz(check_network, SEEDS)


@pytest.mark.parametrize("to", OTHER_TARGETS)
def test_every_other_target_briefly(to, fuzz):
    fuzz(check_ops, SEEDS, programs("mixed"), to=to)
    fuzz(check_network, SEEDS, to=to)


@pytest.mark.parametrize(
    ("to", "settings"),
    [("onnx", {}), ("onnx", {"lengths": (1, 5)}), ("graphdef", {}), ("torch", {})],
    ids=str,
)
def test_layers_whose_flaws_would_show(to, settings):
    """For a long run: `python -m tests.fuzz.batches 0 800`."""
    assert not batches.faults(list(range(batches.SIZE)), to, **settings)
