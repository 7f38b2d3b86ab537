"""Turns code for each device into code for one, in which the devices are an axis of the arrays."""

from __future__ import annotations

from dataclasses import replace

from hlo2graph.errors import ConversionError
from hlo2graph.hlo import Module
from hlo2graph.hlo.axes import has_code_for_each_device
from hlo2graph.hlo.mesh import Mesh
from hlo2graph.transforms.axis import EXTRA
from hlo2graph.transforms.mesh import collectives, shards  # noqa: F401
from hlo2graph.transforms.mesh.devices import RULES, Devices


def on_one_device(module: Module) -> Module:
    if not has_code_for_each_device(module):  # it holds only hints, which lowering drops
        return module
    c = Devices(module)
    results = []
    for y in c.outputs(module, c.arguments(module, {})[0]):
        first = c.draft.narrow(c.at(y, EXTRA).made, 0, 0, 1) if y.place else None
        results.append(c.draft.reshape(first, y.dims) if first else y.made)
    module = replace(c.finished(module, results), mesh=Mesh(), devices=1)
    for computation in module.computations:
        for op in computation.instructions:
            if op.attributes.get("target", op.opcode) in RULES:
                raise ConversionError(
                    f"{c.subject}: %{op.name} ({op.opcode}) lies in {computation.name}, which is "
                    "neither a call, a while loop nor a branch",
                    fix="export the program for one device",
                )
    return module
