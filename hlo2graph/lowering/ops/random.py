"""Random numbers: XLA's counter-based generators bit for bit, and its stateful ones in kind."""

from __future__ import annotations

from collections.abc import Sequence

from hlo2graph import graph as g
from hlo2graph.errors import ConversionError
from hlo2graph.graph import Value, sizes
from hlo2graph.graph.sizes import Size, Sizes
from hlo2graph.hlo import Instruction, dtypes
from hlo2graph.hlo.dtypes import F32, F64, S32, U32, U64
from hlo2graph.lowering.registry import lowers, lowers_custom_call, result_shape, result_sizes

# Both ciphers are from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3".
_THREEFRY_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_THREEFRY_PARITY = 0x1BD11BDA
_PHILOX_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_PHILOX_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)


@lowers("rng-bit-generator", "dynamic-rng-bit-generator")
def rng_bit_generator(
    op: Instruction, state: Value, shape: Value | None = None, *, algorithm: str
) -> tuple[Value, Value]:
    dims = result_sizes(op, 1) if shape is None else g.to_sizes(shape)
    dtype = result_shape(op, 1).dtype
    if state.shape not in [(2,), (3,)] or dtypes.bits(state.dtype) != 64:
        raise ValueError("its state must be two or three 64-bit integers")
    if not (dtypes.is_integer(dtype) or dtypes.is_float(dtype)):
        raise ValueError("it gives only integers and floats")
    key, *counter = (g.pick(g.cast(state, U64), 0, i) for i in range(*sizes.static(state.shape)))
    generate = _threefry_bits if algorithm == "THREE_FRY" else _philox_bits  # the CPU's default
    bits, counter = generate(key, counter, dims, wide=dtypes.bits(dtype) == 64)
    if dtypes.is_float(dtype):
        bits = g.BitCast(
            g.cast(bits, dtypes.integer(dtypes.bits(dtype), signed=False)), dtype=dtype
        )
    return g.cast(g.stack([key, *counter], 0), state.dtype), g.cast(bits, dtype)


@lowers_custom_call(
    "cu_threefry2x32", "cu_threefry2x32_ffi", "hip_threefry2x32", "hip_threefry2x32_ffi"
)
def gpu_threefry(op: Instruction, *operands: Value) -> tuple[Value, Value]:
    return _threefry(operands[-4:-2], operands[-2:])  # a dynamic call starts with its length


def _threefry_bits(
    key: Value, counter: list[Value], shape: Sizes, *, wide: bool
) -> tuple[Value, list[Value]]:
    def blocks(count: Size) -> tuple[tuple[Value, Value], list[Value]]:
        words = _threefry(_halves(key), _halves(counter[0] + g.positions([count], 0, U64)))
        return words, [counter[0] + count, *counter[1:]]

    if wide:
        words, following = blocks(sizes.product(shape))
        return g.Reshape(_joined(*words), shape=shape), following
    outer, size, inner = _around_paired_axis(shape or (1,))
    pairs = (size + 1) // 2
    words, following = blocks(outer * pairs * inner)
    bits = g.stack([g.Reshape(word, shape=(outer, pairs, inner)) for word in words], 2)
    bits = g.narrow(g.Reshape(bits, shape=(outer, 2 * pairs, inner)), 1, 0, size)
    return g.Reshape(bits, shape=shape), following


def _around_paired_axis(shape: Sizes) -> Sizes:
    """A block's two words are neighbours along the first even axis, or else the longest.

    Gives the number of elements before that axis, its size, and the number after it.
    """
    best, chosen = g.from_sizes(-1), g.from_sizes([1, 1, 1])
    for axis, size in enumerate(shape):
        claim = g.Where(g.Equal(g.from_sizes(size % 2), 0), 1 << 62, g.from_sizes(size))
        parts = g.from_sizes([sizes.product(shape[:axis]), size, sizes.product(shape[axis + 1 :])])
        best, chosen = g.Max(best, claim), g.Where(claim > best, parts, chosen)
    return g.to_sizes(chosen)


def _threefry(key: Sequence[Value], block: Sequence[Value]) -> tuple[Value, Value]:
    """Threefry-2x32 with 20 rounds."""
    keys = (*key, key[0] ^ key[1] ^ _THREEFRY_PARITY)
    a, b = block[0] + keys[0], block[1] + keys[1]
    for step in range(1, 6):
        for rotation in _THREEFRY_ROTATIONS[(step - 1) % 2]:
            a = a + b
            b = ((b << rotation) | (b >> (32 - rotation))) ^ a
        a, b = a + keys[step % 3], b + (keys[(step + 1) % 3] + step)
    return a, b


