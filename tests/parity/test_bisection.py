"""Plants a fault, and sees `verify --bisect` find it."""

import json
import shlex
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import pytest
from jax import lax

import hlo2graph
from hlo2graph import graph as g
from hlo2graph import optimize, pipeline
from hlo2graph.lowering.registry import RULES
from hlo2graph.readers.forms import stablehlo

X = np.zeros((4, 16), np.float32)
SECRET_WEIGHTS = np.random.default_rng(0).standard_normal((16, 16), np.float32) / 4


def network(x):
    hidden = jnp.tanh(x @ SECRET_WEIGHTS)
    waves = jnp.cos(hidden * 3)
    return jax.nn.softmax(waves @ SECRET_WEIGHTS.T)


def recurrence(x):
    def step(i, state):
        return lax.cond(i == 2, jax.jit(lambda y: jnp.cos(y) * 2), jnp.tanh, state @ SECRET_WEIGHTS)

    return lax.fori_loop(0, 5, step, x)


@pytest.fixture
def bisect(command):
    def run(program, *flags, to="onnx"):
        if callable(program):
            program = jax.jit(program).lower(X).compiler_ir("hlo").as_serialized_hlo_module_proto()
        Path("program").write_bytes(program)
        if not Path("model").exists():
            hlo2graph.convert("program", "model", to=to)
        code, text = command("verify", "program", "model", "--bisect", "--json", *flags)
        assert code == 1
        return json.loads(text)["bisect"]

    return run


@pytest.fixture
def wrong_cosine(monkeypatch):
    monkeypatch.setitem(RULES, "cosine", lambda op, x: g.Sin(x))


def reproduce(command, finding, monkeypatch):
    """Run the reproducer's own commands, and return the last one's exit code."""
    with monkeypatch.context() as patch:
        patch.chdir(finding["reproducer"]["folder"])
        return [command(*shlex.split(x)[1:])[0] for x in finding["reproducer"]["commands"]][-1]


def test_finds_a_wrong_rule(bisect, command, monkeypatch):
    with monkeypatch.context() as planted:
        planted.setitem(RULES, "cosine", lambda op, x: g.Sin(x))
        finding = bisect(network)
        assert reproduce(command, finding, monkeypatch) == 1
    assert reproduce(command, finding, monkeypatch) == 0
    assert (finding["cause"], finding["opcode"]) == ("op", "cosine")
    assert finding["source"].endswith(f"test_bisection.py:{network.__code__.co_firstlineno + 2}")
    got, want = np.float32(finding["model"]), np.float32(finding["xla"])
    np.testing.assert_allclose(got**2 + want**2, 1, rtol=1e-5)
    text = Path("reproducer/program.hlo").read_text()
    assert (text.count(" = "), "network" in text, ".py" in text) == (3, False, False)
    assert not finding["reproducer"]["holds_model_values"]


def test_prints_the_instruction_its_source_and_both_values(command, wrong_cosine):
    hlo2graph.convert(jax.jit(network).lower(X), "model", to="onnx")
    Path("program").write_text(jax.jit(network).lower(X).as_text(debug_info=True))
    text = command("verify", "program", "model", "--bisect")[1]
    for part in ("a wrong op", "cosine(", "test_bisection.py:", "  model ", "  XLA ", "reproducer"):
        assert part in text


def test_follows_loops_branches_and_calls(bisect, wrong_cosine):
    finding = bisect(recurrence)
    assert (finding["cause"], finding["opcode"]) == ("op", "cosine")
    assert finding["path"][0].startswith("trip 3 of")
    assert any(place.startswith("branch 1 of") for place in finding["path"])


def test_blames_a_conditional_whose_branches_are_right(bisect, monkeypatch):
    right = RULES["conditional"]
    monkeypatch.setitem(
        RULES, "conditional", lambda op, *xs, branches: right(op, *xs, branches=branches[::-1])
    )
    finding = bisect(recurrence)
    assert (finding["cause"], finding["opcode"]) == ("op", "conditional")


def test_sees_past_lapack_calls(bisect, wrong_cosine):
    def solve(x):
        return jnp.cos(jnp.linalg.solve(x[:, :4] + 8 * jnp.eye(4), x))

    finding = bisect(solve)
    assert (finding["cause"], finding["opcode"]) == ("op", "cosine")


def test_bisects_a_dynamic_program(bisect, wrong_cosine):
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 16"), np.float32)
    finding = bisect(bytes(jax.export.export(jax.jit(network))(spec).serialize()))
    assert (finding["cause"], finding["opcode"]) == ("op", "cosine")


