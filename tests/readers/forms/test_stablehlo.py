"""StableHLO in its forms: what the reader makes of it, judged by XLA on the original."""

import io

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax._src.interpreters import mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo as dialect

import hlo2graph
from hlo2graph import ConversionError, hlo
from hlo2graph.parity import runners
from hlo2graph.readers.forms import stablehlo
from tests.support import assert_matches_xla

F = "tensor<f32>"
V = "tensor<4xf32>"
ADD = (
    f"func.func @main(%x: {V}) -> {V} {{\n  %y = stablehlo.add %x, %x : {V}\n  return %y : {V}\n}}"
)


def function(arguments, result, body, name="main"):
    listed = ", ".join(f"%{chr(97 + i)}: {type_}" for i, type_ in enumerate(arguments))
    return f"func.func @{name}({listed}) -> {result} {{\n{body}\nreturn %r : {result}\n}}\n"


def instructions(module):
    return [op for computation in module.computations for op in computation.instructions]


def only(module, opcode):
    (found,) = [op for op in instructions(module) if op.opcode == opcode]
    return found


def run(source, *inputs):
    return runners.load(hlo2graph.convert(source.encode(), to="onnx"))(list(inputs))


def serialized(text, version=None):
    with mlir.make_ir_context():
        module = ir.Module.parse(text)
        if version:
            return dialect.serialize_portable_artifact(module, version)
        module.operation.write_bytecode(stream := io.BytesIO())
        return stream.getvalue()


@pytest.mark.parametrize(
    ("make", "form"),
    [
        (str.encode, "StableHLO text"),
        (lambda text: text.replace("stablehlo", "mhlo").encode(), "StableHLO text"),
        (serialized, "StableHLO bytecode"),
        (lambda text: serialized(text, "1.0.0"), "StableHLO portable artifact"),
    ],
)
def test_forms(make, form):
    assert stablehlo.read(make(ADD)).form == form
    assert_matches_xla(make(ADD))


def test_entry_is_main_or_the_one_asked_for():
    text = ADD + function([V], V, f"%r = stablehlo.negate %a : {V}", "other")
    assert stablehlo.read(text).entry.root.opcode == "add"
    assert_matches_xla(text, entry="other")
    assert stablehlo.read(ADD.replace("main", "forward")).entry.name == "forward"
    with pytest.raises(ConversionError, match="--entry: 'forward', 'other'"):
        stablehlo.read(text.replace("main", "forward"))


@pytest.mark.parametrize(
    "dtype",
    [
        np.bool_,
        np.int8,
        np.uint64,
        np.float16,
        np.float64,
        np.complex64,
        np.complex128,
        ml_dtypes.bfloat16,
        ml_dtypes.float8_e4m3fn,
        ml_dtypes.int4,
        ml_dtypes.uint2,
    ],
)
@pytest.mark.parametrize("size", [0, 1, 7, 300])  # MLIR prints the last in hexadecimal
def test_constants_keep_their_bits(dtype, size, embedded):
    value = np.random.default_rng(0).normal(0, 3, (size, 2)).astype(np.float32)
    if np.dtype(dtype).name.startswith(("float", "bfloat", "complex")):
        value[:1] = np.nan, -0.0
        value = (value + 1j * value[::-1] if np.dtype(dtype).kind == "c" else value).astype(dtype)
    else:
        value = value.astype(np.int64).astype(dtype)
    with jax.enable_x64():
        text = jax.jit(lambda: value).lower().as_text()
    read = only(stablehlo.read(text), "constant").attributes["value"]
    assert read.dtype == value.dtype
    assert read.tobytes() == value.tobytes()


def test_a_splat_stays_one_element():
    big = "tensor<50000x50000xbf16>"
    module = stablehlo.read(function([], big, f"%r = stablehlo.constant dense<1.5> : {big}"))
    value = module.entry.root.attributes["value"]
    assert (value.shape, value.strides, value[7, 9]) == ((50000, 50000), (0, 0), 1.5)


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_large_constants_of_bytecode_are_not_copied(dtype, embedded):
    values = np.random.default_rng(0).random((3, 2**17)).astype(dtype)
    values[2, :100] = values[1, :100]  # the search finds the wrong one of these first
    source = serialized(jax.jit(lambda: tuple(values)).lower().as_text(), "1.0.0")
    read = [op.attributes["value"] for op in stablehlo.read(source).entry.root.operands]
    np.testing.assert_array_equal(read, values)
    assert np.shares_memory(read[0], np.frombuffer(source, np.uint8))


