"""The Fourier transform of any length by matrix products, in O(n log n) steps if it is static."""

from __future__ import annotations

import math
from collections.abc import Callable

from hlo2graph import graph as g
from hlo2graph.graph import Size, Value, sizes
from hlo2graph.graph.expansions.table import expands
from hlo2graph.hlo import dtypes
from hlo2graph.hlo.dtypes import DType

# A stage of length r takes 4r multiply-adds an element, and the step between two stages, whose
# ops each pass over the whole array, as long as about 128 of them.
_STAGE = 32
# A chirp takes two transforms of two to four times the length, as a matrix of this side does.
_LONGEST_PRIME = 512


@expands("FFT")
def fft(real: Value, imag: Value, *, axis: int, inverse: bool) -> list[Value]:
    z, size = real if g.scalar(imag) == 0 else g.Complex(real, imag), real.shape[axis]
    z = g.moveaxis(z, axis, z.rank - 1)
    rows = g.Reshape(z, shape=(sizes.product(z.shape[:-1]), size))
    y = g.Reshape(_transform(rows, 1 if inverse else -1), shape=z.shape)
    y = g.moveaxis(y, z.rank - 1, axis)
    return [part / size if inverse else part for part in (g.Real(y), g.Imag(y))]


def _transform(z: Value, sign: int) -> Value:
    """Of each row of a real or complex matrix, by Cooley and Tukey's split into stages."""
    (count, size), part = z.shape, dtypes.real_part(z.dtype)

    def roots(height: Size, width: Size, whole: Size) -> Value:
        turns = g.unsqueeze(g.Range(size=height), 1) * g.Range(size=width)
        return _on_circle(turns, whole, sign, part)

    *stages, last = _stages(size) if isinstance(size, int) else [size]
    length = size
    for stage in stages:
        rest = length // stage
        grid = g.Reshape(z, shape=(count * (size // length), stage, rest))
        z = _product(g.MatMul, roots(stage, stage, stage), grid) * roots(stage, rest, length)
        length = rest
    z = g.Reshape(z, shape=(count * sizes.product(tuple(stages)), last))
    if isinstance(last, int) and last > _LONGEST_PRIME:
        z = _by_chirp(z, last, sign)
    else:
        z = _product(g.MatMul, z, roots(last, last, last))
    digits = g.Reshape(z, shape=(count, *stages, last))  # the lowest comes first
    return g.grouped(digits, [0], range(len(stages) + 1, 0, -1))


def _stages(size: int) -> list[int]:
    """Factors of about equal size. A large prime comes last."""
    factors = [factor for factor in range(2, math.isqrt(size) + 1) if size % factor == 0]
    if size <= 2 * _STAGE or not factors:
        return [size]
    ideal = math.log(size) / math.ceil(math.log(size, _STAGE))
    first = min(factors, key=lambda factor: abs(math.log(factor) - ideal))
    return sorted([first, *_stages(size // first)])


def _by_chirp(z: Value, size: int, sign: int) -> Value:
    """Bluestein's way: 2jk = j² + k² - (k - j)² makes it a convolution, of any longer length."""
    length, part = 1 << (2 * size - 2).bit_length(), dtypes.real_part(z.dtype)
    places = g.unsqueeze(g.Range(size=length), 0)
    distances = g.Min(places, length - places)
    chirp, kernel = (_on_circle(distances * distances, 2 * size, s, part) for s in (sign, -sign))
    chirp = g.narrow(chirp, 1, 0, size)
    signal = _product(g.Mul, z, chirp)
    signal = g.pad_axis(signal, g.constant(0, signal.dtype), 1, 0, length - size)
    spread = _transform(_transform(signal, -1) * _transform(kernel, -1), 1)
    return g.narrow(spread, 1, 0, size) * _product(g.Mul, chirp, g.constant(1 / length, part))


def _on_circle(turns: Value, whole: Size, sign: int, part: DType) -> Value:
    """exp(sign * 2πi * turns / whole), by the smallest angle, which has the least error."""
    nearest = g.Rem(turns + whole // 2, whole) - whole // 2
    angle = g.cast(nearest, part) * (sign * math.tau) / whole
    return g.Complex(g.Cos(angle), g.Sin(angle))


def _product(times: Callable[[Value, Value], Value], a: Value, b: Value) -> Value:
    """A real operand halves the work."""
    if not dtypes.is_complex(a.dtype):
        return g.Complex(times(a, g.Real(b)), times(a, g.Imag(b)))
    if not dtypes.is_complex(b.dtype):
        return g.Complex(times(g.Real(a), b), times(g.Imag(a), b))
    return times(a, b)
