"""What users stored with the first release still opens, and fits what is written today."""

import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.torch
import torch

import hlo2graph
from tests.backends.torch.networks import LLAMA, STACKED_LLAMA, TOKENS, llama
from tests.backends.torch.programs import NETWORKS, normal
from tests.support import assert_same

# Each folder here is what version 0.1 wrote for the program of its name.
RELEASED = Path(__file__).with_name("released")


def small(params):
    """Fewer layers, so that the stored folders are small."""
    layers = params["layers"]
    layers = layers[:1] if isinstance(layers, list) else jax.tree.map(lambda x: x[:2], layers)
    return params | {"layers": layers}


def group_norm(params, x):
    groups = x.reshape(1, 3, 3, 2, 4)
    mean = groups.mean((1, 2, 4), keepdims=True)
    variance = (groups**2).mean((1, 2, 4), keepdims=True) - mean**2
    mean, variance = (jnp.repeat(y, 4, -1).reshape(1, 1, 1, 8) for y in (mean, variance))
    x = (x - mean) * (jax.lax.rsqrt(variance + 1e-6) * params["scale"]) + params["bias"]
    return jax.nn.hard_sigmoid(x @ params["kernel"])


NORM = {"scale": normal(8), "bias": normal(8, seed=1), "kernel": normal(8, 3)}
PROGRAMS = {
    "cnn": (*NETWORKS["cnn"], False),
    "group_norm": (group_norm, NORM, normal(1, 3, 3, 8), False),
    "named_llama": (llama, small(LLAMA), TOKENS, True),
    "scanned_llama": (llama, small(STACKED_LLAMA), TOKENS, False),
}


def program(name):
    function, params, x, has_names = PROGRAMS[name]
    if has_names:
        return hlo2graph.load(hlo2graph.from_jax(function, params, x), weights={"params": params})
    return hlo2graph.from_jax(lambda x: function(params, x), x)


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_released_checkpoint_loads_into_a_new_conversion(name):
    function, params, x, _ = PROGRAMS[name]
    model = hlo2graph.convert(program(name), to="torch")
    stored = safetensors.torch.load_file(RELEASED / name / "weights.safetensors")
    model.load_state_dict(stored, strict=True)
    got = model(torch.from_numpy(x)).detach().numpy()
    assert_same([got], [np.asarray(jax.jit(function)(params, x))], atol=1e-4, rtol=1e-4)


def test_a_released_folder_verifies_and_may_be_replaced(tmp_path):
    folder = shutil.copytree(RELEASED / "cnn", tmp_path / "cnn")
    assert hlo2graph.verify(program("cnn"), folder)
    hlo2graph.convert(program("cnn"), folder, to="torch", layers=True)
    assert "nn.Conv2d(" in (folder / "model.py").read_text()
