"""weights=, dims=, input_names= and output_names=."""

import json
import struct
import zipfile
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from hlo2graph import ConversionError, ConversionWarning
from hlo2graph.hlo import Symbol
from hlo2graph.readers import load
from tests.readers.hlo_programs import DENSE, entry

BIAS = np.array([1, 2, 3], np.float32)
NAME = "params['dense']['bias']"


def taking(**shapes):
    """A program with these parameters."""
    return load(
        entry(
            *(
                f'p{n} = {shape} parameter({n}), metadata={{op_name="{name}"}}'
                for n, (name, shape) in enumerate(shapes.items())
            )
        )
    )


def symbolic(inputs, outputs=()):
    module = taking(x=f"f32[{','.join('?' * len(inputs))}]")

    def port(ports, names):
        return [replace(ports[0], shape=replace(ports[0].shape, dims=tuple(map(Symbol, names))))]

    return replace(
        module, inputs=port(module.inputs, inputs), outputs=port(module.outputs, outputs)
    )


def assert_bias_is_bound(module):
    (weight,) = module.weights
    assert (weight.name, weight.leaf, weight.value.tolist()) == (NAME, 1, [1, 2, 3])
    assert weight.value.dtype == np.float32
    assert [port.name for port in module.inputs] == ["x"]


@pytest.mark.parametrize(
    "weights",
    [
        *({key: BIAS} for key in (NAME, "params.dense.bias", "dense/bias", "bias", 1, "1")),
        {"dense": {"bias": BIAS}},
        {"bias": [1, 2, 3]},
        {"bias": BIAS.astype(">f4")},
        [None, BIAS],
    ],
)
def test_weights_by_name_path_or_position(weights):
    assert_bias_is_bound(load(DENSE, weights=weights))


@pytest.mark.parametrize("save", [save_file, np.savez, np.savez_compressed])
def test_weights_files_are_known_by_content(save, tmp_path):
    path = tmp_path / "weights.bin"
    if save is save_file:
        save_file({"dense.bias": BIAS}, path, metadata={"format": "np"})
    else:
        with path.open("wb") as file:
            save(file, **{"dense.bias": BIAS})
    assert_bias_is_bound(load(DENSE, weights=path))
    data = path.read_bytes()
    for size in range(len(data)):
        path.write_bytes(data[:size])
        with pytest.raises(ConversionError, match="weights file"):
            load(taking(x="f32[]"), weights=path)


def test_an_unnamed_fortran_array(tmp_path):
    matrix = np.arange(6, dtype=np.float32).reshape(3, 2).T
    np.savez(tmp_path / "w.npz", matrix)
    assert load(DENSE, weights=tmp_path / "w.npz").weights[0].value.tolist() == matrix.tolist()


def test_bfloat16_from_every_source(tmp_path):
    value = BIAS.astype(ml_dtypes.bfloat16)
    np.savez(tmp_path / "w.npz", w=value)
    header = json.dumps({"w": {"dtype": "BF16", "shape": [3], "data_offsets": [0, 6]}}).encode()
    (tmp_path / "w.st").write_bytes(struct.pack("<Q", len(header)) + header + value.tobytes())
    module = taking(w="bf16[3]")
    for weights in (tmp_path / "w.npz", tmp_path / "w.st", {"w": value}, {"w": BIAS}):
        bound = load(module, weights=weights).weights[0].value
        assert (bound.dtype, bound.tolist()) == (value.dtype, [1, 2, 3])
    with pytest.raises(ConversionError, match="dtype float32"):
        load(module, weights={"w": BIAS + np.float32(0.001)})


def test_torch_tensors():
    torch = pytest.importorskip("torch")
    state = {"a": torch.nn.Parameter(torch.ones(2)), "b": torch.tensor(1.5).bfloat16()}
    module = load(taking(a="f32[2]", b="bf16[]"), weights=state)
    assert [weight.value.tolist() for weight in module.weights] == [[1, 1], 1.5]


@pytest.mark.parametrize(
    ("weights", "complaint"),
    [
        ({"bias": BIAS[:2]}, r"has shape \[2\], and the input .* is f32\[3\]"),
        ({"bias": BIAS.astype(np.float64)}, "has dtype float64"),
        ({"bias": "text"}, "has dtype"),
        ({"bias": [1, [2]]}, "not an array"),
        ({"biass": BIAS}, "no input for the weights 'biass'"),
        ({2: BIAS}, "position 2, and the program has 2 inputs"),
        ({"bias": BIAS, 1: BIAS}, "both for the input"),
        (BIAS, "cannot take weights from a ndarray"),
    ],
)
def test_wrong_weights(weights, complaint):
    with pytest.raises(ConversionError, match=complaint):
        load(DENSE, weights=weights)


