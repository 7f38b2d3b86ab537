"""HloModuleProto to `hlo.Module`: instructions wired by id, and the entry's signature."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from hlo2graph.errors import ConversionError
from hlo2graph.hlo import Computation, Elided, Instruction, Metadata, Module, Type, leaves
from hlo2graph.hlo.shape_rules import Malformed
from hlo2graph.hlo.verify import check_instruction
from hlo2graph.names import Namespace
from hlo2graph.readers.binding.signature import plain_module, producer_of, recursive
from hlo2graph.readers.forms.devices import MANUAL, MESHES, Stated, notations
from hlo2graph.readers.forms.ordering import needs_first
from hlo2graph.readers.forms.proto.attributes import OLD_COMPARISONS, read_attributes
from hlo2graph.readers.forms.proto.schema import Proto
from hlo2graph.readers.forms.proto.values import LostValues, read_literal, read_type
from hlo2graph.readers.forms.proto.wire import damaged

Detached = Mapping[tuple[int, ...], tuple[int, memoryview]]  # by computation and instruction

# The HLO text reader writes a custom call with this target in place of `constant({...})`.
ELIDED_TARGET = "hlo2graph.elided"
_ELIDED_IN_TEXT = Elided(
    "the text prints it as {...}; export a proto, or text with its constants: in JAX,"
    ' lowered.compiler_ir("hlo").as_serialized_hlo_module_proto() or'
    " .as_hlo_text(print_large_constants=True); in PyTorch/XLA,"
    " torch_xla._XLAC._get_xla_tensors_hlo_proto(outputs); for a dump, add --xla_dump_hlo_as_proto"
)
_ELIDED_IN_PROTO = Elided(
    "its literal has no values; in TensorFlow, ask experimental_get_compiler_ir for the stage"
    ' "hlo_serialized" or "optimized_hlo_serialized"'
)


def read_module(proto: Proto, detached: Detached, stated: Stated, **fields: Any) -> Module:
    """The module. What it says of its devices goes into `stated`."""
    _state_devices(proto, stated)
    reader = _Reader(proto, detached, stated)
    entry = reader.read_entry()
    return plain_module(
        _printable(proto.name) or "main",
        entry,
        input_names=_input_names(entry, reader.parameter_names),
        producer=_producer(proto, entry),
        **fields,
    )


def malformed(detail: str) -> ConversionError:
    return ConversionError(
        f"the module is malformed: {detail}",
        fix="the file is corrupt or was edited; export the program again",
    )


class _Reader:
    def __init__(self, module: Proto, detached: Detached, stated: Stated) -> None:
        self.module = module
        self.detached = detached
        self.stated = stated
        self.computations: dict[int, Computation] = {}
        self.names = Namespace(".")
        self.computation_names = Namespace(".")
        self.types: dict[bytes, Type] = {}
        self.metadata: dict[bytes, Metadata] = {}
        self.parameter_names: dict[Instruction, str] = {}

    def read_entry(self) -> Computation:
        protos = self.module.computations
        places = {proto.id: place for place, proto in enumerate(protos)}
        if len(places) != len(protos):
            raise malformed("two computations have the same id")

        def callees(id_: int) -> Iterator[int]:
            for op in protos[places[id_]].instructions:
                for callee in op.called_computation_ids:
                    if callee not in places:
                        raise malformed(f"{op.name!r} calls computation {callee}, which is missing")
                    yield callee

        entry = self._entry_id()
        for id_ in needs_first([entry], callees, lambda id_: recursive(protos[places[id_]].name)):
            self.computations[id_] = self._computation(protos[places[id_]], places[id_])
        return self.computations[entry]

    def _entry_id(self) -> int:
        """The id decides, unless it is 0, as it also is in a file that was cut off before it."""
        name, wanted = self.module.entry_computation_name, self.module.entry_computation_id
        named = [proto.id for proto in self.module.computations if proto.name == name]
        if named and not wanted and wanted not in named:
            return named[0]
        whole = wanted or named or self.module.HasField("host_program_shape")
        if not whole or all(proto.id != wanted for proto in self.module.computations):
            raise damaged(f"its entry computation {name!r} is missing")
        return wanted

    def _computation(self, proto: Proto, place: int) -> Computation:
        name = self.computation_names.claim(_printable(proto.name) or "computation")
        protos = {op.id: (index, op) for index, op in enumerate(proto.instructions)}
        if len(protos) != len(proto.instructions):
            raise malformed(f"two instructions of computation {name} have the same id")
        if proto.root_id not in protos:
            raise malformed(f"the root of computation {name} is missing")

        def operands(id_: int) -> Iterator[int]:
            op = protos[id_][1]
            for operand in op.operand_ids:
                if operand not in protos:
                    raise malformed(f"an operand of {op.name!r} (id {operand}) is missing")
                yield operand

        def cycle(id_: int) -> ConversionError:
            return malformed(f"{protos[id_][1].name!r} is in a cycle: it needs its own result")

        built: dict[int, Instruction] = {}
        for id_ in needs_first(protos, operands, cycle):
            index, op = protos[id_]
            try:
                built[id_] = self._instruction(op, built, (place, index))
            except Malformed as error:
                where = f"%{_printable(op.name)} ({_printable(op.opcode)}) in computation {name}"
                raise malformed(f"{where}: {error}") from None
        parameters = [op for op in built.values() if op.opcode == "parameter"]
        parameters.sort(key=lambda op: op.attributes["number"])
        if any(op.attributes["number"] != number for number, op in enumerate(parameters)):
            raise malformed(f"a parameter number of computation {name} is missing or repeated")
        return Computation(name, parameters, list(built.values()), built[proto.root_id])

    def _instruction(
        self, proto: Proto, built: dict[int, Instruction], place: tuple[int, int]
    ) -> Instruction:
        opcode = proto.opcode
        if not opcode or not opcode.isprintable():
            raise Malformed("it has no opcode")
        op = Instruction(
            self.names.claim(_printable(proto.name) or opcode),
            "compare" if opcode in OLD_COMPARISONS else opcode,
            self._type(proto.shape),
            tuple([built[id_] for id_ in proto.operand_ids]),
            metadata=self._metadata(proto.metadata),
        )
        called = [self.computations[id_] for id_ in proto.called_computation_ids]
        op.attributes = read_attributes(proto, op, called, self.module.payloads)
        if opcode == "constant":
            try:
                value = read_literal(proto.literal, op.shape, self.detached.get(place))
            except LostValues:
                value = _ELIDED_IN_PROTO
            op.attributes["value"] = value
        elif opcode == "custom-call" and op.attributes["target"] == ELIDED_TARGET:
            op.opcode, op.attributes = "constant", {"value": _ELIDED_IN_TEXT}
        elif opcode == "parameter":
            self.parameter_names[op] = _parameter_name(proto)
        if proto.HasField("sharding"):
            self.stated.gspmd[op] = proto.sharding
        if opcode in ("call", "custom-call") and MANUAL in proto.frontend_attributes.map:
            self.stated.shardy[op] = dict(proto.frontend_attributes.map)
        check_instruction(op)
        return op

    def _type(self, proto: Proto) -> Type:
        key = proto.SerializeToString()
        if key not in self.types:
            self.types[key] = read_type(proto)
        return self.types[key]

    def _metadata(self, proto: Proto) -> Metadata:
        key = proto.SerializeToString()
        if key not in self.metadata:
            file, line = self._frame(proto.stack_frame_id) or (proto.source_file, proto.source_line)
            self.metadata[key] = Metadata(_printable(proto.op_name), _printable(file), line)
        return self.metadata[key]

    def _frame(self, id_: int) -> tuple[str, int] | None:
        """Ids in these tables count from 1. A wrong one costs only the source line."""
        index = self.module.stack_frame_index
        if not 0 < id_ <= len(index.stack_frames):
            return None
        location_id = index.stack_frames[id_ - 1].file_location_id
        if not 0 < location_id <= len(index.file_locations):
            return None
        location = index.file_locations[location_id - 1]
        if not 0 < location.file_name_id <= len(index.file_names):
            return None
        return index.file_names[location.file_name_id - 1], location.line


def _printable(text: str) -> str:
    """Names end up in messages, where a control character would command the terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else "_" for c in text)


