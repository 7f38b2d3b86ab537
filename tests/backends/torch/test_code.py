"""model.py reads as a person's, passes ruff, stands alone, and holds no code from the source."""

import ast
import functools
import re
import subprocess
import sys
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
import torch
from jax import lax

import hlo2graph
from hlo2graph import graph as g
from hlo2graph.backends import torch as backend
from hlo2graph.hlo.dtypes import F32, PRED
from hlo2graph.parity import runners
from tests.backends.torch.programs import NETWORKS, bound, normal
from tests.support import assert_matches_xla, assert_same, export_graph

ROOT = Path(__file__).parents[3]


def assert_passes_ruff(folder):
    for settings in (["--isolated"], ["--config", str(ROOT / "pyproject.toml")]):
        command = [sys.executable, "-m", "ruff", "check", "--no-cache", *settings, str(folder)]
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout


def traced(function, *inputs):
    return g.rebuild(g.Graph((), [], (), ("y",), "test"), inputs, lambda *xs: [function(*xs)])


@pytest.mark.parametrize(
    ("name", "phrases"),
    [
        ("cnn", ["F.conv2d(", "F.relu(", "F.max_pool2d(", "F.linear(", ".flatten(1)"]),
        (
            "transformer",
            ["for layer in self.params.blocks", "F.layer_norm(", "F.gelu(", "[:, 1:]", "query = "],
        ),
        ("rnn", ["for i in range(5):", "xs[i]", "torch.stack("]),
        ("cached", ["for i in range(4):", " @ "]),
    ],
)
def test_networks_are_written_as_a_person_would(name, phrases, write):
    function, params, x = NETWORKS[name]
    written = write(bound(name))
    assert [phrase for phrase in phrases if phrase not in written.forward] == []
    got = written.load()(torch.from_numpy(x)).detach().numpy()
    assert_same([got], [np.asarray(jax.jit(function)(params, x))], atol=1e-4)


def test_slices_of_dynamic_shapes_are_slices(write):
    def function(x):
        return x[:, 1:] - x[:, :-1], x[..., 1:3], x[:, -2:], x[..., np.array([0, 2, 3])]

    shape = jax.export.symbolic_shape("batch, time, 4", constraints=["time >= 2"])
    module = hlo2graph.from_jax(function, jax.ShapeDtypeStruct(shape, np.float32))
    assert "x[:, 1:] - x[:, :time - 1]" in write(module).forward
    assert_matches_xla(module, normal(2, 5, 4), to="torch")


def test_passes_ruff_and_holds_only_the_helpers_in_use(write, tmp_path):
    def mixed(x, n, key):
        x = lax.while_loop(lambda x: x.sum() < 9, lambda x: x + 1, x)
        x = lax.switch(n, [jnp.sin, jnp.cosh, lambda x: x, lambda x: x % x[0]], x)
        return x.at[n].max(2.0), jnp.fft.fft(x), jax.random.normal(key, (3,)), x != x, jnp.sort(x)

    for optimize in (True, False):
        models = [write(bound(name), optimize=optimize) for name in NETWORKS]
        models.append(write(mixed, normal(4), np.int32(1), np.uint32([1, 2]), optimize=optimize))
        for written in models:
            for helper in re.findall(r"^(?:def|class) (\w+)", written.text, re.M):
                assert helper == "load" or written.text.count(f"{helper}(") > 1
    assert_passes_ruff(tmp_path)


def test_stands_alone(write):
    written = write(bound("cnn"))
    tree = ast.parse(written.text)
    imported = {node.module for node in tree.body if isinstance(node, ast.ImportFrom)}
    imported |= {node.names[0].name for node in tree.body if isinstance(node, ast.Import)}
    assert {name.partition(".")[0] for name in imported} == {"pathlib", "safetensors", "torch"}
    assert "hlo2graph" in ast.get_docstring(tree)
    files = sorted(written.folder.iterdir())
    assert [file.name for file in files] == ["model.py", "weights.safetensors"]
    assert files[0].stat().st_mode == files[1].stat().st_mode


