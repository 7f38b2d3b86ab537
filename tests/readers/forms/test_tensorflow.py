"""SavedModels around `XlaCallModule`, and `tf.function`s, against TensorFlow's own results."""

import gc
import re
import shutil
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

import hlo2graph
from hlo2graph import ConversionError, ConversionWarning
from hlo2graph.parity import oracle, runners
from hlo2graph.readers import load
from hlo2graph.readers.forms.saved_model.ops import RULES
from tests.support import assert_same

tf = pytest.importorskip("tensorflow")
jax2tf = pytest.importorskip("jax.experimental.jax2tf")

RNG = np.random.default_rng(0)


def random(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def assert_computes(module, fn, *trials):
    run = runners.load(hlo2graph.convert(module, to="onnx"))
    for inputs in trials:
        expected = [y.numpy() for y in tf.nest.flatten(fn(*map(tf.constant, inputs)))]
        assert_same(oracle.run(module, inputs), expected)
        assert_same(run(inputs), expected)


def save(folder, fn, *specs, variables=(), name="serving_default"):
    model = tf.Module()
    model.held = list(variables)
    model.f = tf.function(fn, input_signature=specs, autograph=False)
    tf.saved_model.save(model, str(folder), signatures={name: model.f.get_concrete_function()})
    return folder


def dense(**options):
    return jax2tf.convert(
        lambda w, x: jnp.tanh(x @ w),
        polymorphic_shapes=[None, "b, ..."],
        with_gradient=False,
        **options,
    )


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    w = tf.Variable(random(3, 4), name="dense/kernel")
    call = dense(native_serialization_platforms=["tpu", "cpu"])

    def fn(pixels, bias):
        logits = call(w, tf.cast(pixels, tf.float32) / 127.5 - [1.0, 0.9, 0.8]) + bias
        return {"label": tf.argmax(logits, -1), "scores": tf.nn.softmax(logits)}

    specs = tf.TensorSpec([None, 3], tf.uint8), tf.TensorSpec([None, 4])
    return save(tmp_path_factory.mktemp("served"), fn, *specs, variables=[w]), fn


def test_a_served_model(served):
    folder, fn = served
    module = load(folder)
    assert [f"{port.name} {port.shape}" for port in module.inputs] == [
        "pixels u8[b,3]",
        "bias f32[?,4]",
    ]
    assert [port.name for port in module.outputs] == ["label", "scores"]
    assert [weight.name for weight in module.weights] == ["dense/kernel"]
    sizes = [(1, 1), (5, 5), (5, 1)]
    assert_computes(
        module, fn, *([RNG.integers(0, 256, (b, 3), np.uint8), random(n, 4)] for b, n in sizes)
    )


def test_two_modules_do_not_share_their_names_for_sizes(tmp_path):
    w = random(3, 3)

    def fn(x, y):
        return dense()(w, x), dense()(2 * w, y)

    module = load(save(tmp_path, fn, *[tf.TensorSpec([None, 3])] * 2))
    assert [str(port.shape) for port in module.inputs] == ["f32[b,3]", "f32[?,3]"]
    assert_computes(module, fn, [random(2, 3), random(5, 3)])


def plain_ops(x):
    rows = tf.shape(x)[0]
    flat = tf.reshape(x, [rows, -1])
    return [
        flat,
        tf.reshape(x, [-1, 6]),
        tf.nn.log_softmax(flat),
        tf.reduce_mean(x, [0, -1], keepdims=True),
        tf.reduce_any(x > 1, 1),
        tf.reduce_prod(x, 2) - tf.reduce_min(x, 2),
        tf.argmin(tf.round(x), 1, output_type=tf.int32),
        *tf.math.top_k(flat, 3),
        tf.where(x < 0, tf.square(x), 1.0),
        tf.clip_by_value(tf.nn.relu6(x * 5), 0.5, 5.5),
        tf.nn.bias_add(tf.matmul(flat, BIG, transpose_b=True), BIG[:, 0]),
        tf.transpose(tf.stack([x, -x], -1), [3, 0, 2, 1]),
        tf.concat([x, tf.math.erf(x)], 0),
        tf.squeeze(tf.expand_dims(x, 1)[..., :1], [1, -1]),
        x[:, None, ::-2, 1],
        x[0, -1, None, 1:],
        tf.pad(x, [[1, 0], [0, 2], [1, 1]], constant_values=3.0),
        tf.gather(x, [[2, 0]], axis=2),
        tf.image.resize(x[..., None], [7, 2]),
    ]


BIG = random(100, 12)


@pytest.mark.parametrize("batch", [2, None])
def test_plain_ops(tmp_path, batch):
    module = load(save(tmp_path, plain_ops, tf.TensorSpec([batch, 4, 3])))
    assert_computes(module, plain_ops, *([random(n, 4, 3)] for n in {2, batch or 3}))


def test_a_read_sees_the_assignment_before_it(tmp_path):
    count = tf.Variable(5.0)

    def fn(x):
        before = x * count
        count.assign_add(2.0)
        return before, x * count

    module = load(save(tmp_path, fn, tf.TensorSpec([2]), variables=[count]))
    assert [weight.name for weight in module.weights] == ["held/0"]
    assert_computes(module, fn, [random(2)])


def test_a_splat_is_not_expanded(tmp_path):
    def fn(x):
        return x + tf.constant(1.5, shape=[300, 1000])

    module = load(save(tmp_path, fn, tf.TensorSpec([])))
    assert module.weights[0].value.strides == (0, 0)
    assert_computes(module, fn, [np.float32(2)])


def test_the_manual_lists_the_plain_ops():
    page = (Path(__file__).parents[3] / "docs/from-tensorflow.md").read_text()
    table = page.partition("| Kind | Ops |")[2].partition("\n\n")[0]
    assert set(re.findall(r"[A-Z]\w+", table)) == set(RULES) - {"VarHandleOp", "XlaCallModule"}


def test_ops_that_xla_lacks_are_named_and_never_run(tmp_path):
    mark = tmp_path / "written"

    def fn(x):
        tf.io.write_file(str(mark), "run")
        return tf.math.cumsum(x)

    folder = save(tmp_path / "model", fn, tf.TensorSpec([3]), name="predict")
    with pytest.raises(ConversionError, match=r"cannot compile.*WriteFile"):
        load(folder)
    with pytest.raises(ConversionError, match="--entry: predict"):
        load(folder, entry="other")
    assert not mark.exists()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("saved_model.pb", "cut off"),
        ("variables/variables.index", "damaged"),
        ("variables/variables.data-00000-of-00001", "damaged"),
    ],
)
def test_damaged_files(served, tmp_path, name, message):
    folder = shutil.copytree(served[0], tmp_path / "model")
    (folder / name).write_bytes((folder / name).read_bytes()[:20])
    with pytest.raises(ConversionError, match=message):
        load(folder)


