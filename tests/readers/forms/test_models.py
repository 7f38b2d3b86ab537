"""`from_jax` on models, static leaves, keys and refs, against the framework's own results."""

import functools
import os
import subprocess
import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hlo2graph
from hlo2graph import ConversionError, ConversionWarning, from_jax, load
from hlo2graph.parity import arrays, runners
from tests.support import assert_same

# Some releases of Flax do not import beside the newest JAX.
nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)
pytestmark = pytest.mark.filterwarnings("error::hlo2graph.ConversionWarning")

RNG = np.random.default_rng(0)
X = RNG.standard_normal((2, 3), np.float32)
LARGE = RNG.standard_normal((3, 200), np.float32)  # which JAX 0.12 makes a parameter


class Net(nnx.Module):
    def __init__(self, seed=0):
        rngs = nnx.Rngs(seed)
        self.layers = nnx.List([nnx.Linear(3, 3, rngs=rngs)])
        self.tied = self.layers[0]
        self.norm = nnx.BatchNorm(3, rngs=rngs)
        self.dropout = nnx.Dropout(0.5, rngs=rngs)

    def __call__(self, x, squash=False):
        y = self.dropout(self.norm(self.tied(self.encode(x))))
        return jnp.tanh(y) if squash else y

    def encode(self, x):
        return self.layers[0](x)


def net(seed=0):
    model = Net(seed)
    model(X)  # so that the statistics are not the initial ones
    model.eval()
    return model


def mlp(seed=0):
    return eqx.nn.MLP(3, 2, 4, 1, activation=jax.nn.gelu, key=jax.random.key(seed))


def names(ports):
    return [port.name for port in ports]


def assert_gives(module, arguments, expected):
    given = arrays.conform(module.inputs, arrays.gather(names(module.inputs), arguments))
    outputs = runners.load(hlo2graph.convert(module))(given)
    assert_same(outputs, [np.asarray(y) for y in jax.tree.leaves(expected)])


def test_an_nnx_model_has_its_weights_under_their_paths():
    model = net()
    module = from_jax(model, X)
    assert names(module.inputs) == ["x"]
    assert {"layers[0].kernel", "norm.mean", "norm.scale"} < set(names(module.weights))
    assert not any(name.startswith("tied") for name in names(module.weights))
    assert_gives(module, [X], model(X))
    assert_gives(load(module, weights=net(1)), [X], net(1)(X))


@pytest.mark.parametrize(
    "part",
    [
        lambda model: model.encode,
        lambda model: functools.partial(model, squash=True),
        lambda model: functools.partial(lambda m, x: m(x) + 1, model),
        jax.jit,
    ],
    ids=["method", "partial", "first argument", "jitted"],
)
def test_a_function_that_belongs_to_a_model(part):
    module = from_jax(part(net()), X)
    assert (names(module.inputs), "layers[0].bias" in names(module.weights)) == (["x"], True)
    assert_gives(module, [X], part(net())(X))


def test_a_model_that_changes_itself_is_left_as_it_was_with_a_warning():
    model = Net()
    with pytest.warns(ConversionWarning, match=r"writes to the model's .*norm\.mean.*eval"):
        from_jax(model, X)
    assert not model.norm.mean[...].any()


def test_an_equinox_model_with_static_leaves():
    model = eqx.nn.Sequential([mlp(), eqx.nn.Dropout(0.5, inference=True)])
    for fn in (model, eqx.filter_jit(model)):
        module = from_jax(fn, X[0])
        assert names(module.weights)[0] == "layers[0].layers[0].weight"
        assert_gives(module, [X[0]], model(X[0]))


def test_an_abstract_model_takes_its_weights_later():
    module = from_jax(eqx.filter_eval_shape(mlp), X[0])
    assert len(module.inputs) == 5
    assert_gives(load(module, weights=mlp(3)), [X[0]], mlp(3)(X[0]))


