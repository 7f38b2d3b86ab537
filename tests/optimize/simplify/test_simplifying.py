"""Folding, weights, broadcasts, reshapes, slices and identities."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import hlo2graph
from tests.support import assert_matches_xla


def stored(model):
    return sum(len(tensor.raw_data) for tensor in model.graph.initializer)


def test_arithmetic_on_weights_is_folded(ops, normal):
    w = jnp.asarray(normal(30, 20))
    assert ops(lambda x: x @ jnp.exp(w.T * 0.1), normal(4, 20), atol=1e-4) == {"MatMul": 1}


@pytest.mark.parametrize(
    "constant",
    [
        lambda column: jnp.tri(200),
        lambda column: column * column.T,
        lambda column: jnp.broadcast_to(column, (200, 200)),
    ],
)
def test_folding_never_inflates(normal, constant):
    column = jnp.asarray(normal(200, 1))
    model = assert_matches_xla(lambda x: x @ constant(column), normal(2, 200), atol=1e-4)
    assert stored(model) < 2000


def test_quantized_weights_stay_small(normal):
    w = jnp.asarray((normal(100, 100) * 20).astype(np.int8))
    model = assert_matches_xla(lambda x: x @ (w.astype(jnp.float32) * 0.01), normal(2, 100))
    assert stored(model) < 1.1 * w.nbytes


@pytest.mark.parametrize("shape", [(40, 30), (30, 30)])
def test_equal_and_tied_weights_are_stored_once(normal, shape):
    w = normal(*shape)
    copies = w.copy(), w.T.copy(), w.copy()
    x = normal(2, shape[0]) / 10
    model = assert_matches_xla(lambda x: x @ copies[0] @ copies[1] @ copies[2], x, atol=1e-3)
    assert stored(model) == w.nbytes


def test_weights_that_differ_in_one_sign_of_zero_are_both_kept(normal):
    a = normal(40, 30)
    a[7, 11] = 0.0
    b = a.copy()
    b[7, 11] = -0.0
    model = assert_matches_xla(lambda x: (x / a, x / b), normal(40, 30))
    assert stored(model) == 2 * a.nbytes


def test_kept_weights_stay_as_they_are(optimized, normal):
    def function(x, a, b, one):
        return (x @ a.T * one) @ b

    w = normal(20, 20)
    arguments = normal(2, 20), w, w.copy(), np.float32(1)
    weights = dict(enumerate(arguments[1:], 1))
    kept = optimized(function, *arguments, weights=weights, keep_weights=True).constants()
    assert len({x.name for x in kept}) == 3
    for x in kept:
        np.testing.assert_array_equal(x.const, w if x.rank else 1)
    assert len(optimized(function, *arguments, weights=weights).constants()) == 1


def test_common_subexpressions(ops, normal):
    x = normal(9, 9)
    assert ops(lambda x: jnp.sin(x.T.T) * jnp.sin(x * 1), x) == {"Sin": 1, "Mul": 1}
    assert ops(lambda x: jnp.sin(x * 2) * jnp.sin(x), x)["Sin"] == 2


def test_broadcasts(ops, normal):
    x, row = normal(5, 20), normal(20)
    assert ops(lambda x, row: x + jnp.exp(jnp.broadcast_to(row, x.shape)), x, row) == {
        "Exp": 1,
        "Add": 1,
    }
    assert ops(lambda row: jnp.broadcast_to(row, x.shape) * 2, row) == {"Mul": 1, "Expand": 1}
    assert ops(lambda row: jnp.broadcast_to(row, x.shape).reshape(10, 10) * 2, row)["Expand"] == 1


def test_a_dynamic_size_that_may_stretch_keeps_its_broadcast():
    import onnxruntime

    model = hlo2graph.convert(b"""
      func.func @main(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {
        %n = stablehlo.get_dimension_size %x, dim = 0 : (tensor<?xf32>) -> tensor<i32>
        %shape = stablehlo.reshape %n : (tensor<i32>) -> tensor<1xi32>
        %b = stablehlo.dynamic_broadcast_in_dim %y, %shape, dims = [0]
          : (tensor<?xf32>, tensor<1xi32>) -> tensor<?xf32>
        %negated = stablehlo.negate %b : tensor<?xf32>
        return %negated : tensor<?xf32>
      }""")
    x, y = (value.name for value in model.graph.input)
    feeds = {x: np.zeros(3, np.float32), y: np.ones(1, np.float32)}
    (result,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    np.testing.assert_array_equal(result, [-1, -1, -1])


def test_chains_of_moves(ops, normal):
    x = normal(4, 6, 10)
    assert ops(lambda x: jnp.exp(x.reshape(24, 10)).reshape(x.shape), x) == {"Exp": 1}
    assert ops(lambda x: jnp.exp(x.transpose(2, 0, 1)).transpose(1, 2, 0), x) == {"Exp": 1}
    assert ops(lambda x: x[1:, :, 2:][:2, :, ::3], x) == {"Slice": 1}
    assert ops(lambda x: jnp.flip(jnp.flip(x, (0, 1)), 1), x) == {"Slice": 1}
    split = ops(lambda x: x.transpose(2, 0, 1).reshape(2, 5, 4, 6).transpose(2, 3, 0, 1), x)
    assert split == {"Reshape": 1}
    merged = ops(lambda x: x.transpose(2, 0, 1).reshape(40, 6).T, x)
    assert merged == {"Transpose": 2, "Reshape": 1}


def test_a_transpose_does_not_sink_past_an_operand_in_another_order(ops, normal):
    assert ops(lambda x, y: (x.T + y).T, normal(9, 9), normal(9, 9))["Transpose"] == 2


def test_shape_arithmetic_is_folded(ops):
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 6, 4"), np.float32)
    function = jax.jit(lambda x: jnp.exp(x.reshape(x.shape[0] * 6, 4) + 1).reshape(-1, 24))
    assert ops(jax.export.export(function)(spec)) == {"Add": 1, "Exp": 1, "Reshape": 1}


def test_only_the_rows_that_are_read_are_computed(optimized, ops, normal):
    x, w, bias = normal(2, 9, 12), normal(12, 12), normal(12)

    def layer(x):
        return jax.nn.softmax(jax.nn.gelu(x @ w + bias) + x)

    def products(function):
        ops(function, x)
        return [node.output.shape for node in optimized(function, x).nodes if node.op == "MatMul"]

    assert products(lambda x: layer(x)[:, 3]) == [(2, 1, 12)]
    assert products(lambda x: (layer(x)[:, 3], layer(x)[:, 5])) == [(2, 9, 12)]
    assert products(lambda x: layer(x)[..., :4]) == [(2, 9, 12)]


def test_identities(ops, normal):
    x = normal(80)
    assert ops(lambda x: jnp.sin(jnp.maximum(-lax.neg(x * 1 - 0) / 1, -jnp.inf)), x) == {"Sin": 1}


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * 0,
        lambda x: x - x,
        lambda x: jnp.maximum(x, np.finfo(np.float32).min),
        lambda x: x.astype(jnp.float16).astype(jnp.float32),
        lambda x: x.astype(jnp.int8).astype(jnp.int32),
    ],
)
def test_what_only_looks_like_an_identity(function):
    assert_matches_xla(function, np.array([np.nan, -np.inf, 1e-9, 300.7, -0.0] * 20, np.float32))


def test_an_index_that_is_in_range_needs_no_clamp(ops, normal):
    table, scores = normal(20, 8), normal(3, 20)

    def lookup(scores, table, shift):
        return table[lax.top_k(scores, 2)[1] + shift]

    def clamps(shift):
        counts = ops(lambda *xs: lookup(*xs, shift), scores, table)
        counts -= ops(lambda scores: lax.top_k(scores, 2)[1], scores)  # its sort key has a Min
        return counts["Less"] + counts["Min"]

    assert clamps(0) == 0
    assert clamps(1) > 0
    assert clamps(-1) > 0


def test_a_range_that_wraps_is_not_trusted(normal):
    def function(x):
        return (x.argmax(-1) + (2**31 - 3)) < 0

    assert_matches_xla(function, normal(30, 6))


def test_all_as_pytorch_xla_spells_it(ops):
    counts = ops("""HloModule all
      both {
        a = pred[] parameter(0)
        b = pred[] parameter(1)
        yes = pred[] constant(true)
        no = pred[] constant(false)
        set = pred[] compare(a, no), direction=NE
        c = pred[] and(set, b)
        ROOT d = pred[] select(c, yes, no)
      }
      ENTRY main {
        x = pred[40,3] parameter(0)
        start = pred[] constant(true)
        ROOT y = pred[40] reduce(x, start), dimensions={1}, to_apply=both
      }""")
    assert counts["ReduceMin"] == 1


def test_no_optimize_gives_the_literal_graph(ops, normal):
    assert "Softmax" not in ops(jax.nn.softmax, normal(9, 9), optimize=False)


def test_a_long_chain_of_moves_does_not_recurse(optimized):
    lines = ["HloModule chain", "ENTRY main {", "v0 = f32[6,20] parameter(0)"]
    for i in range(0, 1500, 3):
        lines.append(f"v{i + 1} = f32[20,6] transpose(v{i}), dimensions={{1,0}}")
        lines.append(f"v{i + 2} = f32[6,20] reshape(v{i + 1})")
        lines.append(f"v{i + 3} = f32[6,20] sine(v{i + 2})")
    graph = optimized("\n".join([*lines, "}"]))
    assert sum(node.op == "Sin" for node in graph.nodes) == 500


def test_a_reshape_that_only_adds_leading_ones_is_dropped(ops, normal):
    assert ops(lambda x, y: x - y[None], normal(1, 5), normal(5)) == {"Sub": 1}
    assert "Reshape" in ops(lambda x, y: x - y[:, None], normal(5, 1), normal(5))


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
@pytest.mark.parametrize(
    ("test", "casts"),
    [(lambda n: n > 0, 0), (lambda n: n == 0, 0), (lambda n: n != 0, 0), (lambda n: n > 1, 1)],
)
def test_a_mask_does_not_pass_through_numbers(ops, test, casts, dtype):
    casts *= dtype == np.float32  # the range of an integer mask decides `n > 1` by itself
    assert ops(lambda mask: test(mask.astype(dtype)), np.array([True, False]))["Cast"] == casts
