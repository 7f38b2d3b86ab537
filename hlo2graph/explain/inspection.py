"""What a program holds, what it costs, and whether it converts, as plain data for JSON."""

from __future__ import annotations

import contextlib
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from hlo2graph import lowering, pipeline, transforms
from hlo2graph.errors import ConversionError
from hlo2graph.explain.costs import Cost, Estimate, size_in_bytes
from hlo2graph.explain.verdicts import verdicts
from hlo2graph.graph import Graph
from hlo2graph.hlo import (
    Elided,
    Input,
    Instruction,
    Module,
    Output,
    Shape,
    Type,
    dtypes,
    format_type,
    leaves,
    roles,
)
from hlo2graph.hlo.axes import freed_axes, has_code_for_each_device, manual_bodies
from hlo2graph.lowering.obstacle import UnsupportedError
from hlo2graph.readers.forms.choice import Candidate

_HEAVIEST = 10


def inspect(module: Module) -> dict[str, Any]:
    ops = list(module.instructions())
    constants = [op for op in ops if op.opcode == "constant"]
    estimate = Estimate(module)
    by_flops = sorted(estimate.costs, key=lambda cost: (-cost.flops, -cost.bytes))
    by_bytes = sorted(estimate.costs, key=lambda cost: -cost.bytes)
    (graph, obstacles), guessed = lowered(module), roles.find(module)
    with pipeline.within_limits():
        targets = verdicts(graph)
    return {
        "name": module.name,
        "format": module.form,
        "producer": module.producer or None,
        "devices": module.devices,
        "mesh": _mesh(module),
        "computations": len(module.computations),
        "instructions": len(ops),
        "inputs": [_input(item, module, guessed) for item in module.inputs],
        "outputs": [_array(item.name, item.shape) for item in _outputs(module)],
        "feedback": [{"output": y.name, "input": x.name} for y, x in guessed.feedback.items()],
        "recorded_calls": module.recorded_calls,
        "weights": [_array(w.name, Shape(w.value.dtype, w.value.shape)) for w in module.weights],
        "constants": {
            "count": len(constants),
            "bytes": sum(size_in_bytes(op.shape) for op in constants),
            "elided": sum(isinstance(op.attributes["value"], Elided) for op in constants),
        },
        "ops": _op_counts(ops),
        "dtypes": dict(Counter(_dtype_name(op.shape) for op in ops).most_common()),
        "custom_calls": dict(
            Counter(op.attributes["target"] for op in ops if op.opcode == "custom-call")
        ),
        "cost": {
            "flops": sum(cost.flops for cost in estimate.costs),
            "bytes": sum(cost.bytes for cost in estimate.costs),
            "notes": estimate.notes,
            "most_flops": [_cost(cost) for cost in by_flops[:_HEAVIEST] if cost.flops],
            "most_bytes": [_cost(cost) for cost in by_bytes[:_HEAVIEST] if cost.bytes],
        },
        "converts": not obstacles,
        "obstacles": [_obstacle(obstacle) for obstacle in obstacles],
        "targets": targets,
    }


def inspect_folder(modules: Iterable[Candidate]) -> dict[str, Any]:
    return {
        "format": "dump folder",
        "modules": [
            {
                "module": module.id,
                "name": module.name,
                "bytes": module.size,
                "signature": module.signature,
                "path": str(module.path),
            }
            for module in modules
        ],
    }


def _input(port: Input, module: Module, guessed: roles.Roles) -> dict[str, Any]:
    return {
        **_array(port.name, port.shape),
        "role": "weight" if port in guessed.weights else "data",
        "has_value": port.leaf in module.recorded_inputs,
        "changed": port.leaf in module.changed_leaves if module.recorded_calls > 1 else None,
    }


def _mesh(module: Module) -> dict[str, Any] | None:
    mesh = module.mesh
    if module.devices == 1:
        return None
    return {
        "description": str(mesh),
        "replicas": mesh.replicas,
        "partitions": mesh.partitions,
        "axes": dict(mesh.axes),
        "partitioned": mesh.partitioned,
        "only_hints": not has_code_for_each_device(module),
        "manual_bodies": [
            {"computation": body.name, "axes": list(axes), "instructions": len(body.instructions)}
            for body, axes in manual_bodies(module).items()
        ],
    }


def _outputs(module: Module) -> list[Output]:
    """Only following a freed axis shows which outputs have it."""
    with contextlib.suppress(ConversionError), warnings.catch_warnings(action="ignore"):
        return transforms.apply(module).outputs if freed_axes(module) else module.outputs
    return module.outputs


def _array(name: str, shape: Shape) -> dict[str, Any]:
    return {
        "name": name,
        "shape": str(shape),
        "dtype": dtypes.name(shape.dtype),
        "dims": [dim if isinstance(dim, int) else str(dim) for dim in shape.dims],
        "bytes": size_in_bytes(shape) if shape.is_static else None,
    }


def _dtype_name(type_: Type) -> str:
    """The element type of a result. A tuple has one only where all its arrays share it."""
    found = {shape.dtype for shape in leaves(type_)}
    if len(found) == 1:
        return dtypes.name(found.pop())
    return "tuple" if isinstance(type_, tuple) else "token"


def _op_counts(ops: Iterable[Instruction]) -> dict[str, dict[str, int]]:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for op in ops:
        counts[op.opcode][_dtype_name(op.shape)] += 1
    commonest = sorted(counts, key=lambda opcode: (-counts[opcode].total(), opcode))
    return {opcode: dict(counts[opcode].most_common()) for opcode in commonest}


def _place(op: Instruction) -> dict[str, Any]:
    return {
        "instruction": op.name,
        "opcode": op.opcode,
        "shape": format_type(op.shape),
        "op_name": op.metadata.op_name or None,
        "source": op.metadata.source or None,
    }


def _cost(cost: Cost) -> dict[str, Any]:
    return {
        **_place(cost.instruction),
        "computation": cost.computation.name,
        "runs": cost.runs,
        "flops": cost.flops,
        "bytes": cost.bytes,
    }


def lowered(module: Module) -> tuple[Graph | None, list[lowering.Obstacle]]:
    """The program's graph, or else what stands in the way of it."""
    try:
        with pipeline.within_limits():
            return pipeline.lower(module), []
    except UnsupportedError as error:
        return None, error.obstacles
    except ConversionError as error:  # one that concerns the whole program
        return None, [lowering.Obstacle(error.reason, error.fix, count=1)]


def _obstacle(obstacle: lowering.Obstacle) -> dict[str, Any]:
    return {
        "reason": obstacle.reason,
        "fix": obstacle.fix,
        "count": obstacle.count,
        **(_place(obstacle.instruction) if obstacle.instruction else {}),
        "message": str(obstacle),
    }
