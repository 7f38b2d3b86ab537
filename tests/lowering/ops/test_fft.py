import flatbuffers
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hlo2graph
from hlo2graph.parity import runners
from tests.support import as_module, assert_matches_xla, assert_same


@pytest.mark.parametrize(
    ("lengths", "dtype"),
    [((1,), "f"), ((2,), "d"), ((7,), "f"), ((16,), "f"), ((5, 6), "d"), ((3, 1, 9), "f")],
    ids=str,
)
def test_all_four_kinds(lengths, dtype):
    def transforms(real, imag):
        z, kinds = jax.lax.complex(real, imag), jax.lax.FftType
        half = z[..., : lengths[-1] // 2 + 1]  # not the spectrum of anything real
        pairs = [(z, kinds.FFT), (z, kinds.IFFT), (real, kinds.RFFT), (half, kinds.IRFFT)]
        return [jax.lax.fft(x, kind, lengths) for x, kind in pairs]

    parts = np.random.default_rng(0).normal(size=(2, 2, *lengths)).astype(dtype)
    assert_matches_xla(transforms, *parts)


@pytest.mark.parametrize(
    ("length", "dtype"), [(67, "f"), (4100, "f"), (521, "d"), (2 * 1031, "f"), (3**9, "f")]
)
def test_long_transforms_of_other_lengths_keep_their_digits(length, dtype):
    def transforms(real, imag):
        return jnp.fft.fft(real, axis=0), jnp.fft.ifft(jax.lax.complex(real, imag), axis=0) * length

    parts = np.random.default_rng(0).normal(size=(2, length, 2)).astype(dtype)
    roundings = 30 * np.finfo(dtype).eps * length**0.5  # of a typical element of the result
    assert assert_matches_xla(transforms, *parts, atol=roundings).ByteSize() < 100_000


def test_a_dynamic_batch():
    x = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 12"), np.float32)
    assert_matches_xla(jax.export.export(jax.jit(lambda x: jnp.fft.irfft(jnp.fft.rfft(x) * 1j)))(x))


# The descriptors are those that jaxlib 0.4.13 writes for the last two of three axes.
@pytest.mark.parametrize(
    ("descriptor", "operand", "result", "function"),
    [
        (
            "1400000000000e0010000800000000000c0007000e00000000000001"
            "0300000004000000020000000100000002000000",
            "c64[2,3,5]",
            "c64[2,3,5]",
            jnp.fft.fft2,
        ),
        (
            "100000000c000c0004000000000008000c0000000300000004000000020000000100000002000000",
            "c64[2,3,5]",
            "c64[2,3,5]",
            jnp.fft.ifft2,
        ),
        (
            "1400000000000e0010000800000006000c0007000e00000000000201"
            "0300000004000000020000000100000002000000",
            "f32[2,3,5]",
            "c64[2,3,3]",
            jnp.fft.rfft2,
        ),
        (
            "100000000c0010000800000007000c000c0000000000000103000000"
            "04000000020000000100000002000000",
            "c64[2,3,3]",
            "f32[2,3,5]",
            lambda x: jnp.fft.irfft2(x, (3, 5)),
        ),
    ],
)
def test_the_retired_ducc_call(descriptor, operand, result, function):
    data, operands = bytes.fromhex(descriptor), "d, x, sizes, sizes, sizes, scale"
    check_ducc("dynamic_ducc_fft", data, operands, operand, result, function)


def check_ducc(target, descriptor, operands, operand, result, function):
    data = list(descriptor)
    module = as_module(f"""HloModule m
      ENTRY main {{
        x = {operand} parameter(0)
        d = u8[{len(data)}] constant({{{str(data)[1:-1]}}})
        sizes = s32[3] constant({{2, 3, 5}})
        scale = f64[1] constant({{1}})
        ROOT y = {result} custom-call({operands}), custom_call_target="{target}"
      }}""")
    shape = module.inputs[0].shape
    real, imag = np.random.default_rng(0).normal(size=(2, *shape.dims))
    x = (real + 1j * imag if shape.dtype.kind == "c" else real).astype(shape.dtype)
    assert_same(runners.load(hlo2graph.convert(module))([x]), [np.asarray(function(x))])


@pytest.mark.parametrize("forward", [True, False])
def test_the_older_static_ducc_call(forward):
    builder = flatbuffers.Builder()
    shape, axes = map(builder.CreateNumpyVector, [np.uint64([2, 3, 5]), np.uint32([1, 2])])
    builder.StartObject(8)  # dtype, kind, shape, two strides, axes, forward, scale
    builder.PrependUOffsetTRelativeSlot(2, shape, 0)
    builder.PrependUOffsetTRelativeSlot(5, axes, 0)
    builder.PrependBoolSlot(6, forward, False)
    builder.Finish(builder.EndObject())
    function = jnp.fft.fft2 if forward else jnp.fft.ifft2
    check_ducc("ducc_fft", builder.Output(), "d, x", "c64[2,3,5]", "c64[2,3,5]", function)
