"""The forms of a TensorFlow model: their boundaries, layouts, loops and variables."""

import collections
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format
from jax import lax

import hlo2graph
from hlo2graph.backends.tensorflow import graphdef
from tests.support import as_module, assert_matches_xla

TARGETS = ["graphdef", "saved-model", "tflite"]
random = np.random.default_rng(0)


def normal(*shape):
    return random.standard_normal(shape, np.float32)


def op_counts(graph):
    nodes = [*graph.node, *(node for f in graph.library.function for node in f.node_def)]
    return collections.Counter(node.op for node in nodes)


def with_batch(function, *shapes):
    """An export whose inputs have the symbolic size `batch` where their shapes have None."""
    (batch,) = jax.export.symbolic_shape("batch")
    specs = [jax.ShapeDtypeStruct([n or batch for n in shape], np.float32) for shape in shapes]
    return jax.export.export(jax.jit(function))(*specs)


def cnn(x, stem, bias, mean, deep, inner, head, layout="NHWC"):
    """A convolution, a norm, a pool, a residual block with a gate, and a classifier."""
    spatial, channel = ((1, 2), 3) if layout == "NHWC" else ((2, 3), 1)

    def conv(x, kernel, groups=1):
        numbers = (layout, "HWIO", layout)
        return lax.conv_general_dilated(x, kernel, (1, 1), "SAME", None, None, numbers, groups)

    def per_channel(vector):
        return jnp.expand_dims(vector, (0, *spatial))

    window = [2 if axis in spatial else 1 for axis in range(4)]
    x = jax.nn.relu((conv(x, stem) - per_channel(mean)) * 0.5 + per_channel(bias))
    x = lax.reduce_window(x, -np.inf, lax.max, window, window, "VALID")
    y = jax.nn.silu(conv(x, deep, groups=4))
    y = y * jax.nn.sigmoid(y.mean(spatial, keepdims=True))
    x = x + conv(jnp.concatenate([x, y], channel), inner)
    return jnp.tanh(x).mean(spatial) @ head


WEIGHTS = {
    "stem": normal(3, 3, 3, 4) / 4,
    "bias": np.zeros(4, np.float32),
    "mean": np.zeros(4, np.float32),  # equal to the bias, and still a variable of its own
    "deep": normal(3, 3, 1, 4) / 4,
    "inner": normal(3, 3, 8, 4) / 8,
    "head": normal(4, 5),
}


def cnn_module(x, layout="NHWC"):
    def f(x, *weights):
        return cnn(x, *weights, layout=layout)

    names = ["image", *WEIGHTS]
    text = jax.jit(f).lower(x, *WEIGHTS.values()).as_text()
    module = hlo2graph.load(text.encode(), input_names=names, output_names=["logits"])
    return hlo2graph.load(module, weights=WEIGHTS)


@pytest.mark.parametrize(("layout", "transposes"), [("NHWC", 0), ("NCHW", 1)])
def test_no_transposes_between_layers(layout, transposes):
    x = normal(2, 8, 8, 3) if layout == "NHWC" else normal(2, 3, 8, 8)
    graph = assert_matches_xla(cnn_module(x, layout), x, to="graphdef")
    module = assert_matches_xla(cnn_module(x, layout), x, to="saved-model")
    for model in (graph, module.f.get_concrete_function().graph.as_graph_def()):
        counts = op_counts(model)
        assert (counts["Conv2D"], counts["DepthwiseConv2dNative"], counts["MaxPool"]) == (2, 1, 1)
        assert counts["Transpose"] == transposes
        formats = {node.attr["data_format"].s for node in model.node if "data_format" in node.attr}
        assert formats == {b"NHWC"}


def test_an_sgd_step_follows_jax_grad(tmp_path):
    x = normal(2, 8, 8, 3)
    hlo2graph.convert(cnn_module(x), tmp_path / "saved", to="saved-model")
    model = tf.saved_model.load(str(tmp_path / "saved"))
    assert set(model.weights) == set(WEIGHTS)

    def loss(weights):
        return jnp.square(cnn(x, **weights)).sum()

    with tf.GradientTape() as tape:
        value = tf.reduce_sum(tf.square(model.f(x)))
    for variable, gradient in zip(
        model.trainable_variables, tape.gradient(value, model.trainable_variables), strict=True
    ):
        variable.assign_sub(0.1 * gradient)

    gradients = jax.jit(jax.grad(loss))(WEIGHTS)
    stepped = {name: WEIGHTS[name] - 0.1 * gradients[name] for name in WEIGHTS}
    for name, variable in model.weights.items():
        found = (WEIGHTS[name] - variable.numpy()) / 0.1
        np.testing.assert_allclose(found, gradients[name], rtol=1e-3, atol=1e-5, err_msg=name)
    served = model.signatures["serving_default"](image=x)["logits"]
    np.testing.assert_allclose(served, jax.jit(cnn)(x, **stepped), rtol=1e-4, atol=1e-5)