@pytest.mark.parametrize("damage", ["an output that no op has", "a constant with no value"])
def test_a_damaged_graph(served, tmp_path, damage):
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    path = shutil.copytree(served[0], tmp_path / "model") / "saved_model.pb"
    saved = SavedModel.FromString(path.read_bytes())
    functions = saved.meta_graphs[0].graph_def.library.function
    for node in (node for function in functions for node in function.node_def):
        if node.op == "Softmax" and "output" in damage:
            node.input[0] += "7"
        if node.name == "truediv/y" and "constant" in damage:
            del node.attr["value"]
    path.write_bytes(saved.SerializeToString())
    with pytest.raises(ConversionError, match=r"has no output 7|Const .* is malformed"):
        load(path.parent)


def test_variables_behind_a_link_are_refused(served, tmp_path):
    folder = shutil.copytree(served[0], tmp_path / "model")
    shard = folder / "variables/variables.data-00000-of-00001"
    shard.symlink_to(shard.rename(tmp_path / "elsewhere"))
    with pytest.raises(ConversionError, match="outside"):
        load(folder)


def test_a_function_has_its_variables_bound_and_its_updates_hidden():
    first, second = tf.Variable(random(3), name="first"), tf.Variable(random(3), name="second")
    steps, table = tf.Variable(0, name="steps"), tf.constant(random(300, 3))

    @tf.function(autograph=False)
    def fn(x, unused, scale):
        steps.assign_add(1)
        return {"z": x * second + first * scale, "a": table + x}

    x = random(3)
    for source, args in [(fn, (x, x, 2.0)), (fn.get_concrete_function(x, x, 2.0), None)]:
        module = load(source, args=args)
        assert [port.name for port in module.inputs] == ["x", "unused"]
        assert [port.name for port in module.outputs] == ["a", "z"]
        assert {"first", "second"} <= {weight.name for weight in module.weights}
        assert_computes(module, lambda x, y: fn(x, y, 2.0), [random(3), x])


