"""A static axis, freed. Each row must give what XLA gives for it."""

from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import hlo2graph
from hlo2graph import ConversionError, ConversionWarning
from hlo2graph.parity import oracle, runners
from tests.support import assert_same, op_counts
from tests.transforms import programs

RANDOM = np.random.default_rng(0)
W = RANDOM.normal(size=(4, 4)).astype("f")
BATCH = {"x:0": "batch"}


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("f")


def traced(function, *inputs, form="hlo"):
    lowered = jax.jit(function, keep_unused=True).lower(*inputs)
    if form == "hlo":
        return lowered.compiler_ir("hlo").as_serialized_hlo_module_proto()
    return lowered.as_text(debug_info=True)


def freed(function, *inputs, dims=BATCH, form="hlo", **options):
    return hlo2graph.convert(traced(function, *inputs, form=form), dims=dims, **options)


def assert_serves_any_batch(function, rows, axis=0, form="hlo"):
    """Traced for `rows`, it must give what JAX gives when it traces the function for others."""
    shapes = [(*[4] * axis, n, *[4] * (2 - axis)) for n in (rows, 3)]
    model = freed(function, normal(*shapes[0]), dims={f"x:{axis}": "batch"}, form=form)
    x = normal(*shapes[1])
    assert_same(runners.load(model)([x]), [np.asarray(jax.jit(function)(x))], rtol=1e-4, atol=1e-4)
    return model


@pytest.mark.parametrize("rows", [1, 4])
@pytest.mark.parametrize(
    "number", range(len(programs.STEPS)), ids=lambda n: programs.STEPS[n].__name__
)
def test_each_step(number, rows):
    function = programs.row_wise(number, number % 3, [programs.STEPS[number]])
    assert_serves_any_batch(function, rows, number % 3, ("hlo", "stablehlo")[number % 2])


def check_row_wise(seed):
    axis, rows, form = seed % 3, (1, 4)[seed % 2], ("hlo", "stablehlo")[seed // 2 % 2]
    assert_serves_any_batch(programs.row_wise(seed, axis), rows, axis, form)


def check_reckless(seed):
    """Whatever is not refused gives each row the same, whichever rows come with it."""
    rows = (4, 4, 1)[seed % 3]
    module = hlo2graph.load(traced(programs.reckless(seed), normal(rows, 4, 4)), dims=BATCH)
    try:
        model = hlo2graph.convert(module)
    except ConversionError as error:
        assert "rows mix" in str(error)
        return False
    x = normal(7, 4, 4)
    assert_same(runners.load(model)([x]), oracle.run(module, [x]), rtol=1e-4, atol=1e-4)
    return True


@pytest.mark.parametrize("seed", range(2))
def test_random_programs_whose_rows_do_not_mix(seed):
    check_row_wise(seed)


def test_random_programs_are_right_or_refused():
    assert set(map(check_reckless, range(6))) == {True, False}


@pytest.mark.external
def test_many_random_programs():
    for seed in range(100, 400):
        check_row_wise(seed)
        check_reckless(seed)


@pytest.mark.parametrize("rows", [1, 4])
def test_the_graph_is_that_of_a_symbolic_export(rows):
    def block(x):
        h = jax.nn.standardize(x + W, -1)
        heads = (h @ W).reshape(-1, 4, 2, 2)
        y = jax.nn.dot_product_attention(heads, heads, heads, is_causal=True).reshape(x.shape)
        return jax.nn.gelu(y.reshape(-1, 4) @ W).reshape(x.shape) + x

    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 4, 4"), "f")
    symbolic = op_counts(hlo2graph.convert(jax.export.export(jax.jit(block))(shape)))
    ours = op_counts(assert_serves_any_batch(block, rows))
    assert ours <= symbolic + Counter(Reshape=1)


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (lambda x: x - x.mean(0), "in a reduce"),
        (lambda x: W @ x, "in a dot"),
        (lambda x: x + x.T, "in an add"),
        (lambda x: x[::-1], "in a reverse"),
        (lambda x: jnp.cumsum(x, 0), "in a reduce-window"),
        (lambda x: x.reshape(2, 8).sum(1), "in a reduce"),
        (lambda x: x[jnp.array([1, 0, 2, 3]), jnp.argmax(x, 1)], "constant for each row"),
        (lambda x: x + W, "constant for each row"),
        (lambda x: x * jnp.arange(4)[:, None], "constant for each row"),
        (lambda x: x + jax.random.normal(jax.random.key(0), x.shape), "constant for each row"),
        (lambda x: lax.while_loop(lambda y: (y < 1).any(), lambda y: y + 1, x), "in a reduce"),
        (lambda x: lax.scan(lambda h, y: (h + y,) * 2, W[0], x)[1], "in a dynamic-slice"),
        (lambda x: lax.fori_loop(0, 3, lambda i, h: h + x, W), "constant for each row"),
    ],
)
def test_rows_that_mix_are_refused(function, named):
    with pytest.raises(ConversionError, match=f"rows mix.*{named}.*\n  at    %"):
        freed(function, normal(4, 4))


