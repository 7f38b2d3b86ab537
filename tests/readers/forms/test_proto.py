import random

import numpy as np
import pytest

from hlo2graph import ConversionError
from hlo2graph.hlo import Elided, Metadata, Symbol, WindowDim, dtypes, opcodes
from hlo2graph.readers import load
from hlo2graph.readers.forms import backend_config
from hlo2graph.readers.forms.proto.schema import message_class
from tests.readers.hlo_programs import ADD, DENSE, MANY_OPS, entry, message, named, serialized


def reload(proto):
    return load(proto.SerializeToString())


def root_value(source):
    return load(source).entry.root.attributes["value"]


def test_the_three_containers_are_told_apart():
    snapshot = message_class("HloSnapshot")()
    snapshot.hlo.hlo_module.CopyFrom(message(DENSE))
    for shape, values in (("f32[2,3]", "{{1,2,3},{4,5,6}}"), ("f32[3]", "{7,8,9}")):
        constant = named(message(entry(f"c = {shape} constant({values})")), "c")
        snapshot.arguments.append(constant.literal)
    for proto in (snapshot.hlo.hlo_module, snapshot.hlo, snapshot):
        module = load(proto)
        assert module.form == proto.DESCRIPTOR.name
        assert module.original.read() == snapshot.hlo.hlo_module.SerializeToString()
    assert module.recorded_inputs[0].tolist() == [[1, 2, 3], [4, 5, 6]]
    assert module.recorded_inputs[1].tolist() == [7, 8, 9]


def test_signature_and_metadata():
    module = load(serialized(DENSE))
    assert [(i.name, str(i.shape), i.leaf) for i in module.inputs] == [
        ("x", "f32[2,3]", 0),
        ("params['dense']['bias']", "f32[3]", 1),
    ]
    assert [(o.name, str(o.shape)) for o in module.outputs] == [("out0", "f32[2]")]
    assert (module.producer, module.devices) == ("JAX", 1)
    assert named(module, "shifted").metadata == Metadata("f/add", "m.py", 7)


def test_source_lines_come_from_stack_frames():
    proto = message(DENSE)
    index = proto.stack_frame_index
    index.Clear()
    index.file_names.extend(["outer.py", "inner.py"])
    index.file_locations.add(file_name_id=1, line=3)
    index.file_locations.add(file_name_id=2, line=9)
    index.stack_frames.add(file_location_id=1)
    index.stack_frames.add(file_location_id=2, parent_frame_id=1)
    named(proto, "scaled").metadata.stack_frame_id = 2
    assert named(reload(proto), "scaled").metadata.source == "inner.py:9"


def test_tuple_parameters_and_bounded_dimensions():
    module = load(serialized(entry("p = (f32[<=4], (token[], s8[])) parameter(0)")))
    assert [(i.name, i.shape.dims) for i in module.inputs] == [
        ("arg0", (Symbol(bound=4),)),
        ("arg1", ()),
    ]


def test_wiring_is_by_id_and_not_by_name_or_position():
    proto = message(DENSE)
    main = proto.computations[-1]
    main.instructions.reverse()
    for op in main.instructions:
        op.name = "same"
    proto.computations.reverse()
    module = reload(proto)
    ops = module.entry.instructions
    assert module.computations[-1] is module.entry
    assert len({op.name for op in ops}) == len(ops)
    assert all(ops.index(x) < ops.index(op) for op in ops for x in op.operands)
    assert [x.opcode for x in module.entry.root.operands[0].operands] == ["add", "constant"]
    assert [str(p.shape) for p in module.entry.parameters] == ["f32[2,3]", "f32[3]"]


def test_a_long_chain_in_reverse_order():
    proto = message(entry("x = f32[] parameter(0)"))
    main = proto.computations[0]
    shape, count = main.instructions[0].shape, 20_000
    main.instructions[0].id, main.root_id = 0, count
    for n in range(count, 0, -1):
        main.instructions.add(name=f"n{n}", opcode="negate", id=n, operand_ids=[n - 1], shape=shape)
    assert [op.name for op in reload(proto).entry.instructions[:3]] == ["x", "n1", "n2"]


