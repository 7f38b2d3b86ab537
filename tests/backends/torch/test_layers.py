"""`layers=True` gives a tree of torch's own modules, with each block written once."""

import re
from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.torch
import torch
from jax import lax
from torch import nn

import hlo2graph
from hlo2graph import graph as g
from hlo2graph.hlo.dtypes import F32
from hlo2graph.parity import runners
from tests.backends.torch import networks
from tests.backends.torch.networks import DEPTH, LLAMA, STACKED_LLAMA, TOKENS, ResNet, llama, resnet
from tests.backends.torch.programs import NETWORKS, bound, normal
from tests.backends.torch.test_code import HOSTILE, assert_passes_ruff, traced
from tests.support import assert_matches_xla, assert_same, export_graph

IMAGES = normal(2, 3, 8, 8)


def named(function, params, *xs):
    return hlo2graph.load(hlo2graph.from_jax(function, params, *xs), weights={"params": params})


def kinds(model):
    return Counter(type(module).__name__ for module in model.modules())


def assert_computes(model, function, *xs):
    got = model(*map(torch.from_numpy, xs)).detach().numpy()
    assert_same([got], [np.asarray(jax.jit(function)(*xs))], atol=1e-4, rtol=1e-4)


@pytest.fixture(scope="module")
def converted_llama():
    module = named(llama, LLAMA, TOKENS)
    return lambda: hlo2graph.convert(module, to="torch", layers=True)


@pytest.mark.parametrize("params", [LLAMA, STACKED_LLAMA], ids=["unrolled", "scanned"])
@pytest.mark.parametrize("has_names", [True, False])
def test_a_llama_has_one_class_for_its_layers(params, has_names, write, tmp_path):
    def function(tokens):
        return llama(params, tokens)

    source = named(llama, params, TOKENS) if has_names else hlo2graph.from_jax(function, TOKENS)
    written = write(source, layers=True)
    model = written.load()
    assert_computes(model, function, TOKENS)
    assert isinstance(model.layers, nn.ModuleList)
    expected = {"Layer": DEPTH, "Linear": 7 * DEPTH, "RMSNorm": 2 * DEPTH + 1, "Embedding": 1}
    assert expected.items() <= kinds(model).items()
    assert [written.text.count(x) for x in ("nn.Linear(", "F.silu(", "for layer in")] == [7, 1, 1]
    assert not re.search(r"\b[a-z]_\d", written.text)

    attention = model.layers[2].self_attn if has_names else model.layers[2].attention
    for name, dense in LLAMA["layers"][2]["self_attn"].items():
        np.testing.assert_array_equal(getattr(attention, name).weight.detach(), dense["kernel"].T)
    for name, dense in LLAMA["layers"][2]["mlp"].items():
        weight = getattr(model.layers[2].mlp, name).weight
        np.testing.assert_array_equal(weight.detach(), dense["kernel"].T)
    assert len(list(model.parameters())) == len(jax.tree.leaves(LLAMA))
    assert_passes_ruff(tmp_path)


def test_gradients_match_jax(converted_llama):
    want = jax.jit(jax.grad(lambda p: (llama(p, TOKENS) ** 2).mean()))(LLAMA)
    model = converted_llama()
    (model(torch.from_numpy(TOKENS)) ** 2).mean().backward()
    first = model.layers[0]
    got = [
        model.embed.weight.grad,
        first.self_attn.k_proj.weight.grad.T,
        first.post_norm.weight.grad,
    ]
    layer = want["layers"][0]
    expected = want["embed"]["embedding"], layer["self_attn"]["k_proj"]["kernel"]
    expected += (layer["post_norm"]["scale"],)
    assert_same([x.numpy() for x in got], list(map(np.asarray, expected)), atol=1e-4, rtol=1e-3)