def test_resource_blobs():
    text = function(
        [], "tensor<2xi32>", "%r = stablehlo.constant dense_resource<w> : tensor<2xi32>"
    )
    blob = '{-# dialect_resources: { builtin: { w: "0x040000000100000002000000" } } #-}'
    for form in (text + blob, serialized(text + blob)):
        assert stablehlo.read(form).entry.root.attributes["value"].tolist() == [1, 2]
    with pytest.raises(ConversionError, match="holds 4 bytes"):
        stablehlo.read(text + blob.replace("02000000", ""))
    for lost in (text, text.replace("<w>", "<__elided__>")):
        assert isinstance(stablehlo.read(lost).entry.root.attributes["value"], hlo.Elided)
        with pytest.raises(ConversionError, match="elided"):
            hlo2graph.convert(lost.encode(), to="onnx")


def test_regions_take_what_they_capture():
    text = f"""
    func.func @main(%x: {V}, %y: {V}, %p: tensor<i1>) -> {V} {{
      %zero = stablehlo.constant dense<0> : tensor<i32>
      %one = stablehlo.constant dense<1> : tensor<i32>
      %three = stablehlo.constant dense<3> : tensor<i32>
      %r:2 = stablehlo.while(%i = %zero, %sum = %x) : tensor<i32>, {V}
      cond {{
        %go = stablehlo.compare LT, %i, %three : (tensor<i32>, tensor<i32>) -> tensor<i1>
        stablehlo.return %go : tensor<i1>
      }} do {{
        %next = "stablehlo.if"(%p) ({{
          %more = stablehlo.add %sum, %y : {V}
          stablehlo.return %more : {V}
        }}, {{
          stablehlo.return %x : {V}
        }}) : (tensor<i1>) -> {V}
        %j = stablehlo.add %i, %one : tensor<i32>
        stablehlo.return %j, %next : tensor<i32>, {V}
      }}
      return %r#1 : {V}
    }}"""
    for computation in stablehlo.read(text).computations:
        assert {x for op in computation.instructions for x in op.operands} <= {
            *computation.instructions
        }
    x = np.arange(4, dtype=np.float32)
    for taken in (True, False):
        assert_matches_xla(text, x, x + 5, np.array(taken))


def test_a_loop_of_jumps():
    text = f"""
    func.func @main(%x: {F}) -> {F} {{
      %limit = arith.constant dense<100.0> : {F}
      cf.br ^test(%x : {F})
    ^test(%a: {F}):
      %twice = stablehlo.add %a, %a : {F}
      %go = stablehlo.compare LT, %a, %limit : ({F}, {F}) -> tensor<i1>
      %bit = tensor.extract %go[] : tensor<i1>
      cf.cond_br %bit, ^body(%twice : {F}), ^done(%a : {F})
    ^body(%b: {F}):
      cf.br ^test(%b : {F})
    ^done(%c: {F}):
      %r = stablehlo.add %c, %twice : {F}
      return %r : {F}
    }}"""
    assert run(text, np.float32(3))[0] == 192 + 384
    with pytest.raises(ConversionError, match="foreign dialect 'cf'"):
        stablehlo.read(text.replace(f"cf.br ^test(%b : {F})", f"cf.br ^done(%b : {F})"))


def test_a_reducer_may_be_wider_than_its_operand():
    body = """%z = stablehlo.constant dense<0> : tensor<i8>
    %r = "stablehlo.reduce"(%a, %z) ({ ^b(%x: tensor<i32>, %y: tensor<i32>):
      %s = stablehlo.add %x, %y : tensor<i32>
      stablehlo.return %s : tensor<i32>
    }) {dimensions = array<i64: 0>} : (tensor<3xi8>, tensor<i8>) -> tensor<i32>"""
    assert run(function(["tensor<3xi8>"], "tensor<i32>", body), np.full(3, 100, np.int8))[0] == 300


@pytest.mark.parametrize("name", ["lgamma", "digamma", "asinh", "erf_inv", "bessel_i1e", "erfc"])
def test_chlo_with_a_dynamic_shape(name):
    t = "tensor<?x3xf32>"
    x = np.linspace(0.05, 0.95, 6, dtype=np.float32).reshape(2, 3)
    (got,) = run(function([t], t, f"%r = chlo.{name} %a : {t} -> {t}"), x)
    np.testing.assert_allclose(got, getattr(jax.lax, name)(x), rtol=1e-4, atol=1e-5)


