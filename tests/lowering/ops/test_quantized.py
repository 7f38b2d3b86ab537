import numpy as np
import pytest

import hlo2graph
from hlo2graph.parity import runners
from tests.support import as_module, assert_matches_xla, assert_same, op_counts

# Ties at every step, and values beyond every range.
X = np.concatenate([np.arange(-18, 18) * 0.25, [-1e10, -70, 70, 1e4]]).reshape(20, 2)


def round_trip(quantized, expressed="f32"):
    real, stored = f"tensor<20x2x{expressed}>", f"tensor<20x2x!quant.uniform<{quantized}>>"
    return f"""func.func @main(%x: {real}) -> {real} {{
      %q = stablehlo.uniform_quantize %x : ({real}) -> {stored}
      %y = stablehlo.uniform_dequantize %q : ({stored}) -> {real}
      return %y : {real}
    }}"""


@pytest.mark.parametrize(
    "quantized",
    [
        "i8:f32, 0.5",
        "i8:f32, 0.5:-3",
        "i8<-127:127>:f32, 0.5:2",
        "i4:f32, 0.5:1",
        "i8:f32:1, {0.5:-3, 0.1:20}",
    ],
)
def test_signed_bytes_and_less_use_onnx_ops(quantized):
    counts = op_counts(assert_matches_xla(round_trip(quantized), X.astype("f")))
    assert counts["QuantizeLinear"] == counts["DequantizeLinear"] == 1


@pytest.mark.parametrize("quantized", ["i16:f32:1, {0.5:7, 0.1:20}", "i32:f32, 0.5"])
def test_wider_storage(quantized):
    assert_matches_xla(round_trip(quantized), X.astype("f"))


@pytest.mark.parametrize(("width", "expressed"), [(4, 32), (8, 32), (16, 32), (8, 64)])
@pytest.mark.parametrize("zero", [7, 8])
def test_unsigned_storage_follows_the_specification(zero, width, expressed):
    """XLA is no judge here: it clamps unsigned storage as if it were signed, and lacks f64."""
    x = X.astype(f"float{expressed}")
    module = as_module(round_trip(f"u{width}:f{expressed}, 0.5:{zero}", f"f{expressed}"))
    expected = (np.rint(np.clip(x / 0.5 + zero, 0, 2**width - 1)) - zero) * 0.5
    assert_same(runners.load(hlo2graph.convert(module))([x]), [expected])


def test_a_second_quantization_rounds_again():
    """onnxruntime would merge the two into one, with a scale of its own."""
    real = "tensor<20x2xf32>"
    coarse, fine = (f"tensor<20x2x!quant.uniform<i8:f32, {scale}>>" for scale in (2.0, 0.125))
    program = f"""func.func @main(%x: {real}) -> {real} {{
      %p = stablehlo.uniform_quantize %x : ({real}) -> {coarse}
      %y = stablehlo.uniform_dequantize %p : ({coarse}) -> {real}
      %q = stablehlo.uniform_quantize %y : ({real}) -> {fine}
      %z = stablehlo.uniform_dequantize %q : ({fine}) -> {real}
      return %z : {real}
    }}"""
    assert_matches_xla(program, X.astype("f"))