def test_lora_attaches_and_takes_a_step(converted_llama):
    import peft

    config = peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj"])
    model, tokens = peft.get_peft_model(converted_llama(), config), torch.from_numpy(TOKENS)
    assert_computes(model, lambda x: llama(LLAMA, x), TOKENS)
    before = {name: x.clone() for name, x in model.state_dict().items()}
    loss = model(tokens).square().mean()
    loss.backward()
    torch.optim.SGD(model.parameters(), lr=0.01).step()
    moved = [name for name, x in model.state_dict().items() if not x.equal(before[name])]
    assert len(moved) == 2 * DEPTH
    assert all("lora_B" in name for name in moved)
    assert model(tokens).square().mean() < loss


def test_compiles_and_exports_as_one_graph(converted_llama):
    model = converted_llama()
    exported = torch.export.export(model, (torch.from_numpy(TOKENS),)).module()
    for each in (exported, torch.compile(model, backend="eager", fullgraph=True)):
        assert_computes(each, lambda x: llama(LLAMA, x), TOKENS)


def test_dimensions_stay_dynamic():
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, length"), np.int32)
    function, params, tokens = NETWORKS["transformer"]
    model = hlo2graph.convert(bound("transformer", spec), to="torch", layers=True)
    assert len({type(block) for block in model.blocks}) == 1
    params = jax.tree.map(jnp.asarray, params)
    assert_computes(model, lambda x: function(params, x), np.tile(tokens, (2, 3)))


def test_a_resnet_gets_its_state_dict_back(write, tmp_path):
    original, other = ResNet(seed=0), ResNet(seed=1)
    saved = networks.torch_xla_folder(tmp_path / "saved", resnet, networks.arrays(original), IMAGES)
    written = write(saved, layers=True)
    assert [written.text.count(x) for x in ("nn.Conv2d(", "nn.BatchNorm2d(")] == [6, 6]

    def assert_alike(a, b):
        torch.testing.assert_close(a(torch.from_numpy(IMAGES)), b(torch.from_numpy(IMAGES)))

    model = written.load()
    assert_alike(model, original)
    stored = safetensors.torch.load_file(written.folder / "weights.safetensors")
    torch.testing.assert_close(stored, dict(original.state_dict()), rtol=0, atol=0)
    fresh = type(model)().eval()
    fresh.load_state_dict(other.state_dict(), strict=True)
    assert_alike(fresh, other)
    other.load_state_dict(model.state_dict(), strict=True)
    assert_alike(other, original)
    assert dict(model.named_parameters()).keys() == dict(original.named_parameters()).keys()
    assert_alike(model.train(), original.train())


def test_tied_and_turned_weights_keep_their_keys_and_shapes(tmp_path):
    table = normal(11, 4)
    state = {"lm_head.weight": table, "c_fc.weight": normal(4, 4), "c_fc.bias": normal(4)}

    def function(state, tokens):
        x = jnp.asarray(state["lm_head.weight"])[tokens]
        return jnp.tanh(x @ state["c_fc.weight"] + state["c_fc.bias"]) @ state["lm_head.weight"].T

    saved = networks.torch_xla_folder(tmp_path, function, state, TOKENS)
    with (saved / "data/wte.weight").open("wb") as file:
        np.save(file, table)
    model = hlo2graph.convert(saved, to="torch", layers=True)
    assert_computes(model, lambda x: function(state, x), TOKENS)
    assert (type(model.wte), type(model.lm_head)) == (nn.Embedding, nn.Linear)
    assert model.lm_head.weight is model.wte.weight
    np.testing.assert_equal(networks.arrays(model), state | {"wte.weight": table})


@pytest.mark.parametrize("is_bound", [True, False])
def test_blocks_are_found_without_names(is_bound, write):
    state = networks.arrays(ResNet(seed=0))
    state = {k: x for k, x in state.items() if x.ndim and not k.startswith("aux")}

    def function(*arguments):
        return resnet(dict(zip(state, arguments, strict=False)), arguments[-1])

    xs = [*state.values(), IMAGES]
    if is_bound:
        written = write(function, *xs, weights=xs[:-1], layers=True)
        assert_computes(written.load(), lambda x: resnet(state, x), IMAGES)
    else:
        with pytest.warns(hlo2graph.ConversionWarning, match="bind them with --weights"):
            written = write(function, *xs, layers=True)
        assert_computes(written.load(), function, *xs)
    assert len(written.load().layers) == 6
    assert written.text.lower().count("conv2d(") == 6