def test_chlo_broadcasts_dynamic_shapes():
    types = ["tensor<?x?xf32>", "tensor<?xf32>"]
    body = f"%r = chlo.broadcast_subtract %a, %b : ({', '.join(types)}) -> {types[0]}"
    for left, right in [((2, 3), (3,)), ((2, 1), (4,)), ((2, 3), (1,))]:
        x, y = (np.random.default_rng(0).random(s, np.float32) for s in (left, right))
        np.testing.assert_array_equal(run(function(types, types[0], body), x, y)[0], x - y)


@pytest.mark.parametrize(
    "line",
    [
        f"chlo.erf %a : {V} -> {V}",
        f"stablehlo.custom_call @mhlo.erf(%a) {{mhlo.attributes = {{}}}} : ({V}) -> {V}",
        f'stablehlo.composite "chlo.erf" %a {{decomposition = @other}} : ({V}) -> {V}',
    ],
)
def test_erf_stays_whole(line):
    other = function([V], V, f"%r = chlo.erf %a : {V} -> {V}", "other")
    assert stablehlo.read(function([V], V, f"%r = {line}") + other).entry.root.opcode == "erf"


@pytest.mark.parametrize(
    "line", [f"mhlo.sinh %a : {V}", f"stablehlo.custom_call @mhlo.sinh(%a) : ({V}) -> {V}"]
)
def test_mhlo_functions_are_expanded(line):
    x = np.linspace(-2, 2, 4, dtype=np.float32)
    np.testing.assert_allclose(run(function([V], V, f"%r = {line}"), x)[0], np.sinh(x), rtol=1e-5)


def _type(shape, element="f32"):
    return f"tensor<{''.join(f'{size}x' for size in shape)}{element}>"


@pytest.mark.parametrize("equation", ["bij,bjk->kbi", "abc,cde->da", "abc,def->fa"])
def test_einsum(equation):
    x, y = (np.random.default_rng(0).random(s, np.float32) for s in [(3, 2, 3), (3, 3, 4)])
    want = np.einsum(equation, x, y)
    *types, result = map(_type, (x.shape, y.shape, want.shape))
    body = f'%r = stablehlo.einsum %a, %b, config = "{equation}" : ({", ".join(types)}) -> {result}'
    np.testing.assert_allclose(run(function(types, result, body), x, y)[0], want, rtol=1e-5)


def test_torch_index_select():
    x, at = np.arange(48, dtype=np.float32).reshape(2, 3, 4, 2), np.int32([[3, 0], [1, 1]])
    want = np.stack([x[i][:, at[i]] for i in range(2)])
    types, result = [_type(x.shape), _type(at.shape, "i32")], _type(want.shape)
    body = '%r = "stablehlo.torch_index_select"(%a, %b) {dim = 2, batch_dims = 1}'
    text = function(types, result, f"{body} : ({', '.join(types)}) -> {result}")
    np.testing.assert_array_equal(run(text, x, at)[0], want)


def test_lists_in_the_syntax_of_2023():
    body = """%r = "stablehlo.slice"(%a) {start_indices = dense<1> : tensor<2xi64>,
      limit_indices = dense<[2, 3]> : tensor<2xi64>, strides = dense<1> : tensor<2xi64>}
      : (tensor<3x3xf32>) -> tensor<1x2xf32>"""
    assert_matches_xla(function(["tensor<3x3xf32>"], "tensor<1x2xf32>", body))


def test_quantized_ops_round_to_their_grid():
    q, wide = (f"tensor<4x!quant.uniform<i8<-100:100>:f32, {s}>>" for s in ("0.5:3", "2.0"))
    body = f"""%q = stablehlo.uniform_quantize %a : ({V}) -> {q}
    %s = stablehlo.add %q, %q : ({q}, {q}) -> {wide}
    %r = stablehlo.uniform_dequantize %s : ({wide}) -> {V}"""
    x = np.float32([0.3, -7.6, 1.6, 90])
    stored = np.clip(np.round(x / 0.5 + 3), -100, 100)
    want = np.round((stored - 3) / 2) * 2
    np.testing.assert_array_equal(run(function([V], V, body), x)[0], want)


def test_per_axis_quantized_constant():
    q, t = "tensor<2x2x!quant.uniform<u8:f32:1, {0.1:1, 0.25}>>", "tensor<2x2xf32>"
    body = f"""%q = stablehlo.constant() {{value = dense<[[1, 2], [-55, 4]]> : tensor<2x2xi8>}}
      : () -> {q}
    %r = stablehlo.uniform_dequantize %q : ({q}) -> {t}"""
    np.testing.assert_allclose(run(function([], t, body))[0], [[0, 0.5], [20, 1]], rtol=1e-6)