def test_kernels_are_stored_as_hwio_and_statistics_are_not_trained():
    def f(x, kernel, *vectors):
        scale, bias, mean, variance = (vector[:, None, None] for vector in vectors)
        y = lax.conv(x, kernel, (1, 1), "SAME")
        return (y - mean) * (lax.rsqrt(variance + 1e-5) * scale) + bias

    weights = {"kernel": normal(5, 4, 3, 2)}
    weights |= {name: normal(5) ** 2 + 1 for name in ("scale", "bias", "mean", "variance")}
    x = normal(1, 4, 6, 6)
    module = as_module(f, x, *weights.values(), input_names=["x", *weights])
    model = assert_matches_xla(module, x, to="saved-model", weights=weights)
    np.testing.assert_array_equal(model.weights["kernel"], weights["kernel"].transpose(2, 3, 1, 0))
    assert {name for name, v in model.weights.items() if not v.trainable} == {"mean", "variance"}


@pytest.mark.parametrize("to", TARGETS)
def test_a_program_with_no_inputs(to):
    assert_matches_xla("HloModule m\nENTRY main {\n  ROOT y = f32[] constant(2)\n}", to=to)


def test_gradients_flow_through_a_scan_to_a_weight_that_was_closed_over():
    weight, xs = normal(9, 9) / 3, normal(5, 9)

    def run(weight, xs):
        return lax.scan(lambda h, x: (jnp.tanh(h @ weight + x),) * 2, jnp.ones(9), xs)[1]

    model = assert_matches_xla(lambda xs: run(weight, xs), xs, to="saved-model")
    with tf.GradientTape() as tape:
        total = tf.reduce_sum(model(xs))
    (gradient,) = tape.gradient(total, model.trainable_variables)
    expected = jax.grad(lambda weight: run(weight, xs).sum())(weight)
    np.testing.assert_allclose(gradient, expected, rtol=1e-4, atol=1e-5)


def looping(x):
    def step(carried):
        return carried[0] + 1, lax.cond(carried[0] > 1, jnp.sin, jnp.cos, carried[1])

    _, y = lax.while_loop(lambda carried: carried[0] < x.shape[0] + 2, step, (0, x))
    return lax.scan(lambda total, row: (total + row, total * row), y[0], y)[1].reshape(-1)


@pytest.mark.parametrize("to", TARGETS)
def test_loops_branches_and_dynamic_sizes_stay(to):
    model = assert_matches_xla(with_batch(looping, (None, 3)), to=to)
    if to == "graphdef":
        counts = op_counts(model)
        assert (counts["StatelessWhile"], counts["StatelessIf"]) == (2, 1)
        assert [dim.size for dim in model.node[0].attr["shape"].shape.dim] == [-1, 3]


@pytest.mark.parametrize("to", TARGETS)
def test_the_boundary_keeps_its_order_and_takes_any_names(to):
    inputs, outputs = ["z['a b']", "Z a/b", "class", "0"], ["Add", "add", "größe", "Const", "y"]
    assert_matches_xla(
        lambda a, b, unused, c: (a + b, c, a + b, jnp.ones(2), b - c),
        *normal(4, 3),
        to=to,
        input_names=inputs,
        output_names=outputs,
    )


def test_a_text_graph_is_the_binary_one(tmp_path):
    module = cnn_module(normal(1, 8, 8, 3))
    for name in ("graph.pb", "graph.pbtxt"):
        hlo2graph.convert(module, tmp_path / name, to="graphdef")
    graph = tf.compat.v1.GraphDef.FromString((tmp_path / "graph.pb").read_bytes())
    assert text_format.Parse((tmp_path / "graph.pbtxt").read_text(), type(graph)()) == graph
    assert (graph.node[0].name, graph.node[-1].name) == ("image", "logits")


def test_a_saved_model_loads_with_tensorflow_alone(tmp_path):
    x = normal(1, 8, 8, 3)
    hlo2graph.convert(cnn_module(x), tmp_path / "saved", to="saved-model")
    np.save(tmp_path / "x.npy", x)
    script = """if True:
        import sys
        sys.modules.update(hlo2graph=None, jax=None, jaxlib=None, onnx=None)
        import numpy as np, tensorflow as tf
        np.save("y.npy", tf.saved_model.load("saved")(np.load("x.npy")))
    """
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), jax.jit(cnn)(x, **WEIGHTS), atol=1e-5)