def test_flax_modules_give_their_names():
    import flax.linen as linen

    class Block(linen.Module):
        @linen.compact
        def __call__(self, x):
            h = linen.BatchNorm(use_running_average=True)(linen.Conv(8, (3, 3), use_bias=False)(x))
            h = linen.ConvTranspose(8, (2, 2), (2, 2))(linen.avg_pool(h, (2, 2), (2, 2)))
            h = linen.GroupNorm(2)(h).reshape(x.shape[0], -1, 8)
            return x + linen.MultiHeadAttention(2)(linen.LayerNorm()(h)).reshape(x.shape)

    class Net(linen.Module):
        @linen.compact
        def __call__(self, x):
            return Block()(Block()(linen.Dense(8)(x)))

    x = normal(2, 4, 4, 3)
    leaves, tree = jax.tree.flatten(jax.eval_shape(Net().init, jax.random.key(0), x))
    params = tree.unflatten([abs(normal(*y.shape, seed=i)) / 4 for i, y in enumerate(leaves)])
    module = named(lambda params, x: Net().apply(params, x), params, x)
    model = hlo2graph.convert(module, to="torch", layers=True)
    assert_computes(model, lambda x: Net().apply(params, x), x)
    layers = ["Conv2d", "BatchNorm2d", "ConvTranspose2d", "GroupNorm", "LayerNorm"]
    assert {**dict.fromkeys(layers, 2), "Linear": 9}.items() <= kinds(model).items()
    assert len({type(block) for block in model.blocks}) == 1
    assert model.blocks[1].MultiHeadAttention_0.query.bias.shape == (8,)
    assert len(list(model.parameters())) == len(jax.tree.leaves(params["params"]))


def dense(layer, x):
    return x @ layer["kernel"] + layer["bias"]


def block(layer, x, scale=1.0):
    return x + dense(layer["down"], jnp.tanh(dense(layer["up"], x) * scale))


def stack(params, x):
    for layer in params["layers"]:
        x = block(layer, x)
    return x


def on_each(step):
    def function(params, x):
        state = x, x * 2
        for i, layer in enumerate(params["layers"]):
            state = step(layer, i, x, *state)
        return state

    return function


WIRINGS = {
    "shared": lambda p, x: stack(p, stack(p, x) * 2),
    "backwards": lambda p, x: stack({"layers": p["layers"][::-1]}, x),
    "side by side": lambda p, x: sum(block(layer, x) for layer in p["layers"]),
    "in a loop": lambda p, x: lax.fori_loop(0, 3, lambda _, y: stack(p, y) / 2, stack(p, x[:1])),
    "in a branch": lambda p, x: lax.cond(x.sum() > 0, lambda: stack(p, x), lambda: stack(p, -x)),
    "gradient": lambda p, x: jax.grad(lambda p: stack(p, x).sum())(p),
    "returns a weight": lambda p, x: (stack(p, x), p["layers"][1]["up"]["kernel"]),
    "other numbers": on_each(lambda layer, i, x, a, b: (block(layer, a, i - 1.5), b)),
    "reads the input": on_each(lambda layer, i, x, a, b: (block(layer, a) * x, b)),
    "swaps": on_each(lambda layer, i, x, a, b: (b, block(layer, a) - b)),
    "keeps each result": on_each(
        lambda layer, i, x, a, b: (block(layer, a), jnp.concatenate([b, a]))
    ),
    "crossed": lambda p, x: [
        dense(one["down"], jnp.tanh(dense(other["up"], x)))
        for one, other in zip(p["layers"], p["layers"][::-1], strict=True)
    ],
}


