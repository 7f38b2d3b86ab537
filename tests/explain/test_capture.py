import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import hlo2graph
from hlo2graph.explain.capture import environment
from hlo2graph.readers import detect

(MODULE,) = (Path(__file__).parents[2] / "golden").glob("tf_int16/model.*")
INTS = """
import numpy as np
a, b = np.int16([1, -2, 30000]), np.int16([3, 4, 30000])
x, w = np.float32([np.arange(20) / 9]), np.float32(np.arange(400).reshape(20, 20) / 999 - 0.2)
"""
JAX = """
import jax
def ints(a, b): return (a + b) * b
def dense(x): return jax.numpy.tanh(x @ w)
np.savez("seen.npz", a=a, b=b, x=x, ints=jax.jit(ints)(a, b), dense=jax.jit(dense)(x))
"""
TENSORFLOW = """
import tensorflow as tf
ints = tf.function(lambda a, b: (a + b) * b)
dense = tf.function(lambda x: tf.tanh(x @ w), jit_compile=True)
np.savez("seen.npz", a=a, b=b, x=x, ints=ints(a, b), dense=dense(x))
"""
TORCH_XLA = """
import torch, torch_xla
y = torch.tanh(torch.tensor(x).to(torch_xla.device()) * 1).sum(1)
torch_xla.sync()
np.savez("seen.npz", x=x, y=y.cpu())
"""
# Stands in for a framework where only the handling of the process and the folder is tested.
DUMPING = f"""
import os, shlex, shutil, sys, time
folder = shlex.split(os.environ["XLA_FLAGS"])[-2].partition("=")[2]
shutil.copy({str(MODULE)!r}, f"{{folder}}/module_0001.{{sys.argv[1]}}.before_optimizations.hlo.pb")
"""