GROUPS = "replica_groups = dense<[[0]]> : tensor<1x1xi64>"


@pytest.mark.parametrize(
    "body",
    [
        f'%r = "stablehlo.cross-replica-sum"(%a) {{{GROUPS}}} : ({V}) -> {V}',
        f"""%f = "stablehlo.async_start"(%a) ({{ ^b(%x: {V}):
          %y = "stablehlo.all_gather"(%x) {{all_gather_dim = 0, {GROUPS}}} : ({V}) -> {V}
          stablehlo.return %y : {V} }}) : ({V}) -> !stablehlo.future<{V}>
        %r = "stablehlo.async_done"(%f) : (!stablehlo.future<{V}>) -> {V}""",
        f"""%r = "mhlo.fusion"(%a) ({{ ^b(%x: {V}):
          %y = mhlo.abs %x : {V}
          mhlo.return %y : {V} }}) {{fusion_kind = #mhlo<fusion_kind kLoop>}} : ({V}) -> {V}""",
        f"%r, %i = mhlo.topk(%a, k = 4, largest = false) : {V} -> ({V}, tensor<4xi32>)",
        f"""%r, %i = stablehlo.custom_call @mhlo.topk(%a) {{mhlo.version = 1,
          mhlo.attributes = {{k = 4, largest = true}}}} : ({V}) -> ({V}, tensor<4xi32>)""",
        f"%t = stablehlo.create_token : !stablehlo.token %r = mhlo.copy %a : {V}",
    ],
    ids=["cross-replica-sum", "async", "fusion", "topk", "topk call", "token"],
)
def test_rare_ops(body):
    assert_matches_xla(function([V], V, body))


def test_bounded_dimension():
    bounded = "tensor<?xf32, #stablehlo.bounds<4>>"
    body = f"%r = stablehlo.set_dimension_size %a, %b, dim = 0 : ({V}, tensor<i32>) -> {bounded}"
    text = function([V, "tensor<i32>"], bounded, body)
    assert str(stablehlo.read(text).outputs[0].shape) == "f32[<=4]"
    assert_matches_xla(text, np.arange(4, dtype=np.float32), np.int32(3))


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: jax.lax.top_k(x.T, x.shape[0] - 1),
        lambda x: jax.lax.approx_max_k(x, x.shape[0] - 1, reduction_dimension=0),
        lambda x: jax.lax.reduce_window(x, 0.0, jax.lax.add, (x.shape[0] - 1, 2), (1, 1), "SAME"),
        lambda x: jax.lax.rng_bit_generator(jnp.arange(4, dtype=jnp.uint32), x.shape)[1],
    ],
    ids=["top_k", "approx_top_k", "reduce_window", "rng_bit_generator"],
)
def test_dynamic_ops_as_custom_calls(fn):
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n + 2, 3"), np.float32)
    text = jax.export.export(jax.jit(fn, keep_unused=True))(spec).mlir_module()
    assert "@stablehlo.dynamic_" in text
    x = np.random.default_rng(0).random((5, 3), np.float32)
    for got, want in zip(run(text, x), jax.tree.leaves(jax.jit(fn)(x)), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-5)


def test_names_and_source_lines():
    def model(params, tokens, mask):
        with jax.named_scope("block"):
            return {"out": jnp.tanh(params["w"] * tokens.sum(1, keepdims=True) + mask[::2, None])}

    b, n = jax.export.symbolic_shape("b, n")
    w, tokens, mask = (jax.ShapeDtypeStruct(s, np.float32) for s in [(3,), (b, n), (2 * b,)])
    module = stablehlo.read(jax.export.export(jax.jit(model))({"w": w}, tokens, mask).mlir_module())
    found = [f"{port.name} {port.shape}" for port in module.inputs]
    assert found == ["params['w'] f32[3]", "tokens f32[b,n]", "mask f32[2*b]"]
    assert module.outputs[0].name == "result['out']"
    metadata = only(module, "tanh").metadata
    assert metadata.op_name.endswith("block/tanh")
    assert metadata.source == f"{__file__}:{model.__code__.co_firstlineno + 2}"


