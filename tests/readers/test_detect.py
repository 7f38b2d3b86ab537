"""Text, containers and folders: each gives the module that the clean proto gives."""

import gzip
import io
import json
import pickle
import subprocess
import sys
import textwrap
import zipfile

import numpy as np
import pytest
from google.protobuf import json_format, text_format

from hlo2graph import ConversionError
from hlo2graph.hlo import Elided
from hlo2graph.hlo.printer import format_module
from hlo2graph.readers import detect, load
from hlo2graph.readers.input import limits
from tests.readers.hlo_programs import ADD, DENSE, entry, message, named, serialized

MLIR = """\
#loc1 = loc("x")
module @jit_f attributes {mhlo.num_replicas = 1 : i32} {
  func.func public @main(%arg0: tensor<2xf32> loc(#loc1)) -> tensor<2xf32> {
    %0 = stablehlo.constant dense<[-1.5, 2.0]> : tensor<2xf32>
    %1 = stablehlo.add %arg0, %0 : tensor<2xf32> loc(#loc2)
    return %1 : tensor<2xf32>
  }
}
#loc2 = loc("model.py":3:1)
"""
TEXTS = {
    "hlo": lambda: DENSE,
    "mlir": lambda: MLIR,
    "pbtxt": lambda: text_format.MessageToString(message(DENSE)),
    "json": lambda: json_format.MessageToJson(message(DENSE)) + "\n",
}


def each_line(text, prefix):
    return "".join(prefix.format(n) + line for n, line in enumerate(text.splitlines(True), 8))


SAVED = {
    "crlf": lambda t: t.replace("\n", "\r\n").encode(),
    "cr": lambda t: t.replace("\n", "\r").encode(),
    "bom": lambda t: t.encode("utf-8-sig"),
    "powershell": lambda t: t.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be without a mark": lambda t: t.encode("utf-16-be"),
    "code page": lambda t: f"D\xe9marrage\n{t}".encode("cp1252"),
    "no-break spaces": lambda t: t.replace("  ", "\xa0 ").encode(),
    "blank lines": lambda t: f"\n\n{t}\n\n".encode(),
    "log": lambda t: f"W0612 a.cc:1] no GPU (yet\n{t}Done in 3 s\n{{'loss': 1}}\n".encode(),
    "XLA's log": lambda t: f"I0 dump.cc:7] HloModule dump enabled with path prefix: \n{t}".encode(),
    "logged": lambda t: f"INFO:root:{t}INFO:root:done\n".encode(),
    "prefixed": lambda t: each_line(t, "I0612 10:00:{:2} 77 dump.cc:5] ").encode(),
    "coloured": lambda t: f"\x1b[32m{t}\x1b[0m".encode(),
    "fence": lambda t: f"Here is the HloModule that fails:\n```mlir\n{t}```\nThanks!\n".encode(),
    "quoted": lambda t: each_line(t, "> ").encode(),
    "indented": lambda t: textwrap.indent(t, "    ").encode(),
    "logged twice": lambda t: f"step 1\n{t}Step 2\n{t}".encode(),
    "printed bytes": lambda t: f"starting\n{t.encode()!r}\n".encode(),
    "printed str": lambda t: f"Out[3]: {t!r}\n".encode(),
    "gzip": lambda t: gzip.compress(t.encode("utf-16")),
}


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("form", TEXTS)
def test_text_as_people_save_it(form, saved):
    text = TEXTS[form]()
    clean = load(text if form == "mlir" else serialized(DENSE))
    assert format_module(load(SAVED[saved](text))) == format_module(clean)


def test_binary_protos_in_every_wrapping(tmp_path):
    data = serialized(DENSE)
    (tmp_path / "misnamed.onnx").write_bytes(data)
    sources = [gzip.compress(data), repr(data).encode("utf-16"), io.BytesIO(data)]
    for source in (*sources, tmp_path / "misnamed.onnx", str(tmp_path / "misnamed.onnx"), tmp_path):
        assert load(source).original.read() == data
    assert load(message(DENSE)).original.read() == message(DENSE).SerializeToString()


def test_a_proto_needs_no_framework(tmp_path):
    (tmp_path / "m.pb").write_bytes(serialized(DENSE))
    code = (
        "import sys; from hlo2graph.readers import load; load(sys.argv[1]);"
        "print({'jax', 'jaxlib', 'tensorflow', 'torch', 'hlo2graph.xla.child'} & set(sys.modules))"
    )
    run = subprocess.run([sys.executable, "-c", code, tmp_path / "m.pb"], capture_output=True)
    assert run.stdout.strip() == b"set()"


