import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import onnx
import pytest
from jax import lax

import hlo2graph
from hlo2graph.backends.onnx import saving
from hlo2graph.options import OPSETS
from hlo2graph.parity import runners
from tests.lowering.programs import NAN, f32, hlo, normal, whole
from tests.support import as_module, assert_matches_xla, op_counts


def network(x, kernel, ids):
    y = jax.nn.gelu(lax.conv(x, kernel, (1, 1), "SAME"), approximate=False)
    y = lax.reduce_window(y, -np.inf, lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID")
    y = jax.nn.standardize(y.reshape(2, -1)).at[ids & 1].max(0.5)
    return jax.nn.softmax(y), y.argmax(1), jnp.fft.rfft(y[:, :8]), y.min(0)


@pytest.mark.parametrize("opset", OPSETS)
def test_every_opset(opset):
    model = assert_matches_xla(
        network, normal(2, 3, 4, 4), normal(5, 3, 3, 3), whole(3), opset=opset
    )
    assert [(entry.domain, entry.version) for entry in model.opset_import] == [("", opset)]


def test_reading_a_floats_bits_keeps_the_default_opset_and_says_what_that_costs():
    with pytest.warns(hlo2graph.ConversionWarning, match="bitcast-convert.*--opset 26 reads"):
        model = assert_matches_xla(lambda x: x.view(np.int32), f32(1, NAN, -0.0, -3e38))
    assert model.opset_import[0].version == 20
    assert_matches_xla(lambda x: x.view(np.int32), f32(1, NAN, -NAN), opset=26)


def test_strict_raises_the_opset_and_says_so():
    with pytest.warns(hlo2graph.ConversionWarning, match="raises the opset to 26"):
        assert_matches_xla(lambda x: x.view(np.int32), f32(1, NAN, -NAN), strict=True)


@pytest.mark.filterwarnings("error::hlo2graph.ConversionWarning")
def test_a_search_in_sorted_floats_is_exact_at_the_default_opset():
    assert_matches_xla(jnp.searchsorted, f32(-1, 0, 2, NAN), f32(-NAN, -0.0, 1, NAN, np.inf))


def test_an_opset_that_cannot_do_names_the_lowest_that_can():
    module = as_module(lambda x: x.view(np.int32), f32(1))
    with pytest.raises(hlo2graph.ConversionError, match="lowest opset that works is 26"):
        hlo2graph.convert(module, opset=17, strict=True)


def test_strict_carries_nan_through_a_pool():
    def pool(x):
        return lax.reduce_window(x, -np.inf, lax.max, (2,), (2,), "VALID")

    assert_matches_xla(pool, f32(1, NAN, NAN, 2, 3, 4, -np.inf, -np.inf), strict=True)
    assert "Where" not in op_counts(assert_matches_xla(pool, f32(1, 2)))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_precision(dtype):
    def lost(x, large):
        return (x + large) - large

    inputs = [np.array([0.5, 1.0], dtype), np.array([4096, 4096], dtype)]
    assert_matches_xla(lost, *inputs, rtol=0, atol=0)
    module = as_module(lost, *inputs)
    (kept,) = runners.load(hlo2graph.convert(module, precision="float32"))(inputs)
    assert kept.tolist() == [0.5, 1.0]
    native = hlo2graph.convert(module, precision="native")
    onnx.checker.check_model(native, full_check=True)
    assert op_counts(native).keys() <= {"Add", "Sub"}
    element = native.graph.input[0].type.tensor_type.elem_type
    assert onnx.helper.tensor_dtype_to_np_dtype(element) == dtype


def test_a_narrow_weight_stays_narrow_in_the_file():
    weight = normal(64, 64).astype(ml_dtypes.bfloat16)
    model = assert_matches_xla(lambda x: x @ weight, weight[:2])
    assert model.ByteSize() < 1.2 * weight.nbytes


def test_nodes_say_where_they_came_from():
    program = hlo("""x = f32[2] parameter(0)
        squash.7 = f32[2] tanh(x),
          metadata={op_name="net/tanh" source_file="m.py" source_line=3}""")
    (node,) = hlo2graph.convert(program.encode()).graph.node
    assert (node.name, node.doc_string) == ("squash.7", "tanh m.py:3 (net/tanh)")


def test_outputs_that_repeat_or_are_inputs_or_constants():
    assert_matches_xla(lambda x, unused: (x, x, (y := x + 1), y, np.int32(3)), f32(1), f32(2))


def test_the_file_holds_the_model_that_is_returned(tmp_path):
    module = as_module(lambda x: x @ normal(30, 20).T + normal(30), normal(2, 20))
    hlo2graph.convert(module, tmp_path / "model.onnx")
    assert onnx.load(tmp_path / "model.onnx") == hlo2graph.convert(module)


def test_weights_past_the_limit_go_beside_the_model(tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "PROTO_LIMIT", 1000)
    module = as_module(lambda x: x @ normal(30, 20).T, normal(2, 20))
    hlo2graph.convert(module, tmp_path / "model.onnx", verify=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.onnx", "model.onnx.data"]
    with pytest.raises(hlo2graph.ConversionError, match="give an output path"):
        hlo2graph.convert(module)


def test_a_chain_of_a_hundred_thousand_instructions(tmp_path):
    opcodes = ["add", "xor"] * 50_000
    lines = [f"v{i + 1} = s32[2] {opcode}(v{i}, x)" for i, opcode in enumerate(opcodes)]
    program = hlo("\n".join(["x = s32[2] parameter(0)", "v0 = s32[2] parameter(1)", *lines]))
    hlo2graph.convert(program.encode(), tmp_path / "model.onnx")
    assert op_counts(onnx.load(tmp_path / "model.onnx")) == {"Add": 50_000, "BitwiseXor": 50_000}


def test_every_initializer_is_read():
    """onnxruntime warns of each one that is not."""
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 4"), np.float32)
    graph = hlo2graph.convert(hlo2graph.from_jax(lambda x: jnp.arange(x.shape[0]), spec)).graph
    assert {x.name for x in graph.initializer} <= {x for node in graph.node for x in node.input}
