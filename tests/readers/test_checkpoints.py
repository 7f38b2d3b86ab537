"""`weights=` on checkpoints, as their own libraries write them."""

import json
import pickle

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from hlo2graph import ConversionError, ConversionWarning
from hlo2graph.readers import load
from tests.readers.hlo_programs import entry

KERNEL, BIAS = np.arange(6, dtype=np.float32).reshape(2, 3), np.float32([7, 8, 9])
TREE = {"dense": {"bias": BIAS, "kernel": KERNEL}}
FLAT = {"dense.bias": BIAS, "dense.kernel": KERNEL}
PROGRAM = entry(
    """b = f32[3] parameter(0), metadata={op_name="p['dense']['bias']"}""",
    """w = f32[2,3] parameter(1), metadata={op_name="p['dense']['kernel']"}""",
    'x = f32[2] parameter(2), metadata={op_name="x"}',
)


def assert_binds(weights):
    module = load(PROGRAM, weights=weights)
    assert [port.name for port in module.inputs] == ["x"]
    for weight, value in zip(module.weights, (BIAS, KERNEL), strict=True):
        np.testing.assert_array_equal(weight.value, value, strict=True)


@pytest.fixture
def shards(tmp_path):
    places = {name: f"model-{n}.safetensors" for n, name in enumerate(FLAT)}
    for name, file in places.items():
        save_file({name: FLAT[name]}, tmp_path / file)
    return places


def test_shards_by_folder_and_by_index(shards, tmp_path):
    assert_binds(tmp_path)
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": shards}))
    save_file(FLAT, tmp_path / "consolidated.safetensors")
    assert_binds(index)
    assert_binds(tmp_path)
    (tmp_path / shards["dense.bias"]).unlink()
    with pytest.raises(ConversionError, match=r"no such file.*model-0"):
        load(PROGRAM, weights=tmp_path)
    index.write_text(json.dumps({"weight_map": {"a": "../elsewhere.safetensors"}}))
    with pytest.raises(ConversionError, match="outside its folder"):
        load(PROGRAM, weights=index)


def test_the_flag_may_be_repeated(shards, tmp_path, command):
    (tmp_path / "program.hlo").write_bytes(
        PROGRAM.encode() if isinstance(PROGRAM, str) else PROGRAM
    )
    first, second = (["--weights", tmp_path / file] for file in shards.values())
    code, out, err = command("inspect", tmp_path / "program.hlo", *first, *second, "--json")
    assert (code, len(json.loads(out)["weights"]), err) == (0, 2, "")
    err = command("inspect", tmp_path / "program.hlo", *first)[2]
    assert "only 1 of the 2 arrays of p are bound" in err
    np.savez(tmp_path / "other.npz", **{"dense.bias": -BIAS})
    with pytest.raises(ConversionError, match="both for the input"):
        load(PROGRAM, weights=[first[1], tmp_path / "other.npz"])


def test_orbax(tmp_path):
    orbax = pytest.importorskip("orbax.checkpoint", exc_type=ImportError)
    import jax

    halves = jax.tree.map(lambda x: jax.numpy.asarray(x, "bfloat16"), TREE)
    with orbax.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "plain", halves)
    assert_binds(tmp_path / "plain")
    stale = jax.tree.map(np.negative, TREE)
    with orbax.CheckpointManager(tmp_path / "run") as manager:
        for step, params in ((9, stale), (10, TREE)):
            state = {"params": params, "opt_state": [{"mu": stale}], "key": jax.random.key(0)}
            manager.save(step, args=orbax.args.StandardSave(state))
    with pytest.warns(ConversionWarning, match=r"no input for the weights .*opt_state"):
        assert_binds(tmp_path / "run")
    (tmp_path / "plain" / "_METADATA").write_text("{")
    with pytest.raises(ConversionError, match=r"Orbax checkpoint .* corrupt"):
        load(PROGRAM, weights=tmp_path / "plain")


def test_flax_msgpack(tmp_path):
    serialization = pytest.importorskip("flax.serialization", exc_type=ImportError)
    data = serialization.to_bytes({"params": TREE})
    (tmp_path / "weights").write_bytes(data)
    assert_binds(tmp_path / "weights")
    (tmp_path / "weights").write_bytes(data[:-5])
    with pytest.raises(ConversionError, match="truncated"):
        load(PROGRAM, weights=tmp_path / "weights")


@pytest.mark.parametrize("zipped", [True, False])
def test_a_state_dict(zipped, tmp_path):
    torch = pytest.importorskip("torch")
    state = {name: torch.tensor(x).bfloat16() for name, x in FLAT.items()}
    torch.save(state, tmp_path / "w.pt", _use_new_zipfile_serialization=zipped)
    assert_binds(tmp_path / "w.pt")
    torch.save(torch.nn.Linear(2, 3), tmp_path / "m.pt", _use_new_zipfile_serialization=zipped)
    with pytest.raises(ConversionError, match="pickled objects"):
        load(PROGRAM, weights=tmp_path / "m.pt")


@pytest.mark.parametrize("by_name", [False, True])
def test_a_tensorflow_checkpoint(by_name, tmp_path):
    tf = pytest.importorskip("tensorflow")
    variables = {
        k: tf.Variable(x, name=f"dense/{k}" * by_name or None) for k, x in TREE["dense"].items()
    }
    held = {"layers": list(variables.values())} if by_name else {"dense": variables}
    prefix = tf.train.Checkpoint(**held).save(str(tmp_path / "step"))
    for path in (prefix, f"{prefix}.index", tmp_path):
        assert_binds(path)


def test_what_is_no_checkpoint(tmp_path):
    with pytest.raises(ConversionError, match="holds no weights"):
        load(PROGRAM, weights=tmp_path)
    (tmp_path / "w").write_bytes(pickle.dumps(FLAT))
    with pytest.raises(ConversionError, match="a pickle, which is never loaded"):
        load(PROGRAM, weights=tmp_path / "w")


def test_a_model_that_is_held_twice_is_refused():
    with pytest.raises(ConversionError, match="more than once: under params, average"):
        load(PROGRAM, weights={"params": TREE, "average": TREE})


@pytest.mark.parametrize(
    ("found", "wanted", "fits"),
    [
        (ml_dtypes.bfloat16, "f32", True),
        (np.float16, "f64", True),
        (np.int8, "s32", True),
        (np.int8, "u32", False),
        (np.int8, "f32", False),
        (np.float16, "bf16", False),
    ],
)
def test_only_lossless_widening(found, wanted, fits):
    program, value = entry(f"w = {wanted}[2] parameter(0)"), np.array([-3, 100], found)
    if fits:
        assert load(program, weights=[value]).weights[0].value.tolist() == [-3, 100]
    else:
        with pytest.raises(ConversionError, match="has dtype"):
            load(program, weights=[value])


NAMED = """
func.func private @main_helper(%bias: tensor<f32>) { return }
func.func @main(%x: tensor<f32> {my.note = "%y: no"} loc("1"), %bias: tensor<f32>) -> tensor<f32> {
  %0 = stablehlo.subtract %x, %bias : tensor<f32>
  return %0 : tensor<f32>
}"""


@pytest.mark.parametrize(
    ("weights", "leaf"),
    [([None, 2], 1), ({"1": 2}, 0), ({"bias": 2}, 1), ({"%bias": 2}, 1), ({"arg1": 2}, 1)],
)
def test_positions_and_the_names_of_stablehlo_text(weights, leaf):
    assert [weight.leaf for weight in load(NAMED, weights=weights).weights] == [leaf]
