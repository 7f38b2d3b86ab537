"""Each runtime's file is right in that runtime, and each of its exceptions is still needed."""

import json
import os
import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnx.parser
import pytest
from jax import lax

import hlo2graph
from hlo2graph.backends.onnx import runtimes
from hlo2graph.backends.onnx.runtimes.onnxruntime import faults
from hlo2graph.parity import runners
from tests.backends.onnx.programs import ALL, EVERYWHERE, NOT_IN_OPENVINO, TIES, case
from tests.lowering.programs import elementwise, f32, normal, s32, whole
from tests.support import as_module, assert_matches_xla, assert_same, op_counts, types_in

IN_THE_OLDEST = """
import pickle, sys, onnxruntime
assert onnxruntime.__version__.startswith("1.19."), onnxruntime.__version__
def run(model, inputs):
    try:
        session = onnxruntime.InferenceSession(model)
    except Exception as error:
        return str(error)
    return session.run(None, {x.name: array for x, array in zip(session.get_inputs(), inputs)})
pickle.dump([run(*job) for job in pickle.load(sys.stdin.buffer)], sys.stdout.buffer)
"""


def assert_right(name, runtime, where):
    module, inputs, expected = case(name)
    model = hlo2graph.convert(module, runtime=runtime)
    onnx.checker.check_model(model, full_check=True)
    assert_same(runners.load(model, where)(inputs), expected)
    return model


def in_the_oldest(jobs):
    """For each model and its inputs: the outputs in onnxruntime 1.19, or why it does not load."""
    if not (folder := os.environ.get("OLDEST_ONNXRUNTIME")):
        pytest.skip("needs onnxruntime 1.19, in the folder that OLDEST_ONNXRUNTIME names")
    sent = pickle.dumps([(model.SerializeToString(), inputs) for model, inputs in jobs])
    command, env = [sys.executable, "-c", IN_THE_OLDEST], os.environ | {"PYTHONPATH": folder}
    return pickle.loads(subprocess.check_output(command, input=sent, env=env))


def test_the_default_file_is_right_in_onnxruntime_1_19():
    names = [name for name in ALL if name != "bf16"]  # NumPy cannot hand it that type
    cases = list(map(case, names))
    results = in_the_oldest((hlo2graph.convert(module), inputs) for module, inputs, _ in cases)
    for name, outputs, (*_, expected) in zip(names, results, cases, strict=True):
        assert not isinstance(outputs, str), f"{name}: {outputs}"
        assert_same(outputs, expected)


def test_onnxruntime_1_19_lacks_what_the_default_avoids():
    cases = list(map(case, ["u32", "s8", "u16"]))
    options = {"runtime": "onnxruntime", "opset": 20}  # 1.19 reads no file of that one's own opset
    for error in in_the_oldest((hlo2graph.convert(x, **options), xs) for x, xs, _ in cases):
        assert "NOT_IMPLEMENTED" in error


@pytest.mark.parametrize("name", EVERYWHERE)
def test_the_default_file_is_right_in_openvino_and_the_web(name, openvino, web):
    _, inputs, expected = case(name)
    model = assert_right(name, None, openvino)
    assert_same(runners.load(model, web)(inputs), expected)
    given = {onnx.helper.np_dtype_to_tensor_dtype(x.dtype) for x in inputs}
    usual = {onnx.TensorProto.DataType.Value(x) for x in ("FLOAT", "BOOL", "INT32", "INT64")}
    assert types_in(model) <= usual | given
    assert model.opset_import[0].version == 20


@pytest.mark.parametrize("name", ALL)
def test_openvino(name, openvino):
    assert_right(name, openvino, openvino)


@pytest.mark.parametrize("name", [*NOT_IN_OPENVINO, "no trips", "a computed fill"])
def test_openvino_gets_the_standard_form_wrong(name, openvino, monkeypatch):
    monkeypatch.setattr(runtimes, "named", lambda _: faults.RUNTIME)
    with pytest.raises(AssertionError, match=r"output \d"):
        assert_right(name, None, openvino)


