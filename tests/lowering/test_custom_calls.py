import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hlo2graph
from hlo2graph.lowering import registry
from hlo2graph.parity import runners
from tests.support import as_module, assert_matches_xla, assert_same, op_counts

X = np.linspace(-0.9, 0.9, 12, dtype="f")[[3, 9, 1, 7, 0, 11, 5, 2, 10, 4, 8, 6]].reshape(3, 4)


def call(target, result, operand="f32[3,4]", settings=""):
    return f"""HloModule m
      ENTRY main {{
        x = {operand} parameter(0)
        ROOT y = {result} custom-call(x), custom_call_target="{target}"{settings}
      }}"""


def run(source, *inputs):
    return runners.load(hlo2graph.convert(as_module(source, *inputs)))(list(inputs))


@pytest.mark.parametrize(
    "target", ["Sharding", "SPMDFullToShardShape", "annotate_device_placement", "MoveToHost"]
)
def test_annotations_leave_no_work(target):
    text = call(target, "f32[3,4]")
    assert set(op_counts(hlo2graph.convert(as_module(text)))) <= {"Identity"}
    assert_same(run(text, X), [X])


def test_a_shard_that_is_not_the_whole_is_refused():
    with pytest.raises(hlo2graph.ConversionError, match=r"SPMDFullToShardShape.*several devices"):
        run(call("SPMDFullToShardShape", "f32[3,2]"), X)


@pytest.mark.parametrize("name", ["erf", "tan", "asin", "acos", "sinh", "cosh", "asinh", "atanh"])
def test_special_functions(name):
    expected = np.asarray(getattr(jax.lax, name)(X))
    assert_same(run(call(f"mhlo.{name}", "f32[3,4]"), X), [expected])


@pytest.mark.parametrize("target", ["TopK", "mhlo.topk"])
def test_top_k(target):
    expected = [*map(np.asarray, jax.lax.top_k(X, 2))]
    assert_same(run(call(target, "(f32[3,2], s32[3,2])"), X), expected)


@pytest.mark.parametrize("function", [jax.lax.approx_max_k, jax.lax.approx_min_k])
def test_approximate_top_k(function):
    def search(x, ties):
        unaggregated = function(x, 4, aggregate_to_topk=False, recall_target=0.5)
        return function(x, 5), function(x, 2, 0), unaggregated, function(ties, 1)

    x = np.random.default_rng(0).permutation(3000).astype("f").reshape(3, 1000)
    assert_matches_xla(search, x, np.array([1, 3, 3, 1, 2], "f"))


def test_padding_to_static_and_back():
    text = """HloModule m
      ENTRY main {
        x = f32[3,4] parameter(0)
        n = s32[] parameter(1)
        three = s32[] constant(3)
        cut = f32[3,<=4] custom-call(x, three, n), custom_call_target="SliceToDynamic"
        full = (f32[3,4], s32[], s32[]) custom-call(cut), custom_call_target="PadToStatic"
        ROOT both = tuple(cut, full)
      }"""
    cut, full, *sizes = run(text, X, np.array(2, np.int32))
    assert_same([cut, full[:, :2]], [X[:, :2]] * 2)
    assert (full.shape, sizes) == ((3, 4), [3, 2])


def test_a_shape_assertion_that_must_fail_is_refused_with_its_message():
    like = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b", constraints=["b >= 4"]), "f")
    exported = jax.export.export(jax.jit(jnp.sin))(like)
    assert_matches_xla(exported, dims={"b": 4})
    with pytest.raises(hlo2graph.ConversionError, match=r"b >= 4.*'b' = 2"):
        hlo2graph.convert(exported, dims={"b": 2})