def small_params():
    def layer(*shape, seed):
        return {"kernel": normal(*shape, seed=seed) / 3, "bias": normal(shape[1], seed=seed)}

    return {"layers": [{"up": layer(4, 6, seed=i), "down": layer(6, 4, seed=i)} for i in range(3)]}


@pytest.mark.parametrize("wiring", WIRINGS)
@pytest.mark.parametrize("has_names", [True, False])
def test_blocks_are_right_however_they_are_wired(wiring, has_names):
    function, params, x = WIRINGS[wiring], small_params(), normal(2, 4)
    closed = hlo2graph.from_jax(lambda x: function(params, x), x)
    model = hlo2graph.convert(
        named(function, params, x) if has_names else closed, to="torch", layers=True
    )
    expected = [np.asarray(y) for y in jax.tree.leaves(jax.jit(function)(params, x))]
    assert_same(runners.load(model)([x]), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("name", NETWORKS)
def test_networks_of_each_kind(name, optimize):
    function, params, x = NETWORKS[name]
    model = hlo2graph.convert(bound(name), to="torch", layers=True, optimize=optimize)
    assert_computes(model, lambda x: function(jax.tree.map(jnp.asarray, params), x), x)
    assert kinds(model)["Linear"] or not optimize  # then a loop carries the weights that it reads
    assert len(list(model.parameters())) == len(jax.tree.leaves(params))


def test_the_first_block_on_patches_is_like_the_others():
    def function(params, images):
        x = jnp.tanh(images).reshape(2, 9, 4)
        for layer in params["layers"]:
            h = x * lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6)
            x = x + jnp.cumsum(block(layer, h), 1)
        return x

    params, images = small_params(), normal(2, 3, 3, 4)
    model = hlo2graph.convert(named(function, params, images), to="torch", layers=True)
    assert_computes(model, lambda x: function(params, x), images)
    assert len({type(layer) for layer in model.layers}) == 1


def test_a_list_of_layers_is_a_loop(write):
    def function(params, x):
        for layer in params["layers"]:
            x = jax.nn.relu(layer["weight"] @ x + layer["bias"])
        return x

    params = {"layers": [{"weight": normal(5, 5, seed=i), "bias": normal(5)} for i in range(4)]}
    written = write(named(function, params, normal(5)), layers=True)
    assert_computes(written.load(), lambda x: function(params, x), normal(5))
    assert "nn.ModuleList(nn.Linear(5, 5) for _ in range(4))" in written.text
    assert "for layer in self.layers" in written.text


def test_weights_in_a_wider_type_stay_in_it():
    def function(params, x):
        return dense(jax.tree.map(lambda w: w.astype(x.dtype), params["dense"]), x)

    params, x = {"dense": small_params()["layers"][0]["up"]}, normal(2, 4).astype(jnp.bfloat16)
    model = assert_matches_xla(named(function, params, x), x, to="torch", layers=True, atol=0.02)
    assert isinstance(model.dense, nn.Linear)
    assert model.dense.weight.dtype == torch.float32


def test_names_stay_text(tmp_path):
    names = [*HOSTILE, "Model", "Group", "Tensor", "True", "forward", "constants", "size"]

    def function(x):
        for i, name in enumerate(names):
            for path in (f"{name}.{name}.kernel", f"{name}.0.{name}.w", f"{name}.1.{name}.w"):
                x = g.Abs(x @ g.constant(np.float32([[0, 1], [1, 0]]), name=f"p.{path}") + i)
        return x

    export_graph(
        traced(function, g.Value(F32, (1, 2), name="x")), "torch", tmp_path / "m", layers=True
    )
    assert "SystemExit(7)\n" not in (tmp_path / "m/model.py").read_text("ascii")
    total = 3 * sum(range(len(names)))
    assert runners.load(tmp_path / "m")([np.zeros((1, 2), "f")])[0].tolist() == [[total, total]]


def test_is_for_torch_alone():
    with pytest.raises(hlo2graph.ConversionError, match="use --to torch"):
        hlo2graph.convert(bound("cnn"), layers=True)