def test_tuple_elements_written_with_a_hash():
    text = entry(
        "%p.1 = (f32[], (s32[2], s32[2])) parameter(0)",
        '%sum = s32[2] add(%p.1#1#1, s32[2] %p.1#1#0), metadata={op_name="a#1"}',
        "ROOT %r = (f32[], s32[2], s32[2]) tuple(p.1#0, %sum, %p.1#1#0)",
    )
    module = load(text)
    total = named(module, "sum")
    assert [x.attributes["index"] for x in total.operands] == [1, 0]
    assert total.operands[0].operands[0].attributes["index"] == 1
    assert total.metadata.op_name == "a#1"
    assert module.entry.root.operands[2] is total.operands[1]


@pytest.mark.parametrize(
    "constant",
    [
        "f32[20] constant({...})",
        'f32[2,20]{1,0} constant({ ... }), metadata={op_name="c"}',
        "f32[2,2] constant({ {1, 2}, {...} })",
        "(c64[], f32[20]) constant(( c64[] (1, 2), f32[20] {...} ))",
        "f32[20] constant /* lost */ (\n{...}\n)",
    ],
)
def test_elided_constants_never_get_values(constant):
    module = load(
        entry(
            'whole = f32[2] constant({1, /* ... */ 2}), metadata={op_name="constant({...})"}',
            f"ROOT lost = {constant}",
        )
    )
    assert isinstance(named(module, "lost").attributes["value"], Elided)
    assert named(module, "whole").attributes["value"].tolist() == [1, 2]


@pytest.mark.parametrize("order", ["TOTAL", "PARTIAL"])
def test_a_comparison_with_an_order(order):
    text = entry("x = f32[] parameter(0)", f"c = pred[] compare(x, x), direction=GT, order={order}")
    assert load(text).entry.root.attributes == {"direction": "GT", "total_order": order == "TOTAL"}


def test_devices_in_the_header():
    assert load(DENSE.replace("jit_dense", "m, replica_count=2, num_partitions=3")).devices == 6


@pytest.mark.parametrize(
    ("text", "place"),
    [
        (
            "a log\n"
            + entry("p = (f32[]) parameter(0)", "q = f32[] negate(p#0)", "r = f32[] no(q)"),
            "line 6, column 11",
        ),
        ('name: "m"\ncomputations {\n  id: x\n}\n', "line 3, column 7"),
        ('{"name": "m",\n "computations": [,]}', "line 2, column 19"),
    ],
)
def test_a_syntax_error_has_its_place(text, place):
    with pytest.raises(ConversionError, match=f"syntax error .* at {place}"):
        load(text)


@pytest.mark.parametrize("form", ["hlo", "pbtxt", "json"])
def test_cut_text_is_never_another_program(form):
    text = TEXTS[form]()
    ends = [at + 1 for at, character in enumerate(text) if character == "\n"]
    for end in ends[:-1] if form == "hlo" else ends[:-1:7]:
        try:
            assert len(load(text[:end]).entry.instructions) == 8
        except ConversionError as error:
            assert "cut off" in str(error) or "truncated" in str(error) or end < 100


def test_unknown_fields_in_text_protos():
    text = TEXTS["pbtxt"]()
    assert load(text + "schedule { sequences { key: 1 } }\n").entry.name == "main"
    for changed in (
        text.replace('opcode: "reduce"', 'opcode: "reduce" saturate: true'),
        TEXTS["json"]().replace('"opcode": "reduce"', '"opcode": "reduce", "saturate": true'),
    ):
        with pytest.raises(ConversionError, match="field 'saturate' in instructions"):
            load(changed)


def test_an_unknown_enum_value_in_json():
    text = TEXTS["json"]().replace('"opcode": "reduce"', '"opcode": "reduce", "fftType": "DCT"')
    with pytest.raises(ConversionError, match="fft_type is 'DCT'"):
        load(text)


def test_a_log_with_several_modules():
    log = (
        f"## BEGIN_GRAPH\n{DENSE}\nGraph Hash: 1\n## BEGIN_GRAPH\n{entry('x = s8[] parameter(0)')}"
    )
    with pytest.raises(ConversionError, match=r"(?s)2 modules.*jit_dense.*\(s8\[\]\) -> s8\[\]"):
        load(log)
    assert (load(log, module=1).name, load(log, module="dense").name) == ("m", "jit_dense")


