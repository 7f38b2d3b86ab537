"""Runs a program on XLA's CPU backend. XLA can abort, so call these through `child.call`.

A program stays in the child until it is released. Its weights cross over once, one array after
another, and its executable serves every run with the same input shapes.
"""

from __future__ import annotations

import dataclasses
import functools
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hlo2graph.errors import ConversionError
from hlo2graph.hlo.mesh import Mesh
from hlo2graph.xla import private


@dataclass
class _Program:
    code: bytes
    entry: str
    mesh: Mesh
    weights: dict[int, Any] = field(default_factory=dict)  # by leaf
    executable: tuple[Any, Any, list[int]] | None = None  # with its key, and its bounded results


_held: dict[str, _Program] = {}


def hold(key: str, kind: str, code: bytes, entry: str, mesh: Mesh) -> None:
    """Take an HloModuleProto or a StableHLO module, and keep it under `key`."""
    if kind == "hlo":
        code, entry = private.hlo_to_stablehlo(code), "main"
    _held[key] = _Program(code, entry, mesh)


def holds(key: str) -> bool:
    return key in _held


def release(key: str) -> None:
    _held.pop(key, None)


def bind(key: str, leaf: int, value: np.ndarray) -> None:
    program = _held[key]  # on several devices, where it goes is known only after compiling
    program.weights |= (
        {leaf: value} if program.mesh.devices > 1 else _on_devices(Mesh(), {leaf: value})
    )


def prepare(key: str, inputs: dict[int, np.ndarray]) -> None:
    """Compile the program for these inputs, unless that is done."""
    program = _held[key]
    shapes = {leaf: x.shape for leaf, x in inputs.items()}
    if not program.executable or program.executable[0] != shapes:
        code, bounded, reusable = static_program(key, inputs)
        program.executable = (shapes if reusable else None, _compile(code, program.mesh), bounded)


def static_program(key: str, inputs: dict[int, np.ndarray]) -> tuple[bytes, list[int], bool]:
    """The program for these inputs, its bounded results, and whether it serves other values."""
    from hlo2graph.xla import static_entry

    program = _held[key]
    arguments = _arguments(program, inputs)
    if program.mesh.inputs:
        arguments = list(_on_devices(program.mesh, dict(enumerate(arguments))).values())
    build = functools.partial(
        static_entry.build, program.code, program.entry, arguments, program.mesh
    )
    try:
        return *build(inline_sizes=False), True
    except (RuntimeError, ValueError):
        if not any(map(static_entry.may_be_size, arguments)):
            raise
    return *build(inline_sizes=True), False  # a size may depend on the value of an input


def run(key: str, inputs: dict[int, np.ndarray]) -> list[np.ndarray]:
    """The arrays of the result, after `prepare` with the same inputs."""
    from hlo2graph.xla import meshes

    program = _held[key]
    assert program.executable
    _, executable, bounded = program.executable
    mesh = program.mesh
    if mesh.partitions > 1 and not mesh.partitioned:  # XLA has chosen how the arrays are sharded
        taken, given = private.shardings(executable)
        mesh = dataclasses.replace(mesh, inputs=taken, outputs=given)
    buffers = _on_devices(mesh, dict(enumerate(_arguments(program, inputs))))
    shards = private.execute(executable, list(buffers.values()))
    results = [meshes.from_devices(each, mesh, leaf) for leaf, each in enumerate(shards)]
    for index in reversed(bounded):  # XLA pads these, so their sizes come back as extra results
        results[index] = results[index][tuple(slice(size) for size in results.pop())]
    return results


def _arguments(program: _Program, inputs: dict[int, Any]) -> list[Any]:
    by_leaf = program.weights | inputs
    if sorted(by_leaf) != list(range(len(by_leaf))):
        raise ConversionError("a parameter of the program is neither an input nor a weight")
    return [by_leaf[leaf] for leaf in range(len(by_leaf))]


def _compile(code: bytes, mesh: Mesh) -> Any:
    counts = (mesh.devices, 1) if mesh.partitioned else (mesh.replicas, mesh.partitions)
    # Without any options, max and min drop NaN. With excess precision, bf16 is not rounded.
    return private.compile_program(code, {"xla_allow_excess_precision": False}, *counts)


def _on_devices(mesh: Mesh, arrays: dict[int, np.ndarray]) -> dict[int, Any]:
    from hlo2graph.xla import meshes

    return {
        leaf: meshes.to_devices(x, mesh, leaf) if isinstance(x, np.ndarray) else x
        for leaf, x in arrays.items()
    }
