"""Ops that take a computation, with the computations that have no native op."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import hlo2graph
from tests.lowering.programs import INF, NAN, combiner, f32, hlo, normal, parameters, s32, whole
from tests.support import assert_matches_xla, op_counts

SQUARES = parameters("f32[]", "ab") + "c = f32[] multiply(b, b)\ny = f32[] add(a, c)"


def reduce(shape, result, dimensions, init, body):
    return hlo(
        f"""x = f32[{shape}] parameter(0)
        init = f32[] constant({init})
        y = f32[{result}] reduce(x, init), dimensions={{{dimensions}}}, to_apply=body""",
        body=body,
    )


def test_an_associative_combiner_needs_no_loop():
    model = assert_matches_xla(lambda x: lax.reduce(x, -INF, jnp.logaddexp, [1]), normal(3, 1000))
    assert "Loop" not in op_counts(model)


def test_a_combiner_may_call_functions_in_a_program_of_symbolic_sizes():
    larger = jax.jit(lambda a, b: jnp.where(a > b, a, b))
    x = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 4"), np.float32)
    assert_matches_xla(jax.export.export(jax.jit(lambda x: lax.reduce(x, -INF, larger, [1])))(x))


def test_any_other_combiner_goes_in_order():
    assert_matches_xla(reduce("3,2,4", "2", "0,2", 1, SQUARES), normal(3, 2, 4))


@pytest.mark.parametrize("opcode", ["add", "multiply", "maximum", "minimum"])
@pytest.mark.parametrize("rows", [0, 1, 5])
def test_the_initial_value_counts_once(opcode, rows):
    assert_matches_xla(reduce(f"{rows},3", "3", "0", 0.5, combiner(opcode)), normal(rows, 3))


def test_nan_wins_a_maximum_and_its_index():
    x = f32([1, NAN, 5, NAN], [2, 7, 7, 0], [-INF] * 4, [INF, 0, 1, NAN])
    model = assert_matches_xla(lambda x: (x.max(1), x.min(1), x.argmax(1), x.argmin(1)), x)
    assert {"ArgMax", "ArgMin"} <= op_counts(model).keys()


def test_the_last_of_equal_maxima_is_not_taken_for_argmax():
    def last(a, b):
        later = (b[0] > a[0]) | ((b[0] == a[0]) & (b[1] > a[1]))
        return lax.select(later, b[0], a[0]), lax.select(later, b[1], a[1])

    def program(x):
        index = lax.broadcasted_iota(np.int32, x.shape, 1)
        return lax.reduce((x, index), (np.float32(-INF), np.int32(0)), last, [1])

    assert "ArgMax" not in op_counts(assert_matches_xla(program, f32([3, 1, 3], [0, 0, 0])))


def test_integer_sums_and_products_wrap():
    x = s32([2**31 - 1, 2**31 - 1, 5], [-(2**31), -7, 3])
    assert_matches_xla(lambda x: (x.sum(1), x.prod(1), x.cumsum(1)), x)


@pytest.mark.parametrize("body", [SQUARES, combiner("add"), combiner("maximum")])
def test_a_window_leaves_its_padding_out(body):
    program = hlo(
        """x = f32[4,5] parameter(0)
        init = f32[] constant(0.25)
        y = f32[4,4] reduce-window(x, init), to_apply=body,
          window={size=2x3 stride=2x1 pad=1_1x-1_4 lhs_dilate=2x1 rhs_dilate=1x2}""",
        body=body,
    )
    assert_matches_xla(program, normal(4, 5))


def test_a_window_over_two_operands():
    def pick(a, b):
        return [lax.select(a[0] >= b[0], x, y) for x, y in zip(a, b, strict=True)]

    def program(x, y):
        inits = [np.float32(-INF), np.int32(0)]
        return lax.reduce_window([x, y], inits, pick, (2, 3), (1, 2), "SAME")

    assert_matches_xla(program, normal(4, 7), whole(4, 7))


def test_running_totals():
    def program(x):
        return [
            f(x, 1, reverse) for f in (lax.cumprod, lax.cumlogsumexp) for reverse in (False, True)
        ]

    assert_matches_xla(program, normal(2, 37))


@pytest.mark.parametrize("opset", [13, 20])
@pytest.mark.parametrize(
    "body", [SQUARES, combiner("subtract"), combiner("add"), combiner("minimum")]
)
def test_scatter_applies_every_repeat_and_drops_a_window_that_sticks_out(body, opset):
    program = hlo(
        """x = f32[5,3] parameter(0)
        at = s32[7,2] parameter(1)
        new = f32[7,2] parameter(2)
        y = f32[5,3] scatter(x, at, new), update_window_dims={1}, inserted_window_dims={0},
          scatter_dims_to_operand_dims={0,1}, index_vector_dim=1, to_apply=body""",
        body=body,
    )
    at = s32([1, 0], [1, 1], [4, 2], [1, 0], [-1, 0], [5, 1], [1, 0])
    assert_matches_xla(program, normal(5, 3), at, normal(7, 2), opset=opset)


@pytest.mark.parametrize("opset", [13, 20])
def test_scatter_add_of_many_repeats_loses_none_and_needs_no_loop(opset):
    program = lambda x, at, new: x.at[at].add(new)  # noqa: E731
    inputs = whole(4, 64), whole(20_000, below=4), whole(20_000, 64)
    assert "Loop" not in op_counts(assert_matches_xla(program, *inputs, opset=opset))


@pytest.mark.parametrize("length", [2, 7, 16, 37])
def test_a_comparator_that_is_no_key_goes_through_the_network(length):
    program = hlo(
        f"""x = s32[3,{length}] parameter(0)
        i = s32[3,{length}] iota(), iota_dimension=1
        y = (s32[3,{length}], s32[3,{length}]) sort(x, i), dimensions={{1}}, is_stable=true,
          to_apply=less""",
        less=parameters("s32[]", "abcd")
        + """gap = s32[] subtract(b, a)
        zero = s32[] constant(0)
        y = pred[] compare(gap, zero), direction=LT""",
    )
    assert "TopK" not in op_counts(assert_matches_xla(program, whole(3, length)))


def test_sort_and_top_k_place_nan_and_minus_zero():
    x = f32(0.0, NAN, -0.0, INF, 3, -INF, 0.0, 3, np.finfo(np.float32).max, -0.0)
    model = assert_matches_xla(lambda x: (jnp.argsort(x), lax.top_k(x, 9)), x)
    assert "Loop" not in op_counts(model)


def test_map_of_a_computation_that_branches():
    program = hlo(
        "x = f32[2,3] parameter(0)\ny = f32[2,3] map(x), dimensions={0,1}, to_apply=each",
        root="a = f32[] parameter(0)\ny = f32[] sqrt(a)",
        flip="a = f32[] parameter(0)\ny = f32[] negate(a)",
        each="""a = f32[] parameter(0)
        zero = f32[] constant(0)
        positive = pred[] compare(a, zero), direction=GT
        y = f32[] conditional(positive, a, a), true_computation=root, false_computation=flip""",
    )
    assert_matches_xla(program, normal(2, 3))


@pytest.mark.parametrize(
    ("direction", "opcode"), [("GE", "add"), ("LT", "maximum"), ("GT", "multiply")]
)
def test_select_and_scatter(direction, opcode):
    program = hlo(
        """x = f32[4,5] parameter(0)
        source = f32[3,5] parameter(1)
        init = f32[] constant(0.5)
        y = f32[4,5] select-and-scatter(x, source, init), select=pick, scatter=join,
          window={size=2x3 stride=2x1 pad=1_1x1_1}""",
        pick=f"{parameters('f32[]', 'ab')}y = pred[] compare(a, b), direction={direction}",
        join=combiner(opcode),
    )
    assert_matches_xla(program, normal(4, 5), normal(3, 5))


def test_a_comparator_of_an_optimized_module_reads_bits_by_bitcast():
    z = normal(9) + 1j * normal(9)[::-1]
    assert_matches_xla(hlo2graph.load(jax.jit(jnp.sort).lower(z).compile()), z)


def test_a_scatter_on_which_xla_and_the_specification_differ_is_refused():
    """The specification adds all of them to element 0. XLA's CPU backend keeps the last alone."""
    numbers = lax.ScatterDimensionNumbers((), (0,), ())
    lowered = jax.jit(lambda *xs: lax.scatter_add(*xs, numbers)).lower(
        normal(3), whole(4, 0), normal(4)
    )
    with pytest.raises(hlo2graph.ConversionError, match="index vectors are empty"):
        hlo2graph.convert(lowered)
