"""The examples compare with XLA themselves. They download their models."""

import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.external
@pytest.mark.parametrize("script", ["resnet50.py", "distilgpt2.py", "resnet50_any_batch.py"])
@pytest.mark.parametrize("target", ["onnx", "graphdef", "saved-model", "torch"])
def test_example_matches_xla(script, target, tmp_path):
    command = [sys.executable, EXAMPLES / script, "--to", target, "--folder", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "differ from XLA's by" in done.stdout


@pytest.mark.external
def test_smollm2_generates_the_tokens_of_xla(tmp_path):
    command = [sys.executable, EXAMPLES / "smollm2.py", "--folder", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "Paris" in done.stdout, done.stdout + done.stderr
