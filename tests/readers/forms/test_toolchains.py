"""Files as toolchains other than JAX, TensorFlow and PyTorch/XLA write them."""

import jax
import numpy as np
import pytest

import hlo2graph
from hlo2graph import ConversionError, ConversionWarning
from hlo2graph.parity import runners
from tests.support import as_module, assert_matches_xla, assert_same

X = np.float32([-3, -0.5, 1, 2])
SUM = """\
{signature} {{
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT c = f32[] add(a, b)
}}

{entry}main {{
  x = f32[4] parameter(0)
  zero = f32[] constant(0)
  y = f32[] reduce(x, zero), dimensions={{0}}, to_apply=add
}}
"""
HEADER = "HloModule m, entry_computation_layout={(f32[4]{0})->f32[]}\n"


def calling(target, result="f32[4]"):
    return (
        "HloModule m\nENTRY e {\n  x = f32[4] parameter(0)\n"
        f'  ROOT y = {result} custom-call(x), custom_call_target="{target}", '
        "api_version=API_VERSION_UNSPECIFIED\n}"
    )


def mlir(body, argument=""):
    return (
        f"func.func @main(%x: tensor<4xf32>{argument}) -> tensor<4xf32> {{\n"
        f"  %y = {body}\n  return %y : tensor<4xf32>\n}}"
    )


def run(program):
    return runners.load(hlo2graph.convert(program))([X])


@pytest.mark.parametrize("signature", ["add", "%add (a: f32[], b: f32[]) -> f32[]"])
@pytest.mark.parametrize("before", ["", "// RUN: ENTRY\n\n", HEADER])
def test_without_entry_the_last_computation_is_the_program(before, signature):
    with pytest.warns(ConversionWarning, match="no ENTRY.* main,.*cut off"):
        assert_same(run(before + SUM.format(signature=signature, entry="")), [X.sum()])


@pytest.mark.filterwarnings("error::hlo2graph.ConversionWarning")
def test_text_needs_no_header():
    text = SUM.format(signature="add (a: f32[], b: f32[]) -> f32[]", entry="ENTRY ")
    assert_same(run(f"Here it is:\n```\n{text}```\n"), [X.sum()])


def test_one_instruction_is_a_program():
    with pytest.warns(ConversionWarning, match="no ENTRY"):
        assert_same(run(b"%y = f32[4] negate(f32[4] %x)"), [-X])


def test_a_header_shows_that_the_entry_was_cut_off():
    text = HEADER + SUM.format(signature="add", entry="ENTRY ").partition("ENTRY")[0]
    with pytest.raises(ConversionError, match="cut off"):
        hlo2graph.load(text)


@pytest.mark.parametrize(
    "program",
    [
        calling("AwsNeuronTransferWithStaticRing"),
        mlir("stablehlo.custom_call @tt.mark_argument(%x) : (tensor<4xf32>) -> tensor<4xf32>"),
        mlir('stablehlo.tanh %x {name = "tanh.1", note = "A", _id = 3} : tensor<4xf32>'),
        mlir(
            "stablehlo.tanh %x {other.facts = [#other<fact TRUE>]} : tensor<4xf32>",
            argument=" {other.status = #other.status<whole>}",
        ),
    ],
    ids=["Neuron's marker", "Tenstorrent's marker", "labels", "foreign attributes"],
)
def test_annotations_stop_neither_conversion_nor_xla(program):
    assert_matches_xla(program, X)


def test_an_unknown_attribute_that_is_no_label_is_refused():
    with pytest.raises(ConversionError, match="attribute scale"):
        hlo2graph.convert(mlir("stablehlo.tanh %x {scale = 2} : tensor<4xf32>"))


@pytest.mark.parametrize("local", [False, True])
def test_locations_in_their_pretty_form(local):
    def function(signal):
        return jax.lax.fori_loop(0, 3, lambda _, y: jax.nn.softmax(y), signal)

    operation = jax.jit(function).lower(X).compiler_ir().operation
    text = operation.get_asm(enable_debug_info=True, pretty_debug_info=True, use_local_scope=local)
    assert "[unknown]" in text
    assert [x.name for x in hlo2graph.load(text).inputs] == ["signal"]
    assert_same(run(text), [np.asarray(function(X))])


@pytest.mark.parametrize(
    ("target", "function"),
    [
        ("AwsNeuronGelu", lambda x: jax.nn.gelu(x, approximate=False)),
        ("AwsNeuronGeluApprxTanh", jax.nn.gelu),
        ("AwsNeuronSilu", jax.nn.silu),
        ("AwsNeuronErf", jax.lax.erf),
    ],
)
def test_neuron_activations(target, function):
    assert_same(run(calling(target)), [np.asarray(function(X))])


@pytest.mark.parametrize("target", ["__cublas$gemm", "__cudnn$convForward", "__triton_gemm"])
def test_a_gpu_library_is_refused_with_advice(target):
    with pytest.raises(ConversionError, match="before optimization"):
        hlo2graph.convert(calling(target))


def test_the_command_takes_rules_for_custom_calls(command, tmp_path):
    source, rule, model = (tmp_path / name for name in ("a.hlo", "rule.mlir", "a.onnx"))
    source.write_text(calling("mine"))
    rule.write_text(mlir("stablehlo.abs %x : tensor<4xf32>"))
    for given, expected in [("identity", X), (rule, abs(X))]:
        assert command("convert", source, "-o", model, "--custom-call", f"mine={given}")[0] == 0
        assert_same(runners.load(model)([X]), [expected])
    assert "--custom-call TARGET=identity" in command("convert", source, "-o", model)[2]
    source.write_text(calling("mine", "f32[2,2]"))
    code, _, errors = command("convert", source, "-o", model, "--custom-call", "mine=identity")
    assert code == 2 and "does more than pass them on" in errors


CLOSED_OVER = """\
func.func @main(%w: tensor<4xf32> {jax.const = true}, %x: tensor<4xf32>) -> tensor<4xf32> {
  %y = stablehlo.subtract %x, %w : tensor<4xf32>
  return %y : tensor<4xf32>
}"""


@pytest.mark.parametrize("options", [{"to": "onnx"}, {"to": "saved-model", "embed": True}])
def test_missing_closed_over_arrays_are_refused(options, tmp_path):
    with pytest.raises(ConversionError, match=r"(?s)closed-over arrays are missing.*jax\.export"):
        hlo2graph.convert(CLOSED_OVER, tmp_path / "model", **options)


def test_weights_supply_closed_over_arrays():
    assert_matches_xla(as_module(CLOSED_OVER), X, weights=[X * 3])


@pytest.mark.parametrize(("second", "warns"), [("x.1", True), ("Arg_1.2", False)])
def test_hlo_gets_a_warning_where_its_names_show_closed_over_arrays(second, warns, recwarn):
    hlo2graph.convert(
        f"HloModule jit_f\nENTRY e {{\n Arg_0.1 = f32[4] parameter(0)\n"
        f" {second} = f32[4] parameter(1)\n ROOT y = f32[4] add(Arg_0.1, {second})\n}}"
    )
    assert any("closed-over" in str(w.message) for w in recwarn) == warns


def test_foreign_attributes_beside_a_complex_constant():
    body = """stablehlo.real %z : (tensor<4xcomplex<f32>>) -> tensor<4xf32>"""
    constant = "stablehlo.constant {a.b = #a<b>} dense<(1.0, 2.0)> : tensor<4xcomplex<f32>>"
    assert_matches_xla(mlir(body).replace("%y =", f"%z = {constant}\n%y ="), X)