@pytest.fixture
def capture(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("XLA_FLAGS", raising=False)

    def run(program, *arguments, to="dump", flags=(), python=sys.executable):
        return command("capture", "-o", to, *flags, "--", python, "-c", program, *arguments)

    return run


def converted_result(folder, signature, *inputs):
    (module,) = [module for module in detect.modules_in(folder) if module.signature == signature]
    model = hlo2graph.convert(folder, module=module.id)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    names = [given.name for given in session.get_inputs()]
    return session.run(None, dict(zip(names, inputs, strict=True)))[0]


@pytest.mark.parametrize(
    ("program", "flags"), [(JAX, []), (TENSORFLOW, ["--auto-cluster"])], ids=["jax", "tensorflow"]
)
def test_what_a_program_compiles_converts(capture, command, monkeypatch, program, flags):
    monkeypatch.setenv("XLA_FLAGS", "--xla_dump_hlo_as_text")
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", "cache")
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    folder = "new/it's a dump"
    code, out, _ = capture(INTS + program, to=folder, flags=flags)
    assert code == 0
    assert any(Path(folder).glob("*.before_optimizations.txt")), "the user's flag was lost"
    assert not any(Path().glob("cache/*")), "a second capture would find nothing to compile"

    seen = np.load("seen.npz")
    ints = converted_result(folder, "(s16[3], s16[3]) -> s16[3]", seen["a"], seen["b"])
    np.testing.assert_array_equal(ints, seen["ints"], strict=True)
    dense = converted_result(folder, "(f32[1,20]) -> f32[1,20]", seen["x"])
    np.testing.assert_allclose(dense, seen["dense"], atol=1e-5)

    assert out.index("f32[1,20]") < out.index("s16[3]")
    assert command(*shlex.split(out.splitlines()[-1])[1:])[0] == 0
    assert Path("model.onnx").exists()


@pytest.mark.external
def test_torch_xla(capture, monkeypatch):
    if not (python := os.environ.get("HLO2GRAPH_TORCH_XLA_PYTHON")):
        pytest.skip("set HLO2GRAPH_TORCH_XLA_PYTHON to a Python that has torch_xla")
    monkeypatch.setenv("PJRT_DEVICE", "CPU")
    assert capture(INTS + TORCH_XLA, python=python)[0] == 0
    seen = np.load("seen.npz")
    result = converted_result("dump", "(f32[1,20]) -> f32[1]", seen["x"])
    np.testing.assert_allclose(result, seen["y"], rtol=1e-5)
    assert any(op.metadata.op_name for op in hlo2graph.load("dump").entry.instructions)


def test_the_users_flags_are_kept_even_from_a_file(tmp_path):
    (tmp_path / "flags").write_text("--xla_a=1\n--xla_b\n")
    given = {"XLA_FLAGS": str(tmp_path / "flags"), "TF_XLA_FLAGS": "--tf_xla_min_cluster_size=9"}
    variables = environment(given, Path('a\\"b'), auto_cluster=True)
    assert shlex.split(variables["XLA_FLAGS"])[:3] == [
        "--xla_a=1",
        "--xla_b",
        '--xla_dump_to=a\\"b',
    ]
    assert variables["TF_XLA_FLAGS"].endswith(" --tf_xla_min_cluster_size=9")


@pytest.mark.parametrize(
    ("program", "python", "words"),
    [
        ("pass", sys.executable, "--auto-cluster"),
        ("raise SystemExit(7)", sys.executable, "exit code 7"),
        ("pass", "no-such-program", "cannot run 'no-such-program'"),
    ],
)
def test_nothing_compiled_says_why_and_leaves_nothing(capture, program, python, words):
    code, _, err = capture(program, python=python)
    assert (code, words in err, list(Path().iterdir())) == (2, True, [])


def test_a_program_that_fails_later_keeps_its_modules(capture):
    code, out, err = capture(DUMPING + "sys.exit(3)", "kept")
    assert (code, "kept" in out, "exit code 3" in err) == (2, True, True)


def test_only_an_earlier_capture_is_replaced_and_only_by_a_good_one(capture):
    capture(DUMPING, "first")
    Path("dump/notes.txt").write_text("mine")
    assert capture("pass")[0] == 2
    assert [module.name for module in detect.modules_in("dump")] == ["first"]
    assert capture(DUMPING, "second")[0] == 0
    assert [module.name for module in detect.modules_in("dump")] == ["second"]
    assert Path("dump/notes.txt").read_text() == "mine"

    Path("dump/module_0009.theirs.before_optimizations.txt").touch()
    code, _, err = capture(DUMPING, "third")
    assert (code, "holds another dump" in err, len(detect.modules_in("dump"))) == (2, True, 2)


@pytest.mark.skipif(os.name == "nt", reason="sends SIGINT to a process group")
def test_ctrl_c_keeps_what_was_compiled(tmp_path):
    program = DUMPING + "print('running', flush=True); time.sleep(60)"
    main = "import sys, hlo2graph.cli; sys.exit(hlo2graph.cli.main(sys.argv[1:]))"
    arguments = ["capture", "-o", tmp_path / "dump", "--", sys.executable, "-c", program, "step"]
    with subprocess.Popen(
        [sys.executable, "-c", main, *arguments],
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a job may ignore it
    ) as process:
        assert process.stdout.readline() == "running\n"
        os.killpg(process.pid, signal.SIGINT)
        assert "1 module in" in process.stdout.read()
    assert process.returncode == 130


TRAINING = """
import jax, numpy as np
jax.config.update("jax_num_cpu_devices", 2)
mesh = jax.sharding.Mesh(np.array(jax.devices()[::-1]), ("model",))
split = jax.NamedSharding(mesh, jax.P(None, "model"))
random = np.random.default_rng(0)
table = random.standard_normal((256, 8), np.float32)
params = {"w": jax.device_put(random.standard_normal((64, 256), np.float32) / 8, split)}

def predict(params, rows, key):
    return jax.numpy.tanh(rows @ params["w"]) @ table + jax.random.key_data(key)[1]

def train(params, rows):
    slope = jax.grad(lambda p: predict(p, rows, jax.random.key(0)).mean())(params)
    return {"w": params["w"] - slope["w"]}

train = jax.jit(train, donate_argnums=0)
for _ in range(40):
    params = train(params, random.standard_normal((4, 64), np.float32))
serve = jax.jit(predict).lower(params, np.zeros((4, 64), "f"), jax.random.key(0)).compile()
for seed in range(3):
    rows = random.standard_normal((4, 64), np.float32)
    y = serve(params, rows, jax.random.key(seed))
np.savez("seen.npz", rows=rows, key=np.uint32([0, 2]), y=y, w=params["w"])
"""


def test_values_of_a_sharded_run_take_the_room_of_one_call(capture, command):
    code, out, err = capture(TRAINING, flags=["--values"])
    assert (code, err) == (0, "")
    seen = np.load("seen.npz")
    stored = sum(path.stat().st_size for path in Path("dump/module_values").iterdir())
    assert stored < 3 * seen["w"].nbytes
    assert re.search(r" 3 +rows, key\n.* 40 +params, rows +a training step", out)
    words = shlex.split(out.splitlines()[-1])[1:]
    assert words[words.index("--keep-inputs") + 1] == "rows,key"
    assert command(*words)[0] == 0
    session = onnxruntime.InferenceSession("model.onnx")
    (y,) = session.run(None, {"rows": seen["rows"], "key": seen["key"]})
    np.testing.assert_allclose(y, seen["y"], atol=1e-4)


def test_values_of_a_compiled_tf_function(capture, command):
    pytest.importorskip("tensorflow")
    program = """
import tensorflow as tf
kernel = tf.Variable(w)
dense = tf.function(lambda x, axis: tf.reduce_sum(x @ kernel, axis), jit_compile=True)
dense(x * 2, tf.constant(0))
kernel.assign(-w)
np.savez("seen.npz", x=x, y=dense(x, tf.constant(0)))
"""
    code, out, _ = capture(INTS + program, flags=["--values"])
    assert (code, command(*shlex.split(out.splitlines()[-1])[1:])[0]) == (0, 0)
    session, seen = onnxruntime.InferenceSession("model.onnx"), np.load("seen.npz")
    (y,) = session.run(None, {session.get_inputs()[0].name: seen["x"]})
    np.testing.assert_allclose(y, seen["y"], atol=1e-4)


def test_xlas_own_snapshots_give_values_too(capture, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--xla_dump_hlo_snapshots")
    program = "import jax; f = jax.jit(lambda w, x: x @ w); f(w, x); f(w, -x)"
    assert "--keep-inputs x " in capture(INTS + program)[1]
    (weight,) = hlo2graph.load("dump", keep_inputs=["x"]).weights
    np.testing.assert_array_equal(weight.value.ravel(), np.float32(np.arange(400) / 999 - 0.2))


def test_no_values_are_reported_and_the_users_start_up_still_runs(capture, monkeypatch):
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text("print('started as ever')")
    monkeypatch.setenv("PYTHONPATH", "site")
    code, out, err = capture(DUMPING, "step", flags=["--values"])
    assert (code, "started as ever" in out, "no values were recorded" in err) == (0, True, True)
