import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hlo2graph
from hlo2graph.parity import runners
from tests.support import as_module, assert_matches_xla, op_counts

ALMOST_FULL = 2**64 - 2  # a counter that carries after two blocks


def generators(algorithm, words, results):
    lines = [
        f"r{i} = (u64[{words}], {result}) rng-bit-generator(state), algorithm=rng_{algorithm}"
        for i, result in enumerate(results)
    ]
    names = ", ".join(f"r{i}" for i in range(len(results)))
    body = "\n".join([f"state = u64[{words}] parameter(0)", *lines, f"ROOT all = tuple({names})"])
    return f"HloModule m\nENTRY main {{\n{body}\n}}"


@pytest.mark.parametrize(
    ("algorithm", "words"), [("three_fry", 2), ("philox", 2), ("philox", 3), ("default", 2)]
)
def test_bits_and_next_state_are_exact(algorithm, words):
    results = ["u32[]", "u32[3,4,2]", "u32[3,5,5]", "u32[0,3]", "u8[7]", "u16[2,3]", "u64[3,3]"]
    state = np.array([0xDEADBEEF12345678, ALMOST_FULL, 5][:words], np.uint64)
    assert_matches_xla(generators(algorithm, words, results), state)


@pytest.mark.parametrize("algorithm", ["THREE_FRY", "PHILOX"])
@pytest.mark.parametrize("dtype", ["i8", "i64", "f32"])
def test_other_types_have_the_same_bits(algorithm, dtype):
    """XLA gives unsigned integers whatever is declared, so the program ends in those."""
    drawn, bits = f"tensor<5x{dtype}>", f"tensor<5xui{dtype[1:]}>"
    assert_matches_xla(
        f"""func.func @main(%s: tensor<2xui64>) -> {bits} {{
          %0:2 = stablehlo.rng_bit_generator %s, algorithm = {algorithm}
            : (tensor<2xui64>) -> (tensor<2xui64>, {drawn})
          %1 = stablehlo.bitcast_convert %0#1 : ({drawn}) -> {bits}
          return %1 : {bits}
        }}""",
        np.array([7, 9], np.uint64),
    )


@pytest.mark.parametrize("algorithm", ["RNG_THREE_FRY", "RNG_PHILOX"])
def test_a_dynamic_shape_pairs_the_axis_that_its_sizes_choose(algorithm):
    def draw(key, like):
        kind = getattr(jax.lax.RandomAlgorithm, algorithm)
        return jax.lax.rng_bit_generator(key, like.shape, algorithm=kind)

    key = np.array([1, 2, 3, 4], np.uint32)
    like = jax.ShapeDtypeStruct(jax.export.symbolic_shape("a, 5, b"), np.float32)
    run = runners.load(hlo2graph.convert(jax.export.export(jax.jit(draw))(key, like)))
    for shape in [(2, 5, 4), (3, 5, 4), (3, 5, 3), (7, 5, 7), (1, 5, 9)]:
        inputs = [key, np.zeros(shape, np.float32)]
        for got, want in zip(run(inputs), draw(*inputs), strict=True):
            np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("impl", ["threefry2x32", "rbg"])
def test_dropout_and_sampling_match(impl):
    def sample(seed, x):
        a, b, c = jax.random.split(jax.random.key(seed, impl=impl), 3)
        kept = jnp.where(jax.random.bernoulli(a, 0.7, x.shape), x / 0.7, 0)
        return kept, jax.random.categorical(b, x), jax.random.normal(c, (5,))

    assert_matches_xla(sample, np.int32(42), np.linspace(-1, 1, 24, dtype="f").reshape(4, 6))


