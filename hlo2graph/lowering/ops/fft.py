"""The four Fourier transforms, over the last axes, each as one complex transform an axis."""

from __future__ import annotations

import struct
from collections.abc import Sequence

from hlo2graph import graph as g
from hlo2graph.graph import Value
from hlo2graph.graph.sizes import Size
from hlo2graph.hlo import Instruction, dtypes
from hlo2graph.lowering.registry import lowers, lowers_custom_call, result_shape


@lowers("fft")
def fft(op: Instruction, x: Value, *, fft_type: str, fft_length: Sequence[Size]) -> Value:
    if not 0 < len(fft_length) <= x.rank:
        raise ValueError(f"it transforms {len(fft_length)} of {x.rank} dimensions")
    *leading, last = range(x.rank - len(fft_length), x.rank)
    length = fft_length[-1]
    if 0 in x.shape or length == 0:
        declared = result_shape(op)
        size = declared.dims[-1] if isinstance(declared.dims[-1], int) else x.shape[-1]
        return g.full((*x.shape[:-1], size), 0, declared.dtype)
    if fft_type == "RFFT":
        half = g.narrow(_transform(x, [last], inverse=False), last, 0, length // 2 + 1)
        return _transform(half, leading, inverse=False)
    if fft_type == "IRFFT":
        half = _transform(x, leading, inverse=True)
        mirror = g.Flip(g.narrow(half, last, 1, (length + 1) // 2), axes=[last])
        whole = g.Concat(half, g.Complex(g.Real(mirror), -g.Imag(mirror)), axis=last)
        return g.Real(_transform(whole, [last], inverse=True))
    return _transform(x, [*leading, last], inverse=fft_type == "IFFT")


def _transform(x: Value, axes: Sequence[int], *, inverse: bool) -> Value:
    for axis in axes:
        x = g.Complex(*g.FFT(g.Real(x), g.Imag(x), axis=axis, inverse=inverse))
    return x


@lowers_custom_call("ducc_fft", "dynamic_ducc_fft")
def ducc_fft(op: Instruction, descriptor: Value, x: Value, *layout: Value) -> Value:
    """JAX's former call on the CPU. The dynamic one adds a shape, two strides and a scale."""
    if descriptor.const is None:
        raise ValueError("its descriptor is not a constant")
    count, forward = _read_descriptor(descriptor.const.tobytes(), 3 if layout else 5)
    lengths, declared = list(x.shape[x.rank - count :]), result_shape(op)
    if not dtypes.is_complex(x.dtype):
        fft_type = "RFFT"
    elif dtypes.is_complex(declared.dtype):
        fft_type = "FFT" if forward else "IFFT"
    else:
        fft_type, size = "IRFFT", declared.dims[-1]
        lengths[-1] = size if isinstance(size, int) else g.to_sizes(layout[0])[-1]
    return fft(op, x, fft_type=fft_type, fft_length=lengths)


def _read_descriptor(data: bytes, axes_field: int) -> tuple[int, bool]:
    """The number of axes, and the direction that follows them, in a FlatBuffers table."""

    def number(code: str, offset: int) -> int:
        return int(struct.unpack_from(f"<{code}", data, offset)[0])

    def field(index: int) -> int:
        """Where a field is in the table; 0 if it is left out."""
        return number("H", fields + entry) if (entry := 4 + 2 * index) < number("H", fields) else 0

    try:
        table = number("I", 0)
        fields = table - number("i", table)
        axes, forward = table + field(axes_field), field(axes_field + 1)
        return number("I", axes + number("I", axes)), bool(forward and number("B", table + forward))
    except struct.error as error:
        raise ValueError("its descriptor is cut off") from error
