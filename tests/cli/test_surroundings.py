"""The command among files, streams and signals that are not as it expects."""

import os
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path

import pytest

import hlo2graph

MLP = Path(__file__).parents[2] / "golden" / "mlp" / "model.pb"
COMMAND = [sys.executable, "-m", "hlo2graph"]


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def test_a_private_output_stays_private():
    for _ in range(2):
        hlo2graph.convert(MLP, "model.onnx")
        hlo2graph.convert(MLP, "module", to="torch")
        modes = {"model.onnx": 0o600, "module": 0o750, "module/weights.safetensors": 0o400}
        found = {path: mode(path) for path in modes}
        for path, wanted in modes.items():
            Path(path).chmod(wanted)
    assert found == modes


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["convert", "--to", "torch", "-o", "."], "working folder"),
        (["convert", "-o", "pipe.onnx"], "is a pipe"),
        (["graph", "-o", "pipe.html"], "is a pipe"),
        (["run", "-o", "pipe.npz"], "is a pipe"),
        (["convert", "-o", "loop.onnx"], "symbolic links"),
        (["convert", "-o", "loop.onnx/model.onnx"], "symbolic links"),
        (["graph", "-o", "loop.onnx/graph.html"], "symbolic links"),
        (["run", "-o", "loop.onnx/y.npz"], "symbolic links"),
        (["convert", "-o", "x" * 300 + ".onnx"], "too long"),
        (["graph", "-o", "x" * 300 + ".html"], "too long"),
    ],
)
def test_an_output_that_cannot_be_written_changes_nothing(command, arguments, message):
    for suffix in ("onnx", "html", "npz"):
        os.mkfifo(f"pipe.{suffix}")
    Path("loop.onnx").symlink_to("loop.onnx")
    before = {path: path.lstat().st_ino for path in Path().iterdir()}
    code, _, errors = command(*arguments, MLP)
    assert (code, message in errors) == (2, True), errors
    assert {path: path.lstat().st_ino for path in Path().iterdir()} == before


def test_a_deleted_working_folder(command, tmp_path):
    tmp_path.rmdir()
    code, _, errors = command("inspect", MLP)
    tmp_path.mkdir()
    assert (code, "working folder" in errors) == (2, True)


def test_a_dash_is_standard_input():
    subprocess.run([*COMMAND, "convert", "-", "-o", "m.onnx"], input=MLP.read_bytes(), check=True)
    assert hlo2graph.verify(MLP, "m.onnx")


@pytest.mark.parametrize("redirection", [">&-", ">/dev/full", ">/dev/full 2>&1"])
def test_an_output_stream_that_takes_nothing(redirection):
    shell = ["sh", "-c", f'"$@" {redirection}', "sh", *COMMAND, "ops"]
    result = subprocess.run(shell, capture_output=True, text=True)
    assert result.returncode == 2
    assert result.stderr.count("\n") == ("2>" not in redirection)


def test_the_environment_stays_as_it_was():
    script = f"""
import os, hlo2graph
before = dict(os.environ)
assert hlo2graph.convert({str(MLP)!r}, to="graphdef", verify=True)
assert dict(os.environ) == before, set(os.environ.items()) ^ set(before.items())"""
    bare = {name: value for name, value in os.environ.items() if not name.startswith("TF")}
    subprocess.run([sys.executable, "-c", script], env=bare, check=True)


def terminated(arguments):
    """Start a process, end it once it has printed a line, and return that line."""
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
        line = process.stdout.readline()
        process.terminate()
    assert process.returncode != 0
    return process.returncode, line


def test_sigterm_leaves_no_hidden_copy():
    script = f"""
import time, hlo2graph
from hlo2graph.parity import verification
verification.verify = lambda *_, **__: (print("written", flush=True), time.sleep(600))
hlo2graph.convert({str(MLP)!r}, "model.onnx", verify=True)"""
    assert terminated([sys.executable, "-c", script]) == (-signal.SIGTERM, "written\n")
    assert not list(Path().iterdir())


def test_sigterm_ends_the_captured_program():
    script = "import os, time; time.sleep(1); print(os.getpid(), flush=True); time.sleep(600)"
    _, line = terminated([*COMMAND, "capture", "-o", "dump", "--", sys.executable, "-c", script])
    time.sleep(0.1)
    with pytest.raises(ProcessLookupError):
        os.kill(int(line), 0)
    assert not list(Path().iterdir())