def _philox_bits(
    key: Value, counter: list[Value], shape: Sizes, *, wide: bool
) -> tuple[Value, list[Value]]:
    low, high = [*counter, key][:2]  # the key is the high half of a counter that has none

    def advanced(steps: Value) -> list[Value]:
        return [low + steps, high + g.cast(low + steps < low, U64)]

    count, per_block = sizes.product(shape), 2 if wide else 4
    blocks = (count + per_block - 1) // per_block
    counters = advanced(g.positions([blocks], 0, U64))
    words = _philox(_halves(key), [word for half in counters for word in _halves(half)])
    if wide:
        words = [_joined(*words[:2]), _joined(*words[2:])]
    bits = g.narrow(g.Reshape(g.stack(words, 1), shape=[blocks * per_block]), 0, 0, count)
    following = advanced(g.cast(g.from_sizes(blocks), U64))
    return g.Reshape(bits, shape=shape), following[: len(counter)]


def _philox(key: Sequence[Value], block: list[Value]) -> list[Value]:
    """Philox-4x32 with 10 rounds."""
    for _ in range(10):
        low0, high0 = _halves(g.cast(block[0], U64) * _PHILOX_MULTIPLIERS[0])
        low1, high1 = _halves(g.cast(block[2], U64) * _PHILOX_MULTIPLIERS[1])
        block = [high1 ^ block[1] ^ key[0], low1, high0 ^ block[3] ^ key[1], low0]
        key = [word + step for word, step in zip(key, _PHILOX_KEY_STEPS, strict=True)]
    return block


def _halves(x: Value) -> tuple[Value, Value]:
    return g.cast(x, U32), g.cast(x >> 32, U32)


def _joined(low: Value, high: Value) -> Value:
    return g.cast(low, U64) | (g.cast(high, U64) << 32)


@lowers("rng")
def rng(
    op: Instruction, a: Value, b: Value, shape: Value | None = None, *, distribution: str
) -> Value:
    """Uniform in [a, b), or normal with the mean a and the standard deviation b."""
    dims = result_sizes(op) if shape is None else g.to_sizes(shape)
    if distribution == "UNIFORM" and not dtypes.is_float(a.dtype):
        span = g.Max(g.cast(b, U64) - g.cast(a, U64), 1)
        return g.cast(g.cast(a, U64) + g.Rem(_fresh_bits(dims), span), a.dtype)
    wide = F64 if a.dtype == F64 else F32
    first, second = g.cast(a, wide), g.cast(b, wide)
    if distribution == "NORMAL":
        return g.cast(first + second * g.RandomNormal(shape=dims, dtype=wide), a.dtype)
    x = g.cast(first + (second - first) * g.RandomUniform(shape=dims, dtype=wide), a.dtype)
    return g.Where(x >= b, a, x)  # rounding may reach the open end


@lowers("rng-get-and-update-state")
def rng_state(op: Instruction, *, delta: int) -> Value:
    """XLA's hidden counter, which makes each run of `rng` differ. A graph keeps no state."""
    return _fresh_bits(result_sizes(op))


def _fresh_bits(shape: Sizes) -> Value:
    pieces = g.cast(g.RandomUniform(shape=(4, *shape), dtype=F32) * (1 << 16), S32)
    a, b, c, d = (g.cast(g.pick(pieces, 0, i), U32) for i in range(4))
    return _joined(a | (b << 16), c | (d << 16))


@lowers("stochastic-convert")
def stochastic_convert(op: Instruction, x: Value, random: Value) -> Value:
    """The magnitude rounds up where `random`, read as a fraction, is below its own fraction."""
    dtype = result_shape(op).dtype
    if not dtypes.is_signed(dtype):
        raise ConversionError(
            "XLA defines it only for a signed integer result", fix="use a plain convert"
        )
    x = g.cast(x, F64 if x.dtype == F64 else F32)
    lowest, highest = dtypes.limits(dtype)
    magnitude = g.Where(g.Abs(x) < float(-lowest), g.Abs(x), 0)
    whole = g.Floor(magnitude)
    fraction = g.cast((magnitude - whole) * 2.0 ** dtypes.bits(random.dtype), random.dtype)
    rounded = g.cast(whole, dtype) + g.cast(random < fraction, dtype)
    signed = g.Where(x < 0, -rounded, rounded)
    return g.Where(x >= float(highest), highest, g.Where(x <= float(lowest), lowest, signed))