@pytest.mark.parametrize("name", [name for name in dtypes.BY_NAME if not name.startswith("f6")])
@pytest.mark.parametrize("rows", [2, 1500], ids=["small", "large"])
def test_literals_of_every_type_in_column_major_order(name, rows):
    dtype = dtypes.BY_NAME[name]
    row = [2, 1, 4] if dtypes.is_float(dtype) else [-2, 1, -1]
    row = [0, 1, 1] if name == "pred" or dtypes.is_unsigned(dtype) else row
    want = np.array([row, row[::-1]] * (rows // 2))
    spell = (lambda v: f"({v}, 3)") if dtypes.is_complex(dtype) else str
    text = ",".join("{" + ",".join(map(spell, values)) + "}" for values in want.tolist())
    got = root_value(serialized(entry(f"c = {name}[{rows},3]{{0,1}} constant({{{text}}})")))
    assert got.dtype == dtype
    assert got.tolist() == (want + 3j if dtypes.is_complex(dtype) else want).tolist()


def test_a_literal_with_a_cyclic_layout_inside_a_tuple():
    want = np.arange(24).reshape(2, 3, 4)
    text = str(want.tolist()).replace("[", "{").replace("]", "}")
    scalar, array = root_value(entry(f"c = (s32[], s32[2,3,4]{{1,0,2}}) constant((5, {text}))"))
    assert (scalar.shape, scalar, array.tolist()) == ((), 5, want.tolist())


@pytest.mark.parametrize("stored", [b"\x0f\x02\x0d", b"\xff\x02\xfd", b"\x2f\x0d"])
def test_narrow_integers_plain_sign_extended_and_packed(stored):
    proto = message(entry("c = s4[3] constant({0, 0, 0})"))
    named(proto, "c").literal.s4s = stored
    assert root_value(proto).tolist() == [-1, 2, -3]


def test_a_large_constant_is_a_view_of_the_source():
    data = serialized(entry(f"c = f32[2000] constant({{{','.join(['1.5'] * 2000)}}})"))
    assert np.shares_memory(root_value(data), np.frombuffer(data, np.uint8))


def test_a_literal_without_values_is_elided():
    proto = message(DENSE)
    named(proto, "scale").literal.ClearField("f32s")
    named(proto, "zero").ClearField("literal")
    module = reload(proto)
    assert all(isinstance(named(module, n).attributes["value"], Elided) for n in ("scale", "zero"))


def test_attributes():
    module = load(serialized(MANY_OPS))
    for computation in module.computations:
        for op in computation.instructions:
            assert set(op.attributes) == set(opcodes.find(op.opcode).attributes), op
    assert named(module, "conv").attributes == {
        "window": (WindowDim(2, 2, low=1, reversal=True), WindowDim(3, window_dilation=2)),
        "input_order": (0, 3, 1, 2),
        "kernel_order": (3, 2, 0, 1),
        "output_order": (0, 1, 2, 3),
        "feature_group_count": 2,
        "batch_group_count": 1,
    }
    assert named(module, "pad").attributes == {"low": (1, -1), "high": (2, 0), "interior": (1, 0)}
    assert named(module, "gt").attributes == {"direction": "GT", "total_order": True}
    assert named(module, "go").attributes == {"direction": "LT", "total_order": False}
    for op, callees in (
        ("loop", {"condition": "again", "body": "step"}),
        ("unpool", {"select": "greater", "scatter": "add"}),
    ):
        assert {role: named(module, op).attributes[role].name for role in callees} == callees
    assert [branch.name for branch in named(module, "either").called] == ["step", "same"]


def test_comparisons_from_old_and_new_producers():
    proto = message(MANY_OPS)
    old, new = named(proto, "go"), named(proto, "gt")
    old.opcode, old.comparison_direction, old.comparison_type = "not-equal-to", "", ""
    new.comparison_type, new.comparison_order = "", "TOTAL"
    module = reload(proto)
    assert (named(module, "go").opcode, named(module, "go").attributes["direction"]) == (
        "compare",
        "NE",
    )
    assert named(module, "gt").attributes["total_order"]


def test_replica_groups_and_devices():
    text = entry(
        "x = f32[4] parameter(0), sharding={devices=[4]<=[4]}",
        "r = f32[4] all-reduce(x), to_apply=add, replica_groups=[2,2]<=[2,2]T(1,0)",
        before=ADD,
    )
    with pytest.warns(match="out0 combine: each gets a leading axis of 4"):
        module = load(serialized(text))
    *_, each_device, _ = module.computations
    assert (each_device.root.attributes["replica_groups"], module.devices) == (((0, 2), (1, 3)), 4)


def test_a_field_that_may_change_a_value_is_kept():
    proto = message(MANY_OPS)
    named(proto, "flip").MergeFromString(b"\xa0\x1f\x01")  # field 500
    named(proto, "rows").gather_dimension_numbers.MergeFromString(b"\xa0\x1f\x01")
    named(proto, "pool").window.dimensions[1].MergeFromString(b"\xa0\x1f\x01")
    named(proto, "conv").sparsity_config.rhs.block_size = 4
    named(proto, "turn").MergeFromString(b"\x98\x05\x01")  # a retired scheduling hint
    module = reload(proto)
    extended = {
        op.name
        for op in module.entry.instructions
        if set(op.attributes) - set(opcodes.find(op.opcode).attributes)
    }
    assert extended == {"flip", "rows", "pool", "conv"}


@pytest.mark.parametrize(
    ("config", "want"),
    [
        (b"{uplo = 76 : ui8, eps = -1.0e-03 : f32}", {"uplo": 76, "eps": -0.001}),
        (b'{a = "x\\22y", b = {c = true}, flag}', {"a": 'x"y', "b": {"c": True}, "flag": True}),
        (b"{a = array<i64: 1, -2>, b = dense<3> : tensor<2xi64>}", {"a": (1, -2), "b": (3, 3)}),
        (b'{"k": 3}', {"k": 3}),
        (b"{inf = 0x7F800000 : f32}", None),
        (b"{a = #foo<bar>}", None),
        (b"{a = 1", None),
        (b"\x01\xff", None),
    ],
)
def test_backend_config(config, want):
    assert backend_config.parse(config) == (want or config)


def put(values, index, value):
    values[index] = value


DAMAGE = {
    "operand .* is missing": lambda p: put(named(p, "join").operand_ids, 0, 999),
    "in a cycle": lambda p: put(named(p, "flip").operand_ids, 0, named(p, "join").id),
    "holds 2 values, and f32.. needs 1": lambda p: named(p, "zero").literal.f32s.append(1),
    "has 2 operands, and should have 1": lambda p: named(p, "flip").operand_ids.append(
        named(p, "x").id
    ),
    "out of range at rank 2": lambda p: put(named(p, "turn").dimensions, 0, 2),
    "out of range for a dimension": lambda p: setattr(
        named(p, "cut").slice_dimensions[0], "stride", 0
    ),
    "no element 2": lambda p: setattr(named(p, "best"), "tuple_index", 2),
    r"operands give f32\[8,1\]": lambda p: put(named(p, "pad").shape.dimensions, 0, 5),
    "calls itself": lambda p: put(
        named(p, "test").called_computation_ids, 0, p.entry_computation_id
    ),
    "computation 77, which is missing": lambda p: put(
        named(p, "test").called_computation_ids, 0, 77
    ),
    "the result of again": lambda p: put(
        named(p, "loop").called_computation_ids, 0, named(p, "loop").called_computation_ids[1]
    ),
    "parameter number": lambda p: setattr(named(p, "i"), "parameter_number", 0),
    "same id": lambda p: setattr(named(p, "i"), "id", named(p, "x").id),
    "root .* is missing": lambda p: setattr(p.computations[-1], "root_id", 999),
    "its direction is 'UP'": lambda p: setattr(named(p, "gt"), "comparison_direction", "UP"),
    "entry computation 'main' is missing": lambda p: p.computations.pop(),
}


@pytest.mark.parametrize("complaint", DAMAGE)
def test_a_malformed_module_gets_one_clear_message(complaint):
    proto = message(MANY_OPS)
    DAMAGE[complaint](proto)
    with pytest.raises(ConversionError, match=complaint):
        reload(proto)


def test_a_cut_file_is_refused_or_gives_the_whole_program():
    data = serialized(DENSE)
    for size in range(len(data)):
        try:
            module = load(data[:size])
        except ConversionError:
            continue
        assert (module.entry.name, len(module.entry.instructions)) == ("main", 8)


def test_changed_bytes_raise_only_conversion_errors():
    rng, refused = random.Random(0), 0
    for _ in range(600):
        data = bytearray(serialized(MANY_OPS))
        data[rng.randrange(len(data))] = rng.choice([0, 1, 2, 3, 7, 127, 255])
        try:
            load(data)
        except ConversionError:
            refused += 1
    assert refused > 300
