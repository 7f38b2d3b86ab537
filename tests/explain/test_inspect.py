import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from hlo2graph.cli import options

GOLDEN = Path(__file__).parents[2] / "golden"
PROGRAMS = sorted(GOLDEN.glob("*/model.*"))
DENSE = """HloModule dense
ENTRY main {
  x = bf16[4,8] parameter(0)
  w = f32[8,16] parameter(1)
  wide = f32[4,8] convert(x)
  ROOT y = f32[4,16] dot(wide, w), lhs_contracting_dims={1}, rhs_contracting_dims={0},
    metadata={op_name="dense/dot" source_file="model.py" source_line=7}
}"""
LOST = """HloModule lost
ENTRY main {
  w = f32[100] constant({...})
  ROOT y = f32[100] custom-call(w), custom_call_target="mystery"
}"""


def test_json_holds_signature_ops_and_cost(command, tmp_path):
    (tmp_path / "dense.hlo").write_text(DENSE)
    np.savez(tmp_path / "w.npz", arg1=np.ones((8, 16), np.float32))
    code, out, _ = command(
        "inspect", tmp_path / "dense.hlo", "--weights", tmp_path / "w.npz", "--json", "--quiet"
    )
    report = json.loads(out)
    assert (code, report["format"], report["converts"]) == (0, "HLO text", True)
    assert [(x["name"], x["shape"], x["bytes"]) for x in report["inputs"] + report["weights"]] == [
        ("arg0", "bf16[4,8]", 64),
        ("arg1", "f32[8,16]", 512),
    ]
    assert report["ops"]["parameter"] == {"bf16": 1, "f32": 1}
    assert report["cost"]["flops"] == 2 * 4 * 8 * 16 + 4 * 8
    heaviest = report["cost"]["most_flops"][0]
    assert (heaviest["instruction"], heaviest["source"]) == ("y", "model.py:7")


def test_lost_constants_and_unknown_calls_stand_in_the_way(command, tmp_path):
    (tmp_path / "lost.hlo").write_text(LOST)
    code, out, _ = command("inspect", tmp_path / "lost.hlo")
    assert code == 0
    for words in ("1 with lost values", "converts: no", "mystery", "custom calls count as 0"):
        assert words in out
    report = json.loads(command("inspect", tmp_path / "lost.hlo", "--json")[1])
    assert {obstacle["opcode"] for obstacle in report["obstacles"]} == {"constant", "custom-call"}


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda path: path.parent.name)
def test_golden_programs_convert(command, program):
    code, out, _ = command("inspect", program)
    _, verdict, targets = out.rpartition("converts: yes\n")
    assert (code, bool(verdict)) == (0, True)
    assert {"onnx yes", "torch yes"} <= {" ".join(line.split()) for line in targets.splitlines()}


def test_a_dump_folder_is_listed_largest_first(command, tmp_path):
    for name, case in [("0001.small", "tf_int16"), ("0002.large", "mlp")]:
        (program,) = GOLDEN.glob(f"{case}/model.*")
        shutil.copy(program, tmp_path / f"module_{name}.before_optimizations.hlo.pb")
    modules = json.loads(command("inspect", tmp_path, "--json")[1])["modules"]
    assert [(module["module"], module["name"]) for module in modules] == [
        ("2", "large"),
        ("1", "small"),
    ]
    assert "--module 2" in command("inspect", tmp_path)[1]
    assert "s16[" in command("inspect", tmp_path, "--module", "1")[1]


def test_names_cannot_drive_the_terminal(command, hostile, monkeypatch):
    monkeypatch.setattr(options, "load_source", lambda _: hostile[0])
    code, out, _ = command("inspect", "any")
    assert code == 0
    assert "[red]\\x1b[2J" in out
    assert "\x1b" not in out
