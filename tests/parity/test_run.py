from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import hlo2graph

CASE = Path(__file__).parents[2] / "golden" / "attention"
PROGRAM, RECORD = CASE / "model.pb", CASE / "run0.npz"


def assert_as_recorded(path):
    with np.load(path) as got, np.load(RECORD) as want:
        logits, tokens = got.values()
        np.testing.assert_allclose(logits, want["out0"], atol=1e-4)
        np.testing.assert_array_equal(tokens, want["out1"])


def test_runs_a_program_on_xla(command):
    code, text = command("run", PROGRAM, "--inputs", RECORD, "-o", "y.npz")
    assert (code, "XLA" in text) == (0, True)
    assert_as_recorded("y.npz")


@pytest.mark.parametrize("target", ["onnx", "graphdef", "saved-model", "torch"])
def test_runs_a_converted_model_known_by_its_content(command, target):
    hlo2graph.convert(PROGRAM, "converted", to=target)
    code, text = command("run", "converted", "--inputs", RECORD, "-o", "y.npz")
    assert (code, "XLA" in text) == (0, False)
    assert_as_recorded("y.npz")


@pytest.mark.parametrize("target", ["onnx", "torch"])
def test_inputs_take_the_types_that_the_model_declares(command, target):
    case = CASE.with_name("bfloat16_dense")
    hlo2graph.convert(case / "model.pb", "converted", to=target)
    with np.load(record := case / "run0.npz") as run:
        np.save("x.npy", run["in0"].astype(np.float64))
    assert (
        command("run", "converted", "--inputs", "x.npy", "--expect", record, "--rtol", 0.01)[0] == 0
    )


def test_checks_parity_without_the_program(command):
    hlo2graph.convert(PROGRAM, "model.onnx")
    assert command("run", PROGRAM, "--save-inputs", "x.npz", "-o", "y.npz")[0] == 0
    assert command("run", "model.onnx", "--inputs", "x.npz", "--expect", "y.npz")[0] == 0
    assert command("run", "model.onnx", "--inputs", RECORD, "--expect", "y.npz")[0] == 1


def test_never_replaces_what_it_reads(command):
    Path("x.npz").write_bytes(RECORD.read_bytes())
    assert command("run", PROGRAM, "--inputs", "x.npz", "-o", "x.npz")[0] == 2
    assert Path("x.npz").read_bytes() == RECORD.read_bytes()


def test_a_converted_model_needs_inputs(command):
    hlo2graph.convert(PROGRAM, "model.onnx")
    code, text = command("run", "model.onnx", "-o", "y.npz")
    assert (code, "--save-inputs" in text, Path("y.npz").exists()) == (2, True, False)


def test_a_script_beside_a_program_is_not_run(command):
    Path("model.py").write_text("import hlo2graph\nopen('ran', 'w').close()")
    Path("program.pb").write_bytes(PROGRAM.read_bytes())
    code, text = command("run", ".", "--inputs", RECORD)
    assert (code, "ran in XLA" in text, Path("ran").exists()) == (0, True, False)


DOUBLE = "HloModule m\nENTRY main {{ x = {0} parameter(0)\n ROOT y = {0} add(x, x) }}"


def test_a_record_with_more_inputs_is_refused(command):
    Path("program").write_text(DOUBLE.format("f32[2]"))
    np.savez("x.npz", in0=np.float32([1, 2]), in1=np.float32([3, 4]))
    code, text = command("run", "program", "--inputs", "x.npz")
    assert (code, "are named 'in0', 'in1'" in text) == (2, True)


def test_saved_bfloat16_is_read_as_no_other_type(command):
    np.save("x.npy", np.array([1.5, 4], ml_dtypes.bfloat16))
    Path("program").write_text(DOUBLE.format("bf16[2]"))
    assert "3, 8" in command("run", "program", "--inputs", "x.npy")[1]
    for other in ("f16[2]", "s16[2]", "f32[1]"):
        Path("program").write_text(DOUBLE.format(other))
        code, text = command("run", "program", "--inputs", "x.npy")
        assert (code, "not an array of numbers" in text) == (2, True)


def test_expected_outputs_that_are_all_nan_prove_nothing(command):
    Path("program").write_text(DOUBLE.format("f32[2]"))
    np.save("nan.npy", np.float32([np.nan, np.nan]))
    code, text = command("run", "program", "--inputs", "nan.npy", "--expect", "nan.npy")
    assert (code, "nothing but NaN for out0" in text) == (2, True)
