"""PyTorch/XLA's saved folder, written by hand here, and real PyTorch/XLA where it is installed."""

import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest

import hlo2graph
from hlo2graph import ConversionError, ConversionWarning
from hlo2graph.parity import oracle, runners
from hlo2graph.readers import load
from tests.support import assert_same

PROGRAM = """
func.func @main(%w: tensor<2xf32>, %y: tensor<2xf32>, %c: tensor<2xf32>, %x: tensor<2xf32>)
    -> (tensor<2xf32>, tensor<2xf32>) {
  %0 = stablehlo.multiply %x, %w : tensor<2xf32>
  %1 = stablehlo.subtract %y, %c : tensor<2xf32>
  return %0, %1 : tensor<2xf32>, tensor<2xf32>
}"""
LEAF = {"type": None, "context": None, "children_spec": []}


def write_array(path, value):
    path.parent.mkdir(exist_ok=True)
    with path.open("wb") as file:
        np.save(file, value)


def write_folder(folder, weight="fc.weight"):
    locations = [
        ("parameter", -1, weight),
        ("input_arg", 2, ""),
        ("constant", 0, ""),
        ("input_arg", 0, ""),
    ]
    outputs = {"type": "builtins.dict", "context": '["z", "a"]', "children_spec": [LEAF, LEAF]}
    meta = {
        "input_locations": [{"type_": t, "position": p, "name": n} for t, p, n in locations],
        "unused_inputs": [
            [{"type_": "input_arg", "position": 1}, {"shape": [5], "dtype": "int64"}]
        ],
        "output_pytree_spec": json.dumps([1, outputs]),
    }
    (folder / "functions").mkdir(parents=True)
    (folder / "functions/forward.meta").write_text(json.dumps(meta))
    (folder / "functions/forward.bytecode").write_text(PROGRAM)
    write_array(folder / "data/fc.weight", np.float32([2, 3]))
    write_array(folder / "constants/0", np.float32([10, 20]))
    return folder


def test_only_the_real_inputs_are_left(tmp_path):
    module = load(write_folder(tmp_path))
    assert [f"{p.name} {p.shape}" for p in module.inputs] == [
        "arg0 f32[2]",
        "arg1 s64[5]",
        "arg2 f32[2]",
    ]
    assert [port.name for port in module.outputs] == ["z", "a"]
    inputs = [np.float32([1, 2]), np.zeros(5, np.int64), np.float32([5, 6])]
    expected = [np.float32([2, 6]), np.float32([-5, -14])]
    model = hlo2graph.convert(module, to="onnx")
    assert "fc.weight" in [tensor.name for tensor in model.graph.initializer]
    assert_same(runners.load(model)(inputs), expected)
    assert_same(oracle.run(module, inputs), expected)


def test_a_weight_takes_a_new_value_and_a_constant_refuses_one(tmp_path):
    module, new = load(write_folder(tmp_path)), np.float32([7, 8])
    run = runners.load(hlo2graph.convert(module, weights={"fc.weight": new}))
    assert_same(run([np.ones(2, "f"), np.zeros(5, np.int64), np.ones(2, "f")])[:1], [new])
    with pytest.raises(ConversionError, match="constant_0, which is a constant of the program"):
        load(module, weights={"constant_0": new})


def test_a_file_that_may_not_be_read(tmp_path, monkeypatch):
    def forbidden(path):
        raise PermissionError(13, "Permission denied", str(path))

    monkeypatch.setattr(Path, "read_bytes", forbidden)
    with pytest.raises(ConversionError, match=r"cannot read .*forward\.meta.*Permission denied"):
        load(write_folder(tmp_path))


def test_weights_that_were_not_saved_are_inputs(tmp_path):
    (write_folder(tmp_path) / "data/fc.weight").rename(tmp_path / "data/other")
    with pytest.raises(ConversionError, match=r"lacks the file 'data/fc\.weight'"):
        load(tmp_path)
    (tmp_path / "data/other").unlink()
    with pytest.warns(ConversionWarning, match="without its weights"):
        assert load(tmp_path).inputs[-1].name == "fc.weight"


@pytest.mark.parametrize("way", ["parent", "absolute", "link"])
def test_nothing_outside_the_folder_is_read(tmp_path, way):
    write_array(outside := tmp_path / "outside", np.float32([2, 3]))
    name = {"parent": "../../outside", "absolute": str(outside), "link": "link"}[way]
    folder = write_folder(tmp_path / "saved", name)
    (folder / "data/link").symlink_to(outside)
    with pytest.raises(ConversionError, match="outside the folder"):
        load(folder)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.array([{}, {}]), "not a plain NumPy array"),
        (np.float32([1, 2, 3]), r"float32\[3\], and the program takes f32\[2\]"),
        (np.float64([1, 2]), "float64"),
    ],
)
def test_bad_weights(tmp_path, value, message):
    write_array(write_folder(tmp_path) / "data/fc.weight", value)
    with pytest.raises(ConversionError, match=message):
        load(tmp_path)


@pytest.mark.parametrize(
    "text", ["", "[]", '{"input_locations": []}', '{"input_locations": [1, 2, 3, 4]}']
)
def test_bad_meta(tmp_path, text):
    (write_folder(tmp_path) / "functions/forward.meta").write_text(text)
    with pytest.raises(ConversionError, match=r"forward\.meta is damaged"):
        load(tmp_path)


@pytest.mark.external
def test_with_real_torch_xla(tmp_path):
    """HLO2GRAPH_TORCH_XLA_PYTHON names a Python that has torch_xla; without it, one is built."""
    root = Path(__file__).parents[3]
    if not (python := os.environ.get("HLO2GRAPH_TORCH_XLA_PYTHON")):
        subprocess.run([sys.executable, "-m", "venv", tmp_path / "env"], check=True)
        python = tmp_path / "env/bin/python"
        wanted = ["torch==2.9.0", "torch_xla==2.9.0", root]
        subprocess.run([python, "-m", "pip", "install", "--quiet", *wanted], check=True)
    libraries = [sysconfig.get_config_var("LIBDIR"), os.environ.get("LD_LIBRARY_PATH")]
    environment = {
        **os.environ,
        "PJRT_DEVICE": "CPU",
        "PYTHONPATH": str(root),
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, libraries)),  # it links to libpython
    }
    script = Path(__file__).with_name("with_torch_xla.py")
    subprocess.run([python, script, tmp_path], check=True, env=environment)
    with np.load(tmp_path / "run.npz") as run:
        model = hlo2graph.convert(tmp_path / "saved", to="onnx")
        assert_same(runners.load(model)([run["x"]]), [run["y"]])