@pytest.mark.parametrize(
    ("make", "x", "name"),
    [(net, X, "model.layers[0].kernel.value"), (mlp, X[0], "model.layers[0].weight")],
)
def test_a_model_as_an_argument(make, x, name):
    module = from_jax(lambda model, x: model(x), make(), x)
    assert name in names(module.inputs)
    assert_gives(module, (make(1), x), make(1)(x))
    bound = load(module, weights=make(2))
    assert names(bound.inputs) == ["x"]
    assert_gives(bound, (make(2), x), make(2)(x))


def test_a_model_in_the_result():
    def scaled(model):
        return jax.tree.map(lambda x: x * 2 if eqx.is_array(x) else x, model)

    assert_gives(from_jax(scaled, mlp()), [mlp()], eqx.filter(scaled(mlp()), eqx.is_array))


def test_an_nnx_state_binds_in_each_form():
    graph, state = nnx.split(net())
    module = from_jax(lambda state, x: nnx.merge(graph, state)(x), state, X)
    for weights in (state, {"state": state}, nnx.to_pure_dict(state)):
        assert_gives(load(module, weights=weights), [X], net()(X))


def test_a_model_keeps_a_symbolic_batch():
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 3"), np.float32)
    module = from_jax(net(), spec)
    assert (str(module.inputs[0].shape), module.recorded_inputs) == ("f32[batch,3]", {})
    assert_gives(module, [X[:1]], net()(X[:1]))


def test_only_the_leaves_that_must_be_static_are():
    def fn(x, options, scale, flip):
        y = options["activation"](x) * scale if options["mode"] == "on" else x
        return -y if flip else y

    arguments = (X, {"activation": jnp.tanh, "mode": "on"}, 2.0, True)
    module = from_jax(fn, *arguments)
    assert names(module.inputs) == ["x", "scale"]
    assert_gives(module, [X, 3.0], -jnp.tanh(X) * 3)
    module = from_jax(lambda x, count, mode: x[:count], X, 1, "on")
    assert_gives(module, (X, 1, "on"), X[:1])


def test_names_are_those_that_jax_gives():
    def fn(a, *rest, b, **more):
        return a["k"][0] + rest[0] + b + more["c"]

    args, kwargs = ({"k": [X]}, X), {"c": X, "b": X}
    lowered = jax.jit(fn).lower(*args, **kwargs)
    assert names(from_jax(fn, *args, **kwargs).inputs) == names(load(lowered).inputs)


def test_a_typed_key():
    def fn(key, x):
        return x + jax.random.uniform(key, x.shape)

    module = from_jax(fn, jax.random.key(1), X)
    assert_gives(module, (jax.random.key(5), X), fn(jax.random.key(5), X))


STAGES = {
    "function": from_jax,
    "lowered": lambda fn, *args: load(jax.jit(fn).lower(*args)),
    "compiled": lambda fn, *args: load(jax.jit(fn).lower(*args).compile()),
}


@pytest.mark.parametrize("stage", STAGES)
def test_closed_over_arrays_and_refs_keep_their_values(stage):
    offset = jax.new_ref(jnp.arange(200.0))

    def fn(unused, x):
        return x @ LARGE + offset[...] + LARGE.astype(np.float64)[0] ** 2

    module = STAGES[stage](fn, X, X)
    assert (len(module.inputs), len(module.outputs)) == (2, 1)
    assert_gives(module, [X, X], fn(X, X))
    assert hlo2graph.verify(module, hlo2graph.convert(module))


@pytest.mark.parametrize("stage", STAGES)
def test_a_ref_that_is_written_gives_its_new_value(stage):
    def fn(total, step, x):
        total[...] += x * step[...]
        return (total[...] @ LARGE).sum()

    refs = jax.new_ref(jnp.ones((2, 3))), jax.new_ref(jnp.float32(2))
    module = STAGES[stage](fn, *refs, X)
    assert names(module.outputs)[1:] == [f"new_{module.inputs[0].name}"]
    assert_gives(module, (*refs, X), [((1 + 2 * X) @ LARGE).sum(), 1 + 2 * X])