def test_an_argument_that_is_built_in_is_no_input():
    fn = tf.function(lambda x, axis: tf.reduce_sum(x, axis), autograph=False)
    with pytest.warns(ConversionWarning, match="needs axis"):
        module = load(fn, args=(random(2, 3), np.int32(1)))
    assert_computes(module, lambda x: fn(x, 1), [random(2, 3)])
    fn = tf.function(
        lambda x, axis, n: tf.reduce_sum(x, axis) + tf.cast(n, x.dtype), autograph=False
    )
    with pytest.raises(ConversionError, match="does not say which"):
        load(fn, args=(random(2, 3), np.int32(1), np.int32(0)))


def test_a_loaded_signature_is_compiled_by_tensorflow(served):
    folder, fn = served
    loaded = tf.saved_model.load(str(folder))
    signature = loaded.signatures["serving_default"]
    with pytest.raises(ConversionError, match="args="):
        load(signature)
    inputs = [random(2, 4), np.ones((2, 3), np.uint8)]
    module = load(signature, args=inputs)
    assert_computes(module, lambda bias, pixels: fn(pixels, bias), inputs)


def test_a_function_that_xla_cannot_compile():
    with pytest.raises(ConversionError, match="cannot compile"):
        load(
            tf.function(lambda x: tf.strings.length(tf.as_string(x)), autograph=False),
            args=[random(2)],
        )


def test_a_signature_whose_model_is_gone(served):
    signature = tf.saved_model.load(str(served[0])).signatures["serving_default"]
    gc.collect()
    with pytest.raises(ConversionError, match="pass the SavedModel's folder"):
        load(signature, args=[random(2, 4), np.ones((2, 3), np.uint8)])


def assert_converts_at(module, fn, *shapes):
    run = runners.load(hlo2graph.convert(module))
    for shape in shapes:
        x = random(*shape)
        assert_same(run([x]), [y.numpy() for y in tf.nest.flatten(fn(tf.constant(x)))], atol=1e-4)


def test_ordinary_ops_are_compiled_and_keep_their_batch(tmp_path):
    kernel, steps = tf.Variable(random(2, 2, 1, 3), name="kernel"), tf.Variable(1.0)

    @tf.function(jit_compile=True, autograph=False)
    def fn(image):
        y = tf.nn.conv2d(image, kernel, 1, "SAME") / tf.cast(tf.shape(image)[-2], tf.float32)
        y = tf.reshape(y, [tf.shape(y)[0], 12, 3])[:, 1:]
        start = tf.zeros([tf.shape(y)[0], 3])
        steps.assign_add(0.0)
        return tf.while_loop(
            lambda i, _: i < 11,
            lambda i, h: (i + 1, tf.tanh(h + tf.gather(y, i, axis=1))),
            (0, start),
        )[1]

    folder = save(tmp_path, fn, tf.TensorSpec([None, 3, 4, 1]), variables=[kernel, steps])
    module = load(folder)
    assert [(x.name, str(x.shape)) for x in module.inputs] == [("image", "f32[batch,3,4,1]")]
    assert "kernel" in [weight.name for weight in module.weights]
    assert_converts_at(module, fn, (1, 3, 4, 1), (5, 3, 4, 1))


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: x * tf.cast(tf.shape(x)[0], tf.float32),
        lambda x: tf.where(tf.shape(x)[0] % 64 == 11, -x, x),
        lambda x: x[:10],
        lambda x: x - tf.reduce_mean(x, 0),
        lambda x: x * tf.reduce_sum(tf.fill([tf.shape(x)[0]], 1.0)),
        lambda x: tf.fill([tf.shape(x)[0], 3], 1.0),
        lambda x: tf.squeeze(x[:, :1])[..., None],
    ],
    ids=["cast", "one size", "slice", "mean", "count", "fill", "squeeze"],
)
def test_a_size_that_a_trace_would_hide_must_be_given(fn, tmp_path):
    def model(x):
        return tf.nn.elu(fn(x))

    folder = save(tmp_path, model, tf.TensorSpec([None, 3]))
    with pytest.raises(ConversionError, match="--dim x:0=8"):
        load(folder)
    assert_converts_at(load(folder, dims={"x:0": 11}), model, (11, 3))


def test_only_one_dimension_of_an_input_stays_open(tmp_path):
    def fn(x):
        return tf.math.cumsum(x, 1)

    folder = save(tmp_path, fn, tf.TensorSpec([None, None]))
    with pytest.raises(ConversionError, match="several open dimensions"):
        load(folder)
    assert_converts_at(load(folder, dims={"x:1": 4}), fn, (3, 4))
    assert_converts_at(load(folder, dims={"x:1": 4, "batch": 5}), fn, (5, 4))