@pytest.mark.parametrize("value", [1.5, 300, -1])
def test_a_python_number_must_fit_an_integer_input(value):
    with pytest.raises(ConversionError, match="has dtype"):
        load(taking(n="u8[]"), weights={"n": value})


def test_the_nearest_path_wins_and_a_tie_is_refused():
    module = taking(**{"p['w']": "f32[]", "p['a']['w']": "f32[]", "q['a']['w']": "f32[]"})
    assert load(module, weights={"w": 1}).weights[0].name == "p['w']"
    with pytest.raises(ConversionError, match="could be for any of"):
        load(module, weights={"a.w": 1})


def test_spare_weights_are_reported():
    with pytest.warns(ConversionWarning, match="no input for the weights 'step'"):
        assert_bias_is_bound(load(DENSE, weights={"bias": BIAS, "step": 3}))


def test_a_bound_weight_can_be_replaced():
    assert_bias_is_bound(load(load(DENSE, weights={"bias": -BIAS}), weights={"bias": BIAS}))


@pytest.mark.parametrize("shape", [None, (4,), (2**44,)])
def test_an_npz_member_that_is_not_what_it_claims(shape, tmp_path):
    with zipfile.ZipFile(tmp_path / "w.npz", "w") as archive, archive.open("bias.npy", "w") as file:
        if shape:
            header = {"descr": "<f4", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
        file.write(BIAS.tobytes())
    with pytest.raises(ConversionError, match="truncated or corrupt"):
        load(DENSE, weights=tmp_path / "w.npz")


def test_nothing_is_unpickled(tmp_path):
    np.savez(tmp_path / "w.npz", bias=np.array([{}], object))
    with pytest.raises(ConversionError, match="pickled objects"):
        load(DENSE, weights=tmp_path / "w.npz")


def test_dims_go_through_expressions():
    names = ["b + 1", "floordiv(b, 2) - 1", "max(b^2, 3)", "b*n", "n"]
    module = load(symbolic(["2*b", "n"], names), dims={"b": 8})
    assert module.inputs[0].shape.dims == (16, Symbol("n"))
    assert module.outputs[0].shape.dims == (9, 3, 64, Symbol("8*n"), Symbol("n"))
    assert load(module, dims={"n": 5}).outputs[0].shape.dims == (9, 3, 64, 40, 5)


def test_dims_by_axis():
    module = load(symbolic([None, "n", "n", None]), dims={"x:0": 2, "x:1": 3})
    assert module.inputs[0].shape.dims == (2, 3, 3, Symbol())


def test_a_weight_fixes_its_dimensions():
    module = load(symbolic(["n"], ["2*n"]), weights={"x": BIAS})
    assert module.outputs[0].shape.dims == (6,)


@pytest.mark.parametrize(
    ("dims", "complaint"),
    [
        ({"batch": 2}, r"(?s)no dynamic dimension named 'batch'.*are: b, x:2"),
        ({"b": 0}, "must be from 1"),
        ({"b": 2.5}, "must be from 1"),
        ({"b": 2}, "b - 4 would be -2"),
        ({"b": 5, "x:0": 6}, "two sizes"),
        ({"x:1": 6}, "x:1 is b - 4"),
    ],
)
def test_wrong_dims(dims, complaint):
    with pytest.raises(ConversionError, match=complaint):
        load(symbolic(["b", "b - 4", None]), dims=dims)


def test_names_are_for_the_inputs_that_are_left():
    module = load(DENSE, weights={"bias": BIAS}, input_names=["image"], output_names="score")
    assert (module.inputs[0].name, module.outputs[0].name) == ("image", "score")
    assert [i.name for i in load(DENSE, input_names={NAME: "bias"}).inputs] == ["x", "bias"]


@pytest.mark.parametrize(
    ("names", "complaint"),
    [
        (["a"], "1 input names were given, and the program has 2"),
        (["a", "a"], "used twice"),
        (["a", "out0"], "used twice"),
        (["a", ""], "not empty"),
        ({"y": "z"}, "no input named 'y'"),
    ],
)
def test_wrong_names(names, complaint):
    with pytest.raises(ConversionError, match=complaint):
        load(DENSE, input_names=names)