def test_rows_may_mix_in_what_no_output_needs():
    def function(x):
        return jax.jit(lambda y: (y * 2, y.mean()))(x)[0]

    assert_serves_any_batch(function, 4)


def test_a_result_without_its_one_row_is_refused():
    with pytest.raises(ConversionError, match=r"rows mix in the output.*\n  at    %reduce"):
        freed(lambda x: x.mean(0), normal(1, 4))


@pytest.mark.parametrize("rows", [1, 4])
def test_a_forgotten_input_is_named(rows):
    def function(x, mask):
        return jnp.where(mask[:, None], x, 0)

    with pytest.raises(ConversionError, match="add --dim mask:0=batch"):
        freed(function, normal(rows, 4), np.ones(rows, bool))
    model = freed(function, normal(rows, 4), np.ones(rows, bool), dims={**BATCH, "mask:0": "batch"})
    inputs = [normal(3, 4), np.array([True, False, True])]
    assert_same(runners.load(model)(inputs), [np.asarray(function(*inputs))])


def test_an_input_of_one_row_may_be_shared():
    inputs = [normal(3, 4), normal(1, 4)]
    model = freed(lambda x, y: x + y, inputs[1], inputs[1], dims={**BATCH, "y:0": 1})
    assert_same(runners.load(model)(inputs), [inputs[0] + inputs[1]])
    with pytest.warns(ConversionWarning, match="y:0"):
        freed(lambda x, y, w: x @ w + y, inputs[1], inputs[1], W)


@pytest.mark.parametrize("rows", [1, 4])
def test_two_axes_with_two_names(rows):
    def distances(x, y):
        return ((x[:, None] - y[None]) ** 2).sum(-1)

    module = hlo2graph.load(
        traced(distances, normal(rows, 4), normal(rows, 4)), dims={"x:0": "n", "y:0": "m"}
    )
    inputs = [normal(3, 4), normal(5, 4)]
    for results in (runners.load(hlo2graph.convert(module))(inputs), oracle.run(module, inputs)):
        assert_same(results, [distances(*inputs)])


def test_one_row_takes_its_own_branch_and_trips():
    def function(x):
        def doubled(y):  # it would never end for a row that does not take this branch
            return lax.while_loop(lambda z: z[0, 0, 0] < 9, lambda z: z * 2, y)

        return lax.switch(programs.positions(x[0, 0, 0], 2), [jnp.sin, jnp.cos, doubled], x)

    x = normal(9, 4, 4)
    expected = np.concatenate([jax.jit(function)(row[None]) for row in x])
    assert_same(runners.load(freed(function, x[:1]))([x]), [expected])


def test_a_program_with_dynamic_sizes_is_refused():
    shape = jax.ShapeDtypeStruct((4, *jax.export.symbolic_shape("n")), "f")
    with pytest.raises(ConversionError, match="dynamic size"):
        hlo2graph.convert(jax.export.export(jax.jit(lambda x: -x))(shape), dims=BATCH)


def test_the_command_line_suggests_the_flag_and_takes_it(command, tmp_path):
    source, output = tmp_path / "model.pb", tmp_path / "model.onnx"
    source.write_bytes(traced(lambda x: x @ W, normal(2, 4)))
    assert "add --dim x:0=batch" in command("convert", source, "-o", output)[1]
    np.save(tmp_path / "x.npy", normal(3, 4))
    assert "--dim x:0=batch" in command("run", output, "--inputs", tmp_path / "x.npy")[2]
    named = "--input-names", "image", "--dim", "image:0=rows"
    code, said, _ = command("convert", source, "-o", output, *named)
    assert code == 0 and "[rows,4]" in said.replace(" ", "")
    assert command("inspect", source, *named)[1].count("f32[rows,4]") == 2
    source.write_bytes(traced(lambda x: x - x.mean(0), normal(2, 4)))
    assert "--dim" not in command("convert", source, "-o", output)[1]


def test_verify_judges_by_pieces():
    source = traced(lambda x: jnp.tanh(x @ W).T.reshape(-1), normal(4, 4))
    assert hlo2graph.verify(source, hlo2graph.convert(source, dims=BATCH), dims=BATCH)
    other = freed(lambda x: jnp.tanh(x @ W).reshape(-1), normal(4, 4))
    assert hlo2graph.verify(source, other, dims=BATCH).verdict == "mismatch"


@pytest.mark.parametrize(
    ("dims", "message"),
    [
        ({"z:0": "batch"}, "no axis of an input"),
        ({"x:0": "two words"}, "a number or a name"),
        ({"x:0": "n", "y:0": "n"}, "it is 2 long, not 4"),
        ({"x:0": "n", "x:1": "n"}, "along one axis"),
        ({"batch": 8}, "--dim INPUT:0=batch"),
    ],
)
def test_bad_names(dims, message):
    with pytest.raises(ConversionError, match=message):
        freed(lambda x, y: (x, y), normal(4, 4), normal(2), dims=dims)