@pytest.mark.parametrize("flags", ["00", "10", "01"])
@pytest.mark.parametrize("kind", ["Nearest", "Bilinear"])
def test_resize_and_its_gradient_match_tensorflow(kind, flags):
    tf = pytest.importorskip("tensorflow")
    kernel = tf.raw_ops.ResizeBilinear if kind == "Bilinear" else tf.raw_ops.ResizeNearestNeighbor
    random = np.random.default_rng(0)
    x, upstream = (random.normal(size=(2, *sides, 3)).astype("f") for sides in [(5, 7), (9, 3)])
    with tf.GradientTape() as tape:
        tape.watch(images := tf.constant(x))
        y = kernel(
            images=images,
            size=[9, 3],
            align_corners=flags == "10",
            half_pixel_centers=flags == "01",
        )
    shapes, config = ["f32[2,9,3,3]", "f32[2,5,7,3]"], f', backend_config="\\"{flags}\\""'
    assert_same(run(call(f"Resize{kind}", *shapes, config), x), [y.numpy()])
    gradient = run(call(f"Resize{kind}Grad", *shapes[::-1], config), upstream)
    assert_same(gradient, [tape.gradient(y, images, tf.constant(upstream)).numpy()])


@pytest.fixture
def register():
    yield functools.partial(hlo2graph.register_custom_call, "my_norm")
    registry.CUSTOM_CALLS.pop("my_norm", None)


def my_norm(x, weight, *, eps):
    return x * weight * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + eps)


def with_my_norm(x):
    like = jax.ShapeDtypeStruct(x.shape, x.dtype)
    return jax.ffi.ffi_call("my_norm", like)(x, x + 1, eps=np.float32(0.25)) * 2


def test_an_unknown_call_names_the_way_out():
    with pytest.raises(hlo2graph.ConversionError, match=r"(?s)my_norm.*register_custom_call"):
        run(with_my_norm, X)


def test_a_registered_function_gets_operands_and_settings(register):
    register(my_norm)
    assert_same(run(with_my_norm, X), [np.asarray(my_norm(X, X + 1, eps=0.25) * 2)])


def test_a_registered_function_keeps_dynamic_sizes(register):
    register(my_norm)
    like = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, n"), "f")
    allowed = [jax.export.DisabledSafetyCheck.custom_call("my_norm")]
    exported = jax.export.export(jax.jit(with_my_norm), disabled_checks=allowed)(like)
    for x in X, X[:1, :3]:
        assert_same(run(exported.serialize(), x), [np.asarray(my_norm(x, x + 1, eps=0.25) * 2)])


def test_a_registered_program(register):
    register(jax.jit(jnp.subtract).lower(X, X).as_text())
    assert_same(run(with_my_norm, X), [np.full_like(X, -2)])


@pytest.mark.parametrize(
    ("replacement", "message"),
    [
        (lambda x, weight, eps: x.T, r"gives \(f32\[4,3\]\), and the call gives \(f32\[3,4\]\)"),
        (lambda x, weight, eps: (x, x), "its replacement gives"),
        (lambda x, weight: x, "unexpected keyword argument 'eps'"),
        (lambda x, weight, eps: with_my_norm(x), "makes the same call"),
        (call("Sharding", "f32[3,4]"), r"takes \(f32\[3,4\]\), and the call takes"),
    ],
)
def test_a_replacement_that_does_not_fit_is_refused(register, replacement, message):
    register(replacement)
    with pytest.raises(hlo2graph.ConversionError, match=message):
        run(with_my_norm, X)


@pytest.mark.parametrize(
    ("target", "result", "settings", "message"),
    [
        ("TopK", "(f32[3,7], s32[3,7])", "", "7 elements cannot be taken from 4"),
        ("TopK", "(f32[3,2], s32[3,2])", ', backend_config="{largest = #a<no>}"', "be read"),
        ("Eigh", "(f32[3,3], f32[3])", ', backend_config="1,1,15,0.1"', "not square"),
        ("lapack_spotrf_ffi", "(f32[3,4], s32[])", "", "does not give uplo"),
        ("lapack_sgeev_ffi", "f32[3]", "", "not Hermitian"),
    ],
)
def test_calls_that_cannot_be_converted_say_why(target, result, settings, message):
    with pytest.raises(hlo2graph.ConversionError, match=message):
        run(call(target, result, settings=settings), X)