@pytest.mark.parametrize(
    ("runtime", "text", "x", "wanted"),
    [
        pytest.param(
            "openvino",
            '(float[1,2,2,2] x) => (float[1,2,2,2] y) <int64 a = {2}> { y = DFT(x, "", a) }',
            f32(1, 0, 0, 0, 0, 0, 0, 0).reshape(1, 2, 2, 2),
            [1, 0, 1, 0, 0, 0, 0, 0],
            id="the axis of a DFT",
        ),
        pytest.param(
            "openvino",
            "(float[4] x) => (float[4] y) { z = Mul(x, x)  bad = IsNaN(z)  y = Where(bad, x, z) }",
            f32(1, 2, 3, 4),
            [1, 4, 9, 16],
            id="IsNaN of a fused value",
        ),
        pytest.param(
            "openvino",
            """(uint32[1] x) => (uint32[1] y) <uint32 k = {1}> {
                y = BitShift<direction = "RIGHT">(x, k) }""",
            np.uint32([2**30 + 2]),
            [2**29 + 1],
            id="a shift to the right",
        ),
        pytest.param(
            "openvino",
            "(int32[1] x) => (bool[1] y) { y = Cast<to = 9>(x) }",
            s32(-(2**31)),
            [True],
            id="a cast to bool",
        ),
        pytest.param(
            "web",
            """(float[1,1,1] x) => (float[1,1,2] y) <int64[6] pads = {0,0,1,0,0,1}> {
                padded = Pad(x, pads)  y = MaxPool<kernel_shape = [2]>(padded) }""",
            f32(-1).reshape(1, 1, 1),
            [0, 0],
            id="zeros before a pool",
        ),
        pytest.param(
            "web",
            "(int64[1] x) => (int64[1] y) <int64 two = {2}> { y = Mod<fmod = 1>(x, two) }",
            np.int64([2**62 + 1]),
            [1],
            id="fmod of integers",
        ),
    ],
)
def test_a_runtime_errs_on_the_plain_operator(runtime, text, x, wanted, request):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 20]> test {text}')
    assert runners.load(model)([x])[0].ravel().tolist() == wanted
    assert runners.load(model, request.getfixturevalue(runtime))([x])[0].ravel().tolist() != wanted


@pytest.mark.parametrize("length", [None, 33_000])
def test_openvino_keeps_ties_in_order_at_any_length(length, openvino):
    shape = jax.export.symbolic_shape("n") if length is None else (length,)
    source = jax.export.export(jax.jit(jnp.argsort))(jax.ShapeDtypeStruct(shape, np.int32))
    run = runners.load(hlo2graph.convert(source, runtime=openvino), openvino)
    x = whole(length or 50, below=(length or 50) // 2)
    assert_same(run([x]), [np.int32(np.argsort(x, kind="stable"))])


@pytest.mark.parametrize(
    ("function", "x", "words"),
    [
        (jnp.sin, np.float64([1]), r"Sin, for sine %.*float64 in float32"),
        (lambda x: x * 3, np.int64([1]), r"Mul, for multiply %.*64-bit integers in 32 bits"),
        (lambda x: x, np.int64([1]), "64-bit integers"),
    ],
)
def test_openvino_refuses_64_bits(function, x, words):
    with pytest.raises(hlo2graph.ConversionError, match=f"OpenVINO cannot compute .*{words}"):
        hlo2graph.convert(as_module(function, x), runtime="openvino")


def fractions(x):
    terms = list(enumerate((x + k for k in range(1, 9)), 2))
    return sum(k / (y * y) for k, y in terms) / sum(k / y for k, y in terms)


def weighted_sum(x):
    return sum((k + 1.5) * abs(x - k) for k in range(40))


@pytest.mark.parametrize("formula", [fractions, weighted_sum])
def test_openvino_has_registers_for_a_long_formula(formula, openvino):
    module = as_module(formula, x := abs(normal(20, 20)))
    assert_matches_xla(module, x, runtime=openvino)
    if formula is weighted_sum:  # it is too long for the 32 registers of AVX-512 too
        with pytest.raises(Exception, match="not enough registers"):
            runners.load(hlo2graph.convert(module), openvino)


def attention(x):
    return jax.nn.softmax(jnp.cos(x) @ jnp.sin(x).mT * 0.4) @ x


@pytest.mark.parametrize("is_standard", [False, True])
def test_openvino_attends_to_one_token_and_then_to_many(is_standard, openvino, monkeypatch):
    if is_standard:
        monkeypatch.setattr(runtimes, "named", lambda _: faults.RUNTIME)
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("2, n, 6"), np.float32)
    run = runners.load(hlo2graph.convert(jax.export.export(jax.jit(attention))(spec)), openvino)
    one, many = normal(2, 1, 6), normal(2, 40, 6)
    assert_same(run([one]), [np.asarray(attention(one))])
    assert np.allclose(run([many])[0], attention(many), atol=1e-5) != is_standard


def branch_and_more(x):
    y = jnp.cumsum(jax.nn.softmax(jnp.cumsum(x, 1)), 1)
    a, b = lax.cond(x[0, 0, 0] < 9, lambda: (y + 1, y - 1), lambda: (-y, y))
    later = jnp.cumsum(jax.nn.softmax(jnp.cumsum(jnp.tile(-x, (1, 3, 1)), 1)), 1)
    return jnp.sin(a) > 0.5, jnp.sin(b) > 0.5, later


@pytest.mark.parametrize("runtime", [None, "openvino", "standard"])
def test_openvino_keeps_the_dynamic_results_of_a_branch(runtime, openvino, monkeypatch):
    if is_standard := runtime == "standard":
        monkeypatch.setattr(runtimes, "named", lambda _: faults.RUNTIME)
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("2, n, 6"), np.float32)
    source = jax.export.export(jax.jit(branch_and_more))(spec)
    model = hlo2graph.convert(source, runtime=None if is_standard else runtime)
    x = normal(2, 40, 6)
    pairs = zip(runners.load(model, openvino)([x]), branch_and_more(x), strict=True)
    assert all(np.allclose(got, want, atol=1e-4) for got, want in pairs) != is_standard


