import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import pytest

import hlo2graph
from hlo2graph import ConversionError
from tests.support import as_module

GOLDEN = Path(__file__).parents[2] / "golden"
MLP = GOLDEN / "mlp" / "model.pb"
SUBTRACT = b"""HloModule m
ENTRY main {
  a = f32[3] parameter(0), metadata={op_name="a"}
  b = f32[3] parameter(1), metadata={op_name="b"}
  ROOT y = f32[3] subtract(a, b)
}"""
NOISE = b"""HloModule m
ENTRY main {
  x = f32[4] parameter(0)
  zero = f32[] constant(0)
  one = f32[] constant(1)
  noise = f32[4] rng(zero, one), distribution=rng_uniform
  noisy = f32[4] add(x, noise)
  plain = f32[4] negate(x)
  ROOT y = (f32[4], f32[4]) tuple(noisy, plain)
}"""


def damaged(model, by=1.01):
    """The model with its largest weight scaled."""
    weight = max(model.graph.initializer, key=lambda tensor: np.prod(tensor.dims))
    scaled = onnx.numpy_helper.to_array(weight) * np.float32(by)
    weight.CopyFrom(onnx.numpy_helper.from_array(scaled, weight.name))
    return model


def test_a_right_model_passes_and_a_damaged_one_fails(command):
    hlo2graph.convert(MLP, "right.onnx")
    onnx.save(damaged(onnx.load("right.onnx"), by=1.001), "wrong.onnx")
    code, text = command("verify", MLP, "right.onnx")
    assert (code, "agrees with XLA" in text, "f32[4,10]" in text) == (0, True, True)
    code, text = command("verify", MLP, "wrong.onnx")
    assert (code, "MISMATCH" in text, "of 40 values differ" in text) == (1, True, True)
    assert command("verify", MLP, "wrong.onnx", "--rtol", "f32=0.1")[0] == 0
    assert command("verify", MLP, "wrong.onnx", "--rtol", "bf16=0.1")[0] == 1
    assert command("verify", MLP, "wrong.onnx", "--atol", "0.1", "--quiet") == (0, "")


def test_json_is_strict_even_where_the_error_is_infinite(command):
    onnx.save(damaged(hlo2graph.convert(MLP), by=np.nan), "wrong.onnx")
    code, text = command("verify", MLP, "wrong.onnx", "--json")
    report = json.loads(text, parse_constant=pytest.fail)
    assert (code, report["verdict"]) == (1, "mismatch")
    assert report["runs"][0]["outputs"][0]["mismatches"] == 40


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([MLP, "missing.onnx"], "does not exist"),
        (["model.onnx", MLP], "is not a converted model"),
        ([MLP, "cut.onnx"], "cannot load"),
        ([GOLDEN / "cnn" / "model.pb", "model.onnx"], "the model's input"),
        ([MLP, "model.onnx", "--inputs", "missing.npz"], "cannot read"),
        ([MLP, "model.onnx", "--inputs", "objects.npy"], "plain arrays"),
        ([MLP, "model.onnx", "--inputs", GOLDEN / "cnn" / "run0.npz"], "must be f32[4,16]"),
        ([MLP, "model.onnx", "--rtol", "f33=1"], "f33"),
        ([MLP, "model.onnx", "--seed", "-1"], "seed"),
    ],
)
def test_bad_input_exits_with_2(command, arguments, message):
    hlo2graph.convert(MLP, "model.onnx")
    Path("cut.onnx").write_bytes(Path("model.onnx").read_bytes()[:300])
    np.save("objects.npy", np.array([{}]))
    code, text = command("verify", *arguments)
    assert code == 2
    assert message in text


def test_takes_inputs_in_every_form(tmp_path):
    model = hlo2graph.convert(SUBTRACT)
    model.graph.node[0].op_type = "Add"  # right only where `b` is zero
    a, b = np.float32([1, 2, 3]), np.zeros(3)
    np.savez(tmp_path / "named.npz", b=b, a=a)
    np.savez(tmp_path / "ordered.npz", a, b)
    np.save(tmp_path / "a.npy", a)
    np.save(tmp_path / "b.npy", b)
    files = [tmp_path / "named.npz", str(tmp_path / "ordered.npz"), sorted(tmp_path.glob("*.npy"))]
    for inputs in [[a, b], {"b": b, "a": a}, (jnp.array(a), [0, 0, 0]), *files]:
        assert hlo2graph.verify(SUBTRACT, model, inputs)
    assert not hlo2graph.verify(SUBTRACT, model, [b, a])
    with pytest.raises(ConversionError, match="name them 'a', 'b'"):
        hlo2graph.verify(SUBTRACT, model, {"a": a, "c": b})


def test_integer_inputs_are_never_rounded_or_wrapped():
    source = GOLDEN / "tf_int16" / "model.pb"
    with pytest.raises(ConversionError, match="cannot hold"):
        hlo2graph.verify(source, hlo2graph.convert(source), [np.full(5, 40000), np.ones(5)])


def test_uses_the_arguments_of_a_snapshot():
    module = as_module(SUBTRACT)
    module.form = "HloSnapshot"
    module.recorded_inputs = {0: np.ones(3, np.float32), 1: np.ones(3, np.float32)}
    report = hlo2graph.verify(module, hlo2graph.convert(module))
    assert report.runs[0].inputs == "the snapshot's arguments"
    assert report.runs[1].inputs.startswith("seeded")


