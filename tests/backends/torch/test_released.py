"""What users stored with the first release still opens, and fits what is written today."""

import runpy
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


def scaled(params, x):
    """Numbers beside weights: each was folded into its weight, or was not, and must stay so."""
    gains, kernels = iter(params["gains"]), iter(params["kernels"])

    def rms(x):
        return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6)

    def heads():
        return (x @ next(kernels)).reshape(1, 3, 2, 4)

    def attention(query, scores):
        weights = jax.nn.softmax(jnp.einsum(f"bqhd,bkhd->{scores}", query, heads()))
        return jnp.einsum(f"{scores},bkhd->bqhd", weights, heads())

    results = [
        rms(x + 1) * next(gains) * 0.3,
        rms(x + 2) * next(gains) / 3,
        rms(x + 3) * 3 * next(gains),
        rms(x - x.mean(-1, keepdims=True)) * next(gains) * 0.3 + next(gains),
        attention(heads() * 0.5 * 0.7, "bhqk"),
        attention(heads() * 0.3, "bqhk"),
        x @ next(kernels) * 0.3 > x @ next(kernels) * 0.9,
    ]
    return jnp.concatenate([y.reshape(x.shape) for y in results])


def one_query(params, x):
    """Heads that share their keys, and a mask with one row."""
    query = (x[:, :1] @ params["query"]).reshape(1, 1, 4, 2)
    key = jnp.repeat((x @ params["key"]).reshape(1, 5, 2, 2), 2, axis=2)
    scores = jnp.einsum("bqhd,bkhd->bhqk", query, key) + params["mask"]
    return jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores), key)


def factorised(params, x):
    """Floats of one shape, between the masks and indices of three factorisations."""
    a, b, c = params["offsets"]
    y = jnp.abs(jnp.linalg.qr(x @ params["kernel"] + a)[1])
    y = (y + b) * jnp.linalg.eigvalsh(y @ y.T)
    return jnp.linalg.svd(y, compute_uv=False) / 100 + c


SCALED = {
    "gains": [normal(8, seed=i) for i in range(5)],
    "kernels": [normal(8, 8, seed=i) for i in range(8)],
}
ONE_QUERY = {"query": normal(8, 8), "key": normal(8, 4, seed=1), "mask": normal(5)}
FACTORISED = {"offsets": [normal(4, seed=i) for i in range(3)], "kernel": normal(8, 4)}
NORM = {"scale": normal(8), "bias": normal(8, seed=1), "kernel": normal(8, 3)}
PROGRAMS = {
    "cnn": (*NETWORKS["cnn"], False),
    "factorised": (factorised, FACTORISED, normal(6, 8, seed=5), False),
    "group_norm": (group_norm, NORM, normal(1, 3, 3, 8), False),
    "named_llama": (llama, small(LLAMA), TOKENS, True),
    "one_query": (one_query, ONE_QUERY, normal(1, 5, 8), False),
    "scaled": (scaled, SCALED, normal(1, 3, 8, seed=9), False),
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


def test_older_tables_give_way_to_those_of_the_folder(tmp_path):
    function, params, x, _ = PROGRAMS["factorised"]
    hlo2graph.convert(program("factorised"), tmp_path / "new", to="torch")
    model = runpy.run_path(str(tmp_path / "new" / "model.py"))["Model"]()  # its tensors are empty
    stored = safetensors.torch.load_file(RELEASED / "factorised" / "weights.safetensors")
    assert stored.keys() != model.state_dict().keys()
    stored["linear_1.weight"] *= 2  # as if trained
    torch.nn.Sequential(model).load_state_dict({f"0.{key}": y for key, y in stored.items()})
    expected = jax.jit(function)(params | {"kernel": params["kernel"] * 2}, x)
    got = model(torch.from_numpy(x)).detach().numpy()
    assert_same([got], [np.asarray(expected)], atol=1e-4, rtol=1e-4)


def test_a_changed_float_among_older_tables_is_refused():
    model = hlo2graph.convert(program("factorised"), to="torch")
    stored = safetensors.torch.load_file(RELEASED / "factorised" / "weights.safetensors")
    changed = {key: y + 1 if y.is_floating_point() else y for key, y in stored.items()}
    with pytest.raises(RuntimeError, match="leave out all its `constant` keys"):
        model.load_state_dict(changed, strict=False)
    model.load_state_dict({key: y for key, y in changed.items() if "constant" not in key})

    newer = {key: y + 1 if y.is_floating_point() else y for key, y in model.state_dict().items()}
    model.load_state_dict(newer)  # with the model's own numbering, every key is loaded
    assert all(torch.equal(y, newer[key]) for key, y in model.state_dict().items())


def test_a_released_folder_verifies_and_may_be_replaced(tmp_path):
    folder = shutil.copytree(RELEASED / "cnn", tmp_path / "cnn")
    assert hlo2graph.verify(program("cnn"), folder)
    hlo2graph.convert(program("cnn"), folder, to="torch", layers=True)
    assert "nn.Conv2d(" in (folder / "model.py").read_text()