def test_blames_a_rule_that_is_wrong_only_with_dynamic_sizes(bisect, monkeypatch):
    def cosine(op, x):
        return g.Cos(x) if isinstance(x.shape[0], int) else g.Sin(x)

    monkeypatch.setitem(RULES, "cosine", cosine)
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 16"), np.float32)
    finding = bisect(bytes(jax.export.export(jax.jit(network))(spec).serialize()))
    assert (finding["cause"], finding["reproducer"]) == ("dynamic", None)


def test_blames_a_reader_that_misreads(bisect, monkeypatch):
    monkeypatch.setitem(stablehlo._RULES, "cosine", lambda site: site.emit("sine"))
    finding = bisect(jax.jit(network).lower(X).as_text().encode())
    assert (finding["cause"], finding["reproducer"]) == ("reader", None)


def test_finds_ops_that_are_wrong_only_together(bisect, command, monkeypatch):
    """As in a runtime's own fusion, the fault is gone once the value between them is an output."""
    build = pipeline.build

    def fuse_carelessly(*arguments):
        graph, target = build(*arguments)
        hidden = {y for node in graph.walk() if node.op == "Mul" for y in node.outputs}
        names = {y.node.origin for y in hidden - set(graph.outputs)}

        def fuse(node):
            product = node.op == "Cos" and node.inputs[0].node
            return g.Sin(*node.inputs) if product and product.origin in names else None

        return g.rewrite(graph, fuse), target

    monkeypatch.setattr(pipeline, "build", fuse_carelessly)
    finding = bisect(network)
    assert (finding["cause"], finding["opcode"]) == ("graph", "cosine")
    text = Path("reproducer/program.hlo").read_text()
    assert ("multiply(" in text, "dot(" in text, "tanh(" in text) == (True, False, False)
    assert reproduce(command, finding, monkeypatch) == 1


def test_probes_values_that_tflite_cannot_give(bisect, monkeypatch):
    monkeypatch.setitem(RULES, "subtract", lambda op, x, y: x + y)
    program = b"""HloModule m
    ENTRY main {
      x = u32[4] parameter(0)
      wide = u64[4] convert(x)
      square = u64[4] multiply(wide, wide)
      less = u64[4] subtract(square, wide)
      ROOT y = u32[4] convert(less)
    }"""
    finding = bisect(program, to="tflite")
    assert (finding["instruction"], finding["reproducer"]["reproduces"]) == ("less", True)


def test_names_a_wrong_pass(bisect, command, monkeypatch):
    def cosine_of_product(node):
        if node.op == "Cos" and node.inputs[0].node and node.inputs[0].node.op == "Mul":
            return g.Sin(node.inputs[0])
        return None

    wrong = optimize.Pass("careless", lambda graph: g.rewrite(graph, cosine_of_product))
    monkeypatch.setattr(optimize, "PASSES", [optimize.PASSES[0], wrong, *optimize.PASSES[1:]])
    finding = bisect(network)
    assert (finding["cause"], finding["pass"]) == ("optimizer", "careless")
    assert finding["opcode"] == "cosine"
    text = Path("reproducer/program.hlo").read_text()
    assert ("multiply(" in text, "dot(" in text, "tanh(" in text) == (True, False, False)
    assert reproduce(command, finding, monkeypatch) == 1


def test_tells_rounding_from_a_wrong_op(bisect):
    def chaos(x):
        for _ in range(12):
            x = jnp.sin(20 * jnp.tanh(x))
        return x

    finding = bisect(chaos, "--rtol", "1e-4")  # without which it is unjudged
    assert (finding["cause"], finding["reproducer"]) == ("rounding", None)


def test_blames_a_damaged_file(bisect):
    onnx.save(hlo2graph.convert(jax.jit(jnp.sin).lower(X)), "model")
    assert bisect(jnp.cos)["cause"] == "file"


def test_leaves_a_folder_that_is_not_its_own(command, wrong_cosine):
    Path("program").write_text(jax.jit(network).lower(X).as_text())
    hlo2graph.convert("program", "model", to="onnx")
    Path("reproducer").mkdir()
    Path("reproducer/README.txt").write_text("mine")
    assert command("verify", "program", "model", "--bisect")[0] == 2
    assert Path("reproducer/README.txt").read_text() == "mine"


def test_the_finding_outlives_a_reproducer_that_cannot_be_written(command, wrong_cosine):
    Path("program").write_text(jax.jit(network).lower(X).as_text())
    hlo2graph.convert("program", "model", to="onnx")
    code, text = command("verify", "program", "model", "--bisect", "--reproducer", "no/folder")
    assert (code, "a wrong op" in text, "no reproducer: cannot write" in text) == (1, True, True)