def test_writing_needs_no_torch_but_the_live_module_does(tmp_path, monkeypatch):
    module = bound("cnn")
    for name in [name for name in sys.modules if name.startswith("hlo2graph.backends.torch")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setattr(hlo2graph.backends, "torch", backend)
    monkeypatch.setitem(sys.modules, "torch", None)
    hlo2graph.convert(module, tmp_path / "model", to="torch")
    assert len(safetensors.numpy.load_file(tmp_path / "model" / "weights.safetensors")) == 4
    with pytest.raises(hlo2graph.ConversionError, match=r"pip install.*torch"):
        hlo2graph.convert(module, to="torch")


def weighted_sum(names, folder):
    """A model that adds weight i, which is 2**i, to its input. So each must arrive, once."""
    weights = [g.constant(np.full(2, 2.0**i, np.float64), name=n) for i, n in enumerate(names)]
    x = g.Value(np.dtype(np.float64), (2,), name="x")
    return export_graph(traced(lambda x: sum(weights, start=x), x), "torch", folder)


@pytest.mark.parametrize(
    "names",
    [
        {name: name for name in ["fc.weight", "layers.0.w", "layers.1.w", "net.0.w", "net.3.w"]},
        {
            name: name
            for name in ["a.0", "a.1", "0.w", "attention.self.class", "my-layer.w", "größe"]
        },
        {"p['a'][0]['b']": "p.a.0.b", "dense/kernel:0": "dense.kernel", "p['x/y']": "p.x.y"},
        {"training": "training_", "a": "a", "a.b": "a_.b", "c.d": "c.d", "c": "c_2"},
    ],
)
def test_parameters_keep_their_names(names):
    model = weighted_sum(names, None)
    assert sorted(dict(model.named_parameters())) == sorted(names.values())
    assert model(torch.zeros(2).double()).tolist() == [2 ** len(names) - 1] * 2


def test_no_weight_takes_the_name_of_a_member_of_a_module():
    for name in dir(torch.nn.Module()):
        model = weighted_sum([name, f"group.{name}", f"{name}.w"], None)
        assert model(torch.zeros(2).double()).tolist() == [7, 7]


HOSTILE = [
    *['"""\nraise SystemExit(7)\n"""', '"); raise SystemExit(7) #', "x\\", "{x}", "a\0b", "\ud800"],
    *[
        "\u202eevil",
        "\uff53elf",
        "__class__",
        "__metadata__",
        "..",
        "../../x",
        "F.relu(",
        "a." * 300,
    ],
    *["torch", "F", "self", "lambda", "None", "device", "range", "parameter", "layer", "i", "7"],
]


def test_hostile_names_of_weights_stay_text(write, tmp_path):
    weighted_sum(HOSTILE, tmp_path / "model")
    source = (tmp_path / "model" / "model.py").read_text("ascii")
    assert not any(isinstance(node, ast.Raise) for node in ast.walk(ast.parse(source)))
    model = runners.load(tmp_path / "model")
    assert model([np.zeros(2)])[0].tolist() == [2 ** len(HOSTILE) - 1] * 2
    assert [entry.name for entry in tmp_path.iterdir()] == ["model"]


@pytest.mark.parametrize("name", HOSTILE, ids=ascii)
def test_hostile_names_of_all_else_stay_text(name, tmp_path):
    def function(x):
        metadata = hlo2graph.hlo.Metadata(f"{name}/{name}/add", name, 1)
        g.builder.current().origin = hlo2graph.hlo.Instruction(name, "add", (), metadata=metadata)
        y = g.Relu(x @ g.constant(np.eye(4, dtype=np.float32))) + 1
        step = g.for_loop(2, lambda i, y: [y + g.cast(i, F32)], [y * y])[0]
        return step + g.unsqueeze(g.cast(g.Range(size=x.shape[0]), F32), 1)

    graph = traced(function, g.Value(F32, (g.sizes.named(name), 4), name=name))
    graph.name, graph.output_names = name, (name,)
    export_graph(graph, "torch", tmp_path / "model")
    assert "SystemExit(" not in (tmp_path / "model" / "model.py").read_text("ascii")
    run = runners.load(tmp_path / "model")
    assert run([np.ones((2, 4), np.float32)])[0][:, 0].tolist() == [5, 6]


def test_a_long_chain_loads_and_keeps_few_values_alive():
    def chain(x):
        for i in range(5000):
            x = -x + i % 7
        return x

    model = export_graph(traced(chain, g.Value(F32, (3,), name="x")), "torch")
    assert model(torch.zeros(3)).tolist() == chain(np.zeros(3)).tolist()
    assert model.forward.__code__.co_nlocals < 5


def test_thousands_of_layers_are_one_loop(tmp_path):
    def chain(x):
        for i in range(2100):
            x = g.Abs(x - g.constant(np.float32([i]), name=f"layers.{i}.offset"))
        return x

    export_graph(traced(chain, g.Value(F32, (1,), name="x")), "torch", tmp_path / "m")
    assert "for layer in self.layers:" in (tmp_path / "m" / "model.py").read_text()
    want = functools.reduce(lambda x, i: abs(x - i), range(2100), 0.5)
    assert runners.load(tmp_path / "m")([np.float32([0.5])]) == [want]


def test_a_large_value_is_deleted_when_its_name_is_not_used_again(write):
    def function(x):
        y = jnp.exp(x)
        total = y.sum() / y.max()
        for _ in range(20):
            total = jnp.sin(total) * total
        return total

    assert re.search(r"del \w+", write(function, normal(600, 600)).forward)
    assert "del " not in write(function, normal(6, 6)).forward


def test_control_flow_nests_deeper_than_python_allows():
    def nested(x, flag, depth):
        if not depth:
            return x * 2

        def body(_, y):
            return g.branch(flag, lambda: [nested(y + 1, flag, depth - 1)], lambda: [-y])

        return g.for_loop(1, body, [x])[0]

    inputs = g.Value(F32, (), name="x"), g.Value(PRED, (), name="flag")
    model = export_graph(traced(lambda *xs: nested(*xs, 30), *inputs), "torch")
    assert [model(torch.tensor(1.0), torch.tensor(flag)) for flag in (True, False)] == [62, -1]


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize(
    "step",
    [
        lambda a, b, c: (b, a, c),
        lambda a, b, c: (b, c, a),
        lambda a, b, c: (b, a + b, a),
        lambda a, b, c: (a + b, a + b, a * c),
        lambda a, b, c: (a * 2, a - b, b[::-1] + a),
        lambda a, b, c: lax.cond(a[0] > b[0], lambda: (b, a + 1, a), lambda: (a + 2, c, b)),
        lambda a, b, c: (lax.fori_loop(0, 2, lambda _, y: y + a, b), a, c - a),
    ],
)
def test_a_loop_updates_its_values_all_at_once(step, optimize):
    def function(a, b, c):
        results = lax.fori_loop(0, 3, lambda _, carried: step(*carried), (a, b, c))
        return *results, a + b

    inputs = [normal(3, seed=seed) for seed in range(3)]
    assert_matches_xla(function, *inputs, to="torch", optimize=optimize)


def test_writing_to_an_output_leaves_the_model_alone(write):
    table = normal(4, 5)
    model = write(lambda x: (jnp.asarray(table), jnp.broadcast_to(x, (2, 3))), normal(3)).load()
    with torch.no_grad(), warnings.catch_warnings(action="error"):
        for y in model(torch.zeros(3)):
            y.add_(1)
    np.testing.assert_array_equal(model(torch.zeros(3))[0].detach(), table)