def test_openvino_compiles_a_formula_after_an_attention(openvino):
    def shares(x, mask):
        y = jnp.where(mask, attention(x), 1)
        return y / abs(y).sum(-1, keepdims=True)

    assert_matches_xla(shares, normal(2, 5, 6), normal(2, 1, 6) > 0, runtime=openvino)


def test_openvino_converts_to_pred(openvino):
    program = elementwise("convert", "s32", 3, result="pred")
    assert_matches_xla(program, s32(256, 0, -(2**31)), runtime=openvino)


def test_openvino_takes_64_bit_indices_and_trusted_values(openvino):
    table, ids = normal(5, 2), np.int64([4, 0, 2**31 - 1, -9])
    assert_matches_xla(lambda i: jnp.take(table, i, 0, mode="clip"), ids, runtime=openvino)
    assert_matches_xla(lambda i: i * 3, ids[:2], runtime=openvino, trust_inputs=True)


def test_openvino_is_imported_without_its_telemetry(openvino):
    script = """if True:
        import sys
        from hlo2graph.backends.onnx.running import openvino
        openvino.library()
        sys.exit(any(name.startswith("openvino_telemetry") for name in sys.modules))"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("name", ALL)
def test_the_web(name, web):
    assert_right(name, web, web)


def test_the_web_stays_on_webgpu(web_package):
    def classify(x, mask):
        y = jax.nn.log_softmax(jnp.maximum(x, x[::-1]) * jnp.sign(x))
        return jnp.where(mask & (y < 1), y, 0).argmax(1), y.max(1), mask

    with open(f"{web_package}/../docs/webgpu-operators.md") as file:  # noqa: PTH123
        on_the_gpu = {line.split()[1] for line in file if "ai.onnx(" in line}
    module = as_module(classify, normal(2, 3), normal(2, 3) > 0)
    off = op_counts(hlo2graph.convert(module)).keys() - on_the_gpu
    assert off >= {"And", "Identity", "LogSoftmax", "Max", "Sign"}
    assert op_counts(assert_matches_xla(module, runtime="web")).keys() <= on_the_gpu


@pytest.mark.parametrize("runtime", ["openvino", "web"])
def test_the_commands_use_the_runtime(runtime, request, command, tmp_path):
    name = {"openvino": "OpenVINO", "web": "onnxruntime-web"}[request.getfixturevalue(runtime)]
    source, model, inputs = "golden/mlp/model.pb", tmp_path / "m.onnx", tmp_path / "x.npz"
    flags = ["--runtime", runtime]
    code, out, _ = command("convert", source, "-o", model, "--verify", "--external-data", *flags)
    assert (code, out.count(name)) == (0, 2)
    assert command("run", source, "--save-inputs", inputs)[0] == 0
    assert f"ran in {name}" in command("run", model, "--inputs", inputs, *flags)[1]
    assert "is for ONNX models" in command("run", source, *flags)[2]


def test_bisect_finds_the_op_that_a_runtime_gets_wrong(openvino, command, tmp_path, monkeypatch):
    monkeypatch.setattr(runtimes, "named", lambda _: faults.RUNTIME)
    x = s32(2**30 + 7, 5)
    source, model = tmp_path / "p.mlir", tmp_path / "m.onnx"
    source.write_text(jax.jit(lambda x: lax.div(x + 2, x % 2 + 2) - 1).lower(x).as_text())
    np.save(tmp_path / "x.npy", x)
    assert command("convert", source, "-o", model)[0] == 0
    flags = ["--inputs", tmp_path / "x.npy", "--bisect", "--reproducer", tmp_path / "small"]
    assert command("verify", source, model, *flags)[0] == 0
    code, out, _ = command("verify", source, model, *flags, "--runtime", openvino)
    assert code == 1
    assert "divide" in out or "remainder" in out


def test_an_opset_that_a_runtime_cannot_read_is_refused():
    with pytest.raises(hlo2graph.ConversionError, match="OpenVINO does not read opset 26"):
        hlo2graph.convert(as_module(jnp.sin, TIES), runtime="openvino", opset=26)


def test_inspect_tells_each_target_and_runtime(command, tmp_path):
    with jax.enable_x64():
        (tmp_path / "p.mlir").write_text(jax.jit(jnp.sin).lower(np.float64(1)).as_text())
    verdicts = json.loads(command("inspect", tmp_path / "p.mlir", "--json")[1])["targets"]
    refused = {x["runtime"] or x["target"]: x["reason"] for x in verdicts if not x["converts"]}
    assert (len(verdicts), refused.keys()) == (9, {"openvino", "tensorrt", "tflite"})
    assert "float64" in refused["openvino"]
    assert "OpenVINO cannot compute Sin" in command("inspect", tmp_path / "p.mlir")[1]
    verdicts = json.loads(command("inspect", "golden/sort_and_top_k/model.pb", "--json")[1])
    assert all(x["converts"] for x in verdicts["targets"])
