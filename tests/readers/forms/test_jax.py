"""`jax.export` files, JAX's objects and `from_jax`, against JAX's own results."""

import collections

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hlo2graph
from hlo2graph import ConversionError
from hlo2graph.parity import oracle, runners
from hlo2graph.readers import load
from hlo2graph.readers.forms import jax_export
from hlo2graph.readers.forms.objects import from_jax
from tests.support import assert_same

RNG = np.random.default_rng(0)
TABLE = RNG.random((3, 20), np.float32)
PARAMS = {"w": RNG.random((3, 3), np.float32), "spare": np.int32([1, 2])}
ARGS = (PARAMS, np.float32(7), RNG.random((2, 3), np.float32))


def model(params, unused, x):
    return {"z": jnp.tanh(x @ params["w"]) @ TABLE, "a": x.sum(0)}


def assert_computes(module, fn, *args):
    inputs = [np.asarray(x) for x in jax.tree.leaves(args)]
    expected = [np.asarray(y) for y in jax.tree.leaves(fn(*args))]
    assert_same(oracle.run(module, inputs), expected)
    assert_same(runners.load(hlo2graph.convert(module, to="onnx"))(inputs), expected)


def exported(fn, *args, **options):
    return jax.export.export(jax.jit(fn), **options)(*args)


@pytest.mark.parametrize(
    "make",
    [
        lambda: jax.jit(model).trace(*ARGS),
        lambda: jax.jit(model).lower(*ARGS),
        lambda: jax.jit(model).lower(*ARGS).compile(),
        lambda: exported(model, *ARGS),
        lambda: exported(model, *ARGS).serialize(),
        lambda: exported(model, *ARGS, platforms=["tpu", "cpu"]).serialize(),
    ],
    ids=["traced", "lowered", "compiled", "exported", "serialized", "two platforms"],
)
def test_dropped_arguments_come_back(make):
    module = load(make())
    assert [(port.name, port.leaf) for port in module.inputs] == [
        ("params['spare']", None),
        ("params['w']", 0),
        ("arg1", None),
        ("x", 1),
    ]
    assert_computes(module, model, *ARGS)


@pytest.mark.parametrize("dialect", ["stablehlo", "hlo"])
def test_compiler_ir(dialect):
    assert_computes(load(jax.jit(jnp.cos).lower(TABLE).compiler_ir(dialect)), jnp.cos, TABLE)


def test_only_the_cpus_variant_is_read():
    def on_tpu(x):
        return jax.ffi.ffi_call("only_on_tpu", jax.ShapeDtypeStruct(x.shape, x.dtype))(x)

    def fn(x):
        return jax.lax.platform_dependent(x, cpu=jnp.sin, tpu=on_tpu, cuda=jnp.cos)

    allowed = [jax.export.DisabledSafetyCheck.custom_call("only_on_tpu")]
    file = exported(
        fn, TABLE, platforms=["tpu", "cuda", "cpu"], disabled_checks=allowed
    ).serialize()
    assert_computes(load(file), jnp.sin, TABLE)


def test_symbolic_dimensions_keep_their_names():
    def fn(x, y):
        return jnp.concatenate([x, x]) * y.sum()

    specs = [jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 3"), np.float32)] * 2
    for module in (load(exported(fn, *specs).serialize()), from_jax(fn, *specs)):
        assert [str(port.shape) for port in module.inputs] == ["f32[b,3]"] * 2
        assert str(module.outputs[0].shape) == "f32[2*b,3]"
        for size in (1, 4):
            assert_computes(module, fn, *RNG.random((2, size, 3), np.float32))


def test_a_pytree_class_need_not_be_registered_to_read_a_file():
    pair = collections.namedtuple("pair", "left right")
    jax.export.register_namedtuple_serialization(pair, serialized_name="known.here")
    file = exported(lambda p: p.left - p.right, pair(TABLE, TABLE)).serialize()
    module = load(bytes(file).replace(b"known.here", b"other.name"))
    assert [port.name for port in module.inputs] == ["p.left", "p.right"]


def test_keys_are_their_words():
    key = jax.random.key(3)
    file = exported(lambda key, spare: jax.random.key_data(key) + 1, key, key).serialize()
    assert [str(port.shape) for port in load(file).inputs] == ["u32[2]", "u32[2]"]


def test_from_jax_names_every_argument():
    module = from_jax(model, PARAMS, x=ARGS[2], unused=1.0)
    names = [port.name for port in module.inputs]
    assert names == ["params['spare']", "params['w']", "unused", "x"]
    assert [port.name for port in module.outputs] == ["result['a']", "result['z']"]
    assert_computes(module, model, *ARGS)


def test_from_jax_keeps_static_arguments():
    fn = jax.jit(lambda x, power: x**power, static_argnums=1)
    assert_computes(from_jax(fn, TABLE, 3), lambda x: x**3, TABLE)


def test_a_bare_function_is_pointed_to_from_jax():
    with pytest.raises(ConversionError, match="from_jax"):
        load(jax.jit(jnp.sin))


def test_damaged_files_are_refused():
    whole = bytes(exported(model, *ARGS).serialize())
    for size in (len(whole) // 2, len(whole) - 9):
        with pytest.raises(ConversionError, match="cut off"):
            load(whole[:size])
    refused = 0
    for at in [*range(0, 160, 4), *range(len(whole) - 300, len(whole), 7)]:
        try:
            jax_export.read(whole[:at] + b"\xf7" + whole[at + 1 :])
        except ConversionError:
            refused += 1
    assert refused > 20


def test_a_list_of_weights_is_not_bound_to_the_wrong_argument():
    x, params = np.ones(2, "f"), [np.float32([2, 3]), np.float32([5, 7])]
    last = hlo2graph.from_jax(lambda x, params: x * params[0] + params[1], x, params)
    with pytest.raises(ConversionError, match="for the first inputs or for params"):
        load(last, weights=params)
    first = hlo2graph.from_jax(lambda params, x: x * params[0] + params[1], params, x)
    for module in (load(last, weights={"params": params}), load(first, weights=params)):
        assert_same(oracle.run(module, [x]), [np.float32([7, 10])])
