"""What a file says of its devices, put into the module in one form.

A sharding matters in two places only: where code for each device begins and ends, and at the
boundary of a program that is such code altogether. Every other one is a hint, and is dropped.
"""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from hlo2graph.errors import ConversionError, ConversionWarning
from hlo2graph.hlo import Instruction, Module, Shape, Type, leaves
from hlo2graph.hlo.draft import Draft
from hlo2graph.hlo.mesh import TO_SHARD, TO_WHOLE, Mesh, Sharding
from hlo2graph.hlo.shape import types_in
from hlo2graph.names import listing
from hlo2graph.readers.forms.devices import notations
from hlo2graph.readers.forms.devices.notations import Grid
from hlo2graph.readers.input import limits

IN, OUT, MANUAL = "xla.sdy.in_shardings", "xla.sdy.out_shardings", "xla.sdy.manual_axes"
MESHES = "xla.sdy.meshes"
_AMONG = "replica_groups", "source_target_pairs"


@dataclass
class Stated:
    """What a reader finds. A GSPMD sharding is its text or its proto, and None where it lacks."""

    replicas: int = 1
    partitions: int = 1
    grids: dict[str, Grid] = field(default_factory=dict)
    gspmd: dict[Instruction, Any] = field(default_factory=dict)
    shardy: dict[Instruction, dict[str, str]] = field(default_factory=dict)  # IN, OUT and MANUAL
    # What XLA's partitioner leaves: a sharding for each parameter, and one for the result.
    parameters: Sequence[Any] = ()
    result: Any = None

    @property
    def devices(self) -> int:
        return self.replicas * max([self.partitions, *(grid.size for grid in self.grids.values())])


def applied(module: Module, stated: Stated) -> Module:
    """The module with its mesh, and with whole arrays as its inputs and outputs."""
    try:
        return _applied(module, stated)
    except (LookupError, ValueError, ZeroDivisionError) as error:
        raise ConversionError(
            f"the module is malformed: its shardings do not fit its mesh or its arrays ({error})",
            fix="the file is corrupt or was edited; export the program again",
        ) from None


def _applied(module: Module, stated: Stated) -> Module:
    ops = list(module.instructions())
    edges = dict(_edges(ops, stated))
    talking = [op for op in ops if op.opcode.endswith("-id") or op.attributes.keys() & _AMONG]
    mesh = _mesh(stated, edges, talking)
    module = replace(module, mesh=mesh, devices=mesh.devices)
    if mesh.devices == 1:
        return module
    for op, attributes in edges.items():
        op.attributes |= attributes
    partitioned = mesh.partitions > 1 and (
        stated.result is not None
        or bool(re.search(r"_spmd[.\d]*$", module.entry.name))  # as the partitioner names it
        or (not edges and any(mesh.replicas == 1 or _is_among_partitions(op) for op in talking))
    )
    if mesh.devices > limits.DEVICES and (edges or partitioned or mesh.replicas > 1):
        raise limits.past_limit(f"the program is for {mesh.devices:,} devices", limits.DEVICES)
    if not partitioned and mesh.replicas == 1:
        return module
    return _taking_whole_arrays(module, _boundary(module, stated, partitioned))


def _is_among_partitions(op: Instruction) -> bool:
    return op.opcode == "partition-id" or bool(op.attributes.get("channel_id"))


def _edges(ops: Sequence[Instruction], stated: Stated) -> Iterator[tuple[Instruction, Any]]:
    """Each call at which code for one device begins or ends, and the attributes that it gets."""
    said = dict(stated.shardy)
    for op in ops:  # older versions of Shardy describe both ends on the call between them
        for source in map(_source, op.operands if op in said and op.opcode == "call" else ()):
            said.setdefault(source, said[op])
    for op in ops:
        target = op.attributes.get("target")
        if target not in TO_SHARD + TO_WHOLE or not op.operands:
            continue
        if target.startswith("SPMD"):
            found = stated.gspmd.get(op.operands[0] if target in TO_SHARD else op)
            yield op, {"shardings": (None,) if found is None else tuple(notations.gspmd(found))}
            continue
        texts = said.get(op) or said.get(_source(op.operands[0]), {})
        axes = notations.axis_names(texts.get(MANUAL, ""))
        text = texts.get(IN if target in TO_SHARD else OUT, "")
        shardings = tuple(notations.shardy(text, axes, stated.grids))
        yield op, {"shardings": shardings, "manual_axes": axes}


def _source(op: Instruction) -> Instruction:
    return op.operands[0] if op.opcode == "get-tuple-element" else op