def test_warns_where_agreement_shows_little():
    report = hlo2graph.verify(SUBTRACT, hlo2graph.convert(SUBTRACT), [np.ones(3), np.ones(3)])
    assert "constant" in report.warnings[0]


def test_binds_the_same_weights():
    weights = {"b": np.float32([1, 2, 3])}
    model = hlo2graph.convert(SUBTRACT, weights=weights)
    assert hlo2graph.verify(SUBTRACT, model, weights=weights)
    assert not hlo2graph.verify(SUBTRACT, model, weights={"b": -weights["b"]})
    with pytest.raises(ConversionError, match="same --weights"):
        hlo2graph.verify(SUBTRACT, model)


def test_never_agrees_on_nothing_but_nan():
    module = as_module(lambda x: jnp.sqrt(-1 - x * x), np.zeros(3, np.float32))
    report = hlo2graph.verify(module, hlo2graph.convert(module))
    assert (report.verdict, "nothing but NaN" in report.summary) == ("unjudged", True)


def test_tries_a_dynamic_model_at_several_sizes():
    source = GOLDEN / "dynamic_batch" / "model.mlir"
    report = hlo2graph.verify(source, hlo2graph.convert(source))
    assert report
    assert {run.sizes["batch"] for run in report.runs} == {1, 3, 5, 33}


def test_the_stateful_rng_is_never_agreement(command):
    Path("noise.hlo").write_bytes(NOISE)
    hlo2graph.convert("noise.hlo", "noise.onnx")
    report = hlo2graph.verify("noise.hlo", "noise.onnx")
    assert not report
    assert [y.verdict for y in report.runs[0].outputs] == ["unjudged", "agree"]
    code, text = command("verify", "noise.hlo", "noise.onnx")
    assert (code, "cannot be compared" in text, "agrees" in text) == (2, True, False)


def test_eigenvectors_may_have_either_sign_and_nothing_else_may():
    def flipped(signs):
        def function(a):
            values, vectors = jnp.linalg.eigh(a)
            return values * signs[0], vectors * signs[1]

        return as_module(function, np.zeros((3, 3), np.float32))

    source = flipped((1, 1))
    reports = [hlo2graph.verify(source, hlo2graph.convert(flipped((1, x)))) for x in (1, -1)]
    assert all(reports)
    assert any("signs" in warning for report in reports for warning in report.warnings)
    assert not hlo2graph.verify(source, hlo2graph.convert(flipped((-1, 1))))


def test_says_when_xla_cannot_judge():
    retired = SUBTRACT.replace(b"subtract(a, b)", b'custom-call(a, b), custom_call_target="gone"')
    report = hlo2graph.verify(retired, hlo2graph.convert(SUBTRACT))
    assert (bool(report), report.verdict) == (False, "unjudged")
    assert "XLA cannot judge" in str(report)


def test_the_tolerance_follows_the_coarsest_type_on_the_way():
    def function(x, stored):
        return jnp.tanh(x.astype(jnp.bfloat16)).astype(jnp.float32), x + stored

    module = as_module(function, np.zeros(8, np.float32), np.zeros(8, jnp.bfloat16))
    for precision in ("source", "float32", "native"):
        report = hlo2graph.verify(module, hlo2graph.convert(module, precision=precision))
        assert report
        assert [y.tolerance.precision for y in report.runs[0].outputs] == ["bf16", "f32"]


@pytest.mark.parametrize("target", ["onnx", "torch"])
def test_a_model_with_its_channels_first(target):
    source = GOLDEN / "cnn" / "model.pb"
    model = hlo2graph.convert(source, to=target, channels_first=True)
    assert not hlo2graph.verify(source, model, channels_first=True).warnings
    report = hlo2graph.verify(source, model)
    assert report
    assert "channels first" in report.warnings[0]


def test_a_model_whose_loop_never_ends_is_a_mismatch():
    source = GOLDEN / "while_and_cond" / "model.pb"
    spin = as_module(
        lambda n: jax.lax.while_loop(lambda i: i != -1, lambda i: (i + 1) % 5, n), np.int32(0)
    )
    report = hlo2graph.verify(source, hlo2graph.convert(spin), timeout=1)
    assert report.verdict == "mismatch"


@pytest.mark.parametrize("target", ["graphdef", "saved-model", "tflite", "torch"])
def test_every_target_as_a_live_object(target):
    model = hlo2graph.convert(SUBTRACT, to=target)
    assert hlo2graph.verify(SUBTRACT, model)
    assert not hlo2graph.verify(SUBTRACT.replace(b"subtract", b"add"), model)


def test_an_empty_output_of_a_tflite_model():
    source = GOLDEN / "tf_boolean_mask" / "model.pb"
    report = hlo2graph.verify(source, hlo2graph.convert(source, to="tflite"), -np.ones(6))
    empty, mean = report.runs[0].outputs
    assert (empty.type, empty.verdict, mean.reason) == ("f32[0]", "agree", "nan")


def test_a_text_graph_def(tmp_path):
    hlo2graph.convert(MLP, tmp_path / "graph.pbtxt")
    assert hlo2graph.verify(MLP, tmp_path / "graph.pbtxt")
