"""Shapes, products, normalization and control flow, where XLA goes beyond what JAX writes."""

import numpy as np
import pytest

from tests.lowering.programs import hlo, normal, parameters, s32
from tests.support import assert_matches_xla, op_counts


def test_bitcast_follows_the_layouts():
    program = hlo("""
        x = f32[2,3,4]{2,1,0} parameter(0)
        moved = f32[2,3,4]{0,2,1} copy(x)
        seen = f32[8,3]{0,1} bitcast(moved)
        y = f32[8,3]{1,0} copy(seen)""")
    assert_matches_xla(program, normal(2, 3, 4))


def test_convolution_with_a_reversed_window():
    program = hlo("""
        x = f32[5,2,6,4] parameter(0)
        w = f32[2,3,2,6] parameter(1)
        y = f32[2,6,3,6] convolution(x, w), dim_labels=0b1f_i01o->bf01, feature_group_count=2,
          window={size=3x2 pad=0_0x1_0 rhs_reversal=1x0}""")
    assert_matches_xla(program, normal(5, 2, 6, 4), normal(2, 3, 2, 6))


def test_gather_with_the_index_vector_in_the_middle():
    program = hlo("""
        x = f32[4,5,6] parameter(0)
        at = s32[3,2,2] parameter(1)
        y = f32[3,3,2,2] gather(x, at), offset_dims={0,2}, collapsed_slice_dims={1},
          start_index_map={2,1}, index_vector_dim=1, slice_sizes={3,1,2}""")
    assert_matches_xla(program, normal(4, 5, 6), np.arange(-3, 9, dtype=np.int32).reshape(3, 2, 2))


@pytest.mark.parametrize("feature", [0, 2])
def test_batch_norm(feature):
    x, v, settings = "f32[3,4,3]", "f32[3]", f"epsilon=0.01, feature_index={feature}"
    program = hlo(f"""
        {parameters(v, ["scale", "offset"])}
        x = {x} parameter(2)
        trained = ({x}, {v}, {v}) batch-norm-training(x, scale, offset), {settings}
        mean = {v} get-tuple-element(trained), index=1
        variance = {v} get-tuple-element(trained), index=2
        dy = {x} sine(x)
        inferred = {x} batch-norm-inference(dy, scale, offset, mean, variance), {settings}
        slopes = ({x}, {v}, {v}) batch-norm-grad(x, scale, mean, variance, dy), {settings}
        y = (({x}, {v}, {v}), {x}, ({x}, {v}, {v})) tuple(trained, inferred, slopes)""")
    assert_matches_xla(program, normal(3), normal(3) + 1, normal(3, 4, 3))


@pytest.mark.parametrize("index", [-1, 0, 1, 2, 3, 4, 9])
def test_an_index_out_of_range_picks_the_last_branch(index):
    arms = {
        name: f"a = f32[2] parameter(0)\ny = f32[2] {name}(a)"
        for name in ("abs", "sine", "negate", "copy", "tanh")
    }
    program = hlo(
        f"""i = s32[] parameter(0)
        x = f32[2] parameter(1)
        y = f32[2] conditional(i, x, x, x, x, x), branch_computations={{{", ".join(arms)}}}""",
        **arms,
    )
    assert_matches_xla(program, np.int32(index), normal(2))


def test_tuples_tokens_barriers_and_calls_leave_no_node():
    program = hlo(
        """p = (f32[2], (s32[], f32[2])) parameter(0)
        held = (f32[2], (s32[], f32[2])) opt-barrier(p)
        x = f32[2] get-tuple-element(held), index=0
        inner = (s32[], f32[2]) get-tuple-element(held), index=1
        z = f32[2] get-tuple-element(inner), index=1
        t = token[] after-all()
        after = f32[2] add-dependency(z, t)
        once = f32[2] call(x, after), to_apply=minus
        y = f32[2] call(after, once), to_apply=minus""",
        minus=parameters("f32[2]", "ab") + "y = f32[2] subtract(a, b)",
    )
    model = assert_matches_xla(program, normal(2), np.int32(1), normal(2) + 5, optimize=False)
    assert op_counts(model) == {"Sub": 2}


def test_a_loop_that_swaps_what_it_carries():
    state = "(s32[], c64[2], c64[2])"
    unpack = f"p = {state} parameter(0)\ni = s32[] get-tuple-element(p), index=0\n"
    program = hlo(
        f"""n = s32[] parameter(0)
        a = c64[2] parameter(1)
        b = c64[2] parameter(2)
        start = {state} tuple(n, a, b)
        y = {state} while(start), condition=more, body=swap""",
        more=unpack + "zero = s32[] constant(0)\ny = pred[] compare(i, zero), direction=GT",
        swap=f"""{unpack}a = c64[2] get-tuple-element(p), index=1
        b = c64[2] get-tuple-element(p), index=2
        one = s32[] constant(1)
        left = s32[] subtract(i, one)
        y = {state} tuple(left, b, a)""",
    )
    for trips in s32(0, 3):
        assert_matches_xla(program, trips, np.complex64([1j, 2]), np.complex64([3, 4j]))