def test_sharding_changes_nothing():
    mesh = jax.sharding.Mesh(jax.devices()[:1], ("d",))
    spec = jax.sharding.PartitionSpec("d")

    def fn(x):
        x = jax.lax.with_sharding_constraint(x, jax.sharding.NamedSharding(mesh, spec))
        return jax.shard_map(
            lambda y: y + jax.lax.psum(y, "d"), mesh=mesh, in_specs=spec, out_specs=spec
        )(x)

    x = np.arange(4, dtype=np.float32)
    np.testing.assert_array_equal(run(jax.jit(fn).lower(x).as_text(), x)[0], fn(x))


@pytest.mark.parametrize(
    ("line", "named"),
    [
        (f'"acme.frob"(%a) : ({V}) -> {V}', "acme.frob"),
        (f"stablehlo.negate %a {{saturate = true}} : {V}", "saturate"),
    ],
)
def test_what_is_unknown_loads_and_does_not_convert(line, named):
    module = stablehlo.read(function([V], V, f"%r = {line}"))
    with pytest.raises(ConversionError, match=named):
        hlo2graph.convert(module, to="onnx")


@pytest.mark.parametrize(
    ("given", "config"),
    [
        (r'backend_config = "\FF\00"', b"\xff\x00"),
        (r'backend_config = "{\22k\22: 2}"', {"k": 2}),
        ('backend_config = "", mhlo.backend_config = {k = 2, on = [true]}', {"k": 2, "on": [True]}),
        ('backend_config = "{k = 2 : i64, largest = false}"', {"k": 2, "largest": False}),
        ("api_version = 4 : i32, backend_config = {k = 2 : ui8}", {"k": 2}),
    ],
)
def test_backend_config(given, config):
    text = function([V], V, f"%r = stablehlo.custom_call @mine(%a) {{{given}}} : ({V}) -> {V}")
    assert stablehlo.read(text).entry.root.attributes["backend_config"] == config


def test_a_long_chain():
    steps = "\n".join(f"%v{i + 1} = stablehlo.negate %v{i} : {F}" for i in range(5000))
    text = f"func.func @main(%v0: {F}) -> {F} {{\n{steps}\nreturn %v5000 : {F} }}"
    assert len(stablehlo.read(text).entry.instructions) == 5001


def _nested(depth):
    opening = '%r = "stablehlo.case"(%a) ({\n' * depth
    closing = "stablehlo.return %a : tensor<i32> }) : (tensor<i32>) -> tensor<i32>\n" * depth
    return function(["tensor<i32>"], "tensor<i32>", opening + closing)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (ADD.replace("%x, %x", "%x; %x"), "line 2, column 24"),
        (ADD[:-30], "cut off"),
        (ADD.replace("stablehlo.add", "linalg.add"), "foreign dialect 'linalg'"),
        (ADD.replace("func.func", "func").replace("stablehlo", "xla_hlo"), "retired xla_hlo"),
        (ADD.replace("4xf32", "*xf32"), "rank"),
        (function([V], V, f"%r = call @main(%a) : ({V}) -> {V}"), "calls itself"),
        (
            function([V], V, f"%r = call @f(%a) : ({V}) -> {V}")
            + f"func.func private @f({V}) -> {V}",
            "no body",
        ),
        ("module {}", "no function"),
        (_nested(70), "nest deeper"),
        (b"ML\xefR\x0dStableHLO_v9.0.0\x00\x01\x02", "9.0.0"),
    ],
    ids=lambda value: value if len(value) < 30 else "",
)
def test_bad_input(source, message):
    with pytest.raises(ConversionError, match=message):
        stablehlo.read(source)


def test_damaged_bytecode_is_read_or_refused():
    whole, rng, refused = serialized(ADD, "1.0.0"), np.random.default_rng(0), 0
    damaged = [whole[:size] for size in range(4, len(whole), 23)]
    for at in rng.integers(5, len(whole), 25):
        damaged.append(whole[:at] + bytes([whole[at] ^ 0x84]) + whole[at + 1 :])
    damaged.append(whole.replace(b"main", b"ma\xffn"))
    for data in damaged:
        try:
            stablehlo.read(data)
        except ConversionError:
            refused += 1
    assert refused > len(damaged) // 2


@pytest.fixture
def embedded():
    """A newer JAX writes a large closed-over array into the program only if it is told to."""
    name = "jax_embedded_constants_max_bytes"
    if (usual := jax.config.values.get(name)) is not None:
        jax.config.update(name, 2**40)
    yield
    if usual is not None:
        jax.config.update(name, usual)
