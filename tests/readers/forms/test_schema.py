"""Our subset of XLA's messages, against its source and against TensorFlow's descriptor."""

from importlib import resources
from pathlib import Path

import pytest
from grpc_tools import protoc

from hlo2graph.readers.forms.proto.schema import message_class

PROTOS = Path(__file__).parents[3] / "protos"


def test_the_descriptor_is_current(tmp_path):
    assert protoc.main(["protoc", f"-I{PROTOS}", f"-o{tmp_path / 'new'}", "hlo.proto"]) == 0
    committed = resources.files("hlo2graph.readers.forms.proto") / "hlo.binpb"
    assert (tmp_path / "new").read_bytes() == committed.read_bytes()


def test_every_field_is_as_in_tensorflow():
    hlo_pb2 = pytest.importorskip("tensorflow.compiler.xla.service.hlo_pb2")
    pending = [(message_class("HloSnapshot").DESCRIPTOR, hlo_pb2.HloSnapshot.DESCRIPTOR)]
    seen = set()
    while pending:
        ours, theirs = pending.pop()
        if ours.full_name in seen:
            continue
        seen.add(ours.full_name)
        for field in ours.fields:
            other = theirs.fields_by_name[field.name]
            for fact in ("number", "type", "is_repeated", "has_presence"):
                assert getattr(field, fact) == getattr(other, fact), (field.full_name, fact)
            if field.enum_type:
                values = [{(v.name, v.number) for v in f.enum_type.values} for f in (field, other)]
                assert values[0] == values[1], field.full_name
            if field.message_type:
                pending.append((field.message_type, other.message_type))
    assert "hlo2graph.WindowDimension" in seen
