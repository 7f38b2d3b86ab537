"""Trusted inputs, the files and metadata that are written, and how deep a model may nest."""

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import pytest
from jax import lax

import hlo2graph
from hlo2graph.backends.onnx.nesting import DEEPEST
from tests.lowering.programs import f32, hlo, normal, s32
from tests.support import as_module, assert_matches_xla, op_counts

IDS = s32(4, 0, -1, 2)


@pytest.mark.parametrize(
    ("function", "ops"),
    [
        (lambda x, i: x[i], {"Gather": 1}),
        (lambda x, i: jnp.take(x, i, axis=1), {"Gather": 1}),
        (lambda x, i: x.argmax(1), {"ArgMax": 1, "Cast": 1}),
        (lambda x, i: x.max(1), {"ReduceMax": 1}),
        (lambda x, i: lax.top_k(x, 2), {"TopK": 1, "Cast": 1}),
        (lambda x, i: jnp.sort(x), {"TopK": 1}),
    ],
)
def test_trusted_inputs_get_the_plain_op(function, ops):
    assert op_counts(assert_matches_xla(function, normal(5, 6), IDS, trust_inputs=True)) == ops


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: x[jnp.clip(i * 9, 0, 4)],
        lambda x, i: x[jnp.clip(i, 1, 3)],
        lambda x, i: jnp.take(x, i + 3, axis=0),
        lambda x, i: (x[i], i <= 3, i >= 1, i >= 0),
        lambda x, i: (x[i, i[::-1]], x.at[i].add(1.0), jnp.take_along_axis(x[:4], i[:, None], 1)),
        lambda x, i: jnp.nan_to_num(jnp.log(x)),
        lambda x, i: [x.at[i, i * 3].get(mode=mode, fill_value=-1) for mode in ("clip", "fill")],
        lambda x, i: x.at[i, i * 4].add(100.0),
        lambda x, i: x[lax.select(i < 3, i + 9, i)],
        lambda x, i: jnp.take(x, jnp.pad(i, 1, constant_values=9), axis=0),
    ],
)
def test_trust_leaves_what_the_program_itself_checks(function):
    assert_matches_xla(function, normal(5, 6), IDS, trust_inputs=True)


def test_trust_reaches_an_input_beside_a_computed_index():
    def function(x, i):
        return x[jnp.arange(4), i]

    model = assert_matches_xla(function, normal(5, 6), IDS, trust_inputs=True)
    assert op_counts(model).keys().isdisjoint(["Max", "Min", "Clip"])


def test_verify_keeps_to_the_promise():
    module = as_module(lambda x, i: x[i], normal(5, 6), IDS)
    assert hlo2graph.verify(module, hlo2graph.convert(module, trust_inputs=True))


def test_trust_does_not_go_with_strict():
    with pytest.raises(hlo2graph.ConversionError, match="leave one out"):
        hlo2graph.convert("golden/mlp/model.pb", trust_inputs=True, strict=True)


def test_a_sort_tells_neighbours_apart():
    edges = f32(1, 2, 3e-38, np.finfo("f4").max / 2, np.finfo("f4").max)
    near = np.concatenate([np.nextafter(edges, f32(0)), edges, f32(np.inf, 0)])
    x = np.random.default_rng(0).permutation(np.concatenate([near, -near, f32(np.nan)]))
    assert_matches_xla(lambda x: (jnp.argsort(x), lax.top_k(x, len(x))[1]), x)


def test_external_data_is_page_aligned(tmp_path):
    weights = normal(20, 33), normal(33, 8200), normal(8200, 3)
    module = as_module(
        lambda x: jnp.sin(jnp.sin(x @ weights[0]) @ weights[1]) @ weights[2], normal(2, 20)
    )
    hlo2graph.convert(module, tmp_path / "m.onnx", external_data=True, verify=True)
    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)
    stored = onnx.load(tmp_path / "m.onnx", load_external_data=False).graph.initializer
    places = [{entry.key: entry.value for entry in x.external_data} for x in stored]
    assert [(x["location"], int(x["offset"]) % 4096) for x in places] == [("m.onnx.data", 0)] * 3
    with pytest.raises(hlo2graph.ConversionError, match="give an output path"):
        hlo2graph.convert(module, external_data=True)


def test_the_metadata_names_the_source_the_version_and_the_options(tmp_path):
    (tmp_path / "net.mlir").write_text(jax.jit(jnp.sin).lower(f32(1)).as_text())
    module = hlo2graph.load(tmp_path / "net.mlir")
    module.notes["shapes"] = "b >= 2"
    model = hlo2graph.convert(module, runtime="web", trust_inputs=True)
    assert {entry.key: entry.value for entry in model.metadata_props} == {
        "hlo2graph.source": "net.mlir",
        "hlo2graph.version": hlo2graph.__version__,
        "hlo2graph.options": "--trust-inputs --opset 20 --runtime web",
        "shapes": "b >= 2",
    }
    assert str(tmp_path).encode() not in model.SerializeToString()


def nested(depth, level):
    """`level(name)` is a computation from f32[2] to f32[2] that runs the one before it."""
    start = "x = f32[2] parameter(0)\n"
    computations = {"level0": f"{start}y = f32[2] sine(x)", "flip": f"{start}y = f32[2] negate(x)"}
    computations["small"] = f"""{start}a = f32[1] slice(x), slice={{[0:1]}}
        s = f32[] reshape(a)\n c = f32[] constant(0)\n y = pred[] compare(s, c), direction=LT"""
    computations |= {f"level{i}": start + level(f"level{i - 1}") for i in range(1, depth)}
    return hlo(start + level(f"level{depth - 1}"), **computations)


def branch(inner):
    return f"""c = f32[2] constant({{1, 1}})\n z = f32[2] add(x, c)
        p = pred[] call(z), to_apply=small
        y = f32[2] conditional(p, z, x), true_computation={inner}, false_computation=flip"""


def loop(inner):
    return f"z = f32[2] cosine(x)\n y = f32[2] while(z), condition=small, body={inner}"


@pytest.mark.parametrize("depth", [DEEPEST + 1, 90])
def test_branches_nest_deeper_than_protobuf_does(depth):
    for x in (f32(-200, 1), f32(0.5 - depth, 1)):
        assert_matches_xla(nested(depth, branch), x)


def test_loops_nest_as_deep_as_protobuf_does():
    assert_matches_xla(nested(DEEPEST, loop), f32(1, 1))
    with pytest.raises(hlo2graph.ConversionError, match=r"at most 31 deep.* while %y"):
        hlo2graph.convert(nested(DEEPEST + 1, loop).encode())