def _state_devices(module: Proto, stated: Stated) -> None:
    """The proto need not state its partitions, but its shardings show them."""
    shardings = [module.spmd_output_sharding, *module.spmd_parameters_shardings]
    for computation in module.computations:
        shardings += [op.sharding for op in computation.instructions if op.HasField("sharding")]
    assigned = module.device_assignment
    stated.replicas = max(stated.replicas, assigned.replica_count)
    stated.partitions = max(
        stated.partitions, assigned.computation_count, *map(_devices, shardings)
    )
    stated.grids = notations.shardy_grids(module.frontend_attributes.map.get(MESHES, ""))
    if module.HasField("spmd_output_sharding"):
        stated.parameters = module.spmd_parameters_shardings
        stated.result = module.spmd_output_sharding


def _devices(sharding: Proto) -> int:
    return max(
        math.prod(sharding.tile_assignment_dimensions),
        math.prod(axis.size for axis in sharding.named_sharding.mesh.axes),
        *map(_devices, sharding.tuple_shardings),
    )


def _parameter_name(proto: Proto) -> str:
    """JAX records an argument's path. TensorFlow and PyTorch/XLA record only an op's name."""
    metadata = proto.metadata
    if metadata.op_type or metadata.op_name == "XLA_Args" or metadata.op_name.startswith("jit("):
        return _printable(proto.frontend_attributes.map.get("neff_input_names", ""))
    return _printable(metadata.op_name.replace("\\'", "'"))


def _input_names(entry: Computation, names: dict[Instruction, str]) -> Iterator[str | None]:
    per_leaf = [names[op] for op in entry.parameters for _ in leaves(op.shape)]
    counts = Counter(per_leaf)
    return (name if counts[name] == 1 else None for name in per_leaf)


def _producer(proto: Proto, entry: Computation) -> str:
    from_tensorflow = any(op.metadata.op_name == "XLA_Args" for op in entry.parameters)
    return producer_of(proto.name) or ("TensorFlow" if from_tensorflow else "")