def test_a_folder_that_xla_dumped(tmp_path):
    program = """
        import os, sys
        os.environ["XLA_FLAGS"] = "--xla_dump_to=. --xla_dump_hlo_as_text --xla_dump_hlo_as_proto"
        import jax, numpy as np
        def scale(x): return x * np.arange(20, dtype=np.float32)
        def shift(x): return x + 1
        jax.jit(scale)(np.ones(20, np.float32)), jax.jit(shift)(np.int32(1))
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(program)], cwd=tmp_path, check=True)
    scale, shift = sorted(detect.modules_in(tmp_path), key=lambda found: found.name)
    assert (scale.name, scale.signature) == ("jit_scale", "(f32[20]) -> f32[20]")
    assert scale.path.name.endswith(".before_optimizations.hlo.pb")
    with pytest.raises(ConversionError, match=r"(?s)holds 2 modules.*jit_shift.*--module"):
        load(tmp_path)
    with pytest.raises(ConversionError, match="no modules that match 'other'"):
        load(tmp_path, module="other")
    for wanted in (shift.id, int(shift.id), "jit_shift", "shift", f"module_{shift.id:0>4}"):
        assert load(tmp_path, module=wanted).name == "jit_shift"
    for path in tmp_path.glob("*shift.*.*"):
        path.unlink()
    assert load(tmp_path).name == "jit_scale"


def zipped(name):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(name, b"")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (b"", "empty"),
        (b" \r\n", "empty"),
        (b"\x08\x0a\x12\x07pytorch", "already an ONNX model"),
        (b"\n\x1f\n\x01x\x12\x0bPlaceholder*\x0b\n\x05dtype\x12\x020\x01", "GraphDef"),
        (pickle.dumps({"a": 1}), "pickle"),
        (zipped("model/data.pkl"), "PyTorch checkpoint"),
        (zipped("a.npy"), "npz"),
        (zipped("a.txt"), "zip archive"),
        (b"\x02\0\0\0\0\0\0\0{}", "safetensors"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (json.dumps({"name": "package"}).encode(), "holds no XLA program"),
        (bytes(range(256)), "no XLA program"),
        (gzip.compress(DENSE.encode())[:-20], "gzip file is truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_foreign_file_is_named(data, complaint):
    with pytest.raises(ConversionError, match=complaint):
        load(data)


def test_bad_sources(tmp_path):
    for source, complaint in (
        (tmp_path / "absent", "no such file"),
        (tmp_path, "holds no XLA program"),
        ("x" * 5000, "cannot read|no such file"),
        (np.ones(3), "from a ndarray"),
    ):
        with pytest.raises(ConversionError, match=complaint):
            load(source)
    with pytest.raises(ConversionError, match="cannot start at 'add'"):
        load(DENSE, entry="add")


def calls(depth, fan_out):
    blocks = ["level0 { ROOT x = f32[] parameter(0) }\n"]
    for level in range(depth):
        body = [f"x{n + 1} = f32[] call(x{n}), to_apply=level{level}" for n in range(fan_out)]
        blocks.append(f"level{level + 1} {{ x0 = f32[] parameter(0)\n" + "\n".join(body) + "\n}\n")
    last = f"y = f32[] call(x), to_apply=level{depth}"
    return entry("x = f32[] parameter(0)", last, before=ADD + "".join(blocks))


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (calls(limits.CALL_DEPTH, 1), "calls nest too deeply"),
        (calls(60, 2), "when calls are inlined"),
        (entry(f"p = {'(' * 40}f32[]{')' * 40} parameter(0)"), "tuples nest too deeply"),
        (entry("p = s8[100000000,100000000] parameter(0)"), "too many elements"),
        (
            "func.func @main() -> tensor<1000000x1000000xf32> {\n"
            "%0 = stablehlo.constant dense<1.0> : tensor<1000000x1000000xf32>\n"
            "return %0 : tensor<1000000x1000000xf32>\n}",
            "splat",
        ),
    ],
    ids=lambda value: value if len(value) < 30 else "",
)
def test_input_past_a_limit(text, complaint):
    with pytest.raises(ConversionError, match=f"{complaint}.*limit"):
        load(text)


def test_input_at_the_limit_of_nesting_loads():
    assert len(load(calls(limits.CALL_DEPTH - 1, 1)).computations) == limits.CALL_DEPTH + 1


def test_gzip_bombs(monkeypatch):
    nested = DENSE.encode()
    for _ in range(limits.WRAPPERS + 1):
        nested = gzip.compress(nested)
    with pytest.raises(ConversionError, match="packed too many times"):
        load(nested)
    monkeypatch.setattr(limits, "UNPACKED_FREELY", 2**20)
    with pytest.raises(ConversionError, match="unpacks to more than the limit"):
        load(gzip.compress(bytes(2**22)))