def test_a_closed_over_ref_that_is_written_is_reported():
    count = jax.new_ref(jnp.float32(1))

    def fn(x):
        count[...] += 1
        return x * count[...]

    with pytest.warns(ConversionWarning, match="keeps no state"):
        assert_gives(from_jax(fn, X), [X], 2 * X)


def test_what_filter_jit_lowers():
    lowered = eqx.filter_jit(mlp()).lower(X[0])
    for stage in (lowered, lowered.compile()):
        module = load(stage)
        assert (names(module.inputs), names(module.weights)[0]) == (["x"], "layers[0].weight")
        assert_gives(module, [X[0]], mlp()(X[0]))
    lowered = eqx.filter_jit(lambda model, x: model(x) @ LARGE[:2]).lower(mlp(), X[0])
    module = load(lowered, weights=mlp(1))
    assert names(module.inputs) == ["x"]
    assert_gives(module, [X[0]], mlp(1)(X[0]) @ LARGE[:2])


def test_what_nnx_jit_lowers_and_traces():
    fn = nnx.jit(lambda model, x: model.encode(x))
    assert_gives(load(from_jax(fn, net(), X), weights=net()), [X], net().encode(X))
    module = load(nnx.jit(lambda x: x @ LARGE).lower(X))
    assert_gives(module, [X], X @ LARGE)


def test_the_examples_are_kept():
    spec = jax.ShapeDtypeStruct((3,), np.float32)
    module = from_jax(lambda x, y, s, key: x * y * s, X.astype("f8"), spec, 2, jax.random.key(7))
    recorded = {leaf: (x.dtype.name, x.tolist()) for leaf, x in module.recorded_inputs.items()}
    assert recorded == {0: ("float32", X.tolist()), 2: ("int32", 2), 3: ("uint32", [0, 7])}
    jitted = jax.jit(lambda power, x: x**power, static_argnums=0)
    np.testing.assert_array_equal(from_jax(jitted, 2, X).recorded_inputs[0], X)


def test_inputs_may_be_pytrees():
    def fn(params, x):
        return x * params["b"] - params["a"][0]

    params = {"b": X + 1, "a": [X + 2]}
    module = from_jax(fn, params, X)
    for given in ((params, X), {"x": X, "params": params}):
        assert_gives(module, given, fn(params, X))
    assert_gives(load(module, input_names=["p", "q", "r"]), (params, X), fn(params, X))


def test_a_function_that_does_not_trace_is_refused():
    with pytest.raises(ConversionError, match="cannot trace this function: TracerBool"):
        from_jax(lambda x, n: x if x.sum() > n else -x, X, 1)


KERAS = """
import keras, numpy as np, pytest, hlo2graph
from hlo2graph.parity import runners
layers = keras.layers
x = np.random.default_rng(0).random((2, 3), np.float32)
model = keras.Sequential([layers.Dense(4), layers.BatchNormalization(), layers.Dropout(0.5)])
with pytest.raises(hlo2graph.ConversionError, match="no weights yet"):
    hlo2graph.from_jax(model, x)
model(x, training=True)
module = hlo2graph.from_jax(model, x)
assert [port.name for port in module.inputs] == ["inputs"]
assert [w.name for w in module.weights] == [v.path for v in model.variables]
np.testing.assert_allclose(runners.load(hlo2graph.convert(module))([x])[0], model(x), atol=1e-6)
with pytest.warns(hlo2graph.ConversionWarning, match="moving_mean"):
    hlo2graph.from_jax(model, x, training=True)
passed = hlo2graph.load(hlo2graph.from_jax(lambda m, x: m(x), model, x), weights=model)
np.testing.assert_allclose(runners.load(hlo2graph.convert(passed))([x])[0], model(x), atol=1e-6)
"""


def test_a_keras_model():
    """Keras takes its backend from the environment, once."""
    variables = {**os.environ, "KERAS_BACKEND": "jax"}
    subprocess.run([sys.executable, "-c", KERAS], env=variables, check=True)
