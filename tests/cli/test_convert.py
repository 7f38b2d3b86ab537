import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import hlo2graph
from hlo2graph import files, pipeline
from hlo2graph.cli import main

ROOT = Path(__file__).parents[2]
MODEL = ROOT / "golden" / "mlp" / "model.pb"


def test_convert_prints_a_summary_and_verifies(tmp_path, capsys):
    assert main(["convert", str(MODEL), "-o", str(tmp_path / "m.onnx"), "--verify"]) == 0
    printed = capsys.readouterr().out
    assert all(word in printed for word in ("nodes", "input", "output", "agrees with XLA"))
    assert "\x1b" not in printed


def test_quiet_prints_nothing(tmp_path, capsys):
    assert main(["convert", str(MODEL), "-o", str(tmp_path / "m.onnx"), "--quiet"]) == 0
    assert tuple(capsys.readouterr()) == ("", "")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "m.bin"], "tells no target"),
        (["-o", "missing/m.onnx"], "does not exist"),
        (["-o", "m.onnx", "--opset", "12"], "from 13 to"),
        (["-o", "m.pb", "--opset", "17"], "has no opset"),
        (["-o", "m.onnx", "--embed"], "saved-model"),
        (["-o", "model.pb"], "replace the source"),
        (["-o", ".", "--to", "torch"], "replace the working folder"),
        (["-o", "notes", "--to", "torch"], "did not write"),
        (["-o", "notes", "--to", "onnx"], "writes a file"),
    ],
)
def test_a_bad_request_changes_nothing(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copy(MODEL, "model.pb")
    Path("notes").mkdir()
    Path("notes/model.py").write_text("mine")
    before = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
    assert main(["convert", "model.pb", *arguments]) == 2
    assert message in capsys.readouterr().err
    assert before == {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}


@pytest.mark.parametrize("to", ["torch", "saved-model"])
def test_an_earlier_output_is_replaced(to, tmp_path):
    for _ in range(2):
        hlo2graph.convert(MODEL, tmp_path / "out", to=to)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_ctrl_c_leaves_the_earlier_file_whole(tmp_path, monkeypatch, capsys):
    def interrupted(module, output, *rest):
        output.write_text("half")
        raise KeyboardInterrupt

    monkeypatch.setattr(pipeline, "export", interrupted)
    (output := tmp_path / "m.onnx").write_text("earlier")
    assert main(["convert", str(MODEL), "-o", str(output)]) == 130
    assert "interrupted" in capsys.readouterr().err
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"m.onnx": "earlier"}


def test_a_move_that_fails_brings_back_all_that_was_there(tmp_path, monkeypatch):
    for name in ("m", "m.data"):
        (tmp_path / name).write_text("earlier")

    def replace(source, target):
        if source.parent.name == "new" and source.name == "m":
            raise PermissionError(13, "in use")
        os.replace(source, target)  # noqa: PTH105

    monkeypatch.setattr(Path, "replace", replace)
    with (
        pytest.raises(hlo2graph.ConversionError, match="in use"),
        files.replacing(tmp_path / "m") as scratch,
    ):
        scratch.write_text("new")
        scratch.with_suffix(".data").write_text("new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"] * 2


def imported_by(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "hlo2graph", *map(str, arguments)]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in log.splitlines()}


def test_help_imports_nothing_heavy():
    assert not imported_by("--help") & {"numpy", "onnx", "jax", "rich"}


def test_proto_to_onnx_imports_no_framework(tmp_path):
    imported = imported_by("convert", MODEL, "-o", tmp_path / "m.onnx")
    assert "onnx" in imported
    assert not imported & {"jax", "jaxlib", "sympy", "tensorflow", "torch"}