@pytest.mark.parametrize("to", ["graphdef", "tflite"])
def test_weights_that_do_not_fit_one_file_are_refused(to, tmp_path, monkeypatch):
    monkeypatch.setattr(graphdef, "_PROTO_LIMIT", 1000)
    with pytest.raises(hlo2graph.ConversionError, match=r"(?s)less than 2 GiB.*saved-model"):
        hlo2graph.convert(cnn_module(normal(1, 8, 8, 3)), tmp_path / "model", to=to)
    assert not list(tmp_path.iterdir())


@pytest.mark.external
def test_a_saved_model_passes_2_gb(tmp_path):
    x, weights = normal(1, 12_000), {i: normal(12_000, 12_000) for i in range(1, 5)}

    def f(x, *weights):
        for weight in weights:
            x = jnp.tanh(x @ weight / 100)
        return x

    module = as_module(f, x, *weights.values(), weights=weights)
    hlo2graph.convert(module, tmp_path / "saved", to="saved-model")
    assert sum(path.stat().st_size for path in (tmp_path / "saved/variables").iterdir()) > 2**31
    y = tf.saved_model.load(str(tmp_path / "saved"))(x)
    np.testing.assert_allclose(y, jax.jit(f)(x, *weights.values()), atol=1e-4)
    with pytest.raises(hlo2graph.ConversionError, match="less than 2 GiB"):
        hlo2graph.convert(module, to="graphdef")


def test_tflite_holds_builtin_ops_and_a_signature():
    x = normal(1, 8, 8, 3)
    interpreter = tf.lite.Interpreter(
        model_content=assert_matches_xla(cnn_module(x), x, to="tflite")
    )
    ops = {op["op_name"] for op in interpreter._get_ops_details()}
    assert {"CONV_2D", "DEPTHWISE_CONV_2D", "MAX_POOL_2D"} <= ops
    assert not [op for op in ops if op.startswith("Flex") or op == "TRANSPOSE"]
    logits = interpreter.get_signature_runner("serving_default")(image=x)["logits"]
    np.testing.assert_allclose(logits, jax.jit(cnn)(x, **WEIGHTS), atol=1e-5)


@pytest.mark.parametrize(
    ("function", "x", "named"),
    [
        (jnp.exp, np.ones(3), "Exp in f64"),
        (lambda x: (), normal(3), "needs an output"),
    ],
)
def test_tflite_refuses_by_name(function, x, named, tmp_path):
    with pytest.raises(hlo2graph.ConversionError, match=named):
        hlo2graph.convert(as_module(function, x), tmp_path / "model.tflite")
    assert not list(tmp_path.iterdir())


def test_embed_holds_one_call_and_the_weights_as_variables(tmp_path):
    x = normal(1, 8, 8, 3)
    for _ in range(2):  # the second time, it replaces its own earlier output
        hlo2graph.convert(cnn_module(x), tmp_path / "saved", to="saved-model", embed=True)
    model = tf.saved_model.load(str(tmp_path / "saved"))
    counts = op_counts(model.f.concrete_functions[0].graph.as_graph_def())
    assert (counts["XlaCallModule"], counts["Conv2D"]) == (1, 0)
    model.weights["bias"].assign([1, 2, 3, 4])
    expected = jax.jit(cnn)(x, **WEIGHTS | {"bias": np.float32([1, 2, 3, 4])})
    served = model.signatures["serving_default"](image=x)["logits"]
    np.testing.assert_allclose(served, expected, atol=1e-5)


TUPLES = """
HloModule m
ENTRY main {
  p = (f32[4], f32[4]) parameter(0)
  a = f32[4] get-tuple-element(p), index=0
  b = f32[4] get-tuple-element(p), index=1
  inner = (f32[4]) tuple(a)
  ROOT result = (f32[4], (f32[4])) tuple(b, inner)
}
"""
BOUNDED = """
HloModule m
ENTRY main {
  x = f32[4] parameter(0)
  size = s32[] parameter(1)
  ROOT short = f32[<=4] set-dimension-size(x, size), dimensions={0}
}
"""


def test_embed_takes_dynamic_sizes_and_tuples():
    assert_matches_xla(with_batch(looping, (None, 3)), to="saved-model", embed=True)
    assert_matches_xla(TUPLES, to="saved-model", embed=True)


def test_a_bounded_result_has_its_true_size_and_cannot_be_embedded():
    assert_matches_xla(BOUNDED, normal(4), np.int32(3), to="graphdef")
    with pytest.raises(hlo2graph.ConversionError, match=r"%short.*bounded"):
        hlo2graph.convert(as_module(BOUNDED), to="saved-model", embed=True)


def test_embed_refuses_a_call_into_jaxlib():
    with pytest.raises(hlo2graph.ConversionError, match=r"(?s)lapack_spotrf_ffi.*without --embed"):
        hlo2graph.convert(
            as_module(jnp.linalg.cholesky, normal(3, 3)), to="saved-model", embed=True
        )
