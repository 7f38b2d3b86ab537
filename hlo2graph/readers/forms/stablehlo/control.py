"""Calls, loops and branches. HLO has no closures, so what a region uses becomes an operand."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from hlo2graph.hlo import Computation, Instruction, dtypes
from hlo2graph.hlo.mesh import TO_SHARD, TO_WHOLE
from hlo2graph.readers.forms.devices import IN, MANUAL, OUT, edge_call
from hlo2graph.readers.forms.stablehlo.builder import Draft, Rules, Site, array_type
from hlo2graph.xla.mlir_records import Block, Value

RULES = Rules()
reads = RULES.reads

_LARGEST_COPIED = 64  # elements of a constant that each region holds for itself


@reads("func.call")
def call(s: Site) -> Instruction:
    callee = s.draft.reader.functions[s.take("callee")]
    return s.draft.add("call", s.shape, *s.operands, to_apply=callee)


@reads("composite")
def composite(s: Site) -> Instruction:
    match s.take("name"), s.take("composite_attributes", {}), len(s.operands):
        case "chlo.erf" | "chlo.erfc" | "chlo.tan" as name, _, 1:
            return s.draft.add(name.removeprefix("chlo."), s.shape, *s.operands)
        case "chlo.top_k", {"k": int(k)}, 1:
            return s.draft.add("topk", s.shape, *s.operands, k=k, largest=True)
    callee = s.draft.reader.functions[s.take("decomposition")]
    return s.draft.add("call", s.shape, *s.operands, to_apply=callee)


@reads("while")
def while_(s: Site) -> Sequence[Instruction]:
    test, step = s.block(0), s.block(1)
    captured = _captured(s.draft, [test, step])
    condition = s.draft.inner("condition")
    condition.take([*test.arguments, *captured])
    tested = condition.finish(condition.run(test))
    body = s.draft.inner("body")
    body.take([*step.arguments, *captured])
    stepped = body.finish([*body.run(step), *map(body.get, captured)])
    operands = [*s.operands, *map(s.draft.get, captured)]
    types = [value.type for value in (*s.op.results, *captured)]
    shape = types[0] if len(types) == 1 else tuple(types)
    loop = s.draft.add("while", shape, *operands, condition=tested, body=stepped)
    return [loop] if len(types) == 1 else s.draft.unpack(loop)[: len(s.operands)]


@reads("if", "case")
def conditional(s: Site) -> Instruction | Sequence[Instruction]:
    if (index := _known_index(s.operands[0])) is not None:  # as a platform's is: the rest must go
        return s.draft.run(s.block(min(index, len(s.op.regions) - 1)))
    branches: list[Computation] = []
    for block in map(s.block, range(len(s.op.regions))):
        captured = _captured(s.draft, [block])
        s.operands.append(s.draft.pack([s.draft.get(value) for value in captured]))
        inner = s.draft.inner("branch")
        parts = inner.unpack(inner.parameter(s.operands[-1].shape))
        inner.values.update(zip(captured, parts, strict=True))
        branches.append(inner.finish(inner.run(block)))
    return s.emit("conditional", branches=tuple(branches))


@reads("sdy.manual_computation")
def manual_computation(s: Site) -> Instruction | Sequence[Instruction]:
    """Code for each device, in the form that it has in HLO: a call between two custom calls."""
    b, stated = s.draft, s.draft.reader.stated
    said = {key: s.take(key.removeprefix("xla.sdy.")) for key in (IN, OUT, MANUAL)}
    if stated.devices == 1 and "mesh<" not in said[IN] + said[OUT]:
        return in_place(s)
    body = s.region()
    body.name = body.name.replace("region", "manual_computation")
    types = tuple(parameter.shape for parameter in body.parameters)
    cut = edge_call(b, TO_SHARD[0], types, *s.operands)
    result = b.add("call", body.root.shape, *b.unpack(cut), to_apply=body)
    shards = [result] if len(s.op.results) == 1 else b.unpack(result)
    joined = edge_call(b, TO_WHOLE[0], s.shape, *shards)
    stated.shardy |= {cut: said, joined: said}
    return joined


@reads("fusion", "sdy.named_computation", "async_start")
def in_place(s: Site) -> Instruction | Sequence[Instruction]:
    """A region that simply runs, unless it sees only one device's share of its operands."""
    if not s.op.regions:
        return s.unknown()
    block = s.block()
    inside = [*block.arguments, *block.ops[-1].operands]
    if [v.type for v in inside] != [v.type for v in (*s.op.operands, *s.op.results)]:
        return s.unknown()
    s.draft.values.update(zip(block.arguments, s.operands, strict=True))
    return s.draft.run(block)


@reads(
    "async_done",
    "cf.arguments",
    "domain",
    # Shardy's own collectives act on whole arrays, of which they change only the sharding.
    *("sdy.all_gather", "sdy.all_reduce", "sdy.all_slice", "sdy.all_to_all", "sdy.reduce_scatter"),
    *("sdy.collective_permute", "sdy.replicated_to_unreduced", "sdy.sharded_to_unreduced"),
    "sdy.data_flow_edge",
    "sdy.func_data_flow_edge",
    "sdy.propagation_barrier",
    "sdy.reshard",
    "sdy.sharding_constraint",
    "sdy.sharding_group",
    "tensor.cast",
)
def unchanged(s: Site) -> Sequence[Instruction]:
    return s.operands[: len(s.op.results)]


@reads("optimization_barrier")
def barrier(s: Site) -> Instruction:
    if len(s.operands) != 1:
        s.operands = [s.draft.pack(s.operands)]
    return s.emit("opt-barrier")


def _known_index(index: Instruction) -> int | None:
    source = index.operands[0] if index.opcode == "convert" else index
    value = source.attributes.get("value") if source.opcode == "constant" else None
    if not isinstance(value, np.ndarray) or value.dtype.kind != "i" or not 0 <= value < 2**31:
        return None
    return int(value) if array_type(index).dtype == dtypes.S32 else None


def _captured(draft: Draft, blocks: Iterable[Block]) -> list[Value]:
    """The outer values that the blocks use, less the small constants, which they copy."""
    used: dict[Value, None] = {}
    defined: set[Value] = set()
    pending = list(blocks)
    while pending:
        block = pending.pop()
        defined.update(block.arguments)
        for op in block.ops:
            used.update(dict.fromkeys(op.operands))
            defined.update(op.results)
            pending += [inner for region in op.regions for inner in region]
    return [value for value in used if value not in defined and not _is_small(draft.find(value))]


def _is_small(instruction: Instruction | None) -> bool:
    if instruction is None or instruction.opcode != "constant":
        return False
    value = instruction.attributes["value"]
    return isinstance(value, np.ndarray) and (
        value.size <= _LARGEST_COPIED or not any(value.strides)
    )