def test_the_threefry_call_of_a_gpu_export():
    def draw(key):
        return jax.random.bits(jax.random.wrap_key_data(key), (3, 5))

    key = np.array([1, 2], np.uint32)
    with jax.threefry_partitionable(False), jax._src.config.threefry_gpu_kernel_lowering(True):
        text = jax.jit(draw).trace(key).lower(lowering_platforms=("cuda",)).as_text()
        expected = draw(key)
    assert "cu_threefry2x32" in text
    (got,) = runners.load(hlo2graph.convert(as_module(text)))([key])
    np.testing.assert_array_equal(got, expected)


def stateful(dtype, a, b, distribution):
    module = as_module(f"""HloModule m
      ENTRY main {{
        a = {dtype}[] constant({a})
        b = {dtype}[] constant({b})
        x = {dtype}[20000] rng(a, b), distribution=rng_{distribution}
        y = {dtype}[20000] rng(a, b), distribution=rng_{distribution}
        ROOT both = tuple(x, y)
      }}""")
    model = hlo2graph.convert(module)
    assert op_counts(model)[f"Random{distribution.title()}"] == 2
    run = runners.load(model)
    (x, y), (again, _) = run([]), run([])
    assert not np.array_equal(x, y)
    assert not np.array_equal(x, again)
    return x


@pytest.mark.parametrize("dtype", ["bf16", "f16", "f32", "f64"])
def test_stateful_uniform_floats_stay_below_the_end(dtype):
    x = stateful(dtype, 1, 3, "uniform").astype(float)
    assert 1 <= x.min() < 1.02 < 2.97 < x.max() < 3
    assert x.mean() == pytest.approx(2, abs=0.05)


def test_stateful_normal():
    x = stateful("f32", 5, 2, "normal")
    assert (x.mean(), x.std()) == pytest.approx((5, 2), abs=0.12)


@pytest.mark.parametrize(("dtype", "low"), [("s8", -2), ("u32", 2**32 - 6), ("s64", -(2**62))])
def test_stateful_integers_are_uniform(dtype, low):
    values, counts = np.unique(stateful(dtype, low, low + 5, "uniform"), return_counts=True)
    assert values.tolist() == list(range(low, low + 5))
    assert counts == pytest.approx([4000] * 5, abs=450)


def test_stateful_numbers_of_a_dynamic_size():
    text = """func.func @main(%size: tensor<1xi64>) -> tensor<?xf32> {
      %low = stablehlo.constant dense<1.0> : tensor<f32>
      %high = stablehlo.constant dense<3.0> : tensor<f32>
      %x = stablehlo.rng %low, %high, %size, distribution = UNIFORM
        : (tensor<f32>, tensor<f32>, tensor<1xi64>) -> tensor<?xf32>
      return %x : tensor<?xf32>
    }"""
    run = runners.load(hlo2graph.convert(as_module(text)))
    for size in (500, 900):
        (x,) = run([np.int64([size])])
        assert x.shape == (size,)
        assert 1 <= x.min() < 1.1 < 2.9 < x.max() < 3


def test_the_hidden_state_differs_at_each_run():
    text = "HloModule m\nENTRY main { ROOT s = u64[2] rng-get-and-update-state(), delta=4 }"
    run = runners.load(hlo2graph.convert(as_module(text)))
    assert not np.array_equal(run([])[0], run([])[0])


@pytest.mark.parametrize(("source", "bits", "target"), [(32, 32, 32), (32, 32, 8), (64, 64, 64)])
def test_stochastic_convert(source, bits, target):
    random = np.random.default_rng(0)
    edges = [0, -0.0, 127.5, -127.5, -128, 126.9, 1e30, -1e30, np.inf, -np.inf]
    x = np.concatenate([random.normal(0, 50, 90), edges]).astype(f"float{source}")
    assert_matches_xla(
        f"""HloModule m
        ENTRY main {{
          x = f{source}[100] parameter(0)
          r = u{bits}[100] parameter(1)
          ROOT y = s{target}[100] stochastic-convert(x, r)
        }}""",
        x,
        random.integers(0, 2**bits, 100, dtype=f"uint{bits}"),
    )