def _mesh(stated: Stated, edges: dict[Instruction, Any], talking: Sequence[Instruction]) -> Mesh:
    """Many files do not state their number of devices, and show it only by those that they name."""
    shardings = [s for attributes in edges.values() for s in attributes["shardings"] if s]
    replicas = stated.replicas
    partitions = max([stated.devices // replicas, *(len(s.devices) for s in shardings)])
    if replicas * partitions == 1:
        for op in talking:
            groups = [group for name in _AMONG for group in op.attributes.get(name, ())]
            count = 1 + max((device for group in groups for device in group), default=0)
            if _is_among_partitions(op):
                partitions = max(partitions, count)
            else:
                replicas = max(replicas, count)
    named = (grid.axes for grid in stated.grids.values() if grid.size == partitions)
    return Mesh(replicas, partitions, next(named, ()))


def _boundary(module: Module, stated: Stated, partitioned: bool) -> Mesh:
    """The mesh, with the way from shards to each whole input and output."""
    mesh, entry = module.mesh, module.entry
    stack = Sharding((mesh.devices if partitioned else mesh.replicas,), stacked=True)

    def each(type_: Type, given: Any) -> list[Sharding]:
        parts = types_in(type_)
        found = [] if given is None or mesh.replicas > 1 else notations.gspmd(given)
        found = found * len(parts) if len(found) == 1 else found
        pairs = zip(parts, found if len(found) == len(parts) else [None] * len(parts), strict=True)
        return [s if s and s.groups == 1 else stack for part, s in pairs if isinstance(part, Shape)]

    given = stated.parameters or [stated.gspmd.get(parameter) for parameter in entry.parameters]
    pairs = zip(entry.parameters, given, strict=True)
    inputs = tuple(s for parameter, sharding in pairs for s in each(parameter.shape, sharding))
    result = stated.gspmd.get(entry.root) if stated.result is None else stated.result
    outputs = tuple(each(entry.root.shape, result))
    names = [x.name for x in module.inputs] + [y.name for y in module.outputs]
    if unknown := [name for name, s in zip(names, inputs + outputs, strict=True) if s.stacked]:
        warnings.warn(
            f"the program is the code of one device, and its file does not say how the shards of "
            f"{listing(unknown)} combine: each gets a leading axis of {stack.tiles[0]}, with one "
            f"row for each {'device' if partitioned else 'replica'}",
            ConversionWarning,
            stacklevel=2,
        )
    return replace(mesh, partitioned=partitioned, inputs=inputs, outputs=outputs)


def _taking_whole_arrays(module: Module, mesh: Mesh) -> Module:
    """Put the entry inside a new one, which cuts its arguments up and joins its results."""
    draft = Draft("whole_arrays")

    def whole(type_: Type, shardings: Iterator[Sharding]) -> Type:
        if not isinstance(type_, Shape):
            return tuple(whole(t, shardings) for t in type_) if isinstance(type_, tuple) else type_
        dims = tuple(dim for dim in type_.dims if isinstance(dim, int))
        if not type_.is_static:
            raise ConversionError(
                f"the program is the code of one device, and its shard {type_} is dynamic",
                fix="export it with static shapes, or for one device",
            )
        return Shape(type_.dtype, next(shardings).whole(dims))

    def edge(target: str, shardings: Sequence[Sharding]) -> Callable[..., Instruction]:
        pending = iter(shardings)

        def cross(x: Instruction, type_: Any) -> Instruction:
            if isinstance(type_, tuple):
                return draft.pack(list(map(cross, draft.unpack(x), type_)))
            return (
                edge_call(draft, target, type_, x, shardings=(next(pending),))
                if isinstance(type_, Shape)
                else x
            )

        return cross

    inputs, cut = iter(mesh.inputs), edge(TO_SHARD[0], mesh.inputs)
    shards = [
        cut(draft.parameter(whole(p.shape, inputs)), p.shape) for p in module.entry.parameters
    ]
    result = draft.add("call", module.entry.root.shape, *shards, to_apply=module.entry)
    joined = edge(TO_WHOLE[0], mesh.outputs)(result, whole(result.shape, iter(mesh.outputs)))
    entry = draft.finish([joined])
    taken, given = entry.parameter_leaves, leaves(joined.shape)
    return replace(
        module,
        mesh=mesh,
        entry=entry,
        computations=[*module.computations, entry],
        inputs=[replace(x, shape=shape) for x, shape in zip(module.inputs, taken, strict=True)],
        outputs=[replace(y, shape=shape) for y, shape in zip(module.outputs, given, strict=True)],
        recorded_inputs={
            i: x for i, x in module.recorded_inputs.items() if x.shape == taken[i].dims
        },
    )


def edge_call(draft: Draft, target: str, type_: Type, *xs: Instruction, **more: Any) -> Instruction:
    plain = {"backend_config": b"", "has_side_effect": False, "computations": ()}
    return draft.add("custom-call", type_, *xs, target=target, **plain, **more)
